from typing import Any

from numpy.typing import NDArray

def gather(values: NDArray[Any], index: NDArray[Any], out: NDArray[Any], /) -> None: ...
