"""include/warpknit.h in ctypes, name for name. tests/test_binding.py holds the two against each other."""

import ctypes
import enum
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_void_p,
)

MAX_RANK = 8
MAX_SPATIAL = 3
MAX_MAP_INPUTS = 6
MAX_CONSTANTS = 8


class Status(enum.IntEnum):
    OK = 0
    ERR_INVALID = 1
    ERR_UNSUPPORTED = 2
    ERR_MISSING = 3
    ERR_OUT_OF_MEMORY = 4
    ERR_COMPILE = 5
    ERR_DEVICE = 6


class Dtype(enum.IntEnum):
    F32 = 1
    F16 = 2
    BF16 = 3
    S32 = 4
    S8 = 5
    S4 = 6
    U8 = 7
    F8E4M3 = 8
    F8E5M2 = 9
    S64 = 10
    BOOL = 11


class Effort(enum.IntEnum):
    DEFAULT = 0
    REUSE = 1
    MODEL = 2
    TUNE = 3


class TensorCores(enum.IntEnum):
    UNSET = 0
    AUTO = 1
    REQUIRE = 2
    FORBID = 3


class Activation(enum.IntEnum):
    IDENTITY = 0
    RELU = 1
    CLAMP = 2
    LEAKY_RELU = 3
    GELU = 4
    GELU_TANH = 5
    GELU_SIGMOID = 6
    SILU = 7
    SIGMOID = 8


class Math(enum.IntEnum):
    DEFAULT = 0
    TF32 = 1
    FAST_ACCUMULATE = 2


class Mode(enum.IntEnum):
    CORRELATION = 0
    CONVOLUTION = 1


class Gradient(enum.IntEnum):
    DATA_GRADIENT = 1
    WEIGHT_GRADIENT = 2
    BIAS_GRADIENT = 3


class MapOp(enum.IntEnum):
    COPY = 0
    ADD = 1
    MULTIPLY = 2
    SQUARE = 3
    EXPRESSION = 4


class ReduceOp(enum.IntEnum):
    SUM = 0
    SUM_OF_MAGNITUDES = 1
    MIN = 2
    MAX = 3
    ARGMAX = 4
    MEAN = 5


class PoolKind(enum.IntEnum):
    MAX = 0
    AVERAGE = 1


class NormKind(enum.IntEnum):
    LAYER = 0
    RMS = 1


class ArrayRole(enum.IntEnum):
    INPUT = 1
    OUTPUT = 2
    IN_PLACE = 3
    WHOLE = 4


class Tensor(ctypes.Structure):
    _fields_ = (
        ("dtype", c_int),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
        ("alignment", c_int64),
    )


class Growable(ctypes.Structure):
    """A struct that starts with its size. Fields that are not given take their WK_*_INIT defaults."""

    def __init__(self, **fields: object) -> None:
        super().__init__(**{"size": ctypes.sizeof(self), **self.defaults(), **fields})

    @staticmethod
    def defaults() -> dict[str, object]:
        return {}


class DeviceInfo(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("model", c_char_p),
        ("is_gpu", c_bool),
        ("compute_capability", c_int32),
        ("processors", c_int32),
        ("max_threads_per_block", c_int32),
        ("memory_bytes", c_int64),
        ("cache_bytes", c_int64),
        ("shared_bytes_per_block", c_int64),
        ("shared_bytes_per_processor", c_int64),
    )


class SystemInfo(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("gpus", c_int32),
        ("driver_version", c_int32),
        ("nvrtc_version", c_int32),
        ("nvrtc_path", c_char_p),
        ("gpu_advice", c_char_p),
        ("nvrtc_advice", c_char_p),
        ("cache_folder", c_char_p),
        ("tuning_file", c_char_p),
    )


WorkspaceSource = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_int64)


class PlanOptions(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("effort", c_int),
        ("tune_candidates", c_int32),
        ("workspace_limit", c_int64),
        ("pin", c_char_p),
        ("tensor_cores", c_int),
        ("batch_invariant", c_bool),
        ("compute_capability", c_int32),
        ("get_workspace", WorkspaceSource),
        ("workspace_context", c_void_p),
    )

    @staticmethod
    def defaults() -> dict[str, object]:
        return {"workspace_limit": 2**63 - 1}


class PlanInfo(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("workspace_bytes", c_int64),
        ("packed_filter_bytes", c_int64),
        ("tensor_cores", c_bool),
        ("family", c_char_p),
        ("choice", c_char_p),
        ("instruction", c_char_p),
        ("origin", c_char_p),
        ("explanation", c_char_p),
        ("record_error", c_char_p),
    )


class Epilogue(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("alpha", c_float),
        ("beta", c_float),
        ("bias", POINTER(Tensor)),
        ("addend", POINTER(Tensor)),
        ("scale", POINTER(Tensor)),
        ("out_scale", POINTER(Tensor)),
        ("out_zero_point", c_int32),
        ("activation", c_int),
        ("parameter", c_float * 2),
        ("expression", c_char_p),
    )

    @staticmethod
    def defaults() -> dict[str, object]:
        return {"alpha": 1.0}


class ConvDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("x", POINTER(Tensor)),
        ("w", POINTER(Tensor)),
        ("y", POINTER(Tensor)),
        ("stride", c_int64 * MAX_SPATIAL),
        ("dilation", c_int64 * MAX_SPATIAL),
        ("pad_before", c_int64 * MAX_SPATIAL),
        ("pad_after", c_int64 * MAX_SPATIAL),
        ("groups", c_int64),
        ("mode", c_int),
        ("filter_is_packed", c_bool),
        ("epilogue", POINTER(Epilogue)),
        ("math", c_int),
        ("x_zero_point", c_int32),
        ("w_zero_point", POINTER(Tensor)),
        ("transposed", c_bool),
        ("output_padding", c_int64 * MAX_SPATIAL),
    )

    @staticmethod
    def defaults() -> dict[str, object]:
        return {"stride": (1, 1, 1), "dilation": (1, 1, 1), "groups": 1}


class ConvArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("x", c_void_p),
        ("w", c_void_p),
        ("y", c_void_p),
        ("bias", c_void_p),
        ("addend", c_void_p),
        ("scale", c_void_p),
        ("out_scale", c_void_p),
        ("w_zero_point", c_void_p),
    )


class ConvGradientDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("conv", POINTER(ConvDesc)),
        ("gradient", c_int),
        ("result", POINTER(Tensor)),
        ("epilogue", POINTER(Epilogue)),
    )

    @staticmethod
    def defaults() -> dict[str, object]:
        return {"gradient": Gradient.DATA_GRADIENT}


class ConvGradientArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("x", c_void_p),
        ("w", c_void_p),
        ("dy", c_void_p),
        ("result", c_void_p),
        ("addend", c_void_p),
    )


class GemmDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("a", POINTER(Tensor)),
        ("b", POINTER(Tensor)),
        ("y", POINTER(Tensor)),
        ("epilogue", POINTER(Epilogue)),
        ("math", c_int),
        ("a_zero_point", c_int32),
        ("b_zero_point", POINTER(Tensor)),
    )


class GemmArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("a", c_void_p),
        ("b", c_void_p),
        ("y", c_void_p),
        ("bias", c_void_p),
        ("addend", c_void_p),
        ("scale", c_void_p),
        ("out_scale", c_void_p),
        ("b_zero_point", c_void_p),
    )


class MapDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("op", c_int),
        ("inputs", POINTER(Tensor) * MAX_MAP_INPUTS),
        ("y", POINTER(Tensor)),
        ("alpha", c_float),
        ("activation", c_int),
        ("parameter", c_float * 2),
        ("in_zero_point", c_int32),
        ("out_zero_point", c_int32),
        ("out_scale", POINTER(Tensor)),
        ("expression", c_char_p),
    )

    @staticmethod
    def defaults() -> dict[str, object]:
        return {"alpha": 1.0}


class MapArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("inputs", c_void_p * MAX_MAP_INPUTS),
        ("y", c_void_p),
        ("out_scale", c_void_p),
    )


class ReduceDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("op", c_int),
        ("x", POINTER(Tensor)),
        ("y", POINTER(Tensor)),
        ("axis_count", c_int32),
        ("axes", c_int32 * MAX_RANK),
        ("variance", POINTER(Tensor)),
        ("correction", c_int32),
        ("last_of_ties", c_bool),
    )


class ReduceArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("x", c_void_p),
        ("y", c_void_p),
        ("variance", c_void_p),
    )


class HistogramDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("x", POINTER(Tensor)),
        ("y", POINTER(Tensor)),
        ("lowest", c_float),
        ("highest", c_float),
    )

    @staticmethod
    def defaults() -> dict[str, object]:
        return {"highest": 1.0}


class HistogramArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("x", c_void_p),
        ("y", c_void_p),
    )


class PoolDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("kind", c_int),
        ("x", POINTER(Tensor)),
        ("y", POINTER(Tensor)),
        ("is_global", c_bool),
        ("window", c_int64 * MAX_SPATIAL),
        ("stride", c_int64 * MAX_SPATIAL),
        ("dilation", c_int64 * MAX_SPATIAL),
        ("pad_before", c_int64 * MAX_SPATIAL),
        ("pad_after", c_int64 * MAX_SPATIAL),
        ("ceil_mode", c_bool),
        ("count_padding", c_bool),
        ("indices", POINTER(Tensor)),
    )

    @staticmethod
    def defaults() -> dict[str, object]:
        return {"window": (1, 1, 1), "stride": (1, 1, 1), "dilation": (1, 1, 1)}


class PoolArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("x", c_void_p),
        ("y", c_void_p),
        ("indices", c_void_p),
    )


class SoftmaxDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("x", POINTER(Tensor)),
        ("y", POINTER(Tensor)),
        ("axis", c_int32),
        ("logarithm", c_bool),
    )

    @staticmethod
    def defaults() -> dict[str, object]:
        return {"axis": -1}


class SoftmaxArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("x", c_void_p),
        ("y", c_void_p),
    )


class SoftmaxGradientDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("softmax", POINTER(SoftmaxDesc)),
        ("dy", POINTER(Tensor)),
        ("dx", POINTER(Tensor)),
    )


class SoftmaxGradientArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("y", c_void_p),
        ("dy", c_void_p),
        ("dx", c_void_p),
    )


class NormDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("kind", c_int),
        ("x", POINTER(Tensor)),
        ("y", POINTER(Tensor)),
        ("axis", c_int32),
        ("epsilon", c_float),
        ("scale", POINTER(Tensor)),
        ("bias", POINTER(Tensor)),
        ("mean", POINTER(Tensor)),
        ("inverse_deviation", POINTER(Tensor)),
    )

    @staticmethod
    def defaults() -> dict[str, object]:
        return {"axis": -1, "epsilon": 1e-5}


class NormArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("x", c_void_p),
        ("scale", c_void_p),
        ("bias", c_void_p),
        ("y", c_void_p),
        ("mean", c_void_p),
        ("inverse_deviation", c_void_p),
    )


class NormGradientDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("norm", POINTER(NormDesc)),
        ("dy", POINTER(Tensor)),
        ("dx", POINTER(Tensor)),
        ("dscale", POINTER(Tensor)),
        ("dbias", POINTER(Tensor)),
    )


class NormGradientArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("x", c_void_p),
        ("scale", c_void_p),
        ("mean", c_void_p),
        ("inverse_deviation", c_void_p),
        ("dy", c_void_p),
        ("dx", c_void_p),
        ("dscale", c_void_p),
        ("dbias", c_void_p),
    )


class AttentionDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("query", POINTER(Tensor)),
        ("key", POINTER(Tensor)),
        ("value", POINTER(Tensor)),
        ("y", POINTER(Tensor)),
        ("mask", POINTER(Tensor)),
        ("causal", c_bool),
        ("scale", POINTER(c_float)),
        ("log_sum_exp", POINTER(Tensor)),
    )


class AttentionArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("query", c_void_p),
        ("key", c_void_p),
        ("value", c_void_p),
        ("mask", c_void_p),
        ("y", c_void_p),
        ("log_sum_exp", c_void_p),
    )


class AttentionGradientDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("attention", POINTER(AttentionDesc)),
        ("dy", POINTER(Tensor)),
        ("dquery", POINTER(Tensor)),
        ("dkey", POINTER(Tensor)),
        ("dvalue", POINTER(Tensor)),
    )


class AttentionGradientArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("query", c_void_p),
        ("key", c_void_p),
        ("value", c_void_p),
        ("mask", c_void_p),
        ("y", c_void_p),
        ("log_sum_exp", c_void_p),
        ("dy", c_void_p),
        ("dquery", c_void_p),
        ("dkey", c_void_p),
        ("dvalue", c_void_p),
    )


class Array(ctypes.Structure):
    _fields_ = (("role", c_int), ("bytes", c_int64))


class PipelineDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("devices", POINTER(c_void_p)),
        ("device_count", c_int32),
        ("arrays", POINTER(Array)),
        ("array_count", c_int32),
        ("chunk_samples", c_int64),
        ("depth", c_int32),
    )

    @staticmethod
    def defaults() -> dict[str, object]:
        return {"depth": 6}


class Chunk(ctypes.Structure):
    _fields_ = (
        ("first", c_int64),
        ("samples", c_int64),
        ("device", c_void_p),
        ("device_index", c_int32),
        ("stream", c_void_p),
        ("data", POINTER(c_void_p)),
        ("host", POINTER(c_void_p)),
    )


ChunkCallback = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(Chunk))


class PipelineArgs(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("samples", c_int64),
        ("host", POINTER(c_void_p)),
        ("before", ChunkCallback),
        ("compute", ChunkCallback),
        ("after", ChunkCallback),
        ("context", c_void_p),
    )


class PipelineReport(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("samples", c_int64),
        ("elapsed_ms", c_double),
        ("before_ms", c_double),
        ("upload_ms", c_double),
        ("compute_ms", c_double),
        ("download_ms", c_double),
        ("after_ms", c_double),
    )


class ModuleDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("path", c_char_p),
        ("code", c_char_p),
        ("code_bytes", c_int64),
        ("defines", POINTER(c_char_p)),
        ("include_folders", POINTER(c_char_p)),
        ("headers", POINTER(c_char_p)),
        ("instances", POINTER(c_char_p)),
        ("options", POINTER(c_char_p)),
    )

    @staticmethod
    def defaults() -> dict[str, object]:
        return {"code_bytes": -1}


class Xyz(ctypes.Structure):
    _fields_ = (("x", c_int64), ("y", c_int64), ("z", c_int64))


class KernelInfo(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("symbol", c_char_p),
        ("registers", c_int32),
        ("max_threads", c_int32),
        ("required_threads", Xyz),
        ("static_shared_bytes", c_int64),
        ("max_dynamic_shared_bytes", c_int64),
        ("local_bytes", c_int64),
        ("parameter_count", c_int32),
        ("parameter_bytes", POINTER(c_size_t)),
    )


class LaunchDesc(Growable):
    _fields_ = (("size", c_size_t), ("blocks", Xyz), ("threads", Xyz), ("shared_bytes", c_int64))

    @staticmethod
    def defaults() -> dict[str, object]:
        return {"blocks": (1, 1, 1), "threads": (1, 1, 1)}


class Argument(ctypes.Structure):
    _fields_ = (("value", c_void_p), ("bytes", c_size_t))


class Trial(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("kernel", c_void_p),
        ("threads", Xyz),
        ("constants", c_int64 * MAX_CONSTANTS),
        ("microseconds", c_double),
    )


TrialLauncher = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(Trial), c_void_p)
TrialChecker = ctypes.CFUNCTYPE(c_bool, c_void_p, POINTER(Trial), c_void_p)
TrialVisitor = ctypes.CFUNCTYPE(None, c_void_p, POINTER(Trial), c_char_p)


class TuneDesc(Growable):
    _fields_ = (
        ("size", c_size_t),
        ("module", POINTER(ModuleDesc)),
        ("name", c_char_p),
        ("constants", POINTER(c_char_p)),
        ("block_sizes", POINTER(Xyz)),
        ("block_size_count", c_int32),
        ("launch", TrialLauncher),
        ("check", TrialChecker),
        ("visit", TrialVisitor),
        ("context", c_void_p),
    )


Desc = (
    ConvDesc
    | ConvGradientDesc
    | GemmDesc
    | MapDesc
    | ReduceDesc
    | HistogramDesc
    | PoolDesc
    | SoftmaxDesc
    | SoftmaxGradientDesc
    | NormDesc
    | NormGradientDesc
    | AttentionDesc
    | AttentionGradientDesc
)
Args = (
    ConvArgs
    | ConvGradientArgs
    | GemmArgs
    | MapArgs
    | ReduceArgs
    | HistogramArgs
    | PoolArgs
    | SoftmaxArgs
    | SoftmaxGradientArgs
    | NormArgs
    | NormGradientArgs
    | AttentionArgs
    | AttentionGradientArgs
)

# Each has the functions NAME_plan, NAME_run and NAME.
OPERATIONS: dict[str, tuple[type[Desc], type[Args]]] = {
    "conv": (ConvDesc, ConvArgs),
    "conv_gradient": (ConvGradientDesc, ConvGradientArgs),
    "gemm": (GemmDesc, GemmArgs),
    "map": (MapDesc, MapArgs),
    "reduce": (ReduceDesc, ReduceArgs),
    "histogram": (HistogramDesc, HistogramArgs),
    "pool": (PoolDesc, PoolArgs),
    "softmax": (SoftmaxDesc, SoftmaxArgs),
    "softmax_gradient": (SoftmaxGradientDesc, SoftmaxGradientArgs),
    "norm": (NormDesc, NormArgs),
    "norm_gradient": (NormGradientDesc, NormGradientArgs),
    "attention": (AttentionDesc, AttentionArgs),
    "attention_gradient": (AttentionGradientDesc, AttentionGradientArgs),
}

ChoiceVisitor = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_double)

STATUS = c_int
_HANDLE = _STREAM = _DATA = c_void_p
_NEW_HANDLE = POINTER(c_void_p)
_SHAPE = POINTER(c_int64)

# The result and the arguments of each function, by its name less "wk_".
FUNCTIONS: dict[str, tuple[type | None, tuple[type, ...]]] = {
    "version": (c_char_p, ()),
    "last_error": (c_char_p, ()),
    "dtype_name": (c_char_p, (c_int,)),
    "dtype_bits": (c_int, (c_int,)),
    "tensor_contiguous": (Tensor, (c_int, c_int, _SHAPE)),
    "tensor_channels_last": (Tensor, (c_int, c_int, _SHAPE)),
    "tensor_bytes": (c_int64, (POINTER(Tensor),)),
    "device_open": (STATUS, (c_char_p, _NEW_HANDLE)),
    "device_open_context": (STATUS, (_HANDLE, _NEW_HANDLE)),
    "device_close": (None, (_HANDLE,)),
    "device_get_info": (STATUS, (_HANDLE, POINTER(DeviceInfo))),
    "system_get_info": (STATUS, (POINTER(SystemInfo),)),
    "allocate": (STATUS, (_HANDLE, c_int64, _NEW_HANDLE)),
    "free": (None, (_HANDLE, _DATA)),
    "allocate_pinned": (STATUS, (_HANDLE, c_int64, _NEW_HANDLE)),
    "free_pinned": (None, (_HANDLE, _DATA)),
    "upload": (STATUS, (_HANDLE, _DATA, _DATA, c_int64, _STREAM)),
    "download": (STATUS, (_HANDLE, _DATA, _DATA, c_int64, _STREAM)),
    "synchronize": (STATUS, (_HANDLE, _STREAM)),
    "timer_create": (STATUS, (_HANDLE, _NEW_HANDLE)),
    "timer_start": (STATUS, (_HANDLE, _STREAM)),
    "timer_stop": (STATUS, (_HANDLE, _STREAM, POINTER(c_double))),
    "timer_destroy": (None, (_HANDLE,)),
    "plan_get_info": (STATUS, (_HANDLE, POINTER(PlanInfo))),
    "plan_list_choices": (STATUS, (_HANDLE, ChoiceVisitor, c_void_p)),
    "plan_destroy": (None, (_HANDLE,)),
    "bundle_export": (STATUS, (_HANDLE, c_char_p)),
    "bundle_load": (STATUS, (_HANDLE, c_char_p)),
    "bundle_load_memory": (STATUS, (_HANDLE, _DATA, c_int64)),
    "conv_output_shape": (STATUS, (POINTER(ConvDesc), _SHAPE)),
    "gemm_output_shape": (STATUS, (POINTER(GemmDesc), _SHAPE)),
    "map_output_shape": (STATUS, (POINTER(MapDesc), POINTER(c_int32), _SHAPE)),
    "pool_output_shape": (STATUS, (POINTER(PoolDesc), _SHAPE)),
    "tensor_permute": (STATUS, (POINTER(Tensor), POINTER(c_int32), POINTER(Tensor))),
    "pipeline_suggest_chunk": (STATUS, (POINTER(PipelineDesc), c_int64, POINTER(c_int64))),
    "pipeline_create": (STATUS, (POINTER(PipelineDesc), _NEW_HANDLE)),
    "pipeline_run": (STATUS, (_HANDLE, POINTER(PipelineArgs))),
    "pipeline_get_report": (STATUS, (_HANDLE, c_int32, POINTER(PipelineReport))),
    "pipeline_destroy": (None, (_HANDLE,)),
    "pack_filter": (STATUS, (_HANDLE, _DATA, _DATA, _STREAM)),
    "module_load": (STATUS, (_HANDLE, POINTER(ModuleDesc), _NEW_HANDLE)),
    "module_destroy": (None, (_HANDLE,)),
    "module_get_kernel": (STATUS, (_HANDLE, c_char_p, _NEW_HANDLE)),
    "kernel_get_info": (STATUS, (_HANDLE, POINTER(KernelInfo))),
    "kernel_get_occupancy": (STATUS, (_HANDLE, c_int64, c_int64, POINTER(c_int32), POINTER(c_double))),
    "launch": (STATUS, (_HANDLE, POINTER(LaunchDesc), c_int32, POINTER(Argument), _STREAM)),
    "kernel_tune": (STATUS, (_HANDLE, POINTER(TuneDesc), _STREAM, _NEW_HANDLE, POINTER(Trial))),
}
for _name, (_desc, _args) in OPERATIONS.items():
    FUNCTIONS[f"{_name}_plan"] = (STATUS, (_HANDLE, POINTER(_desc), POINTER(PlanOptions), _NEW_HANDLE))
    FUNCTIONS[f"{_name}_run"] = (STATUS, (_HANDLE, POINTER(_args), _DATA, _STREAM))
    FUNCTIONS[_name] = (STATUS, (_HANDLE, POINTER(_desc), POINTER(_args), POINTER(PlanOptions), _STREAM))
