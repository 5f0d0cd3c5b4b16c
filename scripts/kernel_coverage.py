"""Count the model folders of a tt-metal checkout whose kernels all have values under `run --mock`. It needs ttnn.

    python scripts/kernel_coverage.py CHECKOUT

This reads the code, and runs none of it. A folder counts if each op that its Python files name, its tests included, has
a rule. A call may still set an argument that the rule does not honour.
"""

import functools
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import ttnn

from tt_tensor.mock.golden.table import OURS
from tt_tensor.mock.movers import MOVERS

NAME = re.compile(r"\bttnn((?:\.\w+)+)")
# These carry values, or free them, and have hooks of their own.
TRANSFERS = re.compile(r"\.(to_device|from_device|deallocate|copy_\w+_to_\w+_tensor|allocate_tensor_on_host|to_dtype)$")
PARTS_OF_A_MODEL = {"demo", "reference", "tests", "tt", "ttnn"}


def model_folders(folder: Path) -> Iterator[Path]:
    """A folder with no code and no parts of its own only groups others."""
    for child in sorted(path for path in folder.iterdir() if path.is_dir()):
        names = {path.name for path in child.iterdir()} - {"__init__.py", "conftest.py"}
        if names & PARTS_OF_A_MODEL or any(name.endswith(".py") for name in names):
            yield child
        else:
            yield from model_folders(child)


@functools.cache
def kernel_named(dotted: str) -> str | None:
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), dotted.split(".")[1:], ttnn)
    name = getattr(found, "python_fully_qualified_name", None)
    if not isinstance(name, str) or inspect.isfunction(found.function) or TRANSFERS.search(name):
        return None
    return name


def kernels_in(folder: Path) -> set[str]:
    names = {name for path in folder.rglob("*.py") for name in NAME.findall(path.read_text(errors="replace"))}
    return {kernel for name in names if (kernel := kernel_named(name))}


def main(checkout: str) -> None:
    models = Path(checkout, "models")
    used = {folder: kernels for folder in model_folders(models) if (kernels := kernels_in(folder))}
    lacking = {folder: lack for folder, kernels in used.items() if (lack := kernels - OURS.keys() - MOVERS.keys())}
    for folder, kernels in lacking.items():
        print(f"{folder.relative_to(models)}: {', '.join(sorted(kernels))}")
    whole = len(used) - len(lacking)
    print(f"{whole} of {len(used)} folders ({whole / len(used):.0%}) have values for all their kernels")


if __name__ == "__main__":
    main(*sys.argv[1:])
