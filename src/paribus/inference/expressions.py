"""Evaluate an expression in the coefficients, with its exact gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from paribus.arrays import Floats
from paribus.formula.derivatives import differentiate_operator
from paribus.formula.functions import FUNCTIONS, OPERATORS, bind_arguments
from paribus.formula.node import Node
from paribus.inference.names import NameResolver


@dataclass(frozen=True, slots=True)
class ValueWithGradient:
    """The value of an expression and its gradient with respect to the coefficients.

    Attributes
    ----------
    gradient : (k,), or 0.0 for a constant
    degree : int
        0 for a constant, 1 if linear in the coefficients, and 2 otherwise.
    """

    value: np.float64
    gradient: Any
    degree: int

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all())


def evaluate_with_gradient(node: Node, names: NameResolver, coef: Floats) -> ValueWithGradient:
    """Evaluate `node` at `coef`. Term names take precedence: `log(x)` is a coefficient if the model has that term."""
    if node.kind == "number":
        return ValueWithGradient(np.float64(node.value), 0.0, 0)
    if (index := names.find_coefficient(node)) is not None:
        return ValueWithGradient(coef[index], np.eye(1, len(coef), index)[0], 1)
    if node.kind == "group":
        return evaluate_with_gradient(node.args[0], names, coef)
    if node.kind == "prefix" and node.value in "+-":
        return _apply_operator(
            ValueWithGradient(np.float64(0), 0.0, 0), node.value, evaluate_with_gradient(node.args[0], names, coef)
        )
    if node.kind == "chain" and set(node.value) <= set("+-*/^"):
        total = evaluate_with_gradient(node.args[0], names, coef)
        for operator, arg in zip(node.value, node.args[1:]):
            total = _apply_operator(total, operator, evaluate_with_gradient(arg, names, coef))
        return total
    if (
        node.kind == "call"
        and (function := FUNCTIONS.get(node.value))
        and function.implementation
        and function.derivative
    ):
        inner = evaluate_with_gradient(bind_arguments(node)["x"], names, coef)
        slope = np.nan if inner.value == function.kink else function.derivative(inner.value)
        gradient = inner.gradient * slope if inner.degree else 0.0
        return ValueWithGradient(function.implementation(inner.value), gradient, 2 if inner.degree else 0)
    if node.kind in ("name", "call", "index") or node.is_chain(":"):
        raise names.make_unknown_name_error(node)
    raise node.make_error(
        "This expression cannot be computed from coefficients.",
        "Use numbers, terms, + - * / ^ and smooth functions such as exp(); put an unusual name in `backticks`.",
    )


def _apply_operator(a: ValueWithGradient, operator: str, b: ValueWithGradient) -> ValueWithGradient:
    da, db = (operand.gradient if operand.degree else None for operand in (a, b))
    if operator in "+-":
        degree = max(a.degree, b.degree)
    elif operator == "*" or (operator == "/" and not b.degree):
        degree = min(a.degree + b.degree, 2)
    else:
        degree = 2 if a.degree or b.degree else 0
    gradient = differentiate_operator(operator, a.value, b.value, da, db)
    return ValueWithGradient(OPERATORS[operator](a.value, b.value), gradient, degree)
