"""The reference for attention accepts what NumPy and PyTorch compute, and little else."""

import math

import numpy as np
import pytest

from attention_cases import (
    GRADIENTS,
    INPUTS,
    Attention,
    assert_right,
    numpy_forward,
    numpy_scores,
    values_of,
)

SMALL = Attention(batch=2, heads=4, key_heads=2, queries=9, keys=13, head_size=8, value_size=5)
CASES = [
    SMALL.but(dtype="f32", causal=True, layout="bshd"),
    SMALL.but(dtype="f16", mask="bool", mask_axes="b1qk", scale=-0.5),
    SMALL.but(dtype="bf16", mask="f32", mask_axes="qk", layout="turned"),
]


def numpy_results(case, operands):
    given = values_of(operands, [*INPUTS, "y", "log_sum_exp", "dy"])
    if not case.backward:
        return numpy_forward(case, **values_of(operands, INPUTS))
    group, offset = case.heads // case.key_heads, given["log_sum_exp"][..., None]
    scores = numpy_scores(case, given["query"], given["key"], given.get("mask"))
    weights = np.exp(scores - np.where(offset == -np.inf, 0, offset))
    key, value = (np.repeat(given[name], group, axis=1) for name in ("key", "value"))
    slopes = given["dy"] @ value.swapaxes(2, 3) - (given["y"] * given["dy"]).sum(3, keepdims=True)
    slopes *= weights * (case.scale or 1 / math.sqrt(case.head_size))

    def over_queries(factors, rows):
        return (
            (factors.swapaxes(2, 3) @ rows).reshape(case.batch, case.key_heads, group, case.keys, -1).sum(2)
        )

    dkey, dvalue = over_queries(slopes, given["query"]), over_queries(weights, given["dy"])
    return {"dquery": slopes @ key, "dkey": dkey, "dvalue": dvalue}


def nearest(case, results):
    """A HostTensor cuts a bf16 off, so half a unit is added first."""
    if case.dtype != "bf16":
        return results
    halves = {name: np.float32(one).view(np.uint32) + 0x8000 for name, one in results.items()}
    return {
        name: one if name == "log_sum_exp" else halves[name].view(np.float32) for name, one in results.items()
    }


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.dtype)
def test_it_agrees_with_numpy_and_sees_one_wrong_element(case, backward):
    case = case.but(backward=backward)
    operands = case.operands()
    results = nearest(case, numpy_results(case, operands))
    assert_right(case, operands, results)
    step = {"f32": 1e-3, "f16": 2e-2, "bf16": 1e-1}[case.dtype]
    for name in case.outputs:
        for fault in (step * np.abs(results[name][-1, -1]).clip(0, 3).max(), np.nan):
            wrong = results[name].copy()
            wrong.flat[-1] += fault
            for budget in (2**28, 1):
                with pytest.raises(AssertionError, match=rf"1 of \d+ elements are wrong; {name}\["):
                    assert_right(case, operands, results | {name: wrong}, budget)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.dtype)
@pytest.mark.pytorch
def test_it_agrees_with_pytorch(case):
    torch = pytest.importorskip("torch")
    case = case.but(dtype="f32", backward=True)
    operands = case.operands()
    given = {name: torch.tensor(one) for name, one in values_of(operands, [*INPUTS, "dy"]).items()}
    inputs = [given[name].requires_grad_() for name in INPUTS[:3]]
    mask = given["mask"] != 0 if case.mask == "bool" else given.get("mask")
    y = torch.nn.functional.scaled_dot_product_attention(
        *inputs, mask, is_causal=case.causal, scale=case.scale, enable_gqa=True
    )
    gradients = torch.autograd.grad(y, inputs, given["dy"])
    assert_right(case, operands, {name: one.numpy() for name, one in zip(GRADIENTS, gradients, strict=True)})
    forward = case.but(backward=False, statistic=False)
    assert_right(forward, forward.operands(), {"y": y.detach().numpy()})
