from typing import Any

from numpy.typing import NDArray

def repeat(values: NDArray[Any], repeats: int, skipped: int, out: NDArray[Any], /) -> None: ...
