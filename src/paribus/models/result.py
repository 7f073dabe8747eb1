"""A fit with its rows. It stores the solution and its covariance, and derives the rest."""

import math
from dataclasses import dataclass
from functools import cached_property

from paribus.errors import EstimationError
from paribus.messages import Message, Text
from paribus.models.notes import iter_notes
from paribus.models.restrictions import build_slope_restrictions
from paribus.models.sample_summary import SampleSummary, summarize_sample
from paribus.models.solution import LeastSquaresSolution
from paribus.models.statistics import FitStatistics, make_missing_rows_error
from paribus.models.wald import Test


@dataclass(frozen=True, eq=False, repr=False)
class FitResult(FitStatistics):
    """What every estimator returns, and what all post-estimation code takes. `Fit` adds the methods that call it."""

    solution: LeastSquaresSolution

    @cached_property
    def sample_summary(self) -> SampleSummary:
        """The size of the sample, and the options that selected it.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages"), where="female == 1").sample_summary.where
        'female == 1'
        """
        return summarize_sample(self.solution.sample)

    @property
    def within_r2(self) -> float:
        """The share that the terms explain of what the absorbed effects leave; NaN with no effects.

        Examples
        --------
        >>> round(pb.regress("inv ~ value + capital | firm", pb.example("grunfeld")).within_r2, 4)
        0.7668
        """
        solution = self.solution
        is_defined = solution.effect_solver is not None and solution.null_rss > solution.rounding_error_bound**2
        return 1 - self.rss / solution.null_rss if is_defined else math.nan

    @property
    def loglik(self) -> float:
        """The log-likelihood, for least squares under normal errors; NaN for a perfect fit, 2SLS and random effects.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).loglik, 1)
        -1385.7
        """
        if not self.method.is_least_squares:
            return self.method.get_likelihood().loglik
        if not self.rss or not self.method.has_likelihood:
            return math.nan
        sample, n = self.solution.sample, self.n
        log_weight_sum = sample.statistics.log_weight_sum + n * math.log(sample.weighting.scale)
        return (log_weight_sum - n * (math.log(2 * math.pi * self.rss / n) + 1)) / 2

    @cached_property
    def f(self) -> Test:
        """The overall F test that all slopes are zero, under the fit's covariance.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).f.statistic, 1)
        103.4
        """
        restrictions = build_slope_restrictions(self.solution)
        notes: tuple[Message, ...] = ()
        if restrictions.count and self.rss:
            try:
                return restrictions.test(self.covariance)
            except EstimationError as error:
                notes = (Message("There is no overall F test.", error.cause),)
        return Test(math.nan, restrictions.count, self.covariance.df, restrictions.labels, notes)

    @cached_property
    def notes(self) -> tuple[Message, ...]:
        """What else a reader of the results must know, as strings.

        Examples
        --------
        >>> len(pb.regress("wage ~ 0 + educ", pb.example("wages")).notes)
        1
        """
        general_notes = map(Message, iter_notes(self.solution, self.covariance, self._standard_errors))
        return tuple(dict.fromkeys((*general_notes, *map(Message, self.f.notes), *self.method.get_notes())))


def check_has_rows(operation: Text, *models: object) -> None:
    """Raise an `EstimationError` if one of `models` was loaded from a file."""
    if any(isinstance(model, FitStatistics) and not isinstance(model, FitResult) for model in models):
        raise make_missing_rows_error(operation)
