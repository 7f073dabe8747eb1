"""Tables by level that are stored sparsely, because each level has few of the columns."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy.sparse import csc_array, csr_array

from paribus.arrays import Codes, Floats
from paribus.numerics.factorization import split_range
from paribus.numerics.matrix import BlockMatrix
from paribus.runtime.jit import kernel

# The cost of a scattered multiply-add, in multiply-adds of a dense matrix product.
_SCATTER_COST = 25
MAX_SLICE_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class SparseSum:
    """A sum of sparse tables. Only addends of similar size are merged, so the total cost is not quadratic."""

    addends: tuple[csr_array, ...]

    def __add__(self, other: SparseSum) -> SparseSum:
        addends = [*self.addends, *other.addends]
        while len(addends) > 1 and 2 * addends[-1].nnz >= addends[-2].nnz:
            addends.append(addends.pop() + addends.pop())
        return SparseSum(tuple(addends))

    def compute_total(self) -> csr_array:
        return reduce(add, reversed(self.addends))


def to_sparse_rows(matrix: BlockMatrix) -> csr_array:
    """Return `matrix` as a sparse (n, width) array."""
    dense, start = matrix.dense, 0
    row_count, entry_count = dense.shape[1], len(matrix.dummies) + len(dense)
    indices, values = np.empty((row_count, entry_count), np.int32), np.empty((row_count, entry_count))
    for j, dummies in enumerate(matrix.dummies):
        present = dummies.index < dummies.width
        indices[:, j] = start + dummies.index * present
        values[:, j] = present if dummies.values is None else present * dummies.values
        start += dummies.width
    indices[:, len(matrix.dummies) :], values[:, len(matrix.dummies) :] = np.arange(start, matrix.width), dense.T
    pointers = np.arange(row_count + 1, dtype=np.int32) * entry_count
    return csr_array((values.ravel(), indices.ravel(), pointers), (row_count, matrix.width))


def build_indicator_rows(codes: Codes, level_count: int, values: Floats | None = None) -> csr_array:
    """Return the (n, level_count) array that has values[i], or 1, in column codes[i] of each row i."""
    entries = np.ones(len(codes)) if values is None else values
    return csr_array((entries, codes, np.arange(len(codes) + 1, dtype=np.int32)), (len(codes), level_count))


def sum_rows_by_level(rows: csr_array, codes: Codes, level_count: int, weights: Floats | None) -> SparseSum:
    """Return the (level_count, width) sums of the weighted (n, width) `rows`."""
    selector: csc_array = build_indicator_rows(codes, level_count, weights).T
    return SparseSum((selector.tocsr() @ rows,))


def add_cross_products(total: Floats, lhs: csr_array, rhs: csr_array) -> None:
    """Add lhs' rhs to the dense array `total`."""
    product_count = np.diff(lhs.indptr).astype(float) @ np.diff(rhs.indptr)
    if _SCATTER_COST * product_count < lhs.shape[0] * total.size:
        _add_outer_products(total, lhs.indptr, lhs.indices, lhs.data, rhs.indptr, rhs.indices, rhs.data)
        return
    for rows in split_range(lhs.shape[0], max(MAX_SLICE_VALUES // len(total), 1)):
        left_rows = lhs[rows].toarray()
        total += left_rows.T @ (left_rows if rhs is lhs else rhs[rows].toarray())


def compute_bilinear_forms(lhs: csr_array, matrix: Floats, rhs: csr_array, right_rows: Codes) -> Floats:
    """Return lhs[i] @ matrix @ rhs[right_rows[i]] for each row i of `lhs`."""
    out = np.empty(len(right_rows))
    _fill_bilinear_forms(out, lhs.indptr, lhs.indices, lhs.data, matrix, rhs.indptr, rhs.indices, rhs.data, right_rows)
    return out


@kernel
def _add_outer_products(
    total: Floats,
    left_starts: Codes,
    left_columns: Codes,
    left_values: Floats,
    right_starts: Codes,
    right_columns: Codes,
    right_values: Floats,
) -> None:
    for i in range(len(left_starts) - 1):
        start, stop = np.uint64(right_starts[i]), np.uint64(right_starts[i + 1])
        for a in range(left_starts[i], left_starts[i + 1]):
            row, value = np.uint32(left_columns[a]), left_values[a]
            for b in range(start, stop):
                total[row, np.uint32(right_columns[b])] += value * right_values[b]


@kernel
def _fill_bilinear_forms(
    out: Floats,
    left_starts: Codes,
    left_columns: Codes,
    left_values: Floats,
    matrix: Floats,
    right_starts: Codes,
    right_columns: Codes,
    right_values: Floats,
    right_rows: Codes,
) -> None:
    for i in range(len(out)):
        start, stop = np.uint64(right_starts[right_rows[i]]), np.uint64(right_starts[right_rows[i] + 1])
        total = 0.0
        for a in range(left_starts[i], left_starts[i + 1]):
            row, product = np.uint32(left_columns[a]), 0.0
            for b in range(start, stop):
                product += matrix[row, np.uint32(right_columns[b])] * right_values[b]
            total += left_values[a] * product
        out[i] = total
