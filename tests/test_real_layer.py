"""A trained 3x3 layer of ResNet-18 on the activations of a photograph. Credits: prepare_real_layer.py."""

import numpy as np
import pytest

from cases import Case
from numpy_conv import convolve, nearest
from targets import ROOT
from tensors import BITS, HostTensor
from trials import check

DATA = ROOT / ".test-data" / "resnet18_layer.npz"


@pytest.fixture(scope="module")
def layer():
    """x and w, in f32."""
    if not DATA.exists():
        pytest.skip(f"no trained layer in {DATA}; `make test-data` downloads it")
    with np.load(DATA) as arrays:
        return arrays["x"], arrays["w"]


def run_layer(target, x, w, **settings):
    """y as numbers, once the reference has agreed with every one."""
    case = Case(n=len(x), c=x.shape[1], k=len(w), image=x.shape[2:], filter=w.shape[2:], pad=1, **settings)
    family = "conv_cpu" if target.name == "cpu" else "conv_wgmma"
    with target.device.plan_conv(case.descriptor(), pin=f"family={family}") as plan:
        assert plan.family == family
        result = check(target.device, case, plan, budget=2**62, x=x, w=w)
    return HostTensor(*case.layouts()["y"]).values(result)


def scale_for(values, dtype):
    """Brings all but the largest thousandth of the values into the type's range."""
    return np.float32((2 ** (BITS[dtype] - 1) - 1) / np.quantile(np.abs(values), 0.999))


def assert_same_f16(got, expected):
    """To one step of f16: at the value itself, or at a sixteenth of a typical one where terms cancel."""
    step = np.spacing(np.maximum(np.abs(expected), expected.std() / 16).astype(np.float16))
    np.testing.assert_array_less(np.abs(got - expected), np.nextafter(step.astype(np.float64), np.inf))


def test_f16(target, layer):
    x, w = (nearest("f16", values) for values in layer)
    assert_same_f16(run_layer(target, x, w, dtype="f16", alpha=1), convolve(x, w, pad=1))


def test_f16_matches_pytorch(gpu, layer):
    import torch  # only a GPU machine is expected to have it

    x, w = (values.astype(np.float16) for values in layer)
    operands = (torch.from_numpy(values).cuda().to(memory_format=torch.channels_last) for values in (x, w))
    expected = torch.nn.functional.conv2d(*operands, padding=1).cpu().double().numpy()
    assert_same_f16(run_layer(gpu, x, w, dtype="f16", alpha=1), expected)


@pytest.mark.parametrize("dtype", ["s8", "s4"])
def test_quantised(target, layer, dtype):
    x, w = (nearest(dtype, values * scale_for(values, dtype)).astype(np.int64) for values in layer)
    sums = convolve(x, w, pad=1)
    np.testing.assert_array_equal(run_layer(target, x, w, dtype=dtype, out="s32", alpha=1), sums)

    alpha = scale_for(sums, dtype)
    y = run_layer(target, x, w, dtype=dtype, alpha=float(alpha))
    np.testing.assert_array_equal(y, nearest(dtype, alpha * sums.astype(np.float32)))
    assert np.corrcoef(y.ravel(), convolve(*layer, pad=1).ravel())[0, 1] > 0.9, "quantising lost the picture"
