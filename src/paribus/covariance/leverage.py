"""Covariances that correct the residuals for leverage: HC2 and HC3 by observation, CR2 and CR3 by cluster."""

from collections.abc import Callable
from functools import partial

import numpy as np

from paribus.arrays import Floats, Mask
from paribus.covariance.bell_mccaffrey import compute_cr2_covariance
from paribus.covariance.covariance import Covariance
from paribus.covariance.leave_out import compute_cr3_covariance
from paribus.covariance.sandwich import apply_cluster_shares, get_cluster_cells
from paribus.covariance.score_model import ResidualBlock, ScoreModel
from paribus.covariance.scores import ScoreVisitor, compute_bread, compute_squared_scores, transform_meat
from paribus.covariance.specification import CovarianceSpecification
from paribus.design.matrix.design import FixedEffectProjection
from paribus.messages import Argument, Message
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.batched_linalg import UNIT_LEVERAGE_TOLERANCE
from paribus.numerics.fixed_effects.leverage import EffectLeverage, build_effect_leverage


def compute_leverage_adjusted_covariance(model: ScoreModel, specification: CovarianceSpecification) -> Covariance:
    if specification.clusters:
        estimate = compute_cr2_covariance if specification.kind == "cr2" else compute_cr3_covariance
        covariance = estimate(model, specification)
        groupings = [get_cluster_cells(model, specification)[0].get_groups(specification.clusters[0])[0]]
        traces = model.reduce_blocks(ScoreVisitor(model, traced=groupings))
        return apply_cluster_shares(model, covariance, groupings, traces)
    leverage = build_leverage_function(model, repr(specification.kind), Message(t"Use {Argument('vcov', 'hc1')}."))
    sums = model.reduce_blocks(partial(_add_rows, leverage, specification.kind == "hc3"), model.design.width**2)
    label, matrix = f"robust ({specification.kind})", transform_meat(model, sums["meat"])
    unit_leverage_gram = None if sums.get("unit_leverage") is None else transform_meat(model, sums["unit_leverage"])
    return Covariance(specification, label, matrix, model.df_resid, model.dispersion, {}, unit_leverage_gram)


def _add_rows(
    leverage: Callable[[ResidualBlock], Floats], squared: bool, block: ResidualBlock, sums: Accumulator
) -> None:
    factors, unit_leverage = compute_leverage_inflation(leverage(block))
    if squared:
        factors *= factors
    factors *= compute_squared_scores(block)
    sums.add_gram("meat", block.matrix, factors)
    if len(rows := np.flatnonzero(unit_leverage)):
        sums.add_gram("unit_leverage", block.matrix.take(rows), None if block.weights is None else block.weights[rows])


def compute_leverage_inflation(leverage: Floats) -> tuple[Floats, Mask]:
    """Return 1 / (1 - h), and a mask of the observations with leverage one, for which the factor is zero."""
    complement = 1 - leverage
    unit_leverage = complement < UNIT_LEVERAGE_TOLERANCE
    complement[unit_leverage] = np.inf
    return np.reciprocal(complement, out=complement), unit_leverage


def build_leverage_function(
    model: ScoreModel, operation_name: str = "Exact leverage", fix: str = "Absorb fewer effects."
) -> Callable[[ResidualBlock], Floats]:
    """Return a picklable function that gives the leverage in the full design of one copy of each row of a block.

    `operation_name` and `fix` go into the error that is raised if the fixed effects have too many levels.
    """
    effects = build_effect_leverage(model.effect_solver, operation_name, fix) if model.effect_solver else None
    return partial(_compute_leverage, model.operator.basis, compute_bread(model), effects, model.design.projections)


def _compute_leverage(
    basis: Floats,
    bread: Floats | None,
    effects: EffectLeverage | None,
    projections: tuple[FixedEffectProjection, ...],
    block: ResidualBlock,
) -> Floats:
    leverage = block.matrix.compute_squared_norms(basis, bread)
    if effects is not None:
        leverage += effects([effect.locate(block.rows) for effect in projections])
    if block.weights is not None:
        leverage *= block.weights if block.counts is None else block.weights / block.counts
    return leverage
