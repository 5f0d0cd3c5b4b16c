"""Lines, tables and JSON. Text from a checkpoint can hold anything, so all of it is escaped."""

import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from tt_tensor.checkpoint.messages import size_text as size_text


def say(line: str = "", *, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    click.echo(_plain(line).encode(encoding, "backslashreplace").decode(encoding), err=err)


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [headings, *([_plain(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(map(str.ljust, line, widths)).rstrip())


def say_json(result: Any) -> None:
    click.echo(json.dumps(_as_json(result), indent=2))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _plain(text: str) -> str:
    """Spell out line breaks, terminal escapes and whatever else does not print."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _as_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {name: _as_json(field) for name, field in vars(value).items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
