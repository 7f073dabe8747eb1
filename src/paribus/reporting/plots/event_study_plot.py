"""A plot of several event studies on one pair of axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import plotly.graph_objects as go

from paribus.errors import DataError
from paribus.formatting.figures.event_study import plot_event_studies
from paribus.formatting.lists import format_list
from paribus.messages import Call
from paribus.runtime import limits
lazy from paribus.postestimation.event_study.result import EventStudy


def event_study(
    studies: EventStudy | Sequence[EventStudy] | Mapping[str, EventStudy],
    *,
    level: float = 0.95,
    title: str | None = None,
) -> go.Figure:
    """Plot the effects of event studies by event time, with pointwise intervals and simultaneous bands.

    Parameters
    ----------
    studies : EventStudy, sequence of EventStudy, or dict of str to EventStudy
        Results of `paribus.event_study`. The keys of a dict are their names in the legend; the default is the method.
    level : float, default 0.95
        Confidence level of the intervals, and of each study's band.
    title : str, optional
        Replaces the default title.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> castle, design = pb.example("castle"), {"unit": "state", "time": "year", "treated": "treated"}
    >>> studies = [pb.event_study("homicide ~ 1", castle, method=name, **design) for name in ("imputation", "twfe")]
    >>> [trace.name for trace in pb.plot.event_study(studies).data if trace.showlegend is None]
    ['Imputation', 'TWFE', 'Reference']
    """
    values: Any = studies.values() if isinstance(studies, Mapping) else studies
    results = list(values) if isinstance(studies, Mapping | list | tuple) else [values]
    if not results or not all(isinstance(result, EventStudy) for result in results):
        raise DataError(t"This plot takes one or more results of {Call('event_study')}.", "Give one, a list or a dict.")
    if len(results) > limits.MAX_PLOTTED_STUDIES:
        raise DataError(
            f"A plot shows at most {limits.MAX_PLOTTED_STUDIES} event studies, not {len(results):,}.", "Give fewer."
        )
    if len(steps := list(dict.fromkeys(result.step for result in results))) > 1:
        raise DataError(f"The studies count event time in different steps: {format_list(steps)}.", "Plot them apart.")
    names = list(map(str, studies)) if isinstance(studies, Mapping) else [r.result.method.short_name for r in results]
    if len(set(names)) < len(names):
        names = [f"({number}) {name}" for number, name in enumerate(names, 1)]
    frames = {name: result.tidy(level, simultaneous=True) for name, result in zip(names, results)}
    outcomes = format_list(list(dict.fromkeys(result.result.outcome for result in results)))
    return plot_event_studies(frames, outcomes, steps[0], level, title)
