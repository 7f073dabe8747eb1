"""The contents of the report, independent of its file format."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import plotly.graph_objects as go

from paribus.design.matrix.design import INTERCEPT
from paribus.errors import ParibusError
from paribus.formatting.document import Document
from paribus.formatting.figures.theme import COLORS
from paribus.messages import Call, Message
from paribus.models.result import FitResult
from paribus.postestimation.diagnostics.diagnostics import compute_diagnostics
from paribus.postestimation.explanation.explain import explain_fit
from paribus.postestimation.marginal_effects.inputs import InputVariable, InputVariables
from paribus.reporting.plots.coefficient_plot import coefficients
from paribus.reporting.plots.model_plots import plot_lines
from paribus.reporting.plots.plot_data import PlotData, collect_plot_data
from paribus.reporting.plots.predictions import find_plot_inputs, substitute_products
from paribus.reporting.plots.residual_plots import plot_added_variable, plot_normal_quantiles, plot_residuals
from paribus.reporting.summary import build_summary
lazy from paribus.postestimation.diagnostics.glm import compute_glm_diagnostics

_MAX_ADDED_VARIABLE_PLOTS = 6
_MAX_PREDICTION_PLOTS = 6

type Item = Document | go.Figure | Message
type Sections = dict[str, list[Item]]


def build_sections(result: FitResult) -> Sections:
    """Return the items under each heading."""
    # This pass is outside `_try_build`, so that data that has changed since the fit raises an error.
    data = collect_plot_data(result)
    sections: Sections = {
        "Estimates": [
            build_summary(result),
            *_try_build("The plot of coefficients", lambda: [coefficients(result, separate_scales=True)]),
        ],
        "Interpretation": _try_build("The explanation", lambda: [explain_fit(result).build_document()])
        + _try_build("The plots of predictions", lambda: _iter_prediction_plots(data)),
    }
    if not result.method.is_least_squares:
        sections["Diagnostics"] = _try_build("The diagnostics", lambda: _iter_glm_diagnostics(data))
        return sections
    sections |= {
        "Diagnostics": _try_build("The table of diagnostics", lambda: [_build_diagnostics(result)])
        + _try_build("The plots of residuals", lambda: [plot_residuals(data), plot_normal_quantiles(data)]),
        "Added-variable plots": _try_build("The added-variable plots", lambda: _iter_added_variable_plots(data)),
    }
    return {heading: items for heading, items in sections.items() if items}


def _try_build(name: str, build_items: Callable[[], Iterable[Item]]) -> list[Item]:
    """Return the items, or the reason that they do not suit the fit."""
    try:
        return list(build_items())
    except ParibusError as error:
        return [Message(f"{name} cannot be shown.", error.message)]


def _build_diagnostics(result: FitResult) -> Document:
    diagnostics = compute_diagnostics(result, first_row=1)
    document = diagnostics.build_document()
    if diagnostics.influential is None or "row" not in diagnostics.influential:
        return document
    note = "Row 1 is the first row of data, below the header. Rows that the fit dropped are counted."
    return replace(document, notes=(*document.notes, note))


def _iter_glm_diagnostics(data: PlotData) -> Iterator[Item]:
    diagnostics = compute_glm_diagnostics(data.result)
    yield from (diagnostics.build_document(), diagnostics.plot())
    yield plot_residuals(data) if diagnostics.roc is None else diagnostics.plot("roc")


def _iter_prediction_plots(data: PlotData) -> Iterator[Item]:
    """Plot predictions against the first continuous variable, or else factor, and each variable with a curve."""
    data = replace(data, result=substitute_products(data.result))
    inputs, estimated_columns = find_plot_inputs(data.result), set(data.result.solution.column_indices.tolist())
    variables = [
        variable
        for variable in inputs.all
        if not inputs.is_absorbed(variable)
        and estimated_columns.intersection(inputs.design.get_column_indices(inputs.get_terms(variable)))
    ]
    continuous = [variable for variable in variables if not variable.levels]
    groupings = [variable for variable in variables if 2 <= len(variable.levels) <= len(COLORS)]
    curved = [variable for variable in continuous if _is_transformed(inputs, variable)]
    selected = list(dict.fromkeys((continuous or groupings)[:1] + curved))
    if len(selected) > _MAX_PREDICTION_PLOTS:
        yield Message(
            f"These are the first {_MAX_PREDICTION_PLOTS} of {len(selected):,} fitted curves.",
            t"{Call('pb.plot.lines')} plots any other.",
        )
    for x in selected[:_MAX_PREDICTION_PLOTS]:
        terms = set(inputs.get_terms(x))
        interacting = [variable for variable in groupings if terms.intersection(inputs.get_terms(variable))]
        by = next((variable for variable in interacting + groupings if variable is not x), None)
        yield from _try_build(f"The plot of predictions by {x.label}", partial(_plot_predictions, data, inputs, x, by))


def _plot_predictions(data: PlotData, inputs: InputVariables, x: InputVariable, by: InputVariable | None) -> list[Item]:
    return [plot_lines(data, inputs, x, by)]


def _is_transformed(inputs: InputVariables, variable: InputVariable) -> bool:
    """Whether a term holds a function of `variable`, such as its square, its logarithm or a spline."""
    return any(variable in variables and node != variable.node for node, variables in inputs.dependencies.items())


def _iter_added_variable_plots(data: PlotData) -> Iterator[Item]:
    terms = [term for term in data.result.terms if term != INTERCEPT]
    if len(terms) > _MAX_ADDED_VARIABLE_PLOTS:
        yield Message(
            f"These are the first {_MAX_ADDED_VARIABLE_PLOTS} of {len(terms):,} terms.",
            t"{Call('pb.plot.added_variable')} plots any other.",
        )
    for term in terms[:_MAX_ADDED_VARIABLE_PLOTS]:
        yield plot_added_variable(data, term)
