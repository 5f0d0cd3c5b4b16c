"""A private folder with which an untouched ttnn wheel opens a mock board and builds its kernels.

The folder mirrors the wheel through links. It differs in its compiler, which writes an empty kernel, in one grid, and
in having no ready firmware. ttnn also keeps its built kernels and its logs there.
"""

import importlib.util
import json
import os
import re
import struct
import sys
from pathlib import Path

from tt_tensor.device.boards import Board
from tt_tensor.extras import MissingExtraError
from tt_tensor.mock.cluster import describe_cluster
from tt_tensor.mock.variables import CLUSTER, ROOT

_COMPILER = "runtime/sfpi/compiler/bin/riscv-tt-elf-g++"
_WORMHOLE_CORES = "tt_metal/core_descriptors/wormhole_b0_80_arch.yaml"
_LEFT_OUT = ("runtime/sfpi", "tt_metal/pre-compiled", _WORMHOLE_CORES)

_COMPILER_SCRIPT = """\
#!/bin/sh
# Whatever it is asked to compile or link, this writes the empty kernel that lies beside it.
[ "$1" = --version ] && { echo "tt_tensor's mock compiler"; exit 0; }
while [ $# -gt 0 ]; do
  case $1 in
    -o) output=$2 ;;
    -MF) dependencies=$2 ;;
  esac
  shift
done
[ -z "$dependencies" ] || echo "$output: $0" > "$dependencies"
exec cp "${0%/*}/empty.elf" "$output"
"""


def prepare_board(board: Board, folder: Path) -> None:
    """Fill an empty `folder`. It must last as long as any process that `point_at_board` has sent there."""
    wheel, root = find_wheel(), folder / ROOT
    _mirror(wheel, root, wheel)
    (root / _WORMHOLE_CORES).write_text(_with_whole_grid((wheel / _WORMHOLE_CORES).read_text()))
    compiler = root / _COMPILER
    compiler.parent.mkdir(parents=True)
    compiler.write_text(_COMPILER_SCRIPT)
    compiler.chmod(0o700)
    if not os.access(compiler, os.X_OK):
        raise MissingExtraError(f"a mock board must run a script in {folder}; set TMPDIR to a folder that allows it")
    compiler.with_name("empty.elf").write_bytes(empty_kernel())
    (folder / CLUSTER).write_text(json.dumps(describe_cluster(board)))


def find_wheel() -> Path:
    """Return the folder of the installed ttnn, without importing it."""
    spec = importlib.util.find_spec("ttnn")
    if spec is None or spec.origin is None:
        raise MissingExtraError(
            f'a mock board needs ttnn, which {sys.executable} lacks. Install it with pip install "tt_tensor[mock]", '
            "on Linux with Python 3.10 or 3.12. Elsewhere, tt-tensor run --board gives a stand-in for ttnn"
        )
    wheel = Path(spec.origin).parent
    if not (wheel / _WORMHOLE_CORES).is_file():
        raise MissingExtraError(
            f"a mock board needs ttnn as its wheel installs it, but {wheel} has no {_WORMHOLE_CORES}. "
            'Use a new environment, with pip install "tt_tensor[mock]"'
        )
    return wheel


def _mirror(source: Path, target: Path, wheel: Path) -> None:
    """Link to all that is in `source`, but make a real folder wherever something below it is left out."""
    target.mkdir()
    for entry in source.iterdir():
        name = entry.relative_to(wheel).as_posix()
        if any(left_out.startswith(f"{name}/") for left_out in _LEFT_OUT):
            _mirror(entry, target / entry.name, wheel)
        elif name not in _LEFT_OUT:
            (target / entry.name).symlink_to(entry)


def _with_whole_grid(cores: str) -> str:
    """An n300 dispatches from its ethernet cores, but a mock checks kernels against a grid that spares a row for it."""
    section = re.compile(r"^nebula_x2:\n(?:(?: .*)?\n)*", re.MULTILINE)
    return section.sub(lambda found: found[0].replace("end: [7, 6]", "end: [7, 7]"), cores)


def empty_kernel() -> bytes:
    """Return the least 32-bit RISC-V executable that ttnn loads: one instruction, no symbols and no relocations."""
    header, segment, section = struct.Struct("<16sHHIIIIIHHHHHH"), struct.Struct("<8I"), struct.Struct("<10I")
    address = 0x1000
    text = struct.pack("<I", 0x00008067)  # ret
    symbols = bytes(16)  # a table starts with a blank entry
    names = b"\0.text\0.symtab\0.strtab\0.rela.text\0\0\0"

    text_at = header.size + segment.size
    symbols_at = text_at + len(text)
    names_at = symbols_at + len(symbols)
    sections_at = names_at + len(names)
    sections = [
        # name, type, flags, address, offset, size, link, info, alignment, size of an entry
        bytes(section.size),
        section.pack(names.index(b".text"), 1, 6, address, text_at, len(text), 0, 0, 4, 0),
        section.pack(names.index(b".symtab"), 2, 0, 0, symbols_at, len(symbols), 3, 1, 4, 16),
        section.pack(names.index(b".strtab"), 3, 0, 0, names_at, len(names), 0, 0, 1, 0),
        section.pack(names.index(b".rela.text"), 4, 0, 0, sections_at, 0, 2, 1, 4, 12),
    ]
    identity, executable, risc_v = b"\x7fELF\x01\x01\x01", 2, 243
    tables = header.size, sections_at, 0, header.size, segment.size, 1, section.size, len(sections), 3
    loadable = segment.pack(1, text_at, address, address, len(text), len(text), 5, 4)
    return b"".join(
        [header.pack(identity, executable, risc_v, 1, address, *tables), loadable, text, symbols, names, *sections]
    )
