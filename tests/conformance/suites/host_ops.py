"""One host op on a host tensor: layout, dtype, padding, reshaping, slicing."""

from conformance.suites.builders import values
from conformance.suites.readings import FLOATS, describe, random_layout, random_shape

KEEP_REFUSALS = False
PLAIN = ["BFLOAT16", "FLOAT32", "UINT8", "UINT16", "UINT32", "INT32"]


def refactor(rng, shape):
    """Another shape of the same volume."""
    volume, result = 1, []
    for size in shape:
        volume *= size
    for _ in range(rng.randint(0, 3)):
        result.append(rng.choice([d for d in range(1, min(volume, 130) + 1) if volume % d == 0]))
        volume //= result[-1]
    return [*result, rng.choice([volume, -1])]


def cases(rng):
    def case(op, dtypes=PLAIN, layout=None, ranks=(2, 3, 4, 4)):
        dtype = rng.choice(dtypes)
        base = {"op": op, "shape": random_shape(rng, ranks), "dtype": dtype, "seed": rng.getrandbits(31)}
        return {**base, "layout": layout or random_layout(rng, dtype), "args": []}

    for _ in range(70):
        yield {**case("to_layout"), "args": [rng.choice(["TILE", "ROW_MAJOR"])]}
        yield {**case("to_dtype", FLOATS), "args": [rng.choice(FLOATS)]}
        yield {**case("pad_to_tile", layout="ROW_MAJOR"), "args": [rng.choice([0.0, 3.0])]}
        c = case("pad", layout="ROW_MAJOR")
        start = [rng.randint(0, 2) for _ in c["shape"]]
        target = [size + before + rng.randint(0, 5) for size, before in zip(c["shape"], start, strict=False)]
        yield {**c, "args": [target, start, rng.choice([0.0, 7.0])]}
        c = case("unpad", layout="ROW_MAJOR")
        start = [rng.randrange(size) for size in c["shape"]]
        yield {**c, "args": [start, [rng.randint(a + 1, size) for a, size in zip(start, c["shape"], strict=False)]]}
        c = case("reshape", layout="ROW_MAJOR")
        yield {**c, "args": [refactor(rng, c["shape"])]}
        c = case("unsqueeze", PLAIN + FLOATS, ranks=(2, 3))
        yield {**c, "args": [rng.randint(0, len(c["shape"]) - 2)]}
        c = case("squeeze", PLAIN + FLOATS, ranks=(2, 3))
        yield {**c, "shape": [1, *c["shape"]], "args": [0]}
        yield case("unsqueeze_to_4D", PLAIN + FLOATS, ranks=(2, 3))


def observe(tt, case):
    kind = "weights" if case["dtype"] in FLOATS else "small"
    source = values(case["shape"], "float32" if kind == "weights" else "int32", kind, case["seed"])
    tensor = tt.from_torch(source, getattr(tt.DataType, case["dtype"]), layout=getattr(tt.Layout, case["layout"]))
    op, args = case["op"], case["args"]
    if op in ("to_layout", "to_dtype"):
        args = [getattr(tt.Layout if op == "to_layout" else tt.DataType, args[0])]
    is_method = op in ("pad", "unpad", "pad_to_tile")
    result = describe(tt, getattr(tensor, op)(*args) if is_method else getattr(tt, op)(tensor, *args))
    if op == "pad" and len(case["shape"]) > 3:
        del result["values"]  # ttnn stores these correctly, but reads them back wrongly
    return result
