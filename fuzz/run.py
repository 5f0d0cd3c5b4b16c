"""Fuzz one of the readers with atheris: `python fuzz/run.py TARGET SECONDS`.

A finding is any exception that the reader does not promise, an input that takes 10 seconds, or 1 GB of memory.
It is saved under build/fuzz/TARGET/, beside the corpus, and `python fuzz/run.py TARGET FILE` runs it again.
"""

import argparse
import gc
import importlib
import os
import random
import sys
import warnings
from pathlib import Path
from types import FunctionType

HERE = Path(__file__).resolve().parent
TARGETS = sorted(path.stem for path in (HERE / "targets").glob("*.py"))
WATCHED = {"tt_tensor", "targets", "tomllib", "tomli"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("what", metavar="SECONDS|FILE", help="how long to fuzz, or a saved input to run once")
    parser.add_argument("--out", type=Path, default=HERE.parent / "build" / "fuzz", help="for corpora and findings")
    arguments = parser.parse_args()
    try:
        import atheris
    except ImportError:
        parser.error("this needs atheris; run: pip install atheris")

    target = importlib.import_module(f"targets.{arguments.target}")
    work = (arguments.out / arguments.target).resolve()
    for folder in ("corpus", "scratch"):
        (work / folder).mkdir(parents=True, exist_ok=True)
    seeds = list(target.seeds())
    for index, seed in enumerate(seeds):
        (work / "corpus" / f"seed-{index}").write_bytes(seed)
    options = [
        "-timeout=10",
        "-rss_limit_mb=1024",
        "-max_len=8192",
        "-print_final_stats=1",
        f"-artifact_prefix={work}/",
    ]
    if arguments.what.isdigit():
        options += [f"-max_total_time={max(int(arguments.what), 1)}", str(work / "corpus")]
    else:
        options.append(os.path.abspath(arguments.what))

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        """Take turns with the target's own mutator, if it has one that can work on `data`."""
        if seed % 2 and hasattr(target, "mutate"):
            mutated = target.mutate(data, random.Random(seed))
            if mutated and len(mutated) <= max_size:
                return mutated
        return atheris.Mutate(data, max_size)

    os.chdir(work / "scratch")
    warnings.simplefilter("ignore", UserWarning)
    # atheris's import hook sees nothing through an editable install's loader. So the seeds first bring in
    # what the reader imports late, and the functions are instrumented where they stand.
    for seed in seeds:
        target.check(seed)
    for found in gc.get_objects():
        if type(found) is FunctionType and str(found.__module__).partition(".")[0] in WATCHED:
            atheris.instrument_func(found)
    atheris.Setup([sys.argv[0], *options], target.check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
