"""All of `tt-tensor run`."""
