"""warpknit profile, with a stand-in for ncu that replays a recording, and with the real ncu."""

import csv
import io
import itertools
import re
from pathlib import Path

import pytest

from commands import succeeded, warpknit
from toolkit import build_example, needs_nvcc, script

RECORDING = (Path(__file__).parent / "recorded" / "ncu_hopper.csv").read_text()
BY_WARP = "sass__inst_executed_per_opcode_with_modifier_all"
BY_THREAD = "sass__thread_inst_executed_true_per_opcode_with_modifier_all"
TENSOR_PIPE = "sm__inst_executed_pipe_tensor.sum"
GMMA = "sm__inst_executed_pipe_tensor_op_gmma.sum"
HFMA2 = "sm__inst_executed_pipe_tensor_op_hmma_type_hfma2.sum"


def by_name(outcome):
    return {row["name"]: row for row in succeeded(outcome).results}


# ---- Replayed ------------------------------------------------------------------------------------------


def replay(folder, log, *arguments, command=("true",), then="", **options):
    """The stand-in keeps its arguments, writes the log where it is told to, and then runs a line of shell."""
    ncu = script(
        folder / "ncu",
        f'printf "%s\\0" "$@" > "$0.arguments"\nwhile [ "$1" != --log-file ]; do shift; done\n'
        f'cat "$0.log" > "$2"\n{then}',
    )
    (folder / "ncu.log").write_text(log)
    return warpknit("profile", *arguments, "--", *command, settings={"WARPKNIT_NCU": ncu}, **options)


def launch(kernel, **changes):
    """A recorded launch, as a dictionary of its columns. None removes a column."""
    rows = csv.DictReader(line for line in RECORDING.splitlines() if line.startswith('"'))
    row = next(row for row in rows if kernel in row["Kernel Name"])
    return {column: value for column, value in (row | changes).items() if value is not None}


def log_of(*launches):
    text = io.StringIO()
    writer = csv.DictWriter(text, launches[0], quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerows(launches)
    return text.getvalue()


def judged(folder, *launches):
    (row,) = succeeded(replay(folder, log_of(*launches), "--json")).results
    return row


def test_the_recording(tmp_path):
    outcome = replay(tmp_path, RECORDING, "--json")
    rows = by_name(outcome)
    for plain in rows["product_f32"], rows["product_half2"]:
        assert (plain["tensor_cores"], plain["tensor_percent"], plain["instructions"]) == (False, 0, [])
    wmma = rows["product_wmma"]
    assert (wmma["tensor_cores"], wmma["types"], wmma["tensor_percent"]) == (True, "f16", 4.31)
    assert re.search(r"product_f32: .* 32768 HFMA2.MMA", outcome.stderr)
    assert "clocks" not in outcome.stderr
    assert {name: row["limit"] for name, row in rows.items()} == {
        "product_f32": "shared-bandwidth",
        "product_half2": "uncoalesced",
        "product_wmma": "uncoalesced",
        "guarded": "launch-overhead",
        "one_block": "small-grid",
        "arithmetic": "instructions",
        "indexed": "local-memory",
        "divergent": "divergence",
    }


def busy(**percents):
    return {f"{unit}.avg.pct_of_peak_sustained_elapsed": str(value) for unit, value in percents.items()}


def starved(by):
    """An idle multiprocessor that has room for two blocks."""
    return busy(sm__throughput=20) | {
        "sm__warps_active.avg.pct_of_peak_sustained_active": "23",
        "sm__maximum_warps_per_active_cycle_pct": "25",
        f"launch__occupancy_limit_{by}": "2",
    }


SCATTERED = busy(sm__throughput=20, gpu__dram_throughput=90) | {
    "memory_l2_theoretical_sectors_global": "3000",
    "memory_l2_theoretical_sectors_global_ideal": "1000",
}


@pytest.mark.parametrize(
    ("kernel", "changes", "limit", "words"),
    [
        ("product_f32", {"memory_l1_wavefronts_shared_ideal": "9437184"}, "bank-conflicts", "8.0 times"),
        ("arithmetic", {"memory_l1_wavefronts_shared": "32"}, "instructions", "95%"),
        ("arithmetic", SCATTERED | {"dram__bytes.sum": "96000"}, "uncoalesced", "3.0 times"),
        ("arithmetic", SCATTERED | {"dram__bytes.sum": "32000"}, "memory-bandwidth", "90%"),
        ("product_half2", busy(l1tex__throughput=12), "uncoalesced", "3.0 times"),
        ("arithmetic", starved("shared_mem"), "low-occupancy", "shared memory limits"),
        ("arithmetic", starved("shared_mem") | busy(lts__throughput=61), "low-occupancy", "shared memory"),
        ("arithmetic", starved("shared_mem") | busy(lts__throughput=86), "l2-bandwidth", "86%"),
        ("arithmetic", starved("registers"), "low-occupancy", "registers limit"),
        ("arithmetic", starved("blocks"), "low-occupancy", "blocks are too small"),
        (
            "arithmetic",
            starved("registers") | {"launch__grid_size": "132"},
            "low-occupancy",
            "grid is too small",
        ),
        ("arithmetic", starved("registers") | {GMMA: "8"}, "latency", "wait"),
        ("product_wmma", busy(sm__pipe_tensor_cycles_active=80, l1tex__throughput=9), "tensor-cores", "80%"),
        (
            "product_half2",
            busy(sm__pipe_tensor_cycles_active=80, sm__throughput=80, l1tex__throughput=9),
            "instructions",
            "80%",
        ),
        ("arithmetic", busy(sm__throughput="n/a"), "unknown", "could not read"),
    ],
)
def test_the_limit_follows_the_readings(tmp_path, kernel, changes, limit, words):
    row = judged(tmp_path, launch(kernel, **changes))
    assert (row["limit"], words in row["advice"]) == (limit, True), row["advice"]


def test_csv_has_the_same_fields(tmp_path):
    log = log_of(launch("product_wmma", **{"Kernel Name": '=a,"b"'}))
    (row,) = csv.DictReader(succeeded(replay(tmp_path, log)).stdout.splitlines())
    (result,) = replay(tmp_path, log, "--json").results
    assert row["Kernel"] == row["Symbol"] == "'" + result["name"] == '\'=a,"b"'
    assert (row["TensorCores"], row["Instructions"]) == ("yes", f"HMMA.16816.F32*{1024**3 // (16 * 8 * 16)}")
    assert (row["Grid"], row["Block"], row["Limit"]) == ("64x64x1", "32x1x1", result["limit"])
    assert [float(row[column]) for column in ["Runtime", "TensorBusy", "Bandwidth", "Occupancy"]] == [
        result[key] for key in ["runtime_ms", "tensor_percent", "bandwidth_percent", "occupancy_percent"]
    ]


@pytest.mark.parametrize(
    ("kernel", "changes", "used"),
    [
        ("product_f32", {}, False),
        ("product_half2", {}, False),
        ("product_wmma", {}, True),
        ("product_f32", {GMMA: "8"}, True),
        ("product_f32", {HFMA2: None, "CC": "8.7"}, None),
        ("product_wmma", {HFMA2: None, "CC": "8.6"}, True),
        ("product_f32", {HFMA2: None, TENSOR_PIPE: "0"}, False),
        ("product_f32", {TENSOR_PIPE: "n/a"}, None),
    ],
)
def test_the_counters_decide_where_ncu_names_no_instructions(tmp_path, kernel, changes, used):
    row = judged(tmp_path, launch(kernel, **{BY_WARP: "n/a", BY_THREAD: "n/a"}, **changes))
    assert row["tensor_cores"] is used


def test_an_instruction_that_no_thread_ran_is_no_use(tmp_path):
    """In the first recorded launch, a false predicate guards the HMMA."""
    assert "HMMA" in launch("guarded")[BY_WARP]
    assert judged(tmp_path, launch("guarded"))["tensor_cores"] is False


def test_launches_of_one_shape_are_merged_in_any_locale(tmp_path):
    time, memory = "gpu__time_duration.sum", "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"
    readings = [("1,000,000.00", "10.00"), ("2.000.000,00", "40,00"), ("3\u202f000\u202f000,00", "n/a")]
    launches = [launch("product_wmma", **{time: t, memory: m}) for t, m in readings]
    row = judged(tmp_path, *launches[:2])
    assert (row["launches"], row["runtime_ms"], row["bandwidth_percent"]) == (2, 1.5, 30)
    row = judged(tmp_path, *launches)
    assert (row["launches"], row["runtime_ms"], row["bandwidth_percent"]) == (3, 2, None)
    other = launch("product_wmma", **{"Grid Size": "(1, 1, 1)"})
    assert len(replay(tmp_path, log_of(launches[0], other), "--json").results) == 2


def test_what_ncu_is_given(tmp_path):
    words = ["two words", "$HOME; *", "--clock-control", "--help", ""]
    script(tmp_path / "-program", "")
    flags = ["--kernel=k<(1)>", "--skip=2", "--launches=3"]
    outcome = replay(
        tmp_path, RECORDING, *flags, command=["./-program", *words], then="echo hello", cwd=tmp_path
    )
    assert ("hello" in succeeded(outcome).stderr, "hello" in outcome.stdout) == (True, False)

    given = (tmp_path / "ncu.arguments").read_text().split("\0")[:-1]
    assert given[-6:] == ["./-program", *words]
    options = dict(itertools.pairwise(given[:-6]))
    assert options["--clock-control"] == "none"
    assert (options["--launch-skip"], options["--launch-count"]) == ("2", "3")
    assert options["--kernel-name"] == r"regex:k<\(1\)>"
    *plain, pattern = options["--metrics"].split(",")
    recorded = launch("product_f32").keys()
    assert recorded >= set(plain), "a metric is new, so the recording must be made again"
    assert re.search(pattern.removeprefix("regex:"), HFMA2)


@pytest.mark.parametrize(("expect", "status"), [("none", 1), ("some", 0), ("all", 1)])
def test_expect_sets_the_status(tmp_path, expect, status):
    assert replay(tmp_path, RECORDING, "--expect", expect).status == status


APPLICATION_FAILED = "==ERROR== The application returned an error code (7).\n"


@pytest.mark.parametrize(
    ("log", "printed", "status", "words"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission\n", "", 3, "RestrictProfiling"),
        ("==ERROR== Failed to initialize the profiler: LibraryNotLoaded.\n", "", 3, "sandboxes"),
        (
            APPLICATION_FAILED,
            "==ERROR== Nsight Compute failed to connect to the CUDA driver",
            3,
            "warpknit info",
        ),
        ("==ERROR== Something new\n", "", 4, "Something new"),
        (RECORDING[: RECORDING.index("product_f32")], "", 4, "does not match"),
    ],
    ids=["permission", "sandbox", "driver", "other", "cut short"],
)
def test_a_failure_is_named_with_its_cure(tmp_path, log, printed, status, words):
    outcome = replay(tmp_path, log, "--expect=none", then=f"echo '{printed}' >&2; exit 1")
    assert (outcome.status, outcome.stdout) == (status, "")
    assert words in outcome.stderr


def test_what_was_measured_survives_the_programs_failure(tmp_path):
    outcome = replay(tmp_path, APPLICATION_FAILED + log_of(launch("product_wmma")), "--json", then="exit 7")
    assert (outcome.status, len(outcome.results)) == (4, 1)
    assert re.search(r"the program failed\n.*\(7\)", outcome.stderr)


@pytest.mark.skipif(Path("/etc/nv_tegra_release").exists(), reason="this is a Jetson")
def test_a_build_for_another_platform_is_named(tmp_path):
    (tmp_path / "target" / "linux-v4l_l4t-t210-a64").mkdir(parents=True)
    outcome = replay(tmp_path, "==ERROR== Unknown Error on device 0.\n", then="exit 9")
    assert (outcome.status, "is the Tegra build" in outcome.stderr) == (3, True)

    (tmp_path / "ncu").write_bytes(b"\x7fELF" + bytes(60))
    outcome = warpknit("profile", "--", "true", settings={"WARPKNIT_NCU": str(tmp_path / "ncu")})
    outcome.assert_refused("not built for this machine", "SBSA", status=3)


def test_bad_input_and_a_missing_ncu(tmp_path):
    warpknit("profile").assert_refused("a program is needed")
    warpknit("profile", "--").assert_refused("a program is needed")
    replay(tmp_path, "", command=["./absent"]).assert_refused("./absent")
    replay(tmp_path, "", "--expect=none").assert_refused("launched no kernel")
    outcome = warpknit("profile", "--", "true", settings={"WARPKNIT_NCU": "/absent"})
    outcome.assert_refused("install Nsight Compute", status=3)


# ---- With the real ncu ---------------------------------------------------------------------------------


def profiled(gpu, *arguments):
    outcome = warpknit("profile", "--json", *arguments, settings=gpu.settings)
    if outcome.status == 3:
        pytest.skip(outcome.stderr)
    return by_name(outcome)


@needs_nvcc
def test_each_bottleneck_is_named_and_its_cure_removes_it(gpu, tmp_path):
    rows = profiled(gpu, "--", build_example("bottlenecks", gpu.device.info().compute_capability, tmp_path))
    report = "\n".join(map(str, rows.values()))
    faults = {
        "scale_uncoalesced": "uncoalesced",
        "transpose_conflicting": "bank-conflicts",
        "smooth_oversized": "low-occupancy",
    }
    assert len(rows) == 6, report
    assert {name: row["limit"] for name, row in rows.items() if row["limit"] in faults.values()} == faults, (
        report
    )
    assert "shared memory limits" in rows["smooth_oversized"]["advice"], report


def test_our_own_tiers_which_are_compiled_as_the_program_runs(gpu, program, tmp_path):
    """From one script, since ncu is slow to start."""
    tiers = {"conv_simt": set(), "conv_mma": {"HMMA"}}
    if gpu.device.info().compute_capability == 90:
        tiers["conv_wgmma"] = {"HGMMA"}
    conv = f'"{program}" conv --dtype=f16 --c=64 --k=64 --split-k=1 --perf-check=false --family='
    tiers_in_turn = script(tmp_path / "tiers", " && ".join(conv + family for family in tiers))
    rows = profiled(gpu, "--kernel=wk_conv", "--", tiers_in_turn)
    for family, opcodes in tiers.items():
        row = rows[f"wk_{family}"]
        assert row["tensor_cores"] is bool(opcodes), row
        assert {instruction["name"].split(".")[0] for instruction in row["instructions"]} == opcodes, row
