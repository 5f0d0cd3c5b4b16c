from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

def move_groups(
    tiles: NDArray[np.uint8],
    rows: Sequence[int],
    column: int,
    out: NDArray[np.uint8],
    corner: tuple[int, int],
    columns: int,
    tile_format: tuple[int, int, int, int],
    /,
) -> None: ...
