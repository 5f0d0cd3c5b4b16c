from typing import Any

from numpy.typing import NDArray

def scatter(values: NDArray[Any], index: NDArray[Any], out: NDArray[Any], /) -> None: ...
