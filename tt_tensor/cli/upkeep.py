"""The results of `diff` and `prune`, for people."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tt_tensor.cli.printing import counted, say, say_table, size_text

if TYPE_CHECKING:
    from tt_tensor.checkpoint import Differences, Pruning


def show_differences(result: Differences) -> None:
    for side, paths in (("first", result.only_in_first), ("second", result.only_in_second)):
        for path in paths:
            say(f"only in the {side}: {path}")
    for file in result.different:
        only_rank = list(file.differs) == ["rank"] and file.changed_values == 0
        say(f"{'only the rank differs' if only_rank else 'different'}: {file.first} and {file.second}")
        for kind, details in file.differs.items():
            say(f"  {kind}: {details}")
        if not (only_rank or file.differs.keys() & {"values", "bytes", "damaged", "unsupported"}):
            say(f"  values: {'not compared' if file.changed_values is None else 'equal'}")
    say(
        f"{counted(len(result.equal), 'file')} equal, {len(result.different)} different, "
        f"{len(result.only_in_first)} only in the first, {len(result.only_in_second)} only in the second."
    )


def show_pruning(result: Pruning) -> None:
    if result.files:
        rows = ((size_text(file.size), "leftover" if file.leftover else "unused", file.path) for file in result.files)
        say_table(("size", "why", "file"), rows)
    found = f"{counted(len(result.files), 'file')} ({size_text(result.bytes_to_win)})"
    if not result.files:
        say(f"Nothing to delete; {result.kept} kept.")
    elif result.deleted:
        say(f"Deleted {found}; {result.kept} kept.")
    else:
        say(f"Pass --delete to delete {found} and keep {result.kept}.")
    if result.unjudged:
        say(
            f"Of those kept, {result.unjudged} could not be judged. That takes a run's --report, or --source and "
            "--recipe for the very folder that holds them."
        )
