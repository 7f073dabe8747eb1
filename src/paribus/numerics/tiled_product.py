"""Products of two matrices that have few rows and many columns."""

from functools import reduce

import numpy as np

from paribus.arrays import Floats
from paribus.numerics.factorization import split_range

_TILE_SIZE = 8192


def compute_inner_products(first: Floats, second: Floats) -> Floats:
    """Return ``first @ second.T``, summed over tiles of columns, since BLAS is slow on one long, thin product."""
    return reduce(np.add, (first[:, tile] @ second[:, tile].T for tile in split_range(first.shape[1], _TILE_SIZE)))
