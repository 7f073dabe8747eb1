"""Resampled coefficients, and the standard errors, tests and plots that follow from them."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import polars as pl
from scipy.special import fdtri
lazy from plotly.graph_objects import Figure

from paribus.arrays import Floats, Mask
from paribus.covariance.covariance import Covariance
from paribus.covariance.specification import CovarianceSpecification
from paribus.design.matrix.design import INTERCEPT
from paribus.errors import EstimationError, FormulaError
from paribus.formatting import numbers
from paribus.formatting.document import DefinitionList, Document, Printable, TextTable
from paribus.formatting.lists import format_list
from paribus.inference.names import CoefficientResolver
from paribus.messages import Argument, Call
from paribus.models.coefficients import TermMapping, build_coefficient_table, build_tidy_frame, compute_critical_value
from paribus.models.restrictions import Restrictions, build_restrictions
from paribus.models.result import FitResult
from paribus.models.wald import Test
from paribus.runtime.threads import numerical_context
lazy from paribus.formatting.figures.resampling import plot_histogram, plot_joint_draws
lazy from paribus.formatting.figures.theme import set_title
lazy from paribus.inference.hypotheses import parse_restrictions

# A variance below this share of the classical variance is rounding error.
_VARIANCE_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Draws(Printable):
    """The base class of `Bootstrap` and `Jackknife`.

    Attributes
    ----------
    result : Fit
        The fit that was resampled.
    deviations : ndarray of shape (draws, k)
        Each draw's coefficients minus the fit's, with NaN where the draw cannot estimate a term.
    df : float
        The degrees of freedom of t and F tests.
    cluster : str or None
        The name of the clusters that were resampled, or None for observations.
    resampling_notes : tuple of str
        The `notes` that do not depend on the draws.
    sandwich : Covariance or None
        The robust covariance of the same units. It identifies the terms that depend on one observation or cluster,
        whose draws omit the error of that unit.
    """

    result: FitResult
    deviations: Floats
    df: float
    cluster: str | None = None
    resampling_notes: tuple[str, ...] = ()
    sandwich: Covariance | None = None

    @abstractmethod
    def _compute_covariance(self, deviations: Floats) -> Floats:
        """Return the (m, m) covariance of m linear combinations, from their (draws, m) deviations."""

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return self.result.terms

    @cached_property
    def draws(self) -> pl.DataFrame:
        """The coefficients of each draw, with a column for each term, and null where the draw cannot estimate it."""
        columns = zip(self.terms, self.deviations.T, self.result.solution.coef)
        return pl.DataFrame({term: deviations + coef for term, deviations, coef in columns}, nan_to_null=True)

    @cached_property
    def vcov(self) -> Floats:
        """The covariance matrix of the coefficients, in the order of `terms`."""
        with numerical_context():
            vcov = self._compute_covariance(self.deviations)
        vcov.flags.writeable = False
        return vcov

    @cached_property
    def se(self) -> TermMapping:
        """The standard error of each term."""
        variances, r_inverse = self.vcov.diagonal(), self.result.solution.r_inverse
        threshold = _VARIANCE_TOLERANCE * (self.result.solution.dispersion or np.inf) * np.vecdot(r_inverse, r_inverse)
        is_estimable = (variances > threshold) & ~self._is_determined
        return TermMapping(self.terms, np.sqrt(np.where(is_estimable, variances, np.nan)))

    @cached_property
    def _is_determined(self) -> Mask:
        if self.sandwich is None:
            return np.zeros(len(self.terms), bool)
        return self.sandwich.find_determined(self.result.solution.r_inverse)

    @cached_property
    def lost(self) -> dict[str, int]:
        """The number of draws that cannot estimate each term, for the terms that have any."""
        return {term: int(count) for term, count in zip(self.terms, np.isnan(self.deviations).sum(axis=0)) if count}

    @property
    def notes(self) -> tuple[str, ...]:
        """Warnings, and facts that affect how to read the result."""
        notes, draw_count = self.resampling_notes, len(self.deviations)
        if self.lost:
            counts = format_list([f"{term} in {count:,}" for term, count in self.lost.items()])
            notes += (f"Of {draw_count:,} draws, some cannot estimate a term, and are null for it: {counts}.",)
        if determined := list(compress(self.terms, self._is_determined)):
            unit = "observation" if self.cluster is None else f"cluster of {self.cluster}"
            notes += (f"There is no standard error for {format_list(determined)}: it depends on one {unit}.",)
        if missing := list(compress(self.terms, np.isnan(np.asarray(self.se)) & ~self._is_determined)):
            notes += (f"There is no standard error for {format_list(missing)}: the draws are null or do not vary.",)
        return notes

    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        """Return the fit's estimates with the resampled standard errors, in the columns of `Fit.tidy`.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level.
        """
        return build_tidy_frame(self.terms, self.result.solution.coef, np.asarray(self.se), self.df, level)

    def test(self, *hypotheses: str) -> Test:
        """Return the Wald F test of linear restrictions, under the covariance of the draws.

        Parameters
        ----------
        *hypotheses : str
            Restrictions, written as for `Fit.test`.
        """
        with numerical_context():
            matrix, values, labels = parse_restrictions(CoefficientResolver(self.result), hypotheses)
            restrictions = build_restrictions(self.result.solution, matrix, values, labels)
            if self.sandwich is not None:
                self.sandwich.check_testable(restrictions.contrasts)
            # Only the tested terms enter, so that a draw is not discarded for a null in any other term.
            is_tested = matrix.any(axis=0)
            stated_deviations = self.deviations[:, is_tested] @ matrix[:, is_tested].T
            change_of_basis = matrix @ self.result.solution.r_inverse @ restrictions.contrasts.T
            norms = np.linalg.norm(change_of_basis, axis=1).clip(np.finfo(float).tiny)
            deviations = stated_deviations / norms @ np.linalg.pinv(change_of_basis / norms[:, None], rtol=0).T
            vcov = self._compute_covariance(deviations)
        if not np.isfinite(vcov).all():
            raise EstimationError(
                "The covariance of the tested terms is missing, because draws cannot estimate them.",
                "Test terms that vary in several observations or clusters.",
            )
        cluster_counts = {} if self.cluster is None else {self.cluster: round(self.df) + 1}
        error_variance = self.result.solution.dispersion
        covariance = Covariance(CovarianceSpecification("hc0"), "", vcov, self.df, error_variance, cluster_counts)
        test = Restrictions(np.eye(restrictions.count), restrictions.discrepancies, labels=labels).test(covariance)
        if self.sandwich is self.result.covariance:
            df = np.min(self.result.covariance.compute_degrees_of_freedom(matrix @ self.result.solution.r_inverse))
            test = replace(test, df_resid=float(df))
        if null_count := int(np.isnan(deviations[:, 0]).sum()):
            return replace(test, notes=(f"{null_count:,} draws that cannot estimate these terms are left out.",))
        return test

    def plot(
        self, term: str | None = None, other: str | None = None, *, level: float = 0.95, title: str | None = None
    ) -> Figure:
        """Plot a histogram of one term's draws, or a scatter plot of two terms' with their confidence region.

        Parameters
        ----------
        term : str, optional
            The term on the horizontal axis. The default is the first slope.
        other : str, optional
            A second term, for the vertical axis.
        level : float, default 0.95
            The confidence level.
        title : str, optional
            Replaces the default title.
        """
        if term is None:
            term = next((name for name in self.terms if name != INTERCEPT), self.terms[0])
        names = [term] if other is None else [term, other]
        if not all(isinstance(name, str) for name in names) or term == other:
            raise FormulaError(t"{Call('plot')} cannot plot {names!r}.", "Name one term, or two different terms.")
        estimates = np.array([self.result.coef[name] for name in names])
        deviations = self.deviations[:, [self.terms.index(name) for name in names]]
        is_complete = ~np.isnan(deviations.sum(axis=1))
        if is_complete.sum() < 2:
            raise EstimationError(f"Too few draws can estimate {' and '.join(names)} to plot.", "Choose another term.")
        points, default_title = deviations[is_complete] + estimates, self.build_document().title
        compute_critical_value(level, self.df)  # Validates `level`.
        if other is None:
            interval = self.tidy(level).select("conf_low", "conf_high").row(self.terms.index(term))
            return set_title(
                plot_histogram(points[:, 0], f"Coefficient of {term}", estimates[0], interval, level, default_title),
                title,
            )
        with numerical_context():
            vcov = self._compute_covariance(np.where(is_complete[:, None], deviations, np.nan))
        return set_title(
            plot_joint_draws(points, names, estimates, vcov * 2 * fdtri(2, self.df, level), level, default_title), title
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Jackknife(Draws):
    """The fit without each observation or cluster in turn, as `Fit.jackknife` returns it.

    Attributes
    ----------
    labels : polars.Series
        What each draw leaves out: a cluster's level, or an observation's zero-based row index in the input.
    counts : ndarray or None
        Each row's frequency weight. Its draw leaves out one of the identical observations.
    variance_weights : ndarray or None
        One minus each observation's leverage on the absorbed effects.

    Examples
    --------
    >>> pb.regress("wage ~ educ", pb.example("wages")).jackknife().influential(3).columns
    ['left_out', 'term', 'estimate', 'shift']
    """

    labels: pl.Series
    counts: Floats | None = None
    variance_weights: Floats | None = None

    @property
    def unit_count(self) -> int:
        """The number of observations or clusters."""
        return len(self.deviations) if self.counts is None else round(self.counts.sum())

    def _compute_covariance(self, deviations: Floats) -> Floats:
        counts = 1 if self.counts is None else self.counts[:, None]
        weights = 1 if self.variance_weights is None else self.variance_weights[:, None]
        scaled = deviations * np.sqrt(counts * weights * (1 - 1 / self.unit_count))
        return scaled.T @ scaled

    def influential(self, count: int = 5) -> pl.DataFrame:
        """Return the observations or clusters whose removal changes a coefficient by the most standard errors.

        Parameters
        ----------
        count : int, default 5
            The number of rows to return.

        Returns
        -------
        polars.DataFrame
            Columns `left_out`, `term`, `estimate` (without that unit) and `shift` (in jackknife standard errors).
        """
        if not isinstance(count, int) or count < 1:
            raise FormulaError(t"{Argument('count', count)} is not a number of rows.", "Give a positive integer.")
        standardized = self.deviations / np.asarray(self.se)
        magnitudes = np.nan_to_num(np.abs(standardized))
        largest = magnitudes.max(axis=1)
        rows = pl.Series(largest).arg_sort(descending=True).head(count).to_numpy()
        rows = rows[largest[rows] > 0]
        term_indices = magnitudes[rows].argmax(axis=1)
        return pl.DataFrame(
            {
                "left_out": self.labels.gather(rows),
                "term": pl.Series([self.terms[j] for j in term_indices], dtype=pl.String),
                "estimate": self.result.solution.coef[term_indices] + self.deviations[rows, term_indices],
                "shift": standardized[rows, term_indices],
            }
        )

    def build_document(self, level: float = 0.95) -> Document:
        """Return the content of the printed summary."""
        units = f"{self.unit_count:,} {'observations' if self.cluster is None else f'clusters of {self.cluster}'}"
        facts = DefinitionList([("Left out", f"each of {units}"), ("Tests", f"t on {numbers.format_df(self.df)} df")])
        header = (f"most influential {self.cluster or 'row'}", "term", "estimate without it", "shift in std. errors")
        rows = [
            (str(label), term, numbers.format_significant(estimate), numbers.format_statistic(shift))
            for label, term, estimate, shift in self.influential().rows()
        ]
        tables = build_coefficient_table(self.tidy(level), level), TextTable(header, rows, 2)
        return Document(f"Jackknife of {self.result.formula}", (facts, *tables), self.notes)
