"""Questions for `ttnn`, which the real one and the stand-in must answer alike. It knows nothing of tt_tensor.

    python probes.py OUT.json GROUP...

The recordings in answers/ come from ttnn 0.81.1: BOARD.json is the group `board` on that board's mock, and
values.json is every other group on t3k's.
"""

import enum
import hashlib
import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import ttnn

TABLE = json.loads((Path(__file__).parents[2] / "tt_tensor" / "standin" / "table.json").read_text())


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def plain(value):
    if isinstance(value, enum.Enum):
        return str(value)
    if isinstance(value, ttnn.Tensor):
        with tempfile.TemporaryDirectory() as folder:
            ttnn.dump_tensor(f"{folder}/t.tensorbin", value)
            data = Path(folder, "t.tensorbin").read_bytes()
        body = data[: int.from_bytes(data[-24:-16], "little")] if data.endswith(b"TTCACHE\n") else data
        return f"{value.storage_type()} {digest(body)}"
    if hasattr(type(value), "requires_grad"):
        return f"{value.dtype} {list(value.shape)} {digest(value.detach().float().numpy().tobytes())}"
    if isinstance(value, dict):
        return [type(value).__name__, dict(sorted((repr(key), plain(member)) for key, member in value.items()))]
    if isinstance(value, list | tuple):
        return [plain(member) for member in value]
    if isinstance(value, ttnn.MemoryConfig):
        shards = value.shard_spec
        return f"{value.memory_layout.name} {shards.orientation.name} {list(shards.shape)} {plain(shards.grid)}"
    if isinstance(value, ttnn.CoreRangeSet):
        return " ".join(f"{plain(cores.start)}-{plain(cores.end)}" for cores in value.ranges())
    if isinstance(value, ttnn.CoreCoord | ttnn.CoreGrid):
        return f"{value.x}x{value.y}"
    if type(value).__name__.endswith("Config"):
        fields = (name for name in dir(value) if name[0] != "_" and not callable(getattr(value, name)))
        return {name: plain(getattr(value, name)) for name in fields}
    return value if isinstance(value, int | float | str | None) else str(value)


def attempt(function, *args, **kwargs):
    try:
        return plain(function(*args, **kwargs))
    except (RuntimeError, TypeError, ValueError, AssertionError, AttributeError):
        return "refused"


def board():
    for name in (
        *("get_arch_name", "get_num_devices", "get_device_ids", "get_pcie_device_ids", "GetNumAvailableDevices"),
        *("GetNumPCIeDevices", "get_dram_alignment", "get_l1_alignment", "get_max_worker_l1_unreserved_size"),
        *("DispatchCoreConfig", "using_distributed_env", "GetDefaultDevice", "get_fabric_config"),
    ):
        yield name, attempt(getattr(ttnn, name))
    yield "through", [ttnn.GetPCIeDeviceID(chip) for chip in ttnn.get_device_ids()]
    yield "cluster", attempt(ttnn.cluster.get_cluster_type)
    yield "family", [ttnn.device.is_wormhole_b0(), ttnn.device.is_blackhole()]
    yield "system", list(ttnn._ttnn.multi_device.SystemMeshDescriptor().shape())
    choices = (None, *ttnn.DispatchCoreType), (None, *ttnn.DispatchCoreAxis), (None, ttnn.FabricTensixConfig.MUX)
    configs = [attempt(ttnn.DispatchCoreConfig, *choice) for choice in itertools.product(*choices)]
    yield "dispatch", [c if c == "refused" else f"{c['type']} {c['axis']}".replace("DispatchCore", "") for c in configs]
    mesh = ttnn.open_mesh_device(dispatch_core_config=ttnn.DispatchCoreConfig())
    yield "mesh", plain([list(mesh.shape), mesh.arch(), mesh.core_grid, mesh.dram_grid_size()])
    yield "bases", [ttnn.get_allocator_base_address(mesh, kind) for kind in (ttnn.BufferType.DRAM, ttnn.BufferType.L1)]
    yield "programs", mesh.num_program_cache_entries()
    ttnn.close_mesh_device(mesh)
    with ttnn.manage_device(0) as device:
        yield "ids", [mesh.id(), device.id()]


def hosts():
    import tracy

    with ttnn.create_mesh_device(ttnn.MeshShape(1, 2)) as mesh:
        view = mesh.get_view()
        yield "view", [list(view.shape()), view.num_devices(), [list(at) for at in view.get_local_mesh_coord_range()]]
        yield "local", [view.is_local(ttnn.MeshCoordinate(0, 1)), attempt(view.is_local, (0, 1))]
        for name in ("get_rank", "get_size", "world_rank", "world_size"):
            number = getattr(ttnn, f"distributed_context_{name}")()
            yield name, [repr(number), str(number), int(number), number == int(number), number == ttnn.Rank(0)]
        yield "together", [ttnn.distributed_context_barrier(), ttnn.distributed_context_allgather_int(-4)]
        yield "initialized", [ttnn.init_distributed_context(), ttnn.distributed_context_is_initialized()]
    yield "signpost", tracy.signpost("start", message="text")
    yield "folder", [Path(ttnn.__file__).is_file(), [str(Path(ttnn.__file__).parent)] == list(ttnn.__path__)]


def correlation():
    import torch

    rows = [[1, 2, 4], [3, 1, 2], [0, 0, 0], [0, 0, 1e-5], [2, 2, 2], [2, 2, 2.00001], [1, np.inf, 4], [0, np.nan, 0]]
    tensors = [torch.tensor(row, dtype=torch.float32) for row in [*rows, [np.nan] * 3]]
    for expected in [*tensors, tensors[0].bfloat16()]:
        actuals = [*tensors, ttnn.from_torch(tensors[1])]
        found = [round(ttnn.pearson_correlation_coefficient(expected, actual), 5) for actual in actuals]
        yield f"{expected.dtype} {expected.tolist()}", found


def enums():
    for name in TABLE["enums"]:
        if hasattr(ttnn, name):
            members = dict(getattr(ttnn, name).__members__)
            if name in ("DataType", "Layout"):  # tt_tensor has no invalid dtype or layout
                members.pop("INVALID", None)
            yield name, " ".join(sorted(f"{key}={member.value}" for key, member in members.items()))


def configs():
    cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(1, 0), ttnn.CoreCoord(2, 3))])
    samples = {"CoreCoord": (7, 5), "CoreRangeSet": cores, "bool": True, "float": 0.5, "Sequence[int]": (1, 2, 3)}
    samples |= {"UnaryWithParam": (ttnn.UnaryOpType.GELU, True), "SliceTypeEnum": ttnn.Conv2dDRAMSliceWidth}
    samples |= {"DataType": ttnn.bfloat8_b, "Layout": ttnn.ROW_MAJOR_LAYOUT, "MathFidelity": ttnn.MathFidelity.HiFi2}
    samples |= {"TensorMemoryLayout": ttnn.TensorMemoryLayout.WIDTH_SHARDED, "PaddingMode": ttnn.PaddingMode.Zeros}
    samples |= {"ThrottleLevel": ttnn.ThrottleLevel.LEVEL_2}
    for name, fields in TABLE["configs"].items():
        if hasattr(ttnn, name) and name != "FabricRouterConfig":
            kind, words = getattr(ttnn, name), [field.replace(":", "").split() for field in fields]
            given = {field[0]: samples.get(field[1], 2 + index) for index, field in enumerate(words)}
            needed = {field[0]: given[field[0]] for field in words if "=" not in field}
            yield name, [attempt(kind, **chosen) for chosen in ({}, needed, given, {**needed, "no_such_field": 1})]
            if name.startswith("Matmul"):
                yield f"{name} as JSON", [kind(**chosen).to_json() for chosen in (needed, given)]
    initialize, arch = ttnn.init_device_compute_kernel_config, ttnn.Arch.BLACKHOLE
    yield "initialized", [attempt(initialize, arch), attempt(initialize, arch, fp32_dest_acc_en=True)]
    yield "taken over", attempt(initialize, arch, ttnn.types.BlackholeComputeKernelConfig(), packer_l1_acc=True)
    yield "norms", plain([ttnn.layernorm_default_compute_config(arch), ttnn.rmsnorm_default_compute_config(arch)])
    yield "slices", plain([ttnn.Conv2dL1FullSliceConfig, ttnn.Conv2dSliceConfig(slice_type=ttnn.Conv2dDRAMSliceHeight)])
    yield "text for an activation", attempt(ttnn.Conv2dConfig, activation="relu")
    yield "parameters", ttnn.UnaryWithParam(ttnn.UnaryOpType.SOFTPLUS, 0.1, 20).params


def pages():
    with ttnn.manage_device(0) as device:
        shards = ttnn.create_sharded_memory_config([64, 32], ttnn.CoreGrid(x=1, y=2), ttnn.ShardStrategy.HEIGHT)
        tiles = ttnn.Shape([64, 32]), ttnn.bfloat16, ttnn.TILE_LAYOUT, device
        held = [
            ttnn.allocate_tensor_on_device(*tiles, where)
            for where in (ttnn.DRAM_MEMORY_CONFIG, ttnn.L1_MEMORY_CONFIG, shards)
        ]
        found = ttnn._ttnn.reports.get_buffer_pages(device)
        yield "in L1", sorted([p.address, p.page_index, p.page_address, p.page_size] for p in found)
        held.clear()


def shapes():
    yield "rounding", [[ttnn.core.divup(a, 32), ttnn.core.roundup(a, 32)] for a in (0, 1, 32, 33)]
    yield "tiles", list(ttnn._ttnn.device.pad_to_tile_shape([2, 3, 33, 5]))
    sizes = itertools.product((7, 224), (1, 3), (1, 2), (0, 3), (1, 2))
    yield "convolution", [ttnn.get_conv_output_dim(*each) for each in sizes]
    yield "dtypes", [str(ttnn.ttnn_dtype_to_torch_dtype(d)) for d in (ttnn.bfloat4_b, ttnn.uint16, ttnn.bfloat16)]
    grids = ttnn.CoreGrid(x=8, y=7), ttnn.CoreGrid(x=3, y=2), (ttnn.CoreGrid(x=8, y=2), ttnn.CoreGrid(x=3, y=1))
    strategies = *ttnn.ShardStrategy, ttnn.TensorMemoryLayout.BLOCK_SHARDED, ttnn.TensorMemoryLayout.INTERLEAVED
    for shape in ([2, 1, 100, 64], [3136, 96], [33, 7]):
        cases = itertools.product([shape], grids, strategies, ttnn.ShardOrientation, (False, True), (False, True))
        found = [attempt(ttnn.create_sharded_memory_config_, *case) for case in cases]
        yield f"shards of {shape}", [found.count("refused"), digest(json.dumps(found).encode())]


def group_norm():
    import torch

    mesh = ttnn.open_mesh_device(ttnn.MeshShape(2, 4))
    for channels, groups, cores in [(320, 32, 8), (128, 32, 4), (960, 32, 1), (2560, 32, 8), (96, 4, 2), (480, 6, 3)]:
        masks = ttnn.create_group_norm_input_mask, ttnn.create_group_norm_input_negative_mask
        yield (
            f"masks {channels}",
            [attempt(m, channels, groups, cores, d) for m in masks for d in (ttnn.bfloat16, ttnn.bfloat8_b)],
        )
        weight = (torch.arange(2.0 * channels) % 199).bfloat16()
        yield f"weight {channels}", attempt(ttnn.create_group_norm_weight_bias_rm, weight[:channels], channels, cores)
        for axis, values in ((None, weight[:channels]), (0, [weight, -weight])):
            placed, _ = ttnn.dram_group_norm_params_from_torch(values, channels, groups, mesh, axis)
            first = placed if axis is None else placed[1]
            yield (
                f"placed {channels} {axis}",
                [list(first.shape), str(first.tensor_topology().placements()), first.buffer_address()],
            )
            del placed, first, _
        for rows, by_height, row_major in itertools.product((64, 1000, 8192), (False, True), (False, True)):
            options = {
                "num_channels": channels,
                "num_groups": groups,
                "input_nhw": rows,
                "is_height_sharded": by_height,
            }
            choose = ttnn.determine_expected_group_norm_sharded_config_and_grid_size
            yield (
                f"shards {channels} {rows} {by_height} {row_major}",
                attempt(choose, device=mesh, is_row_major=row_major, **options),
            )
    grids = itertools.product((3, 7, 8), (96, 320, 768, 1280), (4, 6, 32))
    columns = ttnn.operations.normalization.dram_group_norm_virtual_columns
    yield "columns", [attempt(columns, ttnn.CoreGrid(x=x, y=8), *rest) for x, *rest in grids]
    ttnn.close_mesh_device(mesh)


def make_model():
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
            self.up, self.groups = nn.ConvTranspose2d(8, 8, 2, 2, bias=False), nn.GroupNorm(2, 8)
            self.blocks = nn.ModuleList(
                [nn.Sequential(nn.Linear(8, 8, bias=b), nn.LayerNorm(8)) for b in (True, False)]
            )
            self.table, self.scale = nn.Embedding(5, 8), nn.Parameter(torch.ones(1, 8))

        def forward(self, image):
            x = self.groups(self.up(self.stem(image))).mean((2, 3))
            for block in self.blocks:
                x = block(x)
            return x * self.scale

    model, draw = Model(), np.random.RandomState(0)
    for value in [*model.parameters(), model.stem[1].running_mean, model.stem[1].running_var]:
        value.data = torch.from_numpy(draw.uniform(0.25, 2, value.shape).astype("float32"))
    return model


def preprocessing():
    import torch
    from ttnn import model_preprocessing as steps
    from ttnn.dot_access import make_dot_access_dict

    names = []

    def custom(model, name, convert_to_ttnn):
        names.append(name)
        if isinstance(model, torch.nn.Sequential) and isinstance(model[0], torch.nn.Conv2d):
            weight, bias = steps.fold_batch_norm2d_into_conv2d(model[0], model[1])
            return {
                "folded": {
                    "weight": ttnn.from_torch(weight, dtype=ttnn.bfloat16),
                    "bias": ttnn.from_torch(bias, dtype=ttnn.bfloat16),
                }
            }
        return {}

    def convert(**options):
        return steps.preprocess_model_parameters(initialize_model=make_model, **options)

    yield "default", plain(convert())
    yield "printed", repr(convert().blocks)
    yield "in torch", plain(convert(convert_to_ttnn=lambda model, name: name == "table"))
    for prefix in ("", "outer"):
        yield f"custom {prefix}", [plain(convert(custom_preprocessor=custom, prefix=prefix)), names[:]]
    yield "bad custom", attempt(convert, custom_preprocessor=lambda model, name, other: {})
    with ttnn.manage_device(0) as device:
        moved = convert(device=device)
        yield "addresses", [t.buffer_address() for t in (moved.scale, moved.stem[0].bias, moved.blocks[1][0].weight)]
    with (
        tempfile.TemporaryDirectory() as folder,
        ttnn.manage_config("enable_model_cache", True),
        ttnn.manage_config("model_cache_path", Path(folder)),
    ):
        convert(model_name="a/b", version="1", convert_to_ttnn=lambda model, name: name != "up")
        yield "cache", sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))
        yield "cached", plain(steps.preprocess_model_parameters(model_name="a/b", version="1"))
        yield "other version", attempt(steps.preprocess_model_parameters, model_name="a/b", version="2")
    steps.visualize = lambda *args, **kwargs: None  # the real one would draw the model, with Graphviz
    found = steps.infer_ttnn_module_args(
        model=make_model().eval(), run_model=lambda model: model(torch.ones(2, 3, 16, 24)), device=None
    )
    yield "module args", plain(found)
    yield (
        "dots",
        plain(make_dot_access_dict({"a": {"b": 1}, "c": steps.ModuleArgs(d={})}, ignore_types=steps.ModuleArgs)),
    )


if __name__ == "__main__":
    found = {f"{group}: {key}": value for group in sys.argv[2:] for key, value in globals()[group]()}
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in found.items())
    Path(sys.argv[1]).write_text(f"{{\n{lines}\n}}\n")
