"""A `ttnn` without ttnn: enough of it for a model's own code to build its weights, and no kernel."""

from tt_tensor.standin.installation import install
from tt_tensor.standin.stops import StandInError

__all__ = ["StandInError", "install"]
