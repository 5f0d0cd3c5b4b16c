"""The built-in ops, one file each."""

from tt_tensor.constraints.op import register_op
from tt_tensor.constraints.ops.add import Add
from tt_tensor.constraints.ops.matmul import Matmul
from tt_tensor.constraints.ops.relu import Relu
from tt_tensor.constraints.ops.softmax import Softmax

for _op in (Add(), Matmul(), Relu(), Softmax()):
    register_op(_op)
