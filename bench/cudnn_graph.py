"""cuDNN's graph API: the engines that its heuristics propose for an int8 convolution."""

import enum
import functools
from collections.abc import Sequence
from ctypes import byref, c_bool, c_float, c_int, c_int64, c_void_p
from typing import Any

from . import cudnn
from .layers import Layer, Shape, logical

CUDNN_POINTWISE_MUL = 1
CUDNN_HEUR_MODE_B = 1
CUDNN_HEUR_MODE_FALLBACK = 2
CUDNN_HEUR_MODE_A = 3
CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION = 0
CUDNN_BEHAVIOR_NOTE_TYPE_COUNT = 5
CUDNN_KNOB_TYPE_COUNTS = 44

X, W, Y, SCALE, SUMS = range(1, 6)  # the tensors' numbers within a graph


class Kind(enum.IntEnum):
    """CUDNN_BACKEND_*_DESCRIPTOR"""

    POINTWISE = 0
    CONVOLUTION = 1
    ENGINE = 2
    ENGINECFG = 3
    ENGINEHEUR = 4
    EXECUTION_PLAN = 5
    KNOB_CHOICE = 7
    OPERATION_CONVOLUTION_FORWARD = 10
    OPERATION_POINTWISE = 13
    OPERATIONGRAPH = 15
    VARIANT_PACK = 16
    TENSOR = 17


# CUDNN_TYPE_*: the number, and the C type of an element.
TYPES: dict[str, tuple[int, Any]] = {
    "HANDLE": (0, c_void_p),
    "DATA_TYPE": (1, c_int),
    "BOOLEAN": (2, c_bool),
    "INT64": (3, c_int64),
    "FLOAT": (4, c_float),
    "VOID_PTR": (6, c_void_p),
    "CONVOLUTION_MODE": (7, c_int),
    "HEUR_MODE": (8, c_int),
    "KNOB_TYPE": (9, c_int),
    "POINTWISE_MODE": (14, c_int),
    "BACKEND_DESCRIPTOR": (15, c_void_p),
    "BEHAVIOR_NOTE": (19, c_int),
}

# CUDNN_ATTR_*: the number and the type. Each name starts with the kind of descriptor that has it.
ATTRIBUTES = {
    "POINTWISE_MODE": (0, "POINTWISE_MODE"),
    "POINTWISE_MATH_PREC": (1, "DATA_TYPE"),
    "CONVOLUTION_COMP_TYPE": (100, "DATA_TYPE"),
    "CONVOLUTION_CONV_MODE": (101, "CONVOLUTION_MODE"),
    "CONVOLUTION_DILATIONS": (102, "INT64"),
    "CONVOLUTION_FILTER_STRIDES": (103, "INT64"),
    "CONVOLUTION_POST_PADDINGS": (104, "INT64"),
    "CONVOLUTION_PRE_PADDINGS": (105, "INT64"),
    "CONVOLUTION_SPATIAL_DIMS": (106, "INT64"),
    "ENGINEHEUR_MODE": (200, "HEUR_MODE"),
    "ENGINEHEUR_OPERATION_GRAPH": (201, "BACKEND_DESCRIPTOR"),
    "ENGINEHEUR_RESULTS": (202, "BACKEND_DESCRIPTOR"),
    "ENGINECFG_ENGINE": (300, "BACKEND_DESCRIPTOR"),
    "ENGINECFG_KNOB_CHOICES": (302, "BACKEND_DESCRIPTOR"),
    "EXECUTION_PLAN_HANDLE": (400, "HANDLE"),
    "EXECUTION_PLAN_ENGINE_CONFIG": (401, "BACKEND_DESCRIPTOR"),
    "EXECUTION_PLAN_WORKSPACE_SIZE": (402, "INT64"),
    "KNOB_CHOICE_KNOB_TYPE": (600, "KNOB_TYPE"),
    "KNOB_CHOICE_KNOB_VALUE": (601, "INT64"),
    "OPERATION_CONVOLUTION_FORWARD_ALPHA": (700, "FLOAT"),
    "OPERATION_CONVOLUTION_FORWARD_BETA": (701, "FLOAT"),
    "OPERATION_CONVOLUTION_FORWARD_CONV_DESC": (702, "BACKEND_DESCRIPTOR"),
    "OPERATION_CONVOLUTION_FORWARD_W": (703, "BACKEND_DESCRIPTOR"),
    "OPERATION_CONVOLUTION_FORWARD_X": (704, "BACKEND_DESCRIPTOR"),
    "OPERATION_CONVOLUTION_FORWARD_Y": (705, "BACKEND_DESCRIPTOR"),
    "OPERATION_POINTWISE_PW_DESCRIPTOR": (750, "BACKEND_DESCRIPTOR"),
    "OPERATION_POINTWISE_XDESC": (751, "BACKEND_DESCRIPTOR"),
    "OPERATION_POINTWISE_BDESC": (752, "BACKEND_DESCRIPTOR"),
    "OPERATION_POINTWISE_YDESC": (753, "BACKEND_DESCRIPTOR"),
    "OPERATIONGRAPH_HANDLE": (800, "HANDLE"),
    "OPERATIONGRAPH_OPS": (801, "BACKEND_DESCRIPTOR"),
    "TENSOR_BYTE_ALIGNMENT": (900, "INT64"),
    "TENSOR_DATA_TYPE": (901, "DATA_TYPE"),
    "TENSOR_DIMENSIONS": (902, "INT64"),
    "TENSOR_STRIDES": (903, "INT64"),
    "TENSOR_UNIQUE_ID": (906, "INT64"),
    "TENSOR_IS_VIRTUAL": (907, "BOOLEAN"),
    "VARIANT_PACK_UNIQUE_IDS": (1000, "INT64"),
    "VARIANT_PACK_DATA_POINTERS": (1001, "VOID_PTR"),
    "VARIANT_PACK_WORKSPACE": (1003, "VOID_PTR"),
    "ENGINE_GLOBAL_INDEX": (1301, "INT64"),
    "ENGINE_BEHAVIOR_NOTE": (1305, "BEHAVIOR_NOTE"),
}


class Descriptor:
    """With attributes, named less their kind, it is finalised; without, it is for cuDNN to fill.

    None is ever destroyed: they refer to one another, and all together take a few megabytes."""

    def __init__(self, kind: Kind, **attributes: object) -> None:
        self.kind, self.handle = kind, c_void_p()
        cudnn.call("BackendCreateDescriptor", int(kind), byref(self.handle))
        for name, value in attributes.items():
            values = value if isinstance(value, Sequence) else [value]
            key, elements = self._elements(name, values)
            cudnn.call("BackendSetAttribute", self.handle, *key, c_int64(len(values)), elements)
        if attributes:
            cudnn.call("BackendFinalize", self.handle)

    def _elements(self, name: str, values: Sequence[object]) -> tuple[tuple[int, int], Any]:
        number, type_name = ATTRIBUTES[f"{self.kind.name}_{name.upper()}"]
        type_number, element = TYPES[type_name]
        plain = [value.handle if isinstance(value, Descriptor) else value for value in values]
        return (number, type_number), (element * len(plain))(*plain)

    def _get(self, name: str, room: Sequence[object]) -> tuple[int, Any]:
        key, elements = self._elements(name, room)
        count = c_int64()
        cudnn.call(
            "BackendGetAttribute",
            self.handle,
            *key,
            c_int64(len(room)),
            byref(count),
            elements if room else None,
        )
        return count.value, elements

    def count(self, name: str) -> int:
        return self._get(name, [])[0]

    def numbers(self, name: str, most: int = 1) -> list[int]:
        count, elements = self._get(name, [0] * most)
        return list(elements[:count])

    def children(self, name: str, kind: Kind, most: int = 1) -> list["Descriptor"]:
        room = [Descriptor(kind) for _ in range(most)]
        return room[: self._get(name, room)[0]]


def tensor(number: int, shape: Shape, data_type: int) -> Descriptor:
    _, h, w, c = shape
    return Descriptor(
        Kind.TENSOR,
        data_type=data_type,
        dimensions=logical(shape),
        strides=logical((h * w * c, w * c, c, 1)),
        unique_id=number,
        byte_alignment=16,
        is_virtual=number == SUMS,
    )


def convolve(layer: Layer, alpha: float, output: Descriptor) -> Descriptor:
    geometry = Descriptor(
        Kind.CONVOLUTION,
        comp_type=cudnn.CUDNN_DATA_INT32,
        conv_mode=cudnn.CUDNN_CROSS_CORRELATION,
        spatial_dims=2,
        pre_paddings=layer.pad,
        post_paddings=layer.pad,
        dilations=layer.dilation,
        filter_strides=layer.stride,
    )
    x, w = tensor(X, layer.x, cudnn.CUDNN_DATA_INT8), tensor(W, layer.w, cudnn.CUDNN_DATA_INT8)
    return Descriptor(
        Kind.OPERATION_CONVOLUTION_FORWARD, x=x, w=w, y=output, conv_desc=geometry, alpha=alpha, beta=0.0
    )


def convolve_then_scale(layer: Layer, output: Descriptor) -> list[Descriptor]:
    sums = tensor(SUMS, layer.y, cudnn.CUDNN_DATA_INT32)
    scale = tensor(SCALE, (1, 1, 1, layer.w[0]), cudnn.CUDNN_DATA_FLOAT)
    multiply = Descriptor(Kind.POINTWISE, mode=CUDNN_POINTWISE_MUL, math_prec=cudnn.CUDNN_DATA_FLOAT)
    return [
        convolve(layer, 1.0, sums),
        Descriptor(Kind.OPERATION_POINTWISE, pw_descriptor=multiply, xdesc=sums, bdesc=scale, ydesc=output),
    ]


class Graph:
    """A convolution scaled by its own alpha or, given the address of K floats, by a second operation."""

    def __init__(self, session: cudnn.Session, layer: Layer, alpha: float, scales: int | None) -> None:
        self.session = session
        self.name = "conv" if scales is None else "conv+scale"
        self.constants = {} if scales is None else {SCALE: scales}
        y = tensor(Y, layer.y, cudnn.CUDNN_DATA_INT8)
        operations = [convolve(layer, alpha, y)] if scales is None else convolve_then_scale(layer, y)
        self.descriptor = Descriptor(Kind.OPERATIONGRAPH, ops=operations, handle=session.handle)
        self.packs: dict[tuple[int, int, int], Descriptor] = {}

    def proposals(self, mode: int, most: int) -> list["Proposal"]:
        """The best first."""
        heuristics = Descriptor(Kind.ENGINEHEUR, operation_graph=self.descriptor, mode=mode)
        count = min(most, heuristics.count("results"))
        return [Proposal(self, one) for one in heuristics.children("results", Kind.ENGINECFG, count)]

    def execute(self, plan: Descriptor, x: int, w: int, y: int) -> None:
        if (x, w, y) not in self.packs:
            data = {X: x, W: w, Y: y, **self.constants}
            self.packs[x, w, y] = Descriptor(
                Kind.VARIANT_PACK,
                data_pointers=[*data.values()],
                unique_ids=[*data],
                workspace=self.session.workspace,
            )
        cudnn.call("BackendExecute", self.session.handle, plan.handle, self.packs[x, w, y].handle)


class Proposal:
    """An engine with a value for each of its knobs. It may yet turn out not to support the graph."""

    def __init__(self, graph: Graph, config: Descriptor) -> None:
        self.graph, self.config = graph, config
        (engine,) = config.children("engine", Kind.ENGINE)
        knobs = config.children("knob_choices", Kind.KNOB_CHOICE, CUDNN_KNOB_TYPE_COUNTS)
        settings = sorted((*knob.numbers("knob_type"), *knob.numbers("knob_value")) for knob in knobs)
        self.name = f"{graph.name} engine {engine.numbers('global_index')[0]}"
        self.name += "".join(f" k{knob}={value}" for knob, value in settings)
        notes = engine.numbers("behavior_note", CUDNN_BEHAVIOR_NOTE_TYPE_COUNT)
        self.compiles = CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION in notes

    def build(self) -> cudnn.Engine:
        """Takes seconds if it compiles. Several threads may build at once."""
        session = self.graph.session
        plan = Descriptor(Kind.EXECUTION_PLAN, handle=session.handle, engine_config=self.config)
        (workspace_bytes,) = plan.numbers("workspace_size")
        if workspace_bytes > session.workspace_bytes:
            raise cudnn.CudnnError(f"{self.name} needs {workspace_bytes} bytes of workspace")
        return cudnn.Engine("graph", self.name, functools.partial(self.graph.execute, plan))
