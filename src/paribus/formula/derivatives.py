"""Expressions as functions of one subexpression: exact derivatives and polynomial degrees."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from paribus.arrays import Floats
from paribus.formula.functions import FUNCTIONS, LAG_FUNCTIONS, STEP_FUNCTIONS, bind_arguments
from paribus.formula.node import Node


def is_boolean(node: Node) -> bool:
    """Return whether `node` is a comparison or a logical expression."""
    is_logical = node.is_chain("==", "=", "!=", "<", "<=", ">", ">=", "in", "not in", "&", "|")
    return is_logical or node.is_call("missing") or (node.kind == "prefix" and node.value == "!")


def is_step_function(node: Node) -> bool:
    """Return whether `node` is a step function of its operands."""
    return is_boolean(node) or node.is_call(*STEP_FUNCTIONS, "cut") or (node.kind == "chain" and "//" in node.value)


def contains(node: Node, target: Node) -> bool:
    """Return whether `target` is a subexpression of `node`. A lag counts as a separate column, with none."""
    return node == target or (not node.is_call(*LAG_FUNCTIONS) and any(contains(c, target) for c in node.children))


def differentiate_operator(operator: str, a: Any, b: Any, da: Any | None, db: Any | None) -> Any:
    """Return the derivative of ``a operator b``. The derivatives `da` and `db` are None for a constant operand."""
    if operator == "^":  # A constant operand is skipped, since its term can be 0 * NaN.
        return (0.0 if da is None else b * a ** (b - 1) * da) + (0.0 if db is None else a**b * np.log(a) * db)
    da, db = 0.0 if da is None else da, 0.0 if db is None else db
    match operator:
        case "+":
            return da + db
        case "-":
            return da - db
        case "*":
            return da * b + a * db
        case "/":
            return (da - a / b * db) / b
    return da - a // b * db


def differentiate(node: Node, target: Node, evaluate: Callable[[Node], Floats]) -> Any:
    """Return the derivative of `node` with respect to `target`, at the values that `evaluate` returns."""
    if node == target:
        return 1.0
    if is_step_function(node) or not contains(node, target):
        return 0.0
    if node.kind in ("group", "prefix"):
        return differentiate(node.args[0], target, evaluate) * (-1 if node.value == "-" else 1)
    if node.kind == "call":
        arguments = bind_arguments(node)
        if derivative := FUNCTIONS[node.value].derivative:
            return derivative(evaluate(arguments["x"])) * differentiate(arguments["x"], target, evaluate)
        branches = (differentiate(arguments[name], target, evaluate) for name in ("yes", "no"))
        return np.where(evaluate(arguments["condition"]) == 1, *branches)
    first = (
        node.args[0] if len(node.args) == 2 else Node("chain", node.value[:-1], node.args[:-1], None, node.source_span)
    )
    last = node.args[-1]
    da, db = (differentiate(arg, target, evaluate) if contains(arg, target) else None for arg in (first, last))
    return differentiate_operator(node.value[-1], evaluate(first), evaluate(last), da, db)


def compute_degree(node: Node, target: Node) -> float:
    """Return the degree of `node` as a polynomial in `target`, or infinity if it is not one."""
    if node == target or not contains(node, target):
        return float(node == target)
    if is_step_function(node) or (node.kind == "call" and not node.is_call("I")):
        return math.inf
    total = compute_degree(node.children[0], target)
    for operator, operand in zip(node.value if node.kind == "chain" else (), node.args[1:]):
        operand_degree = compute_degree(operand, target)
        if operator in "+-*":
            total = total + operand_degree if operator == "*" else max(total, operand_degree)
        elif operator == "^" and operand.kind == "number" and operand.value >= 1 and operand.value % 1 == 0:
            total *= operand.value
        elif operator != "/" or operand_degree:
            return math.inf
    return total
