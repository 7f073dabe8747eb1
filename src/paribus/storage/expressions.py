"""Expressions as text of the formula language, which is parsed and never run."""

from contextlib import suppress
from typing import Any

import numpy as np

from paribus.design.sample.evaluation import evaluate
from paribus.design.sample.specification import is_stateful
from paribus.errors import FormulaError
from paribus.formula.functions import check_expression
from paribus.formula.node import Node, quote_name
from paribus.formula.parser import parse
from paribus.storage.schema import require


def format_expression(node: Node) -> str:
    """Return text with the value of `node`. Its source text does not show substituted constants or resolved names."""
    if node.kind == "name":
        return quote_name(node.value)
    with suppress(FormulaError):
        if parse(node.text) == node:
            return node.text
    if node.kind == "text":
        return '"' + node.value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if not node.list_columns():
        with np.errstate(all="ignore"):
            value = float(evaluate(node, dict[str, Any]().__getitem__))
        return f"({value!r})" if np.signbit(value) else repr(value)
    if node.kind == "chain":
        first, *others = map(_format_operand, node.args)
        return " ".join([first, *(f"{operator} {operand}" for operator, operand in zip(node.value, others))])
    if node.kind == "prefix":
        return node.value + _format_operand(node.args[0])
    options = (f"{name}={format_expression(value)}" for name, value in node.options.items())
    return f"{node.value or ''}({', '.join([*map(format_expression, node.args), *options])})"


def _format_operand(node: Node) -> str:
    text = format_expression(node)
    return f"({text})" if node.kind in ("chain", "prefix") and (node.list_columns() or text == node.text) else text


def parse_expression(text: str) -> Node:
    """Parse an expression that needs no statistic of a sample."""
    check_expression(node := parse(text))
    require(not is_stateful(node), f"the expression {text[:60]!r} needs statistics of the sample")
    return node
