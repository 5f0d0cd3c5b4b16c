import itertools
import subprocess
import sys
from pathlib import Path

import pytest

import tt_tensor as tt
from tt_tensor.constraints import Op, check, legal_specs, register_op
from tt_tensor.constraints import registry as op_module

INTERLEAVED, HEIGHT, WIDTH, BLOCK, _ = tt.TensorMemoryLayout
L1 = tt.BufferType.L1


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("relu", [[100, 256]]),
        ("softmax", [[2, 64, 10]]),
        ("add", [[64, 96], [64, 96]]),
        ("add", [[64, 256], [256]]),
        ("matmul", [[100, 784], [784, 256]]),
        ("matmul", [[2, 64, 64], [2, 64, 64]]),
    ],
)
def test_results_pass_check_differ_and_reserve_what_the_device_does(op, shapes):
    found = list(legal_specs(op, shapes, dtype=tt.bfloat16, layout=tt.TILE_LAYOUT))
    assert len({(call.inputs, call.output) for call in found}) == len(found) > 10
    device = tt.open_mesh_device(tt.MeshShape(1, 1))
    try:
        for call in found[:: len(found) // 10]:
            assert (
                check(op, call.inputs, call.output_memory_config, program_config=call.program_config).output
                == call.output
            )
            tensors = [tt.allocate_tensor_on_device(spec, device) for spec in (*call.inputs, call.output)]
            assert tt.get_memory_view(device, L1).total_bytes_allocated_per_bank == call.l1_bytes_per_core
            for tensor in tensors:
                tt.deallocate(tensor)
    finally:
        tt.close_mesh_device(device)


def test_softmax_is_offered_its_dtypes_and_every_sharding():
    specs = [call.inputs[0] for call in legal_specs("softmax", [[64, 64]])]
    assert {spec.dtype for spec in specs} == {tt.bfloat16, tt.float32, tt.bfloat8_b}
    assert {spec.layout for spec in specs} == {tt.TILE_LAYOUT}
    assert {spec.memory_config.memory_layout for spec in specs} == {INTERLEAVED, HEIGHT, WIDTH, BLOCK}


def test_matmul_gets_each_flavour():
    configs = [call.program_config for call in legal_specs("matmul", [[128, 128]] * 2, dtype=tt.bfloat16)]
    flavours = {(getattr(each, "transpose_mcast", None), getattr(each, "mcast_in0", None)) for each in configs}
    assert flavours == {(False, None), (True, None), (None, False), (None, True)}


def test_the_caller_fixes_choices():
    grid, by_columns = tt.CoreGrid(x=4, y=2), tt.ShardOrientation.COL_MAJOR
    fixed = {"buffer_type": L1, "memory_layout": BLOCK, "orientation": by_columns, "grid": grid}
    found = list(
        legal_specs("add", [[256, 256]] * 2, dtype=[tt.float32, {tt.bfloat16, tt.int32, tt.bfloat4_b}], **fixed)
    )
    assert [call.inputs[1].dtype for call in found] == [tt.bfloat16, tt.bfloat4_b]
    wanted = tt.create_sharded_memory_config([256, 256], grid, tt.ShardStrategy.BLOCK, by_columns)
    assert {spec.memory_config for call in found for spec in (*call.inputs, call.output)} == {wanted}

    product = next(legal_specs("matmul", [[256, 256]] * 2, **fixed))
    assert [spec.memory_config for spec in product.inputs] == [wanted, tt.L1_MEMORY_CONFIG]
    assert product.output.memory_config.memory_layout is BLOCK
    assert not list(legal_specs("relu", [[32, 32]], storage=tt.StorageType.HOST))
    assert (
        next(legal_specs("relu", [[32, 32]], output_memory_config=tt.L1_MEMORY_CONFIG)).output.memory_config
        == tt.L1_MEMORY_CONFIG
    )


def test_what_cannot_fit_l1_is_left_out():
    found = list(legal_specs("relu", [[4096, 4096]], dtype=tt.bfloat16, layout=tt.TILE_LAYOUT, buffer_type=L1))
    cores = {
        call.output.memory_config.shard_spec.num_cores() for call in found if call.output.memory_config.is_sharded()
    }
    assert min(cores) == 56  # Two tensors of 32 MiB need 49 cores, but 7x7 cuts the 128x128 tiles unevenly.
    assert not list(legal_specs("relu", [[8192, 8192]], dtype=tt.bfloat16, buffer_type=L1))


@pytest.mark.parametrize(
    ("op", "shapes", "options", "reason"),
    [
        ("relu", [[32, 32]], {"board": "t3k"}, "relu on t3k"),
        ("relu", [[32, 32]], {"buffer_type": tt.BufferType.L1_SMALL}, "L1_SMALL"),
        ("relu", [[32, 32]], {"output_memory_config": tt.L1_HEIGHT_SHARDED_MEMORY_CONFIG}, "no shard spec"),
        ("add", [[32, 64], [64]], {"memory_layout": WIDTH}, "broadcasting a sharded operand"),
        ("matmul", [[32, 32]] * 2, {"buffer_type": tt.BufferType.DRAM, "memory_layout": WIDTH}, "shards in DRAM"),
    ],
)
def test_a_search_that_the_rules_do_not_cover_warns(op, shapes, options, reason):
    with pytest.warns(UserWarning, match=f"^legal_specs: .*do not cover .*{reason}"):
        assert not list(legal_specs(op, shapes, dtype=tt.bfloat16, **options))


def test_a_matmul_keeps_off_the_last_row_of_an_n300():
    calls = legal_specs("matmul", [[256, 32], [32, 32]], board="n300", dtype=tt.bfloat16, memory_layout=BLOCK)
    assert max(call.program_config.compute_with_storage_grid_size.y for call in calls) == 4


def test_a_grid_beyond_the_chip_is_left_out():
    assert not list(legal_specs("relu", [[32, 32]], grid=tt.CoreGrid(x=9, y=8)))


def test_a_set_of_one_means_the_same_as_its_member():
    def search(**fixed):
        return list(legal_specs("matmul", [[32, 32]] * 2, dtype=tt.bfloat16, **fixed))

    assert search(memory_layout={INTERLEAVED}, storage={tt.StorageType.DEVICE}) == search(memory_layout=INTERLEAVED)


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "bf16"},
        {"dtype": [tt.bfloat16] * 2},
        {"layout": set()},
        {"grid": 4},
        {"storage": 1},
        {"board": None},
        {"memory_layout": tt.TensorMemoryLayout.ND_SHARDED},
    ],
)
def test_bad_choices_are_refused_before_any_iteration(options):
    with pytest.raises(tt.Error):
        legal_specs("relu", [[32, 32]], **options)


def test_a_user_registers_an_op_and_its_search_is_lazy(monkeypatch):
    class Pack(Op):
        name = "pack"
        storage = (tt.StorageType.HOST, tt.StorageType.DEVICE)
        judged = 0

        def check_formats(self, case):
            case.require(case.inputs[0].dtype is tt.uint8, "input must be UINT8")

        def check_memory(self, case):
            self.judged += 1
            return super().check_memory(case)

    monkeypatch.setattr(op_module, "_OPS", dict(op_module._OPS))
    register_op(pack := Pack())
    first = list(itertools.islice(legal_specs("pack", [[64, 64]]), 3))
    assert ([call.storage.name for call in first], pack.judged) == (["HOST", "HOST", "DEVICE"], 3)
    assert check("pack", [tt.default_spec([4], tt.int32)]).reasons == ("input must be UINT8",)
    for bad in (Pack(), Pack, Op()):
        with pytest.raises(tt.SpecError, match="register_op"):
            register_op(bad)


def test_the_mnist_example_caches_what_it_prints(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "mnist_layouts.py"
    printed = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True, check=True).stdout
    types = dict(line.split(": ", 1) for line in printed.splitlines() if "tensor<" in line)
    assert list(types) == ["fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"]
    for name, text in types.items():
        (file,) = tmp_path.glob(f"{name}_*.tensorbin")
        assert tt.load_tensor(file).spec == tt.mlir.parse_type(text).spec
