"""Two-stage least squares, with the first stages and the strength of the instruments."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from paribus.covariance.dispatch import compute_covariance
from paribus.errors import EstimationError
from paribus.formatting.lists import format_list
from paribus.messages import Argument, Call, Message
from paribus.models.anderson_rubin import compute_anderson_rubin_set
from paribus.models.auxiliary import find_endogenous_indices, regress_on_instruments, solve_first_stage
from paribus.models.estimator import Estimator, Operation, make_least_squares_estimator
from paribus.models.result import FitResult
from paribus.models.stages import count_control_columns
from paribus.models.wald import Test

# Staiger and Stock's (1997) rule of thumb for the first-stage F statistic.
WEAK_INSTRUMENT_F = 10
_FIXED_FIRST_STAGE = (
    "it would hold the first stage fixed, though that varies with the sample",
    t"Use {Call('bootstrap')} with {Argument('method', 'pairs')}, which estimates both stages again, "
    t"or {Call('anderson_rubin')}.",
)


@dataclass(frozen=True, eq=False)
class TwoStageLeastSquares(Estimator):
    """Its fields depend on the covariance, so `with_inference` fills them in."""

    name = short_name = "2SLS"
    title = "Two-stage least squares (2SLS)"
    stata_title = "Instrumental-variables 2SLS regression"
    few_cluster_method = "anderson_rubin"
    has_likelihood = False
    unsupported = frozendict(
        {
            Operation.ADDED_VARIABLE_PLOT: (
                "it shows an OLS slope, which a 2SLS coefficient is not",
                "Plot a fit from first_stage instead, or the model's lines.",
            ),
            Operation.FIXED_DESIGN_RESAMPLING: _FIXED_FIRST_STAGE,
            Operation.HAUSMAN_BASELINE: ("it has instruments", t"Use {Call('wu_hausman')}."),
            Operation.RESIDUAL_DIAGNOSTICS: (
                "leverage and the usual tests on residuals do not hold for 2SLS",
                "See first_stage for the instruments.",
            ),
            Operation.RESIDUAL_EXCHANGE: _FIXED_FIRST_STAGE,
            Operation.SENSITIVITY: (
                "the bounds hold for least squares only",
                "Apply them to the reduced form (the outcome on the instruments).",
            ),
            Operation.SUMS_OF_SQUARES: (
                "its sums of squares do not compare from one model to another",
                t"Test the added terms on the larger fit with {Call('test')}.",
            ),
        }
    )

    first_stages: Mapping[str, Any] = frozendict()
    instrument_tests: Mapping[str, Test] = frozendict()
    instrument_names: tuple[str, ...] = ()
    anderson_rubin_phrase: str = ""

    @property
    def weak_terms(self) -> list[str]:
        return [term for term, test in self.instrument_tests.items() if test.statistic < WEAK_INSTRUMENT_F]

    def with_inference(self, result: FitResult) -> Self:
        solution = result.solution
        endogenous = find_endogenous_indices(solution)
        first_stages, tests = {}, {}
        for term_index, target in endogenous:
            stage = solve_first_stage(solution, int(solution.column_indices[term_index]))
            covariance = compute_covariance(stage, result.covariance.specification)
            term, other_targets = result.terms[term_index], [other for _, other in endogenous if other != target]
            first_stages[term] = type(result)(stage, covariance, make_least_squares_estimator(stage))
            tests[term] = _test_instruments(result, first_stages[term], target, other_targets)
        control_count = count_control_columns(solution.design, solution.decomposition)
        names = tuple(solution.design.names[j] for j in solution.decomposition.independent_columns[control_count:])
        method = type(self)(frozendict(first_stages), frozendict(tests), names)
        if method.weak_terms and len(tests) == 1 and result.rss:
            with suppress(EstimationError):  # The estimates stand, even if the instruments cannot be tested.
                return replace(method, anderson_rubin_phrase=compute_anderson_rubin_set(result).phrase)
        return method

    def describe(self) -> list[tuple[str, str]]:
        qualifier = "conditional " if len(self.instrument_tests) > 1 else ""
        return [
            ("Instruments", format_list(self.instrument_names, 8)),
            *(("First stage", f"{term}: {qualifier}{test.phrase}") for term, test in self.instrument_tests.items()),
            *([("Anderson-Rubin", self.anderson_rubin_phrase)] if self.anderson_rubin_phrase else []),
        ]

    def get_notes(self) -> tuple[Message, ...]:
        notes = [Message(note) for test in self.instrument_tests.values() for note in test.notes]
        if self.weak_terms:
            warning = (
                f"The instruments are weak for {', '.join(self.weak_terms)} (first-stage F is under "
                f"{WEAK_INSTRUMENT_F}), so the estimates may be biased and their confidence intervals too narrow."
            )
            advice = "Rely on the Anderson-Rubin confidence set, which is valid however weak they are."
            notes.append(Message(warning, advice if self.anderson_rubin_phrase else ""))
        return tuple(dict.fromkeys(notes))

    def explain_identification(self, result: FitResult) -> str:
        design = result.solution.design
        endogenous, instruments = (
            format_list([term.label for term in terms]) for terms in (design.endogenous, design.instruments)
        )
        return (
            f"These estimates, from {result.n:,} observations, use only the variation in {endogenous} that is "
            f"associated with {instruments}. To read them as causal, {instruments} must be related to "
            f"{result.outcome} only through the model's terms, which the data cannot confirm."
        )

    def explain_r2(self, result: FitResult) -> None:
        return None


def _test_instruments(result: FitResult, first_stage: FitResult, target: int, other_targets: list[int]) -> Test:
    """Compute Sanderson and Windmeijer's (2016) F, on what 2SLS leaves of one endogenous term after the others."""
    decomposition = result.solution.decomposition
    control_count = count_control_columns(result.solution.design, decomposition)
    coordinates = decomposition.coordinates[control_count:]
    weights = np.zeros(len(decomposition.targets))
    weights[target], covariance = 1, first_stage.covariance
    if other_targets:
        weights[other_targets] = -np.linalg.lstsq(coordinates[:, other_targets], coordinates[:, target], rcond=0)[0]
        covariance = compute_covariance(regress_on_instruments(result.solution, weights), covariance.specification)
    df, hypotheses = len(coordinates) - len(other_targets), (f"the instruments do not predict {first_stage.outcome}",)
    if covariance.error_variance == 0:
        return Test(math.inf, df, covariance.df, hypotheses)
    contrasts = np.eye(len(decomposition.coordinates))[control_count:]
    try:
        statistic, df_resid = covariance.compute_wald_statistic(contrasts, coordinates @ weights)
    except EstimationError as error:
        return Test(math.nan, df, covariance.df, hypotheses, (Message("There is no first-stage F test.", error.cause),))
    return Test(statistic * len(coordinates) / df, df, df_resid, hypotheses, result.covariance.notes)
