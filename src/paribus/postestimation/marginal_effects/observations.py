"""Passes over the input rows, which in a between fit are the rows behind the group means."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.score_model import ResidualBlock
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.formula.expansion import Key
from paribus.models.panel.collapsed import GroupSample
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator

RowVisitor = Callable[[RowView, Floats | None, Accumulator], None]


def reduce_input_rows(
    solution: LeastSquaresSolution, visit: RowVisitor, accumulator_size: int = 0, *, verify: bool = True
) -> Accumulator:
    """Call `visit` with each block of input rows and their sample weights.

    `verify` recomputes the residuals to detect modified data, which one pass of an operation has to do.
    """
    sample = solution.sample
    if not isinstance(sample, GroupSample):
        visit_weighted = partial(_visit_rows, visit, sample.weighting)
        if verify:
            return solution.reduce_blocks(partial(_visit_block, visit_weighted), accumulator_size)
        sample.check_unmodified()
        return sample.reduce_blocks(visit_weighted, solution.design.block_width, accumulator_size)
    panel, group_weights = sample.panel, sample.weighting.compute_weights(sample.groups)
    shares = (1 if group_weights is None else group_weights) / panel.weights
    panel.sample.check_unmodified()
    visit_rows = partial(_visit_group_members, visit, panel.sample.weighting, panel.grouping, shares)
    return panel.sample.reduce_blocks(visit_rows, solution.design.block_width, accumulator_size)


def attach_grouping(solution: LeastSquaresSolution, key: Key) -> tuple[LeastSquaresSolution, Grouping]:
    """Return the solution on a sample that also reads the columns of `key`, and the grouping by `key`."""
    sample = solution.sample
    if isinstance(sample, GroupSample):
        input_sample = sample.panel.sample.attach_columns(key)
        solution = replace(solution, sample=replace(sample, panel=replace(sample.panel, sample=input_sample)))
    else:
        solution = replace(solution, sample=(input_sample := sample.attach_columns(key)))
    return solution, input_sample.get_cell_table(key).get_groups(key)[0]


def _visit_rows(visit: RowVisitor, weighting: Weighting, rows: RowView, sums: Accumulator) -> None:
    visit(rows, weighting.compute_weights(rows), sums)


def _visit_block(visit: Callable[[RowView, Accumulator], None], block: ResidualBlock, sums: Accumulator) -> None:
    visit(block.rows, sums)


def _visit_group_members(
    visit: RowVisitor, weighting: Weighting, grouping: Grouping, shares: Floats, rows: RowView, sums: Accumulator
) -> None:
    row_weights, weights = weighting.compute_weights(rows), np.take(shares, rows.get_codes(grouping))
    visit(rows, weights if row_weights is None else weights * row_weights, sums)
