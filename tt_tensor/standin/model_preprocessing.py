"""`ttnn.model_preprocessing`: from a torch model to a tree of tensors, with ttnn's results."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn

import tt_tensor as tt
from tt_tensor.arguments import named, naming, show
from tt_tensor.standin import enums
from tt_tensor.standin.dot_access import DotAccessDict, make_dot_access_dict
from tt_tensor.standin.parameters import (
    Conv2dArgs,
    ConvTranspose2dArgs,
    GroupNormArgs,
    MaxPool2dArgs,
    ModuleArgs,
    ParameterDict,
    ParameterList,
    make_parameter_dict,
    move_to_device,
    through_cache,
)
from tt_tensor.standin.settings import CONFIG

__all__ = [
    "Conv2dArgs",
    "ConvTranspose2dArgs",
    "GroupNormArgs",
    "MaxPool2dArgs",
    "ModuleArgs",
    "ParameterDict",
    "ParameterList",
    "convert_torch_model_to_ttnn_model",
    "default_preprocessor",
    "fold_batch_norm2d_into_conv2d",
    "from_torch",
    "infer_ttnn_module_args",
    "make_dot_access_dict",
    "make_parameter_dict",
    "merge_ttnn_module_args_into_parameters",
    "move_to_device",
    "preprocess_embedding_weight",
    "preprocess_layernorm_parameter",
    "preprocess_linear_bias",
    "preprocess_linear_weight",
    "preprocess_model",
    "preprocess_model_parameters",
    "preprocess_remaining_children_and_parameters",
    "torch_dtype_to_ttnn_dtype",
]

# One layer.

torch_dtype_to_ttnn_dtype = {
    **dict.fromkeys((torch.bfloat16, torch.float32, torch.float64), tt.bfloat16),
    torch.int8: tt.int8,
    torch.uint8: tt.uint8,
    torch.int16: tt.uint16,
    torch.int32: tt.int32,
    torch.int64: tt.uint32,
}


@named
def preprocess_linear_weight(
    weight: torch.Tensor, *, dtype: tt.DataType, layout: tt.Layout = tt.TILE_LAYOUT, weights_mesh_mapper: Any = None
) -> tt.Tensor:
    return tt.from_torch(weight.T, dtype, layout=layout, mesh_mapper=weights_mesh_mapper)


@named
def preprocess_linear_bias(
    bias: torch.Tensor, *, dtype: tt.DataType, layout: tt.Layout = tt.TILE_LAYOUT, weights_mesh_mapper: Any = None
) -> tt.Tensor:
    return tt.from_torch(bias.reshape(1, -1), dtype, layout=layout, mesh_mapper=weights_mesh_mapper)


@named
def preprocess_layernorm_parameter(
    parameter: torch.Tensor, *, dtype: tt.DataType, layout: tt.Layout = tt.TILE_LAYOUT
) -> tt.Tensor:
    return preprocess_linear_bias(parameter, dtype=dtype, layout=layout)


@named
def preprocess_embedding_weight(weight: torch.Tensor, *, dtype: tt.DataType) -> tt.Tensor:
    return tt.from_torch(weight, dtype)


@named
def fold_batch_norm2d_into_conv2d(conv: Any, bn: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the weight and bias of one convolution that does the work of both layers."""
    if not bn.track_running_stats:
        raise tt.SpecError("this batch norm keeps no statistics to fold; make it with track_running_stats=True")
    gain = bn.weight / (bn.running_var + bn.eps).sqrt()
    centred = -bn.running_mean if conv.bias is None else conv.bias - bn.running_mean
    return conv.weight * gain.reshape(-1, 1, 1, 1), centred * gain + bn.bias


def default_preprocessor(model: nn.Module, name: object, ttnn_module_args: object) -> ParameterDict:
    """Convert a linear layer, a layer norm or an embedding to bfloat16. Any other layer gives nothing."""
    steps: dict[str, Any] = {}
    if isinstance(model, nn.Linear):
        steps = {"weight": preprocess_linear_weight, "bias": preprocess_linear_bias}
    elif isinstance(model, nn.LayerNorm):
        steps = dict.fromkeys(("weight", "bias"), preprocess_layernorm_parameter)
    elif isinstance(model, nn.Embedding):
        steps = {"weight": preprocess_embedding_weight}
    present = {key: value for key in steps if (value := getattr(model, key)) is not None}
    return ParameterDict({key: steps[key](value, dtype=tt.bfloat16) for key, value in present.items()})


# Each layer's settings and input size, found by running the torch model once.

_WINDOW = ("kernel_size", "stride", "padding", "dilation")
_CONVOLUTION = ("in_channels", "out_channels", *_WINDOW, "groups", "padding_mode")
_SETTINGS = {
    nn.Conv2d: (Conv2dArgs, _CONVOLUTION),
    nn.ConvTranspose2d: (ConvTranspose2dArgs, (*_CONVOLUTION, "output_padding")),
    nn.MaxPool2d: (MaxPool2dArgs, _WINDOW),
    nn.GroupNorm: (GroupNormArgs, ("num_groups", "num_channels", "eps", "affine")),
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
        callers[-1][name] = found
        if name.isdigit():
            callers[-1][int(name)] = found
        callers.append({} if isinstance(found, ModuleArgs) else found)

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
    kind, settings = next((entry for layer, entry in _SETTINGS.items() if isinstance(module, layer)), (None, ()))
    if kind is None:
        return DotAccessDict()
    shape = inputs[0].shape
    found: ModuleArgs = kind({name: getattr(module, name) for name in settings})
    found.update(batch_size=shape[0], input_height=shape[-2], input_width=shape[-1], dtype=tt.bfloat16)
    if kind is MaxPool2dArgs:
        found.update(input_channels=shape[1])
    elif kind is not GroupNormArgs:
        found.update(
            math_fidelity=enums.MathFidelity.HiFi4,
            weights_dtype=tt.bfloat16,
            device=device,
            use_1d_systolic_array=True,
            enable_auto_formatting=False,
            conv_blocking_and_parallelization_config_override={},
        )
    return found


# A whole model.

Chooser = Callable[[nn.Module, Any], bool]


def convert_torch_model_to_ttnn_model(
    model: nn.Module,
    *,
    convert_to_ttnn: Chooser,
    custom_preprocessor: Callable[..., Any] | None,
    name: str | int,
    ttnn_module_args: Any,
) -> Any:
    """A layer for which `custom_preprocessor` returns something is done, with all that is inside it."""

    def descend(key: str | int, child: nn.Module, top_name: str | int) -> Any:
        return convert_torch_model_to_ttnn_model(
            child,
            convert_to_ttnn=convert_to_ttnn,
            custom_preprocessor=custom_preprocessor,
            name=f"{name}.{key}" if name else top_name,
            ttnn_module_args=None if ttnn_module_args is None else ttnn_module_args.get(key),
        )

    if isinstance(model, nn.ModuleList):
        return ParameterList(descend(index, child, str(index)) for index, child in enumerate(model.children()))
    if custom_preprocessor is not None:
        offered = {"ttnn_module_args": ttnn_module_args, "convert_to_ttnn": convert_to_ttnn}
        if custom := custom_preprocessor(model, name, **_wanted_by(custom_preprocessor, offered)):
            return make_parameter_dict(custom)
    is_converted = convert_to_ttnn(model, name)
    with naming(str(name) or type(model).__name__):
        parameters = _converted(model) if is_converted else _left_in_torch(model)
    for text, child in model.named_children():
        key = int(text) if text.isdigit() else text
        if inner := descend(key, child, key):
            parameters[key] = inner
    return parameters


def _wanted_by(preprocessor: Callable[..., Any], offered: dict[str, Any]) -> dict[str, Any]:
    names = list(inspect.signature(preprocessor).parameters)
    if len(names) < 2 or not set(names[2:]) <= set(offered):
        raise tt.SpecError(f"custom_preprocessor takes {names}; take a model and a name, then any of {list(offered)}")
    return {name: offered[name] for name in names[2:]}


def _converted(model: nn.Module) -> ParameterDict:
    own = dict(model.named_parameters(recurse=False))
    if known := default_preprocessor(model, "", None):
        if len(known) != len(own) + len(list(model.children())):
            raise tt.SpecError(f"this {type(model).__name__} holds more than {list(known)}; use a custom_preprocessor")
        return known
    for key, value in own.items():
        if value.dtype not in torch_dtype_to_ttnn_dtype:
            raise tt.SpecError(f"ttnn has no default for {key}, which is {value.dtype}; use a custom_preprocessor")
    return ParameterDict({key: tt.from_torch(v, torch_dtype_to_ttnn_dtype[v.dtype]) for key, v in own.items()})


def _left_in_torch(model: nn.Module) -> ParameterDict:
    if not isinstance(model, nn.Linear):
        return ParameterDict(model.named_parameters(recurse=False))
    parameters = ParameterDict(weight=model.weight.T.contiguous())
    if model.bias is not None:
        parameters["bias"] = model.bias
    return parameters


def preprocess_remaining_children_and_parameters(
    model: nn.Module,
    name: str,
    convert_to_ttnn: Chooser,
    custom_preprocessor: Callable[..., Any] | None,
    parameters: dict[Any, Any],
    ttnn_module_args: Any,
    *,
    already_preprocessed_children: Collection[str],
) -> dict[Any, Any]:
    if left := [key for key, _ in model.named_parameters(recurse=False) if key not in already_preprocessed_children]:
        raise tt.SpecError(f"{name}: as in ttnn, only layers can remain; convert the parameters {left} first")
    for key, child in model.named_children():
        if key not in already_preprocessed_children:
            parameters[key] = convert_torch_model_to_ttnn_model(
                child,
                convert_to_ttnn=convert_to_ttnn,
                custom_preprocessor=custom_preprocessor,
                name=name,
                ttnn_module_args=ttnn_module_args.get(key),
            )
    return parameters


def merge_ttnn_module_args_into_parameters(parameters: Any, ttnn_module_args: Any, path: Collection[str] = ()) -> Any:
    if isinstance(ttnn_module_args, ModuleArgs):
        ttnn_module_args.pop("device", None)
        parameters["ttnn_module_args"] = ttnn_module_args
        return parameters
    for key in parameters.keys() & ttnn_module_args.keys():
        place = [*path, str(key)]
        if not isinstance(parameters[key], dict):
            raise tt.SpecError(f"{'.'.join(place)} is {show(parameters[key])}; a layer's settings need a dictionary")
        merge_ttnn_module_args_into_parameters(parameters[key], ttnn_module_args[key], place)
    return parameters


@named
def preprocess_model(
    *,
    model_name: str | None = None,
    version: str | None = None,
    initialize_model: Callable[[], nn.Module] | None = None,
    convert_to_ttnn: Chooser | None = None,
    custom_preprocessor: Callable[..., Any] | None = None,
    device: tt.MeshDevice | None = None,
    prefix: str | None = "",
    run_model: Callable[[nn.Module], object] | None = None,
    reader_patterns_cache: object = None,
) -> Any:
    def convert() -> ParameterDict:
        if initialize_model is None:
            raise tt.CacheError(f"no cache holds the model {show(model_name)}; pass initialize_model")
        model = initialize_model()
        if model.training:
            model.eval()
        found = infer_ttnn_module_args(model=model, run_model=run_model, device=device)
        parameters = convert_torch_model_to_ttnn_model(
            model,
            convert_to_ttnn=convert_to_ttnn or (lambda *_: True),
            custom_preprocessor=custom_preprocessor,
            name=prefix or "",
            ttnn_module_args=found,
        )
        if found is not None:
            merge_ttnn_module_args_into_parameters(parameters, found)
        if not isinstance(parameters, ParameterDict):
            raise tt.SpecError("as in ttnn, the model cannot be a ModuleList; put it inside a Module")
        return parameters

    is_cached = model_name is not None and CONFIG.enable_model_cache
    parameters = through_cache(str(model_name), version, convert) if is_cached else convert()
    return parameters if device is None else move_to_device(parameters, device)


from_torch = preprocess_model


@named
def preprocess_model_parameters(**options: Any) -> Any:
    """As `preprocess_model`, without running the model."""
    return preprocess_model(**options, run_model=None)
