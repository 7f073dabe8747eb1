"""Regression diagnostics, and the recommended action for each finding."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl
from scipy.special import stdtrit

from paribus.covariance.score_model import ResidualBlock
from paribus.data.sources.source import check_loadable
from paribus.design.matrix.terms import TermColumns
from paribus.formatting.document import BulletList, DefinitionList, Document, Element, Printable, TextTable
from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_count, format_p_relation, format_significant
from paribus.formula.functions import BASIS_FUNCTIONS
from paribus.messages import Argument, Call, Message
from paribus.models.coefficients import TermMapping
from paribus.models.estimator import Operation
from paribus.models.panel.collapsed import GroupSample
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.models.wald import ChiSquaredTest, Test
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.fixed_effects.leverage import count_remaining_levels
from paribus.postestimation.diagnostics.collinearity import compute_vifs, get_source_columns
from paribus.postestimation.diagnostics.influence import (
    INFLUENCE_COLUMNS,
    Influence,
    InfluenceThresholds,
    add_influence,
    build_influence,
    compute_squared_residuals,
    find_influential_rows,
)
from paribus.postestimation.diagnostics.specification_tests import (
    BreuschPaganAccumulator,
    ResetAccumulator,
    build_breusch_pagan,
    build_reset,
)
from paribus.postestimation.explanation.comparisons import compute_prediction_degree
from paribus.postestimation.explanation.derived_columns import resolve_derived_columns
from paribus.postestimation.explanation.wording import format_number
from paribus.postestimation.prediction.augment import count_input_rows, identify_rows
from paribus.runtime.threads import numerical_context

HIGH_VIF = 10
# Above this many absorbed levels beside the largest effect's, leverage costs more than the fit, and is computed lazily.
MAX_EAGER_LEVELS = 1_000
_ALPHA = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Printable):
    """Checks of a fit's assumptions, as `Fit.diagnostics` returns them.

    Attributes
    ----------
    vif : mapping of str to float
        Variance inflation factors by term; for a term of several columns, the generalized factor.
    vif_df : mapping of str to int
        The number of columns of each term.
    breusch_pagan : ChiSquaredTest or None
        The test for heteroskedasticity, where it applies.
    reset : Test or None
        The test of functional form, where it applies.
    influential : polars.DataFrame or None
        The five observations with the largest Cook's distance.
    findings : tuple of str
        Each problem that was detected, with the recommended action.
    notes : tuple of str
        Which checks were skipped, and why.

    Examples
    --------
    >>> diagnostics = pb.regress("wage ~ educ + exper", pb.example("wages")).diagnostics()
    >>> round(diagnostics.vif["educ"], 2)
    1.1
    """

    result: FitResult
    vif: Mapping[str, float]
    vif_df: Mapping[str, int]
    breusch_pagan: ChiSquaredTest | None = None
    reset: Test | None = None
    influential: pl.DataFrame | None = None
    findings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    _first_row: int = 0

    @cached_property
    def influence(self) -> pl.DataFrame:
        """A frame of `leverage`, `student_residual` and `cooks_distance` by input row; null for a dropped row."""
        solution = self.result.solution
        self.result.method.require(Operation.RESIDUAL_DIAGNOSTICS, "Influence analysis")
        sample = solution.sample.input_sample
        if not sample.in_memory:
            check_loadable(24 * count_input_rows(sample), "The influence of each observation")
        with numerical_context():
            return pl.concat(identify_rows(sample, solution.iter_row_frames(build_influence(solution))))

    def tidy(self) -> pl.DataFrame:
        """Tabulate the variance inflation factors.

        Returns
        -------
        polars.DataFrame
            Columns `term`, `df`, `vif` and `se_ratio`, which is ``vif ** (1 / (2 * df))``.
        """
        schema = {"term": pl.String, "df": pl.Int64, "vif": pl.Float64}
        frame = pl.DataFrame([(term, self.vif_df[term], vif) for term, vif in self.vif.items()], schema, orient="row")
        return frame.with_columns(se_ratio=pl.col("vif") ** (0.5 / pl.col("df")))

    def build_document(self) -> Document:
        tests = []
        if test := self.breusch_pagan:
            statistic = f"chi-squared = {format_significant(test.statistic)} on {test.df:,} df"
            tests.append(("Heteroskedasticity (Breusch-Pagan)", f"{statistic}, {format_p_relation(test.p_value)}"))
        if self.reset:
            tests.append(("Functional form (RESET)", self.reset.phrase))
        vif_rows = [
            (term, f"{df:,}", format_number(vif), format_number(ratio)) for term, df, vif, ratio in self.tidy().rows()
        ]
        top = self.influential if self.influential is not None else pl.DataFrame({"row": []})
        rows = [(str(name), *map(format_number, measures)) for name, *measures in top.rows()]
        label = (
            f"most influential rows (from {self._first_row})"
            if top.columns[0] == "row"
            else f"most influential {top.columns[0]}"
        )
        elements: list[Element] = [
            BulletList("Findings", self.findings or ["None of the diagnostics that were run shows a problem."]),
            DefinitionList(tests),
            TextTable(("term", "columns", "VIF", "std. error ratio"), vif_rows),
            TextTable((label, "leverage", "studentized residual", "Cook's distance"), rows),
        ]
        return Document(f"Diagnostics: {self.result.formula}", elements, self.notes)


def compute_diagnostics(result: FitResult, first_row: int = 0) -> Diagnostics:
    """See `Fit.diagnostics`. `first_row` is the number of the first input row."""
    solution, method = result.solution, result.method
    with numerical_context():
        vifs = compute_vifs(solution)
        vif = TermMapping([term.label for term in vifs], np.array([vif for vif, _ in vifs.values()]))
        widths = {term.label: width for term, (_, width) in vifs.items()}
        findings, notes = tuple(_iter_multicollinearity_findings(solution, vifs)), tuple(_iter_vif_notes(result))
        diagnostics = Diagnostics(result, vif, widths, findings=findings, notes=notes, _first_row=first_row)
        if not method.supports(Operation.RESIDUAL_DIAGNOSTICS):
            reason, alternative = method.unsupported[Operation.RESIDUAL_DIAGNOSTICS]
            note = Message(t"There are no residual diagnostics: {reason}.", alternative)
            instrument_notes = method.get_notes() if method.first_stages else ()
            return replace(diagnostics, findings=(*instrument_notes, *findings), notes=(*notes, note))
        if not (solution.rss and solution.df_resid):
            return replace(diagnostics, notes=(*notes, "The fit is perfect, so there are no residuals to check."))
        return _add_residual_diagnostics(diagnostics)


def _add_residual_diagnostics(diagnostics: Diagnostics) -> Diagnostics:
    result, notes = diagnostics.result, list(diagnostics.notes)
    solution, n, df = result.solution, result.n, result.df_resid
    level_count = count_remaining_levels(solution.effect_solver) if solution.effect_solver else 0
    influence = build_influence(solution) if level_count <= MAX_EAGER_LEVELS else None
    # Bonferroni's bound on the largest of n studentized residuals, converted to a squared standardized residual.
    bound = float(-stdtrit(df - 1, _ALPHA / 2 / n))
    thresholds = InfluenceThresholds(max(0.2, 3 * solution.rank / n), bound**2 * df / (df - 1 + bound**2))
    breusch_pagan = build_breusch_pagan(solution, result.covariance.specification) if influence else None
    reset = build_reset(solution)
    group_count = breusch_pagan.grouping.level_count if breusch_pagan and breusch_pagan.grouping else 1
    visit = partial(_visit_block, influence, thresholds, breusch_pagan, reset)
    sums = solution.reduce_blocks(visit, solution.design.width * group_count)
    variance_test = breusch_pagan.test(sums) if breusch_pagan else None
    reset_test = reset.test(solution, result.covariance, sums)
    findings = (*_iter_specification_findings(result, variance_test, reset_test), *diagnostics.findings)
    top = None
    if influence:
        top = _label_groups(solution, find_influential_rows(solution, influence, sums))
        if "row" in top:
            top = top.with_columns(pl.col("row") + diagnostics._first_row)
        findings += (*_iter_influence_findings(result, sums["exceedance_counts"].tolist(), thresholds, bound, top),)
    if influence is None:
        notes += [
            f"Outliers were not checked: leverage is slow with {level_count:,} crossed levels. See .influence.",
            "There is no Breusch-Pagan test: with absorbed effects it needs the leverage of each observation.",
        ]
    elif breusch_pagan is None:
        notes.append(
            "There is no Breusch-Pagan test: it needs independent observations, or more independent groups than terms."
        )
    elif variance_test is None:
        notes.append("There is no Breusch-Pagan test: the terms or the squared residuals do not vary.")
    if reset_test is None:
        notes.append("There is no RESET: the terms span the powers of the fitted values, or too little data is left.")
    return replace(
        diagnostics, breusch_pagan=variance_test, reset=reset_test, influential=top, findings=findings, notes=(*notes,)
    )


def _visit_block(
    influence: Influence | None,
    thresholds: InfluenceThresholds,
    breusch_pagan: BreuschPaganAccumulator | None,
    reset: ResetAccumulator,
    block: ResidualBlock,
    sums: Accumulator,
) -> None:
    if influence:
        squared_residuals, leverage = compute_squared_residuals(block), influence.leverage(block)
        add_influence(influence, thresholds, block, leverage, squared_residuals, sums)
        if breusch_pagan:
            breusch_pagan.add(block, squared_residuals, leverage, sums)
    reset.add(block, sums)


def _label_groups(solution: LeastSquaresSolution, top: pl.DataFrame) -> pl.DataFrame:
    """Replace row indices by group names, if the observations are groups."""
    if not isinstance(sample := solution.sample, GroupSample):
        return top
    return top.select(sample.panel.grouping.get_level_names().gather(top["row"]).alias("groups"), *INFLUENCE_COLUMNS)


def _iter_vif_notes(result: FitResult) -> Iterator[str]:
    if result.method.first_stages:
        yield "VIFs are those of the terms as the instruments predict them."
    if result.solution.effect_solver:
        yield "VIFs are for the variation that the absorbed effects leave."
    elif not result.solution.has_constant:
        yield "The model has no constant, so VIFs are uncentered, and grow with the terms' means."


def _iter_multicollinearity_findings(
    solution: LeastSquaresSolution, vifs: Mapping[TermColumns, tuple[float, int]]
) -> Iterator[Message]:
    high = {term: vif ** (1 / width) for term, (vif, width) in vifs.items() if vif ** (1 / width) > HIGH_VIF}
    if not high:
        return
    columns = {term: get_source_columns(term) for term in vifs}
    # A stored square or product reads the columns that it was computed from.
    for product in resolve_derived_columns(solution).products:
        for names in columns.values():
            if product.column.value in names:
                names.update(product.first.list_columns(), product.second.list_columns())
    related = [term for term in high if any(columns[term] & columns[other] for other in vifs if other is not term)]
    if unrelated := [term for term in high if term not in related]:
        ratio = format_number(math.sqrt(max(high[term] for term in unrelated)))
        yield Message(
            t"Multicollinearity: the other terms nearly determine {format_list([term.label for term in unrelated])},",
            t"which makes standard errors up to {ratio} times as large. It does not bias the estimates.",
            t"Test such terms jointly with {Call('test')}, and drop one only if it measures the same thing as another.",
        )
    if related:
        is_centered = any(
            node.is_call("center", "scale", *BASIS_FUNCTIONS)
            for term in related
            for variable in term.term
            for node in variable.walk()
        )
        advice = "" if is_centered else "; centering the variable would lower the VIF"
        yield Message(
            t"The VIF is high for {format_list([term.label for term in related])}, as is usual where terms are built",
            t"from the same variable. Interpret them jointly, with {Call('slopes')}{advice}.",
        )


def _iter_specification_findings(
    result: FitResult, breusch_pagan: ChiSquaredTest | None, reset: Test | None
) -> Iterator[str]:
    if breusch_pagan and breusch_pagan.p_value < _ALPHA:
        finding = (
            f"There is evidence of heteroskedasticity (Breusch-Pagan, {format_p_relation(breusch_pagan.p_value)})."
        )
        if not result.covariance.is_classical:
            yield f"{finding} The fit's robust standard errors already allow for it."
        else:
            fix = Argument("cluster") if result.solution.effect_solver else Argument("vcov", "hc3")
            yield Message(
                finding, t"It does not bias the estimates, but invalidates classical standard errors: use {fix}."
            )
    if reset and reset.p_value < _ALPHA:
        forms = _list_untried_forms(result.solution)
        advice = f", and try {' or '.join(forms)}" if forms else " and against each predictor"
        yield (
            f"There is evidence that the functional form is misspecified (RESET, {format_p_relation(reset.p_value)}). "
            f"Plot the residuals against the fitted values{advice}."
        )


def _list_untried_forms(solution: LeastSquaresSolution) -> list[str]:
    """Return the changes of functional form that the data allows and that the model does not have."""
    inputs, forms = resolve_derived_columns(solution).inputs, []
    outcome = inputs.design.formula.outcome
    # A column with a name such as lwage or log_price is probably a logarithm already.
    if outcome.kind == "name" and inputs.outcome.low > 0 and not re.search(r"^l|log|ln", outcome.value.lower()):
        forms.append(f"the logarithm of {outcome.label}")
    linear = [
        predictor.label
        for predictor in inputs.all
        if not predictor.levels and inputs.get_terms(predictor) and compute_prediction_degree(inputs, predictor) == 1
    ]
    if linear:
        forms.append(f"a square of {'one of ' * (len(linear) > 1)}{format_list(linear)}")
    if len(inputs.all) > 1 and all(len(inputs.get_predictors(term)) < 2 for term in inputs.design.terms):
        forms.append("an interaction")
    return forms


def _iter_influence_findings(
    result: FitResult, counts: list[int], thresholds: InfluenceThresholds, bound: float, top: pl.DataFrame
) -> Iterator[str]:
    unit_leverage_count, high_leverage_count, outlier_count, influential_count = counts
    noun = result.method.observation_noun

    def format_subject(count: int) -> str:
        return f"{format_count(count, noun)} {'has' if count == 1 else 'have'}"

    if influential_count:
        yield (
            f"{format_subject(influential_count)} a Cook's distance over {thresholds.cooks}, enough to move the "
            f"estimates; the largest is {'row' if 'row' in top else noun} {top[0, 0]}. "
            f"Check for data errors, and report the fit with and without such {noun}s."
        )
    if outlier_count:
        advice = "If the values are correct, keep them, and use robust standard errors."
        if not result.covariance.is_classical:
            advice = "Heteroskedastic or correlated errors, which the fit allows for, exceed this bound more often."
        yield (
            f"Outliers: {format_subject(outlier_count)} a studentized residual beyond ±{format_number(bound)}, which "
            f"independent, homoskedastic normal errors would rarely give in {result.n:,} {noun}s. Look in .influence, "
            f"and check for data errors. {advice}"
        )
    if high_leverage_count:
        kind = "cr3" if result.covariance.specification.clusters else "hc3"
        is_applicable = result.covariance.specification.kind in ("iid", "hc0", "hc1", "hc2", "cr0", "cr1", "cr2")
        advice = f", and prefer {kind!r} to other robust standard errors" if is_applicable else ""
        yield (
            f"{format_subject(high_leverage_count)} leverage over {thresholds.leverage:.2g}, from unusual values of "
            f"the predictors. Check those values{advice}."
        )
    if unit_leverage_count:
        yield (
            f"{format_subject(unit_leverage_count)} leverage one: the model fits such {noun}s exactly, whatever "
            "their outcome. Merge rare levels with others."
        )
