"""Errors that say which weight or rule they are about, and what was probably meant."""

import contextlib
from collections.abc import Iterable, Iterator

from tt_tensor.errors import Error, warn

_LONGEST_NAME = 256  # difflib is quadratic in it


@contextlib.contextmanager
def naming(subject: str) -> Iterator[None]:
    """Start the message of any `Error` from the block with `subject`."""
    try:
        yield
    except Error as error:
        error.args = (f"{subject}: {error}",)
        raise
    except MemoryError as error:
        raise Error(f"{subject}: out of memory ({error})") from None


def warn_about(subject: str, warnings: Iterable[tuple[str, type[Warning]]]) -> None:
    """Give collected warnings, each once, starting with `subject`."""
    for message, category in dict.fromkeys(warnings):
        warn(f"{subject}: {message}", category)


def brief(value: object) -> str:
    """The repr of a value from outside, cut to fit a message."""
    try:
        text = repr(value)
    except (ValueError, RecursionError):  # too many digits, or too deep
        return f"a huge {type(value).__name__}"
    return text if len(text) <= 120 else text[:117] + "..."


def suggest(name: object, choices: Iterable[str]) -> str:
    """Point to the choice that is nearest to `name`, as the end of a sentence."""
    import difflib

    known = {choice.lower()[:_LONGEST_NAME]: choice for choice in choices}
    wanted = name.lower()[:_LONGEST_NAME] if isinstance(name, str) else ""
    few = len(known) <= 12
    nearest = difflib.get_close_matches(wanted, known, n=1, cutoff=0.5 if few else 0.3)
    guess = f"; did you mean {brief(known[nearest[0]])}?" if nearest else ""
    return guess + (f" (choose from {', '.join(known.values())})" if few and known else "")
