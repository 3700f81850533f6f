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
from .._model import Bytes, FilePath, Model
from . import environment, keys
from .options import SessionOptions
from .providers import CPU, Request, kind_of
from .values import OrtValue

Shapes = Mapping[str, tuple[int, ...]]

# What a session falls back to: the CPU, or for a module that has no code for it, any device.
_LAST_RESORT = Request("", {})
_SAFETENSORS_KINDS = {"f": "F", "i": "I", "u": "U", "c": "C", "V": "BF"}


class Opener:
    """Holds a copy of the session's options, so that a fallback opens the same model."""

    def __init__(self, source: Source, options: Any, requests: list[Request]) -> None:
        if not isinstance(options, SessionOptions):
            warn(
                "Plumb cannot see the initializers or the dimensions in another library's options;"
                " use plumb.SessionOptions"
            )
        if isinstance(source, Message):
            source = source.SerializeToString()
        self.source = bytes(source) if isinstance(source, Bytes) else _absolute(source)
        self._options: dict[str, Any] = {
            "threads": max(options.intra_op_num_threads, 0),
            "seed": environment.seed,
        }
        self._dimensions = dict(getattr(options, "_dimensions", {}))
        values = getattr(options, "_initializers", {})
        self.initializers, self._parameters = [*values], _safetensors(values)
        self.weight_files: dict[str, str] = {}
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

    def _open(self, device: str | None, shapes: Shapes | None = None) -> Model:
        if _model.is_module(self.source):
            if self.initializers:
                raise InputError("a module's initializers are fixed; give the session the model")
            return _model.load(self.source, device=device, **self._options)
        flags: dict[str, Any] = {"target": kind_of(device or "cpu"), "cpu": "host"}
        flags |= {"keep_declarations": True, "dim": self._dimensions, "input_shape": shapes}
        entry = _cache.ModelEntry(self.source, flags, self._parameters)
        model = _cache.load_entry(entry, device=device, **self._options)
        self.weight_files = entry.weight_files()
        return model

    def specialize(self, model: Model, shapes: Shapes) -> Model | None:
        """Compiles the model for these input shapes. None if the session was given a module."""
        return None if _model.is_module(self.source) else self._open(model.device, shapes)


def warn(message: str) -> None:
    """The warning points at the line outside this package that led to it."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _absolute(path: FilePath) -> str:
    """os.path.abspath would collapse `link/..` without following the link."""
    return os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)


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
