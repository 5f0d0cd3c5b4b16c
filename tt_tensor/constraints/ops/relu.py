"""relu takes every dtype, layout and sharding."""

from tt_tensor.api import StorageType
from tt_tensor.constraints.ops.common import LAST_ROW_IN_DOUBT, doubt_odd_formats, elementwise_output, unchecked
from tt_tensor.constraints.registry import Case, Op
from tt_tensor.spec import TensorSpec


class Relu(Op):
    name = "relu"
    operands = ("input",)
    storage = (StorageType.DEVICE,)

    def check_formats(self, case: Case) -> None:
        doubt_odd_formats(self, case, ranks=range(1, 6))
        if case.board in LAST_ROW_IN_DOUBT:
            unchecked(case, f"relu on {case.board}, where it always uses the last row of cores; ask about n150")

    def check_memory(self, case: Case) -> TensorSpec | None:
        (spec,), output = case.inputs, case.output_memory_config
        sharded = spec.memory_config.is_sharded() or (output and output.is_sharded())
        if sharded and len(spec.padded_shape) < 2:
            unchecked(case, "shards of a row-major tensor of rank 1, some of which ttnn refuses")
        return elementwise_output(self, case, spec.memory_config)
