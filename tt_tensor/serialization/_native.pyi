import numpy as np
from numpy.typing import NDArray

class Watch:
    guarded: bool
    def __init__(self, last_words: str) -> None: ...
    @property
    def failed(self) -> bool: ...

def map(descriptor: int, size: int, watch: Watch) -> NDArray[np.uint8]: ...
