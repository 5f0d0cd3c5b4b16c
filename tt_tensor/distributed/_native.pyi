from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

def partition(array: NDArray[Any], parts: Sequence[int]) -> list[NDArray[Any]]: ...
