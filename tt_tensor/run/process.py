"""The program's process. To a shell or a scheduler, the command must seem to be that process."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, NoReturn

_RELAYED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
)
_SECONDS_BETWEEN_LOOKS = 0.1

# Ctrl-C and `killpg` reach the program by themselves, and `kill` reaches only us. We cannot tell which it was. So this
# witness stands in the same process group, with the signals blocked, and answers whether it got one too.
# If its input ends, we were killed outright, and it does the same to the program.
_WITNESS = """
import os, shutil, signal, sys, time
while asked := os.read(0, 1):
    time.sleep(0.02)
    got_it = asked[0] in signal.sigpending()
    if got_it:
        signal.sigwait(asked)
    os.write(1, bytes([got_it]))
try:
    os.kill(int(sys.argv[1]), signal.SIGKILL)
finally:
    shutil.rmtree(sys.argv[2], ignore_errors=True)
"""


class Exit(NamedTuple):
    process: int
    status: int  # or minus the signal that killed it
    was_signalled: bool


def run_python(
    arguments: Sequence[str], variables: Mapping[str, str], folder: str, look: Callable[[], signal.Signals | None]
) -> Exit:
    """Run this interpreter to its end. Meanwhile call `look`, which may name a signal to send it."""
    was_signalled = False
    with _catching_signals() as caught:
        program = subprocess.Popen([sys.executable, *arguments], env={**os.environ, **variables}, close_fds=False)
        with _witnessing(program.pid, folder) as reached_group:
            while program.poll() is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    program.wait(_SECONDS_BETWEEN_LOOKS)
                while caught:
                    number = caught.popleft()
                    was_signalled = True
                    if not reached_group(number):
                        program.send_signal(number)
                if wanted := look():
                    program.send_signal(wanted)
    return Exit(program.pid, program.returncode, was_signalled)


def die_of(number: int) -> NoReturn:
    """End as the program did, so that a shell's loop stops at Ctrl-C. The program has left any core file."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    sys.exit(128 + number)  # a container's first process cannot be killed in this way


@contextlib.contextmanager
def _catching_signals() -> Iterator[deque[int]]:
    """A signal that is ignored, as under `nohup`, stays so for the program."""
    caught: deque[int] = deque()
    with contextlib.ExitStack() as undoing:
        for number in _RELAYED:
            if signal.getsignal(number) is not signal.SIG_IGN:
                before = signal.signal(number, lambda number, _: caught.append(number))
                undoing.callback(signal.signal, number, before)
        yield caught


@contextlib.contextmanager
def _witnessing(program: int, folder: str) -> Iterator[Callable[[int], bool]]:
    command = [sys.executable, "-I", "-S", "-c", _WITNESS, str(program), folder]
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _RELAYED)  # a child inherits the mask
    try:
        witness = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def reached_group(number: int) -> bool:
        assert witness.stdin and witness.stdout
        with contextlib.suppress(BrokenPipeError):  # somebody has killed the witness
            witness.stdin.write(bytes([number]))
        return witness.stdout.read(1) == bytes([True])

    with witness:  # after an error of ours, this closes its input
        yield reached_group
        witness.kill()
