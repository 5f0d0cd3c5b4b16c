"""Whole checkpoints into weight caches: what `tt-tensor` does, from Python."""

import typing as _typing

import lazy_loader as _lazy_loader

from tt_tensor.checkpoint.commands.converting import Conversion, convert
from tt_tensor.checkpoint.output import Output
from tt_tensor.checkpoint.recipes.llama import llama
from tt_tensor.checkpoint.source import Checkpoint
from tt_tensor.checkpoint.target import Target
from tt_tensor.checkpoint.weight import Weight, apply, concatenate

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
    from tt_tensor.checkpoint.commands.comparing import Comparison, compare
    from tt_tensor.checkpoint.commands.diffing import Differences, FileDifference, diff
    from tt_tensor.checkpoint.commands.inspecting import FileInfo, ShardInfo, inspect
    from tt_tensor.checkpoint.commands.planning import ChipMemory, Plan, PlannedFile, plan
    from tt_tensor.checkpoint.commands.pruning import Pruning, UnusedFile, prune
    from tt_tensor.checkpoint.commands.verifying import Finding, Verification, verify
else:
    # Start-up is a large share of a conversion, so what only the other commands need loads on first use.
    __getattr__, _, _ = _lazy_loader.attach(
        __name__,
        submod_attrs={
            "commands.comparing": ["Comparison", "compare"],
            "commands.diffing": ["Differences", "FileDifference", "diff"],
            "commands.inspecting": ["FileInfo", "ShardInfo", "inspect"],
            "commands.planning": ["ChipMemory", "Plan", "PlannedFile", "plan"],
            "commands.pruning": ["Pruning", "UnusedFile", "prune"],
            "commands.verifying": ["Finding", "Verification", "verify"],
        },
    )

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
