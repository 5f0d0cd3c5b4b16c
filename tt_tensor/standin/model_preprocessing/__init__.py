"""`ttnn.model_preprocessing`: from a torch model to a tree of tensors, with ttnn's results."""

from tt_tensor.standin.dot_access import make_dot_access_dict
from tt_tensor.standin.model_preprocessing.layers import (
    default_preprocessor,
    fold_batch_norm2d_into_conv2d,
    preprocess_embedding_weight,
    preprocess_layernorm_parameter,
    preprocess_linear_bias,
    preprocess_linear_weight,
    torch_dtype_to_ttnn_dtype,
)
from tt_tensor.standin.model_preprocessing.models import (
    convert_torch_model_to_ttnn_model,
    from_torch,
    merge_ttnn_module_args_into_parameters,
    preprocess_model,
    preprocess_model_parameters,
    preprocess_remaining_children_and_parameters,
)
from tt_tensor.standin.model_preprocessing.module_args import infer_ttnn_module_args
from tt_tensor.standin.model_preprocessing.trees import (
    Conv2dArgs,
    ConvTranspose2dArgs,
    GroupNormArgs,
    MaxPool2dArgs,
    ModuleArgs,
    ParameterDict,
    ParameterList,
    make_parameter_dict,
    move_to_device,
)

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
