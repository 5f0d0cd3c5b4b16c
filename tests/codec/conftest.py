import pytest

from tt_tensor.native import _native


@pytest.fixture(scope="module", params=_native.instruction_sets())
def instruction_set(request):
    _native.use_instruction_set(request.param)
    yield request.param
    _native.use_instruction_set(_native.instruction_sets()[0])
