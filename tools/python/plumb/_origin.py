"""What a model was opened from, so that a pickle can carry it whole to another process."""

import mmap
import os
import re
import weakref
from collections.abc import Iterable
from typing import IO

from ._errors import Error


class KeptFile:
    """A file that is read again only if it is still as it was when this was made."""

    def __init__(self, path: str | bytes) -> None:
        self._path = os.path.abspath(os.fsdecode(path))
        self._identity = self._current_identity()

    def read(self) -> bytes:
        if self._identity and self._current_identity() == self._identity:
            with open(self._path, "rb") as file:
                content = file.read()
            if self._current_identity() == self._identity:
                return content
        raise Error(
            f"the model cannot be pickled, since {self._path} has changed or gone since it was"
            " loaded; load it again"
        )

    def _current_identity(self) -> tuple[int, ...] | None:
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class HeldFile:
    """A file of Plumb's own, which never changes but may have no name, and so is held open."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    def read(self) -> bytes:
        with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as content:
            return content[:]


Content = KeptFile | HeldFile | bytes


def content_of(source: Content) -> bytes:
    return source if isinstance(source, bytes) else source.read()


class Origin:
    """The arguments of `load`. Each parameter file comes with its "SCOPE=", which may be empty."""

    def __init__(self, parameters: Iterable[bytes], **options: object) -> None:
        self.options = options
        self.module: Content | None = None  # On the CPU, the runtime still has it.
        self.parameters: list[tuple[bytes, Content]] = []
        for text in parameters:
            scope = found[0] if (found := re.match(rb"[^=/\\]*=", text)) else b""
            self.parameters.append((scope, KeptFile(text.removeprefix(scope))))
