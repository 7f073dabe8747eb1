"""A fit's sample and omitted terms as labeled lines, for any result that reports them."""

from collections.abc import Mapping

from paribus.design.matrix.design import Design
from paribus.design.matrix.factors import Factor
from paribus.design.matrix.terms import FactorCoding
from paribus.formatting.numbers import format_count
from paribus.models.sample_summary import SampleSummary
from paribus.models.statistics import FitStatistics

DROP_DESCRIPTIONS = {
    "where": "outside the condition",
    "outside breaks": "outside the breaks of cut()",
    "missing": "with a missing value",
    "non-finite": "with a non-finite value",
    "zero weight": "with zero weight",
    "separated": "whose outcome is predicted perfectly (separated)",
    "unknown start": "of units whose start of treatment is unknown",
    "always treated": "of units that are always treated",
    "no control": "with no control to compare with",
    "no reference": "of cohorts with no observation at the reference time",
    "singleton": "alone in an absorbed level (singleton)",
    "unknown level": "with a level that the fit does not have",
    "not estimable": "whose prediction the fit does not determine",
    "failed fit": "in folds without which the model cannot be fitted",
    "training only": "at the first times, which serve only for training",
}
_MAX_OMITTED_SHOWN = 20
_MAX_MISSING_SHOWN = 10


def describe_sample(result: FitStatistics) -> list[tuple[str, str]]:
    lines = describe_observations(result.sample_summary, result.solution.design, result.method.observation_noun)
    return [*lines, ("Standard errors", result.covariance.label)]


def describe_observations(sample: SampleSummary, design: Design, noun: str = "observation") -> list[tuple[str, str]]:
    repeats = f", from {sample.row_count:,} rows repeated by {sample.counts}" if sample.counts else ""
    effects = (f"{effect.name} ({format_count(effect.grouping.level_count, 'level')})" for effect in design.projections)
    lines = {
        f"{noun.capitalize()}s": f"{sample.n:,}{repeats}",
        "Dropped": format_drop_counts(sample.dropped),
        "Missing or non-finite": _format_missing_counts(sample.missing),
        "Common sample with": "; ".join(sample.common_formulas),
        "Where": sample.condition_text,
        "Weights": sample.weights,
        "Fixed effects": ", ".join(effects) if design.formula.effects else "",
    }
    return [(label, text) for label, text in lines.items() if text]


def describe_dropped(result: FitStatistics, *, counts_other_levels: bool = True) -> str:
    """Return the counts by reason. Without `counts_other_levels`, one that only `by` causes is left out."""
    counts = dict(result.dropped)
    if not counts_other_levels and not result.sample_summary.where:
        counts.pop("where", None)
    return format_drop_counts(counts)


def format_drop_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {DROP_DESCRIPTIONS[reason]}" for reason, count in counts.items())


def describe_missing(result: FitStatistics) -> str:
    return _format_missing_counts(result.missing)


def _format_missing_counts(counts: Mapping[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    parts = [f"{name} ({format_count(count, 'row')})" for name, count in ranked]
    if (excess := len(parts) - _MAX_MISSING_SHOWN) > 1:
        parts[_MAX_MISSING_SHOWN:] = [f"and {excess:,} more columns"]
    return ", ".join(parts)


def describe_omitted(result: FitStatistics) -> list[str]:
    lines = [cause if cause.startswith(f"{term} ") else f"{term}: {cause}" for term, cause in result.omitted.items()]
    excess = len(lines) - _MAX_OMITTED_SHOWN
    return lines if excess <= 1 else [*lines[:_MAX_OMITTED_SHOWN], f"and {excess:,} more, which are all in `omitted`"]


def describe_reference_levels(design: Design) -> list[tuple[str, str]]:
    """Return a labeled line with the reference level of each factor, if there is any."""
    references = [f"{factor.label} = {factor.reference_label}" for factor in find_reference_factors(design)]
    return [("Reference levels", ", ".join(references))] if references else []


def find_reference_factors(design: Design) -> list[Factor]:
    """Return the factors whose coefficients are differences from a reference level."""
    factors = (
        coding.factor
        for term in design.terms
        for coding in term.components
        if isinstance(coding, FactorCoding) and coding.is_dummies and not coding.is_full and coding.width
    )
    return list(dict.fromkeys(factors))
