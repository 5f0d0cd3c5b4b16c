"""Lists every public name, argument and flag, so that none changes by accident.

After changing one on purpose, run this file as a script to write public_surface.txt again.
"""

import dataclasses
import enum
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import tt_tensor as tt
from tt_tensor.cli.commands import commands
from tt_tensor.mock import golden

PINNED = Path(__file__).with_name("public_surface.txt")
MODULES = [tt, tt.checkpoint, tt.constraints, tt.mlir, golden, tt.quantize, tt.standin, tt.testing, tt.torch_device]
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


def test_every_name_argument_and_flag_is_as_listed():
    assert sorted(surface()) == PINNED.read_text().splitlines()


def test_the_package_lists_all_that_it_exposes():
    exposed = {name for name in dir(tt) if name[0] != "_" and not inspect.ismodule(getattr(tt, name))}
    assert exposed == set(tt.__all__)


def test_the_manual_lists_every_name():
    pages = runpy.run_path(str(Path(__file__).parent.parent / "docs" / "reference.py"))["pages"]()
    listed = re.findall(r"^\.\. [\w:]+:: (?:tt_tensor\.)?([\w.]+)$", "\n".join(pages.values()), re.MULTILINE)
    names = [f"{module.__name__}.{name}".removeprefix("tt_tensor.") for module in MODULES for name in module.__all__]
    assert [name for name in names if listed.count(name) != 1] == []


def test_importing_the_package_imports_no_framework_or_tool():
    script = "import sys, tt_tensor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"click", "distributed", "huggingface_hub", "hypothesis", "rich", "torch"} & set(loaded)


def test_the_command_starts_without_the_api_which_then_loads_on_first_use():
    script = (
        "import sys, tt_tensor.cli, tt_tensor as tt; print(*sys.modules); tt.host_ops, tt.api.Tensor, tt.zeros([1])"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"tt_tensor.api", "tt_tensor.core", "tt_tensor.host_ops"} & set(loaded)


def test_a_name_that_is_set_before_the_first_use_stays():
    script = "import tt_tensor as tt; tt.ones = 1; tt.zeros; print(tt.ones)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


@pytest.mark.parametrize("name", ["no_such_name", "no.such", "", "__wrapped__"])
def test_an_unknown_name_is_an_attribute_error(name):
    assert not hasattr(tt, name)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface())))
