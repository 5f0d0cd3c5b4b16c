"""Putting the stand-in in the place of `ttnn`, for the rest of the process.

`tt-tensor run` imports this before a program's first line, so the library and NumPy are imported only on first use.
"""

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from tt_tensor import activity
from tt_tensor.standin import home
from tt_tensor.standin.stops import StandInError, Stop, current_test, handlers, stop
from tt_tensor.standin.table import MODULES, WRITTEN_AFRESH


def install(board: str = "n150") -> None:
    """Make `import ttnn` give the stand-in, on a machine that has this board. A second call changes the board.

    No package named `ttnn` is put on disk, and an installed one is left alone. A child process that is not forked needs
    its own call. The stand-in has the names of tt_tensor, and those of ttnn 0.81.1 less its tools and raw bindings:

    - Tensors work as in tt_tensor, and so do `experimental.view` and `moreh_full_like`.
    - From now on, the whole process converts as inside `allow_flattening()`.
    - Questions about the board, such as `get_arch_name`, get the answers of ttnn on that board's mock.
    - Enums and configs have ttnn's fields and defaults. Helpers such as `model_preprocessing` give ttnn's results.
    - Semaphores, sub-devices, events, the fabric and the program cache give handles that do nothing.
    - Kernels stop the program. So does the rest, such as `graph` and `tracer`, which fails even with `--until-compute`.
    - A program that catches that error may fall back on other values. So no tensor file is written after it, until the
      next call of `install` or the next test of pytest.

    It differs from ttnn in these ways:

    - Semaphores and circular buffers take no L1, so later L1 addresses may differ.
    - Ops need no temporary tensors. So addresses are ttnn's only until the first call that has some on a chip, such as
      `from_torch` with a mapper, `roll`, or a sharded `reshape`.
    - The grids of the default `DispatchCoreConfig` were recorded. The others come from ttnn's core descriptors, as its
      mocks cannot open them without a kernel compiler.
    - Chips are numbered row by row. On a real board the order depends on the cables.
    - Cores, tiles and memory configs print as tt_tensor's do, so a file name made from such a text differs. One made
      from the `repr` of a `MeshMapperConfig` or from `device.id()` is ttnn's, and so are those of `LazyWeight`.
    - Equal memory configs hash alike. ttnn gives a sharded one that comes from a tensor a hash of its own.
    - `DataType` and `Layout` have no member `INVALID`.
    - `infer_ttnn_module_args` lists every layer that ran, where ttnn leaves out those that the output does not need.
    - The distributed context has one process, and is there from the start.
    - Reading a kernel's `__doc__` stops the program. So does asking for ttnn's version, unless a ttnn is installed.
    - `tracy` has only a `signpost` that does nothing. `tt_lib` is found if a checkout of tt-metal is on the path.
    """
    from tt_tensor.arguments import naming
    from tt_tensor.device.boards import board_named

    with naming("install"):
        board_named(board)
        install_on_import(board)
        _FINDER.set_up()
    _FALLBACKS.start_afresh()


class _Fallbacks:
    """Keeps out of the cache what a program makes once it has caught a stop. `run` has a stricter guard of its own."""

    def __init__(self) -> None:
        self._stops: dict[str, Stop] = {}  # by test

    def start_afresh(self) -> None:
        self._stops.clear()
        if self._remember not in handlers:
            handlers.append(self._remember)
            activity.guards.append(self._refuse)

    def _remember(self, where: Stop) -> None:
        self._stops[current_test()] = where

    def _refuse(self, path: str) -> None:
        if where := self._stops.get(current_test()):
            raise StandInError(
                f"{path} was not written, since it may hold a fallback for what failed before: {where}. "
                "If it does not, call standin.install again first"
            )


_FALLBACKS = _Fallbacks()


def install_on_import(board: str) -> None:
    present = sys.modules.get("ttnn")
    if present and getattr(present.__spec__, "loader", None) is not _FINDER:
        raise StandInError("another ttnn is imported already; install the stand-in before anything imports ttnn")
    if not present:
        sys.modules.pop("ttnn", None)  # None there forbids the import
    _FINDER.next_board = board
    finders: list[Any] = sys.meta_path
    if _FINDER not in finders:
        finders[:] = [_FINDER, _LazyWeightFinder(), *finders, _LastResort()]


class _Finder:
    """Stands first in `sys.meta_path`, so an installed ttnn is never reached."""

    next_board: str | None = None

    def set_up(self) -> None:
        from tt_tensor.standin import machine, modules

        if self.next_board:
            machine.choose_board(self.next_board)
            self.next_board = None
        modules.set_up()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in MODULES and name not in WRITTEN_AFRESH:
            return None
        loader: Any = self
        folders = list(home.__path__) if name in MODULES else None
        return importlib.util.spec_from_file_location(
            name, home.__file__, loader=loader, submodule_search_locations=folders
        )

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from tt_tensor.standin import modules

        self.set_up()
        modules.fill(module)


_FINDER = _Finder()


class _LastResort:
    """Stands last in `sys.meta_path`, for what installing ttnn would have brought."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """`tt_lib` is plain Python that older models import. A checkout has it under `ttnn/`."""
        if name != "tt_lib":
            return None
        return PathFinder.find_spec(name, [os.path.join(folder, "ttnn") for folder in sys.path])

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Some models put ttnn's version in their cache's name, and a name of their own if there is none."""
        if getattr(context, "name", None) == "ttnn" and not any(PathFinder.find_distributions(context)):
            stop("asking for ttnn's version", is_kernel=False)
        return []


class _LazyWeightFinder:
    """tt-metal's `LazyWeight` puts `hash(memory_config)` in file names, so in its module alone `hash` is ttnn's.

    Elsewhere it cannot be: ttnn hashes a tensor's sharded config differently from the equal one that made the tensor.
    """

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.rpartition(".")[2] != "lazy_weight":
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _LazyWeightLoader(name, spec.loader.path)
        return spec


class _LazyWeightLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["hash"] = _hash_for_file_names
        super().exec_module(module)


def _hash_for_file_names(value: object) -> int:
    from tt_tensor.spec.memory_config import MemoryConfig, hash_in_ttnn

    if not isinstance(value, MemoryConfig):
        return hash(value)
    # As `hash` does with the result of `__hash__`, shorten only a number that does not fit a signed word.
    number = hash_in_ttnn(value)
    return number if number <= sys.maxsize else hash(number)
