"""Plumb compiles a trained model ahead of time, and runs it on NumPy arrays.

>>> model = plumb.load(plumb.compile("model.onnx"))
>>> y = model(x)
"""

from ._compile import compile
from ._diagnose import Diagnosis, diagnose
from ._errors import CompileError, Error, InputError, StateFullError
from ._generate import Generation, Generator, generate
from ._model import Model, load
from ._native import devices
from ._native import version as __version__
from ._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._state import State
from ._tensors import TensorInfo

__all__ = [
    "CompileError",
    "Diagnosis",
    "Error",
    "ExecutionMode",
    "Generation",
    "Generator",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "Model",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "State",
    "StateFullError",
    "TensorInfo",
    "__version__",
    "compile",
    "devices",
    "diagnose",
    "generate",
    "get_available_providers",
    "get_device",
    "load",
    "set_default_logger_severity",
]
