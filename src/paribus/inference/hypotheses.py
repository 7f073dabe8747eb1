"""Parse linear restrictions on the coefficients, and test them jointly."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from paribus.arrays import Floats
from paribus.errors import FormulaError
from paribus.formula.node import Node
from paribus.inference.expressions import ValueWithGradient, evaluate_with_gradient
from paribus.inference.names import CoefficientResolver, NameResolver
from paribus.messages import Call
from paribus.models.statistics import FitStatistics
from paribus.models.wald import Test
from paribus.runtime.threads import numerical_context

Hypotheses = Sequence[str | Sequence[str]]


def run_joint_test(result: FitStatistics, texts: Hypotheses) -> Test:
    with numerical_context():
        return result.wald(*parse_restrictions(CoefficientResolver(result), texts))


def parse_restrictions(names: NameResolver, texts: Hypotheses) -> tuple[Floats, Floats, tuple[str, ...]]:
    """Return R (m, k) and r (m,) of the hypothesis R @ coef = r that `texts` state, and a label for each row."""
    items = [texts] if isinstance(texts, str) else texts
    flat: list[Any] = [text for item in items for text in (item if isinstance(item, list | tuple) else [item])]
    if not flat:
        raise FormulaError("There is nothing to test.", "Give a restriction such as 'a = b', or the name of a term.")
    with np.errstate(all="ignore"):
        nodes = (names.parse_expression(text) for text in flat)
        restrictions = [row for node in nodes for row in _iter_restrictions(node, names)]
    rows, values, labels = zip(*restrictions)
    return np.array(rows), np.array(values), labels


def _iter_restrictions(node: Node, names: NameResolver) -> Iterator[tuple[Floats, float, str]]:
    terms = names.terms
    zero = np.zeros(len(terms))
    if node.is_chain("&"):
        for arg in node.args:
            yield from _iter_restrictions(arg, names)
    elif node.kind == "chain" and set(node.value) <= {"=", "=="}:
        for lhs, rhs in chain.from_iterable(map(names.pair_terms, node.args, node.args[1:])):
            sides = evaluate_with_gradient(lhs, names, zero), evaluate_with_gradient(rhs, names, zero)
            yield *_build_restriction(node, *sides), f"{lhs.label} = {rhs.label}"
    elif node.is_chain("<", "<=", ">", ">=", "!=", "=", "=="):
        raise node.make_error(
            "Only equalities can be tested.", "Write =; for a one-sided test, halve the p-value if the sign agrees."
        )
    elif (indices := names.find_term_indices(node)) is not None:
        for index in indices:
            yield np.eye(1, len(terms), index)[0], 0.0, f"{terms[index]} = 0"
    else:
        yield (
            *_build_restriction(
                node, evaluate_with_gradient(node, names, zero), ValueWithGradient(np.float64(0), 0.0, 0)
            ),
            f"{node.label} = 0",
        )


def _build_restriction(node: Node, lhs: ValueWithGradient, rhs: ValueWithGradient) -> tuple[Floats, float]:
    if max(lhs.degree, rhs.degree) > 1:
        raise node.make_error(
            "This is not linear in the coefficients.",
            t"Rearrange it (a / b = 2 is a = 2*b), or use {Call('estimate')}.",
        )
    if not (lhs.is_finite and rhs.is_finite):
        raise node.make_error("This is not finite.", "Check for a division by zero.")
    row = lhs.gradient - rhs.gradient
    if not np.any(row):
        raise node.make_error("This says nothing of any coefficient.", "Name a term.")
    return row, float(rhs.value - lhs.value)
