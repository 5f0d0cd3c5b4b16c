import contextlib
import importlib.metadata
import itertools
import warnings

import numpy as np
import pytest
import torch
import ttnn

import tt_tensor as tt
from conformance.suites.builders import memory_config, values
from support.real_ttnn import mapper, observed
from tt_tensor.bridge import calls as converting

WEIGHT = values((256, 256), "bfloat16", "weights", 0)
OPERATION = ttnn.from_torch
ORIGINAL = OPERATION.function


def outcome(call):
    try:
        return observed(call())
    except (RuntimeError, TypeError, ValueError) as error:
        return type(error)


def compare(call, **options):
    """Return the acceleration under which `call` did what it does without one."""
    expected = outcome(call)
    with tt.accelerate(**options) as acceleration, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert outcome(call) == expected
    return acceleration


def test_it_reaches_every_name_and_is_undone():
    from ttnn import from_torch as imported_before

    acceleration = tt.accelerate()
    from ttnn import from_torch as imported_after

    for function in (ttnn.from_torch, imported_before, imported_after, ttnn.as_tensor):
        function(WEIGHT, dtype=ttnn.bfloat8_b, layout=ttnn.TILE_LAYOUT)
    assert acceleration.active and acceleration.taken_over == 4
    acceleration.undo()
    acceleration.undo()
    with tt.accelerate():
        imported_after(WEIGHT, ttnn.bfloat8_b)
    assert not acceleration.active and acceleration.taken_over == 4 and OPERATION.function is ORIGINAL


def test_the_latest_of_two_is_in_force_whichever_is_undone_first():
    first, second = tt.accelerate(), tt.accelerate(min_elements=2**40)
    ttnn.from_torch(WEIGHT, ttnn.bfloat8_b)
    first.undo()
    ttnn.from_torch(WEIGHT, ttnn.bfloat8_b)
    second.undo()
    assert (first.passed_on, second.passed_on) == ({"a small tensor": 1}, {"a small tensor": 2})
    assert OPERATION.function is ORIGINAL


def test_ttnns_debugging_mode_is_accelerated_and_undone():
    with ttnn.manage_config("enable_fast_runtime_mode", False):
        assert compare(lambda: ttnn.from_torch(WEIGHT, ttnn.bfloat8_b)).taken_over == 1
        assert OPERATION._slow_operation_instance().function is ORIGINAL


@pytest.mark.parametrize(
    "make",
    [
        lambda mesh: ttnn.ShardTensorToMesh(mesh, -1),
        lambda mesh: ttnn.ReplicateTensorToMesh(mesh),
        lambda mesh: ttnn.replicate_tensor_to_mesh_mapper(mesh),
        lambda mesh: ttnn.shard_tensor_to_mesh_mapper(mesh, 0),
        lambda mesh: ttnn.ShardTensor2dMesh(mesh, (2, 4), (-1, 0)),
        lambda mesh: ttnn.ShardTensor2dMesh(mesh, (1, 8), (None, 1)),
        lambda mesh: ttnn.ShardTensor2dMesh(mesh, (4, 2), (0, 1)),
        lambda mesh: ttnn.create_mesh_mapper(mesh, ttnn.MeshMapperConfig(row_dim=None, col_dim=-2)),
        lambda mesh: mapper((8, 4), 0, None, part=(4, 3), offset=(2, 1)),
        lambda mesh: mapper((2, 4), 0, None, 1, part=(2, 2, 2)),
    ],
)
def test_every_kind_of_mapper_is_taken_over_also_through_distribute(mesh, make):
    made = make(mesh)

    def distributed():
        with ttnn.distribute(made):
            return ttnn.from_torch(WEIGHT, ttnn.bfloat4_b)

    assert compare(lambda: ttnn.from_torch(WEIGHT.T, ttnn.bfloat8_b, mesh_mapper=made)).taken_over == 1
    assert compare(distributed).taken_over == 1


@pytest.mark.parametrize("source", ["float32", "bfloat16", "float16", "float64", "int64", "int32", "uint8", "bool"])
def test_any_mix_of_source_dtype_padding_memory_and_mapper_is_ttnns(source):
    tensor = (values((3, 20, 40), "float32", "ties", 1).abs() * 50).to(getattr(torch, source))
    sharded = {"buffer": "L1", "grid": [[0, 0, 3, 0]], "orientation": "ROW_MAJOR", "nd": [1, 32, 32]}
    mixes = itertools.product(
        [ttnn.bfloat8_b, ttnn.bfloat4_b, ttnn.bfloat16, ttnn.float32, ttnn.uint16, ttnn.int32],
        [None, ttnn.TILE_LAYOUT, ttnn.ROW_MAJOR_LAYOUT],
        [None, 2.7],
        [None, memory_config(ttnn, sharded)],
        [None, mapper((1, 2), None, -1), mapper((1, 2), None, None)],
    )
    names = ("dtype", "layout", "pad_value", "memory_config", "mesh_mapper")
    calls = [dict(zip(names, mix, strict=True)) for mix in mixes]
    expected = [outcome(lambda options=options: ttnn.from_torch(tensor, **options)) for options in calls]
    with tt.accelerate(min_elements=0) as acceleration, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for options, wanted in zip(calls, expected, strict=True):
            assert outcome(lambda options=options: ttnn.from_torch(tensor, **options)) == wanted, options
    assert acceleration.taken_over > len(calls) * 0.4


@pytest.mark.parametrize(
    "call",
    [
        lambda: ttnn.from_torch(tensor=WEIGHT, dtype=ttnn.bfloat8_b),
        lambda: ttnn.from_torch(torch.nn.Parameter(WEIGHT), ttnn.bfloat8_b),
        lambda: ttnn.from_torch(WEIGHT.float().numpy().T, ttnn.bfloat8_b),
        lambda: ttnn.from_torch(WEIGHT[:1].expand(256, 256), ttnn.bfloat8_b),
        lambda: ttnn.from_torch(WEIGHT, spec=ttnn.TensorSpec([256, 256], ttnn.bfloat4_b, ttnn.TILE_LAYOUT)),
        lambda: ttnn.from_torch(WEIGHT, ttnn.bfloat8_b, cq_id=0, preserve_nan_values=True, enable_bfloat_opt=True),
        lambda: ttnn.from_torch(
            WEIGHT[:, :250].T, ttnn.bfloat8_b, col_tilize=True, mesh_mapper=mapper((1, 2), None, 0)
        ),
        lambda: ttnn.from_torch(WEIGHT.repeat(4, 1)[:, :36], ttnn.bfloat8_b, mesh_mapper=mapper((8, 1), 1, part=[8])),
    ],
)
def test_other_spellings_have_ttnns_result(call):
    acceleration = compare(call)
    assert acceleration.taken_over + sum(acceleration.passed_on.values()) == 1


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: ttnn.from_torch(WEIGHT[:32, :32], ttnn.bfloat8_b), "small"),
        (lambda: ttnn.from_torch(WEIGHT, ttnn.bfloat16, layout=ttnn.TILE_LAYOUT), "small"),
        (lambda: ttnn.from_torch(WEIGHT, ttnn.bfloat8_b, dither=True), "does not know"),
        (lambda: ttnn.from_torch(WEIGHT, ttnn.bfloat8_b, ttnn.TILE_LAYOUT), "does not know"),
        (lambda: ttnn.from_torch(WEIGHT, ttnn.bfloat8_b, layout="tile"), "does not know"),
        (lambda: ttnn.from_torch(WEIGHT, ttnn.bfloat8_b, memory_config=tt.L1_MEMORY_CONFIG), "does not know"),
        (lambda: ttnn.from_torch(WEIGHT.as_subclass(Subclass), ttnn.bfloat8_b), "no plain tensor"),
        (lambda: ttnn.from_torch(WEIGHT.float().numpy()[::-1], ttnn.bfloat8_b), "no plain tensor"),
        (lambda: ttnn.from_torch(WEIGHT[1:].to(torch.uint8), ttnn.bfloat8_b, pad_value=-2.5), "pad_value"),
        (lambda: ttnn.from_torch(WEIGHT.double().log(), ttnn.bfloat4_b), "NaN"),
        (lambda: ttnn.from_torch(WEIGHT, ttnn.bfloat8_b, layout=ttnn.ROW_MAJOR_LAYOUT), "refuse"),
        (lambda: ttnn.from_torch(WEIGHT, ttnn.bfloat8_b, mesh_mapper=mapper((3, 2), 0, 1)), "refuse"),
    ],
)
def test_what_is_not_known_to_be_the_same_is_ttnns_own_call(call, reason):
    acceleration = compare(call)
    assert not acceleration.taken_over and [reason in why for why in acceleration.passed_on] == [True]
    assert "0 taken over, 1 passed on" in acceleration.report() and reason in acceleration.report()


def test_values_that_ttnn_wraps_around_still_wrap_and_none_is_none():
    assert not compare(lambda: ttnn.from_torch(torch.tensor([-1, 2**33])), min_elements=0).taken_over
    with tt.accelerate(min_elements=0):
        assert ttnn.from_torch(None) is None and ttnn.as_tensor(None) is None


def test_a_large_tensor_of_a_plain_dtype_is_taken_over():
    large = WEIGHT.repeat(16, 16)
    assert compare(lambda: ttnn.from_torch(large, layout=ttnn.TILE_LAYOUT)).taken_over == 1


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("dtype", [ttnn.bfloat8_b, ttnn.bfloat4_b])
def test_block_floats_for_a_device_are_packed_on_the_host_in_both(mesh, dtype, sharded):
    """The mock has no kernel compiler, so ttnn's own call would fail if it converted on the chip."""
    config = memory_config(ttnn, {"buffer": "L1", "grid": [[0, 0, 3, 0]], "orientation": "ROW_MAJOR", "nd": [32, 32]})
    for made in (None, ttnn.ReplicateTensorToMesh(mesh), ttnn.ShardTensorToMesh(mesh, 0)):
        options = {"device": mesh, "memory_config": config if sharded else None, "mesh_mapper": made}
        theirs = ttnn.from_torch(WEIGHT, dtype, **options)
        with tt.accelerate() as acceleration:
            ours = ttnn.from_torch(WEIGHT, dtype, **options)
        assert acceleration.taken_over == 1 and ours.device() is not None
        assert (ours.spec, ours.tensor_topology()) == (theirs.spec, theirs.tensor_topology())


@pytest.mark.parametrize(
    ("options", "release"),
    [
        ({"dtype": ttnn.bfloat16}, "0.81.1"),
        ({"dtype": ttnn.bfloat4_b, "enable_bfloat_opt": True}, "0.81.1"),
        ({"dtype": ttnn.bfloat4_b}, "0.99.0"),
    ],
)
def test_what_ttnn_may_convert_on_the_chip_reaches_it_untouched(mesh, monkeypatch, options, release):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: release)
    monkeypatch.setattr(converting, "is_tested_release", converting.is_tested_release.__wrapped__)
    with tt.accelerate(min_elements=0) as acceleration:
        monkeypatch.setattr(ttnn, "Tensor", lambda **arguments: arguments)
        seen = ttnn.from_torch(WEIGHT, device=mesh, **options)
    assert seen["tensor"] is WEIGHT and seen["device"] is mesh
    assert acceleration.passed_on == {"ttnn may convert it on the chip": 1}


def test_a_mesh_of_several_hosts_is_left_to_ttnn(mesh, monkeypatch):
    monkeypatch.setattr(ttnn, "distributed_context_get_size", lambda: 2)
    assert compare(lambda: ttnn.from_torch(WEIGHT, ttnn.bfloat8_b)).passed_on == {"the mesh spans several hosts": 1}


def truncating(tensor, dtype=None, **options):
    if dtype == ttnn.bfloat16 and tensor.dtype == torch.float32:
        tensor = (tensor.view(torch.int32) & -65536).view(torch.float32)
    return ORIGINAL(tensor, dtype, **options)


@pytest.mark.parametrize(("later", "message"), [(truncating, "to BFLOAT16 .* otherwise"), (np.sqrt, "failed")])
def test_it_steps_aside_for_a_release_that_differs(monkeypatch, later, message):
    monkeypatch.setattr(OPERATION, "function", later)
    with pytest.warns(UserWarning, match=f"leaves every conversion to the installed ttnn.*{message}"):
        acceleration = tt.accelerate(min_elements=0)
    with acceleration:
        assert not acceleration.active and "leaves every conversion" in acceleration.report()
        with contextlib.suppress(TypeError):
            ttnn.from_torch(WEIGHT, ttnn.bfloat8_b)
    assert OPERATION.function is later and acceleration.passed_on == {"the installed ttnn differs": 1}


@pytest.mark.parametrize(
    ("spike", "dtype", "min_elements"),
    [(torch.inf, torch.float32, 0), (torch.inf, torch.float32, 4096), (torch.nan, torch.float16, 0)],
    ids=["taken over", "passed on as small", "passed on for its NaN"],
)
def test_a_loss_gives_ttnns_bytes_and_a_warning_that_names_the_file(tmp_path, spike, dtype, min_elements):
    weight = torch.ones(32, 32, dtype=dtype).fill_diagonal_(spike)
    options = {"dtype": ttnn.bfloat8_b, "layout": ttnn.TILE_LAYOUT}
    theirs = ttnn.to_torch(ttnn.from_torch(weight, **options))
    with tt.accelerate(min_elements=min_elements):
        with pytest.warns(tt.PrecisionWarning, match="cached_dtype_BFLOAT8_B.*NaN or infinity"):
            cached = ttnn.as_tensor(weight, cache_file_name=str(tmp_path / "cached"), **options)
        with pytest.warns(tt.PrecisionWarning, match="NaN or infinity"):
            plain = ttnn.from_torch(weight, **options)
        with pytest.warns(tt.PrecisionWarning, match=r"dumped\.tensorbin"):
            ttnn.dump_tensor(str(tmp_path / "dumped.tensorbin"), plain)
        with pytest.raises(tt.ConversionError):  # our own calls stay careful
            tt.from_torch(weight, tt.bfloat8_b)
    for tensor in (cached, plain):
        assert torch.equal(ttnn.to_torch(tensor).view(torch.int32), theirs.view(torch.int32))


def test_a_small_float64_that_ttnn_makes_infinite_gets_a_warning():
    with tt.accelerate(), pytest.warns(tt.PrecisionWarning, match="become infinite"):
        ttnn.from_torch(torch.tensor([1e300], dtype=torch.float64), ttnn.float32)
