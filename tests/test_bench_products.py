"""The benchmark's gradients and matrix products, rehearsed as its convolutions are."""

import dataclasses

import pytest

from bench.product_work import PRODUCT_WORK, GemmWork, deepbench, product
from support.python.binding import Dtype


def test_deepbench_is_read_as_blas_stores_it():
    by_name = {one.name: str(one) for one in deepbench()}
    assert (len(by_name), by_name["train_1"], by_name["train_21"]) == (
        160,
        "16x1760x1760 NN",
        "16x1760x1760 NT",
    )


@pytest.fixture
def rehearsal():
    return pytest.importorskip("test_bench_rehearsal")


@pytest.mark.parametrize("name", sorted(PRODUCT_WORK.keys() - {"gemm-triton"}))
def test_a_section_runs_and_its_results_are_right(rehearsal, cpu, name, monkeypatch, tmp_path):
    from bench import products

    monkeypatch.setenv("WARPKNIT_TUNING_FILE", str(tmp_path / "tuning.txt"))
    bench, work = products.beside(rehearsal.bench.__wrapped__(cpu, monkeypatch)), PRODUCT_WORK[name]
    if isinstance(work, GemmWork):
        transposes = ["NT"] if work.dtype in (Dtype.S8, Dtype.F8E4M3) else ["NN", "NT", "TN", "TT"]
        layers = [product(24, 16, 32, each) for each in transposes]
    else:
        shrunken = map(rehearsal.shrunken, work.layers())
        layers = list({dataclasses.replace(one, name=""): one for one in shrunken}.values())
    bench.run(name, dataclasses.replace(work, tuned="mixed" not in name), layers)
    assert bench.results.failures == {}
    assert len(bench.results.rows[name]) == len(layers)
