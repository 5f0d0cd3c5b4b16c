"""The start of `tt-tensor`. It stands outside the package because it must run before NumPy is imported."""

import gc
import os

_TIMEOUT = "OPENBLAS_THREAD_TIMEOUT"


def main() -> None:
    # NumPy's OpenBLAS starts a thread for each core, which spins for about a tenth of a second before it sleeps, and
    # so takes the core from the conversion. It reads this limit, a power of two in cycles, only as it is loaded.
    is_ours = _TIMEOUT not in os.environ
    os.environ.setdefault(_TIMEOUT, "4")
    gc.disable()  # importing makes many objects and no garbage
    from tt_tensor import cli

    gc.freeze()
    gc.enable()
    if is_ours:
        del os.environ[_TIMEOUT]
    cli.main()
