"""ONNX Runtime's interface, so that `import plumb as onnxruntime` runs a program written for it."""

import enum
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from . import _cache, _native
from ._compile import Message, Source
from ._errors import Error, InputError
from ._model import Model, is_module, load
from ._tensors import Array, TensorInfo

Provider = str | tuple[str, Mapping[str, Any]]

_CPU = "CPUExecutionProvider"
# Where two providers have one device, the first is the name that Plumb gives it.
_DEVICES = {
    "CUDAExecutionProvider": "cuda",
    "TensorrtExecutionProvider": "cuda",
    "CoreMLExecutionProvider": "metal",
    "VulkanExecutionProvider": "vulkan",
    _CPU: "cpu",
}
_PROVIDERS = {device: provider for provider, device in reversed(_DEVICES.items())}
_ONNX_TYPES = {"float32": "float", "float64": "double"}  # The others have NumPy's names.


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only the threads and the fixed dimensions matter here. Any other attribute may be set."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.log_severity_level = -1
        self.dimensions: dict[str, int] = {}

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self.dimensions[name] = value

    def add_session_config_entry(self, key: str, value: str) -> None:
        """These tune ONNX Runtime's own workings, and have no effect."""


class RunOptions:
    """Accepted, with no effect."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str  # "tensor(float)".
    shape: list[int | str]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Compiles a model for this machine, or loads a module, on the first provider that takes it."""

    model: Model

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: object = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **ignored: object,
    ) -> None:
        self.model = _open_first(
            path_or_bytes, sess_options, _devices(providers or (), provider_options or ())
        )
        if self.model.uses_state:
            raise InputError("this module keeps state between runs; open it with plumb.load")
        self._places = {tensor.name: i for i, tensor in enumerate(self.model.results)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: object = None,
    ) -> list[Array]:
        """The results of these names, or all of them."""
        results = self.model._run(self.model._bind((), input_feed))
        try:
            return [results[self._places[n]] for n in output_names] if output_names else [*results]
        except KeyError as name:
            names = ", ".join(self._places)
            raise InputError(f"there is no result {name}; the model gives {names}") from None

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(tensor) for tensor in self.model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(tensor) for tensor in self.model.results]

    def get_providers(self) -> list[str]:
        return [_provider(self.model.device)]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self.model.metadata))


def get_available_providers() -> list[str]:
    """Those of this machine's devices. Programs pass this list on, so Vulkan comes after the CPU,
    which may well be what imitates it, and so does Metal, which is experimental."""
    present = {_provider(device) for device in _native.devices()}
    last = ("vulkan", "metal")
    return sorted(present, key=lambda name: (_DEVICES[name] in last, name == _CPU, name))


def get_device() -> str:
    return "CPU" if get_available_providers()[0] == _CPU else "GPU"


def set_default_logger_severity(severity: int) -> None:
    """Plumb keeps no log."""


def _kind(device: str) -> str:
    return device.partition(":")[0]


def _provider(device: str) -> str:
    return _PROVIDERS[_kind(device)]


def _node_arg(tensor: TensorInfo) -> NodeArg:
    element = _ONNX_TYPES.get(tensor.dtype.name, tensor.dtype.name)
    return NodeArg(tensor.name, f"tensor({element})", list(tensor.shape))


def _devices(providers: Sequence[Provider], options: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """The devices to try, in order. What passes over a provider says so."""
    for index, provider in enumerate(providers):
        given = options[index] if index < len(options) else {}
        name, settings = (provider, given) if isinstance(provider, str) else provider
        kind = _DEVICES.get(name)
        if kind == "cpu":
            yield kind
        elif kind and (device := f"{kind}://{settings.get('device_id', 0)}") in _native.devices():
            yield device
        else:
            warnings.warn(f"Plumb has no device here for {name}", stacklevel=4)


def _open_first(source: Source, options: object, devices: Iterator[str]) -> Model:
    for device in devices:
        try:
            return _open(source, options, device)
        except Error as error:
            if device == "cpu":
                raise
            warnings.warn(f"Plumb passes over {device}: {error}", stacklevel=3)
    return _open(source, options, None)


def _open(source: Source, options: object, device: str | None) -> Model:
    threads = getattr(options, "intra_op_num_threads", None)
    if not isinstance(source, Message) and is_module(source):
        return load(source, device=device, threads=threads)
    target, dimensions = _kind(device or "cpu"), getattr(options, "dimensions", None)
    flags = {"target": target, "cpu": "host", "dim": dimensions}
    return _cache.load_model(source, flags, device=device, threads=threads)
