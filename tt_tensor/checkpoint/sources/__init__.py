"""From a path or a model's name to where each of its tensors lies."""
