"""What is measured: the sections, what each is held against, and their targets."""

import dataclasses
import enum
from dataclasses import dataclass, field

from support.python.binding import Activation, ConvDesc, Dtype, Library, Math, conv_desc

from .layers import TABLES, Layer, byte_count, bytes_per_us, logical, read_layers


class Peer(enum.Enum):
    """Whose time is divided by ours."""

    CUDNN = "cuDNN"
    ONEDNN = "oneDNN through PyTorch"
    BLAS = "PyTorch's BLAS"
    FLOOR = "the floor"
    S8 = "our s8"
    PLAIN = "our plain call and the addend's bytes"
    SMALLER_BATCH = "our time an image with one image fewer"
    PRODUCT = "our 1x1 layer of the equal matrix product"


@dataclass(frozen=True)
class Work:
    """The layers of a table at one type. The targets are for the peer's time over ours."""

    dtype: Dtype
    batch: int | None = None  # in place of the table's
    bar: float | None = None
    goal: float | None = None
    worst_bar: float | None = None
    worst_goal: float | None = None
    row_targets: dict[str, tuple[float, float]] = field(default_factory=dict)  # bars and goals, by layer
    table: str = "cutlass09"
    row: str | None = None  # the only one that is taken
    peer: Peer = Peer.CUDNN
    both_layouts: bool = False  # the peer is timed in the other one too
    channels_first: bool = False
    math: Math = Math.DEFAULT
    packed: bool = False  # the filter, ahead of time
    fused: bool = False  # with a bias, an addend and ReLU
    pin: str | None = None
    tuned: bool = True

    def layers(self) -> list[Layer]:
        return [
            layer.at_batch(self.batch or layer.x[0]).laid_out(channels_first=self.channels_first)
            for layer in read_layers(TABLES / f"{self.table}.csv")
            if self.row in (None, layer.name)
        ]

    def describe(self, library: Library, layer: Layer, alpha: float) -> ConvDesc:
        lay_out = library.contiguous if layer.channels_first else library.channels_last
        x, w, y = (lay_out(self.dtype, logical(one)) for one in (layer.x, layer.w, layer.y))
        return conv_desc(
            x,
            w,
            y,
            stride=(*layer.stride, 1)[:3],
            dilation=(*layer.dilation, 1)[:3],
            pad_before=layer.pad,
            pad_after=layer.pad,
            groups=layer.groups,
            math=self.math,
            filter_is_packed=self.packed,
            alpha=alpha,
            beta=float(self.fused),
            bias=library.contiguous(Dtype.F32, layer.w[:1]) if self.fused else None,
            addend=y if self.fused else None,
            activation=Activation.RELU if self.fused else Activation.IDENTITY,
        )

    def of_peer(self, layers: list[Layer]) -> "tuple[Work, list[Layer]] | None":
        """The work and the layers of a peer that is a convolution of our own."""
        match self.peer:
            case Peer.S8:
                return dataclasses.replace(self, dtype=Dtype.S8, math=Math.DEFAULT), layers
            case Peer.PLAIN:
                return dataclasses.replace(self, fused=False), layers
            case Peer.SMALLER_BATCH:
                return self, [layer.at_batch(layer.x[0] - 1) for layer in layers]
            case Peer.PRODUCT:
                return self, [layer.as_product() for layer in layers]
        return None

    def peer_us(self, layer: Layer, measured_us: float, gpu: str) -> float:
        if self.peer == Peer.PLAIN:
            return measured_us + byte_count(layer.y, self.dtype) / bytes_per_us(gpu)
        if self.peer == Peer.SMALLER_BATCH:
            return measured_us * layer.x[0] / (layer.x[0] - 1)
        return measured_us


def by_default_plans(table: str) -> Work:
    return Work(
        Dtype.F16,
        table=table,
        tuned=False,
        both_layouts=True,
        bar=1.15,
        goal=1.6,
        worst_bar=0.8,
        worst_goal=1,
    )


def cliff(row: str, dtype: Dtype, peer: Peer, bar: float | None = None) -> Work:
    return Work(dtype, table="cliffs", row=row, peer=peer, bar=bar, channels_first=True)


MIXED_TARGETS: dict[str, tuple[float, float]] = {
    "depthwise7": (2, 3),
    "depthwise31": (5, 15),
    "depthwise3d": (10, 30),
    **dict.fromkeys(["stem7x7", "odd_channels", "resnext", "unet3d"], (1.5, 2.5)),
}

# A group's name stands for its sections.
GROUPS = {
    "dense": {
        "f16": Work(Dtype.F16, 32, bar=1.2, goal=1.35, worst_bar=0.97),
        "bf16": Work(Dtype.BF16, 32, bar=1.2, goal=1.35, worst_bar=0.97),
        "f16-n1": Work(Dtype.F16, 1, bar=1.5, goal=2),
        "f16-n256": Work(Dtype.F16, 256, bar=1.05, goal=1.15),
        "s8": Work(Dtype.S8, 32, bar=1.4, goal=2),
        "s4": Work(Dtype.S4, 32, bar=1.3, goal=2, packed=True),
        "s4-unpacked": Work(Dtype.S4, 32),
    },
    "shapes": {
        "mixed": Work(
            Dtype.F16,
            table="mixed",
            both_layouts=True,
            bar=1.6,
            goal=2.5,
            worst_bar=0.95,
            row_targets=MIXED_TARGETS,
        ),
        "mixed-nchw": Work(
            Dtype.F16, table="mixed", both_layouts=True, channels_first=True, bar=1.5, goal=2.5
        ),
        **{table: by_default_plans(table) for table in ("deepbench", "mobilenet", "unet3d")},
    },
    "modes": {
        "tf32": Work(Dtype.F32, math=Math.TF32, both_layouts=True, bar=1.1, goal=1.4),
        "f32": Work(Dtype.F32, both_layouts=True, bar=1.0, goal=1.3),
        "fp8": Work(Dtype.F8E4M3, math=Math.FAST_ACCUMULATE, peer=Peer.S8, bar=0.9, goal=1),
        "mma": Work(Dtype.F16, pin="family=conv_mma", bar=0.7, goal=0.9),
        "fused": Work(Dtype.F16, fused=True, peer=Peer.PLAIN, bar=1 / 1.05),
    },
    "cliffs": {
        "past-2g": cliff("past_2g", Dtype.BF16, Peer.SMALLER_BATCH, bar=1 / 1.1),
        "dilated-f32": cliff("dilated_f32", Dtype.F32, Peer.CUDNN),
        "one-channel": cliff("one_channel", Dtype.F32, Peer.FLOOR),
        "short-filter": cliff("short_filter", Dtype.BF16, Peer.FLOOR),
        "patches": dataclasses.replace(cliff("patches", Dtype.BF16, Peer.PRODUCT), channels_first=False),
        "patches-nchw": cliff("patches", Dtype.BF16, Peer.PRODUCT),
        "vit": dataclasses.replace(cliff("vit", Dtype.BF16, Peer.PRODUCT), channels_first=False),
        "vit-nchw": cliff("vit", Dtype.BF16, Peer.PRODUCT),
    },
}
WORK = {name: work for group in GROUPS.values() for name, work in group.items()}
