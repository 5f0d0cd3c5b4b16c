"""The start of `tt-tensor`. It stands outside the package because it must run before NumPy is imported."""

import os

_TIMEOUT = "OPENBLAS_THREAD_TIMEOUT"


def main() -> None:
    # NumPy's OpenBLAS starts a thread for each core, which spins for 2**28 cycles before it sleeps. That takes the
    # cores from the first tenth of a second of a conversion. It reads this exponent once, as it is loaded.
    ours = _TIMEOUT not in os.environ
    os.environ.setdefault(_TIMEOUT, "4")
    from tt_tensor import cli

    if ours:
        del os.environ[_TIMEOUT]
    cli.main()
