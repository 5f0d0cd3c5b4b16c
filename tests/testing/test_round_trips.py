"""Properties that hold for every valid spec."""

import pickle

import ml_dtypes
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tt_tensor as tt
from support.meshes import contents
from tt_tensor import testing

QUICK = settings(max_examples=80, deadline=None, derandomize=True)
SPECS = testing.specs(shape=testing.shapes(min_size=0))


@settings(QUICK, max_examples=200)
@given(SPECS, st.data())
def test_values_come_back_within_the_dtypes_tolerance(spec, data):
    source = data.draw(testing.arrays(spec.shape, spec.dtype))
    tensor = tt.from_numpy(source, spec=spec)
    testing.assert_close(tensor, source)
    testing.assert_pcc(tensor, source)
    if spec.dtype in (tt.float32, tt.bfloat16):
        rounded = source.astype(ml_dtypes.bfloat16) if spec.dtype == tt.bfloat16 else source
        assert tt.to_numpy(tensor, np.float32).tobytes() == rounded.astype(np.float32).tobytes()


@QUICK
@given(testing.tensors(SPECS))
def test_decoded_values_encode_to_the_same_bytes(tensor):
    assert contents(tt.from_numpy(tt.to_numpy(tensor), spec=tensor.spec)) == contents(tensor)
    assert contents(tt.from_torch(tt.to_torch(tensor), spec=tensor.spec)) == contents(tensor)


@QUICK
@given(testing.mesh_tensors(), st.booleans())
def test_a_mesh_tensor_survives_a_file_and_a_pickle(tmp_path_factory, tensor, as_file):
    if as_file and tensor.dtype != tt.fp8_e4m3:  # which has no code in a file
        path = tmp_path_factory.mktemp("round_trip") / "tensor.tensorbin"
        tt.dump_tensor(path, tensor)
        copy = tt.load_tensor(path)
    else:
        copy = pickle.loads(pickle.dumps(tensor))
    assert contents(copy) == contents(tensor)
    testing.assert_close(copy, tensor, steps=0)
