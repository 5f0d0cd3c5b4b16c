"""from_torch: the stored bytes, padding included, and the values that to_torch gives back."""

from conformance.suites.builders import values
from conformance.suites.readings import (
    describe,
    stored_bytes,
)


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
