"""`ttnn.__file__` names this file, and the folder holds nothing else, so no module can be imported from it."""
