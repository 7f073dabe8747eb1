"""Average slopes and contrasts of a generalized linear model, on the scale of its mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.covariance.effects import JointCovariance, build_joint_covariance, list_unidentified_effects
from paribus.design.sample.levels import Grouping
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.postestimation.marginal_effects.averages import Averages, Point, sum_predictions
from paribus.postestimation.marginal_effects.inputs import InputVariable, InputVariables, Value
from paribus.postestimation.marginal_effects.scenarios import build_derivative

# A predictor, with the two levels to compare or with none for its slope.
type Comparison = tuple[InputVariable, Sequence[Value]]


@dataclass(frozen=True, eq=False)
class MeanSlopes:
    """Estimates by comparison, point and group, with their gradients in the coordinates of `covariance`."""

    estimates: Floats
    gradients: Floats
    covariance: Covariance | JointCovariance
    notes: tuple[str, ...] = ()


def estimate_mean_slopes(
    result: FitResult,
    solution: LeastSquaresSolution,
    inputs: InputVariables,
    comparisons: Sequence[Comparison],
    points: Sequence[Point],
    grouping: Grouping | None,
) -> MeanSlopes:
    order = np.arange(len(points))[:, None]
    order = (order * grouping.level_count + grouping.sort_codes() if grouping else order).ravel()
    is_conditional = solution.effect_solver is not None and bool(
        list_unidentified_effects(solution, result.covariance) or result.covariance.specification.kind == "cr3"
    )

    def estimate(predictor: InputVariable, levels: Sequence[Value]) -> list[Floats]:
        """Return the estimates, their contrasts and their gradients for each component of the effects."""
        if not levels:
            derivative = build_derivative(inputs, predictor)
            return _unpack(sum_predictions(solution, result.method, points, grouping, derivative, not is_conditional))
        settings = [{**point, predictor.node: level} for level in levels for point in points]
        averages = sum_predictions(solution, result.method, settings, grouping, None, not is_conditional)
        return [values[len(order) :] - values[: len(order)] for values in _unpack(averages)]

    parts = zip(*(estimate(*comparison) for comparison in comparisons))
    estimates, contrasts, *effects = (np.concatenate([values[order] for values in part]) for part in parts)
    if not effects:
        note = (
            "The standard errors take the absorbed effects as given, since their clustered variance is not available."
        )
        return MeanSlopes(estimates, contrasts, result.covariance, (note,) * is_conditional)
    gradients = [np.ascontiguousarray(table.T) for table in effects]
    covariance, coordinates = build_joint_covariance(solution, result.covariance, contrasts, gradients)
    return MeanSlopes(estimates, np.hstack([contrasts, coordinates]), covariance)


def _unpack(averages: Averages) -> list[Floats]:
    return [averages.estimates, averages.contrasts, *(table.T for table in averages.effect_gradients)]
