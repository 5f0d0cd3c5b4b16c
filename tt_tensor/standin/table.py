"""What ttnn 0.81.1 holds and answers, as `tests/standin/record_table.py` recorded it."""

import json
from importlib import resources

_TABLE = json.loads(resources.files("tt_tensor.standin").joinpath("table.json").read_text(encoding="utf-8"))


def _words(lines: list[str]) -> list[str]:
    return " ".join(lines).split()


# For each module, each name's kind: "kernels", "functions", "classes", or "shared" with the top module.
MODULES: dict[str, dict[str, str]] = {
    path: {name: kind for kind, lines in kinds.items() for name in _words(lines)}
    for path, kinds in _TABLE["modules"].items()
}
METHODS: dict[str, list[str]] = {kind: _words(lines) for kind, lines in _TABLE["methods"].items()}
ENUMS: dict[str, list[str]] = {name: _words(lines) for name, lines in _TABLE["enums"].items()}
CONFIGS: dict[str, list[str]] = _TABLE["configs"]
ALIASES: dict[str, str] = _TABLE["aliases"]
ANSWERS: dict[str, dict[str, str | int]] = _TABLE["boards"]
