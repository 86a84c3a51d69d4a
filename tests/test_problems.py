"""Convolutions of every kind against the reference: seeded random ones, and those that deserve a name."""

import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from cases import ACTIVATIONS, INPUT_TYPES, TENSOR_CORE_TYPES, Case
from support.python.binding import ConvArgs, Effort
from tensors import FLOATS, FP8, INTEGERS, SUM_OUTPUT_TYPES, range_of
from trials import Trial, check, conform, planned, try_plan

pytestmark = pytest.mark.conformance

SHARDS = 2
EXAMPLES = {"cpu": 12, "sim": 3, "gpu": 10}  # in each shard of each input type
CHANNEL_VALUES = st.sampled_from([None, None, "each", "one"])


@st.composite
def geometries(draw, axes):
    def each_axis(least, most):
        return draw(st.tuples(*[st.integers(least, most)] * axes))

    case = Case(
        n=draw(st.integers(1, 4)),
        image=(1,) * axes,
        filter=each_axis(1, 5 if axes < 3 else 3),
        stride=draw(st.sampled_from([1, each_axis(1, 3)])),
        dilation=draw(st.sampled_from([1, each_axis(1, 3)])),
        pad=each_axis(0, 3),
        pad_after=each_axis(0, 3),
        mirrored=draw(st.booleans()),
    )
    least = case.with_output(*[1] * axes).image
    extra = each_axis(0, {1: 300, 2: 18, 3: 6}[axes])
    return case.but(image=tuple(max(length, 1) + more for length, more in zip(least, extra, strict=True)))


def input_settings(dtype):
    if dtype in FP8:
        settings = {"w_dtype": st.sampled_from(FP8), "math": st.sampled_from(["default", "fast_accumulate"])}
    elif dtype in ("s8", "u8"):
        settings = {
            "w_dtype": st.sampled_from(["s8", "u8"]),
            "x_zero_point": st.just(0) | st.sampled_from(range_of(dtype)),
            "w_zero_points": CHANNEL_VALUES,
        }
    else:
        settings = {"math": st.sampled_from(["default", "tf32"])}
    return st.fixed_dictionaries(settings)


@st.composite
def with_epilogue(draw, case, dtype):
    beta = draw(st.sampled_from([0.0, 0.0, 0.5, -0.375]))
    return case.but(
        dtype=dtype,
        out=draw(st.sampled_from([dtype, *SUM_OUTPUT_TYPES])),
        bias=draw(st.sampled_from([None, *FLOATS, *(["s32"] if dtype in INTEGERS else [])])),
        beta=beta,
        addend_layout=draw(st.sampled_from([None, "last"])),
        packed=draw(st.booleans()),
        scales=draw(CHANNEL_VALUES),
        out_scales=draw(CHANNEL_VALUES),
        activation=draw(st.sampled_from(["identity"] * 4 + [*ACTIVATIONS])),
        **draw(input_settings(dtype)),
    )


@st.composite
def dense_cases(draw, dtype):
    """What Tensor Cores are meant for."""
    case = draw(with_epilogue(draw(geometries(2)), dtype))
    return case.but(c=32 * draw(st.integers(1, 5)), k=32 * draw(st.integers(1, 9)))


@st.composite
def any_cases(draw, dtype):
    case = draw(with_epilogue(draw(geometries(draw(st.sampled_from([2, 1, 3])))), dtype))
    groups = draw(st.sampled_from([1, 1, 2, 3, 16]))
    channels = st.integers(1, 70 // groups) | st.sampled_from([8, 16, 32])

    def layout(its_type, *more):
        layouts = ["last", "slice", "window", "unaligned", *more]
        return draw(st.sampled_from(layouts if its_type == "s4" else [*layouts, "first"]))

    return case.but(
        groups=groups,
        c=groups * draw(channels),
        k=groups * draw(channels),
        x_layout=layout(dtype, "broadcast"),
        w_layout=layout(dtype),
        y_layout=layout(case.out),
        bias_layout=draw(st.sampled_from(["last", "unaligned", "broadcast"])),
        addend_layout=case.addend_layout and layout(case.out, "broadcast"),
    )


def for_examples(target, shard, *strategies):
    """Runs the decorated function at once. Failures are not shrunk where each step costs a compilation."""
    phases = [Phase.generate, Phase.shrink] if target.name == "cpu" else [Phase.generate]
    options = settings(max_examples=EXAMPLES[target.name] + 1, phases=phases, report_multiple_bugs=False)
    return lambda function: seed(shard)(options(given(*strategies)(function)))()


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("dtype", TENSOR_CORE_TYPES)
def test_random_dense_problems_by_default_and_by_a_random_choice(target, dtype, shard):
    @for_examples(target, f"{dtype}{shard}", dense_cases(dtype), st.randoms(use_true_random=True))
    def _(case, random):
        with try_plan(target.device, case) as plan:
            check(target.device, case, plan)
            planned(target.device, case, pin=random.choice([*plan.choices()]))


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("dtype", INPUT_TYPES)
def test_random_problems_of_any_kind(target, dtype, shard):
    @for_examples(target, f"{dtype}{shard}", any_cases(dtype))
    def _(case):
        conform(target.device, case)


@pytest.mark.parametrize("dtype", INPUT_TYPES)
def test_the_tuner_accepts_right_results_of_any_kind(cpu, dtype):
    @for_examples(cpu, dtype, any_cases(dtype))
    def _(case):
        options = {"effort": Effort.TUNE, "tune_candidates": 1, "pin": "split_k=1"}  # a pin leaves no record
        with cpu.device.plan_conv(case.descriptor(), **options) as plan:
            assert "timed: " in plan.explanation


NAMED = {
    "one pixel": Case(n=1, image=(1, 1), filter=1),
    "only padding around one pixel": Case(n=3, image=(1, 1), pad=1),
    "filter as large as the image": Case(image=(3, 3)),
    "one column": Case(image=(150, 1), pad=1),
    "one wide row": Case(n=1, image=(1, 700), c=32, k=32, pad=1),
    "many tiny images": Case(n=300, image=(2, 1), c=32, k=32, pad=1),
    "outputs that see only padding": Case(pad=(5, 0), pad_after=(0, 6)),
    "padded 1x1": Case(filter=1, pad=(1, 0), pad_after=(0, 2)),
    "strided 1x1 that skips the last row": Case(filter=1, image=(8, 10), stride=2),
    "dilated and mirrored": Case(image=(8, 8), dilation=2, mirrored=True),
    "patches": Case(image=(28, 42), c=32, filter=7, stride=7),
    "large filter": Case(n=1, image=(12, 13), c=32, k=32, filter=11, pad=5),
    "long sum": Case(n=1, image=(3, 3), c=2048, k=32, pad=1),
    "many output channels": Case(n=1, image=(3, 5), c=32, k=2080, filter=1),
    "stride at the copy engine's limit": Case(image=(20, 30), stride=8),
    "stride past it": Case(image=(20, 30), stride=9),
    "leading padding at it": Case(n=1, image=(2, 3), c=32, k=32, pad=(0, 128), pad_after=1),
    "leading padding past it": Case(n=1, image=(2, 3), c=32, k=32, pad=(0, 129), pad_after=1),
    "trailing padding at it": Case(n=1, image=(2, 3), c=32, k=32, pad=1, pad_after=(129, 0)),
    "trailing padding past it": Case(n=1, image=(2, 3), c=32, k=32, pad=1, pad_after=(130, 0)),
    "dilation at it": Case(n=1, image=(3, 140), c=32, k=32, dilation=(1, 64)),
    "dilation past it": Case(n=1, image=(3, 300), c=32, k=32, dilation=(1, 130), pad=(0, 128)),
    "sliced x": Case(x_layout="slice"),
    "sliced w": Case(w_layout="slice"),
    "sliced y": Case(y_layout="slice", beta=0.5),
    "sliced 1x1": Case(filter=1, x_layout="slice", y_layout="slice"),
    "window of x": Case(x_layout="window", pad=1),
    "window of x under a 1x1": Case(x_layout="window", filter=1),
    "window of w": Case(w_layout="window"),
    "window of y": Case(y_layout="window"),
    "unaligned x": Case(x_layout="unaligned"),
    "unaligned w": Case(w_layout="unaligned"),
    "unaligned y": Case(y_layout="unaligned"),
    "unaligned bias": Case(bias="f16", bias_layout="unaligned"),
    "broadcast x": Case(x_layout="broadcast"),
    "broadcast bias": Case(bias="f32", bias_layout="broadcast"),
    "sliced addend": Case(beta=0.5, addend_layout="slice"),
    "window of an addend": Case(beta=0.5, addend_layout="window"),
    "unaligned addend": Case(beta=0.5, addend_layout="unaligned"),
    "broadcast addend": Case(beta=0.5, addend_layout="broadcast"),
    "unread addend": Case(addend_layout="last"),
    "1D": Case(image=(100,), pad=1, stride=2),
    "3D": Case(image=(4, 5, 6), c=32, k=32, pad=1),
    "groups": Case(groups=2),
    "depthwise": Case(groups=64, pad=1),
    "odd channels": Case(c=5, k=7),
    "channels in eights": Case(c=40, k=24),
    "channels in sixteens": Case(c=48, k=80),
    "first layer": Case(n=1, c=3, k=96, image=(43, 43), filter=11, stride=4),
    "one channel": Case(c=1, k=1, pad=1),
    "three channels to one": Case(c=3, k=1, image=(9, 70)),
    "one channel to three": Case(c=1, k=3, stride=2, pad=2),
    "depthwise with a multiplier": Case(c=10, k=30, groups=10, pad=1, stride=2),
    "depthwise 3D": Case(image=(4, 5, 6), c=16, k=16, groups=16, pad=1, mirrored=True),
    "groups of three": Case(c=15, k=15, groups=5, dilation=2, pad=2),
    "the largest stride": Case(pad=1, stride=2**31 - 1),
    "a huge stride into padding": Case(image=(3, 3), c=32, k=32, pad=(0, 10**9), stride=(1, 10**9)),
    "a huge dilation": Case(image=(3, 5), c=32, k=32, dilation=(1, 10**9), pad=(0, 10**9)),
    "a huge dilation, depthwise": Case(c=8, k=8, groups=8, dilation=(10**9, 1), pad=(10**9, 0)),
    "the largest dilation": Case(image=(3, 5), c=8, k=8, dilation=(1, 2**31 - 1), pad=(0, 2**31 - 1)),
}


@pytest.mark.parametrize("dtype", ["f16", "s4"])
@pytest.mark.parametrize("name", NAMED)
def test_named_problems(target, name, dtype):
    conform(target.device, NAMED[name].but(dtype=dtype))


@pytest.mark.parametrize("operands", ["x", "w", "y", "x w y"])
def test_channels_first(target, operands):
    conform(target.device, Case(**{f"{name}_layout": "first" for name in operands.split()}))


@pytest.mark.parametrize("dtype", TENSOR_CORE_TYPES)
def test_a_packed_filter_serves_other_batch_and_image_sizes(target, dtype):
    device, first = target.device, Case(dtype, c=96, k=160, pad=1, packed=True)
    others = [
        first.but(n=1, image=(3, 3), pad=0),
        first.but(n=5, image=(17, 12), stride=2, mirrored=True),
        first.but(n=1, image=(30, 40), out="f32", bias="f32"),
    ]
    with Trial(device, first) as packing, device.plan_conv(first.descriptor()) as packer:
        packing.prepare(packer)
        for case in others:
            with device.plan_conv(case.descriptor()) as plan, Trial(device, case) as trial:
                assert plan.packed_filter_bytes == packer.packed_filter_bytes
                trial.args.w = packing.args.w
                plan.run(trial.args, trial.scratch("the workspace", plan.workspace_bytes))
                trial.assert_right()


@pytest.mark.parametrize("dtype", ["f16", "s4"])
def test_an_empty_batch_touches_nothing(target, dtype):
    case = Case(dtype, bias="f32")
    empty = case.but(n=0).descriptor()
    with target.device.plan_conv(empty) as plan, Trial(target.device, case) as trial:
        plan.run(trial.args)
        plan.run(ConvArgs())
        target.device.conv(empty, trial.args)
        trial.assert_untouched()
