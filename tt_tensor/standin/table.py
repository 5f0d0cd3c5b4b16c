"""What ttnn 0.81.1 holds and answers, as `tests/standin/record_table.py` recorded it."""

import json
from pathlib import Path

_TABLE = json.loads(Path(__file__).with_name("table.json").read_text(encoding="utf-8"))


def _words(lines: list[str]) -> list[str]:
    return " ".join(lines).split()


# For each module, each name's kind: "kernels", "functions", "classes", or "shared" with the top module.
MODULES: dict[str, dict[str, str]] = {
    path: {name: kind for kind, lines in kinds.items() for name in _words(lines)}
    for path, kinds in _TABLE["modules"].items()
}
# The modules that the stand-in has written afresh, and which the table leaves out.
WRITTEN_AFRESH = {
    "ttnn.dot_access": "tt_tensor.standin.dot_access",
    "ttnn.model_preprocessing": "tt_tensor.standin.model_preprocessing",
    "tracy": "tt_tensor.standin.tracy",
}
METHODS: dict[str, list[str]] = {kind: _words(lines) for kind, lines in _TABLE["methods"].items()}
ENUMS: dict[str, list[str]] = {name: _words(lines) for name, lines in _TABLE["enums"].items()}
CONFIGS: dict[str, list[str]] = _TABLE["configs"]
ALIASES: dict[str, str] = _TABLE["aliases"]
ANSWERS: dict[str, dict[str, str | int]] = _TABLE["boards"]
