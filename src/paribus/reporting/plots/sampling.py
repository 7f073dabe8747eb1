"""Mergeable summaries of bounded size, so that a plot of any number of rows needs one pass."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.data.sources.columns import as_series
from paribus.data.sources.table import make_chunk
from paribus.design.sample.row_view import RowView
from paribus.numerics.accumulator import Accumulator

MAX_POINTS = 3_000
_MAX_BINS = 1_024


def hash_rows(rows: RowView, values: Floats) -> np.ndarray:
    """Return a deterministic pseudo-random key for each row. `values` distinguish equal indices in different chunks."""
    keys = rows.to_indices().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + values.view(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's finalizer.
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    return keys


@dataclass(frozen=True, eq=False)
class RowReservoir:
    """The `capacity` rows with the lowest keys. Columns are numbered, because Polars reads some names as patterns."""

    names: tuple[str, ...]
    frame: pl.DataFrame
    capacity: int

    def __add__(self, other: RowReservoir) -> RowReservoir:
        frame = pl.concat([self.frame, other.frame], how="vertical_relaxed")
        return RowReservoir(self.names, frame.sort("key", maintain_order=True).head(self.capacity), self.capacity)

    def to_rows(self) -> tuple[RowView, np.ndarray]:
        """Return the rows in index order, and the index of each in its chunk."""
        frame = self.frame.sort("index", maintain_order=True)
        chunk = make_chunk(frame, {name: str(i) for i, name in enumerate(self.names)})
        return RowView(chunk), frame["index"].to_numpy()


def update_reservoir(sums: Accumulator, name: str, rows: RowView, keys: np.ndarray, capacity: int) -> None:
    """Add the rows whose `keys` are low enough to the reservoir `sums[name]`."""
    reservoir = sums.get(name)
    is_full = reservoir is not None and reservoir.frame.height == capacity
    selection = np.flatnonzero(keys < reservoir.frame["key"].max()) if is_full else np.arange(len(keys))
    if len(selection) > capacity:
        selection = np.sort(selection[np.argpartition(keys[selection], capacity)[:capacity]])
    if len(selection):
        selected_rows, names = RowView(rows.chunk, rows.to_indices()[selection]), tuple(rows.chunk.columns)
        columns = {str(i): as_series(selected_rows.get_column(column)) for i, column in enumerate(names)}
        frame = pl.DataFrame({**columns, "key": keys[selection], "index": selected_rows.to_indices()})
        sums.add(name, RowReservoir(names, frame, capacity))


@dataclass(frozen=True, eq=False)
class Bins:
    """Sums by bin. Bin i starts at ``(start + i) * 2**exponent``, so two sets can merge by doubling their bin width."""

    exponent: int
    start: int
    sums: Floats  # Shape (3, bin_count): the sums of w, w * x and w * y.

    def __add__(self, other: Bins) -> Bins:
        exponent = max(self.exponent, other.exponent)
        bin_indices = [
            (bins.start + np.arange(bins.sums.shape[1])) >> min(exponent - bins.exponent, 63) for bins in (self, other)
        ]
        index = np.concatenate(bin_indices)
        while index.max() - index.min() > _MAX_BINS:
            index, exponent = index >> 1, exponent + 1
        start, sums = int(index.min()), np.hstack([self.sums, other.sums])
        return Bins(exponent, start, np.array([np.bincount(index - start, row) for row in sums]))

    def compute_means(self, max_groups: int | None = None) -> tuple[Floats, Floats, Floats]:
        """Return the weight and the means of x and y, by non-empty bin or in `max_groups` groups of similar weight."""
        sums = self.sums[:, self.sums[0] > 0]
        if max_groups is not None:
            quantiles = (sums[0].cumsum() - sums[0] / 2) / sums[0].sum()
            index = np.unique((quantiles * max_groups).astype(int), return_inverse=True)[1]
            sums = np.array([np.bincount(index, row) for row in sums])
        return sums[0], sums[1] / sums[0], sums[2] / sums[0]


def bin_values(x: Floats, y: Floats, weights: Floats | None) -> Bins:
    """Return the weighted sums of `x` and `y` in bins of `x`."""
    low, high = float(x.min()), float(x.max())
    exponent = math.frexp(max((high - low) / _MAX_BINS, max(-low, high) * 2.0**-40, 1e-300))[1]
    start = math.floor(math.ldexp(low, -exponent))
    index = (np.floor(x * 2.0**-exponent) - start).astype(np.intp)
    summands = (None, x, y) if weights is None else (weights, x * weights, y * weights)
    return Bins(exponent, start, np.array([np.bincount(index, values) for values in summands], np.float64))
