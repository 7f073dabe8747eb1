"""Average predictions with one or two input variables set to given values in every observation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from paribus.arrays import Floats
from paribus.data.sources.source import normalize_name
from paribus.errors import EstimationError, FormulaError, suggest_names
from paribus.formula.derivatives import contains
from paribus.messages import Argument
from paribus.models.coefficients import compute_critical_value
from paribus.models.estimator import Operation
from paribus.models.result import FitResult
from paribus.postestimation.explanation.derived_columns import resolve_derived_columns
from paribus.postestimation.marginal_effects.averages import Point, is_linear, sum_predictions
from paribus.postestimation.marginal_effects.inputs import InputVariable, InputVariables, Value, find_inputs
from paribus.postestimation.marginal_effects.scenarios import Contrasts, Scenario, compute_average_rows
from paribus.reporting.plots.plot_data import PlotData, validate_fit
from paribus.runtime.threads import numerical_context


def find_plot_inputs(fit: FitResult) -> InputVariables:
    validate_fit(fit).method.require(Operation.PREDICTION_PLOT, "A plot of predictions")
    return find_inputs(fit.solution)


def substitute_products(fit: FitResult, *names: Any) -> FitResult:
    """Return `fit` with stored squares and products, such as expersq, expressed through the columns behind them.

    It is unchanged if one of `names`, the variables to plot, is itself such a column.
    """
    validate_fit(fit).method.require(Operation.PREDICTION_PLOT, "A plot of predictions")
    with numerical_context():
        model = resolve_derived_columns(fit.solution, merge_dummies=False)
    derived_names = {normalize_name(product.column.label) for product in model.products}
    if not derived_names or derived_names.intersection(normalize_name(str(name)) for name in names):
        return fit
    return replace(fit, solution=model.solution)


def resolve_input(inputs: InputVariables, parameter: str, name: Any) -> InputVariable:
    """Return the input variable called `name`, or the only one in a term of that name, such as log(income)."""
    if not isinstance(name, str):
        raise FormulaError(
            t"{Argument(parameter)} takes a name, not a {type(name).__name__}.", "Name a model variable."
        )
    by_label = {
        term.label: variables[0] for term in inputs.design.terms if len(variables := inputs.get_predictors(term)) == 1
    }
    by_label |= {variable.label: variable for variable in inputs.all}
    key = normalize_name(name)
    match = by_label.get(name) or next((by_label[label] for label in by_label if normalize_name(label) == key), None)
    effects = inputs.design.formula.effects
    absorbed_keys = {normalize_name(node.label) for effect in effects for node in (*effect.key, *effect.slopes)}
    if inputs.is_absorbed(match) if match else key in absorbed_keys:
        raise EstimationError(
            f"The absorbed effects include part of the effect of {name!r}, and have no coefficients to plot.",
            "Write them as terms with factor(), or plot another column.",
        )
    if match is None:
        suggestion = suggest_names(name, (variable.label for variable in inputs.all))
        raise FormulaError(t"{Argument(parameter, name)} is not a variable of the model's terms.", suggestion)
    return match


@dataclass(frozen=True, eq=False)
class AveragePredictions:
    """Predictions, which are NaN where not estimable, with their margins of error and a note for the figure."""

    values: Floats
    margins: Floats
    note: str


def compute_average_predictions(
    data: PlotData, inputs: InputVariables, axes: Mapping[InputVariable, Sequence[Value]], level: float = 0.95
) -> AveragePredictions:
    """Predict at every combination of the values in `axes`. The arrays have one dimension for each of `axes`."""
    result = data.result
    solution, covariance = result.solution, result.covariance
    varied = [variable for variable in inputs.all if any(contains(variable.node, axis.node) for axis in axes)]
    points = [dict(zip((axis.node for axis in axes), values)) for values in product(*axes.values())]
    with numerical_context():
        if is_linear(solution, result.method):
            values, contrasts, standard_errors = _predict_linear(data, inputs, varied, points)
        else:
            averages = sum_predictions(solution, result.method, points, None, with_effects=False)
            values, contrasts = averages.estimates, averages.contrasts
            standard_errors = covariance.compute_standard_errors(contrasts)
        margins = compute_critical_value(level, covariance.compute_degrees_of_freedom(contrasts)) * standard_errors
    non_estimable = np.isnan(values)
    if non_estimable.mean() >= 0.95:
        raise EstimationError(
            f"These predictions are not estimable: {' or '.join(axis.label for axis in axes)} is collinear with other "
            "terms or fixed effects.",
            "See the omitted terms, and plot other columns.",
        )
    notes = []
    if solution.effect_solver or len(inputs.all) > len(varied):
        notes.append("The other variables are held constant, by averaging over the observations.")
    if non_estimable.any():
        notes.append("Predictions that are not estimable are omitted.")
    shape = [len(values) for values in axes.values()]
    predictions = values.reshape(shape)
    return AveragePredictions(predictions, margins.reshape(shape), " ".join(notes))


def _predict_linear(
    data: PlotData, inputs: InputVariables, varied: Sequence[InputVariable], points: Sequence[Point]
) -> tuple[Floats, Floats, Floats]:
    """Return the predictions, their orthonormal contrasts and their standard errors."""
    result, means = data.result, data.column_means
    solution, covariance = result.solution, result.covariance
    rows = np.tile(means, (len(points), 1))
    scenarios = [Scenario(variable, columns=point) for variable in varied for point in points]
    average_rows = np.split(compute_average_rows(solution, inputs, scenarios)[:, 0], len(varied))
    for variable, variable_rows in zip(varied, average_rows):
        indices = solution.design.get_column_indices(inputs.get_terms(variable))
        rows[:, indices] = variable_rows[:, indices]
    # Each prediction is the mean prediction plus a contrast, which needs no coefficient of an absorbed effect.
    deviations, evaluator = rows - means, Contrasts(solution, inputs)
    differences = np.max([evaluator.estimate(variable, deviations)[0] for variable in varied], axis=0)
    mean = data.mean_fitted if solution.effect_solver else means[solution.column_indices] @ solution.coef
    contrasts = np.nan_to_num(deviations if solution.effect_solver else rows)
    contrasts = contrasts[:, solution.column_indices] @ solution.r_inverse
    standard_errors = covariance.compute_standard_errors(contrasts)
    if solution.effect_solver and covariance.is_classical:
        standard_errors = np.hypot(standard_errors, result.root_mse / result.n**0.5)
    return np.asarray(mean + differences, float), contrasts, standard_errors
