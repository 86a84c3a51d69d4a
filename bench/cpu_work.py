"""The sections for the CPU back end, and their targets."""

from support.python.binding import Dtype, Gradient

from .product_work import GemmWork, GradientWork, cubes, product
from .work import Peer, Work

TABLES = {"dense": "cutlass09", "mobilenet": "mobilenet"}
GRADIENTS = {"dgrad": Gradient.DATA_GRADIENT, "wgrad": Gradient.WEIGHT_GRADIENT}
PRODUCTS = (
    *cubes((256, 1024), "NN", "NT", "TN", "TT"),
    *(product(m, 3072, 768, transposes) for m in (1, 16, 128) for transposes in ("NN", "NT")),
)


def for_layers(suffix: str, table: str, batch: int) -> dict[str, Work]:
    return {
        f"cpu-{suffix}": Work(Dtype.F32, batch, bar=0.8, goal=1.1, table=table, peer=Peer.ONEDNN),
        **{
            f"cpu-{name}-{suffix}": GradientWork(
                Dtype.F32, batch, bar=0.6, goal=1.1, table=table, peer=Peer.ONEDNN, gradient=gradient
            )
            for name, gradient in GRADIENTS.items()
        },
    }


CPU_WORK: dict[str, Work] = {
    **{
        name: work
        for kind, table in TABLES.items()
        for batch in (1, 8)
        for name, work in for_layers(f"{kind}-n{batch}", table, batch).items()
    },
    "cpu-gemm": GemmWork(Dtype.F32, bar=0.6, goal=1.1, peer=Peer.BLAS, products=PRODUCTS),
    "cpu-packed-n1": Work(Dtype.F32, 1, peer=Peer.ONEDNN, packed=True),
}
