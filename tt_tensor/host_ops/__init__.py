"""A folder for each op. An op checks its arguments against a spec and returns a `Step`."""
