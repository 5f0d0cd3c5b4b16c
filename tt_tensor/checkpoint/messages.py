"""Errors that say which weight or rule they are about, and what was probably meant."""

from collections.abc import Iterable

from tt_tensor.errors import warn


def warn_about(subject: str, warnings: Iterable[tuple[str, type[Warning]]]) -> None:
    """Give collected warnings, each once, starting with `subject`."""
    for message, category in dict.fromkeys(warnings):
        warn(f"{subject}: {message}", category)
