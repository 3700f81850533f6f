"""The options of a session and of a run. Setting one that does not exist is an AttributeError."""

import enum
from dataclasses import dataclass, field
from typing import NoReturn

from .. import _native
from .._errors import InputError
from . import keys
from .values import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    enable_profiling: bool = False  # The session warns that it writes no profile.

    # These cannot matter to results. Plumb's are always deterministic.
    inter_op_num_threads: int = 0
    use_per_session_threads: bool = True
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_deterministic_compute: bool = False
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"

    _dimensions: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self._dimensions[name] = value

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        """The dimension stays dynamic, and so takes this size among others."""

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces the model's initializer of that name, by what `value` holds at its opening."""
        self._initializers[name] = value

    def add_external_initializers(self, names: list[str], values: list[OrtValue]) -> None:
        self._initializers.update(zip(names, values, strict=True))

    def add_session_config_entry(self, key: str, value: str) -> None:
        keys.check(key, keys.SESSION, "session option")
        if key == "session.save_model_format" and value.upper() == "ORT":
            raise InputError("Plumb cannot save the .ort format; save ONNX, or a .plumb module")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise InputError(
            f"Plumb cannot load the custom operators in {path};"
            " export the model with standard operators"
        )


@dataclass(slots=True, eq=False)
class RunOptions:
    # These cannot matter to results.
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _cancellation: _native.Cancellation = field(default_factory=_native.Cancellation, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def terminate(self) -> bool:
        """While it is set, every run with these options ends soon, with a CancelledError."""
        return self._cancellation.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._cancellation.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        keys.check(key, keys.RUN, "run option")
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise InputError(
            "Plumb cannot apply an adapter to a run; give its weights to add_initializer"
        )


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry '{key}'")
    return entries[key]
