import pytest
import torch

import tt_tensor as tt


@pytest.fixture
def device():
    with tt.manage_device(0) as device:
        yield device


@pytest.fixture
def wrapped(device):
    """Sets torch's backend up for good, so only the cases, which run in a process of their own, may use it."""
    torch.manual_seed(0)
    return tt.torch_device.as_torch_device(device)
