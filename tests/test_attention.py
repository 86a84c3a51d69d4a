"""Attention and its gradient on every device: what must hold whichever family runs them."""

import pytest

from attention_cases import Attention, check

BASE = Attention(queries=37, keys=75)
CASES = {
    "plain": BASE,
    "grouped": BASE.but(batch=2, heads=6, key_heads=2, layout="bshd", statistic=False),
    "causal": BASE.but(heads=3, key_heads=1, queries=140, keys=140, causal=True),
    "causal with more keys": BASE.but(causal=True, keys=200, layout="sliced"),
    "causal with more queries": BASE.but(causal=True, queries=150, keys=33, scale=-0.2),
    "bool mask": BASE.but(batch=2, heads=4, key_heads=2, mask="bool", keys=130),
    "padding mask": BASE.but(batch=2, mask="bool", mask_axes="b11k", causal=True, scale=0),
    "added mask": BASE.but(mask="f32", mask_axes="qk", keys=130, layouts=(("mask", "unaligned"),)),
    "sizes that differ": BASE.but(dtype="f16", head_size=24, value_size=40, mask="f16", mask_axes="h1k"),
    "largest heads": BASE.but(dtype="f16", heads=1, head_size=256, causal=True, queries=70),
    "f32": BASE.but(dtype="f32", heads=4, key_heads=2, queries=100, keys=100, causal=True),
    "f32 turned": BASE.but(dtype="f32", head_size=7, value_size=1, layout="turned", mask="bf16"),
    "f32 largest heads": BASE.but(dtype="f32", heads=1, head_size=255, value_size=256, layout="unaligned"),
    "unaligned": BASE.but(head_size=33, layout="unaligned"),
    "decoding": BASE.but(heads=8, key_heads=2, queries=1, keys=700),
    "one key": BASE.but(queries=1, keys=1),
}
both_passes = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])


@pytest.mark.conformance
@both_passes
@pytest.mark.parametrize("name", CASES)
def test_named_cases(target, name, backward):
    check(target.device, CASES[name].but(backward=backward))
