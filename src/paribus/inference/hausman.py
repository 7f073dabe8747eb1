"""Hausman's test of random effects against the within estimator."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import chdtrc

from paribus.arrays import Floats
from paribus.covariance.covariance import compute_quadratic_form
from paribus.covariance.dispatch import compute_covariance
from paribus.covariance.score_model import ResidualBlock
from paribus.covariance.specification import CovarianceSpecification
from paribus.design.matrix.terms import TermColumns
from paribus.errors import EstimationError
from paribus.formatting.document import DefinitionList, Document, Printable, TextTable
from paribus.formatting.numbers import format_p_relation, format_significant
from paribus.inference.samples import check_same_size
from paribus.messages import Argument, Call
from paribus.models.estimator import Operation
from paribus.models.fitting import attach_covariance_columns
from paribus.models.least_squares import factorize_design, solve_least_squares
from paribus.models.panel.random_effects import VarianceComponents, get_variance_components
from paribus.models.restrictions import Restrictions
from paribus.models.result import FitResult, check_has_rows
from paribus.models.wald import Test
from paribus.numerics.accumulator import Accumulator
from paribus.runtime.threads import numerical_context

_MIN_CR1_CLUSTER_COUNT = 200


@dataclass(frozen=True, repr=False)
class Hausman(Printable):
    """The result of Hausman's test, as returned by `hausman`.

    Attributes
    ----------
    statistic : float
        The chi-squared statistic.
    df : int
        Its degrees of freedom.
    method : {"classic", "Mundlak"}
        The form of the test.
    group : str
        The group variable.
    slopes : tuple of (str, float, float)
        Each shared term, with its within and its random effects estimate.
    f : Test or None
        Mundlak's form as an F test.
    notes : tuple of str
        Why Mundlak's form was used.
    robust : bool
        Whether the covariance is robust.

    Examples
    --------
    >>> data = pb.example("grunfeld")
    >>> test = pb.hausman(pb.regress("inv ~ value | firm", data), pb.random_effects("inv ~ value", data, group="firm"))
    >>> test.tidy().columns
    ['method', 'statistic', 'df', 'p_value']
    """

    statistic: float
    df: int
    method: str
    group: str
    slopes: tuple[tuple[str, float, float], ...]
    f: Test | None = None
    notes: tuple[str, ...] = ()
    robust: bool = False

    @property
    def p_value(self) -> float:
        """The p-value: that of `f` under a robust covariance, and otherwise that of `statistic`."""
        return self.f.p_value if self.f is not None and self.robust else float(chdtrc(self.df, self.statistic))

    def tidy(self) -> pl.DataFrame:
        """Return the test as a data frame.

        Returns
        -------
        polars.DataFrame
            One row, with the columns `method`, `statistic`, `df` and `p_value`.
        """
        return pl.DataFrame([{name: getattr(self, name) for name in ("method", "statistic", "df", "p_value")}])

    def build_document(self) -> Document:
        rows = [
            (term, *map(format_significant, (within, random, within - random))) for term, within, random in self.slopes
        ]
        chi_squared = f"chi² = {format_significant(self.statistic)} on {self.df:,} df"
        facts = [
            ("Null hypothesis", f"The effects of {self.group} are uncorrelated with the terms"),
            ("Test", chi_squared if self.robust else f"{chi_squared}, {format_p_relation(self.p_value)}"),
        ]
        if self.f is not None:
            facts.append(("As an F test", self.f.phrase))
        if self.p_value >= 0.05:
            conclusion = "Not rejected at 5%. That is no proof of random effects: the test may have little power."
        elif self.f is not None and self.f.p_value >= 0.05:
            conclusion = (
                "Rejected at 5% by chi², but not by F, which allows for the small sample. The evidence is weak."
            )
        else:
            conclusion = "Rejected at 5%: the difference is statistically significant. Prefer the within fit."
        title = "Hausman test" + (", in Mundlak's regression form" if self.method == "Mundlak" else "")
        table = TextTable(("Term", "Within", "Random effects", "Difference"), rows)
        return Document(title, [table, DefinitionList(facts), conclusion], self.notes)


def hausman(within: FitResult, random: FitResult) -> Hausman:
    """Test whether the group effects are uncorrelated with the predictors, as random effects assume.

    If either fit has a robust covariance, or the difference of their covariances is not positive definite, the test
    takes Mundlak's regression form. The result states this in `method` and `notes`.

    Parameters
    ----------
    within : Fit
        A fit from `regress` that absorbs the group.
    random : Fit
        The same model on the same observations, from `random_effects`.

    Returns
    -------
    Hausman
        The test.

    Examples
    --------
    >>> data = pb.example("grunfeld")
    >>> within = pb.regress("inv ~ value + capital | firm", data)
    >>> pb.hausman(within, pb.random_effects("inv ~ value + capital", data, group="firm")).df
    2
    """
    check_has_rows(t"{Call('hausman')}", within, random)
    if invalid := [fit for fit in (within, random) if not isinstance(fit, FitResult)]:
        raise EstimationError(
            t"{Call('hausman')} compares a within fit with a random effects fit, not a {type(invalid[0]).__name__}.",
            "Give regress('y ~ x | id', data) and random_effects('y ~ x', data, group='id').",
        )
    if within.method.dependent_groups is not None:
        within, random = random, within
    components = _check_comparable(within, random)
    design, decomposition = random.solution.design, components.within
    within_terms = {frozenset(term) for term in within.solution.design.formula.terms}
    terms = [term for term in design.exogenous if frozenset(term.term) in within_terms]
    estimated = random.solution.column_indices
    candidates = np.intersect1d(decomposition.independent_columns, estimated)
    candidates = np.intersect1d(candidates, design.get_column_indices(terms)).astype(np.int64)
    shared = np.setdiff1d(candidates, _find_omitted_columns(within, terms))
    if not len(shared):
        raise _make_no_shared_terms_error(components)

    with numerical_context():
        # The random effects fit's own within regression has the same coding, even if singletons changed a scale().
        within_factor = decomposition.to_original_columns(decomposition.basis)[shared]
        indices = [estimated.tolist().index(column) for column in shared]
        fixed, pooled = within_factor @ decomposition.coordinates[:, 0], random.solution.coef[indices]
        slopes = tuple(zip([design.names[column] for column in shared], fixed.tolist(), pooled.tolist()))
        name = components.panel.grouping.name
        robust = [fit.covariance.specification for fit in (random, within) if not fit.covariance.is_classical]
        if robust:
            reason = "The classic test needs classical standard errors"
        elif _has_aliased_slopes(components, random, candidates):
            reason = "Collinearity within groups makes the two fits estimate different slopes"
        else:
            random_factor = random.solution.r_inverse[indices] * random.root_mse
            scaled_factor = within_factor * components.error_variance**0.5
            statistic = _compute_classic_statistic(fixed - pooled, scaled_factor, random_factor)
            if statistic is not None:
                return Hausman(statistic, len(shared), "classic", name, slopes)
            reason = "The difference of the two covariances is not positive definite"
        specification = max(robust, key=lambda item: bool(item.clusters), default=random.covariance.specification)
        statistic, f, label = _run_mundlak_test(components, random, terms, specification)
    note = (
        f"{reason}, so this is Mundlak's form: a Wald test of the terms' group means, added to the random effects "
        f"regression. Its standard errors are {label}."
    )
    return Hausman(statistic, f.df, "Mundlak", name, slopes, f, (note,), bool(robust))


def _find_omitted_columns(within: FitResult, terms: list[TermColumns]) -> list[int]:
    """Return the indices of the columns of the random effects fit's `terms` that `within` omitted."""
    estimated = set(within.solution.column_indices.tolist())
    omitted = {
        key
        for term in within.solution.design.terms
        for column, key in zip(term.column_indices, term.get_column_keys())
        if column not in estimated
    }
    return [
        column for term in terms for column, key in zip(term.column_indices, term.get_column_keys()) if key in omitted
    ]


def _check_comparable(within: FitResult, random: FitResult) -> VarianceComponents:
    within.method.require(Operation.HAUSMAN_BASELINE, "Hausman's test")
    components = get_variance_components(random.method)
    solution, grouping = within.solution, components.panel.grouping
    if solution.sample.specification.weights:
        raise EstimationError("The within fit has weights, and random effects have none.", "Fit it again without them.")
    check_same_size(solution, random.solution, include_singletons=True)
    group_count = grouping.level_count - within.dropped.get("singleton", 0)
    if all(projection.grouping.level_count < group_count for projection in solution.design.projections):
        raise EstimationError(f"The within fit does not absorb {grouping.name!r}.", "Give both fits the same group.")
    # Random effects start from a within regression, so an equal RSS confirms the rows, groups and terms at once.
    residual_norm = (components.error_variance * components.within_df) ** 0.5
    tolerance = 1e-7 * residual_norm + solution.rounding_error_bound
    if within.df_resid != components.within_df or abs(within.rss**0.5 - residual_norm) > tolerance:
        raise EstimationError(
            f"The fits differ in their rows, outcome, groups or terms: {within.formula!r} is not the within form of "
            f"{random.formula!r}.",
            t"Give both the same terms that vary within {grouping.name!r}, writing other fixed effects as factor() in "
            t"the random effects fit. Use the same {Argument('where')}, with no values missing from only one of them.",
        )
    return components


def _make_no_shared_terms_error(components: VarianceComponents) -> EstimationError:
    return EstimationError(
        f"The fits share no term that varies both within and between groups of {components.panel.grouping.name!r}, "
        "so there is nothing to compare.",
        "Add such a term.",
    )


def _has_aliased_slopes(components: VarianceComponents, random: FitResult, shared: np.ndarray) -> bool:
    """Return whether a shared within slope includes that of a term which only random effects can estimate."""
    column_norms = components.panel.column_norms
    return any(
        (np.abs(relation[shared]) * column_norms[shared]).max() > 1e-7 * column_norms[column]
        for column, relation in components.within.aliased_columns.items()
        if column in random.solution.column_indices
    )


def _compute_classic_statistic(discrepancies: Floats, within_factor: Floats, random_factor: Floats) -> float | None:
    """Return d' (W W' - R R')⁻¹ d for factors W and R of the covariances, or None unless that is positive definite."""
    triangle = np.linalg.qr(within_factor.T).R.T
    relative = np.linalg.solve(triangle, random_factor)
    difference = np.eye(len(discrepancies)) - relative @ relative.T
    if np.linalg.eigvalsh(difference)[0] <= 1e-10:
        return None
    return compute_quadratic_form(difference, np.linalg.solve(triangle, discrepancies))


def _run_mundlak_test(
    components: VarianceComponents, random: FitResult, tested: list[TermColumns], specification: CovarianceSpecification
) -> tuple[float, Test, str]:
    """Add each column's deviation from its group mean to the random effects regression, and test those of `tested`.

    Return the chi-squared statistic, the F test, and the label of the covariance.
    """
    panel, design = components.panel, components.panel.design
    # The later of two collinear columns is omitted, so the tested columns come last.
    originals = [term for term in design.exogenous if term not in tested] + tested
    starts = design.width + np.cumsum([0, *(term.width for term in originals)])
    copied = design.get_column_indices(originals)
    augmented = replace(
        design,
        exogenous=(*design.exogenous, *(replace(term, start=int(start)) for term, start in zip(originals, starts))),
        names=(*design.names, *(f"{design.names[column]} within groups" for column in copied)),
        centers=np.concatenate([design.centers, design.centers[copied]]),
    )
    augmented = panel.subtract_from_design(
        np.hstack([components.theta[:, None] * panel.means, panel.means[:, copied]]), augmented
    )
    column_norms = np.concatenate([panel.column_norms, panel.column_norms[copied]])
    random.solution.reduce_blocks(_skip_block)  # Raises an error if the rows have changed.
    solution = solve_least_squares(factorize_design(panel.sample, augmented, column_norms))
    solution = attach_covariance_columns(solution, specification)
    covariance = compute_covariance(solution, specification)

    # The last orthonormal coordinates are what the last columns add.
    added = solution.column_indices >= starts[len(originals) - len(tested)]
    if not (df := int(added.sum())):
        raise _make_no_shared_terms_error(components)
    restrictions = Restrictions(np.eye(len(added))[added], solution.orthonormal_coef[added])
    statistic = df * restrictions.test(replace(covariance, small_sample=None)).statistic
    label = covariance.label
    if specification.effective_df and min(covariance.group_counts.values()) < _MIN_CR1_CLUSTER_COUNT:
        # Group means have high cluster leverage, so cr1 over-rejects unless clusters are many.
        covariance = compute_covariance(solution, CovarianceSpecification("cr2", specification.clusters))
        label += ", and cr2 in the F test"
    f_test = restrictions.test(covariance)
    if not covariance.is_classical and not specification.clusters:
        # The tested variation is between groups, however many observations or periods there are.
        f_test = replace(f_test, df_resid=min(f_test.df_resid, max(panel.grouping.level_count - 1 - df, 1)))
    return statistic, f_test, label


def _skip_block(block: ResidualBlock, sums: Accumulator) -> None:
    """Do nothing, in a pass that is made only for its consistency checks."""
