"""The weighted cross-products of a design's columns, from which every least squares fit on those rows follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from paribus.arrays import Floats, Integers
from paribus.design.matrix.design import Design
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.group_grams import MAX_TILED_GROUPS, add_group_grams
lazy from paribus.numerics.demeaned_dummies import DemeanedMatrix


@dataclass(frozen=True, eq=False, slots=True)
class CrossProducts:
    """The Gram matrix Z'WZ of a design's centered columns Z, less any absorbed effects.

    Attributes
    ----------
    gram : (width, width)
    """

    gram: Floats

    @property
    def column_norms(self) -> Floats:
        return np.sqrt(self.gram.diagonal())

    def select(self, columns: Sequence[int] | Integers) -> CrossProducts:
        """Return the cross-products of a subset of the columns."""
        return CrossProducts(self.gram.take(columns, 0).take(columns, 1))


def compute_cross_products(sample: Sample, design: Design, extension: Floats | None = None) -> CrossProducts:
    """Make one pass. `extension` (width, m) appends combinations of the columns."""
    if (projection := design.dummy_projection) and projection.is_accurate:
        width = design.sparse_block_width + (0 if extension is None else extension.shape[1])
        sums = sample.reduce_blocks(partial(_add_gram_sums, design, extension), width, design.width**2)
        return CrossProducts(projection.compute_gram(sums))
    sums = sample.reduce_blocks(
        partial(_add_gram, design, extension),
        design.block_width,
        design.width**2,
        design.is_tiled and extension is None,
    )
    return CrossProducts(sums["gram"])


def compute_group_grams(
    sample: Sample,
    design: Design,
    find_codes: Callable[[RowView], np.ndarray],
    count: int,
    extension: Floats | None = None,
) -> Floats:
    """Make one pass, for the (count, width, width) Gram matrices of the groups of rows that `find_codes` gives."""
    width = design.width + (0 if extension is None else extension.shape[1])
    is_fused = design.is_tiled and extension is None and count <= MAX_TILED_GROUPS
    visit = partial(_add_group_grams, design, extension, find_codes, count)
    return sample.reduce_blocks(visit, design.block_width, count * width**2, is_fused)["grams"]


def _add_gram(design: Design, extension: Floats | None, rows: RowView, sums: Accumulator) -> None:
    matrix, weights = design.build_weighted_matrix(rows)
    sums.add_gram("gram", matrix.extend(extension), weights)


def _add_gram_sums(design: Design, extension: Floats | None, rows: RowView, sums: Accumulator) -> None:
    matrix, weights = design.build_weighted_matrix(rows)
    assert isinstance(matrix, DemeanedMatrix)
    matrix.extend(extension).add_gram_sums(sums, weights)


def _add_group_grams(
    design: Design,
    extension: Floats | None,
    find_codes: Callable[[RowView], np.ndarray],
    count: int,
    rows: RowView,
    sums: Accumulator,
) -> None:
    matrix, weights = design.build_weighted_matrix(rows)
    matrix = matrix.extend(extension)
    add_group_grams(sums.get_array("grams", count, matrix.width, matrix.width), matrix, find_codes(rows), weights)
