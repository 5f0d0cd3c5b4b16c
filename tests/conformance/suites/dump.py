"""dump_tensor: the whole file, header included."""

import tempfile
from pathlib import Path

from conformance.suites import mesh
from conformance.suites.builders import digest, memory_config, values


def observe(tt, case):
    options = {"layout": getattr(tt.Layout, case["layout"])}
    if "tile" in case:
        options["tile"] = tt.Tile(case["tile"])
    if "memory" in case:
        options["memory_config"] = memory_config(tt, case["memory"])
    if "mapper" in case:
        options["mesh_mapper"], _ = mesh.mapper_and_composer(tt, None, case)
    source = values(case["shape"], "float32", "small", case["seed"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tensor.tensorbin")
        tt.dump_tensor(path, tt.from_torch(source, getattr(tt.DataType, case["dtype"]), **options))
        return [path.stat().st_size, digest(path.read_bytes())]
