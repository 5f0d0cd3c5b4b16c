"""Writing into a cache's folder: whether there is room, which files may be replaced, and which need to be."""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import NamedTuple

from tt_tensor.arguments import naming
from tt_tensor.checkpoint.fresh_file import FreshFile
from tt_tensor.checkpoint.job import Task
from tt_tensor.checkpoint.manifest import Manifest
from tt_tensor.checkpoint.target import mesh_text
from tt_tensor.errors import CacheError, Error, FormatError, collected_warnings, warn
from tt_tensor.flattening import flattening
from tt_tensor.serialization import FileAccessError, TensorFile, UnsupportedError, open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import access_error
from tt_tensor.serialization.provenance import Origin, Record
from tt_tensor.serialization.writer import write_bands
from tt_tensor.spec import BufferType, TensorSpec
from tt_tensor.spec.value import round_up

_READ_AT_ONCE = 1 << 19
_LEAST_FRAME = 400  # the bytes of a header and a trailer
_LARGEST_BLOCK = 4096  # NFS and ZFS report far larger blocks than they give a small file
_WAY_OUT = "choose another folder, or overwrite it with --force (force=True)"


class Outcome(NamedTuple):
    task_index: int
    bytes_written: int  # 0 if the file was up to date
    sources: dict[str, str]  # the fingerprints that the file records
    warnings: list[tuple[str, type[Warning]]]  # they travel with it, since a task may run on another thread or machine


class Writer(NamedTuple):
    folder: str
    origin: Origin
    sync: bool
    force: bool
    flattens: bool

    def look_before_writing(self, tasks: list[Task], manifest: Manifest) -> None:
        """Refuse a folder that holds the files of other hardware, or whose disk is too full."""
        sizes = {}
        for task in tasks:
            try:
                sizes[task.file_name] = os.stat(self._path(task)).st_size
            except OSError:
                continue
            if not self.force:
                with contextlib.suppress(FormatError, FileAccessError), guarded():  # a damaged file may be replaced
                    listed = manifest.files.get(task.file_name)
                    self._open_to_replace(task, listed.label.board if listed and listed.checksum else "")
        shortage = _shortage(self.folder, tasks, sizes)
        if shortage and self.force:
            warn(f"{self.folder} may fill up: {shortage}", UserWarning)
        elif shortage:
            way_out = "make room, as with `tt-tensor prune`, or try anyway with --force (force=True)"
            raise access_error("fill", self.folder, OSError(errno.ENOSPC, f"{shortage}; {way_out}"))

    def update(self, task: Task, index: int) -> Outcome:
        """Bring one file up to date. Doing so twice, or twice at once, is harmless."""
        with naming(task.weight.node.name), flattening(self.flattens), collected_warnings() as warnings:
            fresh = FreshFile(task, self.origin)
            provenance = fresh.record.provenance()

            def bands() -> Iterator[memoryview]:
                return (data.data for _, data in fresh.bands())

            size = 0
            if not self._is_up_to_date(fresh):
                size = write_bands(self._path(task), task.header, bands, provenance, sync=self.sync)
            return Outcome(index, size, fresh.record.sources, list(dict.fromkeys(warnings)))

    def _path(self, task: Task) -> str:
        return os.path.join(self.folder, task.file_name)

    def _is_up_to_date(self, fresh: FreshFile) -> bool:
        """A file that does not record this very conversion is written again, so that it does."""
        try:
            file = self._open_to_replace(fresh.task)
            found = Record.read(file.provenance)
            if found is None or found.difference(fresh.record):
                return False
            if not _reads_as_sound(file):
                file.verify()
        except FormatError as error:
            warn(f"{error}; writing it again", UserWarning)
            return False
        except FileAccessError:
            return False
        return not fresh.difference(file)

    def _open_to_replace(self, task: Task, listed_board: str = "") -> TensorFile:
        """Unless forced, raise a `CacheError` if the task's file is for another mesh, board or ttnn."""
        path = self._path(task)
        if self.force:
            return open_file(path)
        try:
            file = open_file(path)
        except UnsupportedError as error:
            raise CacheError(f"{error}, {_WAY_OUT}") from None
        if difference := _other_hardware(file, listed_board, task, self.origin):
            raise CacheError(f"{path} is for {difference}; {_WAY_OUT}")
        return file


@contextlib.contextmanager
def task_failures() -> Iterator[None]:
    """Make an `Error` of whatever else a task or its executor raises. One from the system keeps its `errno`."""
    try:
        yield
    except Error:
        raise
    except Exception as cause:
        message = f"a task failed with {type(cause).__name__}: {cause}; finished files are kept"
        if not isinstance(cause, OSError):
            raise Error(message) from cause
        error = FileAccessError(message)
        error.errno = cause.errno
        raise error from cause


def _reads_as_sound(file: TensorFile) -> bool:
    """Test the checksum piece by piece. Through its mapping, the whole file would be resident beside its sources."""
    if file.trailer is None:
        return False
    size = file.trailer.body_size
    try:
        with open(file.path, "rb", buffering=0) as opened:
            pieces = (opened.read(min(_READ_AT_ONCE, size - at)) for at in range(0, size, _READ_AT_ONCE))
            return file.trailer.matches(pieces)
    except OSError:
        return False


def _other_hardware(file: TensorFile, listed_board: str, task: Task, wanted: Origin) -> str:
    record = Record.read(file.provenance)
    found = record.origin if record else Origin.of_code()
    board = found.board or listed_board
    if found.mesh and found.mesh != wanted.mesh:
        made_for = f" (it was made for {board})" if board else ""
        return f"a {found.mesh} mesh, not {wanted.mesh}{made_for}"
    if board and board != wanted.board:
        return f"the board {board}, not {wanted.board}"
    if found.mesh:
        return ""
    # Where no target is recorded, the header may still give it away.
    if file.header.mesh_shape != task.header.mesh_shape:
        return f"a {mesh_text(file.header.mesh_shape)} mesh, not {mesh_text(task.header.mesh_shape)}"
    old, new = _dram_banks(file.header.spec), _dram_banks(task.header.spec)
    return f"a board with {old} DRAM banks, not {new}" if old and new and old != new else ""


def _dram_banks(spec: TensorSpec) -> int:
    config = spec.memory_config
    return config.shard_spec.grid.num_cores() if config.shard_spec and config.buffer_type is BufferType.DRAM else 0


def _shortage(folder: str, tasks: list[Task], sizes: dict[str, int]) -> str:
    """Say what the disk is sure to lack. An existing file is kept or replaced, so its size counts as free."""
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    try:
        disk = os.statvfs(folder)
    except OSError:
        return ""
    block = min(disk.f_frsize, _LARGEST_BLOCK) or 1
    needed = sum(round_up(task.stored_bytes + _LEAST_FRAME, block) for task in tasks)
    needed -= sum(round_up(size, block) for size in sizes.values())
    free = disk.f_bavail * disk.f_frsize
    new_files = len(tasks) - len(sizes)
    # A file system that cannot tell reports totals of 0.
    if disk.f_blocks and needed > free:
        from rich.filesize import decimal  # a conversion starts sooner without rich

        return f"the files need {decimal(needed)} more of free space, and its disk has {decimal(free)}"
    if disk.f_files and new_files > disk.f_favail:
        return f"{new_files} files are to be made, and its disk has free inodes for {disk.f_favail}"
    return ""
