"""The tables of docs/coming-from-ttnn.md tell the truth about which names exist."""

import functools
import re
from pathlib import Path

import pytest

import tt_tensor as tt

PAGE = Path(__file__).parents[2] / "docs" / "coming-from-ttnn.md"


def names_under(heading, column):
    section = PAGE.read_text(encoding="utf-8").split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = [line.split("|")[1:] for line in section.splitlines() if line.startswith("|")]
    return [name for row in rows for name in re.findall(r"`([\w.]+)`", row[column])]


def exists(name):
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), tt) is not None


@pytest.mark.parametrize(
    ("heading", "column", "expected"), [("Supported", 1, True), ("Different", 0, True), ("Out of scope", 0, False)]
)
def test_a_table_lists_only_names_of_its_kind(heading, column, expected):
    names = names_under(heading, column)
    assert names
    assert [name for name in names if exists(name) != expected] == []
