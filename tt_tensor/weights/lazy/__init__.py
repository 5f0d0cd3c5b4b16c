"""torch tensors that read nothing of a checkpoint until their values are needed."""
