"""The parameters of one layer."""

from typing import Any

import torch

import tt_tensor as tt
from tt_tensor.arguments import named
from tt_tensor.standin.model_preprocessing.trees import ParameterDict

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


def default_preprocessor(model: torch.nn.Module, name: object, ttnn_module_args: object) -> ParameterDict:
    """Convert a linear layer, a layer norm or an embedding to bfloat16. Any other layer gives nothing."""
    steps: dict[str, Any] = {}
    if isinstance(model, torch.nn.Linear):
        steps = {"weight": preprocess_linear_weight, "bias": preprocess_linear_bias}
    elif isinstance(model, torch.nn.LayerNorm):
        steps = dict.fromkeys(("weight", "bias"), preprocess_layernorm_parameter)
    elif isinstance(model, torch.nn.Embedding):
        steps = {"weight": preprocess_embedding_weight}
    present = {key: value for key in steps if (value := getattr(model, key)) is not None}
    return ParameterDict({key: steps[key](value, dtype=tt.bfloat16) for key, value in present.items()})
