"""The kernel cache and the tuning file under processes that are killed, and on disks that take no more."""

import ctypes
import fcntl
import os
import re
import resource
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from cases import Case
from commands import succeeded, warpknit
from product_cases import GradientCase
from support.python.binding import Effort
from targets import simulator

pytestmark = [pytest.mark.sim, pytest.mark.conformance]

LIBC = ctypes.CDLL(None)
TINY = ["--c=1", "--k=1", "--h=1", "--w=1", "--r=1", "--s=1", "--iterations=1", "--ref-check", "--json"]
CONVOLVE = ["conv", "--device=cuda", "--dtype=f32", *TINY]
TUNE = ["conv", "--dtype=f32", "--tune-candidates=1", *TINY]
OLD_RECORDS = b"# warpknit tuning records, format 1\n" + b"a device | a problem | a choice | 1.00 us\n" * 200


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A folder for the cache and the tuning file."""
    disk = tmp_path / "disk"
    (disk / "cache").mkdir(mode=0o700, parents=True)
    (disk / "tuning.txt").write_bytes(OLD_RECORDS)
    places = {"WARPKNIT_CACHE": disk / "cache", "WARPKNIT_TUNING_FILE": disk / "tuning.txt"}
    for name, value in (simulator() | places).items():
        monkeypatch.setenv(name, str(value))
    return disk


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("device", "rows"), [("cuda", 1), ("cpu", 20)])
def test_eight_processes_share_the_stores_and_some_are_killed_in_mid_write(
    disk, mishaps, tmp_path, device, rows
):
    """Each tunes its own batch sizes. A victim dies writing its nth record, or a kernel of its own."""
    victims = {1: ("tuning.txt", 1), 3: ("tuning.txt", rows // 2 + 1), 5: ("tuning.txt", rows)}
    if device == "cuda":
        victims |= {5: ("cache", 1), 6: ("cache", 1)}

    def tune(process, batches, settings=None):
        table = tmp_path / f"{process}.csv"
        table.write_text("n,c\n" + "".join(f"{n},1\n" for n in batches))
        own_kernel = ["--activation=relu"] * (victims.get(process, "_")[0] == "cache")
        return warpknit(*TUNE, f"--device={device}", f"--shapes={table}", *own_kernel, settings=settings)

    def batches_of(process):
        return range(1 + process * rows, 1 + (process + 1) * rows)

    def run(process):
        files, nth = victims.get(process, ("", 0))
        return tune(
            process,
            batches_of(process),
            mishaps | {"MISHAP_FILES": str(disk / files), "MISHAP_KILL_AT": str(nth)},
        )

    with ThreadPoolExecutor(8) as processes:
        statuses = [outcome.status for outcome in processes.map(run, range(8))]
    assert statuses == [-signal.SIGKILL * (process in victims) for process in range(8)]

    saved = [
        n for process in range(8) for n in batches_of(process)[: victims.get(process, ("", rows + 1))[1] - 1]
    ]
    text = (disk / "tuning.txt").read_bytes()
    assert text.startswith(OLD_RECORDS)
    whole_line = rb"[^|]+ \| conv x=f32:(\d+)x[^|]+ \| family=[^|]+ \| \d+\.\d\d us\n"
    lines = text.removeprefix(OLD_RECORDS).splitlines(keepends=True)
    assert sorted(int(re.fullmatch(whole_line, line)[1]) for line in lines) == saved

    kernels = contents(disk / "cache")
    assert [result["origin"] for result in succeeded(tune(0, saved)).results] == ["record"] * len(saved)
    assert contents(disk / "cache") == kernels
    assert succeeded(tune(5, [1000])).results[0]["origin"] == "tuner"
    assert sorted(path.name for path in disk.iterdir()) == ["cache", "tuning.txt"]


def test_a_child_does_not_keep_the_lock_of_a_parent_that_was_killed_in_mid_write(disk, mishaps):
    settings = mishaps | {"MISHAP_FILES": str(disk), "MISHAP_KILL_AT": "1", "MISHAP_ORPHAN": "1"}
    outcome = warpknit(*TUNE, "--device=cpu", settings=settings)
    orphan = int(re.search(r"orphan (\d+)", outcome.stdout)[1])
    try:
        with (disk / "tuning.txt").open("rb") as records:
            fcntl.flock(records, fcntl.LOCK_EX | fcntl.LOCK_NB)
            assert records.read() == OLD_RECORDS
    finally:
        os.kill(orphan, signal.SIGKILL)


def assert_costs_only_time(run, disk, reason):
    """`run` gives the outcome of the program, and the folder in which it left the disk's files."""
    before = contents(disk)
    for command in (CONVOLVE, [*TUNE, "--device=cpu"]):
        outcome, after = run(command)
        assert succeeded(outcome).results[0]["check"] == "passed"
        assert contents(after) == before
    assert re.search(f"the tuning record was not saved: .*{reason}", outcome.stderr)


@pytest.mark.parametrize("case", [Case(c=8, k=8), GradientCase(c=32, k=32, groups=2, stride=2)])
def test_a_plan_says_why_its_record_was_not_saved(cpu, afresh, case):
    def record_error(**settings):
        device = afresh(cpu, **settings).device
        with device.plan(case.descriptor(), effort=Effort.TUNE, tune_candidates=1) as plan:
            return plan.record_error

    assert record_error() is None
    assert "Not a directory" in record_error(WARPKNIT_TUNING_FILE="/dev/null/records")


def test_tune_fails_if_it_can_keep_nothing(tmp_path):
    def tune(*flags):
        nowhere = {"WARPKNIT_TUNING_FILE": "/dev/null/records"}
        return warpknit("tune", *TUNE[1:], "--device=cpu", *flags, settings=nowhere)

    outcome = tune()
    assert (outcome.status, "the tuning record was not saved" in outcome.stderr) == (4, True)
    assert "the tuning record was not saved" in succeeded(tune(f"--export={tmp_path}/bundle")).stderr


def test_a_disk_that_fills_in_mid_write(disk, mishaps):
    settings = mishaps | {"MISHAP_FILES": str(disk), "MISHAP_ROOM": "1000"}
    assert_costs_only_time(
        lambda command: (warpknit(*command, settings=settings), disk), disk, "No space left"
    )


MOUNTS = {
    "Read-only file system": "mount -o remount,ro disk",
    "No space left": "cat /dev/zero > disk/filler 2> /dev/null; truncate -s -4096 disk/filler",
}


@pytest.mark.parametrize("reason", MOUNTS)
def test_a_real_file_system_that_is_read_only_or_full(disk, tmp_path, reason):
    in_namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=64k none disk"
    probe = subprocess.run(
        ["env", *in_namespace, mount], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    if probe.returncode:
        pytest.skip(f"a file system of its own cannot be mounted here: {probe.stderr}")
    script = f"""
        rm -rf after
        cp -a disk before && {mount} && cp -a before/. disk && {{ {MOUNTS[reason]}; }} || exit 99
        "$0" "$@"; status=$?
        cp -a disk after; rm -rf before after/filler; exit $status"""

    def run(command):
        return warpknit(*command, under=[*in_namespace, script], cwd=tmp_path), tmp_path / "after"

    assert_costs_only_time(run, disk, reason)


def obey_permissions():
    """Root's next program loses the right to override them. For anyone else the call fails, harmlessly."""
    drop_from_bounding_set, override_permissions = 24, 1
    LIBC.prctl(drop_from_bounding_set, override_permissions, 0, 0, 0)


def test_stores_without_permission_to_write(disk):
    for path in (disk / "cache", disk / "tuning.txt", disk):
        path.chmod(stat.S_IRUSR | stat.S_IXUSR)
    assert_costs_only_time(
        lambda command: (warpknit(*command, preexec_fn=obey_permissions), disk), disk, "Permission denied"
    )


def test_a_limit_on_the_size_of_files_does_not_end_the_process(disk):
    before = contents(disk)
    outcome = warpknit(
        *TUNE,
        "--device=cpu",
        "--explain",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert "File too large" in succeeded(outcome).stderr
    assert contents(disk) == before


def test_an_export_that_fails_leaves_the_old_bundle(disk, mishaps):
    bundle = disk / "model.bundle"
    bundle.write_text("the old one")
    for mishap, status in [({"MISHAP_ROOM": "20"}, 4), ({"MISHAP_KILL_AT": "1"}, -signal.SIGKILL)]:
        settings = mishaps | mishap | {"MISHAP_FILES": f"{bundle}.warpknit"}
        outcome = warpknit(*CONVOLVE, "--device=cpu", f"--export={bundle}", settings=settings)
        assert (outcome.status, bundle.read_text()) == (status, "the old one")
