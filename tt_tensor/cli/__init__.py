"""The `tt-tensor` command."""

from tt_tensor.cli.commands import main

__all__ = ["main"]
