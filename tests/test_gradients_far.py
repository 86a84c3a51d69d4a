"""Weight gradients whose factors reach beyond 32-bit offsets. Their elements are few, and lie far apart."""

import numpy as np
import pytest

from cases import CHANNELS_FIRST
from product_cases import GradientCase
from trials import Trial

pytestmark = pytest.mark.conformance

# Past 2^32 elements on a GPU. The simulator has room only to pass 2^31 bytes.
SPANS = {"sim": 3 * 2**30, "gpu": 9 * 2**30}
LAYER = GradientCase(of="weight", n=1, c=8, k=8, image=(2, 8), pad=1)
# By the axis that is stretched, which is the outermost that has a length.
CASES = {
    0: LAYER.but(n=40),
    1: LAYER.but(c=40, k=40, groups=5, **CHANNELS_FIRST),
    2: LAYER.but(image=(60, 8)),
}
PINS = {
    "wgmma": ("split_k=1", [0, 2]),
    "mma": ("repack_x=0 repack_dy=0", [0, 1, 2]),
    "patch": ("tile=80x8x16", [0, 2]),
    "direct": ("", [0, 1, 2]),
    "simt": ("", [0, 1, 2]),
}


def spread_out(device, tensor, described, axis, address, step):
    """Uploads each slice along `axis` `step` bytes after the one before, and describes that."""
    described.strides[axis] = step // 2
    for index, piece in enumerate(np.split(tensor.bytes, tensor.shape[axis])):
        device.upload(address + index * step, piece.ctypes.data, piece.size)


@pytest.mark.parametrize(("family", "axis"), [(family, axis) for family in PINS for axis in PINS[family][1]])
def test_far_apart_they_give_the_right_weights(cuda, family, axis):
    device, case = cuda.device, CASES[axis]
    if family == "wgmma" and device.info().compute_capability != 90:
        pytest.skip("needs Hopper")
    operands = case.operands()
    desc, span = case.descriptor(), SPANS[cuda.name]
    step, layer = span // operands["x"].shape[axis] // 4096 * 4096, desc.conv.contents
    with Trial(device, case, operands) as trial:
        trial.args.x = memory = device.allocate(span)
        trial.callback(device.free, memory)
        trial.args.dy = memory + 2048
        spread_out(device, operands["x"], layer.x.contents, axis, trial.args.x, step)
        spread_out(device, operands["w"], layer.y.contents, axis, trial.args.dy, step)
        with device.plan(desc, pin=f"family=weight_gradient_{family} {PINS[family][0]}") as plan:
            plan.run(trial.args, trial.prepare(plan))
        trial.assert_right()
