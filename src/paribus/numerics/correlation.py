"""Weighted correlation matrices on pairwise complete rows. A non-finite value is missing."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np

from paribus.arrays import Floats, Integers, Mask
from paribus.runtime.jit import reduction_kernel
from paribus.runtime.threads import map_parallel

_BLOCK_VALUES, _MIN_BLOCK_ROWS, _MAX_TASKS = 2**16, 1024, 16
# BLAS is slow on few columns, so with many rows each pair is summed by a kernel.
_MAX_KERNEL_COLUMNS, _MIN_KERNEL_ROWS, _KERNEL_BLOCK_ROWS = 12, 200_000, 2**15
# A pair whose centered sum of squares is below this share of the uncentered one is computed again in two passes.
_MIN_RETAINED_SHARE = 1e-3


def compute_pearson(columns: Sequence[Floats], weights: Floats | None) -> tuple[Floats, Integers]:
    """Return the matrices of correlations and of row counts. A correlation with a constant is NaN."""
    correlations, counts, is_accurate = _correlate_columns(columns, weights)
    masks = [] if is_accurate.all() else map_parallel(_find_valid_rows, columns)
    for i, j in zip(*np.nonzero(np.triu(~is_accurate))):
        x, y, pair_weights = _select_pair(columns, masks, weights, i, j)
        correlations[i, j] = correlations[j, i] = _correlate_pair(x, y, pair_weights)
    return correlations, counts


def compute_spearman(columns: Sequence[Floats], weights: Floats | None) -> tuple[Floats, Integers]:
    """Return `compute_pearson` of the midranks, which are computed among the complete rows of each pair."""
    masks, codes = map_parallel(_find_valid_rows, columns), map_parallel(_compute_dense_ranks, columns)

    def rank_column(index: int) -> Floats:
        if (mask := masks[index]) is None:
            return _compute_midranks(codes[index], weights)
        return np.where(mask, _compute_midranks(codes[index], mask if weights is None else mask * weights), np.nan)

    def correlate_ranks(pair: tuple[int, int]) -> float:
        x, y, pair_weights = _select_pair(codes, masks, weights, *pair)
        return _correlate_pair(_compute_midranks(x, pair_weights), _compute_midranks(y, pair_weights), pair_weights)

    indices = range(len(columns))
    correlations, counts = compute_pearson(map_parallel(rank_column, indices), weights)
    pairs = [(i, j) for i, j in combinations(indices, 2) if counts[i, j] < max(counts[i, i], counts[j, j])]
    for (i, j), correlation in zip(pairs, map_parallel(correlate_ranks, pairs)):
        correlations[i, j] = correlations[j, i] = correlation
    return correlations, counts


def _find_valid_rows(values: Floats) -> Mask | None:
    """Return where `values` is finite, or None if it is so everywhere."""
    return None if (mask := np.isfinite(values)).all() else mask


def _select_pair(
    columns: Sequence[np.ndarray], masks: Sequence[Mask | None], weights: Floats | None, i: int, j: int
) -> tuple[np.ndarray, np.ndarray, Floats | None]:
    pair_masks = [mask for mask in (masks[i], masks[j]) if mask is not None]
    rows = np.flatnonzero(pair_masks[0] & pair_masks[-1]) if pair_masks else slice(None)
    return columns[i][rows], columns[j][rows], None if weights is None else weights[rows]


def _correlate_pair(x: Floats, y: Floats, weights: Floats | None) -> float:
    if len(x) < 2 or not (x_range := np.ptp(x)) or not (y_range := np.ptp(y)):
        return math.nan
    x, y = (x - np.average(x, weights=weights)) / x_range, (y - np.average(y, weights=weights)) / y_range
    weighted_x, weighted_y = (x, y) if weights is None else (weights * x, weights * y)
    return float(np.clip(weighted_x @ y / np.sqrt(weighted_x @ x) / np.sqrt(weighted_y @ y), -1, 1))


def _estimate_center_and_scale(values: Floats) -> tuple[float, float]:
    """Return the median and range of a subsample of the finite values. They affect only the rounding."""
    subsample = values[:: len(values) // 256 + 1]
    subsample = subsample[np.isfinite(subsample)]
    return (float(np.median(subsample)), float(np.ptp(subsample)) or 1.0) if len(subsample) else (0.0, 1.0)


def _correlate_columns(columns: Sequence[Floats], weights: Floats | None) -> tuple[Floats, Integers, Mask]:
    """Return the correlations from one pass, the row counts, and where cancellation left enough digits."""
    transforms = np.array([_estimate_center_and_scale(column) for column in columns])
    is_tall = len(columns) <= _MAX_KERNEL_COLUMNS and len(columns[0]) >= _MIN_KERNEL_ROWS
    counts, totals, sums, squares, products = (_sum_pairs if is_tall else _sum_blocks)(columns, weights, transforms)
    centered_squares = squares - sums * sums / totals
    norms = np.sqrt(centered_squares)
    correlations = np.triu(np.clip((products - sums * sums.T / totals) / (norms * norms.T), -1, 1))
    is_accurate = centered_squares > _MIN_RETAINED_SHARE * squares
    return correlations + np.triu(correlations, 1).T, counts.astype(np.int64), is_accurate & is_accurate.T


def _sum_pairs(columns: Sequence[Floats], weights: Floats | None, transforms: Floats) -> Sequence[Floats]:
    """Return five matrices of sums over each pair's complete rows: 1, w, wx, wxx and wxy.

    x is the matrix row's variable and y the column's, after subtracting the center and dividing by the scale that
    `transforms` holds for each.
    """
    pairs = list(combinations_with_replacement(range(len(columns)), 2))
    parameters = [(i, j, *transforms[i], *transforms[j]) for i, j in pairs]

    def sum_block(start: int) -> Floats:
        # The columns of a row-major array share cache lines, so they are copied one block at a time.
        rows = slice(start, start + _KERNEL_BLOCK_ROWS)
        values = [np.ascontiguousarray(column[rows]) for column in columns]
        block_weights = None if weights is None else weights[rows]
        return np.array([_sum_pair(values[i], values[j], block_weights, *rest) for i, j, *rest in parameters])

    pair_sums = np.sum(map_parallel(sum_block, range(0, len(columns[0]), _KERNEL_BLOCK_ROWS)), axis=0)
    sums = np.empty((5, len(columns), len(columns)))
    for (i, j), (count, total, x, y, xx, yy, xy) in zip(pairs, pair_sums):
        sums[:, i, j], sums[:, j, i] = (count, total, x, xx, xy), (count, total, y, yy, xy)
    return list(sums)


@reduction_kernel
def _sum_pair(
    x: Floats, y: Floats, weights: Floats | None, x_center: float, x_scale: float, y_center: float, y_scale: float
) -> tuple[float, ...]:
    count = total = x_sum = y_sum = x_squares = y_squares = products = 0.0
    x_factor, y_factor = 1 / x_scale, 1 / y_scale
    for row in range(len(x)):
        u, v = (x[row] - x_center) * x_factor, (y[row] - y_center) * y_factor
        is_valid = (abs(x[row]) < np.inf) & (abs(y[row]) < np.inf)
        u = u if is_valid else 0.0
        v = v if is_valid else 0.0
        indicator = 1.0 if is_valid else 0.0
        weight = 1.0 if weights is None else weights[row]
        count += indicator
        total += weight * indicator
        x_sum += weight * u
        y_sum += weight * v
        x_squares += weight * u * u
        y_squares += weight * v * v
        products += weight * u * v
    return count, total, x_sum, y_sum, x_squares, y_squares, products


def _sum_blocks(columns: Sequence[Floats], weights: Floats | None, transforms: Floats) -> Sequence[Floats]:
    """Return the matrices of `_sum_pairs`, from matrix products on blocks of rows."""
    row_count, column_count = len(columns[0]), len(columns)
    centers, scales = transforms.T[..., None]
    block_rows = max(_BLOCK_VALUES // column_count, _MIN_BLOCK_ROWS)
    task_rows = max(block_rows, math.ceil(row_count / _MAX_TASKS))

    def sum_block(buffer: Floats, rows: slice) -> list[Any]:
        """Return the sums over the complete rows of each pair, in shapes that broadcast to a square matrix."""
        size, block_weights = rows.stop - rows.start, None if weights is None else weights[rows]
        values, indicators, scratch = buffer[: 3 * column_count * size].reshape(3, column_count, size)
        np.stack([column[rows] for column in columns], out=values)
        is_finite = np.isfinite(values)
        values -= centers
        values *= 1 / scales
        if is_finite.all():
            weighted = values if block_weights is None else np.multiply(values, block_weights, out=scratch)
            products, total = weighted @ values.T, size if block_weights is None else block_weights.sum()
            return [size, total, weighted.sum(axis=1, keepdims=True), products.diagonal()[:, None], products]
        # Multiplying the bit patterns sets NaN and infinities to zero without a branch.
        np.multiply(bits := values.view(np.int64), is_finite, out=bits)
        indicators[:] = is_finite
        totals = counts = indicators @ indicators.T
        if block_weights is not None:
            totals = np.multiply(indicators, block_weights, out=scratch) @ indicators.T
        weighted = values if block_weights is None else np.multiply(values, block_weights, out=scratch)
        sums, products = weighted @ indicators.T, weighted @ values.T
        return [counts, totals, sums, np.multiply(weighted, values, out=scratch) @ indicators.T, products]

    def sum_task(start: int) -> list[Floats]:
        stop, buffer = min(start + task_rows, row_count), np.empty(3 * column_count * min(block_rows, row_count))
        blocks = (sum_block(buffer, slice(row, min(row + block_rows, stop))) for row in range(start, stop, block_rows))
        return reduce(_add_arrays, blocks)

    task_sums = map_parallel(sum_task, range(0, row_count, task_rows))
    return np.broadcast_arrays(*reduce(_add_arrays, task_sums))


def _add_arrays(totals: Sequence[Floats], addends: Sequence[Floats]) -> list[Floats]:
    return list(map(np.add, totals, addends))


def _compute_dense_ranks(values: Floats) -> Integers:
    """Return the index of each value among the sorted distinct values. That of a missing value is arbitrary."""
    # NumPy's vectorized sort does not take NaN.
    values = np.where(np.isnan(values), np.inf, values)
    order = np.argsort(values)
    ordered, codes = values[order], np.zeros(len(values), np.int64)
    codes[order[1:]] = np.cumsum(ordered[1:] != ordered[:-1])
    return codes


def _compute_midranks(codes: Integers, weights: np.ndarray | None) -> Floats:
    """Return the weight of all lower values plus half the weight of the tied ones."""
    totals = np.bincount(codes, weights)
    return (np.cumsum(totals) - totals / 2)[codes]
