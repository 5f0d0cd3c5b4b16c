"""Walking a torch model, and converting each layer."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import torch

import tt_tensor as tt
from tt_tensor.arguments import named, naming, show
from tt_tensor.standin.model_preprocessing.layers import default_preprocessor, torch_dtype_to_ttnn_dtype
from tt_tensor.standin.model_preprocessing.model_cache import through_cache
from tt_tensor.standin.model_preprocessing.module_args import infer_ttnn_module_args
from tt_tensor.standin.model_preprocessing.trees import (
    ModuleArgs,
    ParameterDict,
    ParameterList,
    make_parameter_dict,
    move_to_device,
)
from tt_tensor.standin.settings import CONFIG

Chooser = Callable[[torch.nn.Module, Any], bool]


def convert_torch_model_to_ttnn_model(
    model: torch.nn.Module,
    *,
    convert_to_ttnn: Chooser,
    custom_preprocessor: Callable[..., Any] | None,
    name: str | int,
    ttnn_module_args: Any,
) -> Any:
    """A layer for which `custom_preprocessor` returns something is done, with all that is inside it."""

    def descend(key: str | int, child: torch.nn.Module, top_name: str | int) -> Any:
        return convert_torch_model_to_ttnn_model(
            child,
            convert_to_ttnn=convert_to_ttnn,
            custom_preprocessor=custom_preprocessor,
            name=f"{name}.{key}" if name else top_name,
            ttnn_module_args=None if ttnn_module_args is None else ttnn_module_args.get(key),
        )

    if isinstance(model, torch.nn.ModuleList):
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


def _converted(model: torch.nn.Module) -> ParameterDict:
    own = dict(model.named_parameters(recurse=False))
    if known := default_preprocessor(model, "", None):
        if len(known) != len(own) + len(list(model.children())):
            raise tt.SpecError(f"this {type(model).__name__} holds more than {list(known)}; use a custom_preprocessor")
        return known
    for key, value in own.items():
        if value.dtype not in torch_dtype_to_ttnn_dtype:
            raise tt.SpecError(f"ttnn has no default for {key}, which is {value.dtype}; use a custom_preprocessor")
    return ParameterDict({key: tt.from_torch(v, torch_dtype_to_ttnn_dtype[v.dtype]) for key, v in own.items()})


def _left_in_torch(model: torch.nn.Module) -> ParameterDict:
    if not isinstance(model, torch.nn.Linear):
        return ParameterDict(model.named_parameters(recurse=False))
    return ParameterDict(weight=model.weight.T.contiguous(), **({} if model.bias is None else {"bias": model.bias}))


def preprocess_remaining_children_and_parameters(
    model: torch.nn.Module,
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
    hooks: dict[str, Any] = {"convert_to_ttnn": convert_to_ttnn, "custom_preprocessor": custom_preprocessor}
    for key, child in model.named_children():
        if key not in already_preprocessed_children:
            found = ttnn_module_args.get(key)
            parameters[key] = convert_torch_model_to_ttnn_model(child, name=name, ttnn_module_args=found, **hooks)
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
    initialize_model: Callable[[], torch.nn.Module] | None = None,
    convert_to_ttnn: Chooser | None = None,
    custom_preprocessor: Callable[..., Any] | None = None,
    device: tt.MeshDevice | None = None,
    prefix: str | None = "",
    run_model: Callable[[torch.nn.Module], object] | None = None,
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
