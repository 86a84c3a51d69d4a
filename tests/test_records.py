"""The tuning file is the user's data: its format lasts, and nothing in it is ever lost."""

import os
import re
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from attention_cases import Attention
from cases import Case
from compiler import output_of
from map_cases import Map
from product_cases import GemmCase, GradientCase
from reduction_cases import Histogram, Pool, Reduce
from row_cases import Rows
from support.python.binding import Effort, TensorCores
from targets import ROOT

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


def plan_the_sample(device, **options):
    """The problems of tests/recorded/tuning_format_1.txt: every operation, and most words of a key."""
    layer = Case(n=2, c=32, k=32, image=(4, 4), filter=1, alpha=1)
    quantised = {
        "x_zero_point": 3,
        "out_zero_point": 1,
        "bias": "s32",
        "scales": "each",
        "activation": "clamp",
    }
    for case, settings in [
        (layer.but(filter=3, stride=(2, 1), dilation=(1, 2), pad=1, pad_after=2), {"batch_invariant": True}),
        (layer.but(packed=True, expression="fmaxf(v, 0.0f)"), {}),
        (layer.but(dtype="u8", w_dtype="s8", **quantised), {"tensor_cores": TensorCores.FORBID}),
        (
            layer.but(dtype="f32", math="tf32", x_layout="unaligned", y_layout="first", beta=1),
            {"compute_capability": 80},
        ),
        (layer.but(transposed=True, filter=2, stride=2), {}),
        *((GradientCase.of_layer(layer, gradient), {}) for gradient in ("data", "weight", "bias")),
        (GemmCase(alpha=1), {}),
        (Map((2, 64), "f16", "f16", "f16", op="add"), {}),
        (Reduce((2, 64), (1,)), {}),
        (Pool((2, 8, 6, 6), 2, 2), {}),
        (Histogram((2, 64), 9), {}),
        *((Attention(heads=1, queries=9, keys=9, backward=backward), {}) for backward in (False, True)),
    ]:
        device.plan(case.descriptor(), **settings, **options).close()
    for kind in ("softmax", "softmax_gradient", "layer", "layer_gradient"):
        Rows(kind, (2, 64)).plan(device, **options).close()


@pytest.mark.conformance
def test_every_record_of_the_first_release_is_followed(sim, afresh, records, tmp_path):
    """Users have such files, so the sample never changes. A bundle holds the records that were used."""
    shutil.copy(ROOT / "tests/recorded/tuning_format_1.txt", records)
    device = afresh(sim).device
    plan_the_sample(device)
    device.export_bundle(tmp_path / "bundle")
    followed = (tmp_path / "bundle").read_bytes()
    lines = [line.split(b" | ") for line in record_lines(records) if line.startswith(b"Simulated sm_90,")]
    assert len(lines) == 21
    assert [line for line in lines if b"\0%s\0%s\0" % (line[1], line[2]) not in followed] == []


def test_a_file_that_an_editor_on_windows_saved_is_read_and_kept(process, records):
    tune(process)
    saved = b"\xef\xbb\xbf" + records.read_bytes().replace(b"\n", b"\r\n")
    records.write_bytes(saved)
    assert [tune(process, n).origin for n in (1, 2)] == ["record", "tuner"]
    assert records.read_bytes().startswith(saved)
    assert records.stat().st_size > len(saved)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write to another user's file")
def test_a_file_that_root_adds_to_stays_its_owners(process, records):
    records.touch()
    os.chown(records, 12345, 23456)
    tune(process)
    assert (len(record_lines(records)), records.stat().st_uid, records.stat().st_gid) == (1, 12345, 23456)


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
    assert reason in tuned.record_error
    assert records.read_bytes() == before
    assert plan(process).origin == "record"


@pytest.mark.parametrize("obstacle", [os.mkdir, os.mkfifo])
def test_a_record_that_cannot_be_saved_still_serves_its_process(process, records, obstacle):
    obstacle(records)
    mode = records.stat().st_mode
    assert f"{records}: it is not a regular file" in tune(process, 1).record_error
    tune(process, 2)
    assert [plan(process, n).origin for n in (1, 2, 3)] == ["record", "record", "model"]
    assert records.stat().st_mode == mode


def test_folders_are_made_and_nothing_else_is_left_in_them(process, tmp_path, monkeypatch):
    path = tmp_path / "a" / "b" / "tuning.txt"
    monkeypatch.setenv("WARPKNIT_TUNING_FILE", str(path))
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
