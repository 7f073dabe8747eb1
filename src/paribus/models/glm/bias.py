"""The analytical correction of the incidental-parameter bias of logit and probit slopes (Fernández-Val 2009)."""

from functools import partial

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.score_model import ResidualBlock
from paribus.design.matrix.design import FixedEffectProjection
from paribus.design.sample.sample import Sample
from paribus.errors import EstimationError
from paribus.messages import Argument, Call
from paribus.models.glm.families import Binomial
from paribus.models.glm.response import IrlsResponse
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator

# With fewer observations to a level, the correction fails too.
MIN_LEVEL_SIZE = 4
# Maximum likelihood doubles a logit's slopes at two observations to a level, so a larger correction overshoots.
_MAX_SHRINKAGE = 0.5


def check_correctable(sample: Sample) -> None:
    """Raise `EstimationError` if the correction is not valid for the sample's absorbed effects."""
    cells = sample.get_cell_table(sample.specification.effect_variables)
    for effect in sample.specification.formula.effects:
        level_size = sample.n / cells.get_groups(effect.key)[0].level_count
        if effect.slopes:
            cause = f"The incidental-parameter correction does not cover varying slopes, as in {effect.name}."
        elif level_size < MIN_LEVEL_SIZE:
            cause = (
                f"With {level_size:.1f} observations to a level of {effect.name!r}, the slopes have a large "
                f"incidental-parameter bias, which the correction removes only from {MIN_LEVEL_SIZE} to a level."
            )
        else:
            continue
        raise _make_correction_error(cause)


def _make_correction_error(cause: str) -> EstimationError:
    return EstimationError(
        cause,
        t"Fit a linear probability model with {Call('regress')}, or give "
        t"{Argument('bias_correction', None)} for plain maximum likelihood.",
    )


def compute_correction(solution: LeastSquaresSolution, response: IrlsResponse) -> Floats:
    """Return the (k,) change of the slopes, in orthonormal coordinates, from those of maximum likelihood."""
    projections, solver = solution.design.projections, solution.effect_solver
    assert solver is not None
    level_weights = [component.squared_norms for component in solver.components]
    sums = solution.reduce_blocks(partial(_add_bias_terms, response, projections, level_weights))
    # The bread is the identity for weights of mean one, and otherwise proportional to their scale.
    correction, coef = response.scale * (sums["bias"][0] @ solution.operator.basis), solution.orthonormal_coef
    # The share is noise if the slopes are near zero, so the correction must also exceed two standard errors.
    if -correction @ coef > _MAX_SHRINKAGE * (coef @ coef) and correction @ correction > 4 * response.scale:
        raise _make_correction_error(
            "The terms predict the outcome too closely for levels of this size: the incidental-parameter correction "
            f"would remove {-correction @ coef / (coef @ coef):.0%} of the slopes, and overshoots above "
            f"{_MAX_SHRINKAGE:.0%}."
        )
    return correction


def _add_bias_terms(
    response: IrlsResponse,
    projections: tuple[FixedEffectProjection, ...],
    level_weights: list[Floats],
    block: ResidualBlock,
    sums: Accumulator,
) -> None:
    assert isinstance(response.family, Binomial) and block.weights is not None
    shares = sum(1 / totals.take(block.get_codes(p.grouping)) for p, totals in zip(projections, level_weights))
    factors = block.weights * response.family.compute_curvature(response.evaluate_eta(block.rows)) * shares / 2
    sums.add_by_level("bias", np.zeros(len(factors), np.int32), 1, block.matrix, factors)
