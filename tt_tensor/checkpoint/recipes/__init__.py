"""Recipes: which files a checkpoint becomes."""
