"""Runs Python with the installed ttnn on a mock board, and nothing of tt_tensor in it. Such a board keeps no values.

python scripts/on_bare_mock.py BOARD [PYTHON'S ARGUMENTS]...
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tt_tensor.device.boards import board_named
from tt_tensor.mock.runtime import prepare_board
from tt_tensor.mock.variables import point_at_board

QUIET = {"TT_METAL_DISABLE_BACKTRACE": "1", "TT_LOGGER_LEVEL": "off", "LOGURU_LEVEL": "ERROR"}


def main(board, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        environment = QUIET | os.environ
        prepare_board(board_named(board), Path(folder))
        point_at_board(Path(folder), environment)
        status = subprocess.run([sys.executable, *arguments], env=environment).returncode
    return status if status >= 0 else 128 - status  # as a shell reports a signal


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
