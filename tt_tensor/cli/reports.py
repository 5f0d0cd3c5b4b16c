"""Each command's result, for people."""

from __future__ import annotations

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from rich.filesize import decimal

from tt_tensor.checkpoint.target import mesh_text
from tt_tensor.cli.display import Progress, counted, say, say_table, share_done

if TYPE_CHECKING:
    from tt_tensor.checkpoint import (
        Comparison,
        Conversion,
        Differences,
        FileDifference,
        FileInfo,
        Plan,
        Pruning,
        Verification,
    )
    from tt_tensor.checkpoint.comparison import Limits
    from tt_tensor.quantize import Quantization
    from tt_tensor.run.journal import DramUse, Journal
    from tt_tensor.run.mode import Ending
    from tt_tensor.run.report import Meter

T = TypeVar("T")

_FEW = 5
_MOST_LISTED = 20
_WORST_FIRST = ("damaged", "missing", "stale", "foreign", "unfinished", "unsupported", "unused", "unchecked")


def _few(items: Sequence[T], show_all: bool) -> Iterator[T]:
    """Give the first few for the caller to print, and then say how many were left out."""
    shown = items if show_all else items[:_FEW]
    yield from shown
    _say_the_rest(len(items) - len(shown))


def _say_rows(headings: Sequence[str], rows: Sequence[Sequence[object]], show_all: bool) -> None:
    shown = rows if show_all else rows[:_FEW]
    say_table(headings, shown)
    _say_the_rest(len(rows) - len(shown))
    say()


def _say_the_rest(count: int) -> None:
    if count:
        say(f"... and {count} more, which --all lists")


def show_conversion(result: Conversion, out: str, seconds: float) -> None:
    say(
        f"Wrote {counted(len(result.written), 'file')} ({decimal(result.bytes_written)}) to {out} "
        f"in {seconds:.2f} s; {len(result.up_to_date)} already up to date."
    )
    if unused := result.unused_keys:
        say(f"{counted(len(unused), 'key')} went unused, such as {unused[0]}; `plan --all` lists them.")


def show_plan(plan: Plan, show_all: bool) -> None:
    files = sorted(plan.files, key=lambda file: file.bytes_per_chip, reverse=True)
    rows = [(file.shape, decimal(file.bytes_per_chip), decimal(file.size), file.name) for file in files]
    _say_rows(("shard shape", "per chip", "file size", "file"), rows, show_all)
    say(f"Unused keys: {len(plan.unused_keys) or 'none'}")
    for key in _few(plan.unused_keys, show_all):
        say(f"  {key}")
    say(f"{counted(len(plan.files), 'file')}, {decimal(plan.total_size)} in all, for a {mesh_text(plan.mesh)} mesh.")
    say(f"Each chip holds {decimal(plan.bytes_per_chip)}.")
    for name, memory in (("DRAM", plan.dram), ("L1", plan.l1)):
        if memory and memory.needed:
            say(f"That reserves {decimal(memory.needed)} of its {decimal(memory.available)} of {name}.")
    if plan.board:
        say(f"The weights {'fit' if plan.fits else 'do not fit'} {plan.board}.")
    else:
        say("No board holds that mesh.")


def show_files(files: list[FileInfo]) -> None:
    if len(files) == 1:
        _show_file(files[0])
        return
    rows = ((f.shape, mesh_text(f.mesh), _placements(f), decimal(f.size), f.checksum or "none", f.path) for f in files)
    say_table(("shard shape", "mesh", "placements", "size", "checksum", "file"), rows)


def show_verification(result: Verification, show_all: bool) -> None:
    found = [finding for finding in result.files if finding.status != "ok"]
    for status in sorted({finding.status for finding in found}, key=_WORST_FIRST.index):
        for finding in _few([finding for finding in found if finding.status == status], show_all):
            say(f"{status}: {finding.path}: {finding.reason}")
    if result.boards:
        say(f"Made for {', '.join(result.boards)}.")
    if result.models:
        say(f"Made from {', '.join(result.models)}.")
    counts = Counter(finding.status for finding in result.files)
    say(f"{counted(len(result.files), 'file')}: {', '.join(f'{n} {status}' for status, n in counts.most_common())}.")
    if not result.checked:
        say("Nothing was checked, so this fails. Name the source, and a recipe that makes the files.")
    elif not result.manifests:
        say("No manifest says which files belong here; `convert`, `run` or `verify --accept` writes one.")
    elif counts["foreign"] or counts["missing"]:
        say("Copy or convert the cache again. If files were added, replaced or deleted on purpose, add --accept.")


def show_comparisons(comparisons: list[Comparison], limits: Limits, show_all: bool) -> None:
    ranked = sorted(comparisons, key=limits.allow)  # a low pcc can come with a small error
    rows = [(f"{c.relative_error:.3%}", f"{c.max_error:.3g}", f"{c.pcc:.6f}", c.name) for c in ranked]
    _say_rows(("relative error", "max error", "pcc", "file"), rows, show_all)
    say(f"{counted(len(comparisons), 'file')} compared.")
    if measured := [c for c in comparisons if not math.isnan(c.relative_error)]:
        worst = measured[0].relative_error
        median = measured[len(measured) // 2].relative_error
        say(f"The relative error is at most {worst:.3%}, and its median is {median:.3%}.")
        say(f"The lowest pcc is {min(c.pcc for c in measured):.6f}.")
    if len(measured) < len(comparisons):
        say(f"A NaN or an infinity came or went in {counted(len(comparisons) - len(measured), 'file')}.")
    if limits.any_set:
        say(f"Past the limit: {sum(not limits.allow(c) for c in comparisons) or 'none'}.")


def show_differences(result: Differences, show_all: bool) -> None:
    for side, paths in (("first", result.only_in_first), ("second", result.only_in_second)):
        for path in _few(paths, show_all):
            say(f"only in the {side}: {path}")
    for file in _few(sorted(result.different, key=_distance, reverse=True), show_all):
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


def _distance(file: FileDifference) -> float:
    """Files whose values cannot be measured against each other are the furthest apart."""
    return math.inf if file.relative_error is None or math.isnan(file.relative_error) else file.relative_error


def show_pruning(result: Pruning) -> None:
    if result.files:
        rows = ((decimal(file.size), "leftover" if file.leftover else "unused", file.path) for file in result.files)
        say_table(("size", "why", "file"), rows)
    found = f"{counted(len(result.files), 'file')} ({decimal(result.bytes_to_win)})"
    if not result.files:
        say(f"Nothing to delete; {result.kept} kept.")
    elif result.deleted:
        say(f"Deleted {found}; {result.kept} kept.")
    else:
        say(f"Pass --delete to delete {found} and keep {result.kept}.")
    for marker in result.markers:
        say(f"{marker} {'was deleted' if result.deleted else 'would go'} too, since it calls the cache complete.")
    if result.unjudged:
        say(
            f"Of those kept, {result.unjudged} could not be judged. That takes a run's --report, or --source and "
            "--recipe for the very folder that holds them."
        )


def show_quantization(result: Quantization, out: str, text: str | None) -> None:
    four = sum(tensor.dtype == "bfloat4_b" for tensor in result.tensors)
    say(f"{four} of {counted(len(result.tensors), 'projection')} are in bfloat4_b. Packing changes none of the values.")
    origin = "text that the model wrote" if text is None else text
    say(f"Calibrated on {result.calibration_tokens} tokens of {origin}.")
    say(f"Scored in float32 on {result.scoring_tokens} more tokens of the same. Other kinds of text gain less.")
    rows = (
        (s.name, f"{s.bits:.2f}", f"{s.divergence:.4f}", f"{s.agreement:.1%}", f"{s.perplexity:.2f}")
        for s in result.scores
    )
    say_table(["weights", "bits", "divergence", "same top token", "perplexity"], rows)
    say(f"Give tt_transformers {os.path.join(out, 'precision.json')}, or convert {os.path.join(out, result.recipe)}.")


def _show_file(file: FileInfo) -> None:
    fields = {
        "size": decimal(file.size),
        "shard shape": f"{file.shape}, padded to {file.padded_shape}",
        "dtype": file.dtype,
        "layout": f"{file.layout} {mesh_text(file.tile or ())}",
        "memory config": file.memory_config,
        "mesh": f"{mesh_text(file.mesh)}, distributed as {mesh_text(file.distribution)}: {_placements(file)}",
        "checksum": f"{file.checksum} (trailer version {file.trailer_version})" if file.checksum else "none",
    }
    say_table(("file", file.path), fields.items())
    say()
    say_table(("device", "offset", "bytes"), ((shard.coordinate, shard.offset, shard.size) for shard in file.shards))
    say()
    say("provenance:" if file.provenance else "provenance: none")
    for name, value in (file.provenance or {}).items():
        if isinstance(value, dict):
            lines = [f"{key}: {digest}" for key, digest in value.items()]
        else:
            lines = str(value).splitlines()
        for index, line in enumerate(lines):
            say(f"  {'' if index else name:<13}{line}")


def _placements(file: FileInfo) -> str:
    return ", ".join("replicate" if dim is None else f"shard dim {dim}" for dim in file.placements)


def follow_run(progress: Progress, meter: Meter) -> None:
    start = time.monotonic()

    def describe() -> str:
        reading = meter.read()
        files = counted(reading.files, "file")
        if reading.whole is None:
            return f"{files} ({decimal(reading.done)}), time left not known"
        return f"{files}; of {reading.whole}, {share_done(reading.done, reading.total, time.monotonic() - start)}"

    progress.follow(describe)


def show_ending(ending: Ending) -> None:
    """The report goes to stderr, so that stdout is the program's alone."""
    for line in (*_file_lines(ending.journal), *_dram_lines(ending.journal), *ending.notes):
        say(f"tt-tensor: {line}", err=True)
    for error in ending.errors:
        say(f"tt-tensor: error: {error}", err=True)


def _file_lines(journal: Journal) -> list[str]:
    def tally(counts: Counter[str]) -> str:
        return ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("written", "hit", "refused"))

    folders: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for path, outcome in journal.files.items():
        folders[os.path.dirname(path)][outcome] += 1
    refused = [f"  refused: {path}" for path, outcome in journal.files.items() if outcome == "refused"]
    return [
        f"{counted(len(journal.files), 'file')}: {tally(Counter(journal.files.values()))}",
        *_at_most([f"  {folder}: {tally(counts)}" for folder, counts in sorted(folders.items())]),
        *_at_most(refused),
    ]


def _at_most(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LISTED else [*lines[:_MOST_LISTED], f"  and {len(lines) - _MOST_LISTED} more"]


def _dram_lines(journal: Journal) -> list[str]:
    alike: defaultdict[DramUse, list[int]] = defaultdict(list)
    for chip, use in sorted(journal.dram.items()):
        alike[use].append(chip)
    return [
        f"DRAM of {_chips_text(chips)}: {decimal(used)} of {decimal(size)} in use at the most ({used / size:.1%})"
        for (used, size), chips in alike.items()
    ]


def _chips_text(chips: list[int]) -> str:
    if len(chips) == 1:
        return f"chip {chips[0]}"
    is_span = chips[-1] - chips[0] + 1 == len(chips)
    numbers = f"{chips[0]}-{chips[-1]}" if is_span else ", ".join(map(str, chips))
    return f"each of chips {numbers}"
