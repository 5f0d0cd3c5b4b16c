"""The first release's `llama` recipe stored a padded MLP under the names of an unpadded one. This finds those files."""

import contextlib
import os
import re

from tt_tensor.checkpoint.job import fingerprints_of
from tt_tensor.checkpoint.origin import Record
from tt_tensor.checkpoint.recipes.llama import Model
from tt_tensor.errors import Error
from tt_tensor.serialization import TensorFile
from tt_tensor.weights.checkpoint import Checkpoint

_PLAIN_NAME = re.compile(r"layers\.\d+\.feed_forward\.w([123])_sharded_dtype_")


def misnamed_mlp(file: TensorFile, source: Checkpoint | None) -> str:
    """Say why `file` must not be used, or nothing. Without `source`, it misses fused and quantized weights."""
    name, record = _PLAIN_NAME.match(os.path.basename(file.path)), Record.read(file.provenance)
    shard, devices = file.header.spec.shape, len(file.header.offsets)
    if not name or not record or record.origin.recipe_kind != "python" or len(shard) != 4:
        return ""  # Only a Python recipe could ask for padding.
    is_down = name[1] == "2"
    hidden, dim = (shard[-2] * devices, shard[-1]) if is_down else (shard[-1] * devices, shard[-2])
    shape = (dim, hidden) if is_down else (hidden, dim)
    padding_steps = (f"index(transpose(pad({key!a}, {shape}), None), (None, None))" for key in record.sources)
    padded = record.steps in fingerprints_of(padding_steps, file.header)
    with contextlib.suppress(Error):  # The source may be no Llama.
        padded = padded or (source is not None and hidden > Model(source).hidden)
    if not padded:
        return ""
    return (
        f"it holds an MLP padded to {hidden} under the name of an unpadded one, which ttnn would load unawares; "
        "delete it and convert again"
    )
