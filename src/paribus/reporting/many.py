"""The summary of many models: side by side if they fit on a screen, and otherwise an overview."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from paribus.design.matrix.design import INTERCEPT
from paribus.formatting.document import LINE_WIDTH, BulletList, DefinitionList, Document, Element, TextTable
from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_count, format_significant
from paribus.formatting.text import measure_display_width
from paribus.messages import Call, Message
from paribus.models.description import describe_dropped, describe_omitted, describe_sample
from paribus.models.many.collection import FitCollection
from paribus.models.result import FitResult
from paribus.reporting.layouts import build_layout
from paribus.reporting.model_lists import collect_model_notes, describe_failures, get_subgroup_label, list_model_names
from paribus.reporting.tables.table import table

_MAX_SIDE_BY_SIDE_MODELS = 6
_MAX_SIDE_BY_SIDE_TERMS = 60
_MAX_TABLE_WIDTH = LINE_WIDTH + 20
_MAX_LISTED_MODELS, _EDGE_MODEL_COUNT = 20, 5
_MAX_LISTED_TERMS = 20
_MAX_FORMULA_WIDTH = 60
_SIGNIFICANCE_LEVEL = 0.05


def build_many_summary[R: FitResult](fits: FitCollection[R]) -> Document:
    """Return the summary of `fits`, whose length is bounded whatever their number."""
    title = format_count(len(fits), "model")
    if not fits:
        return Document(title, [])
    if fits.failed:
        title += f", and {len(fits.failed):,} not fitted"
    elements = _build_side_by_side(fits) or _build_overview(fits)
    elements += [
        BulletList("Dropped", collect_model_notes(fits, _list_dropped, "counts")),
        BulletList("Omitted", collect_model_notes(fits, describe_omitted, "omitted terms")),
    ]
    return Document(title, elements, _list_notes(fits))


def _list_dropped(fit: FitResult) -> list[str]:
    return [counts] if (counts := describe_dropped(fit, counts_other_levels=False)) else []


def _build_side_by_side(fits: Sequence[FitResult]) -> list[Element]:
    """Return the regression table, or nothing if it is too large for a screen."""
    if len(fits) > _MAX_SIDE_BY_SIDE_MODELS or len({t for fit in fits for t in fit.terms}) > _MAX_SIDE_BY_SIDE_TERMS:
        return []
    # The rows keep the names that a hypothesis uses, and a list leaves the failures to the summary.
    layout = table(list(fits), names=list_model_names(fits), labels=False)._layout
    is_narrow = max(map(measure_display_width, layout.render_text().splitlines())) <= _MAX_TABLE_WIDTH
    return [layout] if is_narrow else []


def _build_overview(fits: Sequence[FitResult]) -> list[Element]:
    formulas = list(dict.fromkeys(fit.formula for fit in fits))
    sizes, where = sorted({fit.n for fit in fits}), fits[0].solution.sample.specification.where
    lines = {
        "Formula": formulas[0] if len(formulas) == 1 else "",
        "Estimator": _format_distinct(fit.method.short_name for fit in fits),
        "Observations": f"{sizes[0]:,}" if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,}",
        **{label: text for label, text in describe_sample(fits[0]) if label == "Weights"},
        "Where": "" if where is None else getattr(where, "text", str(where)),
        "Standard errors": _format_distinct(fit.covariance.label for fit in fits),
    }
    return [
        DefinitionList([(label, text) for label, text in lines.items() if text]),
        _build_model_table(fits, shows_formulas=len(formulas) > 1),
        *_summarize_terms(fits),
        Message(t"Every estimate is in {Call('tidy')}."),
    ]


def _format_distinct(texts: Iterable[str]) -> str:
    return format_list(list(dict.fromkeys(texts)), 3)


def _build_model_table(fits: Sequence[FitResult], *, shows_formulas: bool) -> TextTable:
    """Return a row for each model, or for the first and last few."""
    is_least_squares = fits[0].method.is_least_squares
    labels = {"formula": lambda fit: _shorten_formula(fit.formula)} if shows_formulas else {}
    labels |= {"subgroup": get_subgroup_label} if get_subgroup_label(fits[0]) else {}
    header = ["model", *labels, "observations", "R²" if is_least_squares else "pseudo R²"]

    def build_row(index: int) -> list[str]:
        fit = fits[index]
        r2 = fit.r2 if is_least_squares else fit.pseudo_r2
        cells = (get_label(fit) for get_label in labels.values())
        return [f"m{index + 1}", *cells, f"{fit.n:,}", "" if math.isnan(r2) else f"{r2:z.4f}"]

    indices = range(len(fits))
    if len(fits) <= _MAX_LISTED_MODELS:
        rows = list(map(build_row, indices))
    else:
        first, last = indices[:_EDGE_MODEL_COUNT], indices[-_EDGE_MODEL_COUNT:]
        rows = [*map(build_row, first), ["...", *[""] * (len(header) - 1)], *map(build_row, last)]
    return TextTable(header, rows, 1 + len(labels))


def _shorten_formula(formula: str) -> str:
    if len(formula) <= _MAX_FORMULA_WIDTH:
        return formula
    half_width = _MAX_FORMULA_WIDTH // 2 - 2
    prefix, suffix = formula[:half_width], formula[-half_width:]
    return f"{prefix.rpartition(' ')[0] or prefix} ... {suffix.partition(' ')[2] or suffix}"


def _summarize_terms(fits: Sequence[FitResult]) -> list[Element]:
    """Return the distribution of each slope across the models, for each outcome."""
    estimates: dict[tuple[str, str], list[tuple[float, float]]] = {}
    has_slopes = any(term != INTERCEPT for fit in fits for term in fit.terms)
    for fit in fits:
        for term, estimate, p_value in zip(fit.terms, fit.solution.coef.tolist(), np.asarray(fit.p).tolist()):
            if term != INTERCEPT or not has_slopes:
                estimates.setdefault((fit.outcome, term), []).append((estimate, p_value))
    term_ranks = {term: rank for rank, term in enumerate(dict.fromkeys(term for _, term in estimates))}
    keys = sorted(estimates, key=lambda key: term_ranks[key[1]])
    has_outcomes = len({outcome for outcome, _ in keys}) > 1
    rows = []
    for outcome, term in keys[:_MAX_LISTED_TERMS]:
        coef, p_values = np.array(estimates[outcome, term]).T
        is_significant = p_values < _SIGNIFICANCE_LEVEL
        counts = (int((is_significant & has_sign).sum()) for has_sign in (coef < 0, coef > 0))
        quantiles = map(format_significant, np.quantile(coef, (0, 0.5, 1)).tolist())
        rows.append([term, *[outcome] * has_outcomes, f"{len(coef):,}", *quantiles, *map("{:,}".format, counts)])
    header = ["term", *["outcome"] * has_outcomes, "models", "minimum", "median", "maximum", "negative", "positive"]
    legend = f"Negative and positive count the estimates of that sign with p < {_SIGNIFICANCE_LEVEL}, unadjusted."
    if len(keys) > len(rows):
        legend += f" These are the first {len(rows)} of {len(keys):,} rows."
    return [TextTable(header, rows, 1 + has_outcomes), legend] if rows else []


def build_styled_summaries[R: FitResult](fits: FitCollection[R], style: str, level: float) -> Document:
    """Return the full summary of each model in turn, in the layout of `style`."""
    elements: list[Element] = []
    for name, fit in zip(list_model_names(fits), fits):
        elements += [f"{name}: {fit.formula}", *build_layout(fit, style, level).build_document().elements]
    return Document("", elements, _list_notes(fits))


def _list_notes[R: FitResult](fits: FitCollection[R]) -> list[str]:
    return [*describe_failures(fits), *fits.notes, *collect_model_notes(fits, lambda fit: fit.notes)]
