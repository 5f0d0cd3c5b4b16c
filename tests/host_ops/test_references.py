"""Compares each op with the NumPy model in its folder: in every dtype and layout, on a mesh and on a device."""

import importlib
import inspect
import pkgutil
import random
import warnings
from unittest import mock

import numpy as np
import pytest

import tt_tensor as tt
from support.ops import BLOCK_FLOATS, ROWS, TILE, stored
from tt_tensor import host_ops
from tt_tensor.core import windows
from tt_tensor.core.chip import as_on_chip
from tt_tensor.device.boards import BOARDS
from tt_tensor.host_ops.cases import Given

FOLDERS = [each.name for each in pkgutil.iter_modules(host_ops.__path__, "tt_tensor.host_ops.") if each.ispkg]
MODELS = {
    name: model
    for module in (importlib.import_module(f"{folder}.reference") for folder in FOLDERS)
    for name, model in vars(module).items()
    if inspect.isfunction(model) and model.__module__ == module.__name__ and name[0] != "_"
}
FORMS = [(dtype, ROWS, None) for dtype in tt.DataType if dtype not in BLOCK_FLOATS] + [
    (dtype, TILE, tile)
    for dtype in tt.DataType
    if dtype is not tt.fp8_e4m3
    for tile in (tt.Tile([32, 32]), tt.Tile([4, 16]), tt.Tile([32, 32], True))
]
PAIR = tt.MeshShape(1, 2)
every_model = pytest.mark.parametrize("name", MODELS)


def draw_shape(chooser):
    small, large = [1, 1, 2, 3], [1, 5, 16, 32, 33, 48, 64, 70]
    shape = [
        chooser.choice(sizes) for sizes in [small, small, small, large, large][chooser.choice([0, 1, 2, 3, 3, 4, 5]) :]
    ]
    return [0, *shape[1:]][::-1] if chooser.random() < 0.05 else shape


def draw_case(name, seed, form):
    """Return a case and the function that turns its arrays into tensors."""
    chooser, (dtype, layout, tile) = random.Random(seed), form

    def make(array):
        if array.dtype == np.int64:
            return tt.from_numpy(array, tt.uint32, layout=layout, tile=tile)
        return tt.from_numpy(array, dtype, layout=layout, tile=tile)

    for _ in range(20):
        shape, numbers = draw_shape(chooser), np.random.default_rng(seed)
        tensor = make(np.asarray(numbers.integers(0, 100, shape) * 2.0 ** numbers.integers(-3, 1, shape), np.float32))
        if case := MODELS[name](Given(tt.to_numpy(tensor), tensor.spec, chooser)):
            return case, make
    return None, None


def cases(name, rounds):
    drawn = [draw_case(name, seed, form) for seed, form in enumerate(FORMS * rounds)]
    assert any(case for case, _ in drawn)
    return [(case, make) for case, make in drawn if case]


def replaced(value, change):
    if isinstance(value, list):
        return [replaced(each, change) for each in value]
    return change(value) if isinstance(value, np.ndarray) else value


def call(name, case, make, **options):
    """Return the results as a list, and whether a loss was reported."""
    function = getattr(tt.Tensor, name.removeprefix("Tensor_")) if name.startswith("Tensor_") else getattr(tt, name)
    args = replaced(list(case.args), make)
    with warnings.catch_warnings(record=True) as caught, mock.patch.object(windows, "BAND_VOLUME", 2048):
        warnings.simplefilter("always", tt.PrecisionWarning)
        results = function(*args, **case.kwargs, **options)
    return results if isinstance(results, list) else [results], bool(caught)


def test_every_op_has_a_model():
    modules = [importlib.import_module(folder) for folder in FOLDERS]
    functions = {name for module in modules for name in getattr(module, "__all__", [])}
    methods = {
        f"Tensor_{name}" for module in modules for name in vars(getattr(module, "Methods", object)) if name[0] != "_"
    }
    assert (functions | methods) - {"has_tile_padding"} == MODELS.keys()


@every_model
def test_an_op_gives_the_values_of_its_model_and_warns_exactly_when_it_cannot(name):
    for case, make in cases(name, rounds=3):
        # Block floats change on their way in, if a model cut them anew.
        arrays = [each for arg in case.args for each in (arg if isinstance(arg, list) else [arg])]
        if not all(np.array_equal(tt.to_numpy(make(each)), each) for each in arrays if isinstance(each, np.ndarray)):
            continue
        results, warned = call(name, case, make)
        wanted = case.expected if isinstance(case.expected, list) else [case.expected]
        changed = False
        for result, values in zip(results, wanted, strict=True):
            found = tt.to_numpy(result)
            nearest = tt.to_numpy(tt.from_numpy(values, result.dtype, layout=result.layout, tile=result.tile))
            np.testing.assert_array_equal(found, nearest if result.dtype in BLOCK_FLOATS else values)
            assert found.shape == values.shape
            changed |= result.dtype in BLOCK_FLOATS and not np.array_equal(found, values)
        assert warned == changed


@pytest.mark.parametrize("name", [name for name in MODELS if name != "mesh_partition"])
def test_on_a_mesh_an_op_works_shard_by_shard(name):
    for case, make in cases(name, rounds=1):
        makers = (make, lambda array, make=make: make(array if array.dtype == np.int64 else np.flip(array)))
        results, _ = call(
            name, case, lambda array, makers=makers: tt.from_host_shards([each(array) for each in makers], PAIR)
        )
        for at, maker in enumerate(makers):
            for result, alone in zip(results, call(name, case, maker)[0], strict=True):
                shard = tt.get_device_tensors(result)[at]
                assert (shard.spec, stored(shard).tobytes()) == (alone.spec, stored(alone).tobytes())


@every_model
def test_on_a_device_an_op_gives_the_same_values_and_takes_the_shared_keywords(name):
    device = tt.open_mesh_device(tt.MeshShape(1, 1), num_command_queues=2, board="p150")
    try:
        for case, make in cases(name, rounds=1):

            def there(array, make=make):
                return tt.to_device(make(array), device)

            with as_on_chip(BOARDS["p150"]):  # test_on_a_chip.py has what that changes
                wanted, _ = call(name, case, make)
            results, _ = call(name, case, there, queue_id=1)
            outputs = [tt.allocate_tensor_on_device(result.spec, device) for result in results]
            if name not in ("copy", "view"):  # which have their destination already
                filled, _ = call(name, case, there, cq_id=1, output_tensor=outputs)
                assert all(found is output for found, output in zip(filled, outputs, strict=True))
                results, wanted = results + outputs, wanted * 2
            for result, alone in zip(results, wanted, strict=True):
                assert result.device() is device
                assert (result.shape, result.dtype, result.layout) == (alone.shape, alone.dtype, alone.layout)
                np.testing.assert_array_equal(tt.to_numpy(result), tt.to_numpy(alone))
        with pytest.raises(tt.DeviceError, match="no command queue 2"):
            call(name, case, there, cq_id=2)
    finally:
        tt.close_mesh_device(device)
