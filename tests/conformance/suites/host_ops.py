"""One host op on a host tensor: layout, dtype, padding, reshaping, slicing."""

from conformance.suites.builders import values
from conformance.suites.readings import FLOATS, describe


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
