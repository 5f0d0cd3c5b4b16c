"""What `tt-tensor` does, with a module for each command."""
