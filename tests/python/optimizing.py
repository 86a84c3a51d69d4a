"""For the tests that hold an optimized model against its original."""

import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from warpknit.torch import optimize


class Operators(TorchDispatchMode):
    """Lists those that run."""

    def __init__(self, model, *inputs):
        super().__init__()
        self.names = []
        with self, torch.no_grad():
            model(*inputs)

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        self.names.append(operator.name())
        return operator(*arguments, **(keywords or {}))


def trained(model):
    """With norms that do something."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.track_running_stats:
            for values in (module.running_mean, module.running_var, *module.parameters()):
                values.data.uniform_(0.5, 2)
    return model.eval()


def same_results(model, *inputs, mode="inference"):
    made = optimize(model, mode)
    with torch.no_grad():
        ours, theirs = ([one.clone() for one in inputs] for _ in range(2))
        assert_close((made(*ours), ours), (model(*theirs), theirs), rtol=1e-4, atol=1e-5)
    return made


def image(device="cpu", channels=3):
    return torch.randn(2, channels, 5, 5, device=device)
