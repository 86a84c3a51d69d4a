"""Compiles and launches small kernels through any driver and NVRTC, real or simulated."""

import contextlib
import ctypes
import struct
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
KERNELS = HERE.parents[1] / "kernels"
UNWRITTEN = 0xA5A5A5A5  # what the output holds before a launch


class CudaError(Exception):
    def __init__(self, name, text):
        super().__init__(f"{name}: {text}")
        self.name = name


def array(kind, values):
    return (kind * len(values))(*values)


@dataclass
class Map:
    """A tensor map of the input, or of the output. All axes go from the fastest to the slowest."""

    element_bytes: int
    shape: tuple
    box: tuple  # with corners: channels and pixels
    steps: tuple = (1, 1, 1, 1, 1)
    corners: tuple = ()  # lower and upper, for im2col
    strides: tuple = ()  # in bytes, from axis 1; without gaps if not given
    of_output: bool = False


@dataclass
class Launch:
    """One launch of a kernel whose parameter is a test_args."""

    kernel: str
    data: np.ndarray = field(default_factory=lambda: np.zeros(64, np.uint32))
    out_words: int = 64
    values: tuple = ()
    threads: int = 32
    blocks: int = 1
    shared_bytes: int = 0
    cluster: int = 1
    overlap: bool = False
    map: Map | None = None


def wgmma_operands(n):
    """The macros that kernels/arch/wgmma.cuh asks of the host."""
    sums = range(n // 2)
    return [
        '#define WGMMA_SUMS "{' + ", ".join(f"%{i}" for i in sums) + '}"',
        "#define WGMMA_BIND(c, d) " + ", ".join(f"c((d)[{i}])" for i in sums),
        *(f'#define WGMMA_IN{i} "%{len(sums) + i}"' for i in range(6)),
    ]


class Compiler:
    def __init__(self, path):
        self.c = ctypes.CDLL(str(path))
        for builtins in Path(path).parent.glob("libnvrtc-builtins.so.{}.{}".format(*self.version())):
            ctypes.CDLL(str(builtins))  # an NVRTC from a wheel does not find them by itself

    def version(self):
        major, minor = c_int(), c_int()
        assert self.c.nvrtcVersion(byref(major), byref(minor)) == 0
        return major.value, minor.value

    def compile(self, source, defines=(), target="sm_90a"):
        defines = dict(defines)
        prelude = wgmma_operands(defines["WGMMA_N"]) if "WGMMA_N" in defines else []
        text = "\n".join([*prelude, "#line 1", source]).encode()
        headers = {str(path.relative_to(KERNELS)): path for path in KERNELS.glob("*/*")}
        headers["test_args.h"] = HERE / "kernels" / "test_args.h"
        names = array(c_char_p, [name.encode() for name in headers])
        texts = array(c_char_p, [path.read_bytes() for path in headers.values()])
        options = [f"-arch={target}", "-std=c++20", *(f"-D{name}={value}" for name, value in defines.items())]
        options += ["--no-cache"] if self.version() >= (12, 9) else []

        program = c_void_p()
        assert self.c.nvrtcCreateProgram(byref(program), text, b"test.cu", len(names), texts, names) == 0
        try:
            if self.c.nvrtcCompileProgram(
                program, len(options), array(c_char_p, [*map(str.encode, options)])
            ):
                raise CudaError("NVRTC_ERROR_COMPILATION", self._fetch("ProgramLog", program).decode())
            return self._fetch("PTX" if target.startswith("compute") else "CUBIN", program)
        finally:
            self.c.nvrtcDestroyProgram(byref(program))

    def _fetch(self, what, program):
        size = c_size_t()
        assert self.c[f"nvrtcGet{what}Size"](program, byref(size)) == 0
        room = ctypes.create_string_buffer(size.value)
        assert self.c[f"nvrtcGet{what}"](program, room) == 0
        return room.raw


class Driver:
    """Its attributes are the driver's functions, which raise CudaError. Device 0 is current within `with`."""

    def __init__(self, path):
        self.c = ctypes.CDLL(str(path))
        self.cuInit(0)

    def __getattr__(self, name):
        def call(*arguments):
            if result := self.c[name](*arguments):
                error, text = c_char_p(), c_char_p()
                self.c.cuGetErrorName(result, byref(error))
                self.c.cuGetErrorString(result, byref(text))
                raise CudaError(error.value.decode(), text.value.decode())

        return call

    def __enter__(self):
        self.cuCtxPushCurrent_v2(self.make("cuDevicePrimaryCtxRetain", 0))
        return self

    def __exit__(self, *exception):
        self.make("cuCtxPopCurrent_v2")
        self.cuDevicePrimaryCtxRelease_v2(0)

    def make(self, function, *arguments, kind=c_void_p):
        """What a function gives through its first argument."""
        result = kind()
        getattr(self, function)(byref(result), *arguments)
        return result

    def load(self, image):
        return self.make("cuModuleLoadData", image)

    def function(self, module, kernel):
        return self.make("cuModuleGetFunction", module, f"wk_{kernel}".encode())

    def registers(self, module, kernel):
        return self.make("cuFuncGetAttribute", 4, self.function(module, kernel), kind=c_int).value

    @contextlib.contextmanager
    def buffer(self, data):
        data = data.tobytes()
        address = self.make("cuMemAlloc_v2", c_size_t(len(data)))
        try:
            self.cuMemcpyHtoDAsync_v2(address, data, c_size_t(len(data)), None)
            yield address
        finally:
            self.c.cuMemFree_v2(address)  # after a fault on a GPU this fails too, and would hide the cause

    def download(self, address, words):
        result = np.empty(words, np.uint32)
        self.cuMemcpyDtoHAsync_v2(c_void_p(result.ctypes.data), address, c_size_t(result.nbytes), None)
        self.cuStreamSynchronize(None)
        return result

    def encode(self, map_, address):
        room = np.zeros(256, np.uint8)
        opaque = room[-room.ctypes.data % 128 :][:128]
        strides = map_.strides or (np.cumprod(map_.shape[:-1]) * map_.element_bytes).tolist()
        tensor = (c_void_p(opaque.ctypes.data), map_.element_bytes // 2, len(map_.shape), address)
        tensor += (array(c_uint64, map_.shape), array(c_uint64, strides))
        swizzle = {32: 1, 64: 2, 128: 3}.get(map_.box[0] * map_.element_bytes, 0)
        rest = (array(c_uint, map_.steps), 0, swizzle, 0, 0)
        if map_.corners:
            self.cuTensorMapEncodeIm2col(*tensor, *(array(c_int, c) for c in map_.corners), *map_.box, *rest)
        else:
            self.cuTensorMapEncodeTiled(*tensor, array(c_uint, map_.box), *rest)
        opaque.view(np.uint64)[1] &= ~np.uint64(1 << 21)  # as the library does for small tensors
        return opaque.tobytes()

    def enqueue(self, module, launch, in_, out, stream=None):
        function = self.function(module, launch.kernel)
        self.cuFuncSetAttribute(function, 8, launch.shared_bytes)
        map_ = self.encode(launch.map, out if launch.map.of_output else in_) if launch.map else b""
        values = struct.pack(f"{len(launch.values)}i", *launch.values)
        args = struct.pack("128sQQ112s", map_, in_.value, out.value, values)

        attributes = [struct.pack("i4x3I52x", 4, launch.cluster, 1, 1)] if launch.cluster > 1 else []
        attributes += [struct.pack("i4xi60x", 6, 1)] if launch.overlap else []
        packed = ctypes.create_string_buffer(b"".join(attributes))
        shape = (launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
        config = struct.pack("7IPPI4x", *shape, stream or 0, ctypes.addressof(packed), len(attributes))
        self.cuLaunchKernelEx(config, function, array(c_char_p, [args]), None)

    def run(self, module, launch):
        """The words of the output."""
        unwritten = np.full(launch.out_words, UNWRITTEN, np.uint32)
        with self.buffer(launch.data) as in_, self.buffer(unwritten) as out:
            self.enqueue(module, launch, in_, out)
            return self.download(out, launch.out_words)
