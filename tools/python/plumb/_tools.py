"""Runs the tools that need LLVM, each in a process of its own.

So importing plumb never loads LLVM, which may be missing or may clash with another package's, and
a compilation can be interrupted, or run out of memory, without ending the interpreter.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from ._errors import CompileError, Error

Option = str | int | float | os.PathLike[str] | Sequence[object] | Mapping[str, object] | None

# The tools lie beside the extension, which is only found here, since loading it imports NumPy.
_NATIVE = find_spec("._native", __package__)
assert _NATIVE and _NATIVE.origin
_FOLDER = Path(_NATIVE.origin).with_name("bin")
_FAILURE = 2  # The tools' status. 0 and 1 are answers.
_WHEEL = "the self-contained plumb-ml wheel (Plumb's scripts/wheel builds it)"
_NOT_BUILT = (
    "this installation of Plumb was built without its compiler, because MLIR 22 was not found;"
    f" replace it with {_WHEEL}, or install what Plumb's docs/installing.md lists and build again;"
    " give pip --force-reinstall --no-cache-dir"
)
_NO_LIBRARY = (
    "this build of Plumb's compiler needs the libraries of LLVM and MLIR 22 and of protobuf-c"
    " (on Debian: apt-get install libmlir-22 libprotobuf-c1 libspirv-cross-c-shared0),"
    f" unlike {_WHEEL}: "
)


def _is_self_contained() -> bool:
    return _FOLDER.with_name("lib").is_dir()


def _environment() -> dict[str, str]:
    """Where /proc is not mounted, the loader must be told the tool's folder to find its library."""
    return {**os.environ, "LD_ORIGIN_PATH": str(_FOLDER)}


def flags(options: Mapping[str, Option]) -> Iterator[str]:
    """Keywords as the flags of the same names, which the tool alone judges."""
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from (f"--{name}={key}={_text(item)}" for key, item in value.items())
        elif isinstance(value, list | tuple):
            yield from (f"--{name}={item}" for item in value)
        elif value is not None:
            yield f"--{name}={_text(value)}"


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return "x".join(map(str, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def path_of(file: IO[bytes]) -> str:
    """For a TemporaryFile, which has no name, and so is never left behind."""
    file.flush()
    return f"/dev/fd/{file.fileno()}"


def _wait_for(
    command: Sequence[str | Path], stdin: bytes, files: Sequence[IO[bytes]]
) -> subprocess.CompletedProcess[bytes]:
    """subprocess.run would kill an interrupted tool, which then could not remove its files."""
    pipe, shared = subprocess.PIPE, [file.fileno() for file in files]
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=shared, env=_environment()
    ) as tool:
        try:
            output, said = tool.communicate(stdin)
        finally:
            tool.terminate()
            tool.wait()
    return subprocess.CompletedProcess(command, tool.returncode, output, said)


def require(tool: str) -> None:
    if not (_FOLDER / tool).exists():
        raise CompileError(_NOT_BUILT)


def run(
    tool: str,
    arguments: Sequence[str],
    stdin: bytes = b"",
    failure: type[Error] = Error,
    files: Sequence[IO[bytes]] = (),
) -> subprocess.CompletedProcess[bytes]:
    """Raises `failure` with the tool's sentence, or passes on what else it had to say.

    `files` are the temporary files that the arguments name.
    """
    require(tool)
    done = _wait_for([_FOLDER / tool, *arguments], stdin, files)
    said = done.stderr.decode(errors="replace")
    for file in files:
        said = said.replace(path_of(file), f"a temporary file in {tempfile.gettempdir()}")
    has_started = 0 <= done.returncode <= _FAILURE
    lacks_library = not has_started and re.search("shared librar|Library not loaded", said)
    if lacks_library and not _is_self_contained():
        raise CompileError(_NO_LIBRARY + said.strip().removeprefix(f"{_FOLDER / tool}: "))
    if not 0 <= done.returncode < _FAILURE:
        sentence = said.strip().removeprefix(f"{tool}: ")
        raise failure(sentence or f"{tool} ended with status {done.returncode}")
    print(said, end="", file=sys.stderr)
    return done


def _become(tool: str) -> None:
    """The console command."""
    # A tool that needs the system's LLVM is tried first, since the loader's own message is no help.
    if not _is_self_contained():
        try:
            run(tool, ["--version"])
        except Error as error:
            print(f"{tool}: {error}", file=sys.stderr)
            sys.exit(_FAILURE)
    os.execve(_FOLDER / tool, [tool, *sys.argv[1:]], _environment())
