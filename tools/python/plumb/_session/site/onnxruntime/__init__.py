"""Plumb, standing in for ONNX Runtime, after `plumb.install_as_onnxruntime()`."""

import importlib.util
import pkgutil

from plumb._session import *  # noqa: F403
from plumb._session import __all__ as __all__

from . import capi as capi

# The release whose interface this follows. Libraries ask, to learn which operators they may use.
__version__ = "1.32.0"

# If ONNX Runtime is installed too, its tools in pure Python, such as `quantization`, come before
# what is here. Its native code stays out of reach, because `capi` has been imported already.
__path__ = pkgutil.extend_path(__path__, __name__)[::-1]  # noqa: F405


def __getattr__(name: str) -> object:
    """A library may have imported a submodule before this package replaced the real one."""
    if name.startswith("_") or not importlib.util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"Plumb stands in for onnxruntime, and has no '{name}'")
    return importlib.import_module(f"{__name__}.{name}")
