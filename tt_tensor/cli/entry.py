"""How the command starts and ends: any failure is one line and an exit status."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from tt_tensor.cli.commands import commands
from tt_tensor.cli.printing import say
from tt_tensor.errors import Error

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run `tt-tensor`, and exit with 0, with 1 after a failure, or with 2 for a command line that makes no sense."""
    gc.freeze()  # so that no collection, and above all the one at exit, walks the imported modules
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        status = commands.main(arguments, prog_name="tt-tensor", standalone_mode=False)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", _INTERRUPTED)
    except (Error, OSError) as error:
        _fail(str(error), 1)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> NoReturn:
    say(f"tt-tensor: error: {message}", err=True)
    sys.exit(status)
