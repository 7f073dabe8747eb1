"""The sampling variance of each row's linear predictor, including that of its absorbed effects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from paribus.arrays import Codes, Floats
from paribus.covariance.covariance import MAX_DETERMINED_SHARE, Covariance
from paribus.covariance.effects import (
    INFLATION_POWERS,
    describe_unidentified_effects,
    extend_covariance,
    list_unidentified_effects,
)
from paribus.covariance.leverage import compute_leverage_inflation
from paribus.covariance.score_model import ResidualBlock, ScoreModel
from paribus.covariance.scores import compute_squared_scores
from paribus.design.matrix.design import FixedEffectProjection
from paribus.design.sample.row_view import RowView
from paribus.errors import EstimationError
from paribus.messages import Argument, Call, Message
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.fixed_effects.leverage import EffectLeverage, build_effect_leverage
from paribus.numerics.matrix import BlockMatrix
from paribus.runtime import limits

# Maps rows and their (n, k) orthonormal contrasts to (n,) variances. It is picklable.
type VarianceFunction = Callable[[RowView, Floats], Floats]

_FIX = Message(t"Make the effects terms with factor(), or use {Argument('vcov', 'iid')}.")


def build_variance_function(model: ScoreModel, covariance: Covariance) -> tuple[VarianceFunction, int]:
    """Return the function, and the number of values that it stores per row."""
    k, kind = model.coefficient_count, covariance.specification.kind
    if model.effect_solver is None:
        return partial(compute_coefficient_variances, covariance), k
    if nested := list_unidentified_effects(model, covariance):
        raise EstimationError(
            f"{describe_unidentified_effects(model, covariance, nested)} An interval without it would be too narrow.",
            t"Compare predictions with {Call('margins')} and {Call('pairwise')}, or use {Argument('vcov', 'hc1')}.",
        )
    if kind in ("cr2", "cr3"):
        raise EstimationError(
            f"The absorbed effects have no {kind} covariance, and an interval without it would be too narrow.",
            t"Make them terms with factor(), or use {Argument('vcov', 'cr1')}.",
        )
    leverage = build_effect_leverage(
        model.effect_solver, "An interval", "Predict without one, or absorb fewer effects."
    )
    effects = EffectColumns(leverage, model.design.projections)
    if covariance.is_classical or not covariance.error_variance > 0:
        return EffectVariance(covariance, effects), k

    (p, group_count), width = leverage.inverse_norms.shape, k + leverage.inverse_factor.shape[1]
    is_independent = kind in INFLATION_POWERS
    width += p if is_independent else p * group_count
    if (
        model.sample.statistics.row_count * width**2 > limits.MAX_INTERVAL_FLOPS
        or group_count * p * width > limits.MAX_INTERVAL_VALUES
    ):
        raise EstimationError(
            f"{model.effect_solver.rank:,} absorbed effects are too many for {covariance.label} intervals.", _FIX
        )
    if not is_independent:
        joint = extend_covariance(model, covariance, np.eye(k), effects.build_all, width - k)
        return partial(_compute_joint_variances, joint, effects), width
    visit = partial(_add_meats, effects, INFLATION_POWERS[kind])
    sums = model.reduce_blocks(visit, (width + p * group_count) * width, block_width=model.design.block_width + width)
    meat, unit_leverage = (BlockMeat.from_sums(sums, name, p) for name in ("meat", "unit_leverage"))
    return EffectVariance(covariance, effects, meat, unit_leverage), 2 * width


@dataclass(frozen=True, eq=False)
class EffectColumns:
    """Builds orthonormal columns for the effects. The largest effect has p columns in each group."""

    leverage: EffectLeverage
    projections: tuple[FixedEffectProjection, ...]

    def build(self, rows: RowView) -> tuple[Codes, Floats, Floats]:
        """Return each row's group, its (p, n) entries in that group's columns, and the other effects' (r, n)."""
        located = [projection.locate(rows) for projection in self.projections]
        groups, entries = self.leverage.get_eliminated_entries(located)
        others = np.empty((self.leverage.inverse_factor.shape[1], len(rows)))
        if len(others):
            self.leverage.fill_orthonormal(located, others)
        return groups, entries * np.sqrt(self.leverage.inverse_norms.take(groups, axis=1)), others

    def build_all(self, rows: RowView) -> Floats:
        groups, entries, others = self.build(rows)
        columns = np.zeros((*self.leverage.inverse_norms.shape, len(rows)))
        columns[:, groups, np.arange(len(rows))] = entries
        return np.vstack([columns.reshape(-1, len(rows)), others])


@dataclass(frozen=True, eq=False)
class BlockMeat:
    """A meat matrix whose block for the largest effect is block-diagonal.

    Attributes
    ----------
    gram : (m, m)
        For the coefficients and the other effects.
    tables : list of (groups, p + m)
        For each of a group's p columns, its row of the matrix.
    """

    gram: Floats
    tables: list[Floats]

    @classmethod
    def from_sums(cls, sums: Accumulator, name: str, p: int) -> BlockMeat | None:
        return None if sums.get(name) is None else cls(sums[name][p:, p:], [sums[name, i] for i in range(p)])

    def evaluate(self, groups: Codes, entries: Floats, others: Floats) -> Floats:
        """Return the (n,) quadratic forms of the rows (n, p) `entries` and (n, m) `others`."""
        forms, doubled = np.vecdot(others @ self.gram, others), np.hstack([entries, 2 * others])
        for table, values in zip(self.tables, entries.T):
            forms += values * np.vecdot(table.take(groups, axis=0), doubled)
        return forms


def _add_meats(effects: EffectColumns, power: int, block: ResidualBlock, sums: Accumulator) -> None:
    groups, entries, others = effects.build(block.rows)
    columns = np.vstack([entries, block.compute_orthonormal_columns(), others])
    weights = np.ones(len(groups)) if block.weights is None else block.weights
    leverage = np.einsum("ij,ij->j", columns, columns) * (weights if block.counts is None else weights / block.counts)
    inflation, is_unit = compute_leverage_inflation(leverage)
    factors = {"meat": compute_squared_scores(block) * inflation**power}
    if is_unit.any():
        factors["unit_leverage"] = weights * is_unit
    matrix, group_count = BlockMatrix(columns), effects.leverage.inverse_norms.shape[1]
    for name, values in factors.items():
        sums.add_gram(name, matrix, values)
        for i, entry in enumerate(entries):
            sums.add_by_level((name, i), groups, group_count, matrix, values * entry)


def compute_coefficient_variances(covariance: Covariance, rows: RowView, contrasts: Floats) -> Floats:
    if covariance.is_classical:
        return np.einsum("ij,ij->i", contrasts, contrasts) * (covariance.error_variance or np.nan)
    variances = covariance.compute_standard_errors(contrasts) ** 2
    if (undefined := np.isnan(variances)).any():
        variances[undefined & ~contrasts.any(axis=1)] = 0
    return variances


def _compute_joint_variances(joint: Covariance, effects: EffectColumns, rows: RowView, contrasts: Floats) -> Floats:
    return joint.compute_standard_errors(np.hstack([contrasts, effects.build_all(rows).T])) ** 2


@dataclass(frozen=True, eq=False)
class EffectVariance:
    """The `VarianceFunction` of independent observations with absorbed effects. It is classical without a `meat`."""

    covariance: Covariance
    effects: EffectColumns
    meat: BlockMeat | None = None
    unit_leverage: BlockMeat | None = None

    def __call__(self, rows: RowView, contrasts: Floats) -> Floats:
        covariance, effects = self.covariance, self.effects
        if self.meat is None:
            leverage = effects.leverage([projection.locate(rows) for projection in effects.projections])
            return (np.einsum("ij,ij->i", contrasts, contrasts) + leverage) * (covariance.error_variance or np.nan)
        groups, entries, others = effects.build(rows)
        entries, others = entries.T, np.hstack([contrasts, others.T])
        variances = self.meat.evaluate(groups, entries, others) * covariance.small_sample_factor
        squared_norms = np.vecdot(entries, entries) + np.vecdot(others, others)
        is_estimable = variances > covariance.zero_threshold * squared_norms
        if self.unit_leverage is not None:
            determined = self.unit_leverage.evaluate(groups, entries, others)
            is_estimable &= determined <= (MAX_DETERMINED_SHARE + 1e-9) * squared_norms
        return np.where(is_estimable, variances, np.nan)
