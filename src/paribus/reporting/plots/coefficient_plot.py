"""A plot of coefficients and their confidence intervals, for one fit or several."""

from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go
import polars as pl

from paribus.design.matrix.design import INTERCEPT
from paribus.design.sample.specification import get_base_expression
from paribus.errors import FormulaError, suggest_names
from paribus.formatting.figures.theme import (
    LEGEND_BELOW,
    build_category_axis,
    count_lines,
    create_figure,
    escape_label,
    get_color,
    get_marker_symbol,
    set_title,
)
from paribus.formatting.numbers import format_count, format_percent, format_significant
from paribus.messages import Call
from paribus.models.many.collection import FitCollection
from paribus.models.statistics import FitStatistics
from paribus.reporting.model_lists import get_subgroup_label
from paribus.reporting.plots.plot_data import validate_fits
from paribus.reporting.plots.traces import REFERENCE_LINE, build_hover_template, get_interval_fields
from paribus.runtime import limits

_MAX_DEFAULT_TERMS = 200


def coefficients(
    fits: FitStatistics | Sequence[FitStatistics] | Mapping[str, FitStatistics],
    terms: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    separate_scales: bool = False,
    title: str | None = None,
) -> go.Figure:
    """Plot each coefficient with its confidence interval.

    Parameters
    ----------
    fits : Fit, Fits, sequence of Fit, or dict of str to Fit
        The models. The keys of a dict are their names in the legend.
    terms : str or sequence of str, optional
        The coefficients to show, in order. The name of a factor selects all its levels. The default is the first 200
        coefficients other than the intercept.
    level : float, default 0.95
        Confidence level of the intervals.
    separate_scales : bool, default False
        Whether each term has its own horizontal scale, with its values printed beside it. Terms in very different
        units are then all legible.
    title : str, optional
        Replaces the default title.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> fit = pb.regress("wage ~ educ + exper", pb.example("wages"))
    >>> pb.plot.coefficients(fit).layout.yaxis.ticktext
    ('educ', 'exper')
    """
    fits_by_name = _label_fits(fits)
    frames = {name: fit.tidy(level) for name, fit in fits_by_name.items()}
    selected_terms = _select_terms(list(fits_by_name.values()), terms)
    note = f"Lines are {format_percent(level)} confidence intervals."
    if len(selected_terms) > 1:
        note += " Each coefficient is per unit of its own term."
    if separate_scales:
        note += " Each term has its own scale, so compare an interval with zero and not with other terms."
    if len(selected_terms) > _MAX_DEFAULT_TERMS and terms is None:
        note += f" The first {_MAX_DEFAULT_TERMS} of {len(selected_terms):,} terms are shown."
        selected_terms = selected_terms[:_MAX_DEFAULT_TERMS]
    if len(sizes := {fit.n for fit in fits_by_name.values()}) > 1:
        note += f" The fits use different samples, of {min(sizes):,} to {max(sizes):,} observations."
    if any(frame.filter(frame["term"].is_in(selected_terms))["conf_low"].is_nan().any() for frame in frames.values()):
        note += " A point without a line has no standard error."
    if isinstance(fits, FitCollection) and fits.failed:
        note += f" Not fitted: {format_count(len(fits.failed), 'model')}."
    outcomes = " or ".join(dict.fromkeys(fit.outcome for fit in fits_by_name.values()))
    is_row_per_fit = len(selected_terms) == 1 < len(fits_by_name)  # Then each fit gets a row, and no legend is needed.
    series_count = 1 if is_row_per_fit else len(fits_by_name)
    labels = [escape_label(row, 40, 2) for row in (fits_by_name if is_row_per_fit else selected_terms)]
    row_indices = {term: index for index, term in enumerate(selected_terms)}
    spacing = max(12 + 14 * max(map(count_lines, labels)), 10 + (18 if separate_scales else 11) * series_count)
    figure = create_figure(
        f"Coefficient of {selected_terms[0]}" if is_row_per_fit else "Coefficients",
        f"change in predicted {outcomes}",
        note=note,
        plot_height=max(spacing * len(labels), 140) + (20 * series_count if series_count > 1 else 0),
        showlegend=series_count > 1,
        legend=LEGEND_BELOW,  # Plotly places a vertical legend with these anchors outside the figure.
        yaxis=build_category_axis(labels),
    )
    scales = _compute_scales(pl.concat(frames.values())) if separate_scales else {}
    for i, (name, frame) in enumerate(frames.items()):
        frame = frame.filter(frame["term"].is_in(selected_terms))
        estimates, intervals = frame["estimate"].to_numpy(), frame.select("conf_low", "conf_high").to_numpy()
        offset = i if is_row_per_fit else (i - (series_count - 1) / 2) * 0.7 / series_count
        y = np.array([row_indices[term] for term in frame["term"]]) + offset
        divisors = np.array([scales.get(term) or 1.0 for term in frame["term"]])
        figure.add_scatter(
            x=estimates / divisors,
            y=y,
            text=[escape_label(term, 60) for term in frame["term"]],
            customdata=np.column_stack([intervals, estimates]),
            error_x={"array": (intervals[:, 1] - estimates) / divisors, "width": 0, "color": get_color(i)},
            mode="markers",
            marker={"color": get_color(i), "symbol": get_marker_symbol(i), "size": 8},
            name=escape_label(name, 85, 1),
            hovertemplate=build_hover_template(("estimate", "customdata[2]:,.4~r"), *get_interval_fields(level)),
        )
        if separate_scales:
            figure.layout.annotations += tuple(map(_build_value_annotation, y, estimates, intervals))
    if separate_scales:
        margin = 20 + 7 * max(len(annotation.text) for annotation in figure.layout.annotations)
        figure.update_layout(xaxis={"range": [-1.08, 1.08], "tickvals": [0]}, margin={"r": margin})
    return set_title(figure, title).add_vline(0, line=REFERENCE_LINE)


def _compute_scales(frame: pl.DataFrame) -> dict[str, float]:
    """Return the largest absolute estimate or finite confidence limit of each term."""
    values = pl.col("estimate", "conf_low", "conf_high")
    largest = pl.max_horizontal(pl.when(values.is_finite()).then(values.abs())).max()
    return dict(frame.group_by("term").agg(largest).iter_rows())


def _build_value_annotation(y: float, estimate: float, interval: np.ndarray) -> dict[str, object]:
    text = format_significant(estimate, 3)
    if np.isfinite(interval).all():
        text += f" ({' to '.join(format_significant(limit, 3) for limit in interval)})"
    position = {"x": 1, "xref": "paper", "xanchor": "left", "xshift": 8, "y": y}
    return {**position, "text": text.replace("-", "−"), "showarrow": False, "font": {"size": 12}}


def _label_fits(
    fits: FitStatistics | Sequence[FitStatistics] | Mapping[str, FitStatistics],
) -> dict[str, FitStatistics]:
    results = validate_fits(fits, needs_rows=False)
    if len(results) > limits.MAX_PLOTTED_FITS:
        raise FormulaError(
            f"A plot of coefficients holds at most {limits.MAX_PLOTTED_FITS:,} fits, not {len(results):,}.",
            t"Give fewer, or plot one term with {Call('specification_curve')}.",
        )
    if isinstance(fits, Mapping):
        return dict(zip(map(str, fits), results))
    subgroups = list(map(get_subgroup_label, results))
    shows_formulas = not all(subgroups) or len({fit.formula for fit in results}) > 1
    return {
        f"({number}) {', '.join(filter(None, [subgroup, fit.formula if shows_formulas else '']))}": fit
        for number, (fit, subgroup) in enumerate(zip(results, subgroups), 1)
    }


def _select_terms(fits: list[FitStatistics], terms: str | Sequence[str] | None) -> list[str]:
    all_terms = dict.fromkeys(term for fit in fits for term in fit.terms)
    if terms is None:
        selected_terms = [term for term in all_terms if term != INTERCEPT] or list(all_terms)
    else:
        selected_terms = []
        for name in map(str, terms if isinstance(terms, list | tuple) else [terms]):
            matches = [name] if name in all_terms else [term for fit in fits for term in _find_coefficients(fit, name)]
            if not matches:
                raise FormulaError(f"{name!r} is not among the estimated terms.", suggest_names(name, all_terms))
            selected_terms += matches
    if not selected_terms:
        raise FormulaError("There are no coefficients to plot.", "Select at least one estimated term.")
    return list(dict.fromkeys(selected_terms))


def _find_coefficients(fit: FitStatistics, name: str) -> list[str]:
    design = fit.solution.design
    terms = [
        term
        for term in design.terms
        if name in (term.label, ":".join(get_base_expression(node).label for node in term.term))
    ]
    return [design.names[index] for index in design.get_column_indices(terms) if design.names[index] in fit.coef]
