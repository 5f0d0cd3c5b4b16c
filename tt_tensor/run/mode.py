"""A mode is what `import ttnn` gives a program. It gets the run's options, and has its say in how the run ended."""

import dataclasses
import json
import os
from dataclasses import dataclass, field
from typing import Any

from tt_tensor.run.journal import Journal

VARIABLE = "TT_TENSOR_RUN"


@dataclass(frozen=True)
class Options:
    """What every process of a run knows."""

    mode: str
    board: str | None = None
    lazy: bool = False
    until_compute: bool = False
    follows_children: bool = False
    folder: str = ""  # private to the run, and deleted at its end

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(dataclasses.asdict(self))}

    @staticmethod
    def from_environment() -> "Options | None":
        text = os.environ.get(VARIABLE)
        return Options(**json.loads(text)) if text else None


@dataclass
class Ending:
    """How a run ended."""

    journal: Journal
    status: int  # the program's own, or minus the signal that killed it
    is_cut_short: bool = False
    notes: list[str] = field(default_factory=list)  # lines for the closing report
    errors: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # why the run may not have seen every file that its program needs
    details: dict[str, Any] = field(default_factory=dict)  # more fields for the saved report

    def fail(self, error: str, status: int = 1) -> None:
        """A program that failed by itself keeps its own status."""
        self.errors.append(error)
        self.status = self.status or status


class Mode:
    """The command has one instance, and each process of the program another. Events of `activity` join them."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.board = options.board or ""  # empty where it is the machine's own

    def prepare(self) -> dict[str, str]:
        """In the command: raise an `Error` if the run cannot start, and return the variables that the program needs."""
        return {}

    def install(self) -> None:
        """In each process of the program, before its first line. Anything heavy must wait until ttnn is imported."""

    def is_stuck(self, journal: Journal) -> bool:
        """In the command, now and then: whether the program waits for what cannot come, and is to be interrupted."""
        return False

    def conclude(self, ending: Ending) -> None:
        """In the command, once the program has ended."""
