"""The one compiled module, `_native`, and the C++ that its parts share."""
