"""tt_tensor inside the real ttnn: tensors that cross over, and faster, checked conversions."""

from tt_tensor.bridge.acceleration import Acceleration, accelerate
from tt_tensor.bridge.handover import from_ttnn, to_ttnn

__all__ = ["Acceleration", "accelerate", "from_ttnn", "to_ttnn"]
