"""Any zip around a sound pickle gives an Error, or weights that can be read. A checksum guards the pickle itself."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import tt_tensor as tt
from tt_tensor.checkpoint import Checkpoint


def seeds() -> Iterator[bytes]:
    base = torch.arange(12.0).reshape(3, 4)
    file = io.BytesIO()
    torch.save({"model": {"a": base.T[1:], "list": [base.bfloat16()]}, "optimizer": {0: torch.tensor(1)}}, file)
    yield file.getvalue()
    file = io.BytesIO()
    torch.save({"w": base, "mean": np.ones((2, 2)), "loss": np.float32(1), "folder": Path("runs")}, file)
    yield file.getvalue()


def check(data: bytes) -> bool:
    """Return whether `data` was accepted."""
    path = Path("model.pt")
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    try:
        for weight in Checkpoint(path).values():
            assert len(weight.read().tobytes()) == weight.nbytes
    except tt.Error:
        return False
    return True
