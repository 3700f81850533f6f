"""From a session's model and options to an open module, on the first provider that takes it."""

import json
import os
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _cache, _model
from .._compile import Message, Source
from .._errors import Error, InputError
from .._model import Bytes, Model
from . import environment, keys
from .options import SessionOptions
from .providers import CPU, Request, kind_of
from .values import OrtValue

# What a session falls back to: the CPU, or for a module that has no code for it, any device.
_LAST_RESORT = Request("", {})
_SAFETENSORS_KINDS = {"f": "F", "i": "I", "u": "U", "c": "C", "V": "BF"}


class Opener:
    """Keeps what it was given as it was, for the later providers that a failure may call for."""

    def __init__(self, source: Source, options: Any, requests: list[Request]) -> None:
        if not isinstance(options, SessionOptions):
            warn(
                "Plumb cannot see the initializers or the dimensions in another library's options;"
                " use plumb.SessionOptions"
            )
        if isinstance(source, Message):
            source = source.SerializeToString()
        self.source = bytes(source) if isinstance(source, Bytes) else os.path.abspath(source)
        self._options: dict[str, Any] = {
            "threads": options.intra_op_num_threads,
            "seed": environment.seed,
        }
        self._dimensions = dict(getattr(options, "_dimensions", {}))
        self._initializers = _safetensors(getattr(options, "_initializers", {}))
        self.waiting = [*requests]
        if _entry(options, keys.NO_CPU_FALLBACK) != "1":
            self.waiting.append(_LAST_RESORT)
        elif not requests or any(request.provider == CPU for request in requests):
            raise InputError(f"{keys.NO_CPU_FALLBACK} needs a list of providers without the CPU")

    def open_next(self) -> tuple[Model, Request]:
        """Some provider must be waiting. Each that is passed over gives a warning."""
        while (request := self.waiting.pop(0)).provider not in (CPU, _LAST_RESORT.provider):
            try:
                if not (device := request.device):
                    raise Error("Plumb has no device here for it")
                return self._open(device), request
            except Error as error:
                if not self.waiting:
                    raise Error(
                        f"{request.provider} cannot be used: {error};"
                        f" and {keys.NO_CPU_FALLBACK} rules out the CPU"
                    ) from None
                warn(f"Plumb passes over {device or request.provider}: {error}")
        self.waiting.clear()
        return self._open(request.device), request

    def save(self, model: Model, path: str) -> None:
        """Writes the module that is open, which a session takes in place of the model."""
        source = self.source
        if isinstance(source, str) and os.path.exists(path) and os.path.samefile(path, source):
            raise InputError(f"optimized_model_filepath would overwrite the model {path} itself")
        module = model._module()
        with open(path, "wb") as file:
            file.write(module)

    def _open(self, device: str | None) -> Model:
        if not _model.is_module(self.source):
            flags: dict[str, Any] = {
                "target": kind_of(device or "cpu"),
                "cpu": "host",
                "keep_declarations": True,
                "dim": self._dimensions,
            }
            return _cache.load_model(
                self.source, flags, self._initializers, device=device, **self._options
            )
        if self._initializers:
            raise InputError("a module's initializers are fixed; give the session the ONNX model")
        return _model.load(self.source, device=device, **self._options)


def warn(message: str) -> None:
    """The warning points at the line outside this package that led to it."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _entry(options: Any, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None


def _safetensors(values: Mapping[str, OrtValue]) -> bytes:
    """The file for --parameters, or nothing if there are no values."""
    header, data, end = {}, [], 0
    for name, value in values.items():
        array = np.asarray(value.numpy())
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        kind = _SAFETENSORS_KINDS.get(array.dtype.kind)
        if not kind and array.dtype != bool:
            raise InputError(f"initializer '{name}' is {array.dtype}; Plumb takes only numbers")
        dtype = f"{kind}{8 * array.itemsize}" if kind else "BOOL"
        offsets = [end, end := end + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data.append(array.tobytes())
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *data]) if values else b""
