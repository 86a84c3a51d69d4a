"""warpknit probe. The simulator gives every interval 1 ms, so there a rate shows what work was counted."""

import re

import pytest

from commands import succeeded, warpknit
from disassembly import cuobjdump
from support.python.launcher import Module
from targets import ROOT, load_library, private_copy, real_nvrtc, simulator
from toolkit import unsanitized

BYTES, PROCESSORS = 512 * 1024, 2
QUICK = ["--milliseconds=1", f"--bytes={BYTES}"]


def simulated(*arguments, chip=90):
    settings = simulator() | {"WARPKNIT_SIM_PROCESSORS": str(PROCESSORS), "WARPKNIT_SIM_ARCH": str(chip)}
    return succeeded(warpknit("probe", *QUICK, *arguments, settings=settings))


def amounts(results, rate, *keys):
    return {tuple(row[key] for key in keys): pytest.approx(row[rate] * 1e6, rel=1e-5) for row in results}


@pytest.mark.sim
def test_copies_and_transfers_count_their_bytes():
    copies = amounts(
        simulated("--only=copy", "--json").results, "gbytes_per_s", "level", "piece_bytes", "stride"
    )
    strided = {("memory", 4, stride): 2 * BYTES / stride for stride in [1, 2, 4, 8, 16, 32]}
    assert copies == {("memory", 16, 1): 2 * BYTES, ("cache", 16, 1): BYTES, **strided}
    transfers = amounts(simulated("--only=transfer", "--json").results, "gbytes_per_s", "direction", "pinned")
    assert transfers == {(way, pinned): BYTES for way in ["upload", "download"] for pinned in [True, False]}
    assert re.search(r"\n  upload, pinned +0\.5 GB/s\n", simulated("--only=transfer").stdout)


@pytest.mark.sim
@pytest.mark.conformance
@pytest.mark.parametrize("chip", [75, 90])
def test_tensor_cores_count_their_operations(chip):
    results = simulated("--only=tensor-cores", "--json", chip=chip).results
    terms = {"f16": 8, "s8": 16, "s4": 32} if chip == 75 else {"tf32": 8, "f16": 16, "bf16": 16, "s8": 32}
    expected = {("mma.sync", name): 2 * PROCESSORS * 16 * 32 * (16 * 8 * k) for name, k in terms.items()}
    if chip == 90:
        terms["f8e4m3"] = 32
        expected |= {("wgmma", name): 2 * PROCESSORS * 2 * 8 * (64 * 256 * k) for name, k in terms.items()}
    assert amounts(results, "gflops", "instruction", "dtype") == expected


@pytest.mark.sim
@pytest.mark.conformance
def test_fma_counts_its_operations():
    results = simulated("--only=fma", "--json").results
    grid = [(chains, warps) for chains in [1, 2, 4, 8] for warps in [4, 8, 16, 32]]
    expected = {(chains, warps, warps / 64): 2 * PROCESSORS * warps * 32 * 512 for chains, warps in grid}
    assert amounts(results, "gflops", "chains", "warps", "occupancy") == expected


def test_wrong_requests_are_refused():
    warpknit("probe", "--device=cpu").assert_refused("measures GPUs", status=3)
    warpknit("probe", "--bytes=1K", settings=simulator()).assert_refused("--bytes", "256 KiB")


def test_every_ceiling_is_measured(gpu):
    results = succeeded(warpknit("probe", "--json", "--milliseconds=5", settings=gpu.settings)).results
    assert {row["kind"] for row in results} == {"copy", "transfer", "tensor_cores", "fma"}
    assert all(row["gflops"] + row["gbytes_per_s"] > 0 for row in results)


def loop_of(listing):
    """The instructions of the longest stretch that a branch repeats."""
    lines = [(int(at, 16), text) for at, text in re.findall(r"/\*([0-9a-f]{4,})\*/\s+([^;]+);", listing)]
    jumps = [(int(to[1], 16), at) for at, text in lines if (to := re.search(r"BRA.* 0x(\w+)", text))]
    first, last = max(jumps, key=lambda jump: jump[1] - jump[0])
    return [text for at, text in lines if first <= at <= last]


def wgmma_operands():
    sums = range(128)
    lines = [
        'WGMMA_SUMS "{' + ", ".join(f"%{i}" for i in sums) + '}"',
        "WGMMA_BIND(c, d) " + ", ".join(f"c((d)[{i}])" for i in sums),
        *(f'WGMMA_IN{i} "%{128 + i}"' for i in range(6)),
        "WGMMA_N 256",
        "WGMMA_TRANSPOSES 0",
    ]
    return ["wgmma_operands.h", "".join(f"#define {line}\n" for line in lines)]


@pytest.mark.sim
@unsanitized
@pytest.mark.parametrize(
    ("probe", "defines", "instruction", "count"),
    [
        ("fma", "CHAINS=8", "FFMA", 512),
        ("mma", "MMA_A_TYPE=2 MMA_B_TYPE=2", "HMMA.16816", 32),
        ("wgmma", "WGMMA_TYPE=2 WGMMA_B_TYPE=2", "HGMMA.64x256x16", 8),
    ],
)
def test_the_compiler_keeps_every_instruction_in_the_loop(tmp_path, probe, defines, instruction, count):
    driver = {"WARPKNIT_DRIVER": simulator()["WARPKNIT_DRIVER"], "WARPKNIT_SIM_DUMP": str(tmp_path / "dump")}
    driver["WARPKNIT_DRIVER"] = private_copy(driver["WARPKNIT_DRIVER"], tmp_path)
    fields = {"defines": defines.split(), "include_folders": [ROOT / "kernels"], "headers": wgmma_operands()}
    with (
        load_library(driver | real_nvrtc(), tmp_path).open("cuda") as device,
        Module.load(device, ROOT / "cli" / "probes" / f"{probe}.cu", **fields) as module,
    ):
        assert module.kernel().info().local_bytes == 0
    loop = loop_of(cuobjdump("-sass", next((tmp_path / "dump").iterdir())))
    assert sum(instruction in text for text in loop) == count
    assert sum("DEPBAR" in text for text in loop) <= 1
