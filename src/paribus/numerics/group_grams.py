"""The Gram matrix of each group of rows in a block."""

from itertools import pairwise

import numpy as np

from paribus.arrays import Floats
from paribus.numerics.matrix import BlockMatrix
from paribus.numerics.scatter_gather import add_by_level, multiply_optional
from paribus.numerics.tiles import MAX_TILED_WIDTH, TiledMatrix

MAX_TILED_GROUPS = 64
# Scattering each product is faster than a matrix product for each group, on few columns and many small groups.
_MAX_SCATTERED_WIDTH, _MIN_SCATTERED_GROUPS, _MAX_SCATTERED_GROUP_ROWS = 16, 32, 500


def add_group_grams(grams: Floats, matrix: BlockMatrix, codes: np.ndarray, weights: Floats | None) -> None:
    """Add Z'WZ of the rows with each code to `grams` (groups, width, width)."""
    count, width = len(grams), matrix.width
    if type(matrix) is BlockMatrix and matrix.dummies:
        matrix.add_dummy_products(grams, codes.astype(np.int32, copy=False), weights)
        dense, width = matrix.dense, len(matrix.dense)
        grams, matrix = grams[:, -width:, -width:], BlockMatrix(dense)
        if width <= MAX_TILED_WIDTH and count <= MAX_TILED_GROUPS:
            matrix = TiledMatrix.from_dense(dense)
    if isinstance(matrix, TiledMatrix) and count <= MAX_TILED_GROUPS:
        matrix.add_group_grams(grams, codes, weights)
        return
    has_small_groups = count > _MIN_SCATTERED_GROUPS and len(codes) < _MAX_SCATTERED_GROUP_ROWS * count
    if has_small_groups and width <= _MAX_SCATTERED_WIDTH and not matrix.dummies:
        dense, codes = matrix.dense, codes.astype(np.int32, copy=False)
        for j in range(width):
            products = np.zeros((count, width - j))
            add_by_level(products, codes, dense[j:], multiply_optional(dense[j], weights))
            grams[:, j, j:] += products
            grams[:, j + 1 :, j] += products[:, 1:]
        return
    order = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")  # A radix sort, up to 16 bits.
    for gram, (start, stop) in zip(grams, pairwise([0, *np.bincount(codes, minlength=count).cumsum().tolist()])):
        if start < stop:
            rows = order[start:stop]
            matrix.take(rows).add_moments(None if weights is None else weights.take(rows), gram)
