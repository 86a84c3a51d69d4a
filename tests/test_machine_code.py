"""What the real NVRTC makes of each family, for each chip that the simulated driver can pose as."""

import itertools
import re

import pytest

from cases import CHANNELS_FIRST, INPUT_TYPES, Case, benchmark_layers
from covering import cover, family_table, first_of_each_family
from disassembly import cuobjdump, instructions_in
from product_cases import GemmCase, GradientCase
from support.python.binding import TensorCores
from targets import load_library, private_copy, real_nvrtc, simulator
from trials import try_plan

pytestmark = [pytest.mark.sim, pytest.mark.conformance]

CHIPS = [75, 80, 86, 87, 89, 90, 100, 120]
each_chip = pytest.mark.parametrize("chip", CHIPS)

# Whatever can change the instruction that multiplies.
ARITHMETIC = [
    *({"dtype": dtype} for dtype in ["f16", "bf16", "s8", "s4", "f8e5m2"]),
    {"dtype": "f32", "math": "tf32"},
    {"dtype": "u8", "w_dtype": "s8"},
    {"dtype": "f8e4m3", "w_dtype": "f8e5m2", "math": "fast_accumulate"},
]

# Between them they draw out every family and every helping kernel. Each chip pairs them with other types.
KINDS = [
    Case(n=32, image=(28, 28), c=128, k=128, pad=1, bias="f32", activation="gelu"),
    Case(n=1, image=(7, 7), c=512, k=64, pad=1, w_layout="first"),
    Case(n=8, image=(8, 9, 10), c=15, k=21, groups=3, beta=1),
    Case(n=8, image=(28, 28), c=64, k=64, groups=64, pad=1),
    Case(n=8, image=(56, 56), c=1, k=1, filter=7, x_layout="first", y_layout="first"),
    # Twice, since one of them may be paired with s4.
    *[Case(n=1, image=(2, 3), c=1024, k=20, filter=1)] * 2,
]
LINES = Case(n=1, image=(900,), c=4, k=4, groups=4, **CHANNELS_FIRST)  # for a family that takes few types


@pytest.fixture
def cubins(tmp_path):
    """The folder that receives each kernel that is loaded."""
    return tmp_path / "cubins"


@pytest.fixture
def pose_as(tmp_path, cubins):
    """Opens a device with an H100's multiprocessors, on which plans compile for real but cannot run."""

    def open_device(chip):
        settings = real_nvrtc() | {
            "WARPKNIT_DRIVER": private_copy(simulator()["WARPKNIT_DRIVER"], tmp_path),
            "WARPKNIT_SIM_ARCH": str(chip),
            "WARPKNIT_SIM_PROCESSORS": "132",
            "WARPKNIT_SIM_DUMP": str(cubins),
        }
        return load_library(settings, tmp_path).open("cuda")

    return open_device


def plan_and_dump(device, cubins, case, **options):
    """A plan's description, or None if its pin is declined, and the kernels that it is the first to load."""
    before = set(cubins.glob("*.cubin"))
    if plan := try_plan(device, case, **options):
        plan.close()
    return plan, set(cubins.glob("*.cubin")) - before


def is_matrix_instruction(name):
    return bool(re.match(r"[A-Z]*MMA\b|UTC", name))


def machine_instruction(named):
    """A pattern for what a plan's instruction, such as wgmma.m64n128k16.f16, is compiled to."""
    name, *words = named.split()[0].split(".")
    if "mma" not in name:
        return {"fma": "FFMA", "dp4a": r"IDP\.4A"}.get(name, name) + r"(\..*)?"
    sizes, a, b = re.findall(r"\d+", words[0]), words[1], words[-1]
    if a in ("f16", "bf16", "tf32"):
        kind, types = "H", ["F32"] if a == "f16" else ["F32", a]
    else:
        kind, types = ("Q", ["F32", a[2:], b[2:]]) if a.startswith("f8") else ("I", [a, b])
    opcode = f"{kind}GMMA.{'x'.join(sizes)}" if name == "wgmma" else f"{kind}MMA.{''.join(sizes)}"
    return re.escape(".".join([opcode, *map(str.upper, types)])) + r"(\.SAT)?"


def checked_plans(device, cubins, chip, cases, families, rule):
    """Each family's plan for each case that it takes. Its kernels hold the instruction that it names, and
    matrix instructions only if it says so."""
    made = [
        (case, *plan_and_dump(device, cubins, case, pin=f"family={family}", tensor_cores=rule))
        for case, family in itertools.product(cases, sorted(families))
    ]
    instructions = instructions_in([cubin for *_, loaded in made for cubin in loaded], chip)
    for case, plan, loaded in made:
        if not loaded:
            continue
        names = set().union(*(instructions[cubin] for cubin in loaded))
        matrix = sorted(filter(is_matrix_instruction, names))
        assert bool(matrix) == plan.tensor_cores, f"{plan.choice} holds {matrix} for {case}"
        assert any(re.fullmatch(machine_instruction(plan.instruction), name) for name in names), (
            f"{plan.choice} names {plan.instruction} for {case}, and holds {matrix}"
        )
        yield plan


def test_matrix_instructions_are_told_from_others():
    """The test after this one shows the same on real kernels."""
    matrix = [
        "HMMA.16816.F32",
        "IMMA.8816.S8.S8",
        "BMMA.88128.AND.POPC",
        "DMMA.884",
        "QMMA.16832.F32",
        "OMMA.SF",
    ]
    matrix += ["HGMMA.64x8x16.F32", "IGMMA.64x8x32.S8.S8", "QGMMA", "UTCHMMA", "UTCIMMA.2CTA", "UTCBAR"]
    assert all(map(is_matrix_instruction, matrix))
    assert not any(
        map(is_matrix_instruction, ["HFMA2.MMA", "IMAD.WIDE", "FFMA", "IDP.4A.S8.S8", "UTMALDG.2D"])
    )


@each_chip
def test_tensor_core_families_hold_the_instruction_that_they_name(cpu, pose_as, cubins, chip):
    cases = [Case(n=1, image=(8, 8), filter=1, **types) for types in ARITHMETIC]
    cases.append(Case(n=1, c=3, dtype=["f16", "s8"][CHIPS.index(chip) % 2]))
    with pose_as(chip) as device:
        plans = list(
            checked_plans(device, cubins, chip, cases, family_table(cpu.device), TensorCores.REQUIRE)
        )
    assert len(plans) >= 4
    assert all(plan.tensor_cores for plan in plans)


@each_chip
def test_no_kernel_holds_a_matrix_instruction_when_they_are_forbidden(cpu, pose_as, cubins, chip):
    families, cases = family_table(cpu.device), []
    for turn, kind in enumerate(KINDS, CHIPS.index(chip)):
        dtype = INPUT_TYPES[turn % len(INPUT_TYPES)]
        layouts = dict.fromkeys(["x_layout", "w_layout", "y_layout"] if dtype == "s4" else [], "last")
        cases.append(kind.but(dtype=dtype, math="tf32", **layouts))
    with pose_as(chip) as device:
        plans = list(checked_plans(device, cubins, chip, cases, families, TensorCores.FORBID))
        plans += checked_plans(device, cubins, chip, [LINES], ["conv_line"], TensorCores.FORBID)
        unpinned, _ = plan_and_dump(device, cubins, cases[0], tensor_cores=TensorCores.FORBID)
    assert not any(plan.tensor_cores for plan in [unpinned, *plans])
    ruled_out = re.findall(r"declined: (\w+): (?:uses Tensor Cores|runs on the CPU)", unpinned.explanation)
    assert {plan.family for plan in plans} == families - {*ruled_out}, "KINDS must draw out every family"


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["f16", "s4"])
def test_what_is_offered_compiles(pose_as, simulated_chip, dtype):
    """The simulator's compiler knows nothing of registers. On a GPU, test_tile_edges.py compiles the rest."""
    offers = first_of_each_family(cover(simulated_chip(90, 132), dtype, 0), 3)
    with pose_as(90) as device:
        for case, epilogue, choice in offers:
            plan = try_plan(device, case.but(**epilogue), pin=choice) or try_plan(device, case, pin=choice)
            with plan:
                assert plan.choice == choice


def default_problems(chip, dtype):
    """On Hopper all the benchmark layers; elsewhere a few, with a layer for each direct family. A type whose
    kernels are another's but for the instruction's name gets a few too."""
    layers = benchmark_layers(dtype)
    if dtype in ("bf16", "u8", "f8e5m2"):
        return {name: layers[name] for name in ["conv_1", "conv_7", "conv_15"]}
    if chip == 90 and dtype != "f16":
        return layers
    direct = {
        "depthwise": Case(dtype, n=32, image=(56, 56), c=144, k=144, groups=144, pad=1),
        "planar": Case(dtype, n=32, image=(56, 56), c=128, k=128, groups=128, filter=31, pad=15),
        "stem": Case(dtype, n=32, image=(224, 224), c=3, k=32, stride=2, pad=1),
        "grouped": Case(dtype, n=32, image=(28, 28), c=256, k=256, groups=32, pad=1),
    }
    return direct | (layers if chip == 90 else {name: layers[name] for name in ["conv_1", "conv_7"]})


@pytest.mark.parametrize(
    ("chip", "dtype"), [(chip, dtype) for chip in CHIPS for dtype in (INPUT_TYPES if chip == 90 else ["f16"])]
)
def test_default_plans_do_not_spill(pose_as, cubins, chip, dtype):
    spills = []
    with pose_as(chip) as device:
        for name, case in default_problems(chip, dtype).items():
            plan, loaded = plan_and_dump(device, cubins, case)
            for cubin in loaded:
                stack, local = re.search(
                    r"STACK:(\d+).* LOCAL:(\d+)", cuobjdump("-res-usage", cubin)
                ).groups()
                if int(stack) + int(local):
                    spills.append(f"{name} has {stack} bytes of stack and {local} local: {plan.choice}")
    assert any(cubins.iterdir())
    assert spills == []


@pytest.mark.parametrize("chip", [75, 90])
def test_the_kernels_of_gradients_and_skinny_products_do_not_spill(pose_as, cubins, chip):
    layer = benchmark_layers("f32")["conv_7"]
    cases = [GradientCase.of_layer(layer, of) for of in ("weight", "bias")]
    cases += [GradientCase(filter=1, stride=2), GemmCase(m=1, c=4096, k=4096, w_layout="first")]
    with pose_as(chip) as device:
        plans = [plan_and_dump(device, cubins, case, tensor_cores=TensorCores.FORBID)[0] for case in cases]
    choices = " ".join(plan.choice for plan in plans)
    assert all(name in choices for name in ["weight_gradient_simt", "channel_sums", "blanks", "conv_skinny"])
    assert all("STACK:0 " in cuobjdump("-res-usage", cubin) for cubin in cubins.glob("*.cubin"))


@pytest.mark.parametrize(
    ("chip", "case"),
    [
        (86, Case("s4", n=32, image=(28, 28), c=33, pad=1)),
        (90, Case("f32", n=1, image=(7, 7), c=512, k=512, pad=1, math="tf32")),
    ],
)
def test_the_mma_tier_does_not_spill_on_odd_nibbles_or_split_sums(pose_as, cubins, chip, case):
    with pose_as(chip) as device:
        _, loaded = plan_and_dump(device, cubins, case, pin="family=conv_mma")
    assert loaded
    assert all("STACK:0" in cuobjdump("-res-usage", cubin) for cubin in loaded)


@pytest.mark.parametrize(("side", "copy"), [(14, "LDGSTS.E"), (16, "LDGSTS.E.BYPASS.LTC128B.128")])
def test_patches_are_gathered_in_the_widest_copies_without_spills(pose_as, cubins, side, copy):
    case = Case("bf16", n=64, c=3, k=768, image=(224, 224), filter=side, stride=side)
    with pose_as(90) as device:
        _, loaded = plan_and_dump(device, cubins, case, pin="loader=gather")
    codes = [cuobjdump("-sass", cubin) for cubin in loaded]
    assert {name for code in codes for name in re.findall(r"\b(?:LDGSTS|LDL|STL)\b[\w.]*", code)} == {copy}


def test_the_tf32_weight_gradient_keeps_its_instructions_in_flight_without_spills(pose_as, cubins):
    layer = benchmark_layers("f32")["conv_10"].but(math="tf32")
    pin = "family=weight_gradient_wgmma tile=256x128x32 groups=2 split_k=1"
    with pose_as(90) as device:
        _, (cubin,) = plan_and_dump(device, cubins, GradientCase.of_layer(layer, "weight"), pin=pin)
    products = re.findall(r"HGMMA.64x128x8.F32.TF32 .*?;", cuobjdump("-sass", cubin))
    assert ["gsb0" in one for one in products] == [False, False, False, True] * 2  # a wait for each half step
    assert "STACK:0" in cuobjdump("-res-usage", cubin)


def test_the_classic_int4_kernel_uses_the_8x8x32_instruction(pose_as, cubins):
    pin = "family=conv_mma tile=128x128x128 warp_m=64 warp_n=64 stages=2"
    with pose_as(75) as device:
        _, (cubin,) = plan_and_dump(device, cubins, benchmark_layers("s4")["conv_7"], pin=pin)
    assert cuobjdump("-sass", cubin).count("IMMA.8832.S4.S4") == 8 * 8 * 4  # one step of a warp
    assert "STACK:0" in cuobjdump("-res-usage", cubin)


@pytest.mark.parametrize("chip", [80, 90])
def test_the_mma_tier_moves_aligned_channels_16_bytes_at_a_time(pose_as, cubins, chip):
    pin = "family=conv_mma tile=128x128x64 warp_m=64 warp_n=64 stages=2"
    with pose_as(chip) as device:
        _, (cubin,) = plan_and_dump(device, cubins, benchmark_layers("f16")["conv_7"], pin=pin)
    accesses = set(re.findall(r"\b(?:LDG|STG|LDGSTS|LDL|STL)\b[\w.]*", cuobjdump("-sass", cubin)))
    assert accesses == {"LDGSTS.E.BYPASS.LTC128B.128", "STG.E.128"}
