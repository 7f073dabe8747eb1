"""Time and memory measurements. The peers' interpreter imports this too, so it must run on Python 3.14."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def measure_seconds(*functions: Callable[[], object], duration: float = 0.3, rounds: int = 3) -> list[float]:
    """Return each function's minimum time. Rounds are interleaved, so that background load affects all alike."""
    minimum_seconds = [float("inf")] * len(functions)
    for _ in range(rounds):
        for i, function in enumerate(functions):
            time.sleep(0.15 if functions[1:] else 0)  # Idle BLAS threads spin for a while, slowing the next function.
            deadline = time.perf_counter() + duration / rounds
            while (start := time.perf_counter()) < deadline:
                function()
                minimum_seconds[i] = min(minimum_seconds[i], time.perf_counter() - start)
    return minimum_seconds


def get_peak_megabytes() -> float:
    """Return this process's peak resident memory, on Linux."""
    [line] = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM")]
    return int(line.split()[1]) / 1024


def measure_fit(fit: Callable[[], float], rounds: int) -> tuple[float, float, float]:
    """Return the seconds that `fit` takes, the slope that it returns, and the megabytes that it adds to the peak."""
    time.sleep(2)  # Allocators release the memory freed by reading only after a delay.
    Path("/proc/self/clear_refs").write_text("5")
    baseline, slope = get_peak_megabytes(), fit()
    megabytes = get_peak_megabytes() - baseline
    return measure_seconds(fit, rounds=rounds)[0], slope, megabytes


def run_in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()
