"""The variables that send a process's ttnn to a mock board. Each process imports this as it starts, so it is light."""

import contextlib
import os
from collections.abc import MutableMapping
from pathlib import Path

# In a board's folder. The first name is all that ttnn tells a process which cannot reach the board.
CLUSTER = "board-only-for-python-that-has-the-hook-of-tt-tensor-run.yaml"
ROOT = "root"

# These would lead ttnn to another board or to a compiler other than ours, or have it listen to kernels that never run.
_UNSET = (
    "TT_METAL_SIMULATOR",
    "TT_METAL_EMULE_MODE",
    "TT_METAL_VISIBLE_DEVICES",
    "TT_VISIBLE_DEVICES",
    "TT_METAL_FACTORY_SYSTEM_DESCRIPTOR_PATH",
    "TT_METAL_CCACHE_KERNEL_SUPPORT",
    "TT_METAL_JIT_SERVER_ENABLE",
    "TT_METAL_WATCHER",
    "TT_METAL_DPRINT_CORES",
    "TT_METAL_DEVICE_PROFILER",
)


def point_at_board(folder: Path, environment: MutableMapping[str, str]) -> None:
    """Change the variables of a process, so that its ttnn sees the board in `folder` and no real chip."""
    for name in _UNSET:
        environment.pop(name, None)
    environment.update(
        TT_METAL_MOCK_CLUSTER_DESC_PATH=str(folder / CLUSTER),
        TT_METAL_RUNTIME_ROOT=str(folder / ROOT),
        TT_METAL_CACHE=str(folder / "kernels"),
        TT_METAL_LOGS_PATH=str(folder / "logs"),
        TT_METAL_DISABLE_PRECOMPILED_FW="1",
        TT_METAL_INSPECTOR="0",  # it listens on a port, which a second run would find taken
        TT_METAL_INSPECTOR_RPC="0",
        TT_METAL_SHM_TRACKING_DISABLED="1",  # tools that watch real chips read it
    )


def point_only_this_process(folder: Path) -> None:
    """A child inherits the variables. If it lacks our hook, as under `python -I`, it would read and store zeros.

    So the way to the board leads through a descriptor, which only forks inherit. Such a child finds no board at all.
    """
    point_at_board(folder, os.environ)
    with contextlib.suppress(FileNotFoundError):  # a process may outlive its run
        os.environ["TT_METAL_MOCK_CLUSTER_DESC_PATH"] = f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}/{CLUSTER}"
