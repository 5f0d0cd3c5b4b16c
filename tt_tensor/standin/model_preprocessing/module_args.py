"""Finding each layer's settings and input size by running the torch model once."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import tt_tensor as tt
from tt_tensor.arguments import named
from tt_tensor.standin import enums
from tt_tensor.standin.dot_access import DotAccessDict
from tt_tensor.standin.model_preprocessing import trees

_CONVOLUTION = "in_channels out_channels kernel_size stride padding dilation groups padding_mode"
_SETTINGS = {
    nn.Conv2d: (trees.Conv2dArgs, _CONVOLUTION),
    nn.ConvTranspose2d: (trees.ConvTranspose2dArgs, f"{_CONVOLUTION} output_padding"),
    nn.MaxPool2d: (trees.MaxPool2dArgs, "kernel_size stride padding dilation"),
    nn.GroupNorm: (trees.GroupNormArgs, "num_groups num_channels eps affine"),
}


@named
def infer_ttnn_module_args(*, model: nn.Module, run_model: Callable[[nn.Module], object] | None, device: Any) -> Any:
    """Return a tree of the layers that ran. Each stands under the layer that called it, by the end of its name."""
    if run_model is None:
        return None
    callers: list[dict[Any, Any]] = [{}]

    def enter(name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inputs = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
        found = _describe(module, inputs, device)
        callers[-1].update(dict.fromkeys([name, int(name)] if name.isdigit() else [name], found))
        callers.append({} if isinstance(found, trees.ModuleArgs) else found)

    def leave(*_: object) -> None:
        callers.pop()

    names = {module: path.rpartition(".")[2] for path, module in model.named_modules(remove_duplicate=False)}
    with contextlib.ExitStack() as hooks:
        for module, name in names.items():
            hooks.enter_context(module.register_forward_pre_hook(functools.partial(enter, name), with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        run_model(model)
    if "" not in callers[0]:
        raise tt.SpecError("run_model never called the model; have it call model(inputs), and not model.forward")
    return callers[0][""]


def _describe(module: nn.Module, inputs: list[torch.Tensor], device: Any) -> dict[Any, Any]:
    kind, settings = next((entry for layer, entry in _SETTINGS.items() if isinstance(module, layer)), (None, ""))
    if kind is None:
        return DotAccessDict()
    shape = inputs[0].shape
    found: trees.ModuleArgs = kind({name: getattr(module, name) for name in settings.split()})
    found.update(batch_size=shape[0], input_height=shape[-2], input_width=shape[-1], dtype=tt.bfloat16)
    if kind is trees.MaxPool2dArgs:
        found.update(input_channels=shape[1])
    elif kind is not trees.GroupNormArgs:
        found.update(math_fidelity=enums.MathFidelity.HiFi4, weights_dtype=tt.bfloat16, device=device)
        found.update(use_1d_systolic_array=True, enable_auto_formatting=False)
        found.update(conv_blocking_and_parallelization_config_override={})
    return found
