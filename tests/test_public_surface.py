"""Pins every public name, argument and flag. Released lines of public_surface.txt stay; new ones may be added.

After adding a name, run this file as a script to write the list again.
"""

import dataclasses
import enum
import inspect
import re
import subprocess
import sys
from pathlib import Path

import tt_tensor as tt
from tt_tensor.cli.commands import commands

PINNED = Path(__file__).with_name("public_surface.txt")
MODULES = [tt, tt.checkpoint, tt.constraints, tt.mlir, tt.testing, tt.torch_device]
# Users get these from functions, so how they are built is private.
NOT_BUILT_BY_USERS = (
    tt.DistributedHostBuffer,
    tt.HostBuffer,
    tt.MeshBuffer,
    tt.MeshDevice,
    tt.MeshToTensor,
    tt.TensorToMesh,
    tt.checkpoint.Weight,
    tt.constraints.Case,
)


def arguments(function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name not in ("self", "cls")]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(bare)))


def members(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("tt_tensor")]
    names = {name for base in own for name in [*vars(base), *inspect.get_annotations(base)] if name[0] != "_"}
    for name in sorted(names):
        member = getattr(kind, name, None)
        yield name + (arguments(member) if inspect.isfunction(member) or inspect.ismethod(member) else "")


def describe(name, value):
    if not inspect.isclass(value):
        yield name + (arguments(value) if callable(value) else "")
    elif issubclass(value, enum.Enum):
        yield from (f"{name}.{member}" for member in value.__members__)
    elif issubclass(value, Exception):
        yield f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"
    else:
        written = inspect.isfunction(value.__init__) and not dataclasses.is_dataclass(value)
        yield name + ("" if issubclass(value, NOT_BUILT_BY_USERS) else arguments(value.__init__ if written else value))
        yield from (f"{name}.{member}" for member in members(value))


def surface():
    for module in MODULES:
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}".removeprefix("tt_tensor."), getattr(module, name))
    for name, command in sorted(commands.commands.items()):
        yield f"tt-tensor {name} " + " ".join(option for parameter in command.params for option in parameter.opts)


def test_names_arguments_and_flags_are_the_pinned_ones():
    assert list(surface()) == PINNED.read_text().splitlines()


def test_the_package_lists_all_that_it_exposes():
    exposed = {name for name, value in vars(tt).items() if name[0] != "_" and not inspect.ismodule(value)}
    assert exposed == set(tt.__all__)


def test_the_manual_lists_every_name():
    listed = set(re.findall(r"`(\w+)`", (Path(__file__).parent.parent / "docs" / "api.md").read_text()))
    assert [name for module in MODULES for name in module.__all__ if name not in listed] == []


def test_importing_the_package_imports_no_framework_or_tool():
    script = "import sys, tt_tensor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"click", "distributed", "huggingface_hub", "hypothesis", "rich", "torch"} & set(loaded)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
