"""The real ttnn on a mock board. ttnn decides every spec and address, and this package holds the values."""
