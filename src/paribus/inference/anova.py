"""Analysis of variance: of one fit's terms, or of a sequence of nested fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import polars as pl

from paribus.arrays import Floats
from paribus.errors import EstimationError, FormulaError
from paribus.formatting import numbers
from paribus.formatting.document import Document, Printable, TextTable
from paribus.inference.nesting import find_nesting_restrictions
from paribus.inference.term_tests import iter_hierarchical_tests, iter_marginal_tests, iter_sequential_tests
from paribus.messages import Argument, Call, Message
from paribus.models.estimator import Operation
from paribus.models.fitting import with_covariance
from paribus.models.many.collection import FitCollection
from paribus.models.restrictions import Restrictions
from paribus.models.result import FitResult, check_has_rows
from paribus.models.wald import Test
from paribus.runtime.threads import numerical_context
lazy from paribus.inference import deviance

_TYPES = {
    1: (iter_sequential_tests, "each term after those above it"),
    2: (iter_hierarchical_tests, "each term after all that do not contain it"),
    3: (iter_marginal_tests, "each term after all others, with sum-to-zero contrasts"),
}
_SCHEMA = {"source": pl.String, "df_resid": pl.Float64, "rss": pl.Float64, "df": pl.Int64}
_SCHEMA |= dict.fromkeys(["sum_sq", "statistic", "p_value"], pl.Float64)


class AnovaRow(NamedTuple):
    """One row of an ANOVA table."""

    source: str
    df_resid: float
    rss: float
    df: int | None = None
    sum_sq: float | None = None
    test: Test | None = None


@dataclass(frozen=True, repr=False)
class Anova(Printable):
    """An analysis of variance table, as returned by `anova`.

    Attributes
    ----------
    title : str
        The heading of the printed table.
    lines : tuple
        A row for each model, or for each term and the residuals. `tidy` gives them as a data frame.
    notes : tuple of str
        How the tests were computed, and why any is missing.
    compares_models : bool
        Whether the rows are models or terms.
    is_least_squares : bool
        False for a generalized linear model, whose `rss` is its deviance.

    Examples
    --------
    >>> table = pb.anova(pb.regress("wage ~ educ + exper", pb.example("wages")))
    >>> table.tidy()["source"].to_list()
    ['educ', 'exper', 'Residuals']
    """

    title: str
    lines: tuple[AnovaRow, ...]
    notes: tuple[str, ...]
    compares_models: bool
    is_least_squares: bool = True

    def tidy(self) -> pl.DataFrame:
        """Return the table as a data frame.

        Returns
        -------
        polars.DataFrame
            The columns `source`, `df_resid`, `rss`, `df`, `sum_sq`, `statistic` (F) and `p_value`, with null where one
            does not apply. A generalized linear model has `deviance` for `rss`, no `sum_sq`, and a chi-squared
            `statistic` unless it is clustered.
        """
        rows = [
            (*line[:5], *((_get_statistic(line.test), line.test.p_value) if line.test else (None, None)))
            for line in self.lines
        ]
        frame = pl.DataFrame([pl.Series(name, cells, kind) for (name, kind), cells in zip(_SCHEMA.items(), zip(*rows))])
        return frame if self.is_least_squares else frame.drop("sum_sq").rename({"rss": "deviance"})

    def build_document(self) -> Document:
        columns = {"model" if self.compares_models else "term": [line.source for line in self.lines]}
        if self.compares_models:
            columns["resid. df"] = [numbers.format_df(line.df_resid) for line in self.lines]
            columns["RSS" if self.is_least_squares else "deviance"] = [
                numbers.format_significant(line.rss, 5) for line in self.lines
            ]
        columns["df"] = ["" if line.df is None else f"{line.df:,}" for line in self.lines]
        columns["sum of squares"] = [numbers.format_significant(line.sum_sq, 5) for line in self.lines]
        tests = [line.test for line in self.lines]
        name = "chi-squared" if any(test and test.df_resid == math.inf for test in tests) else "F"
        columns[name] = [numbers.format_significant(_get_statistic(test), 5) if test else "" for test in tests]
        if name == "F" and any(test and test.df_resid != self.lines[-1].df_resid for test in tests):
            columns["F's resid. df"] = [numbers.format_df(test.df_resid) if test else "" for test in tests]
        columns["p"] = [numbers.format_p_value(test.p_value) if test else "" for test in tests]
        nonempty = {title: cells for title, cells in columns.items() if any(cells)}
        return Document(self.title, [TextTable(list(nonempty), list(zip(*nonempty.values())))], self.notes)


def _get_statistic(test: Test) -> float:
    return test.statistic * (test.df if test.df_resid == math.inf else 1)


def anova(fit: FitResult | FitCollection[Any], *larger: FitResult | FitCollection[Any], type: int = 1) -> Anova:
    """Run F tests of the terms of one fit, or of each step in a sequence of nested fits.

    Several fits are sorted by size, and each step is tested against the residual variance of the largest. If the
    largest has a robust covariance, each step is a Wald test on its larger fit, under that kind of covariance.

    A generalized linear model has likelihood-ratio tests under the "iid" covariance. Its tests are Wald tests under any
    other, after a bias correction, and for type 3.

    Parameters
    ----------
    fit, *larger : Fit or Fits
        One fit, or several nested fits on the same observations.
    type : {1, 2, 3}, default 1
        For one fit, the type of the sums of squares. Type 1 tests each term after those before it, type 2 after all
        that do not contain it, and type 3 after all others, with sum-to-zero contrasts.

    Returns
    -------
    Anova
        The table.

    Examples
    --------
    >>> arrests = pb.example("usarrests")
    >>> table = pb.anova(pb.regress("Murder ~ 1", arrests), pb.regress("Murder ~ Assault + UrbanPop + Rape", arrests))
    >>> round(table.tidy()["statistic"][1], 3)
    31.424
    """
    fits = [result for item in (fit, *larger) for result in (item if isinstance(item, FitCollection) else [item])]
    if not fits:
        raise FormulaError("There are no fits to test.", "Give at least one.")
    check_has_rows(t"{Call('anova')}", *fits)
    if other := [argument for argument in fits if not isinstance(argument, FitResult)]:
        raise FormulaError(
            t"{Call('anova')} takes fits, not a {other[0].__class__.__name__}.",
            "Write anova(small, large) or anova(fit, type=2).",
        )
    if type not in list(_TYPES):
        raise FormulaError(f"There is no ANOVA of type {type!r}.", t"Give {Argument('type', 1)}, 2 or 3.")
    subgroups = (result.solution.sample.specification.subgroup for result in fits)
    if len(levels := list(dict.fromkeys(subgroup.label for subgroup in subgroups if subgroup))) > 1:
        raise EstimationError(
            f"The models are fitted on different subgroups, {levels[0]} and {levels[1]}, so they are not nested.",
            t"Compare their coefficients with {Call('test')}, as in 'm1.x = m2.x'.",
        )
    if len(fits) > 1 and type != 1:
        raise FormulaError(t"{Argument('type')} is for the terms of one fit.", "Give one fit, or leave it out.")
    with numerical_context():
        return _compare_models(fits) if len(fits) > 1 else _test_terms(fits[0], type)


def _test_terms(fit: FitResult, anova_type: int) -> Anova:
    solution, (term_tests, description) = fit.solution, _TYPES[anova_type]
    if not fit.method.is_least_squares:
        return _test_glm_terms(fit, anova_type)
    # In 2SLS the regressors are projected, so their sums of squares do not add up to the total.
    has_sum_sq = solution.has_leverage
    lines, notes = [], _get_covariance_notes(fit)
    for term, contrasts, tested in term_tests(fit):
        if not len(contrasts):
            notes.append(f"{term.label} has no test: the other terms or the fixed effects already span it.")
            lines += [AnovaRow(term.label, fit.df_resid, fit.rss, 0)] if anova_type > 1 else []
            continue
        if anova_type == 3 and len(contrasts) < term.width:
            notes.append(f"Omitted columns leave {len(contrasts)} of the {term.width} contrasts of {term.label}.")
        test, discrepancies = _run_wald_test(fit, tested, term.label), contrasts @ solution.orthonormal_coef
        sum_sq = float(discrepancies @ discrepancies) if has_sum_sq else None
        lines.append(AnovaRow(term.label, test.df_resid, fit.rss, len(contrasts), sum_sq, test))
        notes += test.notes
    lines.append(AnovaRow("Residuals", fit.df_resid, fit.rss, fit.df_resid, fit.rss if has_sum_sq else None))
    if effects := solution.design.formula.effects:
        notes.append(f"Every test controls for the fixed effects of {' and '.join(effect.name for effect in effects)}.")
    title = f"ANOVA of {fit.outcome}, type {anova_type}: {description}"
    return Anova(title, tuple(lines), tuple(dict.fromkeys(notes)), False)


def _test_glm_terms(fit: FitResult, anova_type: int) -> Anova:
    term_tests, description = _TYPES[anova_type]
    if is_likelihood_ratio := deviance.has_likelihood_ratio(fit) and anova_type < 3:
        tests = list(deviance.iter_term_tests(fit, anova_type))
    else:
        tests = [(term, _run_wald_test(fit, c, term.label) if len(c) else None) for term, _, c in term_tests(fit)]
    residual_deviance = fit.method.get_likelihood().deviance
    lines = [AnovaRow(term.label, fit.df_resid, residual_deviance, t.df if t else 0, None, t) for term, t in tests]
    notes = [_describe_glm_tests(fit, is_likelihood_ratio), *(note for _, t in tests if t for note in t.notes)]
    title = f"Analysis of deviance of {fit.outcome}, type {anova_type}: {description}"
    return Anova(title, tuple(lines), tuple(dict.fromkeys(notes)), False, False)


def _describe_glm_tests(fit: FitResult, is_likelihood_ratio: bool) -> str:
    wald = f"These are Wald tests. Standard errors are {fit.covariance.label}."
    return "These are likelihood-ratio tests." if is_likelihood_ratio else wald


def _compare_glms(fits: Sequence[FitResult]) -> Anova:
    largest = fits[-1]
    is_likelihood_ratio = deviance.has_likelihood_ratio(largest)
    tests: list[Test | None] = [None]
    for restricted, unrestricted in pairwise(fits):
        contrasts = deviance.find_glm_restrictions(restricted, unrestricted, with_contrasts=not is_likelihood_ratio)
        if restricted.solution.rank == unrestricted.solution.rank:
            tests.append(None)
        elif is_likelihood_ratio:
            tests.append(deviance.run_likelihood_ratio_test(restricted, unrestricted, largest))
        else:
            tests.append(_test_restrictions(restricted, unrestricted, largest, contrasts))
    lines = [
        AnovaRow(fit.formula, fit.df_resid, fit.method.get_likelihood().deviance, test.df if test else None, None, test)
        for fit, test in zip(fits, tests)
    ]
    notes = [_describe_glm_tests(largest, is_likelihood_ratio), *(note for t in tests if t for note in t.notes)]
    title = f"Analysis of deviance of {len(fits)} nested models"
    return Anova(title, tuple(lines), tuple(dict.fromkeys(notes)), True, False)


def _test_restrictions(restricted: FitResult, unrestricted: FitResult, largest: FitResult, contrasts: Floats) -> Test:
    """Run a Wald test on `unrestricted`, under the kind of covariance that `largest` has."""
    if restricted.solution.design.formula.offset != unrestricted.solution.design.formula.offset:
        raise EstimationError(
            f"{restricted.formula!r} and {unrestricted.formula!r} have different offsets, so a Wald test that "
            "coefficients are zero does not compare them.",
            t"State the restriction with {Call('test')}, or fit the larger model with {Argument('vcov', 'iid')}.",
        )
    current, specification = unrestricted.covariance.specification, largest.covariance.specification
    if current != specification or current.effective_df != specification.effective_df:
        unrestricted = with_covariance(unrestricted, specification.vcov_argument, specification.cluster_names or None)
    _check_has_coefficients(restricted, unrestricted, len(contrasts))
    return _run_wald_test(unrestricted, contrasts, unrestricted.formula)


def _compare_models(fits: Sequence[FitResult]) -> Anova:
    fits = sorted(fits, key=lambda fit: fit.solution.rank)
    if not all(fit.method.is_least_squares for fit in fits):
        return _compare_glms(fits)
    _check_comparable(fits)
    largest = fits[-1]
    robust = not largest.covariance.is_classical
    lines, notes = [AnovaRow(fits[0].formula, fits[0].df_resid, fits[0].rss)], _get_covariance_notes(largest)
    for restricted, unrestricted in pairwise(fits):
        contrasts = find_nesting_restrictions(restricted.solution, unrestricted.solution, with_contrasts=robust)
        df, sum_sq = unrestricted.solution.rank - restricted.solution.rank, max(restricted.rss - unrestricted.rss, 0.0)
        if not df:
            notes.append(f"{unrestricted.formula} is the same model as {restricted.formula}, so there is no test.")
            lines.append(AnovaRow(unrestricted.formula, unrestricted.df_resid, unrestricted.rss, 0, 0.0))
            continue
        if robust:
            test = _test_restrictions(restricted, unrestricted, largest, contrasts)
        else:  # The classical test needs only the sum of squares, so fixed effects need no contrasts.
            test = _run_classical_test(largest, sum_sq, df)
        lines.append(AnovaRow(unrestricted.formula, unrestricted.df_resid, unrestricted.rss, df, sum_sq, test))
        notes += test.notes
    return Anova(f"ANOVA of {len(fits)} nested models", tuple(lines), tuple(dict.fromkeys(notes)), True)


def _check_comparable(fits: Sequence[FitResult]) -> None:
    for fit in fits:
        fit.method.require(Operation.SUMS_OF_SQUARES, "An ANOVA of several models")
    if len(nouns := sorted({f"{fit.method.observation_noun}s" for fit in fits})) > 1:
        raise EstimationError(
            f"One model is fitted to {nouns[0]} and another to {nouns[1]}.", "Fit both with the same estimator."
        )


def _check_has_coefficients(restricted: FitResult, unrestricted: FitResult, contrast_count: int) -> None:
    if contrast_count != unrestricted.solution.rank - restricted.solution.rank:
        raise EstimationError(
            f"{unrestricted.formula!r} absorbs fixed effects that {restricted.formula!r} lacks, and they have no "
            f"{unrestricted.covariance.label} covariance to be tested by.",
            t"Make them terms with factor(), or fit the larger model with {Argument('vcov', 'iid')}.",
        )


def _run_classical_test(fit: FitResult, sum_sq: float, df: int) -> Test:
    if not fit.covariance.error_variance > 0:
        note = "The largest model fits exactly, so there is no error variance to test by."
        return Test(math.nan, df, fit.df_resid, (), (note,))
    return Test(sum_sq / df / fit.covariance.error_variance, df, fit.df_resid)


def _run_wald_test(fit: FitResult, contrasts: Floats, label: str) -> Test:
    try:
        return Restrictions(contrasts, contrasts @ fit.solution.orthonormal_coef).test(fit.covariance)
    except EstimationError as error:
        note = Message(f"There is no F statistic for {label}.", error.message)
        return Test(math.nan, len(contrasts), fit.covariance.df, (), (note,))


def _get_covariance_notes(fit: FitResult) -> list[str]:
    covariance = fit.covariance
    if covariance.is_classical:
        return []
    note = f"Each F is a Wald test, not a ratio of sums of squares. Standard errors are {covariance.label}."
    return [note, *covariance.notes]
