"""Another of ONNX Runtime's names for its native module."""

from .onnxruntime_pybind11_state import *  # noqa: F403
