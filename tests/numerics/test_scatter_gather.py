"""Scatter and gather operations, against products with dense dummies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from paribus.numerics import scatter_gather


@pytest.mark.parametrize("shape", [(1, 1), (5, 600), (9, 1100), (4, 40_000)])
@pytest.mark.parametrize("has_multipliers", [False, True])
def test_operations_match_dense_products(shape, has_multipliers):
    rng = np.random.default_rng(0)
    block, codes = rng.normal(size=shape), rng.integers(7, size=shape[1], dtype=np.int32)
    multipliers = rng.random(shape[1]) if has_multipliers else None
    dummies = np.eye(8)[codes]
    scaled = dummies * multipliers[:, None] if has_multipliers else dummies
    assert_allclose(scatter_gather.sum_by_level(codes, 8, block[0]), block[0] @ dummies, atol=1e-10)
    assert_allclose(scatter_gather.sum_block_by_level(codes, 8, block), block @ dummies, atol=1e-10)

    scatter_gather.add_by_level(table := np.ones((8, shape[0])), codes, block, multipliers)
    assert_allclose(table, 1 + (block @ scaled).T, atol=1e-10)

    scatter_gather.subtract_by_level(difference := block.copy(), codes, table, multipliers)
    assert_allclose(difference, block - (scaled @ table).T, atol=1e-10)

    scatter_gather.add_by_pair(pair_sums := np.zeros((8, 8)), codes, codes[::-1].copy(), multipliers)
    assert_allclose(pair_sums, scaled.T @ dummies[::-1])
