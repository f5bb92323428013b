"""Measure the running time and the peak memory of function calls."""

import ctypes
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from time import perf_counter, sleep
from typing import Any, NamedTuple

# OpenBLAS and OpenMP threads spin for about 0.1 s after their last task, on the
# cores that the next measurement uses.
_COOLDOWN_SECONDS = 0.2
_MAX_REPEATED_SECONDS = 1.5  # timing noise is negligible in a longer run


class Measurement(NamedTuple):
    """A call's result and cost. ``megabytes`` is NaN if it was not measured."""

    result: Any
    seconds: float
    megabytes: float = float("nan")
    run_count: int = 1


def measure_time(function: Callable[..., Any], *args: Any) -> Measurement:
    """Time one call."""
    start = perf_counter()
    result = function(*args)
    return Measurement(result, perf_counter() - start)


def _read_peak_rss() -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def measure_time_and_memory(function: Callable[..., Any], *args: Any) -> Measurement:
    """Time one call and, on Linux, measure its increase in peak resident memory.

    Unlike tracemalloc, this includes native allocations and adds no overhead.
    """
    try:
        # Pages retained from an earlier call would be reused without raising the peak.
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
        initial_peak = _read_peak_rss()
    except OSError:
        return measure_time(function, *args)
    run = measure_time(function, *args)
    return run._replace(megabytes=max(_read_peak_rss() - initial_peak, 0))


def measure_interleaved(
    functions: Mapping[str, Callable[[], Any]],
    run_count: int,
    max_repeated_seconds: float = _MAX_REPEATED_SECONDS,
) -> dict[str, Measurement]:
    """Run the functions round-robin and return medians; slow ones run only once."""
    runs: dict[str, list[Measurement]] = {name: [] for name in functions}
    for _ in range(run_count):
        for name, function in functions.items():
            if not runs[name] or runs[name][0].seconds < max_repeated_seconds:
                sleep(_COOLDOWN_SECONDS)
                runs[name].append(measure_time_and_memory(function))
    return {
        name: Measurement(
            measurements[-1].result,
            median(run.seconds for run in measurements),
            median(run.megabytes for run in measurements),
            len(measurements),
        )
        for name, measurements in runs.items()
    }


def measure_repeatedly(function: Callable[[], Any], duration: float) -> Measurement:
    """Return the median time of a fast call, repeated for ``duration`` seconds."""
    sleep(min(_COOLDOWN_SECONDS, 2 * duration))
    first_run = measure_time(function)
    if first_run.seconds > _MAX_REPEATED_SECONDS / 5:
        return first_run
    times = [measure_time(function).seconds]
    while sum(times) < duration:
        times.append(measure_time(function).seconds)
    return Measurement(first_run.result, median(times), run_count=len(times))
