"""The predictors behind a model's terms: `age`, where the model has `age`, `I(age^2)` and `age:female`."""

import datetime
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, pairwise

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.data.sources.columns import Values
from paribus.design.matrix.design import Design
from paribus.design.matrix.factors import Factor
from paribus.design.matrix.terms import FactorCoding, TermColumns, TermComponent
from paribus.design.sample.row_view import RowView
from paribus.formula.derivatives import contains, is_boolean, is_step_function
from paribus.formula.functions import ELEMENTWISE_FUNCTIONS, LAG_FUNCTIONS, bind_arguments
from paribus.formula.node import Node
from paribus.models.solution import LeastSquaresSolution
from paribus.models.spanned import find_spanned_variables
from paribus.numerics.accumulator import Accumulator
from paribus.postestimation.marginal_effects.observations import reduce_input_rows


@dataclass(frozen=True, eq=False)
class Value:
    """One value of a predictor: its label, and a column of one row that holds it."""

    label: str
    column: Values


@dataclass(frozen=True)
class VariableSummary:
    """The range and weighted moments of a variable, with sums taken about `origin`. Summaries of disjoint rows add."""

    low: float
    high: float
    is_integer: bool
    is_date: bool
    origin: float
    weight: float
    total: float
    squares: float

    def __add__(self, other: VariableSummary) -> VariableSummary:
        origin_difference = other.origin - self.origin
        return VariableSummary(
            min(self.low, other.low),
            max(self.high, other.high),
            self.is_integer and other.is_integer,
            self.is_date,
            self.origin,
            self.weight + other.weight,
            self.total + other.total + origin_difference * other.weight,
            self.squares + other.squares + origin_difference * (2 * other.total + origin_difference * other.weight),
        )

    @property
    def is_binary(self) -> bool:
        return self.is_integer and (self.low, self.high) == (0, 1)

    @property
    def mean(self) -> float:
        return self.origin + self.total / self.weight

    @property
    def std(self) -> float:
        return math.sqrt(max(self.squares / self.weight - (self.total / self.weight) ** 2, 0))

    def make_value(self, number: float) -> Value:
        is_date = self.is_date and abs(number) < 700_000
        label = str(datetime.date(1970, 1, 1) + datetime.timedelta(number)) if is_date else format_value_label(number)
        return Value(label, np.array([number], float))


def format_value_label(number: float, digits: int = 10) -> str:
    """Format a variable's value with no trailing zeros, and with no thousands separator in a year."""
    return f"{float(f'{number:.{digits}g}') + 0.0:{',' if abs(number) >= 1e4 else ''}.15g}"


@dataclass(frozen=True, eq=False)
class InputVariable:
    """A categorical predictor has a `factor`, and a numeric one has summary statistics.

    `pooled_levels` has the indices of the levels that no term distinguishes from the reference level.
    """

    node: Node
    label: str
    factor: Factor | None
    summary: VariableSummary | None
    pooled_levels: frozenset[int] = field(default=frozenset(), kw_only=True)

    @cached_property
    def levels(self) -> tuple[Value, ...]:
        """The levels in order, or none for a continuous predictor."""
        if self.factor:
            values = self.factor.grouping.variable_levels[0].values
            codes = np.argsort(self.factor.level_indices).tolist()
            return tuple(Value(label, values[code : code + 1]) for label, code in zip(self.factor.levels, codes))
        summary = self.summary
        return (summary.make_value(0), summary.make_value(1)) if summary and summary.is_binary else ()

    def list_comparisons(self) -> list[tuple[str, Value, Value]]:
        """Return the name, base level and compared level of each contrast that the coefficients estimate."""
        levels, factor = self.levels, self.factor
        if factor is None:
            return [(self.label, *levels)] if levels else []  # type: ignore[list-item]
        if factor.coding == "dummy":
            reference, skipped = levels[factor.reference], self.pooled_levels | {factor.reference}
            compared = (level for index, level in enumerate(levels) if index not in skipped)
            return [(f"{self.label}[{level.label}]", reference, level) for level in compared]
        return [(f"{self.label}[{after.label} - {before.label}]", before, after) for before, after in pairwise(levels)]


@dataclass(frozen=True, eq=False)
class InputVariables:
    """The predictors of a design.

    Attributes
    ----------
    dependencies : mapping
        For each of the design's variables, the predictors that it depends on.
    spanned : frozenset of Node
        The numeric predictors whose linear term lies in the span of the absorbed effects.
    """

    design: Design
    all: tuple[InputVariable, ...]
    dependencies: Mapping[Node, tuple[InputVariable, ...]]
    outcome: VariableSummary
    spanned: frozenset[Node] = frozenset()

    def get_predictors(self, term: TermColumns) -> list[InputVariable]:
        return list(dict.fromkeys(predictor for variable in term.term for predictor in self.dependencies[variable]))

    def get_terms(self, predictor: InputVariable) -> list[TermColumns]:
        return self._terms.get(predictor, [])

    @cached_property
    def _terms(self) -> dict[InputVariable, list[TermColumns]]:
        terms: dict[InputVariable, list[TermColumns]] = {}
        for term in self.design.terms:
            for predictor in self.get_predictors(term) if term.width else ():
                terms.setdefault(predictor, []).append(term)
        return terms

    def is_absorbed(self, predictor: InputVariable) -> bool:
        """Whether absorbed effects may hold a part of its association that no coefficient shows."""
        if predictor.node in self.spanned:
            return True
        effects = self.design.formula.effects
        keys = [node for effect in effects for node in effect.key]
        slopes = [node for effect in effects for node in effect.slopes]
        # A continuous predictor can still vary within levels that are derived from it, as a date does within a month.
        absorbed_nodes = keys + slopes if predictor.levels else slopes
        if predictor.node in keys or any(contains(node, predictor.node) for node in absorbed_nodes):
            return True

        def is_complete(component: TermComponent) -> bool:
            # `spanned` shows whether the effects hold a numeric predictor's slope at the levels that i() excludes.
            return isinstance(component, FactorCoding) and (
                component.is_full or bool(predictor.summary and component.factor.excluded)
            )

        def is_main_effect(term: TermColumns) -> bool:
            return all(
                self.dependencies[node] == (predictor,) or is_complete(component)
                for node, component in zip(term.term, term.components)
            )

        return bool(effects) and not any(map(is_main_effect, self.get_terms(predictor)))


def find_inputs(
    solution: LeastSquaresSolution, *, compounds: bool = False, only: Callable[[Node], bool] | None = None
) -> InputVariables:
    """Find the predictors in one pass. With `compounds`, `debt / assets` is one if neither column is used elsewhere.

    With `only`, the outcome and the numeric predictors that it rejects are not summarized.
    """
    design = solution.design
    variables = {node: design.variables[node] for term in design.terms for node in term.term}
    factors: dict[Node, Factor] = {}
    pooled_levels: dict[Node, frozenset[int]] = {}
    expressions = {}
    for node, variable in variables.items():
        expressions[node] = variable.grouping.key[0] if isinstance(variable, Factor) else variable.expression
        if isinstance(variable, Factor):
            first = factors.setdefault(expressions[node], variable)
            excluded = frozenset(variable.excluded if first.reference in variable.excluded else ())
            pooled_levels[expressions[node]] = pooled_levels.get(expressions[node], excluded) & excluded
    atomic_nodes = set(factors) | (_find_compounds(list(expressions.values())) if compounds else set())
    leaves = {node: list(_iter_leaves(expression, atomic_nodes)) for node, expression in expressions.items()}
    all_leaves = dict.fromkeys(chain(*leaves.values()))
    numeric = [leaf for leaf in all_leaves if leaf not in factors and (only is None or only(leaf))]
    visit = partial(_add_summaries, None if only else design, numeric)
    sums = reduce_input_rows(solution, visit, verify=not only) if numeric or not only else Accumulator()
    names = {strip_grouping(node): node.label for node in variables if is_boolean(strip_grouping(node))}
    label_counts = Counter(factors[leaf].label if leaf in factors else leaf.label for leaf in all_leaves)
    # Intervals are named after their variable, unless another predictor has that name.
    for leaf, factor in factors.items():
        names[leaf] = leaf.label if leaf.is_call("cut") and label_counts[factor.label] > 1 else factor.label
    inputs = {
        leaf: InputVariable(leaf, names[leaf], factors[leaf], None, pooled_levels=pooled_levels[leaf])
        if leaf in factors
        else InputVariable(leaf, names.get(leaf, leaf.label), None, sums.get(leaf))
        for leaf in all_leaves
    }

    def get_predictors(leaf: Node, expression: Node) -> list[InputVariable]:
        """A step function belongs to its columns, unless it is a whole term: then it is a binary predictor."""
        columns = [inputs.get(column) for column in _list_column_nodes(leaf)]
        known = [column for column in columns if column]
        follows_columns = strip_grouping(expression) != leaf or all(column.levels for column in known)
        return known if is_step_function(leaf) and known == columns and follows_columns else [inputs[leaf]]

    reads = {
        node: tuple(dict.fromkeys(chain(*(get_predictors(leaf, expressions[node]) for leaf in members))))
        for node, members in leaves.items()
    }
    used = tuple(dict.fromkeys(predictor for members in reads.values() for predictor in members))
    input_variables = InputVariables(design, used, reads, sums.get("outcome"))
    terms_by_variable = {
        predictor.node: [term.term for term in input_variables.get_terms(predictor)]
        for predictor in used
        if predictor.summary and not input_variables.is_absorbed(predictor)
        if not predictor.levels or any(term.has_excluded_levels for term in input_variables.get_terms(predictor))
    }
    return replace(input_variables, spanned=find_spanned_variables(solution, terms_by_variable))


def strip_grouping(node: Node) -> Node:
    """Return the node without any parentheses or I() around it."""
    return strip_grouping(node.children[0]) if node.kind == "group" or node.is_call("I") else node


def is_column(node: Node) -> bool:
    """Whether the node is read directly from the rows: a name, or a lag."""
    return node.kind == "name" or node.is_call(*LAG_FUNCTIONS)


def _list_column_nodes(node: Node) -> list[Node]:
    if is_column(node):
        return [node]
    return list(dict.fromkeys(column for child in node.children for column in _list_column_nodes(child)))


def _iter_leaves(node: Node, atomic_nodes: set[Node]) -> Iterator[Node]:
    if node in atomic_nodes or is_column(node) or (is_step_function(node) and node.list_columns()):
        yield node
    else:
        for child in node.children:
            yield from _iter_leaves(child, atomic_nodes)


def _find_compounds(trees: Sequence[Node]) -> set[Node]:
    def strip_unary(node: Node) -> Node:
        if node.is_call(*ELEMENTWISE_FUNCTIONS) and not is_step_function(node):
            return strip_unary(bind_arguments(node)["x"])
        inside = [child for child in node.children if child.list_columns()]
        return strip_unary(inside[0]) if len(inside) == 1 and not (is_step_function(node) or is_column(node)) else node

    candidates = {inner for tree in trees if len(_list_column_nodes(inner := strip_unary(tree))) > 1}
    leaves = {leaf for tree in trees for leaf in _iter_leaves(tree, candidates)}
    columns = {node: set(_list_column_nodes(node)) for node in leaves | candidates}
    return {node for node in candidates if all(columns[node].isdisjoint(columns[leaf]) for leaf in leaves - {node})}


def _add_summaries(
    design: Design | None, nodes: Sequence[Node], rows: RowView, weights: Floats | None, sums: Accumulator
) -> None:
    if design:
        sums.add("outcome", _summarize_values(design.evaluate_outcome(rows), weights, False))
    for node in nodes:
        values = rows.evaluate(node)
        is_date = isinstance(values, pl.Series) and values.dtype in (pl.Date, pl.Datetime)
        sums.add(node, _summarize_values(rows.evaluate_numeric(node), weights, is_date))


def _summarize_values(values: np.ndarray, weights: np.ndarray | None, is_date: bool) -> VariableSummary:
    low, high = float(values.min()), float(values.max())
    whole = low.is_integer() and high.is_integer() and bool((values == np.floor(values)).all())
    deviations = values - low
    weighted = deviations if weights is None else deviations * weights
    weight = len(values) if weights is None else weights.sum()
    total, squares = float(weighted.sum()), float(weighted @ deviations)
    return VariableSummary(low, high, whole, is_date, low, float(weight), total, squares)
