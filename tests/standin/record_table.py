"""Writes the stand-in's table. Run it with the real ttnn, which must find a board or a mock of one.

python record_table.py names TABLE          ttnn's modules, enums and configs
python record_table.py BOARD TABLE          what ttnn answers about the board that it finds
"""

import enum
import inspect
import json
import re
import sys
import textwrap
import types
from pathlib import Path

import ttnn

PYTHON_MODULES = re.compile(
    r"ttnn(\.(_ttnn|experimental|transformer|kv_cache|operations|distributed)(\..*)?"
    r"|\.(cluster|core|decorators|device|graph|profiler|reflection|torch_tracer|tracer|types))?"
)
CONFIGS = re.compile(r"\w*(Program|ComputeKernel|Conv[23]d|Slice|MinimalMatmul|Parallel|FabricRouter)Config")


def modules(module=ttnn, path="ttnn"):
    yield path, module
    for name, member in sorted(vars(module).items()):
        inner = f"{path}.{name}"
        if inner == "ttnn.distributed":  # a star import hides this package behind a module of its own
            member = sys.modules[inner]
        if isinstance(member, types.ModuleType) and PYTHON_MODULES.fullmatch(inner) and "golden" not in name:
            own = member.__name__.replace("._experimental", ".experimental") == inner or (path, member.__name__) == (
                "ttnn.operations",
                name,
            )
            if (
                (own or inner == "ttnn.cluster")
                and member is not module
                and name not in sys.stdlib_module_names - {"types", "copy"}
            ):
                yield from modules(member, inner)


def kind_of(path, name, member):
    origin = getattr(member, "__module__", None) or ""
    if type(member).__name__ in ("FastOperation", "Operation"):
        return "kernels" if path == "ttnn" or member is not getattr(ttnn, name, None) else "shared"
    if not (origin.startswith("ttnn") or origin == path.rpartition(".")[2]) or hasattr(member, "__ttnn_operation__"):
        return None
    if path != "ttnn" and member is getattr(ttnn, name, None):
        return "shared"
    if isinstance(member, type):
        return "classes"
    return "functions" if inspect.isfunction(member) or type(member).__name__ == "nb_func" else None


def plain(value):
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, ttnn.CoreCoord):
        return [value.x, value.y]
    if isinstance(value, ttnn.CoreRangeSet):
        assert value.num_cores() == 0
        return []
    return value


def fields_of(config):
    """Each keyword of the fullest constructor as "name: type", followed by " = default" if it has one."""
    signature, _, defaults = max(config.__init__.__nb_signature__, key=lambda form: len(form[0]))
    fields = {}
    for name, kind, default in re.findall(r"(\w+): ([^,=)]+?)(?: = \\=?(\d+))?[,)]", signature):
        kind = re.sub(r"(\w+\.)+", "", kind)
        fields[name] = f"{name}: {kind}" + (f" = {json.dumps(plain(defaults[int(default)]))}" if default else "")
    if not fields:
        attributes = [name for name, member in vars(config).items() if isinstance(member, property)]
        values = {name: getattr(config(), name) for name in attributes}
        assert all(value is None for value in values.values())
        return [f"{name}: int | None = null" for name in values]
    return list(fields.values())


def names():
    table = {"aliases": {}, "configs": {}, "enums": {}, "modules": {}}
    classes = {"SliceTypeEnum": ttnn.Conv2dSliceConfig.SliceTypeEnum}
    for path, module in modules():
        kinds = {}
        for name, member in sorted(vars(module).items()):
            if not name.startswith("_") and (kind := kind_of(path, name, member)):
                kinds.setdefault(kind, []).append(name)
                if isinstance(member, type):
                    classes.setdefault(name, member)
        table["modules"][path] = {kind: textwrap.wrap(" ".join(found), 110) for kind, found in kinds.items()}
    for name, member in classes.items():
        is_config = CONFIGS.fullmatch(member.__name__) and hasattr(member.__init__, "__nb_signature__")
        is_enum = issubclass(member, enum.Enum) and not issubclass(member, enum.Flag)
        if (is_config or is_enum) and classes.get(member.__name__) is member:
            if name != member.__name__:
                table["aliases"][name] = member.__name__
            elif is_config:
                table["configs"][name] = fields_of(member)
            else:
                members = " ".join(f"{key}={value.value}" for key, value in member.__members__.items())
                table["enums"][name] = textwrap.wrap(members, 110)
    table["methods"] = {
        kind.__name__: [name for name, member in vars(kind).items() if name[0] != "_" and callable(member)]
        for kind in (ttnn.MeshDevice, ttnn.Tensor)
    }
    table["methods"] = {kind: textwrap.wrap(" ".join(sorted(found)), 110) for kind, found in table["methods"].items()}
    return table


def board():
    return {
        "cluster_type": ttnn.cluster.get_cluster_type().name,
        "mesh": "x".join(map(str, ttnn._ttnn.multi_device.SystemMeshDescriptor().shape())),
        "pcie_devices": ttnn.GetNumPCIeDevices(),
        "dispatch_type": ttnn.DispatchCoreConfig().type.name,
        "dispatch_axis": ttnn.DispatchCoreConfig().axis.name,
        "unreserved_l1": ttnn.get_max_worker_l1_unreserved_size(),
    }


if __name__ == "__main__":
    what, file = sys.argv[1], Path(sys.argv[2])
    found = names() if what == "names" else board()
    table = json.loads(file.read_text()) if file.exists() else {"boards": {}}
    (table if what == "names" else table["boards"]).update(found if what == "names" else {what: found})
    file.write_text(json.dumps(table, indent=1) + "\n")
