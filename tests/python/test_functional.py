"""warpknit.torch.functional beside torch.nn.functional."""

import functools
import inspect

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn import functional as theirs
from torch.testing import assert_close

import warpknit as wk
from warpknit.torch import _library
from warpknit.torch import functional as ours

CONVOLUTIONS = [f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)]
NAMES = [*CONVOLUTIONS, "linear", "softmax", "layer_norm", "rms_norm", "scaled_dot_product_attention"]
LARGEST_DY = 3
EPSILON = {torch.float32: 2.0**-17, torch.float16: 2.0**-9, torch.bfloat16: 2.0**-6}


def assert_near(got, expected, dtype, size=1):
    """Against f64, within a few roundings of the largest element. f32 has more for the order of its sums."""
    largest = float(expected.detach().nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0
    assert_close(got.double(), expected, rtol=0, atol=EPSILON[dtype] * max(largest, size), equal_nan=True)


def results(function, arguments, keywords):
    """The output, and the gradient of each input that asks for one."""
    y = function(*arguments, **keywords)
    inputs = [one for one in (*arguments, *keywords.values()) if torch.is_tensor(one) and one.requires_grad]
    dy = (torch.arange(y.numel(), device=y.device) % 7 - LARGEST_DY).reshape(y.shape).to(y.dtype)
    return y, *(torch.autograd.grad(y, inputs, dy) if inputs else ())


def widened(value):
    if not (torch.is_tensor(value) and value.is_floating_point()):
        return value
    return value.detach().double().requires_grad_(value.requires_grad)


def compare(name, *arguments, **keywords):
    dtype, wide = arguments[0].dtype, {key: widened(one) for key, one in keywords.items()}
    if name == "rms_norm" and len(arguments) < 4 and wide.get("eps") is None:
        wide["eps"] = torch.finfo(torch.float32).eps
    expected = results(getattr(theirs, name), [*map(widened, arguments)], wide)
    sizes = [1] * len(expected)
    if name == "scaled_dot_product_attention":
        # dquery and dkey subtract dy . y from dy . value, which nearly cancel. Each y has had one rounding,
        # as in PyTorch's kernels, and the scale undoes the growth of the sum of those errors.
        query, key, value = (float(one.detach().abs().max()) for one in arguments[:3])
        sizes[1:3] = [LARGEST_DY * value * other / 4 for other in (key, query)]
    for got, each, size in zip(
        results(getattr(ours, name), arguments, keywords), expected, sizes, strict=True
    ):
        assert got.dtype == dtype
        assert_near(got, each, dtype, max(size, 1))


@functools.cache
def op_infos():
    pytest.importorskip("expecttest")
    with torch.backends.__allow_nonbracketed_mutation():  # or the import would freeze PyTorch's settings
        from torch.testing._internal.common_methods_invocations import op_db

    return {info.name.removeprefix("nn.functional."): info for info in op_db if not info.variant_test_name}


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("dtype", EPSILON, ids=str)
def test_pytorchs_own_samples(device, dtype):
    for name in NAMES:
        samples = list(op_infos()[name].sample_inputs(device, dtype, requires_grad=True))
        assert samples
        for sample in samples:
            keywords = sample.kwargs | ({"dropout_p": 0.0} if "dropout_p" in sample.kwargs else {})
            if torch.is_tensor(keywords.get("attn_mask")):
                keywords["attn_mask"] = keywords["attn_mask"].detach()
            try:
                compare(name, sample.input, *sample.args, **keywords)
            except Exception as error:
                raise AssertionError(f"{name} of {sample.summary()}") from error


@pytest.mark.parametrize("name", ["softmax", "layer_norm", "rms_norm"])
def test_the_signatures_that_pytorch_shows(name):
    def parameters(module):
        return [
            (one.name, one.default) for one in inspect.signature(getattr(module, name)).parameters.values()
        ]

    assert parameters(ours) == parameters(theirs)


def leaves(device, *shapes, dtype=torch.float32):
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def test_attention_broadcasts_and_takes_masks(device):
    mask = torch.rand(3, 1, 1, 5, 6, device=device) > 0.3
    mask[..., 0] = True
    compare("scaled_dot_product_attention", *leaves(device, (3, 2, 4, 5, 8), (2, 1, 6, 8), (4, 6, 3)), mask)
    compare(
        "scaled_dot_product_attention",
        *leaves(device, (5, 8), (6, 8), (6, 8)),
        torch.randn(5, 6, device=device),
    )


@pytest.mark.parametrize("shape", [(2, 4, 5, 5), (2, 1, 5, 5), (2, 4, 1, 1), (2, 4, 3, 3, 3)])
def test_results_have_the_inputs_memory_format(device, shape):
    axes = len(shape) - 2
    last = torch.channels_last if axes == 2 else torch.channels_last_3d
    for memory_format in (torch.contiguous_format, last):
        x = torch.randn(shape, device=device).to(memory_format=memory_format).requires_grad_()
        w = torch.randn(6, shape[1], *[1] * axes, device=device)
        y, dx = results(getattr(ours, f"conv{axes}d"), (x, w), {"padding": 1})
        assert y.is_contiguous(memory_format=memory_format)
        assert dx.stride() == x.stride()


def penalty_gradients(function, *inputs):
    y = function(*inputs)
    first = torch.autograd.grad(y.square().sum(), inputs, create_graph=True)
    return torch.autograd.grad(sum(one.square().sum() for one in first), inputs)


@pytest.mark.parametrize(
    ("name", "shapes", "settings"),
    [
        ("conv2d", [(2, 4, 7, 6), (6, 2, 3, 2), (6,)], {"stride": 2, "padding": 1, "groups": 2}),
        ("conv_transpose1d", [(2, 4, 7), (4, 3, 3), (3,)], {"stride": 3, "output_padding": 2}),
        ("linear", [(2, 3, 5), (4, 5), (4,)], {}),
    ],
)
def test_gradients_of_the_second_order(device, name, shapes, settings):
    inputs = leaves(device, *shapes)
    expected = penalty_gradients(functools.partial(getattr(theirs, name), **settings), *map(widened, inputs))
    for got, each in zip(
        penalty_gradients(functools.partial(getattr(ours, name), **settings), *inputs), expected, strict=True
    ):
        assert_near(got, each, torch.float32)


def operator_samples(device):
    geometry = [2, 1], [1, 0], [1, 1], [1, 1], False, [0, 0], 1
    x, w, bias, dy = leaves(device, (2, 3, 6, 5), (4, 3, 3, 2), (4,), (2, 4, 3, 5))
    rows, scale = leaves(device, (3, 4), (4,))
    fixed = [one.detach() for one in (x, w, bias, dy, rows)]
    return {
        "convolution": (x, w, bias, True, *geometry),
        "convolution_data_gradient": (dy, w, x.shape, True, *geometry),
        "convolution_weight_gradient": (dy, x, w.shape, False, *geometry),
        "convolution_bias_gradient": (dy,),
        "linear": (x, *leaves(device, (4, 5)), bias),
        "convolution_gradients": (fixed[3], *fixed[:2], [True, True, False], [True, False], *geometry),
        "linear_gradients": (fixed[4][:, :3], fixed[4], fixed[4], [False, True, True]),
        "softmax": (x, 1, False, None),
        "norm": (rows, scale, bias, 1, 1e-5, False, True, None),
        "attention": (*leaves(device, (1, 2, 3, 8), (1, 1, 4, 8), (1, 1, 4, 8)), None, True, None),
        "fused_convolution": (
            *fixed[:2],
            None,
            *fixed[2:4],
            None,
            "relu",
            0,
            False,
            True,
            x.dtype,
            *geometry,
        ),
        "max_pool": (fixed[0], True, [3, 2], [2, 1], [1, 0], [1, 1]),
        "fused_linear": (fixed[4], fixed[4], None, None, "gelu"),
        "quantize": (fixed[0], fixed[2][:1], torch.uint8),
    }


@pytest.mark.parametrize("name", operator_samples("cpu"))
def test_opcheck(device, name):
    torch.library.opcheck(getattr(torch.ops.warpknit, name).default, operator_samples(device)[name])


def block(module, x, w, matrix, scale):
    y = module.conv2d(x, w, padding="same").flatten(2).transpose(1, 2)
    y = module.linear(module.layer_norm(y, (8,), scale), matrix)
    y = module.scaled_dot_product_attention(y, y, y, is_causal=True)
    return module.softmax(module.rms_norm(y, (8,)), -1)


def block_inputs(device, width=5):
    return leaves(device, (2, 3, 4, width), (8, 3, 3, 3), (8, 8), (8,))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiling_breaks_no_graph(device, dynamic):
    """Inductor builds a C++ kernel on the CPU, which takes long and tests nothing of ours."""
    torch._dynamo.reset()
    eager = functools.partial(block, ours)
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(eager, fullgraph=True, dynamic=dynamic, backend=backend)
    for width in (5, 7) if dynamic else (5,):
        inputs = block_inputs(device, width)
        with torch.compiler.set_stance("fail_on_recompile" if width == 7 else "default"):
            assert_close(results(compiled, inputs, {}), results(eager, inputs, {}))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_gives_pytorchs_types(device, dtype):
    x, w, matrix, scale = block_inputs(device)
    rows = matrix.to(dtype)
    calls = {
        "conv2d": (x, w, scale),
        "linear": (matrix, matrix),
        "scaled_dot_product_attention": (matrix, rows, matrix, matrix.detach()),
        "softmax": (rows, -1),
        "layer_norm": (rows, (8,), scale),
        "rms_norm": (rows, (8,), scale.to(dtype)),
    }
    for name, arguments in calls.items():
        with torch.autocast(device, dtype):
            got, expected = (results(getattr(module, name), arguments, {}) for module in (ours, theirs))
        assert [one.dtype for one in got] == [one.dtype for one in expected], name
        assert_near(got[0], expected[0].double(), dtype)


@pytest.mark.parametrize("autocast", [False, True])
def test_the_dispatcher_gives_what_the_short_way_does(device, autocast):
    inputs = block_inputs(device)
    with torch.autocast(device, torch.bfloat16, autocast):
        short = results(functools.partial(block, ours), inputs, {})
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            assert_close(results(functools.partial(block, ours), inputs, {}), short, rtol=0, atol=0)
    assert {"warpknit::convolution", "warpknit::norm_gradient"} <= {one.name for one in profile.events()}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_what_needs_the_dispatcher_gets_it():
    x, w = torch.randn(3, 1, 2, 4, 4), torch.randn(3, 2, 3, 3)
    expected = theirs.conv2d(x[:, 0], w)
    assert ours.conv2d(x[0].to("meta"), w.to("meta"), stride=[1, 2]).shape == (1, 3, 2, 1)
    assert_close(ours.conv2d(x[:, 0]._neg_view(), w, stride=[1]), -expected)
    assert_close(torch.vmap(ours.conv2d, (0, None))(x, w)[:, 0], expected)
    assert "warpknit::convolution" in str(torch.jit.trace(lambda x: ours.conv2d(x, w), x[0]).graph)
    with forward_ad.dual_level(), pytest.raises(wk.UnsupportedError, match="forward-mode"):
        ours.conv2d(forward_ad.make_dual(x[0], x[1]), w)


def test_a_change_to_a_saved_input_is_noticed():
    x, w = torch.randn(1, 2, 4, 4), torch.randn(3, 2, 3, 3, requires_grad=True)
    y = ours.conv2d(x, w)
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.gpu
def test_the_workspace_comes_from_pytorchs_allocator():
    x, w = (torch.ones(shape, device="cuda", dtype=torch.half) for shape in [(1, 16, 6, 6), (16, 16, 3, 3)])
    y, before = wk.conv(x, w).zero_(), torch.cuda.memory_stats()
    wk.conv(x, w, out=y, options=wk.Options(pin="family=conv_simt split_k=2"))
    after = torch.cuda.memory_stats()
    assert [
        after[name] - before[name] for name in ("allocation.all.allocated", "allocation.all.current")
    ] == [1, 0]
    assert y.unique().tolist() == [144]


@pytest.mark.gpu
def test_a_cuda_graph_replays_both_passes_on_a_side_stream():
    inputs, graph, stream = block_inputs("cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        results(functools.partial(block, ours), inputs, {})
        with torch.cuda.graph(graph, stream=stream):
            captured = results(functools.partial(block, ours), inputs, {})
        inputs[0].data.normal_()
        graph.replay()
        assert_close(captured, results(functools.partial(block, ours), inputs, {}), rtol=0, atol=0)


@pytest.mark.parametrize("allowed", [False, True])
def test_both_forms_of_pytorchs_tf32_settings_are_read(allowed):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    cudnn.allow_tf32, matmul.allow_tf32 = allowed, not allowed
    assert (_library.allows_tf32(True), _library.allows_tf32(False)) == (allowed, not allowed)
    cudnn.conv.fp32_precision, matmul.fp32_precision = ("ieee", "tf32") if allowed else ("tf32", "ieee")
    assert (_library.allows_tf32(True), _library.allows_tf32(False)) == (not allowed, allowed)


@pytest.mark.gpu
@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_follows_pytorchs_settings(allowed):
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed
    x, one = torch.full((32, 256, 28, 28), 1 + 2**-20, device="cuda"), torch.eye(256, device="cuda")
    x = x.contiguous(memory_format=torch.channels_last)
    for y in (ours.conv2d(x, one[..., None, None]), ours.linear(x.movedim(1, -1), one)):
        assert y.unique().tolist() == [1 if allowed else 1 + 2**-20]


def test_the_fused_convolution(device):
    x, w = (
        torch.randint(-9, 9, shape, device=device, dtype=torch.int8) for shape in [(2, 4, 6, 6), (3, 4, 3, 3)]
    )
    bias, scale, addend = (torch.randn(shape, device=device) for shape in [(3,), (3,), (2, 3, 6, 6)])
    y = ours.fused_conv(
        x, w, bias, padding=1, addend=addend, scale=scale, activation="silu", dtype=torch.float32
    )
    sums = theirs.conv2d(x.double(), w.double(), padding=1)
    assert_near(y, theirs.silu(sums * scale[:, None, None] + bias[:, None, None] + addend), torch.float32)


X, W, ROWS = leaves("cpu", (1, 2, 4, 4), (3, 2, 3, 3), (4, 4))


@pytest.mark.parametrize(
    ("call", "kind", "pattern"),
    [
        (lambda: ours.conv2d(X.double(), W.double()), wk.UnsupportedError, "not torch.float64"),
        (lambda: ours.linear(X.cfloat(), ROWS), wk.UnsupportedError, "not torch.complex64"),
        (
            lambda: ours.scaled_dot_product_attention(X, X, X, dropout_p=0.1),
            wk.UnsupportedError,
            "no dropout",
        ),
        (
            lambda: ours.scaled_dot_product_attention(X, X, X, ROWS).sum().backward(),
            wk.UnsupportedError,
            "the mask",
        ),
        (lambda: penalty_gradients(lambda x: ours.softmax(x, 0), X), wk.UnsupportedError, "second-order"),
        (lambda: ours.fused_conv(X, W).sum().backward(), wk.UnsupportedError, "for inference"),
        (lambda: ours.fused_conv(X.char(), W.char()), wk.InvalidError, "s8.*give dtype"),
        (lambda: ours.conv2d(X, W.half()), wk.InvalidError, "x is f32 and w is f16"),
        (lambda: ours.conv2d(X, W, dilation=2), wk.InvalidError, "filter"),
        (lambda: ours.conv2d(X, W, stride=2, padding="same"), wk.InvalidError, "at stride 1"),
        (lambda: ours.conv2d(X, W, stride=0), wk.InvalidError, "stride"),
        (lambda: ours.conv1d(X, W), wk.InvalidError, "must have 3 axes"),
        (lambda: ours.linear(W, ROWS), wk.InvalidError, r"\(3, 2, 3, 3\) and w \(4, 4\)"),
        (lambda: ours.layer_norm(X, (3,)), wk.InvalidError, r"normalized_shape is \(3,\)"),
    ],
)
def test_what_is_lacking_or_wrong_is_named(call, kind, pattern):
    with pytest.raises(kind, match=pattern):
        call()
