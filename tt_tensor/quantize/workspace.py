"""What the steps of a run share: the model, and a folder of finished work from which a killed run goes on."""

import math
import mmap
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from tt_tensor.quantize.decoder import Decoder
from tt_tensor.quantize.families import Tensors
from tt_tensor.quantize.model import Model
from tt_tensor.quantize.placement import release_free_memory, room_on
from tt_tensor.quantize.stacking import Stacking
from tt_tensor.serialization.atomic import write_atomically
from tt_tensor.serialization.paths import access_error

TOKENS_AT_ONCE = 2048


class Workspace:
    """The saved result of each step, by name, and room for arrays that are too large for memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def has(self, name: str) -> bool:
        return is_complete(self._path(name))

    def load(self, name: str) -> Tensors:
        return safetensors.torch.load_file(self._path(name))

    def save(self, name: str, tensors: Tensors) -> None:
        save_tensors(self._path(name), tensors)

    def remember(self, name: str, make: Callable[[], Tensors]) -> Tensors:
        """Return what `make` returned, in this run or in one that was killed."""
        if not self.has(name):
            self.save(name, make())
        return self.load(name)

    def scratch(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """An array in a nameless file, which the system can page out, and deletes when the array is dropped."""
        size = math.prod(shape) * dtype.itemsize
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                if hasattr(os, "posix_fallocate"):  # so that a full disk is an error here, and no SIGBUS later
                    os.posix_fallocate(file.fileno(), 0, size)
                file.truncate(size)
                return torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=dtype).view(*shape)
        except OSError as error:
            raise access_error(f"keep {size:,} bytes of work in", str(self._folder), error) from None

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.safetensors"


def is_complete(path: Path) -> bool:
    """Whether a file of tensors is there in full. One that a failed copy cut short is made again."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return bool(file.keys())
    except (OSError, safetensors.SafetensorError):
        return False


def save_tensors(path: Path, tensors: Tensors) -> None:
    plain = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
    # safetensors refuses two names for the same memory, as the parts of a stacked matrix or a pickled tied pair have.
    owners = {tensor.untyped_storage().data_ptr(): key for key, tensor in plain.items()}
    plain |= {key: each.clone() for key, each in plain.items() if owners[each.untyped_storage().data_ptr()] != key}
    write_atomically(path, [safetensors.torch.save(plain, metadata={"format": "pt"})])


class Job(NamedTuple):
    """What every step is given."""

    model: Model
    decoder: Decoder
    stacking: Stacking
    work: Workspace
    seed: int
    progress: Callable[[str, int, int], None]

    def array(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """A large array: on the device if it leaves half of the room there for a layer's work, and else in a file."""
        if 2 * math.prod(shape) * dtype.itemsize <= room_on(self.decoder.device):
            return torch.empty(tuple(shape), dtype=dtype, device=self.decoder.device)
        return self.work.scratch(shape, dtype)

    def end_layer(self, step: str, done: int, total: int) -> None:
        release_free_memory()
        self.progress(step, done, total)


def batches(passages: Tensor, tokens: int = TOKENS_AT_ONCE) -> tuple[Tensor, ...]:
    """Views of a few passages each, of an array that is [passage, position, ...]."""
    return torch.split(passages, max(tokens // passages.shape[1], 1))
