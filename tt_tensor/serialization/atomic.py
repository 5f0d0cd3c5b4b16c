"""Writes that leave the old file or the new one, and never a part of either.

1. Create a hidden sibling, and lock it. It gets the owner and permissions of the file that it is to replace.
2. Write it, and sync it.
3. Rename it, and let go of the lock.

The kernel drops the lock of a writer that is killed, which is how `sweep_leftovers` knows its sibling from a live one.
"""

import contextlib
import ctypes
import errno
import fcntl
import itertools
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from tt_tensor.errors import Error
from tt_tensor.serialization.mapping import require_unchanged
from tt_tensor.serialization.paths import FilePath, access_error

_PREFIX, _SUFFIX = ".tt-tensor-", ".partial"
_ATTEMPTS = 5
_PARTS_PER_CALL = 1024  # IOV_MAX on Linux and macOS
# A larger write takes huge pages for the page cache. A virtual machine may have to get those back from its host first,
# which made writing up to ten times as slow.
_BLOCK_SIZE = 1 << 18
_ABANDONED_AFTER_SECONDS = 24 * 3600
_RESERVED_FROM = 1 << 20  # the size from which a file's blocks are reserved
_ACL = "system.posix_acl_access"
_KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE
# Linux only. `os.posix_fallocate` would write every block twice on a file system that cannot reserve them.
_fallocate = getattr(ctypes.CDLL(None), "fallocate", None)

Part = bytes | memoryview
Batches = Callable[[], Iterable[Sequence[Part]]]


def write_atomically(path: FilePath, parts: Sequence[Part], *, sync: bool = True, replace: bool = True) -> None:
    """Make `parts`, joined, the content of `path`. Safe from many threads and processes at once.

    Without `replace`, a file that is already there stays, and the error has the `errno` EEXIST.
    """
    stream_atomically(path, lambda: in_blocks(parts), sum(map(len, parts)), sync=sync, replace=replace)


def stream_atomically(path: FilePath, batches: Batches, size: int, *, sync: bool = True, replace: bool = True) -> None:
    """As `write_atomically`, of `size` bytes that are made on the way. A batch is written before the next is made."""
    path = os.fspath(path)

    def create(sibling: str) -> int:
        return os.open(sibling, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if os.path.exists(path) else 0o666)

    def fill(sibling: str, descriptor: int) -> None:
        _reserve(descriptor, size)
        for parts in batches():
            _write_all(descriptor, parts)

    _publish(path, create, fill, sync=sync, replace=replace)


def in_blocks(parts: Iterable[Part], *, fleeting: bool = False) -> Iterator[list[Part]]:
    """Regroup a file's bytes into batches of one size. The page cache fills such aligned blocks a quarter faster.

    The memory of a `fleeting` part is used again for the next part, so what must wait for that is copied.
    """
    block: list[Part] = []
    room = _BLOCK_SIZE
    for part in parts:
        rest = memoryview(part)
        while len(rest) >= room:
            yield [*block, rest[:room]]
            rest = rest[room:]
            block = []
            room = _BLOCK_SIZE
        block.append(bytes(rest) if fleeting else rest)
        room -= len(rest)
    if room < _BLOCK_SIZE:
        yield block


def complete_atomically(path: str, begin: Callable[[str], object], ending: Callable[[str], Part]) -> None:
    """As `write_atomically`, of a file that `begin` writes under the name that it is given, and then its `ending`."""

    def create(sibling: str) -> int:
        try:
            begin(sibling)
            return os.open(sibling, os.O_WRONLY | os.O_APPEND)
        except BaseException:
            _discard(sibling)
            raise

    def fill(sibling: str, descriptor: int) -> None:
        _write_all(descriptor, [ending(sibling)])

    _publish(path, create, fill, sync=True, replace=True)


def _publish(
    path: str, create: Callable[[str], int], fill: Callable[[str, int], None], *, sync: bool, replace: bool
) -> None:
    try:
        # A sweep can take the sibling before it is locked, or from a machine that does not see the lock.
        if not any(_write_and_rename(path, create, fill, sync, replace) for _ in range(_ATTEMPTS)):
            raise OSError(errno.ENOENT, "Its temporary file keeps being deleted")
    except Error:  # from making a batch
        raise
    except OSError as error:
        raise access_error("write", path, error) from None


def sweep_leftovers(folder: FilePath) -> int:
    """Delete what killed writers left in `folder`, and return how many files that was. Live writers keep theirs."""
    try:
        names = os.listdir(folder or ".")
    except OSError:
        return 0
    return sum(is_leftover(os.path.join(folder, name), delete=True) for name in names if name.endswith(_SUFFIX))


def is_leftover(path: str, *, delete: bool = False) -> bool:
    """Tell whether `path` is the sibling of a writer that was killed."""
    if not (path.endswith(_SUFFIX) and os.path.basename(path).startswith(_PREFIX)):
        return False
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            abandoned = _is_abandoned(descriptor)
            if abandoned and delete:
                os.unlink(path)
            return abandoned
        finally:
            os.close(descriptor)
    except OSError:  # it was renamed or swept meanwhile, or it is not ours to delete
        return False


def _write_and_rename(
    path: str, create: Callable[[str], int], fill: Callable[[str, int], None], sync: bool, replace: bool
) -> bool:
    """Return False if the sibling was gone when its turn came."""
    sibling = os.path.join(os.path.dirname(path), _PREFIX + os.urandom(8).hex() + _SUFFIX)
    descriptor = create(sibling)
    try:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _inherit_access(descriptor, path)
        fill(sibling, descriptor)
        if sync:
            os.fsync(descriptor)
        else:
            os.close(os.dup(descriptor))  # NFS reports a full disk only on a close, and this one keeps the lock
        require_unchanged()  # the files that `parts` were made from
        if replace:
            os.replace(sibling, path)
        else:
            _rename_unless_taken(sibling, path)
    except BaseException as error:
        _discard(sibling)
        if isinstance(error, FileNotFoundError):
            return False
        raise
    finally:
        os.close(descriptor)
    return True


def _discard(sibling: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(sibling)


def _inherit_access(descriptor: int, path: str) -> None:
    """Let nobody read the new file who could not read the one at `path`. A step that is refused grants nothing."""
    try:
        old = os.stat(path)
    except OSError:
        return
    for owner in (old.st_uid, -1):  # only root may give a file away, but a member may give it to the group
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, old.st_gid)
            break
    mode = stat.S_IMODE(old.st_mode) & 0o777
    if os.fstat(descriptor).st_gid != old.st_gid or not _inherit_acl(descriptor, path):
        # These bits would now serve other people, who get what everybody had.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with contextlib.suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, mode)


def _inherit_acl(descriptor: int, path: str) -> bool:
    """Tell whether the new file now has the access control list of the old, or none as it had none."""
    if not hasattr(os, "listxattr"):
        return True
    try:
        if _ACL in os.listxattr(path):
            os.setxattr(descriptor, _ACL, os.getxattr(path, _ACL))
        elif _ACL in os.listxattr(descriptor):  # the folder's default
            os.removexattr(descriptor, _ACL)
    except OSError as error:
        return error.errno == errno.ENOTSUP
    return True


def _reserve(descriptor: int, size: int) -> None:
    """Have the blocks allocated at once, which saves ext4 a third of a write's time. If that fails, nothing is lost."""
    if _fallocate and size >= _RESERVED_FROM:
        _fallocate(descriptor, _KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))


def _write_all(descriptor: int, parts: Sequence[Part]) -> None:
    left = deque(memoryview(part) for part in parts if len(part))
    while left:
        written = os.writev(descriptor, list(itertools.islice(left, _PARTS_PER_CALL)))
        while left and written >= len(left[0]):
            written -= len(left.popleft())
        if written:
            left[0] = left[0][written:]


def _rename_unless_taken(sibling: str, path: str) -> None:
    try:
        os.link(sibling, path)
    except OSError:
        if os.path.exists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        os.replace(sibling, path)  # the file system has no hard links, or `path` is a dangling link
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(sibling)


def _is_abandoned(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # with no locks, only age can tell
        return time.time() - os.fstat(descriptor).st_mtime > _ABANDONED_AFTER_SECONDS
    return True
