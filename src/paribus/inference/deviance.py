"""Analysis of deviance: likelihood-ratio tests of the terms of a generalized linear model, or of nested models."""

import math
from collections.abc import Iterator

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.design import build_design
from paribus.design.matrix.terms import TermColumns
from paribus.errors import EstimationError
from paribus.formula.expansion import Term
from paribus.inference.nesting import find_nesting_restrictions
from paribus.models.glm.estimator import GeneralizedLinearModel
from paribus.models.glm.families import Gamma
from paribus.models.glm.fitting import fit_submodel
from paribus.models.least_squares import fit_least_squares
from paribus.models.result import FitResult
from paribus.models.wald import Test


def has_likelihood_ratio(fit: FitResult) -> bool:
    """Whether the covariance trusts the likelihood, and the estimates maximize it."""
    method = fit.method
    return isinstance(method, GeneralizedLinearModel) and fit.covariance.is_classical and not method.corrects_bias


def _make_test(fit: FitResult, kernel_gain: float, df: int) -> Test:
    likelihood, method = fit.method.get_likelihood(), fit.method
    assert isinstance(method, GeneralizedLinearModel)
    scale = likelihood.dispersion if isinstance(method.family, Gamma) else 1.0
    return Test(max(2 * kernel_gain, 0.0) / scale / df, df, math.inf)


def iter_term_tests(fit: FitResult, anova_type: int) -> Iterator[tuple[TermColumns, Test | None]]:
    """Yield each term's test of type 1 or 2, or None if it adds nothing to the other terms."""
    columns = fit.solution.design.terms
    terms = [term.term for term in columns]
    submodels: dict[tuple[Term, ...], tuple[float, int]] = {}
    for index, term in enumerate(terms):
        kept = terms[: index + 1] if anova_type == 1 else [other for other in terms if not set(term) < set(other)]
        pair = tuple(other for other in kept if other != term), tuple(kept)
        submodels |= {key: fit_submodel(fit, key) for key in pair if key not in submodels}
        (smaller_kernel, smaller_rank), (kernel, rank) = (submodels[key] for key in pair)
        df = rank - smaller_rank
        yield columns[index], _make_test(fit, kernel - smaller_kernel, df) if df else None


def run_likelihood_ratio_test(restricted: FitResult, unrestricted: FitResult, largest: FitResult) -> Test:
    """Test nested fits. A dispersion comes from `largest`, and each negative binomial fit keeps its own alpha."""
    df = unrestricted.solution.rank - restricted.solution.rank
    smaller, larger = restricted.method.get_likelihood(), unrestricted.method.get_likelihood()
    is_gamma = largest.method.name == Gamma.name
    gain = (smaller.deviance - larger.deviance) / 2 if is_gamma else larger.loglik - smaller.loglik
    return _make_test(largest, gain, df)


def find_glm_restrictions(restricted: FitResult, unrestricted: FitResult, *, with_contrasts: bool) -> Floats:
    """Do as `find_nesting_restrictions`. Nesting is a property of the columns, so least squares fits decide it."""
    if restricted.method.name != unrestricted.method.name:
        raise EstimationError(
            f"A {restricted.method.name} model is not nested in a {unrestricted.method.name} model.",
            "Fit both with one family, or compare their AIC.",
        )
    samples = (fit.solution.sample for fit in (restricted, unrestricted))
    smaller, larger = (fit_least_squares(sample, build_design(sample)) for sample in samples)
    contrasts = find_nesting_restrictions(smaller, larger, with_contrasts=with_contrasts)
    on_coefficients = np.linalg.solve(larger.r_inverse.T, contrasts.T).T
    return np.linalg.qr((on_coefficients @ unrestricted.solution.r_inverse).T)[0].T
