import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]

def round_band(
    weights: _Floats, targets: _Floats, down: _Floats, right: _Floats, importance: _Floats, bits: int, threads: int
) -> _Floats: ...
