"""The torch device changes torch for a whole process, so all that sets it up runs in other processes."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

needs_new_torch = pytest.mark.skipif(torch.__version__ < "2.10", reason="the device needs torch 2.10")


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@needs_new_torch
def test_the_cases_pass():
    cases = sorted(Path(__file__).parent.glob("cases_*.py"))
    assert cases
    run("-m", "pytest", "-q", "-p", "no:cacheprovider", *cases)


@needs_new_torch
def test_torch_is_untouched_until_a_set_up_that_can_succeed():
    script = """
import sys, pytest, tt_tensor as tt
assert "torch" not in sys.modules
import torch
from tt_tensor.torch_device import as_torch_device

def state():
    patched = torch._C._dispatch_has_kernel_for_dispatch_key("aten::abs", "AutogradPrivateUse1")
    return torch._C._get_privateuse1_backend_name(), hasattr(torch, "tt"), patched

device = tt.open_device(0)
assert state() == ("privateuseone", False, False)
with pytest.MonkeyPatch.context() as patch, pytest.raises(tt.DeviceError, match="torch 2.10 or newer.*2.9.1"):
    patch.setattr(torch, "__version__", "2.9.1+cpu")
    as_torch_device(device)
assert state() == ("privateuseone", False, False)
torch.utils.rename_privateuse1_backend("other")
with pytest.raises(tt.DeviceError, match="'other' took it"):
    as_torch_device(device)
"""
    run("-c", script)
