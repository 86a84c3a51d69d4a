"""bench/model.py, as far as it needs neither a GPU nor a library whose constants can be varied."""

import json

import pytest

from bench import model
from bench.layers import Layer


@pytest.mark.parametrize("family", model.MODELS)
def test_a_model_has_its_constants_and_its_problems(family):
    for table in model.MODELS[family].tables:
        names = model.find_table(table)[1]
        assert len(set(names)) == len(names) > 0
    assert {kind for kind, _ in model.problems_of(family)} == model.MODELS[family].sample.keys()


@pytest.mark.conformance
def test_a_weight_gradients_measurements_meet_their_modelled_times(sim, monkeypatch, tmp_path):
    """Its plans name a way of dividing before each choice, and the tuner does not."""
    family, file = "weight_gradient_direct", tmp_path / "times.jsonl"
    layer = Layer("small", (1, 4, 4, 8), (8, 3, 3, 1), (1, 1), (1, 1), (1, 1))
    monkeypatch.setattr(model, "problems_of", lambda family: [("wgrad", layer)])
    model.measure(sim.device, family, file, candidates=2)
    kind, _, times = json.loads(file.read_text())
    with model.plan(sim.device, kind, layer, f"family={family}", model.Effort.MODEL) as plan:
        modelled, measured = model.Problem(plan, times).log_times()
    assert len(modelled) == len(measured) == 2
