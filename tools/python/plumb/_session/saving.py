"""What SessionOptions.optimized_model_filepath receives.

Programs go on to read that file as ONNX. Plumb's optimisations have no such form, so it is a copy
of the model, unless its name asks for the module.
"""

import filecmp
import os
import shutil

from .._errors import InputError
from .._model import Model
from .opening import Opener


def save(opener: Opener, model: Model, path: str) -> None:
    if path.endswith(".plumb"):
        _write(path, model._module())
        return
    if path.endswith(".ort") or opener.initializers:
        cannot = "replaced initializers" if opener.initializers else "the .ort format"
        raise InputError(f"Plumb cannot save a model with {cannot}; end the name in .plumb")
    for name, source in opener.weight_files.items():
        _copy_weights(source, os.path.join(os.path.dirname(path), name))
    if isinstance(opener.source, bytes):
        _write(path, opener.source)
    elif not (os.path.exists(path) and os.path.samefile(path, opener.source)):
        shutil.copyfile(opener.source, path)


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)


def _copy_weights(source: str, path: str) -> None:
    """The caller did not name this file, so one that is there may well be another model's."""
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
        shutil.copyfile(source, path)
    elif not os.path.samefile(source, path) and not filecmp.cmp(source, path, shallow=False):
        raise InputError(f"saving the model would overwrite {path}; save it in another folder")
