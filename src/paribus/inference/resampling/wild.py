"""The wild bootstrap test with the null imposed (Roodman, MacKinnon, Nielsen and Webb 2019).

Let x be the tested direction among the orthonormal regressors, and d the estimate minus its null value. The restricted
residuals are e + d x, so a draw's t statistic is (n0 + d n1) / sqrt(a + 2 d b + d² c). These five "t coefficients" give
the test of any null value, and so the confidence interval, with no further draws.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl
from numpy.random import Generator
lazy from plotly.graph_objects import Figure

from paribus.arrays import Floats, Mask
from paribus.covariance.dispatch import compute_covariance
from paribus.covariance.specification import Cluster, CovarianceSpecification
from paribus.errors import EstimationError, FormulaError
from paribus.formatting import numbers
from paribus.formatting.document import DefinitionList, Document, Printable
from paribus.inference.names import CoefficientResolver
from paribus.inference.resampling import random_draws, samples, shuffles
from paribus.inference.resampling.plan import ResamplingPlan, build_plan
from paribus.messages import Call
from paribus.models.coefficients import compute_critical_value
from paribus.models.estimator import Operation
from paribus.models.restrictions import build_restrictions
from paribus.models.result import FitResult
from paribus.numerics.factorization import split_range
from paribus.numerics.fixed_effects.dummies import MAX_DUMMIES, expand_dummies
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.numerics.scatter_gather import sum_block_by_level
from paribus.runtime.threads import map_parallel, numerical_context, raise_if_cancelled
lazy from paribus.formatting.figures.resampling import plot_null_distribution
lazy from paribus.formatting.figures.theme import set_title
lazy from paribus.inference.hypotheses import parse_restrictions

_OPERATION_NAME = "The wild bootstrap test"
# Up to this many units, the effect of each unit's weight on every score is tabulated once.
_MAX_TABULATED_UNITS = 1024
# The grid that brackets a confidence limit, in standard errors from the estimate.
_SEARCH_GRID = (0, 1, 2, 3, 4, 6, 10, 30, 100, 1e4, 1e6)

# Maps a batch of weights to its (draws, 5) t coefficients.
type BatchSolver = Callable[[random_draws.Tiles], Floats]


@dataclass(frozen=True, eq=False, repr=False)
class WildTest(Printable):
    """The result of `Fit.wild_bootstrap`.

    Attributes
    ----------
    hypothesis : str
        The null hypothesis.
    statistic : float
        The observed t statistic.
    estimate, std_error : float
        The tested linear combination, without the hypothesis's constant, and its standard error: CR1 with clusters
        and HC1 without.
    t_coefficients : ndarray of shape (5, draws)
        The coefficients that give each draw's t statistic as a function of the observed one.
    exact : bool
        Whether the draws enumerate every set of weights.
    weights, level, seed
        The arguments of the call, with the distribution and the seed that were used.

    Examples
    --------
    >>> fit = pb.regress("inv ~ value + capital", pb.example("grunfeld"), cluster="firm")
    >>> test = fit.wild_bootstrap("capital = 0", seed=1)
    >>> test.weights, test.conf_low < test.estimate < test.conf_high
    ('webb', True)
    """

    result: FitResult
    hypothesis: str
    statistic: float
    estimate: float
    std_error: float
    t_coefficients: Floats
    exact: bool
    weights: str
    plan: ResamplingPlan
    level: float
    seed: int
    resampling_notes: tuple[str, ...]

    @cached_property
    def p_value(self) -> float:
        """The two-sided bootstrap p-value."""
        return self._compute_p_value(_is_extreme(self.t_coefficients, self.statistic))

    @cached_property
    def conf_low(self) -> float:
        """The least null value that the test does not reject, which may be -inf."""
        return self.estimate - self._find_confidence_limit(1) * self.std_error

    @cached_property
    def conf_high(self) -> float:
        """The greatest null value that the test does not reject, which may be inf."""
        return self.estimate + self._find_confidence_limit(-1) * self.std_error

    @cached_property
    def draws(self) -> pl.DataFrame:
        """A row for each draw, with its statistic in column `t`."""
        (n0, n1, a, b, c), d = self.t_coefficients, self.statistic
        with np.errstate(all="ignore"):
            t = (n0 + d * n1) / np.sqrt(np.maximum(a + d * (2 * b + d * c), 0))
        return pl.DataFrame({"t": t}, nan_to_null=True)

    @property
    def notes(self) -> tuple[str, ...]:
        """Warnings, and facts that affect how to read the result."""
        if np.isfinite(self.conf_high - self.conf_low):
            return self.resampling_notes
        cause = f"The confidence interval is unbounded: even a distant null value has p over {1 - self.level:.3g}."
        return *self.resampling_notes, f"{cause} Try Webb weights, more draws or a lower confidence level."

    def tidy(self) -> pl.DataFrame:
        """Return one row, with the hypothesis, estimate, standard error, statistic, p-value and confidence limits."""
        names = ("hypothesis", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
        return pl.DataFrame([{name: getattr(self, name) for name in names}])

    def plot(self, *, title: str | None = None) -> Figure:
        """Plot the null distribution of the t statistic, with the observed value marked.

        Parameters
        ----------
        title : str, optional
            Replaces the default title.
        """
        note = f"Null: {self.hypothesis}. {self._format_result()}, from {len(self.draws):,} draws."
        default_title = self.build_document().title
        return set_title(
            plot_null_distribution(
                self.draws["t"].to_numpy(), self.statistic, "t", default_title, note, two_sided=True
            ),
            title,
        )

    def build_document(self) -> Document:
        """Return the content of the printed summary."""
        draws = f"{len(self.draws):,} sets of {self.weights.capitalize()} weights on {self.plan.describe_units()}"
        values = self.estimate, self.std_error, self.conf_low, self.conf_high
        estimate, std_error, low, high = map(numbers.format_significant, values)
        kind = "hc1" if self.plan.grouping is None else "cr1"
        facts = [
            ("Null hypothesis", self.hypothesis),
            ("Draws", f"all {draws}" if self.exact else f"{draws}, seed {self.seed}"),
            ("Estimate", f"{estimate}, with {kind} standard error {std_error}"),
            ("Result", self._format_result()),
            (f"{numbers.format_percent(self.level)} confidence interval", f"{low} to {high}"),
        ]
        name = "Wild" if self.result.method.is_least_squares else "Score wild"
        title = f"{name} bootstrap test of {self.result.formula}"
        return Document(title, [DefinitionList(facts)], self.notes)

    def _format_result(self) -> str:
        return f"t = {numbers.format_statistic(self.statistic)}, {numbers.format_p_relation(self.p_value)}"

    def _compute_p_value(self, is_extreme: Mask, additional_count: int = 0) -> float:
        extreme_count = additional_count + int(np.count_nonzero(is_extreme))
        return random_draws.compute_p_value(extreme_count, self.t_coefficients.shape[1], self.exact)

    def _find_confidence_limit(self, sign: int) -> float:
        """Return the distance to the farthest accepted null value, in standard errors. The p-value is not monotone."""
        alpha, undecided, decided_count = 1 - self.level + 1e-12, self.t_coefficients, 0

        def is_accepted(distance: float) -> bool:
            return self._compute_p_value(_is_extreme(undecided, sign * distance), decided_count) > alpha

        grid = sorted({*_SEARCH_GRID, min(max(sign * self.statistic, 0), _SEARCH_GRID[-1])})
        last = next((i for i in reversed(range(len(grid))) if is_accepted(grid[i])), 0)
        if last == len(grid) - 1:
            return np.inf
        inner, outer = grid[last : last + 2]
        while outer - inner > 1e-9 * max(outer, 1):
            if undecided is self.t_coefficients and outer - inner < 1e-2:  # Few draws change status in this bracket.
                at_inner, at_outer = _is_extreme(undecided, sign * inner), _is_extreme(undecided, sign * outer)
                decided_count = int(np.count_nonzero(at_inner & at_outer))
                undecided = undecided[:, at_inner != at_outer]
            midpoint = (inner + outer) / 2
            inner, outer = (midpoint, outer) if is_accepted(midpoint) else (inner, midpoint)
        return inner


def _is_extreme(t_coefficients: Floats, d: float) -> Mask:
    """Return whether each draw's |t| is at least |d|, the observed t statistic."""
    n0, n1, a, b, c = t_coefficients
    return (n0 + d * n1) ** 2 >= (d * (1 - random_draws.TIE_TOLERANCE)) ** 2 * (a + d * (2 * b + d * c))


def run_wild_bootstrap(
    result: FitResult,
    hypothesis: str,
    draws: int,
    weights: str | None,
    cluster: Cluster | None,
    level: float,
    seed: int | None,
) -> WildTest:
    draw_count, seed = random_draws.validate_draw_count(draws), random_draws.resolve_seed(seed)
    compute_critical_value(level, 1)  # Validates `level`.
    if weights is not None and not (isinstance(weights, str) and weights.lower() in random_draws.WILD_WEIGHTS):
        raise EstimationError(f"There are no wild weights {weights!r}.", "Choose 'rademacher' or 'webb'.")
    with numerical_context():
        plan = build_plan(result, cluster, Operation.FIXED_DESIGN_RESAMPLING, _OPERATION_NAME)
        matrix, values, labels = parse_restrictions(CoefficientResolver(result), [hypothesis])
        if (restriction_count := build_restrictions(result.solution, matrix, values).count) > 1:
            raise FormulaError(
                f"{_OPERATION_NAME} takes one restriction, and {hypothesis!r} makes {restriction_count}.",
                t"Test one, or test them jointly on the result of {Call('bootstrap')}.",
            )
        estimate, contrast = float(matrix[0] @ result.solution.coef), matrix[0] @ result.solution.r_inverse
        norm = float(np.linalg.norm(contrast))
        std_error = _compute_standard_error(result, plan, contrast / norm)
        distribution = random_draws.choose_wild_distribution(plan.unit_count) if weights is None else weights.lower()
        case_count = len(random_draws.WILD_WEIGHTS[distribution]) ** min(plan.unit_count, 64)
        exact, draw_count = case_count <= draw_count, min(case_count, draw_count)
        solve, batch_size, notes = _build_solver(plan, contrast / norm, distribution, draw_count)

        def compute_batch(rng: Generator, batch: range, _: random_draws.ProgressCallback) -> Floats:
            if exact:
                return solve(random_draws.enumerate_wild_weights(batch, plan.unit_count, distribution))
            return solve(random_draws.draw_wild_weights(rng, len(batch), plan.unit_count, distribution))

        unscaled = random_draws.run_batches(compute_batch, draw_count, batch_size, seed, "Wild bootstrap")
        # Unit weights reproduce the sample, whose `a` is the variance without the small-sample factor.
        ones = np.ones((1, plan.unit_count))
        observed = solve((tile, ones[:, tile]) for tile in split_range(plan.unit_count, random_draws.TILE_SIZE))
        t_coefficients = _standardize_coefficients(unscaled, std_error, observed[0, 2])
    return WildTest(
        result,
        labels[0],
        float((estimate - values[0]) / (std_error * norm)),
        estimate,
        std_error * norm,
        t_coefficients,
        exact,
        distribution,
        plan,
        level,
        seed,
        (*plan.notes, *notes),
    )


def _standardize_coefficients(unscaled: Floats, std_error: float, observed_variance: float) -> Floats:
    """Return (5, draws) t coefficients that include the small-sample factor, and take d in standard errors."""
    scaled = unscaled.T.copy()
    scaled *= np.array([1 / std_error, 1, *(std_error ** np.arange(3) / observed_variance)])[:, None]
    # Equal weights only rescale the sample. Rounding must not break that tie, however distant the null value.
    tied = np.flatnonzero(unscaled[:, 4] <= 1e-14 * unscaled[:, 1] ** 2)
    tied = tied[(np.abs(scaled[0, tied]) < 1e-7) & (np.abs(scaled[2, tied] - scaled[1, tied] ** 2) < 1e-7)]
    scaled[:, tied] = np.outer([0, 1, 0, 0, 0], scaled[1, tied])
    scaled[2, tied] = scaled[1, tied] ** 2
    return scaled


def _compute_standard_error(result: FitResult, plan: ResamplingPlan, contrast: Floats) -> float:
    specification = CovarianceSpecification("hc1" if plan.grouping is None else "cr1", plan.specification.clusters)
    covariance = result.covariance
    if covariance.specification != specification:
        covariance = compute_covariance(plan.solution, specification)
    std_error = float(covariance.compute_standard_errors(contrast[None])[0])
    if np.isnan(std_error):
        raise EstimationError(
            f"The restriction has no {specification.kind} standard error, as when it depends on one observation or "
            "cluster, so there is no t statistic to bootstrap.",
            "Test another term.",
        )
    return std_error


def _build_solver(
    plan: ResamplingPlan, contrast: Floats, distribution: str, draw_count: int
) -> tuple[BatchSolver, int, tuple[str, ...]]:
    """Return the fastest solver that applies, its batch size, and any notes."""
    batch_size = random_draws.choose_batch_size(plan.unit_count)
    if (scores := _compute_cluster_scores(plan, contrast)) is not None:
        return _build_score_solver(*scores, contrast, distribution), batch_size, ()
    sample = samples.materialize_sample(plan, samples.build_fit_combinations(plan.solution), _OPERATION_NAME)
    sample = sample.expand_counts(_OPERATION_NAME) if plan.grouping is None else sample
    q, residuals, x = sample.columns[:-1], sample.columns[-1], contrast @ sample.columns[:-1]
    dummies = expand_dummies(sample.effects, (), sample.sqrt_weights, MAX_DUMMIES) if plan.grouping is None else None
    if dummies is not None:
        q = np.vstack([q, dummies])
        return _build_score_solver(q * residuals, q * x, contrast, distribution), batch_size, sample.notes
    refit = partial(_refit_draws, sample, sample.build_effect_solver(), x)
    step = shuffles.choose_batch_size(sample.row_count)
    if plan.unit_count <= min(draw_count, _MAX_TABULATED_UNITS):
        identity, chunks = np.eye(plan.unit_count), split_range(plan.unit_count, step)
        table = np.concatenate(map_parallel(lambda chunk: refit(identity[chunk]), chunks), axis=1)
        return lambda tiles: _reduce_refits(next(tiles)[1] @ table), batch_size, sample.notes

    def solve(tiles: random_draws.Tiles) -> Floats:
        weights = np.hstack([values for _, values in tiles])
        return np.concatenate([_reduce_refits(refit(weights[chunk])) for chunk in split_range(len(weights), step)])

    return solve, step if plan.grouping is None else batch_size, sample.notes


def _compute_cluster_scores(plan: ResamplingPlan, contrast: Floats) -> tuple[Floats, Floats] | None:
    """Return each cluster's Q'e and Q'x, where Q includes the crossed effects, or None if those are too many."""
    if plan.grouping is None:
        return None
    k, operator = len(contrast), plan.solution.operator
    effect_sums = np.zeros((2, 0, plan.unit_count))
    if not all(plan.is_effect_nested):
        combinations = np.column_stack([operator.residual_combination, operator.basis @ contrast])
        if (summary := samples.summarize_crossed_effects(plan, combinations)) is None:
            return None
        dummies, columns, codes = summary
        effect_sums = np.stack([sum_block_by_level(codes, plan.unit_count, dummies * column) for column in columns])
    combinations = samples.build_fit_combinations(plan.solution)
    sums = samples.sum_by_cluster(plan, combinations, partial(_iter_scores, contrast), 2 * k)
    return np.vstack([sums[:k], effect_sums[0]]), np.vstack([sums[k:], effect_sums[1]])


def _iter_scores(contrast: Floats, columns: Floats) -> Iterator[Floats]:
    """Yield each orthonormal regressor times e, and then each times x."""
    q = columns[:-1]
    return (column * values for values in (columns[-1], contrast @ q) for column in q)


def _build_score_solver(e_scores: Floats, x_scores: Floats, contrast: Floats, distribution: str) -> BatchSolver:
    """Return a solver on each unit's Q'e and Q'x. Every sum is linear in the weights or in their squares."""
    contrast = np.concatenate([contrast, np.zeros(len(e_scores) - len(contrast))])
    xe, xx = contrast @ e_scores, contrast @ x_scores
    squares, gram = np.stack([xe**2, xe * xx, xx**2]), x_scores @ x_scores.T
    unweighted_squares = squares.sum(axis=1)

    def solve(tiles: random_draws.Tiles) -> Floats:
        sums, direct = np.zeros(()), unweighted_squares if distribution == "rademacher" else np.zeros(3)
        for tile, weights in tiles:
            raise_if_cancelled()
            x_tile = x_scores[:, tile]
            sums = sums + np.vstack([e_scores[:, tile], x_tile, x_tile * xe[tile], x_tile * xx[tile]]) @ weights.T
            if distribution != "rademacher":
                direct = direct + weights**2 @ squares[:, tile].T
        u0, u1, w0, w1 = sums.reshape(4, len(contrast), -1)
        h0, h1 = gram @ u0 - w0, gram @ u1 - w1
        indirect = [(u0 * (h0 - w0)).sum(0), (u1 * h0 - u0 * w1).sum(0), (u1 * (h1 - w1)).sum(0)]
        return np.column_stack([contrast @ u0, contrast @ u1, direct + np.column_stack(indirect)])

    return solve


def _refit_draws(
    sample: samples.MaterializedSample, effect_solver: FixedEffectSolver, x: Floats, weights: Floats
) -> Floats:
    """Regress e and x, each times the weights. Return (2, draws, 1 + units): the estimate, then the units' scores."""
    raise_if_cancelled()
    q, refits = sample.columns[:-1], []
    multipliers = weights if sample.codes is None else weights.take(sample.codes, axis=1)
    for column in (sample.columns[-1], x):
        outcomes = effect_solver.residualize_columns(multipliers * column)
        estimates = outcomes @ x
        outcomes -= outcomes @ q.T @ q
        outcomes *= x
        scores = outcomes if sample.codes is None else sum_block_by_level(sample.codes, weights.shape[1], outcomes)
        refits.append(np.column_stack([estimates, scores]))
    return np.stack(refits)


def _reduce_refits(refits: Floats) -> Floats:
    """Return the (draws, 5) t coefficients of the result of `_refit_draws`."""
    e_scores, x_scores = refits[:, :, 1:]
    products = np.vecdot(e_scores, e_scores), np.vecdot(e_scores, x_scores), np.vecdot(x_scores, x_scores)
    return np.column_stack([*refits[:, :, 0], *products])
