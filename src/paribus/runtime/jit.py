"""Kernels that are interpreted on small inputs and compiled by Numba on large ones."""

import sys
import threading
import time
from collections.abc import Callable
from functools import update_wrapper

import numpy as np

lazy from paribus.runtime.jit_cache import compile_cached

# Loading Numba takes most of a second, which is longer than an interpreted fit on a few thousand rows.
MAX_INTERPRETED_VALUES = 60_000
MAX_INTERPRETED_SECONDS = 0.4
# Once Numba is loaded, a cached kernel loads in the time that the interpreter takes for about this many values.
MAX_INTERPRETED_VALUES_WITH_NUMBA = 4_000

_lock = threading.Lock()
_interpreted_seconds = 0.0


class kernel[**P, R]:
    """Decorator for a function of arrays and scalars. Interpreted and compiled results are bitwise identical.

    A kernel can call another. An argument may be None, and Numba then prunes the branches that test for it.
    """

    _reassociate = False

    def __init__(self, function: Callable[P, R]) -> None:
        self.interpreted = function
        self._compiled: Callable[P, R] | None = None
        update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        global _interpreted_seconds
        if self._compiled is not None:
            return self._compiled(*args, **kwargs)
        max_values = MAX_INTERPRETED_VALUES_WITH_NUMBA if "numba" in sys.modules else MAX_INTERPRETED_VALUES
        if (
            _interpreted_seconds > MAX_INTERPRETED_SECONDS
            or sum(getattr(argument, "size", 0) for argument in args) > max_values
        ):
            return self.compiled(*args, **kwargs)
        start = time.perf_counter()
        with np.errstate(all="ignore"):
            result = self.interpreted(*args, **kwargs)
        _interpreted_seconds += time.perf_counter() - start
        return result

    @property
    def compiled(self) -> Callable[P, R]:
        with _lock:
            if self._compiled is None:
                self._compiled = compile_cached(self.interpreted, reassociate=self._reassociate)
            return self._compiled

    @property
    def _numba_type_(self) -> object:
        """The type with which Numba compiles a call from another kernel."""
        return self.compiled._numba_type_  # type: ignore[attr-defined]

    def __reduce__(self) -> str:
        return self.interpreted.__name__


class reduction_kernel[**P, R](kernel[P, R]):
    """A kernel whose sums the compiler may reorder into vector lanes. It is always compiled, so its bits are fixed."""

    _reassociate = True

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.compiled(*args, **kwargs)
