"""The compile cache's folder: files by name, private to the user and bounded in size.

A module is native code, so a folder that anyone else can write to is never used. The folder is
held open, and so cannot be swapped for another after that check. A file appears by renaming, whole
or not at all, and is never changed in place.
"""

import contextlib
import fcntl
import io
import os
import shutil
import stat
import warnings
import weakref
from collections.abc import Iterator
from typing import IO, BinaryIO

from ._errors import Error

_DEFAULT_MEGABYTES = 8000
_LOCK = ".lock"
_locks: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def _close_locks() -> None:
    """A lock lasts while any process has its file open, and a fork would keep it from others."""
    for lock in _locks:
        lock.close()


os.register_at_fork(after_in_child=_close_locks)


class Folder:
    def __init__(self, descriptor: int, limit: int) -> None:
        self._descriptor = descriptor
        self._limit = limit

    def open(self, name: str) -> BinaryIO:
        """Also marks the file as used, which puts it last in line for eviction."""
        with contextlib.suppress(OSError):  # A folder that is read-only still serves.
            os.utime(name, dir_fd=self._descriptor)
        return open(name, "rb", opener=self._open)

    def store(self, name: str, content: IO[bytes]) -> None:
        """Does nothing if the file is too large, or if the disk has no room for it."""
        size = content.seek(0, os.SEEK_END)
        if size > self._limit:
            return
        content.seek(0)
        # The part of a process that is killed here is evicted as any other file is.
        part = f"{os.urandom(8).hex()}.part"
        try:
            with self.locked("size"):
                self._evict(self._limit - size)
                with open(part, "xb", opener=self._open) as file:
                    shutil.copyfileobj(content, file, 1 << 20)
                os.replace(part, name, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)
        except OSError as error:
            warnings.warn(f"Plumb cannot add to its compile cache: {error}", stacklevel=1)
        finally:
            self._remove(part)

    @contextlib.contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Waits for other threads and processes. The system releases the lock of one that dies."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # Without locks, work is only repeated.
                lock = stack.enter_context(io.FileIO(name + _LOCK, "a", opener=self._open))
                _locks.add(lock)
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _open(self, name: str, flags: int) -> int:
        return os.open(name, flags, 0o600, dir_fd=self._descriptor)

    def _remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(name, dir_fd=self._descriptor)

    def _evict(self, room: int) -> None:
        """Keeps the most recently used files that together fit in `room` bytes."""
        with os.scandir(self._descriptor) as entries:
            files = [(e.name, e.stat()) for e in entries if not e.name.endswith(_LOCK)]
        for name, status in sorted(files, key=lambda file: -file[1].st_mtime_ns):
            room -= status.st_size
            if room < 0:
                self._remove(name)


@contextlib.contextmanager
def opened() -> Iterator[Folder | None]:
    """None if the cache is switched off, or cannot be used."""
    limit, descriptor = _limit(), None
    if limit:
        path = _path()
        try:
            descriptor = _open_private(path)
        except OSError as error:
            warnings.warn(
                f"Plumb compiles afresh, since it cannot use the cache {path}: {error.strerror};"
                " set PLUMB_CACHE_DIR to a folder of your own",
                stacklevel=1,
            )
    try:
        yield None if descriptor is None else Folder(descriptor, limit)
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _limit() -> int:
    megabytes = os.environ.get("PLUMB_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not megabytes.strip().isdecimal():
        raise Error(f"PLUMB_CACHE_MB must be a whole number of megabytes, not '{megabytes}'")
    return int(megabytes) * 10**6


def _path() -> str:
    """A subfolder, so that eviction never meets the user's own files."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = os.environ.get("PLUMB_CACHE_DIR") or os.path.join(caches, "plumb")
    return os.path.join(os.path.expanduser(folder), f"plumb-modules-{os.geteuid()}")


def _open_private(path: str) -> int:
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    status = os.fstat(descriptor)
    if status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return descriptor
    os.close(descriptor)
    raise PermissionError(None, "other users can write to it")
