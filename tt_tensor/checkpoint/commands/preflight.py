"""What `convert` looks at before it writes anything: whose files it would replace, and the free space."""

import contextlib
import errno
import os

from tt_tensor.checkpoint.cache.overwriting import open_to_replace
from tt_tensor.checkpoint.cache.tasks import Task
from tt_tensor.checkpoint.cache.writing import Writer
from tt_tensor.checkpoint.messages import size_text
from tt_tensor.errors import FormatError, warn
from tt_tensor.serialization import FileAccessError
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import access_error
from tt_tensor.spec.value import round_up

_LEAST_FRAME = 400  # the bytes of a header and a trailer
_LARGEST_BLOCK = 4096  # NFS and ZFS report far larger blocks than they give a small file


def look_before_writing(writer: Writer, tasks: list[Task]) -> None:
    sizes = _existing_sizes(writer, tasks)
    shortage = _shortage(writer.folder, tasks, sizes)
    if shortage and writer.force:
        warn(f"{writer.folder} may fill up: {shortage}", UserWarning)
    elif shortage:
        way_out = "make room, as with `tt-tensor prune`, or try anyway with --force (force=True)"
        raise access_error("fill", writer.folder, OSError(errno.ENOSPC, f"{shortage}; {way_out}"))


def _existing_sizes(writer: Writer, tasks: list[Task]) -> dict[str, int]:
    """The sizes of the files that are there, by name, once none has been found to be somebody else's."""
    sizes = {}
    for task in tasks if os.path.isdir(writer.folder) else ():
        path = os.path.join(writer.folder, task.file_name)
        try:
            sizes[task.file_name] = os.stat(path).st_size
        except OSError:
            continue
        if not writer.force:
            with contextlib.suppress(FormatError, FileAccessError), guarded():  # damaged, and so nobody's cache
                open_to_replace(path, task, writer.origin)
    return sizes


def _shortage(folder: str, tasks: list[Task], sizes: dict[str, int]) -> str:
    """Say what the disk is sure to lack. A file that is there counts as up to date, or as making way for its heir."""
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    try:
        disk = os.statvfs(folder)
    except OSError:
        return ""
    block = min(disk.f_frsize, _LARGEST_BLOCK) or 1
    needed = sum(
        round_up(task.stored_bytes + _LEAST_FRAME, block) - round_up(sizes.get(task.file_name, 0), block)
        for task in tasks
    )
    free, new_files = disk.f_bavail * disk.f_frsize, len(tasks) - len(sizes)
    # A file system that cannot tell reports totals of 0.
    if disk.f_blocks and needed > free:
        return f"the files need {size_text(needed)} more of free space, and its disk has {size_text(free)}"
    if disk.f_files and new_files > disk.f_favail:
        return f"{new_files} files are to be made, and its disk has free inodes for {disk.f_favail}"
    return ""
