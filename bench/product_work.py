"""The sections for gradients and matrix products, and their targets."""

import csv
import dataclasses
from dataclasses import dataclass

from support.python.binding import Desc, Dtype, Gradient, Library, Math, gemm_desc, gradient_desc, tensor

from .layers import TABLES, Layer
from .work import Peer, Work


@dataclass(frozen=True)
class Product(Layer):
    """Row-major matrices, as the 1x1 layer that multiplies as much."""

    trans_a: bool = False
    trans_b: bool = False

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.x[0], self.w[0], self.terms

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.sizes))} {'NT'[self.trans_a]}{'NT'[self.trans_b]}"


def product(m: int, n: int, k: int, transposes: str, name: str = "") -> Product:
    shapes = (m, 1, 1, k), (n, 1, 1, k), (1, 1), (0, 0), (1, 1)
    trans_a, trans_b = (letter == "T" for letter in transposes)
    return Product(name or f"{m}_{transposes}", *shapes, trans_a=trans_a, trans_b=trans_b)


def cubes(sizes: tuple[int, ...], *transposes: str) -> tuple[Product, ...]:
    return tuple(product(size, size, size, each) for size in sizes for each in transposes)


def deepbench() -> tuple[Product, ...]:
    """Its matrices are column-major, which in row-major terms exchanges a and b."""
    rows = csv.DictReader((TABLES / "deepbench_gemm.csv").read_text().splitlines())
    return tuple(
        product(
            int(row["n"]),
            int(row["m"]),
            int(row["k"]),
            "NT"[int(row["trans_b"])] + "NT"[int(row["trans_a"])],
            row["name"],
        )
        for row in rows
    )


@dataclass(frozen=True)
class GradientWork(Work):
    gradient: Gradient = Gradient.DATA_GRADIENT


@dataclass(frozen=True)
class GemmWork(Work):
    products: tuple[Product, ...] = ()
    out: Dtype | None = None  # as the inputs
    triton: bool = False  # is the peer, in place of cuBLAS

    def layers(self) -> list[Layer]:
        return list(self.products)


def describe_product(library: Library, work: Work, layer: Layer) -> Desc:
    if isinstance(work, GradientWork):
        conv = work.describe(library, layer, 1)
        results = [conv.x.contents, conv.w.contents, library.contiguous(work.dtype, layer.w[:1])]
        return gradient_desc(conv, work.gradient, results[work.gradient - 1])
    assert isinstance(work, GemmWork)
    assert isinstance(layer, Product)
    m, n, k = layer.sizes
    a = tensor(work.dtype, (m, k), (1, m) if layer.trans_a else (k, 1))
    b = tensor(work.dtype, (k, n), (1, k) if layer.trans_b else (n, 1))
    return gemm_desc(a, b, library.contiguous(work.out or work.dtype, (m, n)), math=work.math)


def for_each_gradient(suffix: str, work: GradientWork) -> dict[str, Work]:
    names = {
        "dgrad": Gradient.DATA_GRADIENT,
        "wgrad": Gradient.WEIGHT_GRADIENT,
        "bgrad": Gradient.BIAS_GRADIENT,
    }
    return {name + suffix: dataclasses.replace(work, gradient=gradient) for name, gradient in names.items()}


def cliff(row: str, dtype: Dtype, peer: Peer) -> GradientWork:
    return GradientWork(dtype, table="cliffs", row=row, peer=peer, channels_first=True)


SKINNY = tuple(product(m, 8192, 4096, transposes) for m in (1, 4, 8, 16) for transposes in ("NT", "NN"))
EIGHT_BIT = GemmWork(Dtype.S8, products=cubes((4096,), "NT"), out=Dtype.S32, bar=0.95, goal=1.05)
FP8 = dataclasses.replace(EIGHT_BIT, dtype=Dtype.F8E4M3, out=Dtype.BF16)

PRODUCT_GROUPS: dict[str, dict[str, Work]] = {
    "gradients": {
        **for_each_gradient("", GradientWork(Dtype.F16, 32, bar=1.05, goal=1.3, worst_bar=0.85)),
        **for_each_gradient(
            "-mixed", GradientWork(Dtype.F16, table="mixed", bar=1.5, goal=2.5, worst_bar=0.85)
        ),
        **for_each_gradient("-tf32", GradientWork(Dtype.F32, 32, math=Math.TF32)),
        **for_each_gradient("-mixed-tf32", GradientWork(Dtype.F32, table="mixed", math=Math.TF32)),
        **for_each_gradient("-f32", GradientWork(Dtype.F32, 32)),
    },
    "gradient-cliffs": {
        **for_each_gradient("-dilated", cliff("dilated_f32", Dtype.F32, Peer.CUDNN)),
        **for_each_gradient("-short", cliff("short_filter", Dtype.BF16, Peer.FLOOR)),
        **for_each_gradient("-patches", cliff("patches", Dtype.BF16, Peer.FLOOR)),
    },
    "gemm": {
        "gemm-bf16": GemmWork(Dtype.BF16, products=cubes((4096, 8192), "NT", "NN"), bar=0.97, goal=1.05),
        "gemm-s8": EIGHT_BIT,
        "gemm-fp8": FP8,
        "gemm-fp8-fast": dataclasses.replace(FP8, math=Math.FAST_ACCUMULATE),
        "gemm-f32": GemmWork(Dtype.F32, products=cubes((4096,), "NN", "NT", "TN", "TT"), bar=0.9, goal=1.05),
        "gemm-skinny": GemmWork(Dtype.BF16, products=SKINNY),
        "gemm-deep": GemmWork(
            Dtype.F16, products=deepbench(), tuned=False, bar=0.95, goal=1.15, worst_bar=0.6
        ),
        "gemm-triton": GemmWork(Dtype.BF16, products=cubes((4096, 8192), "NT"), triton=True),
    },
}
PRODUCT_WORK = {name: work for group in PRODUCT_GROUPS.values() for name, work in group.items()}
