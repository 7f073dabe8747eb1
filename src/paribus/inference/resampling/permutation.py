"""Permutation tests on the residuals of the restricted model (Freedman and Lane 1983)."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import polars as pl
from numpy.random import Generator
lazy from plotly.graph_objects import Figure

from paribus.arrays import Codes, Floats, Integers
from paribus.covariance.leverage import build_leverage_function, compute_leverage_inflation
from paribus.covariance.leverage_adjustment import apply_leverage_adjustment, compute_batched_meats
from paribus.covariance.score_model import ResidualBlock
from paribus.covariance.specification import CovarianceSpecification
from paribus.design.sample.levels import Grouping
from paribus.design.sample.specification import resolve_keys
from paribus.errors import EstimationError, FormulaError
from paribus.formatting import numbers
from paribus.formatting.document import BulletList, DefinitionList, Document, Printable
from paribus.inference.names import CoefficientResolver
from paribus.inference.resampling import random_draws, shuffles
from paribus.inference.resampling.plan import ResamplingPlan, build_plan
from paribus.inference.resampling.samples import MaterializedSample, build_fit_combinations, materialize_sample
from paribus.messages import Argument, Call
from paribus.models.estimator import Operation
from paribus.models.fitting import attach_covariance_columns
from paribus.models.restrictions import Restrictions, build_restrictions, build_slope_restrictions
from paribus.models.result import FitResult
from paribus.numerics.batched_linalg import compute_pseudo_inverses
from paribus.numerics.factorization import is_nested
from paribus.numerics.fixed_effects.dummies import expand_dummies
from paribus.numerics.tiled_product import compute_inner_products
from paribus.runtime import limits
from paribus.runtime.threads import numerical_context
lazy from paribus.formatting.figures.resampling import plot_null_distribution
lazy from paribus.formatting.figures.theme import set_title
lazy from paribus.inference.hypotheses import parse_restrictions

_OPERATION_NAME = "The permutation test"
_STATISTIC_LABELS = frozendict(f="F", r2="R²", adj_r2="adjusted R²")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PermutationTest(Printable):
    """The result of `Fit.permutation_test`.

    Attributes
    ----------
    hypotheses : tuple of str
        The null hypothesis.
    statistic, p_value : float
        The observed F statistic, under the fit's covariance, and its permutation p-value.
    null_statistics : ndarray of shape (draws, 3)
        Each draw's F statistic, R-squared and adjusted R-squared.
    exact : bool
        Whether the draws enumerate every permutation.
    replace, within, seed
        The arguments of the call, with the seed that was used.
    notes : tuple of str
        Warnings, and facts that affect how to read the result.

    Examples
    --------
    >>> test = pb.regress("wage ~ educ", pb.example("wages")).permutation_test(draws=99, seed=1)
    >>> test.p_value, test.draws.columns
    (0.01, ['f', 'r2', 'adj_r2'])
    """

    result: FitResult
    hypotheses: tuple[str, ...]
    statistic: float
    p_value: float
    null_statistics: Floats
    exact: bool
    replace: bool
    within: str | None
    seed: int
    notes: tuple[str, ...]

    @cached_property
    def draws(self) -> pl.DataFrame:
        """A row for each draw, with columns `f`, `r2` and `adj_r2`."""
        return pl.DataFrame(dict(zip(_STATISTIC_LABELS, self.null_statistics.T)), nan_to_null=True)

    def tidy(self) -> pl.DataFrame:
        """Return one row, with columns `hypothesis`, `statistic`, `p_value` and `draws`."""
        values = {"statistic": self.statistic, "p_value": self.p_value, "draws": len(self.null_statistics)}
        return pl.DataFrame([{"hypothesis": ", ".join(self.hypotheses), **values}])

    def plot(self, statistic: str = "f", *, title: str | None = None) -> Figure:
        """Plot the null distribution of a statistic, with the observed value marked.

        Parameters
        ----------
        statistic : {"f", "r2", "adj_r2"}, default "f"
            The column of `draws` to plot.
        title : str, optional
            Replaces the default title.
        """
        if not isinstance(statistic, str) or statistic not in _STATISTIC_LABELS:
            raise FormulaError(f"The draws have no statistic {statistic!r}.", "Choose 'f', 'r2' or 'adj_r2'.")
        observed = self.statistic if statistic == "f" else getattr(self.result, statistic)
        note = f"Null: {', '.join(self.hypotheses)}. {self._format_result()}, from {self._describe_draws()}."
        values, default_title = self.draws[statistic].to_numpy(), self.build_document().title
        return set_title(
            plot_null_distribution(values, observed, _STATISTIC_LABELS[statistic], default_title, note), title
        )

    def build_document(self) -> Document:
        """Return the content of the printed summary."""
        facts = [
            ("Draws", self._describe_draws() + ("" if self.exact else f", seed {self.seed}")),
            ("Standard errors", self.result.covariance.label),
            ("Result", self._format_result()),
        ]
        null = BulletList("Null hypothesis", self.hypotheses)
        title = f"Permutation test of {self.result.formula}"
        return Document(title, (null, DefinitionList(facts)), self.notes)

    def _format_result(self) -> str:
        return f"F = {numbers.format_significant(self.statistic)}, {numbers.format_p_relation(self.p_value)}"

    def _describe_draws(self) -> str:
        noun = "draws with replacement" if self.replace else "permutations"
        groups = f" within {self.within}" if self.within else ""
        return f"{'all ' * self.exact}{len(self.null_statistics):,} {noun}{groups}"


class _RestrictedModel:
    """The fit under the null hypothesis. A draw's outcome is its fitted values plus resampled residuals."""

    def __init__(
        self, result: FitResult, plan: ResamplingPlan, sample: MaterializedSample, restrictions: Restrictions
    ) -> None:
        covariance, contrasts, has_constant = result.covariance, restrictions.contrasts, result.solution.has_constant
        self.result, self.contrasts, self.q = result, contrasts, sample.columns[:-1]
        self.effect_solver = sample.build_effect_solver() if sample.effects else None
        self.residuals = sample.columns[-1] + restrictions.discrepancies @ contrasts @ self.q
        self.constant = sample.sqrt_weights / np.linalg.norm(sample.sqrt_weights) * has_constant
        outcome = sample.extra_arrays[0]
        fitted = (outcome - outcome[0] * has_constant) * sample.sqrt_weights - self.residuals
        self.fitted = fitted - self.constant * (self.constant @ fitted)
        self.explained_ss = self.fitted @ self.fitted
        if not covariance.is_classical:
            columns = _adjust_for_leverage(plan, sample, contrasts @ self.q)
            self.compute_meats = partial(
                compute_batched_meats, columns, codes=sample.codes, cluster_count=plan.unit_count
            )
            # The small-sample factor is the same in every draw, so it is recovered from the observed sample.
            observed_meat = self.compute_meats(sample.columns[-1:].copy())[0]
            self.meat_factor = (contrasts @ covariance.orthonormal_matrix @ contrasts.T).trace() / observed_meat.trace()
            if covariance.small_sample is not None:
                self.meat_factor /= covariance.small_sample.compute_joint_correction(contrasts)[0]

    def compute_statistics(self, residuals: Floats) -> Floats:
        """Return each draw's F, R² and adjusted R². The (draws, n) `residuals` are overwritten."""
        result, m = self.result, len(self.contrasts)
        squared_norms = np.vecdot(residuals, residuals)
        tss = self.explained_ss + 2 * (residuals @ self.fitted) + squared_norms - (residuals @ self.constant) ** 2
        tolerance = 1e-13 * squared_norms
        if self.effect_solver is not None:
            squared_norms = np.vecdot(self.effect_solver.residualize_columns(residuals), residuals)
        coef = compute_inner_products(residuals, self.q)
        discrepancies, rss = coef @ self.contrasts.T, squared_norms - np.einsum("bk,bk->b", coef, coef)
        hypothesis_ss = np.einsum("bm,bm->b", discrepancies, discrepancies)
        if (is_inaccurate := rss < 1e-4 * squared_norms).any():  # Cancellation has lost digits that ties depend on.
            refit_residuals = residuals[is_inaccurate] - coef[is_inaccurate] @ self.q
            rss[is_inaccurate] = np.vecdot(refit_residuals, refit_residuals)
        rss[rss <= 1e-13 * tolerance] = 0
        if result.covariance.is_classical:
            f = hypothesis_ss / m / (rss / result.df_resid)
        else:
            residuals -= coef @ self.q
            meats = self.compute_meats(residuals) * self.meat_factor
            scale = np.einsum("bii->b", meats) / m + 1e-300
            inverses, singular, _ = compute_pseudo_inverses(meats / scale[:, None, None])
            f = np.einsum("bi,bij,bj->b", discrepancies, inverses, discrepancies) / scale / m
            f[singular] = np.nan
        f[rss == 0] = np.where(hypothesis_ss > tolerance, np.inf, np.nan)[rss == 0]
        unexplained = rss / np.where(tss > tolerance, tss, np.nan)
        total_df = result.n - result.solution.has_constant
        return np.column_stack([f, 1 - unexplained, 1 - unexplained * total_df / result.df_resid])


def _adjust_for_leverage(plan: ResamplingPlan, sample: MaterializedSample, columns: Floats) -> Floats:
    """Apply the covariance's adjustment once to the tested `columns`, in place of every draw's residuals."""
    kind = plan.specification.kind
    power = 0.5 if kind in ("hc2", "cr2") else 1.0
    if kind in ("hc2", "hc3"):
        return columns * sample.extra_arrays[1] ** power
    if kind not in ("cr2", "cr3"):
        return columns
    # Weighted CR2 adjusts unweighted residuals, for which the nested effects matter too.
    is_oblique = kind == "cr2" and plan.solution.design.weighting.weights is not None
    crossed, nested = (list(sample.effects), []) if is_oblique else plan.split_effects(sample.effects)
    dummies = expand_dummies(crossed, nested, sample.sqrt_weights, limits.MAX_PERMUTATION_LEVELS)
    if dummies is None:
        raise EstimationError(
            f"The model absorbs too many levels to compute {kind!r} standard errors in every draw: "
            f"the limit is {limits.MAX_PERMUTATION_LEVELS:,}, and fewer on many observations.",
            t"Use {Argument('vcov', 'cr1')}, or {Call('wild_bootstrap')}.",
        )
    assert sample.codes is not None
    design = np.vstack([sample.columns[:-1], dummies])
    return apply_leverage_adjustment(columns, design, sample.codes, power, sample.sqrt_weights if is_oblique else None)


def run_permutation_test(
    result: FitResult,
    terms: str | Sequence[str] | None,
    draws: int,
    replace: bool,
    within: str | None,
    seed: int | None,
) -> PermutationTest:
    draw_count, seed = random_draws.validate_draw_count(draws), random_draws.resolve_seed(seed)
    if not isinstance(replace, bool | np.bool_):
        raise FormulaError(t"{Argument('replace', replace)} is not a boolean.", "Give True or False.")
    with numerical_context():
        plan, strata = _resolve_strata(build_plan(result, None, Operation.RESIDUAL_EXCHANGE, _OPERATION_NAME), within)
        if terms is None:
            restrictions = build_slope_restrictions(result.solution)
        else:
            restrictions = build_restrictions(
                result.solution, *parse_restrictions(CoefficientResolver(result), [terms])
            )
        if not (m := restrictions.count):
            raise EstimationError("The model has no slope to test.", "Add a term, or name the one to test.")
        statistic = restrictions.test(result.covariance).statistic
        sample, sizes = _materialize_by_stratum(plan, strata)
        model = _RestrictedModel(result, plan, sample, restrictions)
        residuals = model.residuals - model.residuals.mean() if replace else model.residuals
        permutation_count = None if replace else shuffles.count_permutations(sizes, draw_count)
        exact, draw_count = permutation_count is not None, permutation_count or draw_count

        def compute_batch(rng: Generator, batch: range, _: random_draws.ProgressCallback) -> Floats:
            if exact:
                return model.compute_statistics(shuffles.enumerate_permutations(batch, residuals, sizes))
            return model.compute_statistics(shuffles.resample_values(rng, len(batch), residuals, sizes, replace))

        threshold = min(statistic, model.compute_statistics(model.residuals[None].copy())[0, 0])
        batch_size = shuffles.choose_batch_size(sample.row_count)
        if not result.covariance.is_classical:
            batch_size = max(min(batch_size, 2**22 // (m * max(m, plan.unit_count if plan.cluster_name else 0))), 1)
        statistics = random_draws.run_batches(compute_batch, draw_count, batch_size, seed, "Permutation test")
    statistics.flags.writeable = False
    f, notes = statistics[:, 0], sample.notes
    if null_count := int(np.isnan(f).sum()):
        notes += (f"{null_count:,} draws have no F statistic. They are null, and the p-value leaves them out.",)
    if np.all(np.abs(f - statistic) <= 1e-8 * statistic):
        notes += ("No permutation changes F, so the test has no power. The terms may not vary within the groups.",)
    extreme_count = int(np.count_nonzero(f >= threshold * (1 - random_draws.TIE_TOLERANCE)))
    p_value = random_draws.compute_p_value(extreme_count, draw_count - null_count, exact)
    within = None if strata is None else strata.name
    return PermutationTest(
        result, restrictions.labels, statistic, p_value, statistics, exact, bool(replace), within, seed, notes
    )


def _resolve_strata(plan: ResamplingPlan, within: str | None) -> tuple[ResamplingPlan, Grouping | None]:
    """Return the plan on a sample that reads the `within` columns, and the groups within which residuals move."""
    strata, preserves_clusters = None, plan.grouping is None
    if within is not None:
        keys = resolve_keys("within", within, plan.solution.sample.source)
        key = tuple(dict.fromkeys(node for key in keys for node in key))
        if not key:
            raise FormulaError(t"{Argument('within')} names no column.", "Name the groups to permute within.")
        solution = attach_covariance_columns(plan.solution, CovarianceSpecification("cr1", (key,)))
        plan = dataclasses.replace(plan, solution=solution)
        cells = solution.sample.get_cell_table(key + (() if plan.grouping is None else plan.grouping.key))
        strata, factorization = cells.get_groups(key)
        preserves_clusters = plan.grouping is None or is_nested(factorization, cells.get_groups(plan.grouping.key)[1])
        if strata.level_count == solution.sample.n:
            raise EstimationError(
                f"Every observation is alone in its group of {strata.name!r}, so none can move.", "Use larger groups."
            )
    if not preserves_clusters:
        raise EstimationError(
            f"{_OPERATION_NAME} would move residuals between the clusters of {plan.cluster_name}.",
            t"Use {Call('wild_bootstrap')}, or permute within groups that are nested in the clusters, "
            t"as with {Argument('within', plan.specification.cluster_names[0])}.",
        )
    return plan, strata


def _materialize_by_stratum(plan: ResamplingPlan, strata: Grouping | None) -> tuple[MaterializedSample, Integers]:
    """Return the rows sorted by stratum, and the size of each stratum."""
    compute_leverage = build_leverage_function(plan.solution) if plan.specification.kind in ("hc2", "hc3") else None
    get_extra_arrays = partial(_get_extra_arrays, compute_leverage, strata)
    sample = materialize_sample(plan, build_fit_combinations(plan.solution), _OPERATION_NAME, get_extra_arrays)
    sample = sample.expand_counts(_OPERATION_NAME)
    if strata is None:
        return sample, np.array([sample.row_count])
    return sample.take(np.argsort(sample.extra_arrays[-1], kind="stable")), np.bincount(sample.extra_arrays[-1])


def _get_extra_arrays(
    compute_leverage: Callable[[ResidualBlock], Floats] | None, strata: Grouping | None, block: ResidualBlock
) -> tuple[Floats | Codes, ...]:
    """Return the outcome, then 1 / (1 - h) if there is a leverage function, then the codes of any strata."""
    inflation = [compute_leverage_inflation(compute_leverage(block))[0]] if compute_leverage else []
    return block.evaluate_outcome(), *inflation, *([block.get_codes(strata)] if strata else [])
