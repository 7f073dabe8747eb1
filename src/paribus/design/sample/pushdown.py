"""Translate `where` to predicates with which a source can skip rows. Every row that meets `where` meets them all."""

import datetime
import operator
from contextlib import suppress
from functools import reduce

import polars as pl

from paribus.data.sources.source import Source
from paribus.formula.functions import parse_literal, parse_literal_list
from paribus.formula.node import Node

_COMPARISONS = {
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# Numbers up to this magnitude compare alike as integers and as floats.
_MAX_EXACT_INTEGER = 2**53


def build_predicates(where: Node | pl.Expr | None, source: Source) -> list[pl.Expr]:
    """Return the conjuncts of `where` that Polars can evaluate on the stored values. The others are omitted."""
    if where is None or not source.can_skip_rows:
        return []
    if isinstance(where, Node):
        return _translate(where, source)
    return [
        conjunct
        for conjunct in _split_conjunction(where)
        if all(name in source.names and source.get_stored_dtype(name) for name in conjunct.meta.root_names())
    ]


def _split_conjunction(condition: pl.Expr) -> list[pl.Expr]:
    operands = condition.meta.pop()
    if len(operands) == 2 and any(condition.meta.eq(a & b) for a, b in (operands, operands[::-1])):
        return [conjunct for operand in operands for conjunct in _split_conjunction(operand)]
    return [condition]


def _translate(node: Node, source: Source) -> list[pl.Expr]:
    if node.kind == "group":
        return _translate(node.args[0], source)
    if node.is_chain("&"):
        return [predicate for arg in node.args for predicate in _translate(arg, source)]
    if node.is_chain("|"):
        return _join_alternatives([_translate(arg, source) for arg in node.args])
    if node.is_chain("in"):
        choices = parse_literal_list(node.args[1])
        return _join_alternatives([_compare(node.args[0], "==", choice, source) for choice in choices])
    if not node.is_chain(*_COMPARISONS):
        return []
    predicates = []
    for lhs, symbol, rhs in zip(node.args, node.value, node.args[1:]):
        if _is_literal(rhs):
            predicates += _compare(lhs, symbol, parse_literal(rhs), source)
        elif _is_literal(lhs):
            predicates += _compare(rhs, symbol.translate(str.maketrans("<>", "><")), parse_literal(lhs), source)
    return predicates


def _join_alternatives(alternatives: list[list[pl.Expr]]) -> list[pl.Expr]:
    if not alternatives or not all(alternatives):
        return []
    return [pl.any_horizontal(reduce(operator.and_, predicates) for predicates in alternatives)]


def _is_literal(node: Node) -> bool:
    is_negative = node.kind == "prefix" and node.value == "-" and node.args[0].kind == "number"
    return is_negative or node.kind in ("number", "text")


def _compare(node: Node, symbol: str, literal: str | float, source: Source) -> list[pl.Expr]:
    if node.kind != "name" or symbol not in _COMPARISONS:
        return []
    name = source.resolve(node.value)
    dtype = source.get_stored_dtype(name)
    if dtype is None or name == "*" or name.startswith("^"):  # `pl.col` reads these names as patterns.
        return []
    if not isinstance(literal, str):
        if (dtype.is_integer() or dtype == pl.Float64) and abs(literal) < _MAX_EXACT_INTEGER:
            return [_COMPARISONS[symbol](pl.col(name), literal)]
    elif dtype == pl.String:
        return [_COMPARISONS[symbol](pl.col(name), pl.lit(literal))]
    elif dtype == pl.Date or (isinstance(dtype, pl.Datetime) and not dtype.time_zone):
        with suppress(ValueError):
            date = datetime.date.fromisoformat(literal)
            value = date if dtype == pl.Date else datetime.datetime.combine(date, datetime.time())
            return [_COMPARISONS[symbol](pl.col(name), value)]
    return []
