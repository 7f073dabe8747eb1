"""The statistics of a fit that need none of its rows, so that a saved model has them too."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import polars as pl
from numpy.typing import ArrayLike

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.design.matrix.design import Design
from paribus.errors import UnavailableAttributeError
from paribus.messages import Call, Message, Text
from paribus.models.coefficients import TermMapping, build_tidy_frame, compute_two_sided_p_value
from paribus.models.estimator import Estimator
from paribus.models.restrictions import Coefficients, build_restrictions
from paribus.models.sample_summary import SampleSummary
from paribus.models.wald import Test
from paribus.runtime.threads import numerical_context

_STATISTICS = ("n", "df_resid", "rss", "tss", "ess", "r2", "adj_r2", "within_r2", "root_mse", "loglik", "aic", "bic")


class Solution(Coefficients, Protocol):
    """The members of `LeastSquaresSolution` that need no rows."""

    @property
    def design(self) -> Design: ...

    @property
    def terms(self) -> tuple[str, ...]: ...

    @property
    def omitted(self) -> Mapping[str, str]: ...

    @property
    def has_constant(self) -> bool: ...

    @property
    def rank(self) -> int: ...

    @property
    def df_resid(self) -> int: ...

    @property
    def rss(self) -> float: ...

    @property
    def tss(self) -> float: ...

    @property
    def null_rss(self) -> float: ...


@dataclass(frozen=True, eq=False, repr=False)
class FitStatistics(ABC):
    """What summaries, tables and tests of the coefficients take. `FitResult` adds the rows."""

    solution: Solution
    covariance: Covariance
    method: Estimator

    @property
    @abstractmethod
    def sample_summary(self) -> SampleSummary: ...

    @property
    @abstractmethod
    def within_r2(self) -> float: ...

    @property
    @abstractmethod
    def loglik(self) -> float: ...

    @property
    @abstractmethod
    def f(self) -> Test: ...

    @property
    @abstractmethod
    def notes(self) -> tuple[Message, ...]: ...

    @cached_property
    def _term_indices(self) -> dict[str, int]:
        return dict(zip(self.terms, range(len(self.terms))))

    @cached_property
    def _standard_errors(self) -> Floats:
        with numerical_context():
            return self.covariance.compute_standard_errors(self.solution.r_inverse)

    @property
    def estimator(self) -> str:
        """The estimator: "least squares", "within", "2SLS", "between" or "random effects".

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).estimator
        'least squares'
        """
        return self.method.name

    @property
    def formula(self) -> str:
        """The formula, as it was written.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).formula
        'wage ~ educ'
        """
        return self.solution.design.formula.text

    @property
    def outcome(self) -> str:
        """The name of the dependent variable.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).outcome
        'wage'
        """
        design = self.solution.design
        return design.names[design.outcome.start]

    @cached_property
    def terms(self) -> tuple[str, ...]:
        """The names of the estimated coefficients, in order.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).terms
        ('(Intercept)', 'educ')
        """
        return self.solution.terms

    @cached_property
    def term_df(self) -> Floats | float:
        """The degrees of freedom of the t tests: an array under `cr2` or with few effective clusters, else a number.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).term_df
        524
        """
        return self.covariance.compute_degrees_of_freedom(self.solution.r_inverse)

    @cached_property
    def coef(self) -> TermMapping:
        """The coefficients, as a read-only mapping from term to value. `np.asarray` gives the vector.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).coef["educ"], 4)
        0.5414
        """
        return TermMapping(self._term_indices, self.solution.coef)

    @cached_property
    def se(self) -> TermMapping:
        """The standard errors, by term. One that cannot be estimated is NaN, with a note.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).se["educ"], 4)
        0.0532
        """
        return TermMapping(self._term_indices, self._standard_errors)

    @cached_property
    def t(self) -> TermMapping:
        """The t statistics, by term.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).t["educ"], 2)
        10.17
        """
        return TermMapping(self._term_indices, self.solution.coef / self._standard_errors)

    @cached_property
    def p(self) -> TermMapping:
        """The two-sided p-values, by term.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).p["(Intercept)"], 3)
        0.187
        """
        statistics = self.solution.coef / self._standard_errors
        return TermMapping(self._term_indices, compute_two_sided_p_value(statistics, self.term_df))

    @property
    def vcov(self) -> Floats:
        """The covariance matrix of the coefficients, in the order of `terms`.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).vcov.shape
        (2, 2)
        """
        r_inverse = self.solution.r_inverse
        with numerical_context():
            vcov = r_inverse @ self.covariance.orthonormal_matrix @ r_inverse.T
        vcov = (vcov + vcov.T) / 2
        vcov.flags.writeable = False
        return vcov

    @property
    def n(self) -> int:
        """The number of observations used, with `counts` as repeated rows.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).n
        526
        """
        return self.sample_summary.n

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom: `n` less the rank of the design, absorbed effects included.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).df_resid
        524
        """
        return self.solution.df_resid

    @property
    def rss(self) -> float:
        """The residual sum of squares.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).rss, 1)
        5980.7
        """
        return self.solution.rss if self.method.is_least_squares else math.nan

    @property
    def tss(self) -> float:
        """The total sum of squares: about the mean, or about zero if the model has no constant.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).tss, 1)
        7160.4
        """
        return self.solution.tss if self.method.is_least_squares else math.nan

    @property
    def ess(self) -> float:
        """The explained sum of squares, ``tss - rss``.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).ess, 1)
        1179.7
        """
        return self.tss - self.rss

    @property
    def r2(self) -> float:
        """R-squared, ``1 - rss / tss``. It includes what absorbed effects explain.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).r2, 4)
        0.1648
        """
        return 1 - self.rss / self.tss

    @property
    def adj_r2(self) -> float:
        """Adjusted R-squared.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).adj_r2, 4)
        0.1632
        """
        return 1 - self.root_mse**2 / self.tss * (self.n - self.solution.has_constant)

    @property
    def root_mse(self) -> float:
        """The residual standard error, ``sqrt(rss / df_resid)``.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).root_mse, 3)
        3.378
        """
        return math.sqrt(self.rss / self.df_resid) if self.df_resid else math.nan

    @property
    def aic(self) -> float:
        """Akaike's information criterion, which counts an estimated variance or dispersion.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).aic, 1)
        2777.4
        """
        return 2 * self._parameter_count - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, which counts an estimated variance or dispersion.

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).bic, 1)
        2790.2
        """
        return math.log(self.n) * self._parameter_count - 2 * self.loglik

    @property
    def family(self) -> str:
        """The family of a generalized linear model.

        Examples
        --------
        >>> pb.glm("married ~ exper", pb.example("wages"), "logit").family
        'logit'
        """
        self.method.get_likelihood()  # Raises an error for least squares.
        return self.method.name

    @property
    def deviance(self) -> float:
        """Of a generalized linear model, twice the log-likelihood by which it falls short of a perfect fit.

        Examples
        --------
        >>> round(pb.glm("married ~ exper", pb.example("wages"), "logit").deviance, 1)
        646.9
        """
        return self.method.get_likelihood().deviance

    @property
    def null_deviance(self) -> float:
        """The deviance of the model with only the constant and any offset.

        Examples
        --------
        >>> round(pb.glm("married ~ exper", pb.example("wages"), "logit").null_deviance, 1)
        704.3
        """
        return self.method.get_likelihood().null_deviance

    @property
    def pseudo_r2(self) -> float:
        """McFadden's pseudo R-squared of a generalized linear model, against the model with only a constant.

        Examples
        --------
        >>> round(pb.glm("married ~ exper", pb.example("wages"), "logit").pseudo_r2, 3)
        0.082
        """
        return self.method.get_likelihood().pseudo_r2

    @property
    def dispersion(self) -> float:
        """Alpha of the negative binomial, the Pearson dispersion of the gamma, and 1 for the other families.

        Examples
        --------
        >>> pb.glm("married ~ exper", pb.example("wages"), "logit").dispersion
        1.0
        """
        return self.method.get_likelihood().dispersion

    @property
    def iterations(self) -> int:
        """The number of least squares steps that a generalized linear model took.

        Examples
        --------
        >>> pb.glm("married ~ exper", pb.example("wages"), "logit").iterations < 10
        True
        """
        return self.method.get_likelihood().iterations

    @property
    def _parameter_count(self) -> int:
        return self.solution.rank + 1 if self.method.is_least_squares else self.method.get_likelihood().parameter_count

    @property
    def omitted(self) -> Mapping[str, str]:
        """The terms that were omitted for perfect multicollinearity, each with its cause.

        Examples
        --------
        >>> dict(pb.regress("wage ~ educ + I(2*educ)", pb.example("wages")).omitted)
        {'I(2*educ)': 'I(2*educ) = 2*educ'}
        """
        return frozendict(self.solution.omitted)

    @property
    def dropped(self) -> Mapping[str, int]:
        """The number of input rows that were dropped, by reason.

        Examples
        --------
        >>> dict(pb.regress("wage ~ educ", pb.example("wages"), where="female == 1").dropped)
        {'where': 274}
        """
        return frozendict(self.sample_summary.dropped)

    @property
    def missing(self) -> Mapping[str, int]:
        """The number of rows dropped for a missing or non-finite value, by column, in decreasing order.

        A row counts for every column that is invalid on it. Rows outside `where` do not count.

        Examples
        --------
        >>> dict(pb.regress("log(tenure) ~ educ", pb.example("wages")).missing)
        {'tenure': 163}
        """
        counts = self.sample_summary.missing
        return frozendict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

    @property
    def first_stage_f(self) -> Mapping[str, Test]:
        """Each endogenous term's F test of the instruments, conditional on the other endogenous terms.

        Examples
        --------
        >>> round(pb.regress("wage ~ 1 | educ ~ exper", pb.example("wages")).first_stage_f["educ"].statistic)
        52
        """
        return self.method.instrument_tests

    def wald(self, restrictions: ArrayLike, values: ArrayLike | None = None, hypotheses: tuple[str, ...] = ()) -> Test:
        """Test that a matrix times the coefficients equals a vector.

        Parameters
        ----------
        restrictions : array-like of shape (m, k)
            A row for each restriction. One that follows from the others costs no degree of freedom.
        values : array-like of shape (m,), optional
            The right-hand sides. The default is zeros.
        hypotheses : tuple of str, optional
            Labels for the printed test.

        Returns
        -------
        Test

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).wald([[0, 1]], [0.5]).p_value, 2)
        0.44
        """
        values = 0 if values is None else values
        return build_restrictions(self.solution, restrictions, values, hypotheses).test(self.covariance)

    def tidy(self, level: float = 0.95, *, exponentiate: bool = False) -> pl.DataFrame:
        """Tabulate the coefficients.

        Parameters
        ----------
        level : float, default 0.95
            Confidence level of the intervals.
        exponentiate : bool, default False
            Exponentiate the estimates and their confidence limits, which gives odds ratios or rate ratios. The other
            columns stay on the scale of the coefficients.

        Returns
        -------
        polars.DataFrame
            Columns `term`, `estimate`, `std_error`, `statistic`, `p_value`, `conf_low` and `conf_high`.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).tidy().shape
        (2, 7)
        """
        frame = build_tidy_frame(self.terms, self.solution.coef, self._standard_errors, self.term_df, level)
        return frame.with_columns(pl.col("estimate", "conf_low", "conf_high").exp()) if exponentiate else frame

    def confint(self, level: float = 0.95) -> pl.DataFrame:
        """Tabulate the confidence intervals of the coefficients.

        Parameters
        ----------
        level : float, default 0.95
            Confidence level.

        Returns
        -------
        polars.DataFrame
            Columns `term`, `conf_low` and `conf_high`.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).confint()["conf_low"].round(2).to_list()
        [-2.25, 0.44]
        """
        return self.tidy(level).select("term", "conf_low", "conf_high")

    def glance(self) -> pl.DataFrame:
        """Tabulate the model's statistics.

        Returns
        -------
        polars.DataFrame
            One row, with the sample size, goodness of fit, overall F test, estimator and covariance.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).glance()["n"].item()
        526
        """
        row = {
            **{name: getattr(self, name) for name in _STATISTICS},
            "f": self.f.statistic,
            "f_df": self.f.df,
            "f_df_resid": float(self.f.df_resid),
            "f_p_value": self.f.p_value,
            "estimator": self.estimator,
            "vcov": self.covariance.label,
            **self.method.get_statistics(),
        }
        return pl.DataFrame([row])


def make_missing_rows_error(operation: Text) -> UnavailableAttributeError:
    return UnavailableAttributeError(
        t"{operation} needs the rows that the model was fitted on, and a loaded model does not hold them.",
        t"Fit the model again, with {Call('regress')} or whichever function fitted it.",
    )
