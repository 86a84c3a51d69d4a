from collections.abc import Sequence
from typing import TypeAlias

from ._arrays import Array, Framework

_Ints: TypeAlias = Sequence[int]

class Options:
    def __init__(
        self,
        effort: int,
        tensor_cores: int,
        batch_invariant: bool,
        workspace_limit: int,
        pin: str,
        compute_capability: int,
        /,
    ) -> None: ...

class Geometry:
    def __init__(
        self,
        stride: _Ints,
        pad_before: _Ints,
        pad_after: _Ints,
        dilation: _Ints,
        transposed: bool,
        output_padding: _Ints,
        groups: int,
        mirrored: bool,
        /,
    ) -> None: ...

class Window:
    def __init__(
        self,
        kind: int,
        window: _Ints,
        stride: _Ints,
        pad_before: _Ints,
        pad_after: _Ints,
        dilation: _Ints,
        ceil_mode: bool,
        count_padding: bool,
        /,
    ) -> None: ...

class LoadedKernel:
    signature: str
    parameter_bytes: list[int]
    def __init__(self, gpu: int, code: bytes, name: str | None, /, *lists: Sequence[str]) -> None: ...
    def launch(
        self,
        framework: Framework,
        blocks: _Ints,
        threads: _Ints,
        shared_bytes: int,
        arguments: list[object],
        /,
    ) -> None: ...

def use_exchange(types: tuple[type, ...], capsule: object, /) -> None: ...
def export_bundle(gpu: int, path: bytes, /) -> None: ...
def load_bundle(gpu: int, data: bytes, /) -> None: ...
def version() -> str: ...
def system_info() -> dict[str, int | str | None]: ...
def conv_output_shape(x: _Ints, w: _Ints, geometry: Geometry, /) -> list[int]: ...
def gemm_output_shape(a: _Ints, b: _Ints, /) -> list[int]: ...
def map_output_shape(inputs: Sequence[_Ints], /) -> list[int]: ...
def pool_output_shape(x: _Ints, window: Window, /) -> list[int]: ...
def pack_filter(framework: Framework, w: Array, groups: int, /) -> Array: ...

# After the framework and the options, these take the arguments of their functions in binding/.
def conv(framework: Framework, options: Options | None, /, *arguments: object) -> None: ...

conv_gradient = gemm = map = reduce = histogram = pool = conv  # noqa: A001
softmax = softmax_gradient = norm = norm_gradient = attention = conv
