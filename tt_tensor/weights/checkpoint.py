"""A checkpoint, as a mapping from keys to lazy weights, and what the rest of tt_tensor may ask of one."""

import contextlib
import copy
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tt_tensor.arguments import as_flag, expect, named, naming, show, suggest
from tt_tensor.cached import cached_property
from tt_tensor.errors import Error, FormatError, SpecError
from tt_tensor.extras import require
from tt_tensor.serialization.paths import FilePath, as_path
from tt_tensor.weights import hub, location, ties
from tt_tensor.weights.formats.stored import StoredTensor
from tt_tensor.weights.quantized import fp8, modelopt
from tt_tensor.weights.quantized.detection import Reading, has_codes, holds_codes, interpret, may_have_modelopt_config
from tt_tensor.weights.scales import ScaleWatch
from tt_tensor.weights.weight import Weight, stored_weight

if TYPE_CHECKING:
    import torch

_WAY_OUT = "convert the unquantized model, decode it in a Python recipe, or take it as stored with --raw (raw=True)"


class UnknownKeyError(Error, KeyError):
    """A checkpoint has no such key."""

    def __str__(self) -> str:  # KeyError would quote it
        return str(self.args[0])


class _NoSuchKey:
    """A message that is worked out only if it is shown, since finding the nearest key is slow."""

    def __init__(self, key: object, keys: list[str]) -> None:
        self._key = key
        self._keys = keys

    def __repr__(self) -> str:
        return f"the checkpoint has no key {show(self._key)}{suggest(self._key, self._keys)}"


class Checkpoint(Mapping[str, Weight]):
    """The weights of a file, a folder or a Hugging Face model, by key. Opening one reads only headers.

    A quantized weight comes decoded, as float32. Its parts can be looked up but are not listed, and nor is the absent
    one of a tied pair. With `raw`, each stored tensor is listed and comes as it is.

    **Folders.** The model is the file that config.json names as `transformers_weights`. Failing that, it is
    model.safetensors, its index, pytorch_model.bin or its index, in that order. Any other index or safetensors files
    come next, and then any other torch files. A plain name goes before a variant such as ".fp16". A trainer's state is
    never the model. A gap among numbered shards is an error. One rank's part of a model is known by the name of its
    file or folder, such as consolidated.01.pth, model0-mp4.safetensors or mp_rank_01, and by its neighbours.

    **Tied weights.** If the config ties `lm_head.weight` to the embedding, either name finds the one that is stored.
    Where `tie_word_embeddings` is absent, the `model_type` decides as it does in transformers.

    **Torch files** are loaded with `weights_only=True`. Nested keys and positions in lists are joined with dots. An
    entry named `state_dict`, `model_state_dict` or `model` is the model. The tensors beside it count as unused unless a
    recipe names them, and one whose key the model also has is called `../KEY`. A tensor of a dtype that tt_tensor lacks
    is an error only when it is used. NumPy arrays of numbers count as tensors. Other plain data, such as NumPy's
    scalars, dates and paths, is passed over, which needs torch 2.6 or later.

    **The hub.** A local path wins over a model of the same name. A server error is tried again for 15 seconds, and if
    the hub cannot be reached, its cache is used, provided that it has every file of the model. A torch file that is
    compressed or older than torch 1.6 is downloaded even for its header.

    **Quantized weights.** The `quantization_config` may also be under `text_config`. transformers rounds the same
    float32 products to the model's dtype. A weight is decoded in bands while its file is written, but `read` and
    `apply` make all of it. A Python recipe that looks up both a weight and its scales is refused unless it is `raw`,
    since the weight would be scaled twice. It may store fp8's `_scale` or `_scale_inv` in a file of its own. It may
    also look up the scales of a packed weight, whose codes have another key. An fp8 scale is for the tensor, a row or a
    block. The block is the config's `weight_block_size`, or else 128x128, or else what divides the weight evenly. The
    scales of activations are ordinary tensors.
    """

    _watch: ScaleWatch | None = None  # set on the copy that a Python recipe gets

    def __init__(
        self, source: FilePath, *, raw: bool = False, revision: str | None = None, subfolder: str | None = None
    ) -> None:
        self._raw = as_flag(raw, "raw")
        for name, value in (("revision", revision), ("subfolder", subfolder)):
            if value is not None:
                expect(value, str, name)
        self._location = location.locate(as_path(source), revision, subfolder)
        self._path = self._location.path
        failure = None
        try:
            config = self.config
        except Error as error:
            config = {}
            failure = error
        self._tensors = location.read_tensors(self._location, config.get("transformers_weights"))
        self._config = config
        self._looked_up: set[str] = set()
        self._modelopt_config: dict[str, Any] = {}
        if not self._raw:
            location.refuse_adapter_beside(self._location, self._tensors)
            if failure and has_codes(self._tensors):  # a broken config matters only where there is something to decode
                raise failure
            self._modelopt_config = self._read_modelopt_config()
        self._interpret()

    @cached_property
    def config(self) -> dict[str, Any]:
        """The config.json beside the weights, or an empty dictionary if there is none."""
        return self._location.read_config()

    @named
    def state_dict(self) -> "dict[str, torch.Tensor]":
        """Return each weight as a torch tensor that reads nothing until its values are needed, and does not keep them.

        A lazy tensor has the values that an ordinary one would have, and its views share writes as usual. It keeps its
        values if this process saves over the checkpoint. If another process writes into the file, reading it raises a
        `FormatError`.

        - Views, casts, `cat`, `stack`, `pad`, `repeat`, `flip`, `roll`, indexing by integers and elementwise ops read
          nothing. Nor do `copy_`, `fill_` and elementwise ops in place, up to 8 times on one tensor.
        - `from_torch`, `as_tensor`, `item`, `tolist`, printing and `torch.save` read the values, and do not keep them.
        - Any other op reads them and keeps its result, as does one with over 1 MiB of operands that are already in
          memory.
        - Any other write, `numpy`, `data_ptr`, DLPack and `parameter.data = weight` read the values and keep them.
          Saving with TorchScript does that to every lazy tensor.

        A cache file records the keys whose values reach it through torch ops on lazy tensors, or by a copy into an
        ordinary tensor. If a Python number or another ordinary tensor went in too, `verify` calls it "unchecked".

        An error that depends on a lazy tensor's values, such as a division of integers by zero, is raised when they are
        read. `torch.compile` raises an error, and so does C++ code that reads a tensor's memory directly, such as
        `set_rng_state`. Give these `torch.from_dlpack(weight)`, an ordinary tensor. Code under torch's private
        `no_dispatch` needs that too, or it crashes the interpreter.
        """
        require("torch", extra="torch")
        from tt_tensor.weights.lazy.lazy_tensor import lazy_tensor

        require_understood(self)
        for weight in self.values():
            require_explained(self, weight, as_floats=False)
        return {key: lazy_tensor(weight) for key, weight in self.items()}

    def __getitem__(self, key: str) -> Weight:
        found = self._resolve(key)
        if found is None:
            raise UnknownKeyError(_NoSuchKey(key, self._keys))
        if self._watch:
            self._watch.note(found)
        else:
            self._looked_up.add(found)
        if found not in self._reading.weights:
            stored = self._tensors[found]
            return stored_weight(stored) if self._raw else fp8.unscaled(stored)
        with naming(key):
            try:
                return self._reading.weights[found].make()
            except FormatError as error:
                raise FormatError(f"{error}; --raw (raw=True) takes the tensors as stored") from None

    def __contains__(self, key: object) -> bool:
        return self._resolve(key) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"Checkpoint({self._path!r}, raw=True)" if self._raw else f"Checkpoint({self._path!r})"

    def _read_modelopt_config(self) -> dict[str, Any]:
        is_needed = may_have_modelopt_config(self._tensors, self._config)
        return self._location.read_config(modelopt.CONFIG) if is_needed else {}

    def _interpret(self) -> None:
        model = {key: tensor for key, tensor in self._tensors.items() if not tensor.beside_model}
        self._reading = Reading({}) if self._raw else interpret(model, self._config, self._modelopt_config)
        parts = {part for weight in self._reading.weights.values() for part in weight.parts}
        self._keys = sorted(model.keys() - parts | self._reading.weights.keys(), key=_natural_order)
        if not self._raw and len(model) < len(self._tensors):  # such as a moving average, which has scales too
            beside = {key: tensor for key, tensor in self._tensors.items() if key not in model}
            rest = interpret(beside, self._config, self._modelopt_config)
            weights, refusal, doubts = self._reading
            others = {key: weight for key, weight in rest.weights.items() if key not in model}
            self._reading = Reading(others | weights, refusal, {**rest.doubts, **doubts})

    def _with_raw(self, raw: bool) -> "Checkpoint":
        if raw == self._raw:
            return self
        other = copy.copy(self)
        other._raw = raw
        other._watch = None
        other._looked_up = set()
        other._interpret()
        return other

    def _resolve(self, key: Any) -> str | None:
        if isinstance(key, str) and (key in self._tensors or key in self._reading.weights):
            return key
        return ties.tied_key(key, self._keys, self.config) if ties.could_be_tied(key) else None


def as_checkpoint(
    source: FilePath | Checkpoint, raw: bool = False, revision: str | None = None, subfolder: str | None = None
) -> Checkpoint:
    if not isinstance(source, Checkpoint):
        return Checkpoint(source, raw=raw, revision=revision, subfolder=subfolder)
    if revision is not None or subfolder is not None:
        raise SpecError(f"{source!r} is open already; give the revision and subfolder to Checkpoint")
    return source._with_raw(as_flag(raw, "raw") or source._raw)


def is_raw(source: Checkpoint) -> bool:
    return source._raw


def location_of(source: Checkpoint) -> location.Location:
    return source._location


def hub_model_of(source: Checkpoint) -> hub.HubModel | None:
    """The model's name and commit, whether it was opened by that name or by a path into the hub's cache."""
    return hub.model_at(source._location.folder.path)


def stored_tensors(source: Checkpoint) -> Mapping[str, StoredTensor]:
    """Every tensor of the files as it is stored, listed or not."""
    return source._tensors


def unused_keys(source: Checkpoint, used: Collection[str]) -> list[str]:
    """The keys that the stored tensors `used` leave out, and then what stands beside the model."""
    weights = source._reading.weights
    beside = sorted((key for key, tensor in source._tensors.items() if tensor.beside_model), key=_natural_order)
    return [key for key in (*source._keys, *beside) if (weights[key].parts[0] if key in weights else key) not in used]


def require_understood(source: Checkpoint) -> None:
    """Refuse a checkpoint whose tensors, as listed, are not the weights of a model."""
    if source._reading.refusal:
        raise FormatError(f"{source._path}: {source._reading.refusal}; {_WAY_OUT}")
    if not source._raw and (reason := location.why_no_model(source._location, source._tensors)):
        raise FormatError(f"{source._path}: {reason}")


def require_explained(source: Checkpoint, weight: Weight, as_floats: bool) -> None:
    """Refuse a weight that would lose its scales."""
    if source._raw:
        return
    for key, stored in weight.node.sources().items():
        if key in source._reading.doubts:
            raise FormatError(f"{source._reading.doubts[key]}; {_WAY_OUT}")
        if as_floats and weight.dtype.kind in "iu" and holds_codes(stored):
            raise FormatError(
                f"{show(key)} holds {stored.dtype.name} codes, which have no scales to make floats of; {_WAY_OUT}"
            )


def watching_scales(source: Checkpoint) -> Checkpoint:
    """A copy for a Python recipe, which notes what the recipe looks up."""
    weights = source._reading.weights
    if source._raw:
        modelopt_config = {}
        with contextlib.suppress(Error):  # `raw` is also the way past a broken config
            modelopt_config = source._read_modelopt_config()
        weights = interpret(source._tensors, source._config, modelopt_config).weights
    watched = copy.copy(source)
    watched._watch = ScaleWatch(source._tensors, weights, source._raw, source._looked_up)
    return watched


def require_scaled_once(watched: Checkpoint, weights: Sequence[Weight]) -> None:
    """Refuse the outputs of a Python recipe if one would have its scales applied twice, or not at all."""
    if watched._watch:
        watched._watch.require_scaled_once([weight.node for weight in weights])


def _natural_order(key: str) -> tuple[str, str]:
    """Puts layer 2 before layer 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), key), key
