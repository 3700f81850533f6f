"""Where ONNX Runtime keeps its native module."""

from . import onnxruntime_pybind11_state as onnxruntime_pybind11_state
