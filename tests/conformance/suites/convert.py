"""from_torch: the stored bytes, padding included, and the values that to_torch gives back."""

from conformance.suites.builders import values
from conformance.suites.readings import (
    BLOCK_FLOATS,
    FLOATS,
    INTEGERS,
    describe,
    random_layout,
    random_shape,
    stored_bytes,
)

KEEP_REFUSALS = False
TILES = [[h, w] for h in (1, 2, 4, 8, 16, 32) for w in (16, 32)]
NATIVE = {"uint8": "UINT8", "int8": "INT8", "int32": "INT32", "uint16": "UINT16", "uint32": "UINT32"}


def cases(rng):
    def case(source, kind, dtype, **more):
        layout = random_layout(rng, dtype)
        base = {"shape": random_shape(rng), "source": source, "kind": kind, "dtype": dtype, "layout": layout}
        return {**base, "seed": rng.getrandbits(31), **more}

    def floats(dtypes=FLOATS, **more):
        kind = rng.choice(["weights", "wide", "ties", "special"])
        return case(rng.choice(["float32", "bfloat16"]), kind, rng.choice(dtypes), **more)

    for _ in range(500):
        yield floats()
    for _ in range(250):
        tile = rng.choice(TILES)
        yield floats(layout="TILE", tile=tile, transpose_tile=tile[0] >= 16 and rng.random() < 0.5)
    for _ in range(80):
        yield floats(layout="TILE", pad_value=rng.choice([1.0, -2.5, 1000.0, 0.125]))
    for _ in range(80):
        yield floats(view=rng.choice(["transposed", "strided"]), shape=random_shape(rng, (2, 3, 4)))
    for _ in range(40):
        yield floats(BLOCK_FLOATS, col_tilize=True, shape=random_shape(rng, (2, 3, 4)))
    for _ in range(40):
        yield floats(shape=rng.choice([[], [0], [0, 32], [5, 0], [2, 0, 7], [1], [1, 1, 1, 1, 1, 3]]))
    for _ in range(60):
        yield case(rng.choice(["float16", "float64"]), "weights", rng.choice(FLOATS))
    for _ in range(30):
        yield case("float32", rng.choice(["weights", "ties", "special"]), "FP8_E4M3", layout="ROW_MAJOR")
    for _ in range(100):
        source = rng.choice(list(NATIVE))
        yield case(source, "bits", NATIVE[source])
    for _ in range(200):
        source = rng.choice(["float32", "bfloat16", "int64", "int32", "int16", "uint8", "bool"])
        yield case(source, "small", rng.choice(FLOATS + INTEGERS + [None]))


def observe(tt, case):
    source = values(case["shape"], case["source"], case["kind"], case["seed"])
    if case.get("view") == "transposed":
        source = source.transpose(-1, -2)
    elif case.get("view") == "strided":
        source = source[..., ::2]
    options = {key: case[key] for key in ("pad_value", "col_tilize") if key in case}
    if "tile" in case:
        options["tile"] = tt.Tile(case["tile"], case["transpose_tile"])
    dtype = case["dtype"] and getattr(tt.DataType, case["dtype"])
    tensor = tt.from_torch(source, dtype, layout=getattr(tt.Layout, case["layout"]), **options)
    if case["dtype"] == "FP8_E4M3":  # ttnn cannot read these back
        return stored_bytes(tt, tensor)
    return describe(tt, tensor)
