import pytest
import torch

from support.transformer import write_model
from tt_tensor.quantize import quantize


@pytest.fixture(scope="package", autouse=True)
def one_torch_thread():
    """Threads only wait for each other on matrices this small."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="package")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="package")
def done(model, tmp_path_factory, one_torch_thread):
    """A finished run with the default options: its folder and its report."""
    out = tmp_path_factory.mktemp("done")
    return out, quantize(model, out)
