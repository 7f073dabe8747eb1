"""The fused kernel equals dense algebra, however the columns are stored."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from paribus.numerics.matrix import LevelTable, ScoreTargets
from paribus.numerics.tiles import ColumnBuffers, TiledMatrix

STORAGES = {
    "contiguous": np.copy,
    "strided": lambda values: np.column_stack([values, values, values])[:, 1],
    "reversed": lambda values: values[::-1].copy()[::-1],
    "int32": lambda values: values.astype(np.int32),
}


@pytest.mark.parametrize("storage", STORAGES)
@given(st.integers(1, 11), st.integers(1, 700), st.booleans(), st.booleans(), st.integers(0, 99))
def test_every_stage_equals_dense_algebra(storage, width, row_count, is_indexed, is_weighted, seed):
    rng = np.random.default_rng(seed)
    raw = rng.integers(-9, 9, (width, row_count * (1 + is_indexed))).astype(float)
    rows = np.sort(rng.choice(raw.shape[1], row_count, replace=False)) if is_indexed else range(row_count)
    cuts = np.sort(rng.integers(0, raw.shape[1], 3))
    columns = [ColumnBuffers(np.split(STORAGES[storage](values), cuts), 0 if is_indexed else None) for values in raw]
    centers, combination, basis = rng.normal(size=width), rng.normal(size=width), rng.normal(size=(width, 2))
    codes, slopes, counts = rng.integers(5, size=row_count), rng.normal(size=row_count), rng.integers(1, 4, row_count)
    effects, weights = rng.normal(size=(2, 5, width)), rng.uniform(1, 2, row_count) if is_weighted else None
    matrix = TiledMatrix(rows, columns, centers, [LevelTable(effects[0], codes), LevelTable(effects[1], codes, slopes)])

    gram, meat = np.zeros((2, width, width))
    sums, scores, traces = np.zeros((5, width)), np.zeros((5, width)), np.zeros((5, 1))
    matrix.add_moments(weights, gram, [LevelTable(sums, codes, slopes)])
    targets = ScoreTargets(meat, counts, [LevelTable(scores, codes)], [LevelTable(traces, codes)], basis)
    summary = matrix.add_scores(weights, combination, targets)

    z = raw.T[rows] - centers - effects[0, codes] - effects[1, codes] * slopes[:, None]
    w, e, dummies = np.ones(row_count) if weights is None else weights, z @ combination, np.eye(5)[codes].T
    assert_allclose(matrix.dense.T, z, atol=1e-12)
    assert_allclose(gram, z.T * w @ z, atol=1e-8)
    assert_allclose(sums, dummies * w * slopes @ z, atol=1e-8)
    assert_allclose(scores, dummies * w * e @ z, atol=1e-8)
    assert_allclose(meat, z.T * (w * e) ** 2 / counts @ z, rtol=1e-9, atol=1e-6)
    assert_allclose(traces[:, 0], dummies * w @ np.sum((z @ basis) ** 2, axis=1))
    assert_allclose(summary, (w @ e**2, np.abs(e).min()), rtol=1e-7)
