"""Words that several commands share."""

import contextlib
from collections.abc import Iterable, Iterator

from tt_tensor.errors import Error, warn
from tt_tensor.serialization import FileAccessError


def warn_about(subject: str, warnings: Iterable[tuple[str, type[Warning]]]) -> None:
    """Give collected warnings, each once, starting with `subject`."""
    for message, category in dict.fromkeys(warnings):
        warn(f"{subject}: {message}", category)


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.{0 if unit == 'B' else 1}f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


@contextlib.contextmanager
def task_failures() -> Iterator[None]:
    """Make an `Error` of whatever else a task or its executor raises. One from the system keeps its `errno`."""
    try:
        yield
    except Error:
        raise
    except Exception as cause:
        message = f"a task failed with {type(cause).__name__}: {cause}; finished files are kept"
        if not isinstance(cause, OSError):
            raise Error(message) from cause
        error = FileAccessError(message)
        error.errno = cause.errno
        raise error from cause
