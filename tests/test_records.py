"""The tuning file is the user's data: its format lasts, and nothing in it is ever lost."""

import os
import re
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from cases import Case
from compiler import output_of
from support.python.binding import Effort

TITLE = b"# warpknit tuning records, format 1\n"


@pytest.fixture
def records(afresh, tmp_path):
    return tmp_path / "tuning.txt"


@pytest.fixture
def process(cpu, afresh):
    """A library that has seen no records."""
    return afresh(cpu)


def plan(target, n=1, **options):
    """Each batch size is a problem of its own."""
    with target.device.plan_conv(Case(n=n, c=8, k=8, image=(4, 4)).descriptor(), **options) as planned:
        return planned


def tune(target, n=1):
    return plan(target, n, effort=Effort.TUNE, tune_candidates=1)


def record_lines(path):
    return [line for line in path.read_bytes().splitlines() if not line.startswith(b"#")]


def with_split(line, split_k):
    return re.sub(rb"split_k=\d+", b"split_k=%d" % split_k, line)


def test_a_record_is_one_readable_line(process, records):
    tuned, info = tune(process), process.device.info()
    assert records.read_bytes().startswith(TITLE)
    (line,) = record_lines(records)
    device, problem, choice, time = line.decode().split(" | ")
    assert device == f"{info.model.decode()}, capability 0.0, {info.processors} processors"
    assert f"problem: {problem}\n" in tuned.explanation
    assert choice == tuned.choice
    assert re.fullmatch(r"\d+\.\d\d us", time)


def test_a_file_of_the_first_release_is_read(sim, afresh, records):
    """Users have such files, so this text never changes."""
    records.write_text(
        "# warpknit tuning records, format 1\n"
        "Simulated sm_90, capability 9.0, 4 processors | "
        "conv x=f16:2x64x1x7x9 w=f16:64x64x1x3x3 y=f16:2x64x1x7x9 pad_h=1,1 pad_w=1,1 | "
        "family=conv_wgmma tile=128x64x64 | 3.10 us\n"
    )
    with afresh(sim).device.plan_conv(Case(pad=1, alpha=1).descriptor()) as planned:
        assert planned.origin == "record"
        assert "tile=128x64x64" in planned.choice


def test_edits_take_effect_in_a_running_process(process, records):
    tune(process)
    (line,) = record_lines(records)
    records.write_bytes(TITLE + line + b"\n" + with_split(line, 2) + b" | a later field\r\n")
    assert "split_k=2" in plan(process).choice
    records.write_bytes(TITLE + with_split(line, 3))
    assert "split_k=3" in plan(process).choice
    records.unlink()
    assert plan(process).origin == "model"


@pytest.mark.parametrize(
    ("old", "new"),
    [(b", capability", b" II, capability"), (b" 0.0,", b" 9.0,"), (b" processors", b"0 processors")],
)
def test_a_record_serves_only_its_own_kind_of_device(process, records, old, new):
    tune(process)
    other = record_lines(records)[0].replace(old, new)
    records.write_bytes(TITLE + other + b"\n")
    assert tune(process).origin == "tuner"
    assert record_lines(records)[0] == other


def test_lines_that_are_not_understood_are_kept(process, records):
    tune(process)
    (line,) = record_lines(records)
    too_long = line.replace(b"family=", b" " * 1000 + b"family=")
    odd = [
        b"",
        b"# " + line,
        line.rpartition(b" | ")[0],
        too_long,
        b" |  |  | ",
        b"\xff\0 | x",
        b"y" * 10**5,
        b"no end",
    ]
    before = TITLE + b"\n".join(odd)
    records.write_bytes(before)
    assert [tune(process).origin for _ in range(2)] == ["tuner", "record"]
    assert records.read_bytes().startswith(before + b"\n")


def test_a_new_record_replaces_all_of_its_own_and_no_other(process, records):
    tune(process, 1)
    tune(process, 2)
    first, second = record_lines(records)
    stale = first.replace(b"family=", b"family=retired_")
    records.write_bytes(b"\n".join([TITLE + stale, second, stale, b""]))
    assert tune(process, 1).origin == "tuner"
    kept, renewed = record_lines(records)
    assert kept == second
    assert renewed.rpartition(b" | ")[0] == first.rpartition(b" | ")[0]


@pytest.mark.parametrize(
    ("title", "reason"),
    [
        (TITLE.replace(b"1", b"2"), "a later release"),
        (TITLE.replace(b"1", b"10"), "a later release"),
        (b"Some other text\n", "does not start with"),
    ],
)
def test_a_file_in_another_format_is_neither_used_nor_changed(process, records, title, reason):
    tune(process)
    before = records.read_bytes().replace(TITLE, title)
    records.write_bytes(before)
    tuned = tune(process)
    assert tuned.origin == "tuner"
    assert reason in tuned.explanation
    assert records.read_bytes() == before
    assert plan(process).origin == "record"


@pytest.mark.parametrize("obstacle", [os.mkdir, os.mkfifo])
def test_a_record_that_cannot_be_saved_still_serves_its_process(process, records, obstacle):
    obstacle(records)
    mode = records.stat().st_mode
    assert f"{records}: it is not a regular file" in tune(process, 1).explanation
    tune(process, 2)
    assert [plan(process, n).origin for n in (1, 2, 3)] == ["record", "record", "model"]
    assert records.stat().st_mode == mode


def test_folders_are_made_and_nothing_else_is_left_in_them(process, tmp_path, monkeypatch):
    path = tmp_path / "a" / "b" / "tuning.txt"
    monkeypatch.setenv("WARPKNIT_TUNING", str(path))
    plan(process)
    assert not (tmp_path / "a").exists()
    tune(process)
    assert list(path.parent.iterdir()) == [path]


def test_a_link_stays_a_link_and_its_file_keeps_its_mode(process, records, tmp_path):
    shared = tmp_path / "shared.txt"
    shared.touch()
    shared.chmod(0o664)
    records.symlink_to(shared)
    tune(process)
    assert records.is_symlink()
    assert (len(record_lines(shared)), stat.S_IMODE(shared.stat().st_mode)) == (1, 0o664)


def test_threads_and_processes_write_at_once_and_lose_nothing(cpu, afresh, process, records, program):
    def tune_in_a_process(n):
        output_of(program, "conv", "--device=cpu", f"--n={n}", "--h=4", "--w=4", "--tune", "--iterations=1")

    with ThreadPoolExecutor(4) as processes, ThreadPoolExecutor(8) as threads:
        others = processes.map(tune_in_a_process, range(1, 13))
        assert {tuned.origin for tuned in threads.map(tune, [process] * 64, range(1, 65))} == {"tuner"}
        list(others)

    lines = record_lines(records)
    assert len({line.split(b" | ")[1] for line in lines}) == len(lines) == 64 + 12
    later = afresh(cpu)
    assert {plan(later, n).origin for n in range(1, 65)} == {"record"}
