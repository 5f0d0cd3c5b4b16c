"""The formats of checkpoint files. Each reader says where the tensors of a file lie."""
