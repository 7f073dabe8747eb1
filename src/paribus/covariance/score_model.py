"""What a covariance estimator needs of a model: its scores by block, bread, dispersion and rank."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from paribus.arrays import Codes, Floats
from paribus.data.sources.source import check_loadable
from paribus.design.matrix.design import Design
from paribus.design.sample.levels import Grouping
from paribus.design.sample.passes import FilteredRows, map_blocks
from paribus.design.sample.row_view import RowView, make_data_changed_error
from paribus.design.sample.sample import Sample
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.numerics.matrix import ResidualSummary, ScoreTargets
from paribus.runtime.threads import numerical_context


@dataclass(frozen=True, eq=False, slots=True)
class ResidualOperator:
    """Turns rows into regressors and residuals. It holds no data, so it can be sent to wherever the rows are.

    Attributes
    ----------
    extension : (width, m) or None
        Combinations of the design's columns that are appended to its matrix, which then has E columns.
    basis : (E, k)
        Gives Q, the regressors made orthonormal under the weights (in 2SLS, the projected regressors). The bread of
        the sandwich is ``basis @ basis.T``.
    residual_combination : (E,)
        Gives the residual.
    """

    design: Design
    extension: Floats | None
    basis: Floats
    residual_combination: Floats


class ResidualBlock:
    """A block of a model's rows. A row's score is its row of Q times its weighted residual.

    `weights` is each row's weight times its count. It and `counts` are None for ones.
    """

    def __init__(self, operator: ResidualOperator, rows: RowView) -> None:
        self._operator, self.rows = operator, rows
        matrix, self.weights = operator.design.build_weighted_matrix(rows)
        self.matrix = matrix.extend(operator.extension)
        self.counts = operator.design.weighting.get_counts(rows)
        self._summary: ResidualSummary | None = None

    @cached_property
    def residuals(self) -> Floats:
        return self.matrix.multiply(self._operator.residual_combination)

    @property
    def observation_weights(self) -> Floats | None:
        """The weights that the caller gave, times the counts. They differ from `weights` in a linearized model."""
        response = self._operator.design.response
        return response.weighting.compute_weights(self.rows) if response.is_linearized else self.weights

    def add_scores(self, targets: ScoreTargets) -> None:
        """Add the rows' scores to `targets` in one fused pass, which does not write out `matrix` or `residuals`."""
        self._summary = self.matrix.add_scores(self.weights, self._operator.residual_combination, targets)

    def summarize_residuals(self) -> ResidualSummary:
        self._summary = self._summary or ResidualSummary.from_residuals(self.residuals, self.weights)
        return self._summary

    def compute_orthonormal_columns(self) -> Floats:
        """Return Q (k, n). Sums are cheaper when taken on `matrix` and multiplied by the basis afterwards."""
        return self.matrix.multiply(self._operator.basis)

    def compute_weighted_residuals(self) -> Floats:
        return self.residuals if self.weights is None else self.residuals * self.weights

    def evaluate_outcome(self) -> Floats:
        return self._operator.design.evaluate_outcome(self.rows)

    def get_codes(self, grouping: Grouping) -> Codes:
        return self.rows.get_codes(grouping)


@dataclass(frozen=True, eq=False)
class ScoreModel:
    """An estimating equation on a sample. Every covariance estimator takes one, and no coefficients.

    Attributes
    ----------
    rss : float
        The weighted sum of squared residuals, or zero for a perfect fit. Each pass checks it.
    rounding_error_bound : float
        The norm below which the residuals are rounding error.
    """

    sample: Sample
    operator: ResidualOperator
    effect_solver: FixedEffectSolver | None
    rss: float
    rounding_error_bound: float

    @property
    def design(self) -> Design:
        return self.operator.design

    @property
    def coefficient_count(self) -> int:
        return self.operator.basis.shape[1]

    @cached_property
    def rank(self) -> int:
        """The number of estimated parameters, absorbed effects included."""
        return self.coefficient_count + (self.effect_solver.rank if self.effect_solver else 0)

    @property
    def df_resid(self) -> int:
        return max(self.sample.n - self.rank, 0)

    @property
    def dispersion(self) -> float:
        """The mean squared residual, which sets the scale of robust variances."""
        return self.rss / self.df_resid if self.df_resid else np.nan

    @property
    def classical_variance(self) -> float:
        """The classical variance of a coefficient in orthonormal coordinates."""
        return self.dispersion

    @property
    def is_asymptotic(self) -> bool:
        """Whether tests use the normal distribution, unless they are clustered."""
        return False

    @property
    def has_leverage(self) -> bool:
        """Whether the fitted values are an orthogonal projection, as hc2, hc3, cr2 and cr3 require."""
        return not self.design.endogenous

    def reduce_blocks(
        self,
        visit: Callable[[ResidualBlock, Accumulator], None],
        accumulator_size: int = 0,
        is_fused: bool = False,
        block_width: int | None = None,
    ) -> Accumulator:
        """Make one pass over the rows, which fails if they have changed. See `Sample.reduce_blocks`."""
        self.sample.check_unmodified()
        with numerical_context():
            visit_rows = partial(_visit_rows, self.operator, visit)
            sums = self.sample.reduce_blocks(
                visit_rows, block_width or self.design.block_width, accumulator_size, is_fused
            )
        self._check_totals(sums["rows"], sums["rss"])
        return sums

    def collect(
        self, function: Callable[[ResidualBlock], tuple[np.ndarray, ...]], operation_name: str
    ) -> list[np.ndarray]:
        """Return arrays with all the rows along their last axis, or refuse `operation_name` if they are too large."""
        results: list[tuple[np.ndarray, ...]] = []
        for _, _, blocks in self.iter_chunks(function):
            if not self.sample.in_memory and (row_count := sum(block[0].shape[-1] for block in blocks)):
                byte_count = sum(array.nbytes for block in blocks for array in block)
                check_loadable(byte_count / row_count * self.sample.statistics.row_count, operation_name)
            results += blocks
        return [arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1) for arrays in zip(*results)]

    def iter_chunks[S](
        self, function: Callable[[ResidualBlock], S]
    ) -> Iterator[tuple[int, range | np.ndarray, list[S]]]:
        """Yield each input chunk's length, the indices of its rows in the sample, and `function` of each block."""
        self.sample.check_unmodified()
        row_count, rss = 0, 0.0
        for length, indices, results in self.sample.row_source.map(partial(_map_blocks, self.operator, function)):
            row_count, rss = row_count + len(indices), rss + sum(block_rss for block_rss, _ in results)
            if self.sample.in_memory:
                self._check_totals(row_count, rss)
            yield length, indices, [result for _, result in results]
        self._check_totals(row_count, rss)

    @property
    def _reference_rss(self) -> float:
        """The sum of squares that the error of the computed `rss` is relative to."""
        return self.rss

    def _check_totals(self, row_count: int, rss: float) -> None:
        tolerance = 1e-10 * self._reference_rss**0.5 + 4 * self.rounding_error_bound
        if row_count != self.sample.statistics.row_count or not abs(rss**0.5 - self.rss**0.5) <= tolerance:
            raise make_data_changed_error("the residuals differ from those of the fit")


def _visit_rows(
    operator: ResidualOperator, visit: Callable[[ResidualBlock, Accumulator], None], rows: RowView, sums: Accumulator
) -> None:
    block = ResidualBlock(operator, rows)
    visit(block, sums)
    sums.add("rss", block.summarize_residuals().rss)


def _map_blocks[S](
    operator: ResidualOperator, function: Callable[[ResidualBlock], S], filtered: FilteredRows
) -> tuple[int, range | np.ndarray, list[tuple[float, S]]]:
    def evaluate_block(rows: RowView) -> tuple[float, S]:
        block = ResidualBlock(operator, rows)
        return block.summarize_residuals().rss, function(block)

    rows = filtered[0]
    with numerical_context():
        return rows.chunk.length, rows.positions, map_blocks(evaluate_block, operator.design.block_width, rows)
