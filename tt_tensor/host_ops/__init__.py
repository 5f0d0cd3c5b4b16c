"""A folder for each op: its function, its plan, its method forms, a NumPy model and any C++."""
