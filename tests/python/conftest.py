"""The Python package, as a build with -DWARPKNIT_PYTHON=ON lays it out: see `make test-python`."""

import os
import sys

import pytest
import torch

from targets import BUILD

sys.path.insert(0, str(BUILD / "python"))
torch.set_num_threads(1)  # its idle threads spin, and the workers share the cores


@pytest.fixture(autouse=True)
def pytorchs_settings():
    """Float32 means float32."""
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def environment():
    """For another Python that is to import the package."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
