"""`Tensor`, and the functions that put the parts together. Its packages reach each other through these names."""

from tt_tensor.api.conversion import *
from tt_tensor.api.creation import *
from tt_tensor.api.device import *
from tt_tensor.api.files import *
from tt_tensor.api.host_buffer import DistributedHostBuffer as DistributedHostBuffer
from tt_tensor.api.host_buffer import HostBuffer as HostBuffer
from tt_tensor.api.mesh import *
from tt_tensor.api.ops import *
from tt_tensor.api.tensor import Tensor as Tensor
