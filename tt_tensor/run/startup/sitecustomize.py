"""Python imports this as it starts, since `tt-tensor run` puts the folder on PYTHONPATH."""

import importlib
import os
import sys


def _install_hook() -> None:
    try:
        from tt_tensor.run import hook
    except ImportError:  # the program has started some other Python, which lacks tt_tensor
        return
    hook.install()


# Step aside, and let Python find the `sitecustomize` that it would have found. It expects the error if there is none.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
del sys.modules[__name__]
try:
    importlib.import_module(__name__)
finally:
    _install_hook()
