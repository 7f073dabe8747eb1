"""From a sample to the maximum likelihood solution of a generalized linear model, without its separated rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.design import Design, build_design
from paribus.design.matrix.response import WorkingResponse
from paribus.design.sample.sample import Sample
from paribus.errors import DataError, EstimationError, FormulaError
from paribus.formatting.lists import format_list
from paribus.formula.expansion import Term
from paribus.messages import Argument, Call
from paribus.models.cross_products import compute_cross_products
from paribus.models.fitting import ModelCall, ModelSolver, fit_model
from paribus.models.glm.bias import check_correctable, compute_correction
from paribus.models.glm.estimator import GeneralizedLinearModel, GlmSolution, build_estimator
from paribus.models.glm.families import Binomial, Family, Gamma, Logit, NegativeBinomial, Poisson, get_family
from paribus.models.glm.irls import IrlsState, evaluate_iterate, make_convergence_error, maximize_likelihood, take_step
from paribus.models.glm.likelihood import estimate_alpha, fit_null_model, summarize_outcome
from paribus.models.glm.outcome import encode_factor_outcome
from paribus.models.glm.response import IrlsResponse, LinearPredictor
from paribus.models.glm.separation import SEPARATED, SeparatingDirection, find_separated_levels
from paribus.models.least_squares import factorize_design, solve_least_squares
from paribus.models.panel.collapsed import get_fields
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.runtime import limits

# The approximate ratio of probit to logit coefficients.
_PROBIT_SCALE = 0.6


def make_glm_solver(family_name: str, bias_correction: object) -> ModelSolver:
    family = get_family(family_name)
    if bias_correction not in ("analytical", None):
        raise FormulaError(
            t"{Argument('bias_correction', bias_correction)} is not a correction.",
            t"Give 'analytical' or {Argument('bias_correction', None)}.",
        )
    return partial(solve_glm, family, bias_correction is not None)


def fit_glm[R: FitResult](result_class: type[R], call: ModelCall, family_name: str, bias_correction: object) -> R:
    solve = make_glm_solver(family_name, bias_correction)
    try:
        return fit_model(result_class, solve, call)
    except DataError:  # Text is rejected at once, so an outcome that is a number costs no look at its type.
        if not get_family(family_name).is_binary or (encoded := encode_factor_outcome(call)) is None:
            raise
    return fit_model(result_class, solve, encoded)


def solve_glm(family: Family, corrects_bias: bool, full_sample: Sample) -> tuple[GlmSolution, GeneralizedLinearModel]:
    formula = full_sample.specification.formula
    if formula.endogenous:
        raise FormulaError(f"A {family.name} model takes no instruments.", t"Use {Call('regress')} for 2SLS.")
    corrects_bias = corrects_bias and isinstance(family, Binomial) and bool(formula.effects and formula.terms)
    outcome = summarize_outcome(full_sample, family)
    if outcome.constant is not None:
        raise DataError(
            f"The outcome {formula.outcome.label!r} is {outcome.constant:g} on all {full_sample.n:,} observations, "
            "so there is nothing to explain.",
            "Check the column and any condition.",
        )
    state = _fit_without_separated_rows(full_sample, family, outcome.mean, corrects_bias)
    if isinstance(family, NegativeBinomial):
        state = _fit_negative_binomial(state)
    elif family != (response := state.iterate.response).family:  # A probit starts from the logit's probabilities.
        assert response.predictor is not None
        state = _converge(state, replace(response, family=family, predictor=response.predictor.scale(_PROBIT_SCALE)))
    state = _with_expected_information(state)
    solution = _get_solution(state)
    if corrects_bias:
        state, solution = _correct_bias(state, solution)
    working = solution.design.response
    assert isinstance(working, IrlsResponse)
    # Later calls evaluate the response again, on any rows.
    design = replace(solution.design, response=replace(working, stored=None, cell_weights=None))
    omitted = dict(solution.omitted)
    if SEPARATED in state.sample.dropped:
        omitted = _describe_separated_terms(build_design(full_sample), solution)
    dispersion = solution.dispersion if isinstance(family, Gamma) else working.scale
    fields = get_fields(solution, operator=replace(solution.operator, design=design), omitted=omitted)
    glm_solution = GlmSolution(**fields, scaled_dispersion=dispersion)
    return glm_solution, build_estimator(state, glm_solution, outcome.is_fractional, corrects_bias, full_sample)


def _fit_without_separated_rows(sample: Sample, family: Family, outcome_mean: float, corrects_bias: bool) -> IrlsState:
    formula, full_sample = sample.specification.formula, sample
    # Separation does not depend on the link, and Newton's steps reveal it soonest under the canonical one.
    family = Logit() if family.is_binary else Poisson() if isinstance(family, NegativeBinomial) else family
    direction: SeparatingDirection | None = None
    restart: Callable[[], IrlsState] | None = None
    names = [effect.name for effect in formula.effects]
    while True:
        while levels := find_separated_levels(sample, family, formula.outcome):
            if (remaining := sample.exclude_rows(levels, SEPARATED)) is None:
                raise _make_separation_error(names, full_sample, 0)
            sample = remaining
        if corrects_bias:
            check_correctable(sample)
        if sample is not full_sample:
            outcome_mean = summarize_outcome(sample, family).mean
        try:
            design = _build_centered_design(sample, family, outcome_mean)
        except EstimationError:
            if sample is full_sample:
                raise
            raise _make_separation_error(names, full_sample, sample.n) from None
        start = partial(_start, sample, design, family, outcome_mean, direction)
        # No name refers to the starting state, so its arrays are freed after the first steps.
        if isinstance(result := maximize_likelihood(start()), IrlsState):
            return _restore_outliers(restart(), result) if restart else result
        restart = restart or start
        direction = result
        names = [*direction.list_terms(compute_cross_products(sample, design).column_norms), *names]
        if (remaining := sample.exclude_rows(direction, SEPARATED)) is None:
            raise _make_separation_error(names, full_sample, 0)
        sample = remaining


def _restore_outliers(start: IrlsState, result: IrlsState) -> IrlsState:
    """Fit all the rows of `start` again, if those that `result` dropped only have extreme values of a term.

    A step moves such a row so far that the others seem fixed. True separation lowers the rank, and an outlier does not.
    """
    if _compute_rank(result.sample) < _compute_rank(start.sample):
        return result
    kernel = result.iterate.kernel
    if evaluate_iterate(start.sample, result.iterate.response).kernel > kernel - 1e-9 * abs(kernel):
        return result  # They are predicted perfectly at these estimates, which therefore maximize the full likelihood.
    restored = maximize_likelihood(start, detects_separation=False)
    assert isinstance(restored, IrlsState)
    return restored


def _compute_rank(sample: Sample) -> int:
    factorized = factorize_design(sample, build_design(sample))
    solver = factorized.effect_solver
    return len(factorized.decomposition.independent_columns) + (solver.rank if solver else 0)


def fit_submodel(result: FitResult, terms: tuple[Term, ...]) -> tuple[float, int]:
    """Return the log-likelihood kernel and the rank of a fit with only `terms`, at the same dispersion."""
    sample, response = result.solution.sample, result.solution.design.response
    assert isinstance(response, IrlsResponse)
    formula = replace(sample.specification.formula, terms=terms)
    if not (terms or formula.effects):
        return fit_null_model(sample, response, has_constant=formula.intercept)[1], int(formula.intercept)
    sample = replace(sample, specification=replace(sample.specification, formula=formula))
    design = _build_centered_design(sample, response.family, response.outcome_mean)
    state = _start(sample, design, response.family, response.outcome_mean)
    state = _converge(state, state.iterate.response)
    return state.iterate.kernel, _get_solution(state).rank


def _build_centered_design(sample: Sample, family: Family, outcome_mean: float) -> Design:
    design = build_design(sample)
    centers = design.centers.copy()
    has_constant = design.formula.intercept or design.formula.effects
    centers[design.outcome.start] = family.apply_link(np.array(outcome_mean)) if has_constant else 0
    return replace(design, centers=centers, response=WorkingResponse(sample.weighting))


def _start(
    sample: Sample, design: Design, family: Family, outcome_mean: float, direction: SeparatingDirection | None = None
) -> IrlsState:
    """Start from the outcome, or from where the step along `direction` ended."""
    response = IrlsResponse(sample.weighting, replace(design, projections=()), family, outcome_mean)
    iterate = evaluate_iterate(sample, replace(response, predictor=direction.end if direction else None))
    return IrlsState(
        sample, design, iterate, iteration_count=direction.iteration_count if direction else 0, is_start=True
    )


def _make_separation_error(names: list[str], sample: Sample, remaining_count: int) -> EstimationError:
    extent = f"on all but {remaining_count:,} observations" if remaining_count else "(complete separation)"
    return EstimationError(
        f"{sample.specification.formula.outcome.label!r} is predicted perfectly by "
        f"{format_list(list(dict.fromkeys(names)))} {extent}, so no estimate is finite.",
        t"Leave out the term that separates the outcome, or fit a linear model with {Call('regress')}.",
    )


def _converge(state: IrlsState, response: IrlsResponse, fixed_combination: Floats | None = None) -> IrlsState:
    """Maximize again, from `response`, on a sample that has no separated rows."""
    result = maximize_likelihood(replace(state, iterate=evaluate_iterate(state.sample, response)), fixed_combination)
    if isinstance(result, SeparatingDirection):
        raise make_convergence_error(state)
    return result


def _fit_negative_binomial(state: IrlsState) -> IrlsState:
    """Alternate between alpha and the coefficients, which converges fast because they are orthogonal."""
    alpha = math.inf
    for _ in range(limits.MAX_IRLS_ITERATIONS):
        family = estimate_alpha(state.sample, state.iterate.response)
        if abs(family.alpha / alpha - 1) < 1e-8:
            return state
        state, alpha = _converge(state, replace(state.iterate.response, family=family, is_observed=True)), family.alpha
    raise make_convergence_error(state)


def _with_expected_information(state: IrlsState, fixed_combination: Floats | None = None) -> IrlsState:
    """Solve once more, if the last solve used the observed information, since covariances use the expected."""
    assert state.factorized is not None
    if not getattr(state.factorized.design.response, "is_observed", False):
        return state
    iterate = evaluate_iterate(state.sample, replace(state.iterate.response, is_observed=False))
    solved = take_step(replace(state, iterate=replace(iterate, rms_step=0.0)), fixed_combination=fixed_combination)
    return replace(solved, iteration_count=state.iteration_count)


def _get_solution(state: IrlsState) -> LeastSquaresSolution:
    assert state.factorized is not None
    return solve_least_squares(state.factorized)


def _correct_bias(state: IrlsState, solution: LeastSquaresSolution) -> tuple[IrlsState, LeastSquaresSolution]:
    """Shift the slopes, estimate the effects given them, and linearize at that point."""
    response, design = solution.design.response, solution.design
    assert isinstance(response, IrlsResponse)
    coef = solution.coef + solution.r_inverse @ compute_correction(solution, response)
    combination = np.zeros(design.width)
    combination[solution.column_indices], combination[design.outcome.start] = -coef, 1
    start = replace(state.iterate.response, predictor=LinearPredictor.from_residuals(design, combination))
    state = _with_expected_information(_converge(state, start, combination), combination)
    solution = _get_solution(state)
    orthonormal_coef = np.linalg.solve(solution.r_inverse, coef)
    padded = np.pad(combination, (0, len(solution.operator.basis) - design.width))
    return state, replace(
        solution,
        operator=replace(solution.operator, residual_combination=padded),
        rss=solution.rss + float(np.sum((orthonormal_coef - solution.orthonormal_coef) ** 2)),
        coef=coef,
        orthonormal_coef=orthonormal_coef,
    )


def _describe_separated_terms(full_design: Design, solution: LeastSquaresSolution) -> dict[str, str]:
    """Return the omitted terms, with the dummy variables of levels that had only separated rows."""
    suffix = " once separated rows are dropped"
    names = (full_design.names[j] for j in full_design.get_column_indices(full_design.terms))
    lost = {name: "not identified" + suffix for name in names if name not in solution.design.names}
    return lost | {term: cause + suffix for term, cause in solution.omitted.items()}
