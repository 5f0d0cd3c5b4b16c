import warnings

import pytest
from hypothesis import HealthCheck, settings

import tt_tensor as tt
from support.llama import write_llama

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture
def flattening():
    """For tests of ttnn's bytes, whose values are any at all."""
    with tt.allow_flattening(), warnings.catch_warnings():
        warnings.simplefilter("ignore", tt.PrecisionWarning)
        yield


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def weights(model):
    """Writes a small Llama into `model`."""
    return write_llama(model, layers=1, hidden=256, vocab=256)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def recipe_file(tmp_path):
    def write(text, name="recipe.toml"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write
