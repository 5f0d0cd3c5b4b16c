"""Between stored bytes and the arrays of NumPy and PyTorch. `Tensor` calls these, so they know `BaseTensor` only."""
