"""Plumb compiles a trained model ahead of time, and runs it on NumPy arrays.

>>> model = plumb.load(plumb.compile("model.onnx"))
>>> y = model(x)
"""

from importlib import import_module
from typing import TYPE_CHECKING

# The names of _interface are imported on first use. The console commands begin by importing this
# package, and NumPy would take most of their time.
if TYPE_CHECKING:
    # Type checkers do not follow `__all__ += _session.__all__`.
    from ._interface import *  # noqa: F403
    from ._session import *  # noqa: F403
else:

    def _import_interface() -> None:
        interface = import_module("._interface", __name__)
        globals().update({key: getattr(interface, key) for key in ["__all__", *interface.__all__]})

    def __getattr__(name: str) -> object:
        # `from . import _module` asks here before it imports.
        if not name.startswith("_") or name in ("__all__", "__version__"):
            _import_interface()
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        _import_interface()
        return [*globals()]
