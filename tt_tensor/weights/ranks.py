"""Files that hold one rank's part of a model. Such a part has the model's keys, so only its name tells."""

import re
from collections.abc import Collection, Mapping

from tt_tensor.arguments import show
from tt_tensor.weights.formats.stored import StoredTensor

SLICES = "are Meta's model-parallel files, each with a slice of every matrix; use the model's Hugging Face form"

_SLICE = re.compile(r"consolidated\.(\d+)\.(pth|pt|safetensors)")
# As in mp_rank_01, model.tp1.pt, DeepSeek's model1-mp4.safetensors and GPT-NeoX's layer_03-model_01-model_states.pt.
_RANK = re.compile(r"(?i)(?<![a-z])(?:rank|tp|pp|(?<!\d-)mp)[-_.]?\d+(?:_\d+)*|model_?\d+(?=-mp\d|-model_states)")
_RANK_FOLDER = re.compile(r"([a-z]p_)?rank[-_]?\d[\w-]*")  # as Megatron's mp_rank_01_000
_LATER_RANK = re.compile(r"(?i)(?<![a-z])rank[-_.]?0*[1-9]")
_WORLD_SIZE = re.compile(r"(?i)(?:model\d+-mp|world_size_)(\d{1,9})")
_MOMENT = re.compile(r"(?i)(?<![a-z])(epoch|ep|step|iter|iteration|checkpoint|ckpt|v|seed|fold)[-_=]?\d+")
_PARAMETER = re.compile(r".*(weight|proj)")
_GATHER_ZERO = "gather the weights with DeepSpeed's zero_to_fp32.py"


def is_slice(name: str, names: Collection[str]) -> bool:
    """Whether the file is one of several of Meta's. A small model has just one, which is whole."""
    return bool(_SLICE.fullmatch(name)) and any(int(match[1]) for match in map(_SLICE.fullmatch, names) if match)


def has_rank(name: str) -> bool:
    return _RANK.search(name) is not None


def is_rank_folder(name: str) -> bool:
    return _RANK_FOLDER.fullmatch(name) is not None


def lacks_ranks(taken: Collection[str], names: Collection[str]) -> bool:
    """Whether the files or folders `taken` are those of only some ranks, by their names and their neighbours'."""
    ranked = set(filter(has_rank, taken))
    families = {_RANK.sub("/", name) for name in ranked}
    return bool(ranked) and (
        any(_RANK.sub("/", name) in families for name in names if name not in ranked)
        or any(int(size) > len(ranked) for name in ranked for size in _WORLD_SIZE.findall(name))
        or all(map(_LATER_RANK.search, ranked))
    )


def one_of_many(name: str) -> str:
    """Why the file or folder `name` is no model, and the way to one."""
    way_out = _GATHER_ZERO if "zero_pp_rank" in name else "merge the ranks with the program that saved them"
    return f"there is a file for each rank, and {show(name)} holds only that rank's part of the model; {way_out}"


def why_repeated(first: str, second: str) -> str:
    """What to do about two files with the same key. Only other models or other moments of one can be taken alone."""
    if has_rank(first) and _RANK.sub("/", first) == _RANK.sub("/", second):
        return one_of_many(first)
    are_numbered = re.sub(r"\d+", "/", first) == re.sub(r"\d+", "/", second)
    if are_numbered and not _MOMENT.search(first):
        return (
            "they may be a file for each rank, with only that rank's part of the model; merge the ranks with the "
            "program that saved them, or keep different models in different folders"
        )
    return "name one file as the source"


def why_not_gathered(tensors: Mapping[str, StoredTensor]) -> str:
    """ZeRO-3 keeps a parameter's values elsewhere, and leaves an empty vector in its place."""
    model = [tensor for tensor in tensors.values() if not tensor.beside_model]
    empty = [tensor.key for tensor in model if tensor.shape == (0,) and tensor.dtype.kind not in "biu"]
    telling = empty if 2 * len(empty) > len(model) else list(filter(_PARAMETER.fullmatch, empty))
    if not telling:
        return ""
    return f"{show(telling[0])} is empty, as in a model that was saved under ZeRO-3 and not gathered; {_GATHER_ZERO}"
