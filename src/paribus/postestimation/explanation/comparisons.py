"""Choose the comparisons to describe: the size of a step, its start, and the values of the other predictors."""

import math
from dataclasses import dataclass

import numpy as np

from paribus.design.matrix.transforms import NumericVariable
from paribus.postestimation.explanation.vocabulary import Unit, Vocabulary
from paribus.postestimation.marginal_effects.inputs import (
    InputVariable,
    InputVariables,
    Value,
    VariableSummary,
    format_value_label,
    strip_grouping,
)
from paribus.postestimation.marginal_effects.scenarios import evaluate_component


@dataclass(frozen=True)
class Step:
    """A change in one predictor.

    Attributes
    ----------
    phrase : str
        Completes "y is 3 higher ...".
    name : str
        Completes "the difference in y ...".
    """

    before: Value
    after: Value
    phrase: str
    name: str


def get_numeric_variables(inputs: InputVariables, predictor: InputVariable) -> list[NumericVariable]:
    nodes = dict.fromkeys(node for term in inputs.get_terms(predictor) for node in term.term)
    variables = (inputs.design.variables[node] for node in nodes if predictor in inputs.dependencies[node])
    return [variable for variable in variables if isinstance(variable, NumericVariable)]


def compute_prediction_degree(inputs: InputVariables, predictor: InputVariable) -> float:
    """Return the degree of the prediction as a polynomial in a continuous predictor."""
    return max(
        sum(
            component.compute_degree(predictor.node)
            for node, component in zip(term.term, term.components)
            if isinstance(component, NumericVariable) and predictor in inputs.dependencies[node]
        )
        for term in inputs.get_terms(predictor)
    )


def is_logged(inputs: InputVariables, predictor: InputVariable) -> bool:
    """Whether the prediction is linear in the predictor's logarithm."""
    variable, summary = _get_sole_variable(inputs, predictor), predictor.summary
    if not (variable and summary and summary.low > 0 and variable.compute_degree(predictor.node) == math.inf):
        return False
    # Equal ratios give equal increments, which also recognizes log(x / 1000), 100 * log(x) and center(log(x)).
    points = np.geomspace(summary.low / 2, summary.high * 2, 5).tolist()
    increments = np.diff(
        [evaluate_component(variable, {predictor.node: summary.make_value(x)}) for x in points], axis=0
    )
    return bool(increments.all()) and np.allclose(increments, increments[0], rtol=1e-9, atol=0)


def _get_sole_variable(inputs: InputVariables, predictor: InputVariable) -> NumericVariable | None:
    """Return the only variable through which a predictor enters the model, if that depends on no other predictor."""
    variables = get_numeric_variables(inputs, predictor)
    return variables[0] if len(variables) == 1 and inputs.dependencies[variables[0].node] == (predictor,) else None


def compute_root_and_step(variable: NumericVariable, predictor: InputVariable) -> tuple[float, float]:
    """For a variable that is linear in a predictor, return its root and the step that raises it by one."""
    summary = predictor.summary
    assert summary
    low, high = (
        evaluate_component(variable, {predictor.node: summary.make_value(x)})[0] for x in (summary.low, summary.high)
    )
    step = (summary.high - summary.low) / (high - low)
    return summary.low - low * step, step


def choose_steps(
    inputs: InputVariables, predictor: InputVariable, vocabulary: Vocabulary, enlarged: bool = False
) -> list[Step]:
    """A nonlinear predictor gets several steps. `enlarged` chooses a size near its standard deviation."""
    if predictor.levels:
        return [
            _make_level_step(predictor, before, after, vocabulary) for _, before, after in predictor.list_comparisons()
        ]
    summary = predictor.summary
    assert summary
    name = vocabulary.format_name(predictor)
    if is_logged(inputs, predictor):
        phrase = f"for each 10% increase in {name}"
        return [Step(summary.make_value(summary.mean), summary.make_value(1.1 * summary.mean), phrase, phrase)]
    if compute_prediction_degree(inputs, predictor) != 1:
        size = 1.0 if 2 <= summary.std < 100 and not enlarged else _choose_resolution(summary)
        last_start = _round_down(summary.high - size, size)
        starts = dict.fromkeys(min(start, last_start) for start in _choose_typical_values(summary))
        return [
            _make_range_step(predictor, summary.make_value(start), summary.make_value(start + size), vocabulary)
            for start in starts
        ]
    size, variable = _choose_step_size(summary, enlarged), _get_sole_variable(inputs, predictor)
    if variable and strip_grouping(variable.node) != predictor.node:
        # The step that the coefficient itself describes.
        coefficient_step = abs(compute_root_and_step(variable, predictor)[1])
        if strip_grouping(variable.node).is_call("scale"):
            amount = format_value_label(coefficient_step, 3) + vocabulary.get_unit(predictor.label).difference_suffix
            return [
                _make_increase_step(
                    summary, coefficient_step, f"increase of one standard deviation ({amount}) in {name}"
                )
            ]
        if coefficient_step <= summary.high - summary.low and not enlarged:
            size = float(f"{coefficient_step:.10g}")
    unit = Unit("days") if summary.is_date else vocabulary.get_unit(predictor.label)
    # "Each additional year of years of schooling" would repeat the unit.
    if not unit.name or unit.name.lower() in name.lower().split():
        increase = f"{'one' if size == 1 else format_value_label(size)}-{unit.singular or 'unit'} increase in {name}"
    else:
        amount = unit.singular if size == 1 else format_value_label(size) + unit.difference_suffix
        increase = f"additional {amount} of {name}"
    return [_make_increase_step(summary, size, increase)]


def _make_increase_step(summary: VariableSummary, size: float, increase: str) -> Step:
    phrase = f"for each {increase}"
    return Step(summary.make_value(summary.mean), summary.make_value(summary.mean + size), phrase, phrase)


def _round_down(value: float, size: float) -> float:
    return math.floor(value / size + 1e-9) * size


def _choose_step_size(summary: VariableSummary, enlarged: bool) -> float:
    """Return one unit, unless the data spans less or `enlarged` is set."""
    if summary.std and (enlarged or (summary.high - summary.low <= 1 and not summary.is_integer)):
        return 10.0 ** math.floor(math.log10(summary.std))
    return 1.0


def _choose_resolution(summary: VariableSummary) -> float:
    """Return a power of ten below the standard deviation, and at least one for integers."""
    return max(10.0 ** math.floor(math.log10(summary.std / 2 or 1)), float(summary.is_integer))


def _make_level_step(predictor: InputVariable, before: Value, after: Value, vocabulary: Vocabulary) -> Step:
    group, base = vocabulary.format_groups(predictor, before, after)
    return Step(before, after, f"for {group} than for {base}", f"for {group} relative to {base}")


def _make_range_step(predictor: InputVariable, before: Value, after: Value, vocabulary: Vocabulary) -> Step:
    span = f"from {before.label} to {vocabulary.format_value(predictor, after.label)}"
    phrase = f"when {vocabulary.format_name(predictor)} rises {span}"
    return Step(before, after, phrase, phrase)


def _choose_typical_values(summary: VariableSummary) -> list[float]:
    """Return round values near the mean and one standard deviation either side of it, within the data's range."""
    if not summary.std:
        return [summary.low]
    resolution = _choose_resolution(summary)
    lowest, highest = -_round_down(-summary.low, resolution), _round_down(summary.high, resolution)
    values = (round((summary.mean + sign * summary.std) / resolution) * resolution for sign in (-1, 0, 1))
    return list(dict.fromkeys(min(max(value, lowest), highest) for value in values))


def choose_moderator_values(moderator: InputVariable, predictor: InputVariable) -> list[Value]:
    """Return the values at which to hold a moderator. If `predictor` is a threshold on it, that is the only one."""
    if moderator.levels or not moderator.summary:
        return list(moderator.levels)
    operands = predictor.node.args
    if predictor.node.is_chain("<", "<=", ">", ">=") and len(operands) == 2 and moderator.node in operands:
        threshold = operands[operands[0] == moderator.node]
        if threshold.kind == "number":
            return [moderator.summary.make_value(threshold.value)]
    return [moderator.summary.make_value(value) for value in _choose_typical_values(moderator.summary)]
