"""Exact quantiles in bounded memory, by passes that narrow a histogram of the values' leading bits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from paribus.arrays import Floats, Integers

# It must be far above the number of order statistics, so that each pass resolves several more bits.
MAX_BINS = 2**13


def _flip_negatives(bits: Integers) -> Integers:
    """Map the bits of floats to integers that have the same order. The map is its own inverse."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@dataclass(frozen=True, eq=False)
class BitHistogram:
    """The counts of values by their leading bits. Histograms of disjoint rows add.

    Attributes
    ----------
    bins : (bins,)
        The distinct sort keys of the values, shifted right by `shift` bits, in increasing order.
    counts : (bins,)
    shift : int
        The smallest that leaves at most `MAX_BINS` bins. If it is 0, each bin is one distinct value.
    """

    bins: Integers
    counts: Floats
    shift: int

    def __add__(self, other: BitHistogram) -> BitHistogram:
        shift = max(self.shift, other.shift)
        bins = np.concatenate([histogram.bins >> (shift - histogram.shift) for histogram in (self, other)])
        order = np.argsort(bins, kind="stable")
        return _merge_bins(bins[order], np.concatenate([self.counts, other.counts])[order], shift)


def _merge_bins(bins: Integers, counts: Floats, shift: int) -> BitHistogram:
    """Merge the equal neighbors among sorted `bins`, after dropping as many low bits as `MAX_BINS` requires."""
    if not len(bins):
        return BitHistogram(bins, counts, shift)
    differing_bits, extra_shift = (bins[1:] ^ bins[:-1]).view(np.uint64), 0
    if len(bins) > MAX_BINS:
        extra_shift = int(np.partition(differing_bits, -MAX_BINS)[-MAX_BINS]).bit_length()
    starts = np.append(0, np.flatnonzero(differing_bits >= 2**extra_shift) + 1)
    return BitHistogram(bins[starts] >> extra_shift, np.add.reduceat(counts, starts), shift + extra_shift)


def build_histogram(values: Floats, counts: Floats | None, selection: BitHistogram | None) -> BitHistogram:
    """Return the histogram of the `values` that lie in the bins of `selection`, each repeated `counts` times."""
    keys = _flip_negatives((values + 0.0).view(np.int64))  # Adding zero turns -0.0 into 0.0.
    if selection is not None:
        bins = keys >> selection.shift
        indices = np.flatnonzero(np.isin(bins, selection.bins))
        keys, counts = keys[indices], None if counts is None else counts[indices]
    if counts is None:
        return _merge_bins(np.sort(keys), np.ones(len(keys)), 0)
    order = np.argsort(keys)
    return _merge_bins(keys[order], counts[order], 0)


def compute_quantiles(
    histogram: BitHistogram, probabilities: Floats, count_selected: Callable[[BitHistogram], BitHistogram]
) -> Floats:
    """Return the quantiles of type 7 (Hyndman and Fan 1996), the default of R and NumPy.

    `histogram` has all the values. `count_selected` makes a pass that sums `build_histogram` with that selection.
    """
    positions = (histogram.counts.sum() - 1) * probabilities
    ranks = np.concatenate([np.floor(positions), np.ceil(positions)])
    while True:
        ends = histogram.counts.cumsum()
        indices = np.searchsorted(ends, ranks, "right")
        if not histogram.shift:
            break
        selected, inverse = np.unique(indices, return_inverse=True)
        selection = BitHistogram(histogram.bins[selected], histogram.counts[selected], histogram.shift)
        ranks -= ends[indices] - selection.counts.cumsum()[inverse]
        histogram = count_selected(selection)
    lower, upper = _flip_negatives(histogram.bins[indices]).view(np.float64).reshape(2, -1)
    return lower + (upper - lower) * (positions % 1)
