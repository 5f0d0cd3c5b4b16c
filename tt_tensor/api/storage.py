"""Tensors that release 0.1.0 pickled look for this name here."""

from tt_tensor.core.storage import _unpickle as _unpickle
