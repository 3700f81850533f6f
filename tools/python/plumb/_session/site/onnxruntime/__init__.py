"""Plumb, standing in for ONNX Runtime, after `plumb.install_as_onnxruntime()`."""

import pkgutil

from plumb._session import *  # noqa: F403
from plumb._session import __all__ as __all__

from . import capi as capi

# The release whose interface this follows. Libraries ask, to learn which operators they may use.
__version__ = "1.32.0"

# If ONNX Runtime is installed too, its tools in pure Python, such as `quantization`, come before
# what is here. Its native code stays out of reach, because `capi` has been imported already.
__path__ = pkgutil.extend_path(__path__, __name__)[::-1]  # noqa: F405
