"""The JSON file in which `run` says which files a program used."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tt_tensor.arguments import naming
from tt_tensor.errors import FormatError, SpecError
from tt_tensor.serialization import write_atomically
from tt_tensor.weights.documents import is_whole, read_json_object

_VERSION_KEY = "tt_tensor_run_report"
_VERSION = 1
_KINDS: dict[str, Any] = {"files": dict, "started": int | float, "gaps": list}


class Report(NamedTuple):
    path: str
    files: list[str]
    started: float  # in seconds since 1970
    gaps: list[str]  # the reasons for which `files` may lack some


def save_report(
    path: str, files: Mapping[str, str], complete: bool, started: float, gaps: Sequence[str] = (), **details: Any
) -> None:
    """`files` has the outcome for each absolute path. `complete` says that the program ran to a normal end."""
    size = sum(os.path.getsize(file) for file in files if os.path.isfile(file))
    report = {
        _VERSION_KEY: _VERSION,
        "complete": complete,
        **details,
        "started": started,
        "gaps": list(gaps),
        "bytes": size,
        "files": dict(files),
    }
    write_atomically(path, [json.dumps(report, indent=1).encode() + b"\n"])


def earlier_bytes(path: str) -> int:
    """Make sure that a report can be saved as `path`. Return the bytes of a complete run that it tells of, or 0."""
    if not os.access(os.path.dirname(path), os.W_OK):
        raise SpecError(f"cannot save a report as {path}: its folder is missing or read-only")
    if not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path)):
        return 0
    try:
        report = _read(path)
    except FormatError:
        raise SpecError(f"{path} is no report, and would be overwritten; give --report another name") from None
    return report["bytes"] if report.get("complete") is True and is_whole(report.get("bytes")) else 0


def read_report(path: str) -> Report:
    """Return what a run used, if it ran to its end."""
    with naming(path):
        report = _read(path)
        if report.get("complete") is not True:
            raise FormatError("its run failed, and so may not have reached every file that it needs; run it again")
    return Report(path, list(report["files"]), report["started"], report["gaps"])


def _read(path: str) -> dict[str, Any]:
    report = read_json_object(path)
    has_fields = all(isinstance(report.get(name), kind) for name, kind in _KINDS.items())
    if report.get(_VERSION_KEY) != _VERSION or not has_fields:
        raise FormatError("it is no report of this tt_tensor's; make one with `tt-tensor run --report FILE`")
    return report
