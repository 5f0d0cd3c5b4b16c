"""The one compiled module, `_native`, and the C++ that its parts share."""

import atexit
import importlib

# A daemon thread may be importing the core as Python exits, and ending it there would abort the process.
atexit.register(importlib.import_module, f"{__name__}._native")
