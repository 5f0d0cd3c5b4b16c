"""A checkpoint, as a mapping from keys to lazy weights."""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tt_tensor.arguments import named, naming, show, suggest
from tt_tensor.checkpoint.documents import read_json_object
from tt_tensor.checkpoint.quantized import fp8
from tt_tensor.checkpoint.sources.files import locate, read_tensors
from tt_tensor.checkpoint.weight import Weight
from tt_tensor.errors import Error
from tt_tensor.extras import require
from tt_tensor.serialization.paths import FilePath, as_path

if TYPE_CHECKING:
    import torch

_HEAD = "lm_head.weight"
_EMBEDDINGS = ("embed_tokens.weight", "wte.weight", "word_embeddings.weight")


class UnknownKeyError(Error, KeyError):
    """A checkpoint has no such key."""

    def __str__(self) -> str:  # KeyError would quote it
        return str(self.args[0])


class Checkpoint(Mapping[str, Weight]):
    """The weights of a file, a folder or a Hugging Face model, by key. Opening one reads only headers.

    An fp8 weight comes with its scales applied. A tied `lm_head.weight` can be looked up, but is not listed.
    """

    def __init__(self, source: FilePath) -> None:
        self._path = locate(as_path(source))
        self._tensors = read_tensors(self._path)
        folded = (fp8.scale_of(tensor, self._tensors) for tensor in self._tensors.values())
        self._keys = sorted(self._tensors.keys() - {scale.key for scale in folded if scale}, key=_natural_order)

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """The config.json beside the weights, or an empty dictionary if there is none."""
        path = os.path.join(self._path if os.path.isdir(self._path) else os.path.dirname(self._path), "config.json")
        with naming(path):
            return read_json_object(path) if os.path.lexists(path) else {}

    @named
    def state_dict(self) -> "dict[str, torch.Tensor]":
        """Return each weight as a torch tensor that reads nothing until its values are needed, and does not keep them.

        Views, rearrangements and elementwise ops give such tensors too. Any other op reads its operands.
        """
        require("torch", extra="torch")
        from tt_tensor.checkpoint.deferred.tensor import lazy_tensor

        return {key: lazy_tensor(weight) for key, weight in self.items()}

    def __getitem__(self, key: str) -> Weight:
        stored_key = self._resolve(key)
        if stored_key is None:
            raise UnknownKeyError(f"the checkpoint has no key {show(key)}{suggest(key, self)}")
        tensor = self._tensors[stored_key]
        if not fp8.is_fp8(tensor):
            return Weight._of(tensor)
        with naming(key):
            return fp8.scaled(tensor, fp8.scale_of(tensor, self._tensors), self.config)

    def __contains__(self, key: object) -> bool:
        return self._resolve(key) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"Checkpoint({self._path!r})"

    def _resolve(self, key: object) -> str | None:
        if isinstance(key, str) and key in self._tensors:
            return key
        if key != _HEAD or self.config.get("tie_word_embeddings", True) is not True:
            return None
        embeddings = [name for name in self._keys if name.endswith(_EMBEDDINGS)]
        return embeddings[0] if len(embeddings) == 1 else None


def as_checkpoint(source: FilePath | Checkpoint) -> Checkpoint:
    return source if isinstance(source, Checkpoint) else Checkpoint(source)


def _natural_order(key: str) -> tuple[str, str]:
    """Puts layer 2 before layer 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), key), key
