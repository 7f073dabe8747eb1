"""Specification tests of 2SLS: overidentifying restrictions, and the endogeneity of the regressors."""

from dataclasses import replace

import numpy as np
from scipy.linalg import null_space

from paribus.covariance.dispatch import compute_covariance
from paribus.covariance.sandwich import compute_nested_rank
from paribus.covariance.specification import Conley, DriscollKraay
from paribus.errors import EstimationError
from paribus.models.auxiliary import build_auxiliary_model, find_endogenous_indices
from paribus.models.restrictions import Restrictions, orthonormalize_restrictions
from paribus.models.result import FitResult
from paribus.models.stages import solve_two_stages
from paribus.models.wald import ChiSquaredTest, Test
from paribus.runtime.threads import numerical_context


def run_overidentification_test(result: FitResult) -> ChiSquaredTest:
    """Return Sargan's test, or Hansen's J test under a robust covariance."""
    solution, specification = result.solution, result.covariance.specification
    decomposition = solution.decomposition
    if len(decomposition.independent_columns) == len(solution.coef):
        raise EstimationError(
            "The model has no more instruments than endogenous terms, so they cannot be tested against each other.",
            "Add an instrument.",
        )
    reduced_form = decomposition.coordinates[:, decomposition.targets.index(solution.design.outcome.start)]
    with numerical_context():
        contrasts = null_space(_compute_rotation(result).T).T
        model = build_auxiliary_model(solution, decomposition.basis, solution.operator.residual_combination, result.rss)
        covariance = compute_covariance(model, specification)
        # The classic statistics have no small-sample factor, but fixed effects reduce the degrees of freedom.
        df = result.n - (solution.effect_solver.rank if solution.effect_solver else 0)
        # Fixed effects that are nested in the groups whose scores are summed do not bias the covariance.
        is_pooled = isinstance(specification.kind, DriscollKraay | Conley)
        keys = (specification.variables,) if is_pooled else specification.clusters
        factor = result.n / (df + compute_nested_rank(solution, keys))
        matrix = covariance.orthonormal_matrix * factor / covariance.small_sample_factor
        unadjusted = replace(covariance, orthonormal_matrix=matrix, error_variance=result.rss / df)
        test = Restrictions(contrasts, contrasts @ reduced_form).test(unadjusted)
    name = "Sargan's test" if covariance.is_classical else "Hansen's J test"
    hypothesis = "every instrument is uncorrelated with the error term, given that enough are"
    return ChiSquaredTest(name, test.df * test.statistic, test.df, hypothesis)


def run_wu_hausman_test(result: FitResult) -> Test:
    """Add the first stages' residuals to the model, and test that their coefficients are zero."""
    solution, decomposition = result.solution, result.solution.decomposition
    gram, residuals = decomposition.residual_gram, decomposition.residual_combinations
    indices, targets = map(list, zip(*find_endogenous_indices(solution)))
    outcome = decomposition.targets.index(solution.design.outcome.start)
    norms = np.sqrt(gram.diagonal()[targets])
    if not norms.any():
        raise EstimationError("The instruments fit the endogenous terms exactly, so 2SLS and OLS are the same.")
    norms[norms == 0] = 1
    with numerical_context():
        values, vectors = np.linalg.eigh(gram[np.ix_(targets, targets)] / np.outer(norms, norms))
        whitening = vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10]) / norms[:, None]
        added, coordinates = residuals[:, targets] @ whitening, whitening.T @ gram[targets]
        # The augmented model's residual also includes what the overidentifying instruments explain.
        reduced_form, rotation = decomposition.coordinates[:, outcome], _compute_rotation(result)
        unexplained, explained = reduced_form - reduced_form @ rotation @ rotation.T, coordinates[:, outcome]
        residual = residuals[:, outcome] + decomposition.basis @ unexplained - added @ explained
        rss = float(gram[outcome, outcome] + unexplained @ unexplained - explained @ explained)
        model = build_auxiliary_model(solution, np.hstack([solution.operator.basis, added]), residual, rss)
        covariance = compute_covariance(model, result.covariance.specification)
        contrasts = np.hstack([-coordinates[:, targets] @ solution.r_inverse[indices], np.eye(len(coordinates))])
        discrepancies = explained - coordinates[:, targets] @ solution.coef[indices]
        test = orthonormalize_restrictions(contrasts, discrepancies).test(covariance)
    names = ", ".join(result.terms[index] for index in indices)
    hypothesis = f"{names} could be treated as exogenous (Wu-Hausman)"
    return replace(test, hypotheses=(hypothesis,), notes=result.covariance.notes)


def _compute_rotation(result: FitResult) -> np.ndarray:
    rotation = solve_two_stages(result.solution.design, result.solution.decomposition).rotation
    assert rotation is not None
    return rotation
