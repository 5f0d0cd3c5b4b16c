"""The one compiled module, `_native`, and the C++ that its parts share."""

import atexit
import importlib
import sys


@atexit.register
def _wait_for_import() -> None:
    """A daemon thread may be importing the core as Python exits, and ending it there would abort the process."""
    if (name := f"{__name__}._native") in sys.modules:
        importlib.import_module(name)
