"""What a generalized linear model adds to a fit: its family, likelihood and supported operations."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import gammaln

from paribus.arrays import Floats
from paribus.covariance.score_model import ResidualBlock
from paribus.design.sample.sample import Sample
from paribus.formatting.numbers import format_significant
from paribus.messages import Argument, Call, Message
from paribus.models.estimator import Estimator, Likelihood, Operation
from paribus.models.fitting import ModelSolver
from paribus.models.glm.families import Family, Gamma, NegativeBinomial
from paribus.models.glm.irls import IrlsState
from paribus.models.glm.likelihood import estimate_alpha, fit_null_model, sum_over_outcome
from paribus.models.glm.response import LinearPredictor
from paribus.models.solution import LeastSquaresSolution, RowFunction
lazy from paribus.models.glm.fitting import make_glm_solver

_NOT_LEAST_SQUARES = "it is defined for least squares, and this model is fitted by maximum likelihood"


@dataclass(frozen=True, eq=False)
class GlmSolution(LeastSquaresSolution):
    """The last least squares step. `scaled_dispersion` is the dispersion times the scale of the working weights."""

    scaled_dispersion: float

    @property
    def classical_variance(self) -> float:
        return self.scaled_dispersion

    @property
    def is_asymptotic(self) -> bool:
        return True


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralizedLinearModel(Estimator):
    """Maximum likelihood for an exponential family.

    Attributes
    ----------
    predictor : LinearPredictor
        At the estimates.
    full_sample : Sample
        The sample before separated rows were dropped.
    """

    function_name = "glm"
    is_least_squares = False
    unsupported = Estimator.unsupported | {
        Operation.ADDED_VARIABLE_PLOT: (_NOT_LEAST_SQUARES, t"Plot the model's {Call('slopes')} or lines instead."),
        Operation.ROW_DELETION: (_NOT_LEAST_SQUARES, t"Use {Call('bootstrap')}."),
        Operation.EXCEL_LAYOUT: (_NOT_LEAST_SQUARES, "Use the layout 'stata' or 'r'."),
        Operation.RESIDUAL_DIAGNOSTICS: (_NOT_LEAST_SQUARES, t"See the fit's {Call('diagnostics')}."),
        Operation.HAUSMAN_BASELINE: (_NOT_LEAST_SQUARES, t"Fit a linear model with {Call('regress')}."),
        Operation.INSTRUMENT_TESTS: ("it has no instruments", t"Fit 2SLS with {Call('regress')}."),
        Operation.PREDICTION_INTERVAL: ("a new outcome is not normal", t"Use {Argument('interval', 'confidence')}."),
        Operation.STANDARDIZATION: ("its slopes are not in units of the outcome", "Write the terms as scale(x)."),
        Operation.RESIDUAL_EXCHANGE: ("its residuals are not exchangeable", t"Use {Call('bootstrap')}."),
        Operation.SENSITIVITY: (_NOT_LEAST_SQUARES, t"Apply it to a linear model from {Call('regress')}."),
        Operation.SUMS_OF_SQUARES: (_NOT_LEAST_SQUARES, t"Use {Call('test')}."),
    }

    name: str
    short_name: str
    title: str
    stata_title: str
    family: Family
    likelihood: Likelihood
    predictor: LinearPredictor
    corrects_bias: bool
    full_sample: Sample
    default_vcov: str

    @staticmethod
    def list_labels(family: Family) -> dict[str, str]:
        title = f"{family.title} regression"
        return {"name": family.name, "short_name": family.title, "title": title, "stata_title": title}

    def get_likelihood(self) -> Likelihood:
        return self.likelihood

    def make_solver(self) -> ModelSolver:
        return make_glm_solver(self.family.name, "analytical" if self.corrects_bias else None)

    def get_call_arguments(self) -> dict[str, object]:
        is_uncorrected = self.family.is_binary and self.predictor.effects and not self.corrects_bias
        return {"family": self.family.name} | ({"bias_correction": None} if is_uncorrected else {})

    def get_statistics(self) -> dict[str, float]:
        names = ("deviance", "null_deviance", "pseudo_r2", "dispersion", "iterations")
        return {name: getattr(self.likelihood, name) for name in names}

    def describe(self) -> list[tuple[str, str]]:
        likelihood, label = self.likelihood, "Alpha" if isinstance(self.family, NegativeBinomial) else "Dispersion"
        deviances = (format_significant(value, 5) for value in (likelihood.deviance, likelihood.null_deviance))
        lines = [
            ("Log-likelihood", f"{format_significant(likelihood.loglik, 6)} after {likelihood.iterations} iterations"),
            ("Deviance", "{}, null {}".format(*deviances)),
            ("Pseudo R-squared", f"{likelihood.pseudo_r2:.4f} (McFadden)"),
        ]
        if self.family.extra_parameter_count:
            lines.append((label, format_significant(likelihood.dispersion)))
        if self.corrects_bias:
            lines.append(("Bias correction", "analytical, for the incidental parameters"))
        return lines

    def get_notes(self) -> tuple[Message, ...]:
        if self.family == NegativeBinomial():
            return (Message("The outcome is not overdispersed, so alpha is zero and the estimates are Poisson's."),)
        return ()

    def explain_r2(self, result: object) -> None:
        return None

    def make_row_function(self, solution: LeastSquaresSolution) -> RowFunction:
        return partial(_compute_mean_and_residual, self.family, self.predictor)


def _compute_mean_and_residual(family: Family, predictor: LinearPredictor, block: ResidualBlock) -> dict[str, Floats]:
    mean = family.apply_inverse_link(predictor.evaluate(block.rows))
    return {"fitted": mean, "residual": block.evaluate_outcome() - mean}


def build_estimator(
    state: IrlsState, solution: GlmSolution, is_fractional: bool, corrects_bias: bool, full_sample: Sample
) -> GeneralizedLinearModel:
    response = state.iterate.response
    assert response.predictor is not None
    default_vcov = "hc1" if is_fractional else response.family.default_vcov
    likelihood = _compute_likelihood(state, solution)
    return GeneralizedLinearModel(
        **GeneralizedLinearModel.list_labels(response.family),
        family=response.family,
        likelihood=likelihood,
        predictor=response.predictor,
        corrects_bias=corrects_bias,
        full_sample=full_sample,
        default_vcov=default_vcov,
    )


def _compute_likelihood(state: IrlsState, solution: GlmSolution) -> Likelihood:
    sample, response, kernel = state.sample, state.iterate.response, state.iterate.kernel
    family, n = response.family, sample.n
    null_response, null_kernel = fit_null_model(sample, response, has_constant=solution.has_constant)
    saturated = sum_over_outcome(sample, family.compute_saturated_kernel)
    deviance, null_deviance = (max(2 * (saturated - value), 0.0) for value in (kernel, null_kernel))
    if isinstance(family, Gamma):
        dispersion = float(solution.dispersion / solution.design.response.scale)  # type: ignore[attr-defined]
        loglik, null_loglik = (_compute_gamma_loglik(n, saturated, value) for value in (deviance, null_deviance))
    else:
        constant = sum_over_outcome(sample, family.compute_constant)
        dispersion, loglik, null_loglik = 1.0, kernel + constant, null_kernel + constant
    if isinstance(family, NegativeBinomial):  # The null model has its own alpha.
        dispersion, null_family = family.alpha * (family != NegativeBinomial()), estimate_alpha(sample, null_response)
        null_kernel = fit_null_model(sample, replace(response, family=null_family), has_constant=solution.has_constant)[
            1
        ]
        null_loglik = null_kernel + sum_over_outcome(sample, null_family.compute_constant)
    parameter_count = solution.rank + family.extra_parameter_count
    pseudo_r2 = 0.0 if math.isclose(loglik, null_loglik, rel_tol=1e-13) else float(1 - loglik / null_loglik)
    statistics = float(deviance), float(null_deviance), float(pseudo_r2), float(dispersion)
    return Likelihood(float(loglik), parameter_count, *statistics, state.iteration_count)


def _compute_gamma_loglik(n: int, saturated_kernel: float, deviance: float) -> float:
    """Take the dispersion as the mean deviance, as R does."""
    shape = n / deviance if deviance else math.nan
    log_outcome_sum = -saturated_kernel - n
    return float(n * (shape * np.log(shape) - shape - gammaln(shape)) - shape * deviance / 2 - log_outcome_sum)
