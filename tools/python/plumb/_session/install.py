"""Making `import onnxruntime` give Plumb."""

import importlib
import os
import sys
import warnings
from types import ModuleType

# It holds the package, and the metadata by which libraries tell that ONNX Runtime is installed.
# That is an .egg-info, because scikit-build-core leaves any .dist-info out of a wheel.
_SITE = os.path.join(os.path.dirname(__file__), "site")
_NAME = "onnxruntime"


def install_as_onnxruntime() -> None:
    """Makes `import onnxruntime` give Plumb, in this process and in those of `multiprocessing`.

    Libraries that have imported ONNX Runtime already get Plumb too, but for the sessions that they
    have made. The caller's own module keeps what it has imported, and so can compare the two.
    """
    sys.path[:] = [_SITE, *(entry for entry in sys.path if entry != _SITE)]
    real = sys.modules.get(_NAME)
    if real and (getattr(real, "__file__", None) or "").startswith(_SITE):
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]
    stand_in = importlib.import_module(_NAME)
    if real and hasattr(real, "capi"):
        _rebind(real, stand_in, spared=sys._getframe(1).f_globals)


def _rebind(real: ModuleType, stand_in: ModuleType, spared: object) -> None:
    """Replaces the globals that `import onnxruntime` and `from onnxruntime import` have made."""
    names = [name for name in stand_in.__all__ if hasattr(real, name)]
    ours = {id(getattr(real, name)): getattr(stand_in, name) for name in names}
    ours[id(real)] = stand_in
    exceptions = stand_in.capi.onnxruntime_pybind11_state
    for name, value in vars(real.capi.onnxruntime_pybind11_state).items():
        if isinstance(value, type) and issubclass(value, Exception) and name in vars(exceptions):
            ours[id(value)] = getattr(exceptions, name)
    for subclass in real.InferenceSession.__subclasses__():
        warnings.warn(
            f"{subclass.__module__}.{subclass.__name__} is built on ONNX Runtime's own session;"
            " call install_as_onnxruntime before it is imported",
            stacklevel=3,
        )
    for module in [*sys.modules.values()]:
        # Asking a lazy module for an attribute would load it.
        is_module = issubclass(type(module), ModuleType)
        variables = ModuleType.__getattribute__(module, "__dict__") if is_module else {}
        if variables is not spared:
            for name, value in [*variables.items()]:
                if id(value) in ours:
                    variables[name] = ours[id(value)]
