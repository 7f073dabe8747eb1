"""The interpretation of a fit, in sentences."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import polars as pl

from paribus.design.matrix.design import INTERCEPT
from paribus.design.matrix.terms import TermColumns
from paribus.formatting.document import BulletList, Document, Printable
from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_count
from paribus.formula.node import Node
from paribus.messages import Call, Message
from paribus.models.coefficients import compute_critical_value
from paribus.models.description import describe_dropped, describe_missing, describe_omitted
from paribus.models.result import FitResult
from paribus.postestimation.explanation.comparisons import (
    compute_prediction_degree,
    compute_root_and_step,
    get_numeric_variables,
)
from paribus.postestimation.explanation.derived_columns import DummySet, resolve_derived_columns
from paribus.postestimation.explanation.sentences import Section, Sentence, SentenceGenerator, make_sentence
from paribus.postestimation.explanation.vocabulary import Vocabulary, build_vocabulary
from paribus.postestimation.explanation.wording import (
    IntervalEstimate,
    OutcomeScale,
    build_link_scale,
    format_number,
    format_share,
    infer_outcome_scale,
)
from paribus.postestimation.marginal_effects.inputs import InputVariable, Value, format_value_label
from paribus.postestimation.marginal_effects.scenarios import evaluate_component
from paribus.runtime.threads import numerical_context
lazy from paribus.postestimation.explanation.probabilities import iter_probability_sections


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Printable):
    """A fit's interpretation, as `Fit.explain` returns it. `str` gives the sentences.

    Attributes
    ----------
    formula : str
        The model's formula.
    preface : str
        What the estimates rest on, and whether they can be read as causal.
    sections : tuple of Section
        The sentences, by topic.

    Examples
    --------
    >>> pb.regress("wage ~ educ", pb.example("wages")).explain().tidy()["topic"][0]
    'educ'
    """

    formula: str
    preface: str
    sections: tuple[Section, ...]

    def tidy(self) -> pl.DataFrame:
        """Tabulate the sentences.

        Returns
        -------
        polars.DataFrame
            Columns `topic`, `sentence`, and any `estimate`, `conf_low` and `conf_high` that the sentence states. Those
            are in the units of the outcome as written, or of the predictor for a turning point.
        """
        rows = [
            (section.topic, str(sentence.text), *(sentence.interval.values if sentence.interval else [None] * 3))
            for section in self.sections
            for sentence in section.sentences
        ]
        numeric_schema = dict.fromkeys(("estimate", "conf_low", "conf_high"), pl.Float64)
        return pl.DataFrame(rows, {"topic": pl.String, "sentence": pl.String, **numeric_schema}, orient="row")

    def build_document(self) -> Document:
        lists = [BulletList(section.heading, [item.text for item in section.sentences]) for section in self.sections]
        notes = lists.pop().items if self.sections[-1].topic == "notes" else ()
        return Document(f"In words: {self.formula}", [self.preface, *lists], notes)


def explain_fit(
    result: FitResult,
    level: float = 0.95,
    labels: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
) -> Explanation:
    """See `Fit.explain`."""
    compute_critical_value(level, 1)
    with numerical_context():
        model = resolve_derived_columns(result.solution)
        vocabulary = build_vocabulary(result.solution.sample.input_sample, model.inputs, labels, units)
        scale = infer_outcome_scale(model.inputs.design.formula.outcome, model.inputs.outcome, level, vocabulary)
        sections: list[Section] = []
        if (family := result.method.family) and family.is_binary:
            sections += iter_probability_sections(result, scale, vocabulary)
        if link_scale := build_link_scale(scale, family.link_name) if family else scale:
            generator, suffix = SentenceGenerator(result, model, link_scale, vocabulary), ", in odds" * bool(sections)
            sections += (replace(section, heading=section.heading + suffix) for section in generator.iter_sections())
            if not result.solution.design.formula.offset:
                sections.append(Section(INTERCEPT, "The intercept", [*_describe_intercept(generator)]))
    omitted = []
    if lines := describe_omitted(result):
        count = format_count(len(result.omitted), "term")
        omitted.append(f"The fit omitted {count} for perfect multicollinearity ({'; '.join(lines)}).")
        omitted.append("An omitted term adds nothing to the others, and their estimates include whatever goes with it.")
    for topic, heading, texts in (
        ("omitted", "Omitted", omitted),
        ("fit", "The fit", _describe_goodness_of_fit(result, scale)),
        ("notes", "Notes", result.notes),
    ):
        sections.append(Section(topic, heading, [Sentence(text) for text in texts]))
    preface = " ".join(_iter_preface(result, scale, vocabulary))
    return Explanation(result.formula, preface, tuple(section for section in sections if section.sentences))


def _iter_preface(result: FitResult, scale: OutcomeScale, vocabulary: Vocabulary) -> Iterator[str]:
    design, sample = result.solution.design, result.solution.sample
    yield result.method.explain_identification(result)
    if dropped_count := sum(result.dropped.values()):
        yield f"The fit dropped {format_count(dropped_count, 'row')} of the data: {describe_dropped(result)}."
        if result.missing:
            yield f"The columns that gave a missing or non-finite value are: {describe_missing(result)}."
    if names := [vocabulary.get_label(effect.name) for effect in design.formula.effects]:
        yield f"Fixed effects for {format_list(names)} are absorbed, so only differences within their levels count."
    if sample.specification.weights:
        yield f"Observations are weighted by {vocabulary.get_label(sample.specification.weights.label)}."
    if design.formula.offset:
        yield f"The model has the offset {design.formula.offset.text}, whose coefficient is fixed at one."
    if family := result.method.family:
        yield (
            f"In a {family.name} model, differences in probability vary, so their averages are given."
            if family.is_binary
            else "Differences are percentages of the mean."
        )
    elif scale.log_factor:
        yield "The outcome is a logarithm, so predictions are geometric means, and differences are exact percentages."
    elif scale.is_binary:
        yield "The outcome is 0 or 1, so this is a linear probability model: predictions may fall outside 0% to 100%."
    yield f"The standard errors are {result.covariance.label}."


def _describe_intercept(generator: SentenceGenerator) -> Iterator[Sentence]:
    result, scale = generator.result, generator.scale
    if not result.solution.design.formula.intercept:
        if result.solution.effect_solver:
            yield Sentence(Message(t"Each absorbed level has its own intercept: see {Call('fixed_effects')}."))
        elif result.solution.has_constant:
            yield Sentence("There is no single intercept: the dummies give each level its own.")
        else:
            yield Sentence(
                "The model has no intercept, so the prediction is forced to be zero when every term is zero."
            )
        return
    interval = IntervalEstimate(*result.tidy(scale.level).select("estimate", "conf_low", "conf_high").row(0))
    origin = _find_origin(generator)
    if origin is None:
        yield Sentence(f"When every other term is 0, {scale.describe_prediction(interval)}", interval)
        return
    vocabulary = generator.vocabulary
    zeros = [
        predictor
        for predictor, (value, text) in origin.items()
        if text == f"{vocabulary.format_name(predictor)} is {vocabulary.format_value(predictor, '0')}"
        or (isinstance(predictor, DummySet) and not value.label)
    ]
    zeros = zeros if len(zeros) > 1 else []
    conditions = [text for predictor, (_, text) in origin.items() if predictor not in zeros]
    if names := [name for predictor in zeros for name in vocabulary.list_names(predictor)]:
        conditions.insert(0, f"{format_list(names)} are {'both' if len(names) == 2 else 'all'} 0")
    where = f"when {format_list(conditions)}, " if conditions else "on average, "
    yield make_sentence(where + scale.describe_prediction(interval), interval)
    outside = [
        vocabulary.format_name(predictor)
        for predictor, (value, _) in origin.items()
        if predictor.summary and not predictor.summary.low <= value.column[0] <= predictor.summary.high
    ]
    if outside:
        text = f"The intercept describes a case outside the observed range of {format_list(outside)}"
        yield Sentence(f"{text}, so it has no practical interpretation.")


def _find_origin(generator: SentenceGenerator) -> dict[InputVariable, tuple[Value, str]] | None:
    """Return the values at which every estimated column is zero, with their descriptions, if there are any."""
    inputs, origin, estimated_columns = generator.inputs, {}, set(generator.result.solution.column_indices.tolist())
    terms = {term for term in inputs.design.terms if not generator.contrasts.is_omitted(term)}
    # An omitted cell may mean that no row is at the reference levels.
    if generator.result.omitted and any(
        term not in terms and len(inputs.get_predictors(term)) > 1 for term in inputs.design.terms
    ):
        return None
    if not all(estimated_columns.issuperset(term.column_indices) for term in terms):
        return None
    format_condition = generator.vocabulary.format_condition
    for predictor in generator.predictors:
        main_terms = [
            term for term in inputs.get_terms(predictor) if inputs.get_predictors(term) == [predictor] and term in terms
        ]
        candidates = [(level, format_condition(predictor, level)) for level in predictor.levels]
        if predictor.factor and predictor.factor.coding == "dummy":
            candidates = [candidates[predictor.factor.reference]]
        elif predictor.summary and not predictor.levels:
            candidates = [
                (value, format_condition(predictor, value))
                for value in map(predictor.summary.make_value, (0, 1, predictor.summary.low))
            ]
            variable, summary = get_numeric_variables(inputs, predictor)[0], predictor.summary
            is_linear = compute_prediction_degree(inputs, predictor) == 1
            if inputs.dependencies[variable.node] == (predictor,) and (is_linear or variable.node.is_call("center")):
                root, _ = compute_root_and_step(variable, predictor)
                mean = "its mean of " if variable.node.is_call("center", "scale") else ""
                label = format_value_label(root, 4 if mean else 10)
                name, label = (
                    generator.vocabulary.format_name(predictor),
                    generator.vocabulary.format_value(predictor, label),
                )
                candidates.append((summary.make_value(root), f"{name} is {mean}{label}"))
        for value, description in candidates:
            if all(all(_iter_zero_flags(term, {predictor.node: value})) for term in main_terms):
                origin[predictor] = value, description
                break
        else:
            return None
    settings = {predictor.node: value for predictor, (value, _) in origin.items()}
    interactions = (term for term in terms if len(inputs.get_predictors(term)) > 1)
    return origin if all(any(_iter_zero_flags(term, settings)) for term in interactions) else None


def _iter_zero_flags(term: TermColumns, settings: dict[Node, Value]) -> Iterator[bool]:
    """Yield whether each component of the term is zero under `settings`."""
    return (float(abs(evaluate_component(component, settings)).max()) < 1e-9 for component in term.components)


def _describe_goodness_of_fit(result: FitResult, scale: OutcomeScale) -> Iterator[str]:
    solution, outcome, test = result.solution, scale.name, result.f
    if not result.method.is_least_squares:
        share = format_share(result.pseudo_r2)
        yield f"The log-likelihood is {share} closer to zero than that of a model without predictors (pseudo R²)."
    elif (variation := result.method.explain_r2(result)) is None:
        yield f"R² is {format_number(result.r2)}. In {result.method.short_name} it does not measure goodness of fit."
    elif test.df or solution.effect_solver or not solution.has_constant:
        name, variation = (
            "R²",
            re.sub(rf"(?:(?<= in )|(?<= mean )){re.escape(result.outcome)}(?= that |$)", lambda _: outcome, variation),
        )
        if not solution.has_constant:
            variation = f"the sum of squares of {outcome} about zero"
            name = "uncentered R², which cannot be compared with the usual one"
        text = f"The model explains {format_share(result.r2)} of {variation} ({name})"
        adjusted = (
            f", or {format_share(result.adj_r2)} after adjusting for its {solution.rank:,} parameters (adjusted R²)"
        )
        yield text + ("." if math.isnan(result.adj_r2) or solution.rank < 2 else f"{adjusted}.")
        if test.df and not math.isnan(result.within_r2):
            share = format_share(result.within_r2)
            yield f"The predictors explain {share} of the variation in {outcome} net of the fixed effects (within R²)."
    if result.root_mse > 0 and result.method.dependent_groups is not None:
        error_sd, group_sd = (format_number(math.sqrt(v)) for v in result.method.get_error_variances(solution))
        yield (
            f"The standard deviation of the errors in {outcome} is {group_sd} between groups "
            f"and {error_sd} within groups."
        )
    elif result.root_mse > 0:
        ratio = format_number(math.exp(min(result.root_mse * scale.log_factor, 700)))
        suffix = f", which is a factor of {ratio}" if scale.log_factor else ""
        unit = "" if scale.log_factor or scale.is_binary else scale.unit.difference_suffix
        error = f"{format_number(result.root_mse)}{unit} (root mean squared error)"
        yield f"The typical prediction error for {outcome} is {error}{suffix}."
    if math.isnan(test.statistic):
        return
    subject = f"Taken together, the predictors of {outcome} are" if test.df > 1 else f"The predictor of {outcome} is"
    text = f"{subject} {scale.format_significance(test.p_value)} ({test.phrase})"
    yield text + ("." if test.p_value < 1 - scale.level else ", which does not show that there is no association.")
