"""`tt-tensor quantize`: its arguments, its progress and its report."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from tt_tensor.cli.printing import counted, say, say_json, say_table
from tt_tensor.cli.progress import lines_now_and_then

Progress = Callable[[str, int, int], None]


@click.command()
@click.argument("source", metavar="MODEL")
@click.argument("out")
@click.option(
    "--setting", metavar="NAME", help="performance, the default: gate and up in four bits, the rest in eight."
)
@click.option("--bits", type=float, help="Choose the tensors, within this mean size of a weight: 4.5 to 8.5.")
@click.option("--text", metavar="FILE", help="Calibrate on this text. Default: text that the model writes itself.")
@click.option("--tokens", type=int, help="How many tokens to calibrate on. Default: by the model's width.")
@click.option("--rope", default="meta", metavar="ORDER", help="meta, or hf for a loader that does not reorder q and k.")
@click.option("--seed", type=int, default=0, help="For all that is drawn by chance. Default: 0.")
@click.option("--device", default="cpu", metavar="NAME", help="Where torch runs the model, such as cuda. Default: cpu.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def quantize(source: str, out: str, as_json: bool, **options: Any) -> None:
    """Choose four-bit weights that lose less than ttnn's rounding.

    MODEL is the folder or the Hugging Face name of a Llama, Mistral, Qwen2 or Qwen3. OUT becomes a checkpoint whose
    values ttnn packs without loss. If a run is killed, the same command goes on from where it was.
    """
    import tt_tensor.quantize

    with _showing_steps() as progress:
        result = tt_tensor.quantize.quantize(source, out, progress=progress, **options)
    if as_json:
        say_json(result)
        return
    four = sum(tensor.dtype == "bfloat4_b" for tensor in result.tensors)
    say(f"{four} of {counted(len(result.tensors), 'projection')} are in bfloat4_b. Packing changes none of the values.")
    say(f"Calibrated on {result.calibration_tokens} tokens, and scored in float32 on {result.scoring_tokens} others:")
    rows = (
        (s.name, f"{s.bits:.2f}", f"{s.divergence:.4f}", f"{s.agreement:.1%}", f"{s.perplexity:.2f}")
        for s in result.scores
    )
    say_table(["weights", "bits", "divergence", "same top token", "perplexity"], rows)
    say(f"Give tt_transformers {os.path.join(out, 'precision.json')}, or convert {os.path.join(out, result.recipe)}.")


def _showing_steps() -> contextlib.AbstractContextManager[Progress]:
    return _bars() if sys.stderr.isatty() else _lines()


@contextlib.contextmanager
def _lines() -> Iterator[Progress]:
    latest = ""

    def note(step: str, done: int, total: int) -> None:
        nonlocal latest
        latest = f"{step.lower()}, {done} of {total}"

    with lines_now_and_then(lambda: latest, lambda line: say(line, err=True)):
        yield note


@contextlib.contextmanager
def _bars() -> Iterator[Progress]:
    from rich import console, progress

    # One layer of a large model takes minutes.
    bars = progress.Progress(console=console.Console(stderr=True), transient=True, speed_estimate_period=3600)
    tasks: dict[str, progress.TaskID] = {}

    def show(step: str, done: int, total: int) -> None:
        if step not in tasks:
            tasks[step] = bars.add_task(step, total=total)
            bars.start()  # only now, after any download has drawn its own
        bars.update(tasks[step], completed=done)

    try:
        yield show
    finally:
        if bars.live.is_started:
            bars.stop()
