"""What each process of the program installs as it starts."""

import atexit
import functools
import os
import sys
import traceback
from typing import Any

from tt_tensor import activity
from tt_tensor.run import children, journal
from tt_tensor.run.mock import Mock
from tt_tensor.run.mode import Mode, Options
from tt_tensor.run.real import Real
from tt_tensor.run.stand_in import StandIn

MODES: dict[str, type[Mode]] = {"stand-in": StandIn, "real": Real, "mock": Mock}

_MODEL_FILES = ("/config.json", ".index.json", ".safetensors", ".bin", ".pth")


def install() -> None:
    try:
        if options := Options.from_environment():
            _install(options)
    except Exception:  # Python would print it and go on, with a cache that nothing checks
        traceback.print_exc()
        os._exit(1)


def _install(options: Options) -> None:
    activity.listeners.append(functools.partial(journal.append, options.folder))
    activity.note("began")
    atexit.register(activity.note, "ended")  # registered first, so it runs last
    activity.guards.append(_before_writing)
    children.keep_hook_on_path()
    sys.addaudithook(_note_hub_file)
    if options.follows_children:
        children.note_children()
    MODES[options.mode](options).install()
    if options.lazy:
        from tt_tensor.run import loaders

        loaders.install()


def _before_writing(path: str) -> None:
    """Only the folders of `as_tensor` are announced. A program that dumps files itself may list or rename theirs."""
    from tt_tensor.serialization.paths import stem_of

    if stem_of(path) != path:
        _announce(os.path.dirname(path))


@functools.cache
def _announce(folder: str) -> None:
    from tt_tensor.checkpoint.listing import announce_run

    activity.note("announced", folder=folder)
    announce_run(folder)


def _note_hub_file(event: str, details: tuple[Any, ...]) -> None:
    """The manifest names the model, which shows in the paths of the hub's cache."""
    if event == "open" and isinstance(details[0], str | os.PathLike):
        path = os.fsdecode(details[0])
        if "/snapshots/" in path and path.endswith(_MODEL_FILES):
            activity.note("hub file", path=os.path.abspath(path))
