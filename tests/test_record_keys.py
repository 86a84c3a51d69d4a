"""A record is found by the text of its problem, so no word of that text may ever change."""

import re

from attention_cases import Attention
from cases import ACTIVATIONS, Case
from map_cases import Map
from product_cases import GemmCase, GradientCase
from reduction_cases import Pool, Reduce
from row_cases import Rows
from support.python.binding import TensorCores
from targets import ROOT

RECORDED = ROOT / "tests/recorded"
LAYER = Case(n=2, c=32, k=32, image=(4, 4), filter=1, alpha=1)
# With those of test_records.py, these have every word.
PROBLEMS = [
    *(LAYER.but(activation=name) for name in ACTIVATIONS),
    LAYER.but(dtype="s4", out_scales="each"),
    LAYER.but(dtype="s8", w_zero_points="one"),
    LAYER.but(image=(5, 4, 4), filter=2, stride=(2, 1, 1), dilation=(2, 2, 1), pad=(1, 0, 0)),
    LAYER.but(groups=2, transposed=True, stride=2),
    GemmCase(alpha=1, x_batch=(2,), w_batch=(2,)),
    *(Map((2, 64), "f16", "f16", op=op) for op in ("copy", "square")),
    Map((2, 64), "s8", "f16", "bool", op="multiply", out_scale="f32"),
    *(Reduce((2, 64), (1,), op) for op in ("sum_of_magnitudes", "min", "max", "argmax", "mean", "moments")),
    Pool((2, 8, 6, 6), 2, indices="s32"),
    Pool((2, 8, 6, 6), 3, kind="average"),
    Attention(heads=1, queries=9, keys=9, causal=True),
    *(Attention(heads=1, queries=9, keys=9, mask="bool", backward=backward) for backward in (False, True)),
]
ONLY_ON_A_GPU = [
    (Map((2, 64), "f16", *["f16"] * 6, expression=b"a + f"), {}),
    (LAYER.but(dtype="f8e4m3", w_dtype="f8e5m2", math="fast_accumulate"), {}),
    (LAYER, {"tensor_cores": TensorCores.REQUIRE}),
    (GradientCase(n=1, c=3, k=16, stride=2, alpha=1), {"pin": "parts=columns"}),
]


def keys_of(plan):
    with plan:
        return re.findall(r"^(?:problem|whole): (.*)$", plan.explanation, re.MULTILINE)


def keys_of_the_sample(cpu, gpu):
    plans = [cpu.plan(case.descriptor()) for case in PROBLEMS]
    plans += [Rows(kind, (2, 3, 4), 1).plan(cpu) for kind in ("log_softmax", "rms")]
    plans += [gpu.plan(case.descriptor(), **settings) for case, settings in ONLY_ON_A_GPU]
    return list(dict.fromkeys(key for plan in plans for key in keys_of(plan)))


def recorded_keys():
    return [line for line in (RECORDED / "tuning_keys.txt").read_text().splitlines() if line[0] != "#"]


def test_problems_keep_their_keys(cpu, sim):
    assert set(recorded_keys()) <= set(keys_of_the_sample(cpu.device, sim.device))


def test_every_word_of_a_key_is_recorded():
    source = "".join((ROOT / "src/core" / name).read_text() for name in ("problem_text.c", "operations.h"))
    literals = " ".join(re.findall(r'"(.*?)"', re.sub(r"#include.*|/\*(?s:.*?)\*/", "", source)))
    records = (RECORDED / "tuning_format_1.txt").read_text().splitlines()
    keys = " ".join([*recorded_keys(), *(line.split(" | ")[1] for line in records if line[0] != "#")])
    # A word that ends in an underscore is completed by an axis or a number.
    words = set(re.findall(r"(?<![%\w])[a-z]\w*", literals))
    assert {word for word in words if not re.search(rf"\b{word}(?:(?<=_)|\b)|_{word}=", keys)} == set()
