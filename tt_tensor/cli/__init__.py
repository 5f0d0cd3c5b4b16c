"""The `tt-tensor` command."""

from tt_tensor.cli.entry import main

__all__ = ["main"]
