"""Whole checkpoints into weight caches: what `tt-tensor` does, from Python."""

import typing as _typing

import lazy_loader as _lazy_loader

from tt_tensor.checkpoint.conversion import Conversion, convert
from tt_tensor.checkpoint.recipes.llama import llama
from tt_tensor.checkpoint.target import Output, Target
from tt_tensor.weights.checkpoint import Checkpoint
from tt_tensor.weights.weight import Weight, apply, concatenate

__all__ = [
    "Checkpoint",
    "ChipMemory",
    "Comparison",
    "Conversion",
    "Differences",
    "FileDifference",
    "FileInfo",
    "Finding",
    "Output",
    "Plan",
    "PlannedFile",
    "Pruning",
    "ShardInfo",
    "Target",
    "UnusedFile",
    "Verification",
    "Weight",
    "apply",
    "compare",
    "concatenate",
    "convert",
    "diff",
    "inspect",
    "llama",
    "plan",
    "prune",
    "verify",
]

if _typing.TYPE_CHECKING:
    from tt_tensor.checkpoint.comparison import Comparison, compare
    from tt_tensor.checkpoint.difference import Differences, FileDifference, diff
    from tt_tensor.checkpoint.inspection import FileInfo, ShardInfo, inspect
    from tt_tensor.checkpoint.plans import ChipMemory, Plan, PlannedFile, plan
    from tt_tensor.checkpoint.pruning import Pruning, UnusedFile, prune
    from tt_tensor.checkpoint.verification import Finding, Verification, verify
else:
    # Start-up is a large share of a conversion, so what only the other commands need loads on first use.
    __getattr__, _, _ = _lazy_loader.attach(
        __name__,
        submod_attrs={
            "comparison": ["Comparison", "compare"],
            "difference": ["Differences", "FileDifference", "diff"],
            "inspection": ["FileInfo", "ShardInfo", "inspect"],
            "plans": ["ChipMemory", "Plan", "PlannedFile", "plan"],
            "pruning": ["Pruning", "UnusedFile", "prune"],
            "verification": ["Finding", "Verification", "verify"],
        },
    )

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
