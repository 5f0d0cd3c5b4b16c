"""Models on the Hugging Face hub."""

import os
import re

from tt_tensor.arguments import naming
from tt_tensor.errors import Error
from tt_tensor.extras import require

# The second set is fetched only for a model that lacks the first.
_WEIGHTS = (["*.safetensors", "*.safetensors.index.json"], ["pytorch_model*.bin", "pytorch_model.bin.index.json"])
_DUPLICATES = ["*/*", "consolidated*"]


def could_be_model_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name, re.ASCII) is not None


def download(name: str) -> str:
    """Return the folder in the hub's cache that holds the model's weights and config.json."""
    with naming(f"there is no file or folder {name}, so it was taken as a Hugging Face model"):
        hub = require("huggingface_hub", extra="hub")
        for patterns in _WEIGHTS:
            try:
                folder = hub.snapshot_download(
                    name, allow_patterns=["config.json", *patterns], ignore_patterns=_DUPLICATES
                )
            except Exception as error:  # from the hub, or from whichever HTTP library it uses
                raise Error(f"cannot download it: {' '.join(str(error).split())[:400]}") from None
            if os.path.isdir(folder) and any(file.endswith((".safetensors", ".bin")) for file in os.listdir(folder)):
                return str(folder)
        raise Error("it has no safetensors or PyTorch weights")
