"""Sentences on the average differences in probability that a logit or probit implies."""

import math
from collections.abc import Iterator
from dataclasses import replace

from paribus.models.result import FitResult
from paribus.postestimation.explanation.derived_columns import resolve_derived_columns
from paribus.postestimation.explanation.sentences import Section, SentenceGenerator, make_sentence
from paribus.postestimation.explanation.vocabulary import Vocabulary
from paribus.postestimation.explanation.wording import IntervalEstimate, OutcomeScale
from paribus.postestimation.marginal_effects.slopes import compute_slopes

_MAX_COMPARISONS = 12


def iter_probability_sections(result: FitResult, scale: OutcomeScale, vocabulary: Vocabulary) -> Iterator[Section]:
    model = resolve_derived_columns(result.solution, merge_dummies=False)
    generator = SentenceGenerator(result, model, scale, vocabulary)
    for predictor in generator.predictors:
        if model.inputs.is_absorbed(predictor) or len(predictor.levels) > _MAX_COMPARISONS:
            continue
        name, prefix = vocabulary.format_name(predictor), generator.format_prefix([predictor], {})
        phrases = [
            f"on average for each additional {vocabulary.get_unit(predictor.label).singular or 'unit'} of {name}"
        ]
        if predictor.levels:
            groups = (vocabulary.format_groups(predictor, *levels) for _, *levels in predictor.list_comparisons())
            phrases = [f"on average for {first} than for {second}" for first, second in groups]
        slopes = compute_slopes(replace(result, solution=model.solution), variables=predictor.label)
        rows = slopes.tidy(scale.level).select("estimate", "conf_low", "conf_high", "p_value").rows()
        sentences = [
            make_sentence(prefix + scale.describe_change(interval := IntervalEstimate(*row), phrase), interval)
            for row, phrase in zip(rows, phrases)
            if not math.isnan(row[0])
        ]
        yield Section(predictor.label, name, sentences)
