"""Whole checkpoints into weight caches: what `tt-tensor` does, from Python."""

from tt_tensor.checkpoint.comparing import Comparison, compare
from tt_tensor.checkpoint.converting import Conversion, convert
from tt_tensor.checkpoint.inspecting import FileInfo, ShardInfo, inspect
from tt_tensor.checkpoint.output import Output
from tt_tensor.checkpoint.planning import ChipMemory, Plan, PlannedFile, plan
from tt_tensor.checkpoint.recipes.llama import llama
from tt_tensor.checkpoint.source import Checkpoint
from tt_tensor.checkpoint.target import Target
from tt_tensor.checkpoint.verifying import Finding, Verification, verify
from tt_tensor.checkpoint.weight import Weight, apply, concatenate

__all__ = [
    "Checkpoint",
    "ChipMemory",
    "Comparison",
    "Conversion",
    "FileInfo",
    "Finding",
    "Output",
    "Plan",
    "PlannedFile",
    "ShardInfo",
    "Target",
    "Verification",
    "Weight",
    "apply",
    "compare",
    "concatenate",
    "convert",
    "inspect",
    "llama",
    "plan",
    "verify",
]
