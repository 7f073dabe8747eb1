"""The pass of every robust covariance, which sums the scores and detects observations with leverage one."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.score_model import ResidualBlock, ResidualOperator, ScoreModel
from paribus.design.sample.levels import Grouping
from paribus.errors import EstimationError
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.fixed_effects.leverage import EffectLocations, build_effect_leverage
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.numerics.matrix import LevelTable, ScoreTargets, compute_gram

# A row that determines a coefficient has substantial leverage in the regressors alone.
MIN_CANDIDATE_LEVERAGE = 1e-3


def accumulate_scores(
    model: ScoreModel,
    visit: Callable[[ResidualBlock, Accumulator], None],
    accumulator_size: int = 0,
    block_width: int | None = None,
) -> tuple[Accumulator, Floats | None]:
    """Return the sums of `visit`, and the sum of w q q' over observations with leverage one (None without any)."""
    tolerance = 1e-9 * (model.rss / model.sample.n) ** 0.5 + model.rounding_error_bound / model.sample.n**0.5
    is_fused = isinstance(visit, ScoreVisitor) and model.design.is_tiled and model.operator.extension is None
    sums = model.reduce_blocks(
        partial(_visit_block, model.operator, tolerance, visit), accumulator_size, is_fused, block_width
    )
    candidates = sums.get("candidates")
    return sums, None if candidates is None else _compute_unit_leverage_gram(model, candidates)


def _visit_block(
    operator: ResidualOperator,
    tolerance: float,
    visit: Callable[[ResidualBlock, Accumulator], None],
    block: ResidualBlock,
    sums: Accumulator,
) -> None:
    visit(block, sums)
    # Leverage one implies a residual of zero, so only those rows are candidates.
    if block.summarize_residuals().min_magnitude > tolerance:
        return
    rows = np.flatnonzero(np.abs(block.residuals) <= tolerance)
    weights = np.ones(len(rows)) if block.weights is None else block.weights[rows]
    weights = weights if block.counts is None else weights / block.counts[rows]
    if operator.design.sparse_width and len(rows) > operator.design.width:  # Avoid writing out Q for all of them.
        norms = block.matrix.take(rows).compute_squared_norms(operator.basis, operator.basis @ operator.basis.T)
        is_candidate = norms * weights > MIN_CANDIDATE_LEVERAGE
        rows, weights = rows[is_candidate], weights[is_candidate]
    q = block.matrix.take(rows).multiply(operator.basis) * np.sqrt(weights)
    is_candidate = np.vecdot(q.T, q.T) > MIN_CANDIDATE_LEVERAGE
    if is_candidate.any():
        selected = rows[is_candidate]
        located = [
            (codes[selected], [None if values is None else values[selected] for values in components])
            for codes, components in (projection.locate(block.rows) for projection in operator.design.projections)
        ]
        sums.add("candidates", [(q[:, is_candidate], weights[is_candidate], located)])


def _compute_unit_leverage_gram(
    model: ScoreModel, candidates: list[tuple[Floats, Floats, EffectLocations]]
) -> Floats | None:
    effects: Callable[[EffectLocations], Floats] | None = None
    threshold = 1 - 1e-8
    if solver := model.effect_solver:
        # Beyond the limit of exact leverage, a zero residual identifies the rows, given a moderate summed leverage.
        effects, threshold = partial(_sum_leverages, solver), 0.5
        with suppress(EstimationError):
            effects, threshold = build_effect_leverage(solver, "Exact leverage", ""), 1 - 1e-8
    q = np.hstack([columns for columns, _, _ in candidates])
    leverage = np.vecdot(q.T, q.T)
    if effects:
        leverage += np.concatenate([weights * effects(located) for _, weights, located in candidates])
    return compute_gram(q[:, selected]) if (selected := leverage > threshold).any() else None


def _sum_leverages(solver: FixedEffectSolver, located: EffectLocations) -> Floats:
    """Return the sum of the leverages that each fixed effect would have alone, at unit weight."""
    parts = [(codes, 1 if values is None else values**2) for codes, components in located for values in components]
    terms = [parts[j][1] * solver.components[j].inverse_squared_norms[parts[j][0]] for j in solver.solved_components]
    return np.sum(terms, axis=0)


def compute_bread(model: ScoreModel) -> Floats | None:
    """Return the `bread` of `BlockMatrix.compute_squared_norms`: None unless the design has sparse columns."""
    basis = model.operator.basis
    return basis @ basis.T if model.design.sparse_width else None


class ScoreVisitor:
    """Sums the scores of each block in one fused pass.

    Parameters
    ----------
    groupings : sequence
        `sums[i]` receives each group's score. For None it receives the sum of the rows' outer products.
    traced : sequence
        `sums["traces", name]` receives each group's sum of w q'q, as a (G, 1) table.
    by_copy : bool
        Whether, in those outer products, each copy of a row with a count is a separate observation.
    """

    def __init__(
        self,
        model: ScoreModel,
        groupings: Sequence[Grouping | None] = (),
        traced: Sequence[Grouping] = (),
        by_copy: bool = False,
    ) -> None:
        self._groupings, self._traced, self._by_copy = groupings, traced, by_copy
        self._basis, self._bread = model.operator.basis, compute_bread(model) if traced else None

    def __call__(self, block: ResidualBlock, sums: Accumulator) -> None:
        def get_table(name: object, grouping: Grouping, width: int) -> LevelTable:
            return sums.get_level_table(name, block.get_codes(grouping), grouping.level_count, width)

        width, counts = block.matrix.width, block.counts if self._by_copy else None
        meat = sums.get_array(self._groupings.index(None), width, width) if None in self._groupings else None
        tables = [get_table(i, grouping, width) for i, grouping in enumerate(self._groupings) if grouping]
        traces = [get_table(("traces", grouping.name), grouping, 1) for grouping in self._traced]
        block.add_scores(ScoreTargets(meat, counts, tables, traces, self._basis, self._bread))


def transform_meat(model: ScoreModel, meat: Floats) -> Floats:
    """Transform cross-products of the design matrix's columns to orthonormal coordinates."""
    basis = model.operator.basis
    matrix = basis.T @ meat @ basis
    return (matrix + matrix.T) / 2


def compute_squared_scores(block: ResidualBlock) -> Floats:
    """Return the multiplier of q q' for each row when every observation, or copy of one, is independent."""
    squares = np.square(block.compute_weighted_residuals())
    return squares if block.counts is None else squares / block.counts
