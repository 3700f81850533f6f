"""Converting a model for a tool, which is then told where the result lies.

A framework's object is converted in this process, which has the framework loaded. A file is
converted in a child, because the converters bring their own LLVM, print, and crash on damage.
"""

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from .._errors import CompileError
from .kinds import JAX, PYTORCH, Kind

REFUSAL = "refusal.txt"  # Where the child leaves its sentence, apart from the converter's noise.


def convert(
    kind: Kind,
    model: object,
    name: str,
    scratch: str,
    example_inputs: object = None,
    dynamic_shapes: object = None,
) -> Path:
    """Converts a path, bytes or an object into a file under `scratch`. Messages call it `name`."""
    require_converter(kind, name)
    # Loading a .pt2 can run any code, so no file may turn out to be one to the caller's surprise.
    if kind is PYTORCH and isinstance(model, str | bytes) and not name.lower().endswith(".pt2"):
        raise CompileError(
            f"{name}: it is a .pt2 archive, which can run code when it is loaded; if you trust it,"
            " give it by a file name that ends in .pt2"
        )
    folder = Path(tempfile.mkdtemp(dir=scratch))
    try:
        if isinstance(model, bytes):
            (folder / "source").write_bytes(model)
            model = os.fspath(folder / "source")
        if isinstance(model, str):
            return _convert_in_child(kind, model, folder)
        if kind is JAX:
            from . import from_jax

            return from_jax.convert_exported(model, folder)
        assert kind is PYTORCH
        from .._torch.export import to_onnx

        return to_onnx(model, folder, example_inputs, dynamic_shapes)
    except ImportError as error:
        raise CompileError(f"{name}: {import_failure(kind.extra, error)}") from error
    except CompileError as error:
        raise CompileError(f"{name}: {error}") from error.__cause__


def require_converter(kind: Kind, name: str) -> None:
    if not all(map(_is_installed, kind.modules)):
        raise CompileError(
            f"{name}: {kind.name} needs its converter: pip install 'plumb-ml[{kind.extra}]'"
        )


def import_failure(extra: str, error: ImportError) -> str:
    return (
        f"the converter cannot be imported ({error}); install the versions that Plumb asks for:"
        f" pip install 'plumb-ml[{extra}]'"
    )


def _is_installed(module: str) -> bool:
    return bool(sys.modules.get(module) or importlib.util.find_spec(module))


def _convert_in_child(kind: Kind, path: str, folder: Path) -> Path:
    with open(path, "rb") as source:
        done = subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}.child", kind.extra, folder],
            stdin=source,
            capture_output=True,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
    if not done.returncode:
        return next(folder.glob("model.*"))
    if (folder / REFUSAL).exists():
        raise CompileError((folder / REFUSAL).read_text("utf-8"))
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    cause = signal.strsignal(-done.returncode) if done.returncode < 0 else last_line[:300]
    raise CompileError(
        f"the file is {kind.name}, but its converter fails on it ({cause}); if it is damaged,"
        " fetch or export it again"
    )
