"""The gradients of a convolution, and transposed convolution."""

import importlib.util
import re

import numpy as np
import pytest

from cases import CHANNELS_FIRST, Case, benchmark_layers
from numpy_conv import convolve, correlate_batches, spread
from product_cases import FACTORS, GemmCase, GradientCase
from random_products import check_random_cases, divisions_of, gradient_case, transposed_case
from support.python.binding import Activation, ConvArgs, Dtype, Effort, Status, TensorCores, conv_desc
from trials import Trial, check, outputs, planned, refused

pytestmark = pytest.mark.conformance

EXACT = Case("f32", c=6, k=4, alpha=1)
LAYERS = {
    "strided": EXACT.but(stride=2, pad=1),
    "1D, groups, mirrored": EXACT.but(image=(11,), groups=2, stride=3, dilation=2, pad=2, mirrored=True),
    "3D, depthwise": EXACT.but(image=(4, 5, 6), k=12, groups=6, pad=(1, 0, 1), pad_after=1, **CHANNELS_FIRST),
    "wider than its stride": EXACT.but(filter=1, stride=(2, 3), pad=(0, 1)),
    "patches": EXACT.but(filter=(2, 4), stride=(2, 4)),
    "transposed": EXACT.but(
        transposed=True, groups=2, stride=(2, 1), dilation=(1, 3), pad=1, output_padding=(1, 2)
    ),
}


def passes_by_numpy(layer, x, w, dy):
    settings = {name: layer.axes(name) for name in ["stride", "dilation", "pad", "pad_after"]}
    settings |= {"groups": layer.groups, "mirrored": layer.mirrored}
    wide, narrow = (dy, x) if layer.transposed else (x, dy)
    gathered = convolve(wide, w, **settings)[tuple(map(slice, narrow.shape))]
    scattered = spread(narrow, w, wide.shape, **settings)
    y, dx = (scattered, gathered) if layer.transposed else (gathered, scattered)
    return y, dx, correlate_batches(wide, narrow, w.shape[2:], **settings), dy.sum((0, *range(2, dy.ndim)))


def passes_by_pytorch(layer, x, w, dy):
    import torch

    x, w, bias = (torch.tensor(one, requires_grad=True) for one in (x, w, np.zeros(layer.k)))
    pads = [
        pad for pair in zip(layer.axes("pad"), layer.axes("pad_after"), strict=True) for pad in pair[::-1]
    ][::-1]
    geometry = (layer.axes("stride"), [0] * len(layer.image), layer.axes("dilation"), layer.transposed)
    y = torch.convolution(
        x if layer.transposed else torch.nn.functional.pad(x, pads),
        w.flip([*range(2, w.dim())]) if layer.mirrored else w,
        *(bias, *geometry, layer.axes("output_padding"), layer.groups),
    )
    y = torch.nn.functional.pad(y, [-pad for pad in pads]) if layer.transposed else y
    return [one.detach().numpy() for one in (y, *torch.autograd.grad(y, (x, w, bias), torch.tensor(dy)))]


def passes_by_us(device, layer, x, w, dy):
    data = {"x": x, "w": w, "y": dy}
    return [outputs(device, layer, x=x, w=w)] + [
        outputs(
            device, GradientCase.of_layer(layer, of), **{name: data[role] for name, role in factors.items()}
        )
        for of, factors in FACTORS.items()
    ]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.pytorch
def test_the_passes_are_adjoint_and_agree_with_f64(target, name):
    """Whole numbers make every sum exact. The second opinion is PyTorch's where that is installed."""
    layer, random = LAYERS[name], np.random.default_rng(0)
    x, w, dy = (random.integers(-9, 10, layer.layouts()[role][1]).astype(float) for role in "xwy")
    y, dx, dw, _ = ours = passes_by_us(target.device, layer, x, w, dy)
    assert np.vdot(y, dy) == np.vdot(x, dx) == np.vdot(w, dw) != 0
    for opinion in [passes_by_numpy, *([passes_by_pytorch] if importlib.util.find_spec("torch") else [])]:
        for got, expected in zip(ours, opinion(layer, x, w, dy), strict=True):
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("shard", range(4))
@pytest.mark.parametrize("make", [gradient_case, transposed_case])
def test_random_cases(target, make, shard):
    check_random_cases(target, make, shard, {"cpu": 40, "sim": 4, "gpu": 12})


PINNED = {
    "quads, accumulated": (
        GradientCase(of="weight", c=40, k=72, pad=1, out="f32", beta=1),
        "family=weight_gradient_simt tile=64x64x8 split_k=1",
    ),
    "odd groups, channels first": (
        GradientCase(
            "bf16",
            of="weight",
            c=10,
            k=6,
            groups=2,
            image=(3, 9, 8),
            stride=(1, 2, 1),
            mirrored=True,
            **CHANNELS_FIRST,
        ),
        "family=weight_gradient_simt tile=32x32x16 split_k=19",
    ),
    "as a forward convolution": (
        GradientCase(of="weight", c=24, k=16, pad=1, stride=(2, 1), beta=0.5),
        "parts=forward",
    ),
    "tf32 beyond the reach of 3D": (
        GradientCase("f32", math="tf32", of="weight", n=3, c=10, k=40, image=(19, 18), pad=1, beta=0.5),
        "parts=forward family=conv_wgmma loader=im2col",
    ),
    "fp8, likewise": (
        GradientCase("f8e4m3", of="weight", n=17, c=8, k=24, image=(40, 5), stride=2, pad=1, out="f32"),
        "parts=forward family=conv_wgmma loader=im2col meet=memory split_k=2",
    ),
    "groups on wgmma": (
        GradientCase(of="weight", c=16, k=32, groups=2, image=(18, 18), dilation=(2, 1)),
        "parts=forward_by_group family=conv_wgmma",
    ),
    "as a product": (GradientCase(of="weight", c=6, k=4, groups=2, filter=1, beta=0.5), "parts=forward"),
    "data, groups that share an octet": (
        GradientCase(c=24, k=24, groups=6, pad=1, beta=0.5),
        "parts=phases family=conv_grouped",
    ),
    "data, groups of two octets": (
        GradientCase("bf16", c=48, k=48, groups=3, pad=1, **CHANNELS_FIRST),
        "parts=phases family=conv_grouped",
    ),
    **{
        f"data, 3D groups, {family}": (
            GradientCase(c=96, k=48, groups=3, image=(3, 4, 5), filter=(2, 3, 2), pad=1),
            f"parts=phases family={family}",
        )
        for family in ["conv_mma", "conv_wgmma"]
    },
    "bias, channels last": (GradientCase(of="bias", n=9, k=200, c=1), "split_k=3"),
    "bias in very many slices": (GradientCase(of="bias", n=900, k=6, c=1), "split_k=150"),
    "bias, channels first": (
        GradientCase(of="bias", n=150, k=3, c=1, image=(6, 10), beta=0.5, **CHANNELS_FIRST),
        "split_k=1",
    ),
    "bias, lines that start anywhere": (
        GradientCase(of="bias", n=3, k=5, c=1, image=(301,), out="f32", **CHANNELS_FIRST),
        "tile=1024x1x8",
    ),
    "bias, such lines of several channels in a block": (
        GradientCase(of="bias", n=3, k=10, c=1, image=(901,), out="f32", **CHANNELS_FIRST),
        "tile=256x4x8 split_k=2",
    ),
    "bias, planes of three channels in a block": (
        GradientCase(of="bias", n=20, k=5, c=1, image=(7, 7), beta=1, **CHANNELS_FIRST),
        "tile=340x3x1 split_k=1",
    ),
    "blanks with an epilogue": (
        Case(transposed=True, c=8, k=16, filter=1, stride=2, bias="f32", beta=0.5, activation="relu"),
        "family=conv_simt",
    ),
}


@pytest.mark.parametrize("name", PINNED)
def test_each_kernel(cuda, name):
    case, pin = PINNED[name]
    planned(cuda.device, case, pin=pin)


@pytest.mark.parametrize("splits", [3, 19, 70])  # which 1, 8 and 32 threads share
@pytest.mark.parametrize(("c", "side"), [(1, 1), (3, 1), (1, 3), (5, 3)])
def test_split_sums_are_added_in_bands_of_rows_that_may_end_early(cuda, c, side, splits):
    case = GradientCase("f32", of="weight", n=5, c=c, k=11, image=(18, 18), filter=side, beta=0.5)
    planned(cuda.device, case, pin=f"family=weight_gradient_simt tile=32x32x16 split_k={splits}")


def test_every_division_is_right_and_its_choice_gives_it_again(cpu):
    case = Case(transposed=True, c=6, k=4, groups=2, filter=2, stride=3, bias="f32", beta=0.5)
    with cpu.device.plan(case.descriptor()) as plan:
        divisions = divisions_of(plan)
    assert divisions == [f"parts={way}{loop}" for way in ("patches", "phases") for loop in ("", "_by_group")]
    for division in divisions:
        plan = planned(cpu.device, case, pin=division)
        assert plan.choice.startswith(division)
        assert planned(cpu.device, case, pin=plan.choice).choice == plan.choice
    with refused(Status.ERR_UNSUPPORTED, "2 choices for 5 part"):
        cpu.device.plan(case.descriptor(), pin="parts=phases split_k=1; split_k=2")


def test_a_stride_costs_no_products_and_patches_are_one_product(cpu):
    def filters_of(case, pin):
        with cpu.device.plan(case.descriptor(), pin=pin) as plan:
            return sorted(re.findall(r"^problem: conv .* w=f16:([\dx]+)", plan.explanation, re.MULTILINE))

    phases = filters_of(GradientCase(c=5, k=7, stride=2, pad=1), "")
    assert phases == ["5x7x1x1x1", "5x7x1x1x2", "5x7x1x2x1", "5x7x1x2x2"]
    assert filters_of(GradientCase(c=3, k=96, image=(28, 28), filter=14, stride=14), "parts=patches") == [
        "588x96x1x1x1"
    ]
    assert filters_of(GradientCase(c=3, k=96, image=(7, 7), filter=7), "parts=patches") == ["147x96x1x1x1"]
    assert len(filters_of(GradientCase(c=1, k=1, image=(10**6,), stride=10**5), "parts=phases")) == 3


@pytest.mark.parametrize("of", FACTORS)
def test_each_part_is_tuned_and_recorded(cpu, afresh, of):
    case, device = GradientCase(of=of, c=6, k=4, groups=2, stride=2, pad=1, beta=0.5), afresh(cpu).device
    tuned = planned(device, case, effort=Effort.TUNE, tune_candidates=2)
    again = planned(afresh(cpu).device, case)
    assert "wrong result" not in tuned.explanation
    assert re.findall(r"^origin: (\w+)", again.explanation, re.MULTILINE) == ["record"] * (
        4 if of == "data" else 1
    )
    assert again.choice == tuned.choice


def test_the_tuner_times_the_ways_to_divide_and_a_record_is_only_a_hint(cpu, afresh, tmp_path):
    case = GradientCase(c=32, k=32, groups=2, stride=2)
    tuned = planned(afresh(cpu).device, case, effort=Effort.TUNE, tune_candidates=1)
    times = re.findall(r"^timed whole: ([\d.]+) us: (.*)", tuned.explanation, re.MULTILINE)
    assert len(times) == 2
    assert {choice: float(time) for time, choice in times}[tuned.choice] == min(
        float(time) for time, _ in times
    )
    records = tmp_path / "tuning.txt"
    for name, note in [
        ("phases_by_group", "by the tuning record"),
        ("phases", "by the tuning record"),
        ("gone", "ignored the"),
    ]:
        records.write_text(re.sub(r"parts=\w+", f"parts={name}", records.read_text()))
        plan = planned(afresh(cpu).device, case)
        assert note in plan.explanation
        assert name == "gone" or plan.choice.startswith(f"parts={name} ")


@pytest.mark.parametrize("of", FACTORS)
def test_an_empty_batch_gives_empty_or_zero_gradients(cpu, of):
    assert not outputs(cpu.device, GradientCase(of=of, n=0, c=3, k=5)).any()


def test_an_infinite_weight_reaches_only_its_own_phase(cpu):
    case = Case("f32", transposed=True, n=1, c=1, k=1, image=(2,), filter=2, stride=3, alpha=1)
    y = outputs(cpu.device, case, x=[[[1, 2]]], w=[[[np.inf, 5]]])
    assert y.tolist() == [[[np.inf, 5, 0, np.inf, 10]]]


def assert_equal_bits(device, case, runs, pin=None):
    with device.plan(case.descriptor(), pin=pin) as plan, Trial(device, case) as trial:
        first, workspace = check(device, case, plan, budget=2**25), trial.prepare(plan)
        for _ in range(runs):
            plan.run(trial.args, workspace)
            assert np.array_equal(trial.buffers["y"].read(), first), plan.choice


@pytest.mark.parametrize("of", FACTORS)
def test_a_hundred_runs_give_equal_bits(target, of):
    size = {"n": 16, "image": (28, 28)} if target.name == "gpu" else {"c": 8, "k": 8}
    case = GradientCase(of=of, stride=2, pad=1, out="f32", **size)
    assert_equal_bits(target.device, case, 2 if target.name == "sim" else 100)


@pytest.mark.parametrize(
    "pin",
    ["wgmma meet=cluster split_k=4", "wgmma meet=memory split_k=9", "mma split_k=9", "simt split_k=9"],
)
def test_so_do_split_sums(gpu, pin):
    gradient = GradientCase(of="weight", n=16, image=(28, 28), pad=1, out="f32")
    assert_equal_bits(gpu.device, gradient, 100, f"parts=whole family=weight_gradient_{pin}")
    assert_equal_bits(gpu.device, GemmCase(m=200, c=8192, k=192, out="f32"), 100, f"family=conv_{pin}")


@pytest.mark.parametrize("transposed", [False, True])
def test_no_choice_of_a_data_gradient_passes_the_workspace_limit(sim, transposed):
    """Repacking the one channel for wgmma would take eight times as much as dy."""
    case = GradientCase(n=8, c=1, k=1, image=(1024, 1024), transposed=transposed, **CHANNELS_FIRST)
    with refused(Status.ERR_UNSUPPORTED, "workspace"):
        sim.device.plan(case.descriptor(), pin="family=conv_wgmma fold=none")


def test_the_one_call_form(cpu):
    case = GradientCase(c=6, k=4, groups=2, stride=2, x_layout="unaligned", beta=1)
    with Trial(cpu.device, case) as trial:
        cpu.device.run(case.descriptor(), trial.args)
        trial.assert_right()


SMALL = GradientCase(c=4, k=6)
TRANSPOSED = Case(c=4, k=6, transposed=True, stride=2)


def changed(case, change):
    desc = case.descriptor()
    change(desc)
    return desc


def set_length(pointer, axis, length):
    pointer.contents.shape[axis] = length


@pytest.mark.parametrize(
    ("desc", "status", "pattern"),
    [
        (
            changed(SMALL, lambda d: set_length(d.conv.contents.y, 2, 6)),
            "INVALID",
            "dy has shape 2x6x6x7; .* 2x6x5x7",
        ),
        (
            changed(SMALL, lambda d: set_length(d.result, 1, 5)),
            "INVALID",
            "result has shape 2x5x7x9; .* 2x4x7x9",
        ),
        (changed(SMALL, lambda d: setattr(d, "gradient", 4)), "INVALID", "gradient is 4"),
        (changed(SMALL, lambda d: setattr(d, "conv", None)), "INVALID", "conv is NULL"),
        (
            changed(SMALL, lambda d: setattr(d.epilogue.contents, "activation", Activation.RELU)),
            "INVALID",
            "no more",
        ),
        (SMALL.but(dtype="s8").descriptor(), "INVALID", "dy is s8"),
        (SMALL.but(out="s32").descriptor(), "INVALID", "result is s32"),
        (SMALL.but(w_dtype="f32").descriptor(), "INVALID", "dy is f16 and w is f32"),
        (SMALL.but(packed=True).descriptor(), "UNSUPPORTED", "no packed filter"),
        (TRANSPOSED.but(packed=True).descriptor(), "UNSUPPORTED", "no packed filter"),
        (TRANSPOSED.but(dtype="s4").descriptor(), "UNSUPPORTED", "no s4"),
        (
            TRANSPOSED.but(output_padding=2).descriptor(),
            "INVALID",
            r"padding along the height is 2; .* stride \(2\)",
        ),
        (TRANSPOSED.but(transposed=False, output_padding=1).descriptor(), "INVALID", "only a transposed"),
        (changed(TRANSPOSED, lambda d: set_length(d.w, 0, 5)), "INVALID", "x has 4, .* but it has 5"),
        (
            changed(TRANSPOSED, lambda d: setattr(d, "pad_after", (15, 0, 0))),
            "INVALID",
            "takes 15 .* there are 15",
        ),
    ],
)
def test_refusals(cpu, desc, status, pattern):
    with refused(Status[f"ERR_{status}"], pattern):
        cpu.device.plan(desc)


def test_a_run_is_checked_in_the_words_of_its_own_call(cpu):
    case = SMALL.but(of="weight")
    with cpu.device.plan(case.descriptor()) as plan, Trial(cpu.device, case) as trial:
        with refused(Status.ERR_INVALID, "only wk_conv_gradient_run"):
            plan.run(ConvArgs())
        with refused(Status.ERR_UNSUPPORTED, "only the filter of a forward"):
            plan.pack_filter(trial.args.x, trial.args.result)
        trial.args.dy = trial.args.result
        with refused(Status.ERR_INVALID, "result overlaps dy"):
            plan.run(trial.args)
        trial.assert_untouched()


FIRST = Case(**CHANNELS_FIRST)
FULL_SIZE = {
    **{name: benchmark_layers("f16")[name] for name in ["conv_1", "conv_3", "conv_15", "conv_17"]},
    "dilated f32": FIRST.but(dtype="f32", n=32, image=(32, 32), pad=2, dilation=2),
    "short depthwise filter": FIRST.but(
        dtype="bf16", n=1, c=12288, k=12288, groups=12288, image=(16384,), filter=4
    ),
    "patch embedding": Case(
        "bf16", n=8, c=3, k=96, image=(4, 224, 224), filter=(2, 14, 14), stride=(2, 14, 14)
    ),
    "stem": Case(n=16, c=3, image=(224, 224), filter=7, stride=2, pad=3),
}


@pytest.mark.parametrize("of", FACTORS)
@pytest.mark.parametrize("name", FULL_SIZE)
def test_full_sizes_within_the_workspace_limit(gpu, name, of):
    case = GradientCase.of_layer(FULL_SIZE[name], of)
    with gpu.device.plan(case.descriptor()) as plan:
        assert plan.workspace_bytes <= max(64e6, 2 * sum(one.size for one in case.tensors().values()))
        check(gpu.device, case, plan, budget=2**27)


@pytest.mark.parametrize("of", ["data", "weight"])
def test_the_tensor_core_rule_binds(gpu, of):
    case = GradientCase(of=of, n=16, stride=2, pad=1)
    assert planned(gpu.device, case, tensor_cores=TensorCores.REQUIRE).tensor_cores
    assert not planned(gpu.device, case, tensor_cores=TensorCores.FORBID).tensor_cores


def test_a_data_gradient_keeps_a_samples_bits_in_any_batch(gpu):
    case, results = GradientCase("f32", stride=2, pad=1, c=256, k=256), []
    dy = np.random.default_rng(0).normal(size=case.but(n=8).layer.y_shape)
    for n in (1, 8):
        with gpu.device.plan(case.but(n=n).descriptor(), batch_invariant=True) as plan:
            results.append(check(gpu.device, case.but(n=n), plan, budget=2**25, x=dy[:n]))
    assert np.array_equal(results[0], results[1][: results[0].size])


def test_a_transposed_convolution_has_a_bounded_number_of_phases(cpu):
    def plan(taps, pad):
        x, w, y = (
            cpu.library.contiguous(Dtype.F32, (1, 1, length)) for length in (2, taps, 2 * taps - 2 * pad)
        )
        return cpu.device.plan(
            conv_desc(x, w, y, stride=[taps], pad_before=[pad], pad_after=[pad], transposed=True)
        )

    plan(2**31 - 1, 0).close()  # as patches
    with refused(Status.ERR_UNSUPPORTED, "more than 65536 phases"):
        plan(2**16 + 1, 1)
