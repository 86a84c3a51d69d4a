"""The benchmark's memory-bound operations and attention, rehearsed as its convolutions are."""

import dataclasses
import json

import pytest

from bench.case_report import CASE_SECTIONS, COPY, CaseRow
from bench.report import Results, summary


def row(name, ours_us, peer_us):
    return CaseRow(name, "", 1, 0, None, ours_us, peer_us, {COPY: (0.9, 0.98)}, "", "", 0)


@pytest.mark.parametrize(
    ("peer_us", "met"), [({COPY: 9.9}, "goal"), ({COPY: 9.5}, "bar"), ({COPY: 8.9}, "MISSED"), ({}, "-")]
)
def test_the_worst_row_gives_the_verdict(peer_us, met):
    results = Results(cases={"reduce": [row("fast", 5, {COPY: 10}), row("other", 10, peer_us)]})
    assert summary(results).split()[-1] == met


@pytest.fixture
def case_bench(cpu, monkeypatch, tmp_path):
    rehearsal = pytest.importorskip("test_bench_rehearsal")
    from bench.case_bench import CaseBench

    monkeypatch.setenv("WARPKNIT_TUNING_FILE", str(tmp_path / "tuning.txt"))
    monkeypatch.setattr("torch.compile", lambda function, **settings: function)
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *tensors: None)
    monkeypatch.setattr("torch.compiler.reset", lambda: None)
    return CaseBench(rehearsal.bench.__wrapped__(cpu, monkeypatch), triton=True)


@pytest.mark.parametrize("name", CASE_SECTIONS)
def test_a_section_runs_and_its_outputs_are_right(case_bench, name):
    module = pytest.importorskip(f"bench.cases_{name}")
    cases, results = module.cases(True), case_bench.bench.results
    assert [case.name for case in module.cases(False)] == list(dict.fromkeys(case.name for case in cases))
    case_bench.run(name, cases)
    assert results.failures == {}
    assert [note for note in results.notes if " lacks PyTorch:" in note or " lacks Triton:" in note] == []
    assert len(json.loads(json.dumps(dataclasses.asdict(results)))["cases"][name]) == len(cases)
    assert f"\n{name} " in summary(results)


def test_a_wrong_output_fails_its_case_and_a_wrong_peer_is_dropped(case_bench):
    import torch

    from bench.case import STREAMING, Case, described, normal
    from support.python.binding import GemmDesc

    right = Case(
        "right",
        "",
        lambda: {"a": normal(torch.float32, 5, 7), "b": normal(torch.float32, 7, 3)},
        lambda tensors: described(GemmDesc, **tensors),
        lambda given: {"y": given["a"] @ given["b"]},
        STREAMING,
        peers={"zeros": lambda given: {"y": torch.zeros(5, 3)}},
    )
    wrong = dataclasses.replace(
        right, name="wrong", expected=lambda given: {"y": given["a"] @ given["b"] * 1.001}
    )
    case_bench.run("map", [right, wrong])
    results = case_bench.bench.results
    assert [(one.name, list(one.peer_us)) for one in results.cases["map"]] == [
        ("right", ["copy", "PyTorch", "Triton"])
    ]
    assert results.notes[0].startswith("right lacks zeros")
    assert results.failures["map"][0].startswith("wrong: default")


def test_a_row_is_compiled_ahead_as_it_is_for_timing(case_bench, monkeypatch):
    """Or else the cache would not serve it."""
    from bench.case_bench import cases_of
    from bench.precompile import compile_row

    settings = []
    monkeypatch.setattr("torch.compile", lambda function, **given: settings.append(given) or function)
    compile_row("map", "add_f32", "cpu", small=True)
    case_bench.run("map", cases_of("map", small=True)[:1])
    assert len(settings) == 2
    assert settings[0] == settings[1]
