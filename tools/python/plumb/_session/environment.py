"""ONNX Runtime's settings for the whole process. Only the seed can matter to results."""

import operator

seed: int | None = None


def set_seed(value: int, /) -> None:
    """Makes the random operators of the sessions that are made afterwards repeatable."""
    global seed
    seed = operator.index(value) % 2**64


def set_default_logger_severity(severity: int) -> None:
    """Plumb keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Plumb keeps no log."""


def disable_telemetry_events() -> None:
    """Plumb has no telemetry."""


def enable_telemetry_events() -> None:
    """Plumb has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Plumb needs no library of NVIDIA's but the driver."""
