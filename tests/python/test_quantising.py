"""warpknit.torch.quantize."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import warpknit as wk
from warpknit.torch import quantize


@pytest.mark.parametrize(("dtype", "largest"), [("s8", 127), ("f8e4m3", 448), ("s4", 7)])
def test_a_quantised_layer_is_exact_on_values_of_its_type(device, dtype, largest):
    layer, step = nn.Conv2d(6, 4, 3, padding=1, groups=2, padding_mode="replicate").to(device), largest / 7
    values = torch.tensor([-7, -1, 0, 2, 3, 7] if dtype != "s8" else [-7, 0, 7], device=device) * step
    x = values[torch.randint(len(values), (2, 6, 5, 5))] / 4
    layer.weight.data = values[torch.randint(len(values), layer.weight.shape)]
    layer.weight.data[:, 0, 0, 0] = largest
    layer.weight.data *= torch.tensor([1, 0.5, 0, 2**-9], device=device)[:, None, None, None]
    made = quantize(layer, largest / 4, dtype)
    expected = layer.double()(x.double()).float()
    assert_close(made(x), expected, rtol=1e-5, atol=1e-3)
    assert_close(made.half().float()(x), expected, rtol=1e-5, atol=1e-3)
    assert sum(one.numel() for one in made.state_dict().values()) < 2 * layer.weight.numel()


def test_what_cannot_be_quantised_is_named():
    with pytest.raises(wk.UnsupportedError, match="not transposed"):
        quantize(nn.ConvTranspose2d(1, 1, 1), 1.0)
    with pytest.raises(wk.InvalidError, match="the inputs reach 0"):
        quantize(nn.Conv2d(1, 1, 1), torch.zeros(3))
