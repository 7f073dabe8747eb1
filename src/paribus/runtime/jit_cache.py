"""The on-disk cache of compiled kernels.

Numba's own cache numbers its files through an index that it updates without a lock, so two processes can store one
signature's code under another. Here each file is named by a digest of everything that determines its code, and is
written atomically, so there is no index and nothing to lock.
"""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps

from paribus.runtime import simd_lowering

_DIGEST_SIZE = hashlib.sha256().digest_size


def compile_cached(function: Callable[..., Any], *, reassociate: bool = False) -> Any:
    """Return a dispatcher that compiles `function` for each signature, or loads it from the cache."""
    fastmath = {"reassoc", "contract"} if reassociate else False
    dispatcher: Any = numba.njit(function, nogil=True, error_model="numpy", fastmath=fastmath)
    # RuntimeError means that neither the package's directory nor the user's cache directory is writable.
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)
    return dispatcher


class KernelCache(NullCache):
    """Implements Numba's cache interface. A file that cannot be read or written costs only a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._serializer = CompileResultCacheImpl(function)
        self._directory = Path(self._serializer.locator.get_cache_path())
        self._name = f"{function.__module__}.{function.__name__}.{sys.implementation.cache_tag}"
        lowering_source = Path(simd_lowering.__file__).read_bytes()
        self._source_digest = _compute_digest(numba.__version__, lowering_source, *_iter_definition(function))

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        with suppress(OSError):
            content = self._get_path(signature, target_context.codegen()).read_bytes()
            checksum, payload = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
            if checksum == hashlib.sha256(payload).digest():
                return self._serializer.rebuild(target_context, pickle.loads(payload))
        _report_compilation()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not self._serializer.check_cachable(result):
            return
        payload = dumps(self._serializer.reduce(result))
        temporary_path = self._directory / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):
            try:
                temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
                os.replace(temporary_path, self._get_path(signature, result.codegen))
            finally:
                temporary_path.unlink(missing_ok=True)
            for path in self._directory.glob(f"{self._name}.*.kernel"):
                if self._source_digest not in path.name:
                    path.unlink(missing_ok=True)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        signature_digest = _compute_digest(signature, codegen.magic_tuple())
        return self._directory / f"{self._name}.{self._source_digest}.{signature_digest}.kernel"


def _compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _iter_definition(function: Any, code: CodeType | None = None) -> Iterator[object]:
    """Yield the bytecode and constants of `function`, and of the global functions and constants that it refers to."""
    code = code or function.__code__
    yield code.co_code, code.co_names, code.co_argcount, function.__defaults__
    for constant in code.co_consts:
        yield from _iter_definition(function, constant) if isinstance(constant, CodeType) else [constant]
    for name in code.co_names:
        value = function.__globals__.get(name)
        value = getattr(value, "interpreted", value)
        if isinstance(value, FunctionType) and value is not function:
            yield from _iter_definition(value)
        elif isinstance(value, int | float | tuple | np.generic):
            yield value


@cache
def _report_compilation() -> None:
    print("paribus: compiling kernels for this machine. Each is compiled once.", file=sys.stderr)
