"""The package's thread pool. Tasks are partitioned by size alone, so results do not depend on the thread count."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import OpenBLASController, ThreadpoolController


class _TaskState(threading.local):
    cancelled: threading.Event | None = None


_task = _TaskState()


def get_thread_count() -> int:
    """Return `PARIBUS_THREADS`, or else the number of processors that this process may use."""
    requested = os.environ.get("PARIBUS_THREADS", "")
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    return os.process_cpu_count() or 1


def map_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to `items` in the pool and return the results in order. A nested call runs serially."""
    if len(items) < 2 or _task.cancelled is not None:
        return [function(item) for item in items]
    cancelled, error_state = threading.Event(), np.geterr()

    def run(item: T) -> R:
        _task.cancelled = cancelled
        raise_if_cancelled()
        with np.errstate(**error_state), single_blas_thread:
            return function(item)

    with single_blas_thread:
        pool = _get_pool(get_thread_count())
        futures = [pool.submit(run, item) for item in items]
        try:
            return [future.result() for future in futures]
        except BaseException:
            cancelled.set()
            wait(futures)
            raise


def raise_if_cancelled() -> None:
    """Raise CancelledError after Ctrl-C or an error in another task. Long tasks call this between steps."""
    if _task.cancelled is not None and _task.cancelled.is_set():
        raise CancelledError


@cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor:
    # Freeing one large allocation raises glibc's dynamic mmap threshold, so that the buffers of each block are
    # reused without page faults. This halves the time of a pass.
    np.empty(2**21)
    return ThreadPoolExecutor(thread_count, "paribus")


@cache
def _find_blas_libraries(*, per_thread: bool) -> list[Any]:
    """Return the BLAS libraries whose limit is per thread (MKL and OpenMP builds), or those where it is per process."""
    import_module("scipy.linalg")  # SciPy bundles a second BLAS, which must be loaded to be found.
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [
        library
        for library in libraries
        if per_thread == (library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp")
    ]


class _BlasLimit:
    """A re-entrant limit of one thread on a set of BLAS libraries."""

    def __init__(self, *, per_thread: bool) -> None:
        self._per_thread = per_thread
        self._depth = 0
        self._previous_counts: list[tuple[Any, int]] = []

    def increment(self) -> None:
        if not self._depth:
            libraries = _find_blas_libraries(per_thread=self._per_thread)
            self._previous_counts = [(lib, count) for lib in libraries if (count := lib.get_num_threads()) != 1]
            self._set_thread_counts(restore=False)
        self._depth += 1

    def decrement(self) -> None:
        self._depth -= 1
        if not self._depth:
            self._set_thread_counts(restore=True)

    def _set_thread_counts(self, *, restore: bool) -> None:
        for library, count in self._previous_counts:
            library.set_num_threads(count if restore else 1)
        if self._previous_counts:
            # threadpoolctl would now ignore every other thread, and the next fit may run on one.
            OpenBLASController.clear_controlling_thread()


class _ThreadBlasLimit(_BlasLimit, threading.local):
    """A limit with separate state in each thread."""


class _SingleBlasThread:
    """A re-entrant context that limits BLAS to one thread. More would oversubscribe the pool and change rounding."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limits = _BlasLimit(per_thread=False), _ThreadBlasLimit(per_thread=True)

    def __enter__(self) -> None:
        with self._lock:
            for limit in self._limits:
                limit.increment()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            for limit in self._limits:
                limit.decrement()


single_blas_thread = _SingleBlasThread()


class numerical_context:
    """Run numerical code with one BLAS thread, and without NumPy's warnings: callers check for NaN themselves."""

    __slots__ = ("_error_state",)

    def __enter__(self) -> None:
        single_blas_thread.__enter__()
        self._error_state = np.errstate(all="ignore")
        self._error_state.__enter__()

    def __exit__(self, *_: object) -> None:
        self._error_state.__exit__(None, None, None)
        single_blas_thread.__exit__()


def _reset_after_fork() -> None:
    _get_pool.cache_clear()
    _SingleBlasThread.__init__(single_blas_thread)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
