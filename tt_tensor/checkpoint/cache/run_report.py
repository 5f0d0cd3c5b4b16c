"""The JSON file in which `run` says which files a program used."""

import json
from collections.abc import Mapping
from typing import Any

from tt_tensor.arguments import naming
from tt_tensor.checkpoint.documents import read_json_object
from tt_tensor.errors import FormatError
from tt_tensor.serialization import write_atomically

_VERSION_KEY, _VERSION = "tt_tensor_run_report", 1


def save_report(path: str, files: Mapping[str, str], complete: bool, **details: Any) -> None:
    """`files` has the outcome for each absolute path. `complete` says that the program ran to a normal end."""
    report = {_VERSION_KEY: _VERSION, "complete": complete, **details, "files": dict(files)}
    write_atomically(path, [json.dumps(report, indent=1).encode() + b"\n"])


def files_of_report(path: str) -> list[str]:
    """Return the files that a run used, if it ran to its end."""
    with naming(path):
        report = read_json_object(path)
        if report.get(_VERSION_KEY) != _VERSION or not isinstance(report.get("files"), dict):
            raise FormatError("it is no report of this tt_tensor's; make one with `tt-tensor run --report FILE`")
        if report.get("complete") is not True:
            raise FormatError("its run failed, and so may not have reached every file that it needs; run it again")
    return list(report["files"])
