"""The provenance of a file that a program makes from a checkpoint's lazy tensors."""

import json
import sys
from typing import Any

from tt_tensor.serialization.trailer import Provenance

# How `verify` knows that no recipe made the file.
_MADE_BY_CODE = json.dumps({"board": "", "dtype": "", "mesh": "", "recipe_kind": "code", "steps": ""})


def provenance_of(tensor: Any) -> Provenance | None:
    """Name the checkpoint's keys that `tensor` was made from, if it knows them: see `checkpoint.deferred`."""
    torch = sys.modules.get("torch")
    if torch is not None and type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided:
        tensor = tensor.untyped_storage()  # A lazy tensor may have been copied into it.
    found = {(source.key, source.fingerprint()) for source in getattr(tensor, "_tt_sources", ())}
    if not found or len(dict(found)) < len(found):  # Two files gave one key, so no one checkpoint can vouch for it.
        return None
    return Provenance(json.dumps(dict(found), sort_keys=True), "", _MADE_BY_CODE)


def is_outdated(recorded: Provenance | None, current: Provenance | None) -> bool:
    """Whether a program's file records other sources. A key can change in a part that the file does not hold."""
    return recorded is not None and current is not None and recorded.target == current.target and recorded != current
