from typing import Any

import numpy as np
from numpy.typing import NDArray

_Coded = tuple[NDArray[Any], NDArray[np.float32]]

def decode(
    codes: _Coded,
    kind: str,
    scales: _Coded,
    zero_points: _Coded | None,
    global_scale: float,
    groups: NDArray[np.int32] | None,
    block: tuple[int, int],
    corner: tuple[int, int],
    out: NDArray[Any],
) -> None: ...
