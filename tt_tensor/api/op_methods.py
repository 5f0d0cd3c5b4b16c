"""The method forms of the ops. `make generate` writes this file."""

from tt_tensor.host_ops import pad, reshape, slice, unpad


class OpMethods(pad.Methods, reshape.Methods, slice.Methods, unpad.Methods):
    pass
