"""Coefficients without and with controls on one sample, and each control's contribution to the change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy from plotly.graph_objects import Figure

from paribus.arrays import Floats
from paribus.covariance.specification import Cluster, CovarianceSpecification, Vcov
from paribus.data.sources.source import Source
from paribus.design.matrix.design import INTERCEPT, build_design
from paribus.design.sample.sample import Sample, build_sample
from paribus.design.sample.specification import Condition
from paribus.errors import EstimationError, FormulaError, suggest_names
from paribus.formatting.document import BulletList, DefinitionList, Document, Element, Printable, TextTable
from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_percent, format_significant
from paribus.formula.expansion import Formula, format_term, parse_formula
from paribus.formula.node import quote_name
from paribus.inference.estimability import find_linear_dependencies
from paribus.messages import Argument, Call, Message
from paribus.models.coefficients import build_tidy_frame, compute_critical_value
from paribus.models.description import describe_omitted, describe_sample
from paribus.models.fitting import build_specification, fit_sample
from paribus.models.least_squares import fit_least_squares
from paribus.models.linear import solve_linear_model
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.postestimation.explanation.wording import format_number, format_share
from paribus.postestimation.gelbach import decompose_change
from paribus.runtime import limits
from paribus.runtime.threads import numerical_context
lazy from paribus.formatting.figures.controls import plot_waterfall
lazy from paribus.formatting.figures.theme import set_title

ControlGroups = Mapping[str, str | Sequence[str]] | Sequence[str] | str

_MAX_PRINTED_TERMS = 10


class _Step(NamedTuple):
    name: str
    value: float
    error: float
    margin: float


@dataclass(frozen=True, eq=False, repr=False)
class Controls(Printable):
    """Gelbach's decomposition of the change in coefficients, as `controls` returns it.

    Attributes
    ----------
    base, full : FitResult
        The models without and with the controls, on their common sample. Each has `coef`, `se` and `tidy()`.
    terms, controls : tuple of str
        The slopes of the base model, and the names of the groups of controls.
    contributions, standard_errors : numpy.ndarray of shape (controls + 1, terms)
        The last row is the whole change.

    Examples
    --------
    >>> pb.controls("wage ~ female", ["educ", "exper"], pb.example("wages")).contributions.shape
    (3, 1)
    """

    base: FitResult
    full: FitResult
    terms: tuple[str, ...]
    controls: tuple[str, ...]
    contributions: Floats
    standard_errors: Floats

    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        """Tabulate the contributions, which sum to each slope's base coefficient less its full one.

        Parameters
        ----------
        level : float, default 0.95
            Confidence level of the intervals.

        Returns
        -------
        polars.DataFrame
            Columns `term`, `control`, `contribution`, `std_error`, `statistic`, `p_value`, `conf_low`, `conf_high`,
            and `share`, which is the contribution as a fraction of the base coefficient.
        """
        terms = [term for term in self.terms for _ in self.controls]
        values, errors = self.contributions[:-1].T.ravel(), self.standard_errors[:-1].T.ravel()
        dfs = np.array([min(_get_term_df(self.base, term), _get_term_df(self.full, term)) for term in terms])
        frame = build_tidy_frame(terms, values, errors, dfs, level).rename({"estimate": "contribution"})
        frame.insert_column(1, pl.Series("control", self.controls * len(self.terms)))
        return frame.with_columns(share=pl.col("contribution") / pl.Series([self.base.coef[term] for term in terms]))

    def plot(self, term: str | None = None, level: float = 0.95, *, title: str | None = None) -> Figure:
        """Draw a waterfall chart from a base coefficient to the full one.

        Parameters
        ----------
        term : str, optional
            A slope of the base model. The default is the first.
        level : float, default 0.95
            Confidence level of the intervals.
        title : str, optional
            Replaces the default title.

        Returns
        -------
        plotly.graph_objects.Figure
        """

        term = self.terms[0] if term is None else term
        if term not in self.terms:
            raise FormulaError(f"{term!r} is not a slope of the base model.", suggest_names(str(term), self.terms))
        steps = self._build_steps(term, level)
        return set_title(
            plot_waterfall(term, self.base.outcome, [*steps[:-2], steps[-1]], format_percent(level)), title
        )

    def _build_steps(self, term: str, level: float) -> list[_Step]:
        """Return the base coefficient, each contribution, their total and the full coefficient."""
        df = min(_get_term_df(self.base, term), _get_term_df(self.full, term))
        j, critical_value = self.terms.index(term), float(compute_critical_value(level, df))
        names = [*self.controls, "Difference"]
        contributions = zip(names, self.contributions[:, j], self.standard_errors[:, j])
        middle = [_Step(name, value, error, critical_value * error) for name, value, error in contributions]
        first = _make_coefficient_step("Without controls", self.base, term, level)
        return [first, *middle, _make_coefficient_step("With controls", self.full, term, level)]

    def _describe_term(self, term: str) -> list[Element]:
        first, *contributions, difference, last = self._build_steps(term, 0.95)
        change = f"from {format_number(first.value)} to {format_number(last.value)}"
        text = f"Holding the controls constant takes {term} {change}."
        steps = [first, last, difference]
        if len(contributions) > 1:
            largest = max(contributions, key=lambda step: abs(step.value))
            text += (
                f" Of the difference, {format_number(difference.value)}, "
                f"the largest part goes with {largest.name}: {format_number(largest.value)}."
            )
            steps += [step._replace(name=f"  from {step.name}") for step in contributions]
        header = [term, "estimate", "std. error", "95% low", "95% high"]
        rows = [
            [name, *map(format_significant, (value, error, value - margin, value + margin))]
            for name, value, error, margin in steps
        ]
        # Shares of a coefficient that could be zero mean nothing.
        if abs(first.value) > first.margin:
            header.append("share")
            rows = [[*row, format_share(step.value / first.value)] for row, step in zip(rows, steps)]
        return [text, TextTable(header, rows)]

    def build_document(self) -> Document:
        elements: list[Element] = [DefinitionList([("Full model", self.full.formula), *describe_sample(self.full)])]
        elements += [element for term in self.terms[:_MAX_PRINTED_TERMS] for element in self._describe_term(term)]
        if len(self.terms) > _MAX_PRINTED_TERMS:
            elements.append(Message(t"The other {len(self.terms) - _MAX_PRINTED_TERMS:,} terms are in {Call('tidy')}."))
        note = "The decomposition is an identity: it does not depend on the order of the controls, and shows no cause."
        elements += [BulletList("Omitted", describe_omitted(self.full))]
        return Document(f"What the controls do to {self.base.formula}", elements, [note, *self.full.notes])


def controls(
    formula: str,
    controls: ControlGroups,
    data: Any,
    *,
    where: Condition = None,
    weights: str | None = None,
    counts: str | None = None,
    vcov: Vcov | None = None,
    cluster: Cluster | None = None,
    keep_singletons: bool = False,
) -> Controls:
    """Fit a model without and with controls on one sample, and decompose the change by Gelbach's method.

    Parameters
    ----------
    formula : str
        The base model, such as ``"wage ~ female"``. Effects that it absorbs are in both models.
    controls : dict, list of str or str
        Named groups of terms, as in ``{"schooling": "educ", "work": "exper + tenure"}``, or a list of terms.
        One group may absorb effects, as in ``{"employer": "| firm"}``.
    data, where, weights, counts, vcov, cluster, keep_singletons
        As in `regress`.

    Returns
    -------
    Controls

    Examples
    --------
    >>> groups = {"schooling": "educ", "work": "exper + tenure"}
    >>> pb.controls("log(wage) ~ female", groups, pb.example("wages")).tidy()["control"].to_list()
    ['schooling', 'work']
    """
    call = build_specification(
        formula,
        data,
        where=where,
        weights=weights,
        counts=counts,
        vcov=vcov,
        cluster=cluster,
        keep_singletons=keep_singletons,
    )
    specification, source, covariance = call.specification, call.source, call.covariance
    base = specification.formula
    if base.endogenous:
        raise FormulaError("The decomposition holds for OLS only, and takes no instruments.", "Leave them out.")
    if covariance.kind in ("cr2", "cr3"):
        raise EstimationError(
            f"{covariance.kind!r} adjusts one regression, and the decomposition combines two.",
            t"Use {Argument('vcov', 'cr1')}.",
        )
    groups = _parse_groups(base, controls, source)
    extended, full = _build_formulas(base, groups)
    with numerical_context():
        sample = build_sample(replace(specification, formula=full), source)
        return _fit_and_decompose(sample, base, extended, groups, covariance)


def _parse_groups(base: Formula, controls: ControlGroups, source: Source) -> dict[str, Formula]:
    terms_by_group: Any = [controls] if isinstance(controls, str) else controls
    if isinstance(terms_by_group, list | tuple) and all(isinstance(text, str) for text in terms_by_group):
        terms_by_group = {text.strip(" |"): text for text in terms_by_group}
    if not isinstance(terms_by_group, Mapping) or not terms_by_group:
        raise FormulaError("Give the controls as a dict, such as {'schooling': 'educ', 'work': 'exper + tenure'}.")

    def raise_on_dot(_: set[str]) -> list[str]:
        raise FormulaError("A group of controls cannot use `.`.", "Name its columns.")

    groups = {}
    for name, terms in terms_by_group.items():
        texts = list(terms) if isinstance(terms, list | tuple) else [terms]
        if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
            raise FormulaError(f"The group {name!r} needs its terms as text, such as 'exper + tenure'.")
        text = " + ".join(quote_name(text) if source.find(text) else text for text in texts).strip()
        text = f"{base.outcome.text} ~ {'1 ' if text[0] == '|' else ''}{text}"
        group = parse_formula(text, source.resolve, raise_on_dot)
        if group.endogenous or not (group.terms or group.effects) or not (group.intercept or group.effects):
            raise FormulaError(f"The group {name!r} can only add terms or effects.", "Write it as in 'exper + tenure'.")
        groups[str(name)] = group
    owners: dict[Any, str] = {}
    for owner, formula in ("the base model", base), *((repr(name), group) for name, group in groups.items()):
        members = [(frozenset(term), format_term(term)) for term in formula.terms]
        effects = [((frozenset(effect.key), effect.slopes), effect.name) for effect in formula.effects]
        for key, text in [*members, *effects]:
            if owners.setdefault(key, owner) != owner:
                raise FormulaError(f"{text} is in both {owners[key]} and {owner}.", "Keep it in one.")
    if len(absorbing := [repr(name) for name, group in groups.items() if group.effects]) > 1:
        raise FormulaError(
            f"Only one group can absorb effects, and {format_list(absorbing)} do.",
            "Join them, or use factor() in the others.",
        )
    if absorbing and not (base.intercept or base.effects):
        raise FormulaError("Absorbed effects bring a constant, which the base model lacks.", "Give it its intercept.")
    return groups


def _build_formulas(base: Formula, groups: Mapping[str, Formula]) -> tuple[Formula, Formula]:
    """Return the base formula with every control term appended, and that with every absorbed effect too."""
    terms = (*base.terms, *sorted((term for group in groups.values() for term in group.terms), key=len))
    effects = (*base.effects, *(effect for group in groups.values() for effect in group.effects))
    offsets = [f"offset({base.offset.text})"] if base.offset else []
    text = " + ".join([*([] if base.intercept or effects else ["0"]), *map(format_term, terms), *offsets])
    text = f"{base.outcome.text} ~ {text}" + (f" | {' + '.join(effect.name for effect in effects)}" if effects else "")
    extended = replace(base, terms=terms)
    return extended, replace(extended, text=text, effects=effects, intercept=base.intercept and not effects)


def _make_coefficient_step(name: str, fit: FitResult, term: str, level: float) -> _Step:
    critical_value = float(compute_critical_value(level, _get_term_df(fit, term)))
    return _Step(name, fit.coef[term], fit.se[term], critical_value * fit.se[term])


def _get_term_df(fit: FitResult, term: str) -> float:
    return float(np.broadcast_to(fit.term_df, len(fit.terms))[fit.terms.index(term)])


def _fit_and_decompose(
    sample: Sample,
    formula: Formula,
    extended_formula: Formula,
    groups: Mapping[str, Formula],
    covariance: CovarianceSpecification,
) -> Controls:
    def with_formula(model: Formula) -> Sample:
        return replace(sample, specification=replace(sample.specification, formula=model))

    base = fit_sample(FitResult, solve_linear_model, with_formula(formula), covariance)
    full = fit_sample(FitResult, solve_linear_model, sample, covariance)
    terms = tuple(term for term in base.terms if term != INTERCEPT)
    if not terms:
        raise FormulaError("The base model has no slope.", "Give it one, as in 'wage ~ female'.")
    if len(terms) * (len(groups) + 2) > limits.MAX_CONTRIBUTIONS:
        raise FormulaError(
            f"{len(terms):,} slopes and {len(groups):,} groups exceed the limit of "
            f"{limits.MAX_CONTRIBUTIONS:,} contributions.",
            "Absorb the base model's factors, or join groups.",
        )
    if term := next((term for term in terms if term not in full.coef), None):
        cause = f"With the controls, {term} has no coefficient ({full.omitted.get(term, 'it is collinear')})."
        raise EstimationError(cause, "Leave out the control that determines it.")
    absorbing = next((name for name, group in groups.items() if group.effects), None)
    extended_sample = with_formula(extended_formula)
    extended = full.solution if absorbing is None else fit_least_squares(extended_sample, build_design(extended_sample))
    owners = {term: name for name, group in groups.items() for term in group.terms}
    _check_no_overlap(full.solution, owners)
    term_groups = [name for name in groups if name != absorbing]
    design = extended.design
    columns = [
        {design.names[index] for term in design.terms if owners.get(term.term) == name for index in term.column_indices}
        for name in term_groups
    ]
    values, errors = decompose_change(base, extended, full, columns)
    order = [*(len(term_groups) if name == absorbing else term_groups.index(name) for name in groups), -1]
    return Controls(base, full, terms, tuple(groups), values[order], errors[order])


def _check_no_overlap(solution: LeastSquaresSolution, owners: Mapping[Any, str]) -> None:
    """Refuse collinear groups, whose contributions would depend on their order."""
    design, (omitted, combinations) = solution.design, find_linear_dependencies(solution)
    owner = {index: owners.get(term.term) for term in design.terms for index in term.column_indices}
    for index, dependency in zip(omitted, combinations.T):
        magnitudes = np.abs(dependency) * solution.column_norms
        involved = {owner[j] for j in np.flatnonzero(magnitudes > 1e-7 * magnitudes[index]).tolist() if j in owner}
        if owner.get(index) is not None and len(involved) > 1:
            name = design.names[index]
            raise EstimationError(
                f"The group {owner[index]!r} overlaps with {'the base model' if None in involved else 'another'} "
                f"({solution.omitted[name]}), so there is no unique decomposition of the change.",
                "Remove that control, or put the two in one group.",
            )
