"""`Tensor`, and the functions that put the parts together."""

from tt_tensor.api import conversion, creation, device, files, mesh, ops
from tt_tensor.api.conversion import *
from tt_tensor.api.creation import *
from tt_tensor.api.device import *
from tt_tensor.api.files import *
from tt_tensor.api.host_buffer import DistributedHostBuffer, HostBuffer
from tt_tensor.api.mesh import *
from tt_tensor.api.ops import *
from tt_tensor.api.tensor import Tensor

__all__ = ["DistributedHostBuffer", "HostBuffer", "Tensor"]
__all__ += conversion.__all__
__all__ += creation.__all__
__all__ += device.__all__
__all__ += files.__all__
__all__ += mesh.__all__
__all__ += ops.__all__
