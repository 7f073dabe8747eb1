"""Sentences on each predictor and interaction. Every estimate is a difference between the model's predictions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, filterfalse, product

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.terms import FactorCoding, TermColumns
from paribus.design.matrix.transforms import BasisExpansion
from paribus.errors import EstimationError
from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_count, format_p_relation
from paribus.messages import Call, Message
from paribus.models.coefficients import compute_critical_value, compute_two_sided_p_value
from paribus.models.result import FitResult
from paribus.postestimation.explanation.comparisons import (
    Step,
    choose_moderator_values,
    choose_steps,
    compute_prediction_degree,
    get_numeric_variables,
    is_logged,
)
from paribus.postestimation.explanation.derived_columns import DummySet, ResolvedModel
from paribus.postestimation.explanation.vocabulary import Vocabulary
from paribus.postestimation.explanation.wording import SUMS_TO_CONSTANT, IntervalEstimate, OutcomeScale, format_number
from paribus.postestimation.marginal_effects.inputs import InputVariable, Value, format_value_label
from paribus.postestimation.marginal_effects.scenarios import Contrasts, Scenario, compute_average_rows

_MAX_SENTENCES = 12
_MAX_NAMED_CONTROLS = 4
_MAX_INTERACTION_POINTS = 2_000
FixedValues = Mapping[InputVariable, Value]


@dataclass(frozen=True)
class Sentence:
    """`interval` is what the text states, in the units of the outcome (of the predictor, for a turning point)."""

    text: str
    interval: IntervalEstimate | None = None


def make_sentence(text: str, interval: IntervalEstimate | None = None) -> Sentence:
    """Return a sentence that states `interval`, with its first letter capitalized."""
    return Sentence(text[:1].upper() + text[1:], interval)


@dataclass(frozen=True)
class Section:
    topic: str
    heading: str
    sentences: Sequence[Sentence]


@dataclass(frozen=True)
class _ComparisonPlan:
    """`cases` fix the moderators. There is one empty case if there are no moderators or they are `averaged`."""

    predictor: InputVariable
    steps: list[Step]
    cases: list[FixedValues]
    averaged: list[InputVariable]

    def build_scenarios(self) -> list[Scenario]:
        endpoints = [value for step in self.steps for value in (step.before, step.after)]
        return [Scenario(self.predictor, {**case, self.predictor: value}) for case in self.cases for value in endpoints]


class SentenceGenerator:
    def __init__(self, result: FitResult, model: ResolvedModel, scale: OutcomeScale, vocabulary: Vocabulary) -> None:
        self.result, self.inputs, self.scale, self.vocabulary = result, model.inputs, scale, vocabulary
        self.products, inputs = model.products, model.inputs
        self.contrasts = Contrasts(model.solution, inputs)
        estimated_terms = filterfalse(self.contrasts.is_omitted, inputs.design.terms)
        estimated = {predictor for term in estimated_terms for predictor in inputs.get_predictors(term)}
        self.predictors = [predictor for predictor in inputs.all if predictor in estimated]

    def iter_sections(self) -> Iterator[Section]:
        plans = list(map(self._plan_comparisons, filterfalse(self.inputs.is_absorbed, self.predictors)))
        # Plans that average over the sample share one pass. The others are evaluated in turn, to limit memory.
        averaged_scenarios = [scenario for plan in plans if plan.averaged for scenario in plan.build_scenarios()]
        averaged_rows = iter(self.compute_rows(averaged_scenarios))
        undescribed = set(self.predictors)
        for plan in plans:
            scenarios = plan.build_scenarios()
            rows = np.array([next(averaged_rows) for _ in scenarios]) if plan.averaged else self.compute_rows(scenarios)
            intervals = self.estimate_contrasts(plan.predictor, rows[1::2] - rows[::2])
            if any(intervals):
                undescribed.remove(plan.predictor)
                yield self._describe_predictor(plan, intervals, rows[1::2] - rows[::2])
        interactions: dict[frozenset[InputVariable], TermColumns] = {}
        for term in self.inputs.design.terms:
            if len(term_predictors := self.inputs.get_predictors(term)) > 1 and not self.contrasts.is_omitted(term):
                interactions.setdefault(frozenset(term_predictors), term)
        described: set[InputVariable] = set()
        for members, term in interactions.items():
            if sentences := self._describe_interaction(term, exhaustive=bool(members & undescribed)):
                described |= members
                yield self._make_section(self.inputs.get_predictors(term), sentences)
        for predictor in self.predictors:
            if predictor in undescribed - described:
                cause = "the absorbed effects" if self.inputs.is_absorbed(predictor) else "the omitted terms"
                name = self.vocabulary.format_name(predictor)
                text = f"The association of {self.scale.name} with {name} cannot be separated from {cause}."
                if self.contrasts.has_implicit_constant and not self.result.omitted:
                    text = f"The variable {name} cannot change alone: {SUMS_TO_CONSTANT}"
                yield self._make_section([predictor], [Sentence(text)])

    def compute_rows(self, scenarios: Sequence[Scenario]) -> Floats:
        return compute_average_rows(self.result.solution, self.inputs, scenarios)[:, 0]

    def estimate_contrasts(self, predictor: InputVariable, rows: Floats) -> list[IntervalEstimate | None]:
        """Return the estimate of each row's contrast, or None where it is not estimable."""
        values, contrasts = self.contrasts.estimate(predictor, rows)
        # An omitted member of a dummy set is held constant with the set, as an omitted level of a factor is.
        for other in self.predictors if self.result.omitted else ():
            if isinstance(other, DummySet):
                values[np.isnan(self.contrasts.estimate(other, rows)[0])] = np.nan
        intervals = self._add_confidence_limits(values, contrasts)
        return [None if math.isnan(interval.estimate) else interval for interval in intervals]

    def _add_confidence_limits(self, values: Floats, contrasts: Floats) -> list[IntervalEstimate]:
        df = self.result.covariance.compute_degrees_of_freedom(contrasts)
        errors = self.result.covariance.compute_standard_errors(contrasts)
        margins = compute_critical_value(self.scale.level, df) * errors
        with np.errstate(all="ignore"):
            p_values = compute_two_sided_p_value(values / errors, df)
        return [IntervalEstimate(*row) for row in np.c_[values, values - margins, values + margins, p_values].tolist()]

    def _get_moderators(self, predictor: InputVariable) -> list[InputVariable]:
        others = (other for term in self.inputs.get_terms(predictor) for other in self.inputs.get_predictors(term))
        return [other for other in dict.fromkeys(others) if other is not predictor]

    def _choose_visible_steps(self, predictor: InputVariable) -> list[Step]:
        """Return the predictor's steps, enlarged if the change in the outcome would round to zero."""
        steps = choose_steps(self.inputs, predictor, self.vocabulary)
        if predictor.summary and predictor.summary.std >= 10:
            plan = _ComparisonPlan(predictor, [steps[len(steps) // 2]], [self._choose_central_values(predictor)], [])
            before, after = self.compute_rows(plan.build_scenarios())
            if abs(self.contrasts.estimate(predictor, (after - before)[None])[0][0]) < 0.001:
                return choose_steps(self.inputs, predictor, self.vocabulary, enlarged=True)
        return steps

    def _choose_central_values(self, predictor: InputVariable) -> FixedValues:
        candidates = {other: choose_moderator_values(other, predictor) for other in self._get_moderators(predictor)}
        return {other: values[len(values) // 2] for other, values in candidates.items()}

    def _plan_comparisons(self, predictor: InputVariable) -> _ComparisonPlan:
        steps, moderators = self._choose_visible_steps(predictor), self._get_moderators(predictor)
        values = [choose_moderator_values(other, predictor) for other in moderators]
        if len(moderators) > 1 or len(steps) > 1:
            values = [grid if other.levels or len(grid) < 3 else grid[::2] for other, grid in zip(moderators, values)]
        case_count = math.prod(map(len, values))
        if moderators and not predictor.levels and case_count * len(steps) > 6:
            steps = [steps[len(steps) // 2]]
        if moderators and case_count * len(steps) > (_MAX_SENTENCES if len(moderators) == 1 else 6):
            return _ComparisonPlan(predictor, steps, [{}], moderators)
        return _ComparisonPlan(predictor, steps, [dict(zip(moderators, case)) for case in product(*values)], [])

    def _make_section(self, subjects: Sequence[InputVariable], sentences: Sequence[Sentence]) -> Section:
        names = list(map(self.vocabulary.format_name, subjects))
        title = f"Interaction of {' with '.join(names)}" if len(subjects) > 1 else names[0]
        return Section(":".join(predictor.label for predictor in subjects), title, sentences)

    def format_prefix(
        self, subjects: Sequence[InputVariable], case: FixedValues, averaged: Sequence[InputVariable] = ()
    ) -> str:
        """Return the clauses that give the moderators' values and what else is held constant, each with its comma."""
        vocabulary, clauses, mentioned = self.vocabulary, [], {*subjects, *case, *averaged}
        if case:
            clauses.append(f"when {format_list([vocabulary.format_condition(*setting) for setting in case.items()])}")
        if averaged:
            clauses.append(f"averaged over {format_list(list(map(vocabulary.format_name, averaged)))}")
        controls = [
            name for other in self.predictors if other not in mentioned for name in vocabulary.list_names(other)
        ]
        if len(controls) > _MAX_NAMED_CONTROLS:
            controls = ["the other predictors"]
        if effects := [vocabulary.get_label(effect.name) for effect in self.inputs.design.formula.effects]:
            controls.append(f"the {format_list(effects)} fixed effects")
        if controls:
            clauses.append(f"holding {format_list(controls)} constant")
        return "".join(f"{clause}, " for clause in clauses)

    def _describe_coding(self, plan: _ComparisonPlan) -> Iterator[Sentence]:
        """Describe how the predictor enters the model, where its coefficients are not the comparisons themselves."""
        predictor, name = plan.predictor, self.vocabulary.format_name(plan.predictor)
        get_label = self.vocabulary.get_label
        for relation in self.products:
            if self.inputs.dependencies[relation.column][0] is predictor:
                first, second = get_label(relation.first.label), get_label(relation.second.label)
                kind = (
                    f"the square of {first}"
                    if relation.first == relation.second
                    else f"the product of {first} and {second}"
                )
                kind = kind if relation.multiplier == 1 else f"proportional to {kind}"
                yield Sentence(f"The variable {get_label(relation.column.label)} is {kind}, so it changes with {name}.")
        if isinstance(predictor, DummySet):
            yield Sentence(f"The dummy variables {name} are mutually exclusive, so they form one categorical variable.")
        if not predictor.factor or len(plan.steps) < 2:
            return
        if predictor.factor.coding != "dummy":
            yield Sentence(f"The levels of {name} are ordered, and each is compared with the one before.")
            return
        codings = [
            component
            for term in self.inputs.get_terms(predictor)
            for component in term.components
            if isinstance(component, FactorCoding) and component.factor is predictor.factor
        ]
        if len(predictor.pooled_levels) > 1:
            labels = [
                self.vocabulary.format_level(predictor, predictor.levels[i]) for i in sorted(predictor.pooled_levels)
            ]
            yield Sentence(f"The levels {format_list(labels)} of {name} together form the reference.")
        elif not any(coding.is_full for coding in codings):
            level = self.vocabulary.format_level(predictor, plan.steps[0].before)
            yield Sentence(f"The reference level of {name} is {level}.")

    def _describe_predictor(
        self, plan: _ComparisonPlan, intervals: list[IntervalEstimate | None], rows: Floats
    ) -> Section:
        predictor, sentences = plan.predictor, list(self._describe_coding(plan))
        name = self.vocabulary.format_name(predictor)
        prefixes = [self.format_prefix([predictor], case, plan.averaged) for case in plan.cases]
        if len(plan.steps) > _MAX_SENTENCES:
            sentences += self._describe_extremes(plan, intervals, prefixes[0])
        else:
            for i, (prefix, case) in enumerate(zip(prefixes, plan.cases)):
                for step, interval in zip(plan.steps, intervals[i * len(plan.steps) :]):
                    if interval:
                        text = self.scale.describe_change(interval, step.phrase)
                        sentences.append(make_sentence(prefix + text, interval))
                if not (predictor.levels or plan.averaged or is_logged(self.inputs, predictor)):
                    sentences += self._describe_turning_points(predictor, case, prefix)
        if missing_count := intervals.count(None):
            count = format_count(missing_count, "further comparison")
            sentences.append(Sentence(f"For {name}, {count} cannot be estimated, because terms were omitted."))
        is_single_case, log_factor = len(plan.cases) == 1 and not plan.averaged, self.scale.log_factor
        if is_single_case and intervals[0] and log_factor and is_logged(self.inputs, predictor):
            values = [value * log_factor / math.log(1.1) for value in intervals[0].values]
            elasticity, low, high = map(format_number, values)
            limits = self.scale.format_interval(intervals[0], f"{low} to {high}")
            text = f"the elasticity of {self.scale.subject} with respect to {name} is {elasticity} ({limits})."
            sentences.append(make_sentence(prefixes[0] + text))
        continuous = [self.vocabulary.format_name(other) for other in self.predictors if not other.levels]
        is_additive = predictor.levels and is_single_case and not plan.cases[0]
        if is_additive and len(continuous) == 1 and not log_factor:
            text = f"The model assumes that differences by {name} are the same at every value of {continuous[0]}"
            sentences.append(Sentence(f"{text}, so the groups' fitted lines or curves are parallel."))
        if predictor.levels and len(plan.cases) == 1 and len(intervals) > 1 and all(intervals):
            groups = f"groups defined by {name}" if isinstance(predictor, DummySet) else f"levels of {name}"
            sentences += self._describe_joint_test(
                rows, prefixes[0], f"the differences in {self.scale.subject} among the {groups}"
            )
        return self._make_section([predictor], sentences)

    def _describe_extremes(
        self, plan: _ComparisonPlan, intervals: list[IntervalEstimate | None], prefix: str
    ) -> Iterator[Sentence]:
        """Describe the smallest and the largest of many comparisons."""
        estimable = [(interval, step) for interval, step in zip(intervals, plan.steps) if interval]
        estimable.sort(key=lambda pair: pair[0].estimate)
        name, level_count = self.vocabulary.format_name(plan.predictor), len(plan.predictor.levels)
        yield Sentence(
            Message(
                t"Of the {level_count:,} levels of {name}, only the two extremes are described, which sampling error",
                t"tends to exaggerate; {Call('slopes')} compares them all.",
            )
        )
        for interval, step in dict.fromkeys((estimable[0], estimable[-1])):
            yield make_sentence(prefix + self.scale.describe_change(interval, step.phrase), interval)

    def _describe_turning_points(self, predictor: InputVariable, case: FixedValues, prefix: str) -> Iterator[Sentence]:
        summary, degree = predictor.summary, compute_prediction_degree(self.inputs, predictor)
        assert summary
        variable, *others = get_numeric_variables(self.inputs, predictor)
        if degree == 1 or (degree == math.inf and not others and not isinstance(variable, BasisExpansion)):
            return
        points = np.linspace(summary.low, summary.high, 2 if degree == 2 else 201)
        scenarios = [
            Scenario(predictor, {**case, predictor: summary.make_value(x)}, slope=True) for x in points.tolist()
        ]
        slopes, contrasts = self.contrasts.estimate(predictor, self.compute_rows(scenarios))
        span = " to ".join(summary.make_value(float(f"{x:.6g}")).label for x in (summary.low, summary.high))
        name, subject = self.vocabulary.format_name(predictor), self.scale.subject
        append_unit = partial(self.vocabulary.format_value, predictor)
        observed = f"the observed range of {name} ({append_unit(span)})"

        def format_x(x: float) -> str:
            digits = 3 + max(0, math.floor(math.log10(abs(x) / (summary.high - summary.low) or 1)) + (abs(x) > 999))
            return summary.make_value(round(x)).label if summary.is_date else format_value_label(x, min(digits, 15))

        if degree != 2:
            for i in np.flatnonzero((slopes[:-1] * slopes[1:] < 0) & np.isfinite(slopes[1:] - slopes[:-1]))[:4]:
                x = float(points[i] + (points[1] - points[0]) * slopes[i] / (slopes[i] - slopes[i + 1]))
                extremum = "maximum" if slopes[i] > 0 else "minimum"
                text = f"{subject} has a local {extremum} when {name} is about {append_unit(format_x(x))}."
                yield make_sentence(prefix + text, IntervalEstimate(x))
            return
        slope_change, width = slopes[1] - slopes[0], points[1] - points[0]
        [curvature] = self._add_confidence_limits(np.array([slope_change]), contrasts[1:] - contrasts[:1])
        if not abs(slope_change) > 1e-9 * np.abs(slopes).max():
            return
        gradient = width * (slopes[0] * contrasts[1] - slopes[1] * contrasts[0]) / slope_change**2
        x = float(points[0] - width * slopes[0] / slope_change)
        [vertex] = self._add_confidence_limits(np.array([x]), gradient[None])
        extremum = "maximum" if slope_change < 0 else "minimum"
        location = f"when {name} is {append_unit(format_x(x))}"
        if not summary.low <= x <= summary.high:
            direction = "rises" if slopes[0] > 0 else "falls"
            text = f"{direction} throughout {observed}, and would reach its {extremum} only {location}"
            vertex = IntervalEstimate(x)
        elif curvature.low < 0 < curvature.high:
            text, vertex = f"reaches its {extremum} {location}", IntervalEstimate(x)
        else:
            limits = "" if math.isnan(vertex.low) else append_unit(f"{format_x(vertex.low)} to {format_x(vertex.high)}")
            text = (
                f"reaches its {extremum} {location} ({self.scale.format_interval(vertex, limits)}), within {observed}"
            )
        if not math.isnan(p_value := curvature.p_value):
            text += f"; the curvature is {self.scale.format_significance(p_value)} ({format_p_relation(p_value)})"
        yield make_sentence(f"{prefix}{subject} {text}.", vertex)

    def _describe_interaction(self, term: TermColumns, exhaustive: bool) -> list[Sentence]:
        """With `exhaustive`, every difference in differences is given, since no other section covers a predictor."""
        first, _, *others = members = sorted(
            self.inputs.get_predictors(term), key=lambda predictor: bool(predictor.levels)
        )
        # Predictors that share a larger term with these are held at one value.
        term_predictors = map(self.inputs.get_predictors, self.inputs.get_terms(first))
        moderators = [other for group in term_predictors if set(members) < set(group) for other in group]
        central = self._choose_central_values(first)
        case = {other: (other.levels or [central[other]])[0] for other in moderators if other not in members}
        prefix = self.format_prefix(members, case)
        steps_by_predictor = [self._choose_visible_steps(predictor) for predictor in members]
        if math.prod(map(len, steps_by_predictor)) * 2 ** len(members) > _MAX_INTERACTION_POINTS:
            return [Sentence(Message(t"There are too many combinations. See {Call('slopes')} and {Call('anova')}."))]
        if not (combinations := list(product(*steps_by_predictor))):  # A factor has one level in the sample.
            return []
        signs = np.prod(list(product((-1, 1), repeat=len(members))), axis=1)
        corners = (product(*((step.before, step.after) for step in steps)) for steps in combinations)
        scenarios = [Scenario(first, {**central, **case, **dict(zip(members, corner))}) for corner in chain(*corners)]
        rows = self.compute_rows(scenarios).reshape(len(combinations), len(signs), -1)
        differences = signs @ rows
        differences[np.abs(differences) < 1e-13 * np.abs(rows).max(axis=1)] = 0
        intervals = self.estimate_contrasts(first, differences)
        sentences = []
        if not others and len(intervals) <= (2 * _MAX_SENTENCES if exhaustive else 1):
            for (first_step, second_step), interval in zip(combinations, intervals):
                if interval:
                    measure = "ratio of" if self.scale.log_factor else "difference in"
                    scale = replace(self.scale, subject=f"the {measure} {self.scale.subject} {first_step.name}")
                    text = scale.describe_change(interval, second_step.phrase)
                    sentences.append(make_sentence(prefix + text, interval))
        estimable = [interval is not None for interval in intervals]
        if len(sentences) != 1 and any(estimable):
            names = " with ".join(map(self.vocabulary.format_name, members))
            indices = [] if case else self._list_basis_interaction_columns(members)
            tested = np.equal.outer(indices, np.arange(rows.shape[2])) * 1.0 if indices else differences[estimable]
            sentences += self._describe_joint_test(tested, prefix, f"the terms for the interaction of {names}")
        return sentences

    def _list_basis_interaction_columns(self, members: list[InputVariable]) -> list[int]:
        """Return the columns of an interaction with a basis expansion, which a few steps need not span.

        The list is empty if there is no basis expansion, if the columns also hold a main effect, or if any is omitted.
        """
        terms = [term for term in self.inputs.design.terms if set(self.inputs.get_predictors(term)) == set(members)]
        components = [component for term in terms for component in term.components]
        if (
            self.result.omitted
            or not any(isinstance(component, BasisExpansion) for component in components)
            or any(isinstance(component, FactorCoding) and component.is_full for component in components)
        ):
            return []
        return self.inputs.design.get_column_indices(terms)

    def _describe_joint_test(self, rows: Floats, prefix: str, subject: str) -> Iterator[Sentence]:
        """Test that every contrast in `rows` is zero. `subject` is a plural noun phrase that names them."""
        try:
            test = self.result.wald(rows[:, self.result.solution.column_indices])
        except EstimationError:
            yield Sentence(f"These standard errors allow no joint test of {subject}.")
        else:
            significance = self.scale.format_significance(test.p_value)
            yield make_sentence(f"{prefix}{subject}, taken together, are {significance} ({test.phrase}).")
