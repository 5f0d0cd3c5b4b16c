"""relu takes every dtype, layout and sharding."""

from tt_tensor.api import StorageType
from tt_tensor.constraints.case import Case
from tt_tensor.constraints.op import Op
from tt_tensor.constraints.ops.common import doubt_odd_formats, elementwise_output
from tt_tensor.spec import TensorSpec


class Relu(Op):
    name = "relu"
    operands = ("input",)
    storage = (StorageType.DEVICE,)

    def check_formats(self, case: Case) -> None:
        doubt_odd_formats(self, case, ranks=range(1, 6))

    def check_memory(self, case: Case) -> TensorSpec | None:
        return elementwise_output(self, case, case.inputs[0].memory_config)
