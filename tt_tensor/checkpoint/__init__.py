"""Whole checkpoints into weight caches: what `tt-tensor` does, from Python."""

import importlib as _importlib
import typing as _typing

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

if _typing.TYPE_CHECKING:
    from tt_tensor.checkpoint.commands.comparing import Comparison, compare
    from tt_tensor.checkpoint.commands.inspecting import FileInfo, ShardInfo, inspect
    from tt_tensor.checkpoint.commands.planning import ChipMemory, Plan, PlannedFile, plan
    from tt_tensor.checkpoint.commands.verifying import Finding, Verification, verify
else:
    # Start-up is a large share of a conversion, so what only the other commands need loads on first use.
    _LAZY = {
        "comparing": ("Comparison", "compare"),
        "inspecting": ("FileInfo", "ShardInfo", "inspect"),
        "planning": ("ChipMemory", "Plan", "PlannedFile", "plan"),
        "verifying": ("Finding", "Verification", "verify"),
    }

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(_importlib.import_module(f"{__name__}.commands.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
