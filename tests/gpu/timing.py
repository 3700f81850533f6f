"""How the peers are timed, which is as plumb-benchmark-module times Plumb."""

import statistics
import time
from collections.abc import Callable


def median_ms(call: Callable[[], object], seconds: float) -> float:
    """The first call finds the caches cold, and is left out."""
    call()
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not samples:
        call()
        samples.append(1e3 * (time.perf_counter() - start))
    return statistics.median(samples)
