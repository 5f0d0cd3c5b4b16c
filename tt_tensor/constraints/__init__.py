"""Which specs an op takes. "Accepted" means that ttnn's validation passes, not that a kernel has run."""

from tt_tensor.constraints import elementwise, matmul  # noqa: F401 (they register the built-in ops)
from tt_tensor.constraints.registry import Case, Op, get_op, register_op, registered_ops
from tt_tensor.constraints.search import Combination, legal_specs
from tt_tensor.constraints.verdict import Result, Verdict, check

__all__ = [
    "Case",
    "Combination",
    "Op",
    "Result",
    "Verdict",
    "check",
    "get_op",
    "legal_specs",
    "register_op",
    "registered_ops",
]
