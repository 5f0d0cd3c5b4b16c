"""A folder of checkpoint files on this machine, and which of them are the model."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable

from tt_tensor.arguments import show
from tt_tensor.errors import FormatError
from tt_tensor.serialization.paths import access_error
from tt_tensor.weights import ranks
from tt_tensor.weights.formats.stored import AnyFile, File

TORCH_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".pth.tar", ".pt.tar")
WEIGHT_SUFFIXES = (".safetensors", *TORCH_SUFFIXES, ".gguf")
_INDEX_SUFFIXES = (".safetensors.index.json", ".bin.index.json")
# The names that transformers looks for, in its order.
USUAL_NAMES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
# The first pattern that matches anything gives the model.
_PATTERNS = (
    *USUAL_NAMES,
    "*.safetensors.index.json",
    "*.safetensors.index.*.json",
    "model-*-of-*.safetensors",
    "*.safetensors",
    "*.bin.index.json",
    "pytorch_model*.bin",
)
# Some words count anywhere in a name, as in lr_scheduler.pt, unless the file holds the model too.
_TRAINERS = re.compile(
    r"((?!.*model).*[-_.])?(optimizer|optim|scheduler|rng_state|random_states|extra_state|trainer_state|dataloader)"
    r"[-_.\d].*|(scaler|sampler|training_args)[-_.\d].*"
)
_VARIANT = re.compile(r"\.(fp16|fp32|bf16|ema|non_ema)(?=[.-])")
_NUMBERED = re.compile(r"(.*?)(\d{1,9})(?:([-_]of[-_])(\d{1,9}))?((?:\.[A-Za-z]\w*)+)")
_ADAPTER = re.compile(r"(?i)(?<![a-z])(lora|adapters?)(?![a-z])")

ADAPTER = "adapter_model"


class Folder:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except OSError as error:
            raise access_error("read", self.path, error) from None

    def names_in(self, subfolder: str) -> list[str]:
        """The paths, from this folder, of what a subfolder holds."""
        return glob.glob(f"{glob.escape(subfolder)}/*", root_dir=self.path)

    def subfolders(self) -> list[str]:
        """The folders directly within this one that hold weights."""
        paths = glob.glob("*/*", root_dir=self.path)
        return sorted({os.path.dirname(path) for path in paths if path.endswith(WEIGHT_SUFFIXES)})

    def has(self, name: str) -> bool:
        return os.path.isfile(os.path.join(self.path, name))

    def file(self, name: str) -> AnyFile:
        return File.at(os.path.join(self.path, name))

    def require_whole(self, chosen: list[str]) -> None:
        """Refuse if more files of the model may lie elsewhere. An ordinary folder is all that there is."""


def choose(names: list[str]) -> list[str]:
    """Return the files of the model, or its index."""
    found = candidates(names)
    models = [name for name in found if not _TRAINERS.fullmatch(name) and not name.endswith(".gguf")]
    models = [name for name in models if not name.startswith(ADAPTER)] or models
    # Of a model in several precisions, the one with the plain name is the default.
    plain = set(models)
    models = [name for name in models if not (_VARIANT.search(name) and _VARIANT.sub("", name) in plain)]
    suffixes = sorted(TORCH_SUFFIXES, key=lambda suffix: f"model{suffix}" not in models)
    for pattern in (*_PATTERNS, *(f"*{suffix}" for suffix in suffixes), "*"):
        if chosen := fnmatch.filter(models, pattern):
            if any(ranks.is_slice(name, names) for name in chosen):
                raise FormatError(f"its consolidated.NN files {ranks.SLICES}")
            require_every_shard(chosen)
            return chosen
    if ggufs := fnmatch.filter(found, "*.gguf"):
        return ggufs  # to be refused by name
    if parts := fnmatch.filter(names, "*.distcp") or fnmatch.filter(found, "*zero_pp_rank*"):
        raise FormatError(ranks.one_of_many(min(parts)))
    if found:
        raise FormatError(f"it holds a trainer's state, such as {show(found[0])}, but no model; name the model's file")
    raise FormatError("it holds no .safetensors, .bin, .pth, .pt or .ckpt file")


def candidates(names: Iterable[str]) -> list[str]:
    """The files that could be taken for the model."""
    suffixes = (*WEIGHT_SUFFIXES, *_INDEX_SUFFIXES)
    visible = (name for name in names if not name.startswith(".") and name != "training_args.bin")
    return sorted(name for name in visible if _VARIANT.sub("", name).endswith(suffixes))


def adapters(names: Iterable[str]) -> list[str]:
    """The files that are named as an adapter's weights are."""
    return [name for name in candidates(names) if _ADAPTER.search(name)]


def require_every_shard(names: list[str]) -> None:
    """With no index, the numbers still tell what is missing."""
    families: dict[tuple[str, ...], list[str]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        stem, number, of, count, suffix = match.groups("")
        families.setdefault((stem, of, count, suffix), []).append(number)
    for (stem, of, count, suffix), numbers in families.items():
        if missing := _first_missing(numbers, int(count) if count else None):
            otherwise = (
                ""
                if count or ranks.has_rank(f"{stem}0")
                else ", or if these files are no shards, give one as the source"
            )
            raise FormatError(f"the shard {stem}{missing}{of}{count}{suffix} is missing; download it{otherwise}")


def _first_missing(numbers: list[str], count: int | None) -> str | None:
    present = set(map(int, numbers))
    digits = min(map(len, numbers))
    are_padded = any(number.startswith("0") for number in numbers)
    if count is None and (len(present) < 2 or (min(present) > 1 and not are_padded)):
        return None  # such as epoch_30.pt
    first = 0 if 0 in present else 1
    expected = range(first, max(first + (count or 0), max(present) + 1))
    return next((f"{number:0{digits}}" for number in expected if number not in present), None)
