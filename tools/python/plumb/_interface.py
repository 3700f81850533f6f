"""All that `import plumb` gives."""

from . import _session
from ._compile import compile
from ._diagnose import Diagnosis, diagnose
from ._errors import CancelledError, CompileError, Error, InputError, StateFullError
from ._generate import Generation, Generator, generate
from ._model import Model, load
from ._native import devices
from ._native import version as __version__
from ._session import *  # noqa: F403
from ._session.install import install_as_onnxruntime
from ._state import State
from ._tensors import TensorInfo

__all__ = [
    "CancelledError",
    "CompileError",
    "Diagnosis",
    "Error",
    "Generation",
    "Generator",
    "InputError",
    "Model",
    "State",
    "StateFullError",
    "TensorInfo",
    "__version__",
    "compile",
    "devices",
    "diagnose",
    "generate",
    "install_as_onnxruntime",
    "load",
]
__all__ += _session.__all__
