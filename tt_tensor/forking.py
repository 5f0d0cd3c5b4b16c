"""Most of the package is imported at its first use, which a `fork` must not cut in two."""

import importlib
import os
import sys
import threading

import tt_tensor.device.lock  # noqa: F401  # its own hooks must not be registered in the middle of a fork


def _finish_importing() -> None:
    """A child would wait for ever for a module that another thread was importing."""
    if threading.active_count() > 1:
        for name in ["tt_tensor.api", *sys.modules]:
            if name.startswith("tt_tensor."):
                importlib.import_module(name)


os.register_at_fork(before=_finish_importing)
