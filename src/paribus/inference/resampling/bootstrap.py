"""The pairs, wild and residual bootstraps, and their confidence intervals."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.special import ndtr, ndtri
lazy from plotly.graph_objects import Figure

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.covariance.dispatch import compute_covariance
from paribus.covariance.sandwich import MIN_CLUSTER_COUNT
from paribus.covariance.specification import Cluster, CovarianceSpecification
from paribus.errors import EstimationError
from paribus.formatting import numbers
from paribus.formatting.document import DefinitionList, Document
from paribus.inference.resampling import random_draws, samples, shuffles
from paribus.inference.resampling.adjusted_r2 import OPERATION_NAME, draw_adjusted_r2
from paribus.inference.resampling.draws import Draws
from paribus.inference.resampling.pairs import draw_pairs_deviations
from paribus.inference.resampling.plan import ResamplingPlan, build_plan, group_short_panel
from paribus.messages import Argument, Call, Message
from paribus.models.coefficients import build_coefficient_table, build_tidy_frame, check_confidence_level
from paribus.models.estimator import Operation
from paribus.models.result import FitResult
from paribus.numerics.tiled_product import compute_inner_products
from paribus.runtime.threads import numerical_context
lazy from paribus.formatting.figures.resampling import plot_histogram
lazy from paribus.formatting.figures.theme import set_title
lazy from paribus.inference.resampling.refits import draw_refit_deviations


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bootstrap(Draws):
    """The coefficients of many resamples, as `Fit.bootstrap` returns them.

    Attributes
    ----------
    method : {"pairs", "wild", "residual"}
        How the draws were made.
    seed : int
        The seed that reproduces them.

    Examples
    --------
    >>> bootstrap = pb.regress("wage ~ educ", pb.example("wages")).bootstrap(199, seed=1)
    >>> bootstrap.draws.shape
    (199, 2)
    >>> bootstrap.tidy(interval="percentile")["conf_low"][1] > 0
    True
    """

    method: str
    seed: int
    plan: ResamplingPlan

    def _compute_covariance(self, deviations: Floats) -> Floats:
        is_present = ~np.isnan(deviations)
        counts = is_present.sum(axis=0)
        means = np.where(is_present, deviations, 0).sum(axis=0) / counts
        scaled = np.where(is_present, deviations - means, 0) / np.sqrt(counts - 1)
        return scaled.T @ scaled

    def tidy(self, level: float = 0.95, interval: str = "t") -> pl.DataFrame:
        """Return the fit's estimates with bootstrap standard errors, in the columns of `Fit.tidy`.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level.
        interval : {"t", "percentile", "bca"}, default "t"
            The type of confidence interval; "bca" is bias-corrected and accelerated. The p-values always use t.
        """
        if not isinstance(interval, str) or interval.lower() not in ("t", "percentile", "bca"):
            raise EstimationError(f"There is no interval {interval!r}.", "Choose 't', 'percentile' or 'bca'.")
        coef, std_errors = self.result.solution.coef, np.asarray(self.se)
        frame = build_tidy_frame(self.terms, coef, std_errors, self._term_df, level)
        if interval.lower() == "t":
            return frame
        bounds = np.full((len(coef), 2), np.nan)
        for j in np.flatnonzero(~np.isnan(std_errors)):
            deviations = self.deviations[~np.isnan(self.deviations[:, j]), j]
            probabilities = np.array([1 - level, 1 + level]) / 2
            if interval.lower() == "bca":
                probabilities = _adjust_bca(probabilities, deviations, std_errors[j], self._acceleration[j])
            if not np.isnan(probabilities).any():
                bounds[j] = coef[j] + np.quantile(deviations, probabilities)
        return frame.with_columns(conf_low=bounds[:, 0], conf_high=bounds[:, 1])

    @cached_property
    def adj_r2(self) -> Floats:
        """The adjusted R-squared of each pairs draw, which is NaN if the draw has no residual degrees of freedom."""
        if not self.result.method.supports(Operation.SUMS_OF_SQUARES):
            raise EstimationError(
                f"{OPERATION_NAME} needs ordinary least squares, and this is a {self.result.estimator} fit.",
                "Plot a coefficient instead.",
            )
        if self.method != "pairs":
            raise EstimationError(
                f"{OPERATION_NAME} needs resampled observations or clusters, and these are {self.method} draws.",
                t"Use {Argument('method', 'pairs')}.",
            )
        with numerical_context():
            values = draw_adjusted_r2(self.plan, len(self.deviations), self.seed)
        values.flags.writeable = False
        return values

    def plot(
        self, term: str | None = None, other: str | None = None, *, level: float = 0.95, title: str | None = None
    ) -> Figure:
        """Plot a histogram of one term's draws, or a scatter plot of two terms' with their confidence region.

        Parameters
        ----------
        term : str, optional
            The term on the horizontal axis. The default is the first slope. "adj_r2" plots adjusted R-squared, with
            its percentile interval, unless a term has that name.
        other : str, optional
            A second term, for the vertical axis.
        level : float, default 0.95
            The confidence level.
        title : str, optional
            Replaces the default title.
        """
        if term != "adj_r2" or term in self.terms or other is not None:
            return super().plot(term, other, level=level, title=title)
        check_confidence_level(level)
        if len(values := self.adj_r2[~np.isnan(self.adj_r2)]) < 2:
            raise EstimationError("Too few draws have an adjusted R-squared to plot.", "Use fewer terms.")
        interval = np.quantile(values, [(1 - level) / 2, (1 + level) / 2]).tolist()
        default_title = self.build_document().title
        figure = plot_histogram(values, "Adjusted R-squared", self.result.adj_r2, interval, level, default_title)
        return set_title(figure, title)

    @property
    def _term_df(self) -> Floats | float:
        has_fit_clusters = self.plan.specification.clusters == self.result.covariance.specification.clusters
        return self.result.term_df if has_fit_clusters else self.df

    @cached_property
    def _acceleration(self) -> Floats:
        """For each coefficient, a sixth of the skewness of the units' influence on it."""
        if self.method != "pairs":
            raise EstimationError(
                f"BCa intervals need resampled observations or clusters, and these are {self.method} draws.",
                t"Use {Argument('method', 'pairs')}, or {Argument('interval', 'percentile')}.",
            )
        with numerical_context():
            scores, counts, _ = _compute_unit_scores(self.plan, "A BCa interval", expand_counts=False)
            r_inverse = self.result.solution.r_inverse
            influence = r_inverse / np.linalg.norm(r_inverse, axis=1)[:, None] @ scores / counts
            return np.vecdot(influence**2, influence * counts) / np.vecdot(influence, influence * counts) ** 1.5 / 6

    def build_document(self, level: float = 0.95, interval: str = "t") -> Document:
        """Return the content of the printed summary."""
        df_range = dict.fromkeys(numbers.format_df(bound(self._term_df)) for bound in (np.min, np.max))
        facts = [
            ("Draws", f"{len(self.deviations):,} from {self.plan.describe_units()}, seed {self.seed}"),
            ("Tests", "normal" if np.isinf(self._term_df).all() else f"t on {' to '.join(df_range)} df"),
        ]
        sections = DefinitionList(facts), build_coefficient_table(self.tidy(level, interval), level, self._term_df)
        return Document(f"{self.method.capitalize()} bootstrap of {self.result.formula}", sections, self.notes)


def _adjust_bca(probabilities: Floats, deviations: Floats, std_error: float, acceleration: float) -> Floats:
    """Return the BCa quantile levels (Efron 1987), which are NaN if every draw is on one side of the estimate."""
    is_tied = np.abs(deviations) <= random_draws.TIE_TOLERANCE * std_error
    bias = ndtri(np.mean(np.where(is_tied, 0.5, deviations < 0)))
    with np.errstate(all="ignore"):
        z = bias + ndtri(probabilities)
        return ndtr(bias + z / np.maximum(1 - acceleration * z, 0))


def run_bootstrap(result: FitResult, draws: int, method: str, cluster: Cluster | None, seed: int | None) -> Bootstrap:
    methods = {
        "pairs": (draw_pairs_deviations, None),
        "wild": (_draw_wild_deviations, Operation.FIXED_DESIGN_RESAMPLING),
        "residual": (_draw_residual_deviations, Operation.RESIDUAL_EXCHANGE),
    }
    if not isinstance(method, str) or method not in methods:
        raise EstimationError(f"There is no bootstrap method {method!r}.", "Choose 'pairs', 'wild' or 'residual'.")
    draw_count, seed = random_draws.validate_draw_count(draws, len(result.terms)), random_draws.resolve_seed(seed)
    draw_deviations, operation = methods[method]
    with numerical_context():
        plan = build_plan(result, cluster, operation, f"The {method} bootstrap")
        if method == "pairs":
            plan = group_short_panel(plan)
            if not result.method.is_least_squares:
                draw_deviations = partial(draw_refit_deviations, result.method)
        deviations, notes = draw_deviations(plan, draw_count, seed)
        # Residual draws pool the errors, so they also estimate the variance of a single observation.
        sandwich = None if method == "residual" else _compute_sandwich(result, plan)
    if plan.grouping is not None and plan.unit_count < MIN_CLUSTER_COUNT:
        cause = f"There are only {plan.describe_units()}, so the standard errors may be too small."
        notes += (Message(cause, t"Compare {Call(result.method.few_cluster_method)}."),)
    if method != "pairs" and plan.grouping is None and (mean_leverage := len(result.terms) / result.n) > 0.1:
        cause = (
            f"With {len(result.terms):,} terms and {result.n:,} observations the residuals understate the error "
            f"variance, so these standard errors are about {1 - (1 - mean_leverage) ** 0.5:.0%} too small."
        )
        notes += (Message(cause, t"Use {Argument('method', 'pairs')}, or absorb any large factor."),)
    deviations.flags.writeable = False
    return Bootstrap(
        result=result,
        deviations=deviations,
        df=plan.df,
        cluster=plan.cluster_name,
        resampling_notes=(*plan.notes, *notes),
        sandwich=sandwich,
        method=method,
        seed=seed,
        plan=plan,
    )


def _compute_sandwich(result: FitResult, plan: ResamplingPlan) -> Covariance:
    """Return a robust covariance whose independent units are those of `plan`."""
    clusters = plan.specification.clusters
    if not result.covariance.is_classical and result.covariance.specification.clusters == clusters:
        return result.covariance
    return compute_covariance(plan.solution, CovarianceSpecification("cr1" if clusters else "hc1", clusters))


def _compute_unit_scores(
    plan: ResamplingPlan, operation_name: str, *, expand_counts: bool
) -> tuple[Floats, Floats | float, tuple[str, ...]]:
    """Return the (k, units) scores Q'We, the number of observations that share each score, and any notes."""
    combinations = samples.build_fit_combinations(plan.solution)
    if plan.grouping is not None:
        return samples.sum_by_cluster(plan, combinations, _compute_scores, combinations.shape[1] - 1), 1.0, ()
    sample = samples.materialize_sample(plan, combinations, operation_name)
    sample = sample.expand_counts(operation_name) if expand_counts else sample
    return _compute_scores(sample.columns), 1.0 if sample.counts is None else sample.counts, sample.notes


def _compute_scores(columns: Floats) -> Floats:
    return columns[:-1] * columns[-1]


def _compute_residual_inflation(plan: ResamplingPlan) -> float:
    """Return the factor that restores the variance lost to absorbed effects: half of it in a two-period panel."""
    if plan.solution.effect_solver is None:
        return 1.0
    return ((plan.solution.sample.n - len(plan.solution.coef) - 1) / plan.df_resid) ** 0.5


def _draw_wild_deviations(plan: ResamplingPlan, draw_count: int, seed: int) -> tuple[Floats, tuple[str, ...]]:
    scores, _, notes = _compute_unit_scores(plan, "The wild bootstrap", expand_counts=True)
    distribution = random_draws.choose_wild_distribution(plan.unit_count)
    transform = plan.solution.r_inverse * _compute_residual_inflation(plan)

    def compute_batch(rng: Generator, batch: range, _: random_draws.ProgressCallback) -> Floats:
        weights = random_draws.draw_wild_weights(rng, len(batch), plan.unit_count, distribution)
        return random_draws.compute_weighted_sums(weights, lambda tile: scores[:, tile]) @ transform.T

    batch_size = random_draws.choose_batch_size(plan.unit_count)
    return random_draws.run_batches(compute_batch, draw_count, batch_size, seed, "Bootstrap"), notes


def _draw_residual_deviations(plan: ResamplingPlan, draw_count: int, seed: int) -> tuple[Floats, tuple[str, ...]]:
    operation_name = "The residual bootstrap"
    if plan.specification.kind != "iid":
        raise EstimationError(
            f"{operation_name} assumes independent and identically distributed errors, "
            f"which {plan.specification.kind!r} standard errors do not.",
            t"Use {Argument('method', 'wild')} or {Argument('method', 'pairs')}.",
        )
    combinations = samples.build_fit_combinations(plan.solution)
    sample = samples.materialize_sample(plan, combinations, operation_name).expand_counts(operation_name)
    q, residuals = sample.columns[:-1], sample.columns[-1] - sample.columns[-1].mean()
    transform, sizes = plan.solution.r_inverse * _compute_residual_inflation(plan), np.array([plan.unit_count])

    def compute_batch(rng: Generator, batch: range, _: random_draws.ProgressCallback) -> Floats:
        resampled = shuffles.resample_values(rng, len(batch), residuals, sizes, replace=True)
        return compute_inner_products(resampled, q) @ transform.T

    batch_size = shuffles.choose_batch_size(plan.unit_count)
    return random_draws.run_batches(compute_batch, draw_count, batch_size, seed, "Bootstrap"), sample.notes
