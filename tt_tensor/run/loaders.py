"""What `tt-tensor run --lazy` does: the usual loaders of safetensors, torch and transformers give lazy tensors."""

import functools

import wrapt

_LAZY = "tt_tensor.weights.lazy"


@functools.cache
def install() -> None:
    """Import nothing, since a program may set these libraries' environment variables before it imports them."""
    for module in ("safetensors", "safetensors.torch", "transformers.modeling_utils"):
        wrapt.register_post_import_hook(f"{_LAZY}.file_loaders:patch_safe_open", module)
    wrapt.register_post_import_hook(f"{_LAZY}.file_loaders:patch_torch_load", "torch")
    wrapt.register_post_import_hook(f"{_LAZY}.model_loader:patch_from_pretrained", "transformers.modeling_utils")
