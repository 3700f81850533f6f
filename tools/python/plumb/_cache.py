"""The compile cache: modules for this machine, by the digest of all that they were made from.

KEY.plumb is a module, whose checksums are verified each time that it is opened. Only the compiler
knows which files of external weights a model names, so it lists them in MODEL.weights, and their
content joins the key. A list that is damaged thus leads to a key that has no module.
"""

import contextlib
import errno
import functools
import io
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, BinaryIO, Protocol

from . import _cache_folder, _model, _native, _tools
from ._cache_folder import Folder
from ._compile import compile_into
from ._digest import Part, digest
from ._errors import CompileError, Error
from ._model import Model
from ._operands import identify

# The lines of /proc/cpuinfo that tell x86-64 and AArch64 processors apart.
_PROCESSOR_FACTS = ("vendor_id", "cpu family", "model", "flags", "CPU ", "Features")


class Entry(Protocol):
    name: str  # The digest of all that is known of it beforehand.

    def build(self, module: IO[bytes], /) -> object: ...
    def find(self, folder: Folder) -> BinaryIO: ...
    def store(self, folder: Folder, module: IO[bytes]) -> None: ...


def load(key: Iterable[Part], build: Callable[[IO[bytes]], object], **options: Any) -> Model:
    """Opens the module for `key`, which `build` is first asked to write if the cache lacks it."""
    return load_entry(_KeyedEntry(key, build), **options)


def load_entry(entry: Entry, **options: Any) -> Model:
    """The options are those of plumb.load."""
    with _cache_folder.opened() as folder, contextlib.ExitStack() as stack:
        if folder:
            if model := _load_stored(folder, entry, options):
                return model
            # Of several processes that start together, one compiles and the others wait for it.
            # Names share their locks, so that those files stay few.
            stack.enter_context(folder.locked(entry.name[:2]))
            if model := _load_stored(folder, entry, options):
                return model
        file = stack.enter_context(tempfile.TemporaryFile())
        entry.build(file)
        if folder:
            entry.store(folder, file)
        return _model.load_own_file(file, **options)


def _load_stored(folder: Folder, entry: Entry, options: Mapping[str, Any]) -> Model | None:
    with contextlib.suppress(OSError, Error), entry.find(folder) as file:
        return _model.load_own_file(file, **options)
    return None


class _KeyedEntry:
    """A module whose caller knows all that it is made from."""

    def __init__(self, key: Iterable[Part], build: Callable[[IO[bytes]], object]) -> None:
        self.name, self.build = _name(key), build

    def find(self, folder: Folder) -> BinaryIO:
        return folder.open(f"{self.name}.plumb")

    def store(self, folder: Folder, module: IO[bytes]) -> None:
        folder.store(f"{self.name}.plumb", module)


class ModelEntry:
    """The module of a model that may keep weights in further files."""

    def __init__(
        self, source: str | bytes, flags: Mapping[str, _tools.Option], parameters: bytes
    ) -> None:
        """`source` is a path or a model. `parameters` is a safetensors file, or is empty."""
        self._source, self._flags, self._parameters = source, flags, parameters
        self._listed = b""  # What --list-weight-files wrote.
        self._started = time.time_ns()
        self.name = self._current_name()

    def weight_files(self) -> dict[str, str]:
        """Their paths by the model's names for them, once the module has been found or built."""
        folder = "" if isinstance(self._source, bytes) else os.path.dirname(self._source)
        names = map(os.fsdecode, self._listed.split(b"\0")[:-1])
        return {name: os.path.join(folder, name) for name in names}

    def find(self, folder: Folder) -> BinaryIO:
        with folder.open(f"{self.name}.weights") as file:
            self._listed = file.read()
        return folder.open(f"{self._current_key()}.plumb")

    def store(self, folder: Folder, module: IO[bytes]) -> None:
        """A file that changed meanwhile would give its new key to a module of its old content."""
        with contextlib.suppress(OSError):
            key, paths = self._current_key(), self.weight_files().values()
            changes = [look(path).st_ctime_ns for path in paths for look in (os.stat, os.lstat)]
            if max(changes, default=0) < self._started and self._current_name() == self.name:
                folder.store(f"{key}.plumb", module)
                folder.store(f"{self.name}.weights", io.BytesIO(self._listed))

    def build(self, module: IO[bytes]) -> None:
        # The key does not know the converters, and the one for PyTorch runs code from the file.
        if kind := identify(self._source)[2]:
            raise CompileError(f"a session cannot open {kind.name}; give it to plumb.compile first")
        with tempfile.TemporaryFile() as listed, tempfile.TemporaryFile() as parameters:
            parameters.write(self._parameters)
            files = {"list_weight_files": listed}
            if self._parameters:
                files["parameters"] = parameters
            compile_into(module, self._source, files, **self._flags)
            self._listed = listed.read()

    def _current_name(self) -> str:
        settings: list[Part] = [*_tools.flags(self._flags), self._parameters]
        if isinstance(self._source, bytes):
            return _name([*settings, self._source])
        with open(self._source, "rb") as file:
            return _name([*settings, file])

    def _current_key(self) -> str:
        with contextlib.ExitStack() as stack:
            paths = self.weight_files().values()
            files = [stack.enter_context(_open_regular(path)) for path in paths]
            return digest([self.name, self._listed, *files])


def _open_regular(path: str) -> io.BufferedReader:
    if not os.path.isfile(path):  # Opening a pipe would wait for ever.
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return open(path, "rb")


def _name(parts: Iterable[Part]) -> str:
    return digest([_installation(), *parts])


@functools.cache
def _installation() -> str:
    _tools.require("plumb-compile")
    return digest([_native.version, _processor(), *_installed_files()])


def _installed_files() -> list[str]:
    """Every build from a checkout has the same version number, but not the same files."""
    package = os.path.dirname(_native.__file__)
    paths = (
        os.path.join(folder, name)
        for folder, _, names in os.walk(package, followlinks=True)
        if not folder.endswith("__pycache__")
        for name in names
    )
    statuses = ((path, os.stat(path)) for path in paths if os.path.exists(path))
    return sorted(f"{path} {status.st_size} {status.st_mtime_ns}" for path, status in statuses)


def _processor() -> str:
    """Machines that share a home folder may differ in the code that `cpu="host"` gives."""
    try:
        with open("/proc/cpuinfo") as lines:
            first = itertools.takewhile(str.strip, lines)
            return "".join(line for line in first if line.startswith(_PROCESSOR_FACTS))
    except OSError:
        return f"{os.uname().nodename} {os.uname().machine}"
