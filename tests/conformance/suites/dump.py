"""dump_tensor: the whole file, header included, up to any trailer."""

import tempfile
from pathlib import Path

from conformance.suites import mesh, spec
from conformance.suites.builders import digest, memory_config, values
from conformance.suites.convert import TILES
from conformance.suites.readings import FLOATS, INTEGERS, random_layout, random_shape

KEEP_REFUSALS = False


def cases(rng):
    for _ in range(120):
        dtype = rng.choice(FLOATS + INTEGERS)
        case = {"shape": random_shape(rng), "dtype": dtype, "layout": random_layout(rng, dtype)}
        tile = {"tile": rng.choice(TILES)} if case["layout"] == "TILE" and rng.random() < 0.3 else {}
        yield {**case, **tile, "seed": rng.getrandbits(31)}
    yield from [case for case in spec.cases(rng) if "builder" not in case][:120]
    yield from [case for case in mesh.cases(rng) if "board" not in case][:80]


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
        body = without_trailer(path.read_bytes())
    return [len(body), digest(body)]


def without_trailer(data):
    return data[: int.from_bytes(data[-24:-16], "little")] if data.endswith(b"TTCACHE\n") else data
