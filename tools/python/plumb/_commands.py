"""The console commands that take a model. Each converts a framework's, and then becomes the tool.

They know none of the tools' flags. Any word that names a framework's file is converted, and the
tool, which alone knows its operands, reads the conversions of those.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise

from . import _tools
from ._errors import CompileError
from ._frameworks.kinds import Kind, kind_of_file

_STANDARD_INPUT = "/dev/stdin"


def compile_command() -> None:
    _convert_and_become("plumb-compile")


def diagnose_command() -> None:
    _convert_and_become("plumb-diagnose")


def opt_command() -> None:
    _convert_and_become("plumb-opt", compiles=False)


def _convert_and_become(tool: str, compiles: bool = True) -> None:
    try:
        if models := list(_frameworks_models(sys.argv[1:])):
            # This is imported late, so that any other model starts sooner.
            from ._frameworks.conversion import convert

            scratch = _folder_until_exit()
            for word, path, kind in models:
                name = "<stdin>" if path == _STANDARD_INPUT else path
                converted = convert(kind, path, name, scratch)
                # The user's flags come later, and so prevail.
                sys.argv[1:1] = [f"--converted={word}={converted}", *kind.flags * compiles]
    except (CompileError, OSError, KeyboardInterrupt) as error:
        print(f"{tool}: {str(error) or 'interrupted'}", file=sys.stderr)
        sys.exit(_tools._FAILURE)
    _tools._become(tool)


def _frameworks_models(words: Sequence[str]) -> Iterator[tuple[str, str, Kind]]:
    """Each word that is MODEL or NAME=MODEL for such a model, with its path and its kind."""
    for before, word in pairwise(["", *words]):
        is_flag = word.startswith("-") and word != "-" and "--" not in words[: words.index(word)]
        # Standard input must be left alone after a flag such as -o.
        may_be_value = before.startswith("-") and before != "--" and "=" not in before
        if is_flag or (word == "-" and may_be_value):
            continue
        path = word if os.path.exists(word) else word.split("=", 1)[-1]
        if path == "-":
            path = _rereadable_input()
        if kind := kind_of_file(path):
            yield word, path, kind


def _rereadable_input() -> str:
    """A pipe is replaced by a copy, since the tool needs the bytes that were looked at."""
    if sys.stdin and not sys.stdin.isatty() and not sys.stdin.seekable():
        import shutil
        import tempfile

        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
            copy.seek(0)
            os.dup2(copy.fileno(), sys.stdin.fileno())
    return _STANDARD_INPUT


def _folder_until_exit() -> str:
    """The tool replaces this process, so a child waits for its end and then removes the folder."""
    import shutil
    import tempfile

    folder = tempfile.mkdtemp()
    ended, alive = os.pipe()
    if not os.fork():
        try:
            os.setsid()  # Ctrl-C must not reach it.
            os.close(alive)
            os.read(ended, 1)
            shutil.rmtree(folder)
        finally:
            os._exit(0)
    os.close(ended)
    os.set_inheritable(alive, True)
    return folder
