"""Writes the pages of the reference, as directives that show each public name's signature and docstring."""

import importlib
import inspect

import tt_tensor as tt

# A name of `tt_tensor` goes on the first page that lists the start of its module's name.
TOPICS = {
    "Tensor": ("api.tensor",),
    "Converting and making tensors": ("api.create", "api.convert", "api.host_buffer", "flattening"),
    "Files and caches": ("api.files", "api.cache", "bridge"),
    "Ops": ("host_ops",),
    "Meshes": ("api.mesh", "distributed", "spec.mesh", "spec.topology"),
    "Specs and memory configs": ("spec",),
    "The device": ("api.device", "api.visualize", "device", "core.transfers", "core.storage"),
    "Errors and threads": ("errors", "threads"),
}
PACKAGES = ("checkpoint", "quantize", "standin", "mock.golden", "constraints", "mlir", "torch_device", "testing")
COMMAND = ".. click:: tt_tensor.cli.commands:commands\n   :prog: tt-tensor\n   :nested: full\n"


def topic_of(name: str) -> str:
    module = getattr(getattr(tt, name), "__module__", "tt_tensor.spec").removeprefix("tt_tensor.")
    for topic, starts in TOPICS.items():
        if module.startswith(starts):
            return topic
    raise LookupError(f"{name} is from {module}, which no page in docs/reference.py lists")


def entry(module: str, name: str) -> str:
    value = getattr(importlib.import_module(module), name)
    if inspect.isclass(value) and issubclass(value, Exception):
        return f".. autoexception:: {module}.{name}\n   :show-inheritance:\n"
    if inspect.isclass(value):
        inherited = "tuple, int, str, Enum, Mapping, object"
        return f".. autoclass:: {module}.{name}\n   :members:\n   :undoc-members:\n   :inherited-members: {inherited}\n"
    if callable(value):
        return f".. autofunction:: {module}.{name}\n"
    return f".. py:data:: {name}\n   :module: {module}\n   :type: {type(value).__name__}\n"


def pages() -> dict[str, str]:
    """The text of each page, by its file's name. The names sort in the order of reading."""
    bodies = {"The tt-tensor command": [COMMAND], **{topic: [] for topic in TOPICS}}
    bodies["Ops"].append(".. automodule:: tt_tensor.host_ops\n")
    for name in sorted(tt.__all__, key=str.lower):
        bodies[topic_of(name)].append(entry("tt_tensor", name))
    for module in (f"tt_tensor.{package}" for package in PACKAGES):
        names = sorted(importlib.import_module(module).__all__, key=str.lower)
        bodies[module] = [f".. automodule:: {module}\n", *(entry(module, name) for name in names)]
    return {
        f"{at:02}-{title.lower().replace(' ', '-')}.rst": "\n".join([title, "=" * len(title), "", *body])
        for at, (title, body) in enumerate(bodies.items())
    }
