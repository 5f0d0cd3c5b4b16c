"""A PyTorch device whose tensors live in the emulated device's memory. For inference only.

Importing this changes nothing in torch; the first `as_torch_device` does.
"""

from tt_tensor.extras import require as _require

_require("torch", extra="torch")

from tt_tensor.torch_device.backend import as_torch_device, as_torch_tensor, get_tt_tensor  # noqa: E402
from tt_tensor.torch_device.ops import register_op, registered_ops  # noqa: E402

__all__ = ["as_torch_device", "as_torch_tensor", "get_tt_tensor", "register_op", "registered_ops"]
