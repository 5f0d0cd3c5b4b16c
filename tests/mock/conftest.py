import importlib.util

# `make test-ttnn` runs these, in a Python that has ttnn.
collect_ignore = [] if importlib.util.find_spec("ttnn") else ["real"]
