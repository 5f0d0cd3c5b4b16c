"""Weights that a checkpoint stores as codes and scales, with a module for each scheme."""
