"""Users' own kernels."""

import os
import re
import struct
from collections.abc import Mapping, Sequence
from typing import TypeGuard

from . import _core
from ._arrays import Array, framework_of
from ._errors import InvalidError

# What a Python number becomes in a parameter of each type, as the compiler spells it.
_FORMATS = {
    "bool": "?",
    "char": "b",
    "signed char": "b",
    "short": "h",
    "int": "i",
    "long": "q",
    "long long": "q",
    "unsigned char": "B",
    "unsigned short": "H",
    "unsigned int": "I",
    "unsigned long": "Q",
    "unsigned long long": "Q",
    "float": "f",
    "double": "d",
    "__half": "e",
}
_FORMATS_BY_SIZE = {
    (False, 1): "b",
    (False, 2): "h",
    (False, 4): "i",
    (False, 8): "q",
    (True, 4): "f",
    (True, 8): "d",
}
_GPU_MEMORY = (2, 13)  # DLPack's numbers for device memory and managed memory


def _parameter_types(signature: str) -> list[str]:
    """Empty for an extern "C" kernel, whose name does not hold them."""
    while (plainer := re.sub(r"<[^<>]*>", "", signature)) != signature:
        signature = plainer
    listed = re.search(r"\(([^()]*)\)$", signature)
    return listed[1].split(", ") if listed else []


def _is_array(argument: object) -> TypeGuard[Array]:
    is_scalar = type(argument).__module__ == "numpy" and not getattr(argument, "ndim", 0)
    return hasattr(argument, "__dlpack_device__") and not is_scalar


def _three(name: str, given: int | Sequence[int]) -> list[int]:
    axes = list(given) if isinstance(given, Sequence) else [given]
    if not 1 <= len(axes) <= 3:
        raise InvalidError(f"launch: {name} has {len(axes)} axes; it must have 1 to 3")
    return axes + [1] * (3 - len(axes))


def _bytes_of_number(number: float, index: int, kernel: _core.LoadedKernel, types: list[str]) -> bytes:
    sizes = kernel.parameter_bytes
    if index < len(types):
        wanted, form = types[index], _FORMATS.get(types[index])
    elif index < len(sizes):
        wanted, form = (
            f"{sizes[index]} bytes",
            _FORMATS_BY_SIZE.get((isinstance(number, float), sizes[index])),
        )
    else:
        wanted, form = "none, or the driver does not tell", None
    try:
        return struct.pack(f"={form or 'x'}", number)
    except (struct.error, OverflowError):
        raise InvalidError(
            f"launch: argument {index + 1} is {number!r}, but the parameter is {wanted}"
        ) from None


class Kernel:
    """A kernel of yours: CUDA source, PTX, a cubin or a fatbin. It is loaded on a GPU at its first launch
    there.

    `name` may be left out if there is only one. `instances` are those of templates, such as
    "scale<float>". `nvrtc_options` are the compiler's flags, such as "--use_fast_math"."""

    def __init__(
        self,
        source: str | bytes,
        name: str | None = None,
        *,
        defines: Mapping[str, object] | None = None,
        include_folders: Sequence[str | os.PathLike[str]] = (),
        instances: Sequence[str] = (),
        nvrtc_options: Sequence[str] = (),
    ) -> None:
        self._code, self._name = source.encode() if isinstance(source, str) else source, name
        listed = [f"{key}={value}" for key, value in (defines or {}).items()]
        folders = [os.fspath(one) for one in include_folders]
        self._lists = listed, folders, list(instances), list(nvrtc_options)
        self._loaded: dict[int, tuple[_core.LoadedKernel, list[str]]] = {}

    def __call__(
        self,
        blocks: int | Sequence[int],
        threads: int | Sequence[int],
        *arguments: object,
        shared_bytes: int = 0,
    ) -> None:
        """Launches on the arrays' GPU and current stream. An array passes the address of its first element,
        and None a null pointer. A Python number takes its parameter's type; in an extern "C" kernel only the
        size is known, so there write 2.0 for a float and 2 for an integer. NumPy scalars and bytes pass as
        they are."""
        arrays = [one for one in arguments if _is_array(one)]
        kind, gpu = arrays[0].__dlpack_device__() if arrays else (0, 0)
        if kind not in _GPU_MEMORY:
            raise InvalidError("launch: a kernel needs an array among its arguments, and its arrays on a GPU")
        if gpu not in self._loaded:
            kernel = _core.LoadedKernel(gpu, self._code, self._name, *self._lists)
            self._loaded[gpu] = kernel, _parameter_types(kernel.signature)

        values: list[object] = []
        for index, one in enumerate(arguments):
            if one is None:
                values.append(bytes(8))
            elif isinstance(one, bytes) or _is_array(one):
                values.append(one)
            elif hasattr(one, "tobytes"):
                values.append(one.tobytes())
            elif isinstance(one, int | float):
                values.append(_bytes_of_number(one, index, *self._loaded[gpu]))
            else:
                raise InvalidError(
                    f"launch: argument {index + 1} is a {type(one).__name__}, which cannot be passed"
                )
        shape = _three("blocks", blocks), _three("threads", threads)
        self._loaded[gpu][0].launch(framework_of(arrays[0]), *shape, shared_bytes, values)
