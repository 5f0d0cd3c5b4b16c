"""Cases that need the stand-in in their own process. test_installed.py runs them."""

import copy
import functools
import importlib.metadata
import operator
import pickle
import sys
import weakref

import pytest

import tt_tensor as tt
from tt_tensor import standin
from tt_tensor.standin.table import MODULES

CORES = tt.num_cores_to_corerangeset(2, tt.CoreCoord(8, 8), True)
GIVEN = tt.MemoryConfig(tt.TensorMemoryLayout.HEIGHT_SHARDED, tt.BufferType.L1, tt.ShardSpec(CORES, [32, 32]))
HELD = tt.ones([64, 32], tt.bfloat16, tt.TILE_LAYOUT, tt.open_device(0), GIVEN).memory_config()
MADE_BEFORE = {HELD: "found"}

standin.install(board="t3k")
ttnn = importlib.import_module("ttnn")


def test_it_has_tt_tensors_names_and_they_win_over_kernels():
    own = {"open_device", "open_mesh_device", "manage_device", "create_mesh_device", "synchronize_device"}
    own |= {"MatmulMultiCoreReuseMultiCastProgramConfig", "MatmulMultiCoreReuseMultiCast1DProgramConfig"}
    assert {name for name in tt.__all__ if getattr(ttnn, name) is not getattr(tt, name)} == own


@pytest.mark.parametrize("path", [*MODULES, "ttnn.dot_access"])
def test_no_module_makes_up_a_name(path):
    module = importlib.import_module(path)
    assert not hasattr(module, "no_such_name")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module(f"{path}.no_such_name")
    for name in dir(module):
        assert not hasattr(getattr(module, name), "no_such_name"), name


def test_a_name_is_one_object_wherever_ttnn_has_it():
    assert ttnn._ttnn.multi_device.MeshDevice is ttnn.device.Device is tt.MeshDevice
    assert ttnn.types.BufferType is tt.BufferType
    assert ttnn._ttnn.operations.ccl.Topology is ttnn.Topology
    assert importlib.import_module("ttnn.distributed.distributed").ConcatMeshToTensor is tt.ConcatMeshToTensor
    assert ttnn.ttnn is ttnn
    assert ttnn.Conv1dConfig is ttnn.Conv2dConfig
    assert not hasattr(ttnn, "GrayskullComputeKernelConfig")


def test_a_kernel_can_be_stored_and_raises_when_called():
    class Layer:
        activation = ttnn.gelu

    assert copy.deepcopy(Layer.activation) is Layer().activation is ttnn.gelu
    for kernel in (Layer().activation, ttnn.experimental.all_gather_async, ttnn.transformer.concatenate_heads):
        with pytest.raises(standin.StandInError, match=rf"{kernel.__name__} is a kernel.*cases_installed.py:\d+"):
            kernel(tt.ones([2]))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "matmul", "eq", "ne", "lt", "ge"])
def test_an_operator_of_tensors_is_a_kernel(name):
    for other in (tt.ones([2]), 1):
        with pytest.raises(standin.StandInError, match="is a kernel"):
            getattr(operator, name)(tt.ones([2]), other)


def test_a_kernel_can_be_wrapped_though_its_docstring_is_unknown():
    wrapper = functools.wraps(ttnn.gelu)(lambda: 7)
    assert (wrapper(), staticmethod(ttnn.gelu).__func__) == (7, ttnn.gelu)
    with pytest.raises(standin.StandInError, match="__doc__"):
        str(wrapper.__doc__)


def test_ttnns_version_is_known_only_if_one_is_installed(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path / "empty")])
    with pytest.raises(standin.StandInError, match="ttnn's version"):
        importlib.metadata.version("ttnn")
    (tmp_path / "ttnn-0.77.0.dist-info").mkdir()
    (tmp_path / "ttnn-0.77.0.dist-info" / "METADATA").write_text("Name: ttnn\nVersion: 0.77.0\n")
    sys.path.append(str(tmp_path))
    assert importlib.metadata.version("ttnn") == "0.77.0"


def test_a_kernels_twin_in_torch_is_a_kernel_too():
    twin = ttnn.get_fallback_function(ttnn.softmax)
    with pytest.raises(standin.StandInError, match=r"twin of ttnn\.softmax"):
        twin(tt.ones([2]))


def test_tensors_still_serve_as_keys():
    tensor = tt.ones([2])
    assert tensor in weakref.WeakSet([tensor])
    assert {tensor: 1}[tensor] == 1


def test_equal_memory_configs_still_hash_alike():
    assert MADE_BEFORE[HELD] == MADE_BEFORE[GIVEN] == "found"


def test_lazy_weights_get_ttnns_hashes_for_their_file_names(tmp_path, monkeypatch):
    (tmp_path / "lazy_weight.py").write_text("def fingerprint(value): return hash(value)")
    monkeypatch.syspath_prepend(tmp_path)
    fingerprint = importlib.import_module("lazy_weight").fingerprint
    assert (fingerprint(GIVEN), fingerprint(HELD)) == (1131040890201507564, 571540668635041723)
    assert fingerprint("text") == hash("text")


def test_what_is_not_emulated_says_so():
    semaphore = ttnn.create_global_semaphore(ttnn.open_device(0), tt.CoreRangeSet([]), 0)
    for call in (
        ttnn.ProgramDescriptor,
        lambda: ttnn.get_global_semaphore_address(semaphore),
        lambda: ttnn.open_device(0).worker_core_from_logical_core(tt.CoreCoord(0, 0)),
    ):
        with pytest.raises(standin.StandInError, match="needs the real ttnn"):
            call()
    assert not isinstance(semaphore, ttnn.ProgramDescriptor | None)


def test_the_runtime_is_set_up_and_takes_no_memory():
    ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D, ttnn.FabricReliabilityMode.STRICT_INIT)
    assert ttnn.get_fabric_config() is ttnn.FabricConfig.FABRIC_1D
    with ttnn.create_mesh_device(num_command_queues=2) as mesh:
        cores = tt.num_cores_to_corerangeset(8, mesh.compute_with_storage_grid_size())
        mesh.load_sub_device_manager(mesh.create_sub_device_manager([ttnn.SubDevice([cores])], 0))
        mesh.set_sub_device_stall_group([ttnn.SubDeviceId(0)])
        mesh.enable_program_cache()
        ttnn.reset_global_semaphore_value(ttnn.create_global_semaphore(mesh, cores, 0), 1)
        ttnn.wait_for_event(0, ttnn.record_event(mesh, 1))
        ttnn.synchronize_device(mesh, sub_device_ids=[ttnn.SubDeviceId(0)])
        ttnn.SetDefaultDevice(mesh)
        assert ttnn.GetDefaultDevice() is mesh
        assert tt.get_memory_view(mesh, tt.BufferType.L1).total_bytes_allocated_per_bank == 0
    assert ttnn.GetDefaultDevice() is None


def test_the_chosen_board_is_the_default_and_dispatch_costs_cores():
    assert ttnn.open_device(device_id=0).board == ttnn.open_mesh_device().board == "t3k"
    assert ttnn.open_device(device_id=0, board="p150").arch() is ttnn.Arch.BLACKHOLE
    workers = ttnn.DispatchCoreConfig(ttnn.DispatchCoreType.WORKER)
    assert ttnn.open_device(0, dispatch_core_config=workers).core_grid == tt.CoreGrid(x=8, y=7)
    column = ttnn.DispatchCoreConfig(axis=ttnn.DispatchCoreAxis.COL)
    assert ttnn.open_mesh_device(dispatch_core_config=column, board="galaxy").core_grid == tt.CoreGrid(x=7, y=10)
    with pytest.raises(tt.DeviceError, match="does not fit t3k"):
        ttnn.open_mesh_device(tt.MeshShape(8, 4))


def test_a_config_changes_copies_and_takes_no_other_field():
    config = ttnn.Conv2dConfig(activation=ttnn.UnaryOpType.RELU)
    config.act_block_h_override = 64
    for twin in (copy.deepcopy(config), pickle.loads(pickle.dumps(config))):
        assert (twin.act_block_h_override, twin.activation.op_type) == (64, ttnn.UnaryOpType.RELU)
    with pytest.raises(AttributeError, match="did you mean 'shard_layout'"):
        config.shard_layuot = None
    with pytest.raises(tt.Error, match="act_block_w_div must be an integer"):
        config.act_block_w_div = 0.5


def test_a_matmul_config_crosses_json_and_is_checked():
    name = "MatmulMultiCoreReuseMultiCastProgramConfig"
    sizes = dict.fromkeys(("out_subblock_h", "out_subblock_w", "per_core_M", "per_core_N"), 1)
    fields = {"compute_with_storage_grid_size": (2, 2), "transpose_mcast": False, **sizes}
    inputs = [tt.TensorSpec([64, 64], tt.bfloat16, tt.TILE_LAYOUT)] * 2

    def verdict(library, **more):
        return tt.constraints.check("matmul", inputs, program_config=getattr(library, name)(**fields, **more)).verdict

    for width, expected in ((2, "accepted"), (3, "refused")):
        assert verdict(ttnn, in0_block_w=width) == verdict(tt, in0_block_w=width) == expected
    more = {"in0_block_w": 2, "fused_activation": (ttnn.UnaryOpType.GELU, 1.0)}
    assert verdict(ttnn, **more) == "unknown"
    cores = tt.num_cores_to_corerangeset(3, tt.CoreCoord(2, 2))
    text = getattr(ttnn, name)(**fields, **more, allowed_worker_cores=cores).to_json()
    back = getattr(ttnn, name).from_json(text)
    assert (back.fused_activation.params, back.allowed_worker_cores, back.to_json()) == ([1.0], cores, text)
    with pytest.raises(tt.Error, match="from_json"):
        getattr(ttnn, name).from_json("[]")


def test_old_aliases_are_tt_tensors_ops():
    filled = ttnn.moreh_full([32, 64], 2, ttnn.open_device(0))
    assert filled.layout is tt.TILE_LAYOUT
    assert (tt.to_numpy(ttnn.moreh_full_like(filled, 3)) == 3).all()
    assert list(ttnn.reshape_on_device(filled, 1, 2, 16, 64).shape) == [1, 2, 16, 64]
    for sizes in ((1, 1, 32, 64), ([1, 1, 32, 64],)):
        assert ttnn.experimental.view(filled, *sizes).buffer_address() == filled.buffer_address()
    with pytest.raises(standin.StandInError, match="is a kernel"):
        ttnn.operations.moreh.arange(0, 4)
    assert ttnn.experimental.typecast(filled, tt.float32).dtype is tt.float32


@pytest.mark.parametrize("name", ["create_group_norm_input_mask", "create_group_norm_input_negative_mask"])
def test_distribute_leaves_a_group_norm_mask_whole(name):
    with ttnn.distribute(tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=1)):
        assert list(getattr(ttnn, name)(64, 4, 1).shape) == [1, 4, 32, 32]


def test_a_checkouts_tt_lib_is_found(tmp_path, monkeypatch):
    (tmp_path / "ttnn" / "tt_lib").mkdir(parents=True)
    (tmp_path / "ttnn" / "tt_lib" / "__init__.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    assert importlib.import_module("tt_lib").VALUE == 7


def test_a_fallback_for_a_kernel_is_not_cached(tmp_path):
    with pytest.raises(standin.StandInError):
        ttnn.gelu(tt.ones([2]))
    with pytest.raises(standin.StandInError, match=r"not written.*ttnn\.gelu.*install again"):
        ttnn.as_tensor(tt.ones([2], tt.float32).to_numpy(), ttnn.bfloat16, cache_file_name=tmp_path / "fallback")
    assert not list(tmp_path.iterdir())
    standin.install(board="t3k")
    ttnn.dump_tensor(tmp_path / "next.tensorbin", tt.ones([2]))
    assert ttnn.load_tensor(tmp_path / "next.tensorbin").to_list() == [1, 1]


def test_installing_again_changes_the_board_and_another_ttnn_is_refused(monkeypatch):
    standin.install(board="p150")
    assert ttnn.get_arch_name() == "blackhole"
    standin.install(board="t3k")
    monkeypatch.setitem(sys.modules, "ttnn", tt)
    with pytest.raises(standin.StandInError, match="another ttnn is imported"):
        standin.install()
