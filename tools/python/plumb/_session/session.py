"""InferenceSession: a model that runs as ONNX Runtime's does."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._compile import Message, Source
from .._errors import CancelledError, Error, InputError
from .._model import Bytes, Model
from .._tensors import view
from . import keys
from .binding import IOBinding
from .opening import Opener, warn
from .options import RunOptions, SessionOptions
from .providers import Provider, provider_of, requests
from .saving import save
from .signature import ModelMetadata, NodeArg, Signature
from .values import OrtValue, Tensor

Names = Sequence[str] | None
_MOST_SPECIALIZED = 4
_NO_PROFILE = (
    "a session writes no profile; compile the model, and run plumb-benchmark-module --profile"
)


class InferenceSession:
    """Compiles a model for this machine, or loads a module, on the first provider that takes it."""

    model: Model

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        enable_fallback: bool = True,
        disabled_optimizers: object = None,  # Plumb has none of ONNX Runtime's.
        **unknown: object,
    ) -> None:
        for name in unknown:
            warn(f"Plumb ignores the keyword '{name}' of InferenceSession, as ONNX Runtime does")
        # Libraries read ONNX Runtime's private `_model_path` and `_sess_options`.
        is_path = not isinstance(path_or_bytes, Bytes | Message)
        self._model_path = os.fspath(path_or_bytes) if is_path else None  # type: ignore[arg-type]
        self._sess_options = sess_options or SessionOptions()
        self._may_fall_back = bool(enable_fallback)
        self._switching = threading.Lock()
        self._start(
            Opener(path_or_bytes, self._sess_options, requests(providers, provider_options))
        )
        if self._sess_options.enable_profiling:
            warn(_NO_PROFILE)
        if path := self._sess_options.optimized_model_filepath:
            save(self._opener, self.model, os.fspath(path))

    def _start(self, opener: Opener) -> None:
        model, request = opener.open_next()
        if model.uses_state:
            raise InputError("this module keeps state between runs; open it with plumb.load")
        self._signature = Signature(model)
        self._specialized: dict[tuple[object, ...], Model] = {}
        for name in opener.initializers:
            if not self._signature.has_initializer(name):
                warn(f"the model has no initializer '{name}' to replace")
        self._opener, self._request, self.model = opener, request, model

    # ---- Running ----

    def run(
        self, output_names: Names, input_feed: Mapping[str, object], run_options: Any = None
    ) -> list[Any]:
        """The results of these names, or all of them."""
        return self._run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        feed = {name: value._tensor for name, value in input_dict_ort_values.items()}
        return [OrtValue(result) for result in self._run(output_names, feed, run_options)]

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, object],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: Any = None,
    ) -> None:
        """Calls `callback(results, user_data, error)` on another thread. `error` may be empty."""

        def run(feed: Mapping[str, object]) -> None:
            try:
                results, failure = self._run(output_names, feed, run_options), ""
            except Exception as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        threading.Thread(target=run, args=[{**input_feed}]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding._run(self, run_options)

    def _run(
        self,
        names: Names,
        feed: Mapping[str, object],
        options: Any,
        into: Mapping[str, Tensor] | None = None,
    ) -> list[Any]:
        signature = self._signature
        for name in signature.scalars:  # ONNX Runtime takes one element in any shape for a scalar.
            if isinstance(value := feed.get(name), np.ndarray) and value.ndim and value.size == 1:
                feed = {**feed, name: value.reshape(())}
        cancellation = None
        if options is not None:
            if options.terminate:
                raise CancelledError("the run was cancelled, since RunOptions.terminate is set")
            cancellation = getattr(options, "_cancellation", None)
        while True:
            model = self.model
            try:
                results = self._run_on(model, model._bind((), feed), into or None, cancellation)
                break
            except (InputError, CancelledError):
                raise
            except (Error, MemoryError) as error:
                if not self._fall_back(model, error):
                    raise
        if isinstance(options, RunOptions) and options._entries.get(keys.SHRINK_ARENAS):
            model._native.release_memory()
        for place, labels in signature.labels.items():
            results[place] = labels.restore(results[place])
        try:
            return [results[signature.places[name]] for name in names] if names else results
        except KeyError as name:
            known = ", ".join(signature.places)
            raise InputError(f"there is no result {name}; the model gives {known}") from None

    def _run_on(
        self, model: Model, inputs: tuple[object, ...], into: object, cancellation: Any
    ) -> list[Any]:
        try:
            return [*model._run(inputs, None, into, cancellation)]
        except InputError as error:
            # Some valid inputs, such as those that give a result another rank, need a module of
            # their own. The runtime advises this flag, which an unchanged library cannot give.
            if "--input-shape" not in str(error):
                raise
            shapes = {
                tensor.name: view(value, tensor.name).shape
                for tensor, value in zip(model.inputs, inputs, strict=True)
                if any(isinstance(size, str) for size in tensor.shape)
            }
            key = tuple(shapes.values())
            special = self._specialized.get(key) or self._opener.specialize(model, shapes)
            if not special:
                raise
        # Each module holds the weights, so only the newest few are kept. The dict is replaced and
        # not changed, since other threads may be reading it.
        known = {**self._specialized, key: special}
        self._specialized = dict(list(known.items())[-_MOST_SPECIALIZED:])
        return [*special._run(inputs, None, into, cancellation)]

    def _fall_back(self, failed: Model, error: Exception) -> bool:
        """A driver builds a kernel when a shape first needs it, so any run may find a fault."""
        with self._switching:
            if self.model is failed and self._may_fall_back and self._opener.waiting:
                warn(f"Plumb passes over {failed.device}: {error}")
                self._start(self._opener)
            return self.model is not failed

    # ---- Providers ----

    def get_providers(self) -> list[str]:
        return [provider_of(self.model.device)]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        options = {key: str(value) for key, value in self._request.options.items()}
        if ordinal := self.model.device.partition("://")[2]:
            options["device_id"] = ordinal
        return {provider_of(self.model.device): options}

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        wanted = requests(providers, provider_options)
        with self._switching:
            self._start(Opener(self._opener.source, self._sess_options, wanted))

    def enable_fallback(self) -> None:
        self._may_fall_back = True

    def disable_fallback(self) -> None:
        """A run that fails on a GPU then raises, and is not repeated on the next provider."""
        self._may_fall_back = False

    # Libraries read these two of ONNX Runtime's private attributes as well.
    _providers = property(get_providers)
    _provider_options = property(get_provider_options)

    # ---- Pickling ----

    def __getstate__(self) -> dict[str, Any]:
        """It has the open module, so the copy is the same model even if the file has changed."""
        return {**self.__dict__, "_switching": None, "_specialized": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _switching=threading.Lock())

    # ---- Describing ----

    def get_inputs(self) -> list[NodeArg]:
        return self._signature.inputs()

    def get_outputs(self) -> list[NodeArg]:
        return self._signature.outputs()

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Initializers are compiled in, so only SessionOptions.add_initializer can replace one."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._signature.metadata()

    def get_session_options(self) -> Any:
        return self._sess_options

    def end_profiling(self) -> str:
        if self._sess_options.enable_profiling:
            raise Error(_NO_PROFILE)
        return ""
