"""A model's formula and options, with every name parsed to an expression."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import polars as pl

from paribus.data.sources.source import Source
from paribus.design.sample.row_filter import RowFilter, Weighting
from paribus.design.sample.subgroups import Subgroup
from paribus.errors import FormulaError
from paribus.formula.expansion import Formula, Key, parse_formula, parse_keys
from paribus.formula.functions import (
    BASIS_FUNCTIONS,
    CATEGORICAL_FUNCTIONS,
    LAG_FUNCTIONS,
    bind_arguments,
    check_expression,
    find_stateful_calls,
)
from paribus.formula.node import Node, make_column_node
from paribus.formula.parser import parse
from paribus.messages import Argument

Condition = str | pl.Expr | None


@dataclass(frozen=True, eq=False)
class Specification:
    """The formula and the options that define a sample.

    Attributes
    ----------
    keys : tuple of Key
        Cluster, panel and other grouping keys, which are factorized with the sample.
    auxiliary_variables : tuple of Node
        Further variables that must be non-missing on every row of the sample.
    subgroup : Subgroup or None
        The level that the sample is limited to. Its partition applies `where`.
    common_variables : tuple of Node
        The variables of the other models of a common sample, which must be valid too.
    common_formulas : tuple of str
        Formulas that, with this one, give the common sample. It is empty if they drop no further row.
    outcome_levels : tuple of str
        The two levels of a column of text, if the outcome is an indicator of the second.
    """

    formula: Formula
    where: Node | pl.Expr | None = None
    weights: Node | None = None
    counts: Node | None = None
    keys: tuple[Key, ...] = ()
    auxiliary_variables: tuple[Node, ...] = ()
    keep_singletons: bool = False
    subgroup: Subgroup | None = None
    common_variables: tuple[Node, ...] = ()
    common_formulas: tuple[str, ...] = ()
    outcome_levels: tuple[str, ...] = ()

    def with_subgroup(self, subgroup: Subgroup) -> Specification:
        """Return a copy for one level, which keeps the cached properties."""
        vars(specification := copy(self))["subgroup"] = subgroup
        return specification

    @property
    def condition_text(self) -> str:
        """The condition and the level, as a summary shows them."""
        where = "" if self.where is None else self.where.text if isinstance(self.where, Node) else str(self.where)
        return ", ".join(filter(None, [where, self.subgroup.label if self.subgroup else ""]))

    def build_row_filter(
        self,
        source: Source,
        variables: tuple[Node, ...] = (),
        weighting: Weighting = Weighting(),  # noqa: B008
        valid_columns: frozenset[str] = frozenset(),
    ) -> RowFilter:
        """Return a filter for the condition and the level, and for valid values of `variables`."""
        if self.subgroup:
            return RowFilter(None, variables, weighting, select_rows=self.subgroup.select_rows)
        # The magnitude of a whole column does not bound that of a subset from below.
        valid_columns = valid_columns if self.where is None else frozenset()
        return RowFilter(self.where, variables, weighting, (), self.list_polars_columns(source), valid_columns)

    @cached_property
    def effect_variables(self) -> Key:
        return tuple(dict.fromkeys(v for effect in self.formula.effects for v in (*effect.key, *effect.slopes)))

    @cached_property
    def key_variables(self) -> Key:
        return tuple(dict.fromkeys(variable for key in self.keys for variable in key))

    @cached_property
    def required_variables(self) -> tuple[Node, ...]:
        """The stateless expressions that must be non-missing and finite on every row of the sample."""
        optional = [node for node in (self.formula.offset, self.weights, self.counts) if node is not None]
        grouping = (*self.effect_variables, *self.key_variables)
        nodes = (*self.formula.variables, *grouping, *self.auxiliary_variables, *self.common_variables, *optional)
        return tuple(dict.fromkeys(subtree for node in nodes for subtree in iter_stateless_subtrees(node)))

    @cached_property
    def lag_terms(self) -> tuple[Node, ...]:
        """The lags, leads and differences, innermost first."""
        nodes = (*self.required_variables, *([self.where] if isinstance(self.where, Node) else []))
        return find_lag_terms(nodes)

    @cached_property
    def _column_names(self) -> list[str]:
        nodes = (*self.required_variables, *([self.where] if isinstance(self.where, Node) else []))
        return [name for node in nodes for name in node.list_columns()]

    def list_columns(self, source: Source) -> list[str]:
        level_columns = self.subgroup.partition.list_columns() if self.subgroup else []
        return self._column_names + self.list_polars_columns(source) + level_columns

    def list_polars_columns(self, source: Source) -> list[str]:
        """Return the columns that a Polars condition reads: all of them, if it selects by pattern or position."""
        if not isinstance(self.where, pl.Expr):
            return []
        names = source.names if is_row_separable(self.where) is None else self.where.meta.root_names()
        return list(dict.fromkeys(names))


def is_row_separable(condition: pl.Expr) -> bool | None:
    """Return whether `condition` is evaluated row by row, or None if that depends on the schema."""
    try:
        return condition.meta.is_row_separable()
    except pl.exceptions.PolarsError:
        return None


def find_lag_terms(nodes: Iterable[Node]) -> tuple[Node, ...]:
    descendants = (subtree for node in nodes if node.children for subtree in node.walk())
    return tuple(dict.fromkeys(node for node in descendants if node.is_call(*LAG_FUNCTIONS)))


def get_base_expression(variable: Node) -> Node:
    """Return the operand of a factor or a basis expansion, or else `variable` itself."""
    return bind_arguments(variable)["x"] if variable.is_call(*CATEGORICAL_FUNCTIONS, *BASIS_FUNCTIONS) else variable


def is_stateful(node: Node) -> bool:
    return node.kind != "name" and bool(find_stateful_calls(node))


def iter_stateless_subtrees(variable: Node) -> Iterator[Node]:
    """Yield the largest subexpressions of `variable` that do not depend on the sample."""
    node = get_base_expression(variable)
    if not is_stateful(node):
        yield node
    else:
        for child in filter(Node.list_columns, node.children):
            yield from iter_stateless_subtrees(child)


def parse_specification(
    formula: str,
    source: Source,
    *,
    where: Condition = None,
    weights: str | None = None,
    counts: str | None = None,
    keys: tuple[Key, ...] = (),
    others: tuple[Node, ...] = (),
    keep_singletons: bool = False,
    by: Key = (),
) -> Specification:
    """Resolve the names in a call. `by` is the key whose levels are fitted apart, which `.` leaves out."""
    weight = None if weights is None else resolve_variable("weights", weights, source)
    count = None if counts is None else resolve_variable("counts", counts, source)

    def list_unused_columns(used: set[str]) -> list[str]:
        nodes = (weight, count, *others, *by, *(variable for key in keys for variable in key))
        excluded = used | {source.resolve(name) for node in nodes if node for name in node.list_columns()}
        excluded.update(source.index_names)
        return [name for name in source.names if name not in excluded]

    parsed = parse_formula(formula, source.resolve, list_unused_columns)
    grouping = (*others, *(node for key in keys for node in key))
    # Equal nodes can differ in the source text that messages quote, unless each is a column name on its own.
    if where is None and all(node.kind == "name" and node.text == node.source for node in grouping):
        return _build_cached_specification(parsed, weight, count, keys, others, bool(keep_singletons))
    return _validate_groups(
        Specification(parsed, _parse_condition(where), weight, count, keys, others, keep_singletons)
    )


@lru_cache(256)
def _build_cached_specification(formula: Formula, *options: Any) -> Specification:
    return _validate_groups(Specification(formula, None, *options))


def _validate_groups(specification: Specification) -> Specification:
    for variable in (*specification.effect_variables, *specification.key_variables):
        _check_stateless(variable)
    return specification


def resolve_variable(option: str, name: Any, source: Source) -> Node:
    """Return the node of the column `name`, which is the value of the keyword argument `option`."""
    if not isinstance(name, str):
        raise FormulaError(
            t"{Argument(option)} takes the name of a column, not a {type(name).__name__}.", "Add it to the data."
        )
    name = name[1:-1] if source.find(name) is None and len(name) > 2 and name[0] == name[-1] == "`" else name
    source.resolve(name)
    return make_column_node(name)


def resolve_keys(option: str, names: Any, source: Source) -> tuple[Key, ...]:
    """Return the keys in the keyword argument `option`: columns, or combinations such as ``state:year``."""
    keys: list[Key] = []
    for name in names if isinstance(names, list | tuple) else [names]:
        if isinstance(name, str) and source.find(name) is None and set(name) & set(":^+("):
            keys += parse_keys(name)
        else:
            keys.append((resolve_variable(option, name, source),))
    return tuple(dict.fromkeys(keys))


def _parse_condition(where: Condition) -> Node | pl.Expr | None:
    if where is None or isinstance(where, pl.Expr):
        return where
    if not isinstance(where, str):
        raise FormulaError(
            t"{Argument('where')} takes text such as 'age > 40' or a Polars expression, not a {type(where).__name__}."
        )
    node = parse(where)
    check_expression(node)
    _check_stateless(node)
    return node


def _check_stateless(node: Node) -> None:
    for call in find_stateful_calls(node):
        cause = f"{call.value}() depends on the sample, so it cannot define the sample or its groups."
        raise call.make_error(cause, "Compute it as a column first.")
