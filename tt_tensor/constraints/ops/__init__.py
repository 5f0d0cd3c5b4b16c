"""The built-in ops, one file each."""

from tt_tensor.constraints.ops.add import Add
from tt_tensor.constraints.ops.matmul import Matmul
from tt_tensor.constraints.ops.relu import Relu
from tt_tensor.constraints.ops.softmax import Softmax
from tt_tensor.constraints.registry import register_op

for _op in (Add(), Matmul(), Relu(), Softmax()):
    register_op(_op)
