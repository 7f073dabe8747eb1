"""From the prediction of a logged outcome to its original scale, by Duan's (1983) smearing estimate."""

import math
from dataclasses import dataclass

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.design import Design
from paribus.errors import EstimationError
from paribus.formula.functions import bind_arguments
from paribus.formula.node import Node
from paribus.messages import Argument, Call
from paribus.numerics.accumulator import Accumulator

_LOG_BASES = frozendict({"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)})


@dataclass(frozen=True, slots=True)
class Logarithm:
    """An outcome that is log(`argument` + `shift`) / `log_base`."""

    argument: Node
    log_base: float
    shift: float

    def invert(self, values: Floats, factor: float = 1.0) -> Floats:
        return factor * np.exp(self.log_base * values) - self.shift


@dataclass(frozen=True, slots=True)
class Smearing:
    """The mean of the exponentiated residuals, and what its estimation adds to the variance of a log mean."""

    factor: float
    variance: float

    @classmethod
    def from_sums(cls, sums: Accumulator) -> Smearing:
        weight, squared_weight, *totals = sums["smearing"].tolist()
        mean, square, factor, exponential_square = (total / weight for total in totals)
        # The variance of the mean residual is already in that of the prediction.
        excess = exponential_square / factor**2 - 1 - (square - mean**2)
        if not math.isfinite(excess):
            raise EstimationError(
                "The exponentiated residuals overflow, so there is no prediction on the original scale.",
                "Check the outcome for extreme values.",
            )
        return cls(factor, max(excess, 0) * squared_weight / weight**2)


def add_smearing_sums(residuals: Floats, weights: Floats | None, counts: Floats | None, sums: Accumulator) -> None:
    weights = np.where(is_valid := np.isfinite(residuals), 1.0 if weights is None else weights, 0)
    exponentials = np.exp(residuals := np.where(is_valid, residuals, 0))
    columns = (weights if counts is None else weights / counts, residuals, residuals**2, exponentials, exponentials**2)
    sums.add("smearing", np.array([weights.sum(), *(weights @ column for column in columns)]))


def _unwrap_node(node: Node) -> Node:
    while node.kind == "group" or node.is_call("I"):
        node = node.children[0]
    return node


def find_logarithm(design: Design) -> Logarithm | None:
    return parse_logarithm(design.formula.outcome)


def parse_logarithm(outcome: Node) -> Logarithm | None:
    """Return the outcome's logarithm, if it is one. ``log(y + 1)`` is undone to y, as ``log1p(y)`` is."""
    if not (outcome := _unwrap_node(outcome)).is_call(*_LOG_BASES):
        return None
    argument, shift = bind_arguments(outcome)["x"], float(outcome.value == "log1p")
    if argument.kind == "chain" and argument.value == ("+",):
        variable, constant = sorted(argument.args, key=lambda node: node.kind == "number")
        if constant.kind == "number":
            argument, shift = variable, shift + constant.value
    return Logarithm(argument, _LOG_BASES[outcome.value], shift)


def require_logarithm(design: Design, is_linear: bool) -> Logarithm | None:
    """Return what ``scale="original"`` undoes: None if the outcome is not transformed, and an error if it cannot."""
    outcome = _unwrap_node(design.formula.outcome)
    if outcome.kind == "name" or outcome.is_chain("==", "!=", "<", "<=", ">", ">="):
        return None
    if is_linear and (logarithm := find_logarithm(design)):
        return logarithm
    raise EstimationError(
        t"{Argument('scale', 'original')} undoes the logarithm of a linear model's outcome, which {outcome.label} is "
        t"not.",
        t"Leave it out, or model the mean of the outcome itself with {Call('glm')}.",
    )
