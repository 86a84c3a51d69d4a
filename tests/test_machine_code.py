"""What the real NVRTC makes of each family, for each chip that the simulated driver can pose as."""

import os
import re
import shutil

import pytest

from cases import INPUT_TYPES, TENSOR_CORE_TYPES, benchmark_layers
from compiler import output_of
from covering import cover, knobs_of, survey
from targets import load_library, private_copy, real_nvrtc, simulator, wheel_file
from trials import try_plan

pytestmark = [pytest.mark.sim, pytest.mark.conformance]

CHIPS = [75, 80, 87, 89, 90, 120]
MATRIX_INSTRUCTION = r"\b[HIQ]G?MMA\b"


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


def cuobjdump(option, cubin):
    tool = wheel_file("nvidia-cuda-cuobjdump", "cuobjdump") or "cuobjdump"
    disassembler = wheel_file("nvidia-cuda-nvdisasm", "nvdisasm")
    settings = {"NVDISASM_PATH": os.path.dirname(disassembler)} if disassembler else {}
    return output_of(tool, option, cubin, env=os.environ | settings)


def plan_and_dump(device, cubins, case, **options):
    """A plan's description, and the kernels that it is the first to load."""
    before = set(cubins.glob("*.cubin"))
    with device.plan_conv(case.descriptor(), **options) as plan:
        return plan, set(cubins.glob("*.cubin")) - before


def machine_instruction(ptx):
    """A pattern for what a matrix instruction such as wgmma.m64n128k16.f16 is compiled to."""
    m, n, k = re.search(r"m(\d+)n(\d+)k(\d+)", ptx).groups()
    kind = "I" if re.search(r"\.[su][48]", ptx) else "H"
    name = rf"{kind}GMMA\.{m}x{n}x{k}" if ptx.startswith("wgmma") else rf"{kind}MMA\.{m}{n}{k}"
    return name + (r"\.F32\.BF16 " if "bf16" in ptx else r"\.F32 " if "f16" in ptx else r"\b")


@pytest.mark.parametrize("dtype", INPUT_TYPES)
def test_each_family_holds_the_instruction_that_it_names_on_each_chip(pose_as, cubins, dtype):
    claims = {}
    for chip in CHIPS:
        with pose_as(chip) as device:
            for case, choice in survey(device, dtype):
                claims.setdefault((chip, knobs_of(choice)[0]), (case, choice))
    if not claims:
        pytest.skip(f"no GPU family takes {dtype}")

    for (chip, _), (case, choice) in claims.items():
        shutil.rmtree(cubins)
        with pose_as(chip) as device:
            plan, loaded = plan_and_dump(device, cubins, case, pin=choice)
        code = "".join(cuobjdump("-sass", cubin) for cubin in loaded)
        assert f"code for sm_{chip}" in code
        assert bool(re.search(MATRIX_INSTRUCTION, code)) == plan.tensor_cores
        assert re.search(
            machine_instruction(plan.instruction) if plan.tensor_cores else plan.instruction, code
        )


@pytest.mark.parametrize("dtype", ["f16", "s4"])
def test_what_is_offered_compiles(pose_as, dtype):
    """The simulator's compiler knows nothing of registers, and one rejected candidate ends a tuning."""
    with pose_as(90) as device:
        for case, epilogue, choice in cover(device, dtype, 40):
            plan = try_plan(device, case.but(**epilogue), pin=choice) or try_plan(device, case, pin=choice)
            with plan:
                assert plan.choice == choice


@pytest.mark.parametrize("dtype", TENSOR_CORE_TYPES)
def test_the_benchmark_layers_do_not_spill(pose_as, cubins, dtype):
    spills = []
    with pose_as(90) as device:
        for name, case in benchmark_layers(dtype).items():
            plan, loaded = plan_and_dump(device, cubins, case)
            for cubin in loaded:
                stack, local = re.search(
                    r"STACK:(\d+).* LOCAL:(\d+)", cuobjdump("-res-usage", cubin)
                ).groups()
                if int(stack) + int(local):
                    spills.append(f"{name} has {stack} bytes of stack and {local} local: {plan.choice}")
    assert any(cubins.iterdir())
    assert spills == []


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
