"""`Tensor`, and the functions that make, convert and store tensors."""

from tt_tensor.api.conversion.exporting import *
from tt_tensor.api.creation import *
from tt_tensor.api.device import *
from tt_tensor.api.files import *
from tt_tensor.api.host_buffer import *
from tt_tensor.api.mesh import *
from tt_tensor.api.tensor import *
