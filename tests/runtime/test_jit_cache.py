"""The cache of compiled kernels never changes a result or aborts a fit, and the BLAS limit reaches every thread."""

import importlib.util
import threading
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from paribus.runtime import jit_cache, threads

SOURCE = "FACTOR = {factor}\n\n\ndef scale(values):\n    return values * FACTOR / 2\n"


@pytest.fixture
def load_kernel(tmp_path):
    """Return a function that imports the kernel afresh, as a new process would."""

    def load(factor=3):
        (path := tmp_path / "example.py").write_text(SOURCE.format(factor=factor))
        module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("example", path))
        exec(compile(path.read_text(), path, "exec"), vars(module))
        return jit_cache.compile_cached(module.scale)

    return load


def test_interleaved_writers_keep_each_signature_apart(load_kernel, monkeypatch):
    first, second, replace = load_kernel(), load_kernel(), jit_cache.os.replace

    def replace_after_other_writer(source, target):
        monkeypatch.undo()
        second(np.int32(1))
        replace(source, target)

    monkeypatch.setattr(jit_cache.os, "replace", replace_after_other_writer)
    first(1.0)
    later = load_kernel()
    assert (later(np.int32(5)), later(0.5)) == (7.5, 0.75)
    assert sum(later.stats.cache_hits.values()) == 2


@pytest.mark.parametrize("kept_bytes", [0, 100])
def test_truncated_file_is_compiled_again(load_kernel, tmp_path, kept_bytes):
    load_kernel()(1.0)
    (path,) = tmp_path.rglob("*.kernel")
    path.write_bytes(path.read_bytes()[:kept_bytes])
    assert load_kernel()(2.0) == 3.0
    assert path.stat().st_size > 100


def test_failed_write_leaves_the_result_and_no_file(load_kernel, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(jit_cache.os, "replace", raise_disk_full)
    assert load_kernel()(2.0) == 3.0
    assert not [*tmp_path.rglob("*.kernel"), *tmp_path.rglob("*.tmp")]


def test_changed_constant_replaces_the_cached_code(load_kernel, tmp_path):
    assert [load_kernel(factor)(2.0) for factor in (3, 5)] == [3.0, 5.0]
    assert len([*tmp_path.rglob("*.kernel")]) == 1


def test_changed_simd_lowering_invalidates_the_cache(load_kernel, tmp_path, monkeypatch):
    load_kernel()(1.0)
    (edited := tmp_path / "lowering.py").write_bytes(Path(jit_cache.simd_lowering.__file__).read_bytes() + b"# edit")
    monkeypatch.setattr(jit_cache.simd_lowering, "__file__", str(edited))
    later = load_kernel()
    later(1.0)
    assert not later.stats.cache_hits


def test_user_function_without_a_module_compiles(load_kernel):
    load_kernel()(1.0)
    exec("def increment(value):\n    return value + 1", namespace := {})
    namespace["increment"].__module__ = None
    assert numba.njit(namespace["increment"])(1) == 2


def test_per_thread_blas_limit_reaches_pool_threads(monkeypatch):
    state = threading.local()
    library = SimpleNamespace(
        get_num_threads=lambda: getattr(state, "count", 8), set_num_threads=lambda count: setattr(state, "count", count)
    )
    monkeypatch.setattr(threads, "_find_blas_libraries", lambda per_thread: [library] if per_thread else [])
    assert threads.map_parallel(lambda _: library.get_num_threads(), range(6)) == [1] * 6
    assert library.get_num_threads() == 8
