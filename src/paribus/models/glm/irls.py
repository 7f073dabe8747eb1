"""Newton's method for a generalized linear model. Each step is one weighted least squares fit."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.design import Design
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.errors import EstimationError
from paribus.models.glm.response import IrlsResponse, LinearPredictor
from paribus.models.glm.separation import SeparatingDirection, get_bound_signs
from paribus.models.least_squares import FactorizedDesign, factorize_design, refactorize_design
from paribus.numerics.accumulator import Accumulator
from paribus.runtime import limits

# The root mean square step of eta, under the IRLS weights, at which the iteration has converged.
_STEP_TOLERANCE = 5e-8
# A bound on the step of any row, since a row that diverges has almost no weight.
_ROW_STEP_TOLERANCE = 1e-4
# A step is a separating direction if it moves no row the wrong way by over this share of its largest move.
_SEPARATION_TOLERANCE = 1e-7
_MAX_HALVINGS = 30
# Enough steps for any separation among the effects to show first.
_MAX_DRIFT_ITERATIONS = 20
_BLOCK_WIDTH = 8
# The observed information converges faster, but the expected is safer from a poor start.
_FISHER_ITERATIONS = 2


@dataclass(frozen=True, eq=False, slots=True)
class Iterate:
    """A value of the linear predictor, and the step that led to it.

    Attributes
    ----------
    kernel : float
        The log-likelihood, less any part that is free of eta.
    rms_step : float
        Weighted by the information.
    advance, violation : float
        The largest step toward an outcome that is at its bound, and the largest other step.
    """

    response: IrlsResponse
    kernel: float
    rms_step: float = math.inf
    advance: float = math.inf
    violation: float = math.inf

    @property
    def has_converged(self) -> bool:
        return self.rms_step < _STEP_TOLERANCE and max(self.advance, self.violation) < _ROW_STEP_TOLERANCE


@dataclass(frozen=True, eq=False, slots=True)
class IrlsState:
    """`factorized` is the least squares problem whose solution is `iterate`, or None before the first step.

    `is_start` marks an iterate that need not lie in the span of `design`, so that no step is shortened toward it.
    """

    sample: Sample
    design: Design
    iterate: Iterate
    factorized: FactorizedDesign | None = None
    iteration_count: int = 0
    is_start: bool = False


def maximize_likelihood(
    state: IrlsState, fixed_combination: Floats | None = None, *, detects_separation: bool = True
) -> IrlsState | SeparatingDirection:
    """Iterate until convergence, or until a step proves that the likelihood has no maximum.

    With `fixed_combination`, the residual combination of given slopes, only the absorbed effects are estimated.
    """
    first_count, drift_count = state.iteration_count, 0
    while state.iteration_count < first_count + limits.MAX_IRLS_ITERATIONS:
        previous, is_observed = state.iterate, not state.iterate.response.family.is_canonical
        origin = previous.response.predictor if detects_separation and not state.is_start else None
        state = take_step(state, is_observed and state.iteration_count >= _FISHER_ITERATIONS, fixed_combination)
        iterate = state.iterate
        drift_count = drift_count + 1 if _moves_only_effects(previous, iterate) else 0
        if iterate.has_converged or drift_count > _MAX_DRIFT_ITERATIONS:
            return state
        end = iterate.response.predictor
        if origin and end and iterate.advance > 0.01 and iterate.violation < _SEPARATION_TOLERANCE * iterate.advance:
            threshold = 1e3 * _SEPARATION_TOLERANCE * iterate.advance
            return SeparatingDirection(iterate.response.family, origin, end, threshold, state.iteration_count)
    raise make_convergence_error(state)


def _moves_only_effects(previous: Iterate, iterate: Iterate) -> bool:
    """Whether a step changed neither the likelihood nor a slope.

    The effect of a level whose zeros and ones are all predicted almost perfectly can drift like this without end.
    """
    origin, end = previous.response.predictor, iterate.response.predictor
    if not (origin and end and end.effects) or abs(iterate.kernel - previous.kernel) > 1e-11 * abs(iterate.kernel):
        return False
    return origin.coef.shape == end.coef.shape and np.allclose(origin.coef, end.coef, rtol=1e-8, atol=0)


def take_step(state: IrlsState, is_observed: bool = False, fixed_combination: Floats | None = None) -> IrlsState:
    """Solve the least squares problem at the current iterate, and halve the step until the likelihood does not fall."""
    sample, current = state.sample, state.iterate
    design = replace(state.design, response=current.response)
    if state.factorized is None:
        factorized = factorize_design(sample, design)
    else:
        # Far from the maximum, the effects need only be as accurate as the next step, which is about this one squared.
        tolerance_factor = min(max(1e8 * min(current.rms_step, 1) ** 2, 1), 1e7)
        factorized = refactorize_design(state.factorized, current.response, tolerance_factor)
    decomposition, combination = factorized.decomposition, fixed_combination
    if combination is None:
        combination = decomposition.to_original_columns(decomposition.residual_combinations[:, 0])
    origin = None if state.is_start else current.response.predictor
    target = LinearPredictor.from_residuals(factorized.design, combination)
    for halving_count in range(_MAX_HALVINGS):
        predictor = origin.interpolate(target, 0.5**halving_count) if origin and halving_count else target
        response = replace(current.response, predictor=predictor, is_observed=is_observed)
        iterate = evaluate_iterate(sample, response, current.response)
        if math.isfinite(iterate.kernel) and (
            not origin or iterate.kernel >= current.kernel - 1e-9 * abs(current.kernel)
        ):
            if halving_count:  # A shortened step says nothing about convergence or separation.
                iterate = Iterate(iterate.response, iterate.kernel)
            return IrlsState(sample, state.design, iterate, factorized, state.iteration_count + 1)
    raise make_convergence_error(state)


def evaluate_iterate(sample: Sample, response: IrlsResponse, previous: IrlsResponse | None = None) -> Iterate:
    """Make one pass, for the likelihood and weights at `response.predictor`, and the step from `previous`."""
    response, cells = replace(response, stored=None, cell_weights=None, scale=1.0), None
    stored = np.empty((3, sample.statistics.row_count)) if sample.in_memory else None
    if sample.specification.formula.effects and stored is None:
        cell_table = sample.get_cell_table(sample.specification.effect_variables)
        cells, factorization = cell_table.get_groups(cell_table.variables)
    visit = partial(_evaluate_block, response, previous, stored, cells)
    # Blocks are short, since NumPy makes a temporary array for each operation.
    sums = sample.reduce_blocks(
        visit,
        max(1 if response.design.is_tiled else response.design.block_width, _BLOCK_WIDTH),
        cells.level_count if cells else 0,
    )
    cell_weights = stored[2] if stored is not None else sums["cells"][factorization.codes, 0] if cells else None
    kernel, weight_sum, squared_step = sums["totals"]
    response = replace(response, scale=sample.n / weight_sum, cell_weights=cell_weights, stored=stored)
    if previous is None:
        return Iterate(response, kernel)
    return Iterate(response, kernel, math.sqrt(squared_step / weight_sum), *np.max(sums["extremes"], axis=0))


def _evaluate_block(
    response: IrlsResponse,
    previous: IrlsResponse | None,
    stored: Floats | None,
    cells: Grouping | None,
    rows: RowView,
    sums: Accumulator,
) -> None:
    y, eta = response.design.evaluate_outcome(rows), response.evaluate_eta(rows)
    terms, prior_weights = response.compute_terms(y, eta), response.weighting.compute_weights(rows)
    working_response, weights = response.linearize(rows, eta, terms)
    if stored is not None:
        block = stored[:, rows.offset : rows.offset + len(rows)]
        block[0], block[1], block[2] = eta, working_response, weights
    if cells is not None:
        table = sums.get_level_table("cells", rows.get_codes(cells), cells.level_count, 1)
        np.add.at(table.table[:, 0], table.codes, weights)
    squared_step = 0.0
    if previous is not None:
        step = eta - previous.evaluate_eta(rows)
        squared_step, advances = float(step @ (weights * step)), get_bound_signs(response.family, y) * step
        advance = advances.max()
        # A step toward the bound equals its advance, and any other step is at least its difference from it.
        np.subtract(np.abs(step, out=step), np.maximum(advances, 0, out=advances), out=step)
        sums.add("extremes", [(advance, step.max())])
    kernel = terms.kernel.sum() if prior_weights is None else terms.kernel @ prior_weights
    sums.add("totals", np.array([kernel, weights.sum(), squared_step]))


def make_convergence_error(state: IrlsState) -> EstimationError:
    return EstimationError(
        f"The {state.iterate.response.family.name} likelihood did not converge in {state.iteration_count} iterations.",
        "Check for extreme values of the outcome or a term, and for terms that nearly predict the outcome perfectly.",
    )
