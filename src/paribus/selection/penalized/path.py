"""The penalties of a path, and the coefficients along it."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from paribus.arrays import Floats
from paribus.errors import EstimationError, FormulaError
from paribus.messages import Argument
from paribus.runtime import limits
from paribus.selection.penalized.lasso import solve_lasso_path
from paribus.selection.penalized.problem import PenalizedProblem
from paribus.selection.penalized.ridge import solve_ridge_path

_PATH_LENGTH = 100
# The smallest automatic penalty over the largest, with more observations than columns and with fewer.
_MIN_PENALTY_RATIO, _MIN_PENALTY_RATIO_IF_WIDE = 1e-4, 1e-2
# A ridge penalty has no units. These shrink a unit eigenvalue's component to almost nothing, and by almost nothing.
_MAX_RIDGE_PENALTY, _MIN_RIDGE_PENALTY = 1e3, 1e-6


@dataclass(frozen=True, eq=False)
class PenaltyOptions:
    """`penalties` decrease, and are None for the automatic path. Only a single number is not cross-validated."""

    penalties: Floats | None
    l1_ratio: float
    rule: str
    is_validated: bool


def resolve_penalty_options(penalty: Any, l1_ratio: Any, rule: Any) -> PenaltyOptions:
    if not _is_number(l1_ratio) or not 0 <= l1_ratio <= 1:
        raise FormulaError(
            t"{Argument('l1_ratio')} cannot be {l1_ratio!r:.60}.", "Give a number from 0 (ridge) to 1 (lasso)."
        )
    if not isinstance(rule, str) or rule not in ("min", "1se"):
        raise FormulaError(t"{Argument('rule')} cannot be {rule!r:.60}.", "Give 'min' or '1se'.")
    penalties = None if penalty is None else _validate_penalties(penalty)
    return PenaltyOptions(penalties, float(l1_ratio), rule, not _is_number(penalty))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _validate_penalties(penalty: Any) -> Floats:
    is_list = isinstance(penalty, Iterable) and not isinstance(penalty, bytes) and getattr(penalty, "ndim", 1) == 1
    values = list(penalty) if is_list else [penalty]
    if not values or not all(_is_number(value) and 0 <= value < limits.MAX_MAGNITUDE for value in values):
        raise FormulaError(
            t"{Argument('penalty')} cannot be {penalty!r:.60}.",
            "Give a finite number that is not negative, or a list of them, or leave it out for an automatic path.",
        )
    if len(values) > limits.MAX_PENALTIES:
        raise FormulaError(
            t"{Argument('penalty')} has {len(values):,} values, over the limit of {limits.MAX_PENALTIES:,}.",
            "Give fewer.",
        )
    return np.unique(np.array(values, float))[::-1].copy()


def choose_penalties(problem: PenalizedProblem, l1_ratio: float, n: int) -> Floats:
    """Return a geometric path from the least penalty that sets every coefficient to zero."""
    if not (max_correlation := float(np.abs(problem.correlations).max(initial=0))):
        raise EstimationError(
            "No penalized column is correlated with the outcome, given the unpenalized terms and any effects, so "
            "every penalty gives the same model.",
            t"Add terms that vary, or give one {Argument('penalty')}.",
        )
    width = len(problem.columns)
    if not l1_ratio:
        return np.geomspace(_MAX_RIDGE_PENALTY * max(width / n, 1), _MIN_RIDGE_PENALTY, _PATH_LENGTH)
    ratio = _MIN_PENALTY_RATIO if n > width else _MIN_PENALTY_RATIO_IF_WIDE
    largest = max_correlation / max(l1_ratio, 1e-3)
    # Only the L1 part has the outcome's units, so the path goes on until the L2 part is small too.
    smallest = ratio * min(max_correlation / l1_ratio, largest, 1 / (1 - l1_ratio) if l1_ratio < 1 else np.inf)
    return np.geomspace(largest, smallest, _PATH_LENGTH)


def solve_path(problem: PenalizedProblem, penalties: Floats, l1_ratio: float) -> Floats:
    """Return the (penalties, width) coefficients on the centered design."""
    solutions = solve_lasso_path(problem, penalties, l1_ratio) if l1_ratio else solve_ridge_path(problem, penalties)
    return problem.to_design_columns(solutions)
