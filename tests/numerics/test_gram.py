"""Gram matrices, block matrices and their accumulation, against dense products."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from paribus.numerics.accumulator import Accumulator
from paribus.numerics.matrix import BlockMatrix, SparseDummies, compute_gram, compute_table_gram
from paribus.numerics.neighbors import sum_neighbor_products


@pytest.mark.parametrize("shape", [(1, 50), (3, 50), (3, 2000), (32, 9001), (33, 100)])
def test_gram_matches_the_dense_product(shape):
    rng = np.random.default_rng(0)
    block, weights = rng.normal(size=shape), rng.random(shape[1])
    for argument, expected in (None, block @ block.T), (weights, block * weights @ block.T):
        assert_allclose(compute_gram(block, argument), expected, atol=1e-9)
        assert_allclose(compute_table_gram(block.T, argument), expected, atol=1e-9)


def test_sparse_dummies_match_their_dense_columns():
    rng = np.random.default_rng(1)
    first, second, codes = rng.integers(4, size=(3, 60), dtype=np.int32)
    values, weights, *dense = rng.random((4, 60))
    matrix = BlockMatrix(np.array(dense), (SparseDummies(3, first), SparseDummies(3, second, values)))
    expected = np.column_stack([np.eye(4, 3)[first], np.eye(4, 3)[second] * values[:, None], *dense])
    combinations = rng.normal(size=(8, 2))
    assert_allclose(matrix.multiply(combinations), (expected @ combinations).T)

    sums = Accumulator()
    for rows in np.array_split(np.arange(60), 3):
        chunk_sums = Accumulator()
        chunk_sums.add_gram("gram", matrix.take(rows), weights[rows])
        chunk_sums.add_by_level("levels", 2000 * codes[rows], 6001, matrix.take(rows), weights[rows])
        sums.merge(pickle.loads(pickle.dumps(chunk_sums)))
    assert_allclose(sums["gram"], expected.T * weights @ expected)
    assert_allclose(sums["levels"], (np.arange(6001)[:, None] == 2000 * codes) * weights @ expected)


@pytest.mark.parametrize("radius", [0, 0.3, 2])
def test_neighbor_products_match_all_pairs(radius):
    rng = np.random.default_rng(2)
    points, scores = rng.random((150, 3)), rng.normal(size=(150, 2))
    expected = scores.T @ (cdist(points, points) <= radius) @ scores
    assert_allclose(sum_neighbor_products(points, scores, radius), expected, atol=1e-10)
