"""The between estimator: least squares on group means."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from paribus.arrays import Codes, Floats
from paribus.design.matrix.design import Design
from paribus.design.sample.levels import Grouping
from paribus.design.sample.passes import FilteredRows, map_blocks
from paribus.design.sample.row_view import RowView, make_data_changed_error
from paribus.design.sample.sample import Sample
from paribus.errors import DataError, EstimationError, FormulaError
from paribus.messages import Argument, Call
from paribus.models.estimator import Estimator, Operation
from paribus.models.fitting import ModelSolver
from paribus.models.least_squares import factorize_design, solve_least_squares
from paribus.models.panel.collapsed import GroupSample, collapse_panel, get_fields
from paribus.models.panel.means import Panel, build_panel, get_group_argument
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution, RowFunction


@dataclass(frozen=True, eq=False)
class Between(Estimator):
    """`weighted` is whether each group counts by its size."""

    name = "between"
    short_name = title = "Between"
    stata_title = "Between regression (on group means)"
    function_name = "between"
    observation_noun = "group"
    transforms_rows = True
    unsupported = Estimator.unsupported | {
        Operation.PREDICTION_PLOT: (
            "it predicts group means from the means of its terms, and not observations from their values",
            t"Use {Call('added_variable')} to see the groups along a term.",
        )
    }

    panel: Panel
    weighted: bool

    def make_solver(self) -> ModelSolver:
        return make_between_solver(self.weighted)

    def get_call_arguments(self) -> dict[str, object]:
        return {"group": get_group_argument(self.panel)} | ({"weighted": True} if self.weighted else {})

    def get_statistics(self) -> dict[str, float]:
        return {"rows": self.panel.sample.n}

    def describe(self) -> list[tuple[str, str]]:
        panel = self.panel
        groups = f"{panel.grouping.level_count:,} groups of {panel.grouping.name}"
        return [("Means of", f"{panel.sample.n:,} observations in {groups} ({panel.size_phrase})")]

    def explain_identification(self, result: FitResult) -> str:
        return (
            f"These are associations among the means of {result.n:,} groups of {self.panel.grouping.name}. "
            "They compare one group with another, and say nothing of changes within a group, or of cause. "
            "To compare 1 with 0, or two levels, is to compare groups whose observations all have one or the other."
        )

    def explain_r2(self, result: FitResult) -> str:
        return f"the variation in the groups' mean {result.outcome}"


class GroupSolution(LeastSquaresSolution):
    """A solution whose observations are groups."""

    sample: GroupSample

    def iter_row_frames(self, function: RowFunction) -> Iterator[pl.DataFrame]:
        """Give each input row the values of its group."""
        [by_group] = super().iter_row_frames(function)
        panel = self.sample.panel
        panel.sample.check_unmodified()
        row_count, outcome_sums = 0, np.zeros(panel.grouping.level_count)
        locate = partial(_locate_rows, panel.design, panel.grouping)
        for length, indices, codes, outcomes in panel.sample.row_source.map(locate):
            group_of_row = np.full(length, np.nan)
            group_of_row[indices] = codes
            row_count += len(codes)
            np.add.at(outcome_sums, codes, outcomes)
            yield by_group.select(pl.all().gather(pl.Series(group_of_row, nan_to_null=True).cast(pl.UInt32)))
        outcome = panel.design.outcome.start
        discrepancy = np.abs(outcome_sums / panel.weights - panel.means[:, outcome]).max()
        if discrepancy > 1e-9 * panel.column_norms[outcome] or row_count != panel.sample.statistics.row_count:
            raise make_data_changed_error("the group means differ from those of the fit")


def _locate_rows(design: Design, grouping: Grouping, filtered: FilteredRows) -> tuple[int, np.ndarray, Codes, Floats]:
    """Return a chunk's length, and the indices, groups and weighted, centered outcomes of its rows in the sample."""

    def locate_block(rows: RowView) -> tuple[Codes, Floats]:
        outcomes = design.evaluate_outcome(rows) - design.centers[design.outcome.start]
        weights = design.weighting.compute_weights(rows)
        return rows.get_codes(grouping), outcomes if weights is None else outcomes * weights

    rows = filtered[0]
    codes, outcomes = map(np.concatenate, zip(*map_blocks(locate_block, 4, rows)))
    return rows.chunk.length, rows.to_indices(), codes, outcomes


def make_between_solver(weighted: object) -> ModelSolver:
    if not isinstance(weighted, bool | np.bool_):
        raise FormulaError(
            t"{Argument('weighted')} takes True or False, not {weighted!r}.",
            t"To weight by a column, name it with {Argument('weights')}.",
        )
    return partial(_solve_between, bool(weighted))


def _solve_between(weighted: bool, input_sample: Sample) -> tuple[GroupSolution, Between]:
    panel = build_panel(input_sample)
    weights, name, group_count = input_sample.specification.weights, panel.grouping.name, panel.grouping.level_count
    if weights is None:
        sample, design = collapse_panel(panel, panel.sizes if weighted else None, "size of the group")
    elif weighted:
        sample, design = collapse_panel(panel, panel.weights, f"group's total of {weights.label}")
    else:
        sample, design = collapse_panel(panel, panel.weights / panel.sizes, f"group's mean of {weights.label}")
    if not np.ptp(design.evaluate_outcome(sample.groups)):
        raise DataError(
            f"The outcome {design.names[design.outcome.start]!r} has the same mean in every group of {name!r}, "
            "so there is nothing to explain between them.",
            t"Check the group, or fit the observations with {Call('regress')}.",
        )
    factorized = factorize_design(sample, design)
    term_count = len(design.get_column_indices(design.exogenous, intercept=True))
    if len(factorized.decomposition.independent_columns) >= group_count < term_count:
        raise EstimationError(
            f"The model has {term_count:,} terms but only {group_count:,} groups of {name!r}.", "Use fewer terms."
        )
    solution = solve_least_squares(factorized)
    omitted = {
        term: f"{reason.removesuffix(' on every row')} on average in every group" if term in design.names else reason
        for term, reason in solution.omitted.items()
    }
    return GroupSolution(**get_fields(solution, omitted=omitted)), Between(panel, weighted)
