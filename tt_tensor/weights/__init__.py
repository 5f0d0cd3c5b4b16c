"""Reading a checkpoint, as lazy weights. Nothing here knows `Tensor`."""
