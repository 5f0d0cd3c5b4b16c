"""softmax over the last dimension takes tiles of three float dtypes, in any sharding."""

from tt_tensor.api import StorageType
from tt_tensor.constraints.ops.common import (
    doubt_odd_formats,
    elementwise_output,
    require_dtype,
    require_tiles,
    unchecked,
)
from tt_tensor.constraints.registry import Case, Op
from tt_tensor.spec import DataType, Layout, TensorSpec


class Softmax(Op):
    name = "softmax"
    operands = ("input",)
    storage = (StorageType.DEVICE,)

    def check_formats(self, case: Case) -> None:
        (spec,) = case.inputs
        doubt_odd_formats(self, case, ranks=range(1, 5))
        if spec.layout is Layout.ROW_MAJOR and len(spec.shape) == 4:
            unchecked(case, "a row-major input of rank 4, which ttnn tilizes first")
        else:
            require_tiles(case, "input", spec)
        require_dtype(case, "input", spec, (DataType.BFLOAT16, DataType.FLOAT32, DataType.BFLOAT8_B))

    def check_memory(self, case: Case) -> TensorSpec | None:
        return elementwise_output(self, case, case.inputs[0].memory_config)
