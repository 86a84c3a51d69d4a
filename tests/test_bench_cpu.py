"""The benchmark's CPU sections on shrunken layers, where PyTorch is installed."""

import dataclasses
import json

import pytest

from bench.cpu_work import CPU_WORK
from bench.page import add_document, page
from bench.product_work import GemmWork, product
from bench.report import Results

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.pytorch

from bench.cpu import CpuBench  # noqa: E402
from test_bench_rehearsal import shrunken  # noqa: E402


@pytest.fixture
def bench(cpu, monkeypatch):
    monkeypatch.setattr("bench.cpu.TURN_SECONDS", 1e-6)
    return CpuBench(cpu.device, 1, Results())


@pytest.mark.parametrize("name", [name for name in CPU_WORK if "n8" not in name])
def test_a_section_runs_and_reaches_the_report(bench, name):
    work = CPU_WORK[name]
    if isinstance(work, GemmWork):
        layers = [product(7, 20, 33, each) for each in ("NN", "NT", "TN", "TT")]
    else:
        layers = [*map(shrunken, work.layers()[::4])]
    bench.run(name, work, layers)
    assert bench.results.failures == {}
    assert len(bench.results.rows[name]) == len(layers)

    again = Results()
    add_document(again, json.loads(json.dumps({"schema": 1, **dataclasses.asdict(bench.results)})))
    assert f"<b>{name}</b>" in page(again)
    assert "Roofline" not in page(again)


def test_a_wrong_output_fails_its_row(bench, monkeypatch):
    monkeypatch.setattr(torch, "mm", lambda a, b, out: a @ b * 1.001)
    bench.run("cpu-gemm", CPU_WORK["cpu-gemm"], [product(7, 20, 33, "NN")])
    assert "differs from PyTorch" in bench.results.failures["cpu-gemm"][0]
