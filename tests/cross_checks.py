"""What `make test-aarch64` asks of a build for another processor, through its programs. The name keeps this
file out of other runs."""

import numpy as np
import pytest

from cases import ACTIVATIONS, INPUT_TYPES
from commands import command_for, save, succeeded, warpknit
from compiler import output_of
from targets import BUILD
from tensors import BITS

LAYER = "conv --n=2 --h=7 --w=9 --c=20 --k=44"
DEPTHWISE = "conv --n=2 --h=7 --w=9 --c=44 --k=44 --groups=44"
FLAG_OF = {"clamp": "clamp:-0.5,1", "leaky_relu": "leaky-relu:0.1"}
COMMANDS = [
    *(f"{LAYER} --dtype={dtype} --beta=0.5 --bias-dtype=f32" for dtype in INPUT_TYPES),
    *(f"gemm --m=13 --n=28 --k=300 --batch=2 --trans-b --dtype={dtype}" for dtype in INPUT_TYPES),
    *(
        f"{layer} --dtype=f32 --stride=2 --layout={layout} --pass={which}"
        for layer in (LAYER, DEPTHWISE)
        for layout in ("nhwc", "nchw")
        for which in ("forward", "data-gradient", "weight-gradient")
    ),
    f"{LAYER} --pass=bias-gradient",
    f"{LAYER} --dtype=bf16 --pack-filter",
    f"{LAYER} --dtype=s8 --transposed --stride=2 --groups=2",
    f"{LAYER} --dtype=u8 --filter-dtype=s8 --input-zero-point=200 --filter-zero-point=-3 --out-dtype=s32",
    *(
        f"map --shape=9,37 --activation={FLAG_OF.get(name, name.replace('_', '-'))}"
        for name in ACTIVATIONS
        if name != "identity"
    ),
    "permute --shape=5,6,34 --axes=2,0,1 --dtype=s8",
    *(
        f"reduce --shape=9,370 --op={op} --dtype={dtype}"
        for op in ("sum", "argmax")
        for dtype in ("bf16", "f32")
    ),
    *(f"histogram --shape=999 --bins=17 --range=-3,9 --dtype={dtype}" for dtype in ("f32", "f16")),
    *(f"pool --shape=2,9,9,20 --window=3 --kind={kind}" for kind in ("max", "average")),
    *(
        f"{command} --pass={which}"
        for command in ("softmax --shape=9,37", "norm --shape=9,37", "attention --shape=1,2,23,40 --causal")
        for which in ("forward", "gradient")
    ),
]


def test_the_programs_are_foreign():
    assert "AArch64" in output_of("readelf", "--file-header", command_for("warpknit")[-1])


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_agrees(command):
    succeeded(warpknit(*command.split(), "--device=cpu", "--iterations=1", "--ref-check"))


def test_threads_share_many_runs():
    flags = ["--dtype=f32", "--tile=12x16x64", "--device=cpu", "--iterations=10", "--ref-check"]
    succeeded(warpknit(*LAYER.split(), *flags, settings={"WARPKNIT_THREADS": "4"}))


def assert_as_on_this_machine(folder, *arguments):
    ours, theirs = folder / "native.npy", folder / "foreign.npy"
    output_of(BUILD / "warpknit", *arguments, "--device=cpu", f"--output={ours}")
    succeeded(warpknit(*arguments, "--device=cpu", f"--output={theirs}"))
    np.testing.assert_array_equal(np.load(theirs), np.load(ours))


@pytest.mark.parametrize("out", BITS)
def test_conversions_at_every_exponent(tmp_path, out):
    """Processors differ in what their own instructions make of NaN and of numbers out of range."""
    x = (np.arange(2**12, dtype=np.uint32) << 20).view(np.float32)
    assert_as_on_this_machine(tmp_path, "convert", *save(tmp_path, input=x), f"--out-dtype={out}")


@pytest.mark.parametrize("out", ["f32", "s8"])
def test_the_epilogue_rounds_alike(tmp_path, out):
    """A compiler that fused more of it, as it may wherever there is FMA, would change some last bits."""
    random = np.random.default_rng(0)
    x, w = (random.integers(-128, 128, shape, np.int8) for shape in [(1, 9, 9, 8), (24, 1, 1, 8)])
    files = save(tmp_path, input=x, filter=w, bias=random.standard_normal(24, np.float32))
    epilogue = ["--alpha=0.003", "--activation=leaky-relu:0.3", "--output-scale=0.7", f"--out-dtype={out}"]
    assert_as_on_this_machine(tmp_path, "conv", *files, *epilogue)


@pytest.mark.parametrize(("example", "arguments"), [("conv_int4", []), ("pipeline", [5])])
def test_an_example_prints_the_same(example, arguments):
    foreign, native = output_of(*command_for(example), *arguments), output_of(BUILD / example, *arguments)
    assert foreign.splitlines()[0] == native.splitlines()[0]
