"""The files that a query reads, and whether it returns its rows in the same order on every run."""

import glob
import os
import re
from dataclasses import dataclass
from typing import Any

import polars as pl


@dataclass(frozen=True)
class QueryPlan:
    paths: tuple[str, ...]
    has_stable_order: bool


def inspect_lazy_frame(frame: pl.LazyFrame) -> QueryPlan:
    """Traverse the plan with the visitor of Polars' engine plugins, since `explain` abbreviates the list of files."""
    visitor = frame._ldf.visit()
    paths: list[str] = []
    has_stable_order, pending = True, [visitor.get_node()]
    while pending:
        visitor.set_node(pending.pop())
        pending += visitor.get_inputs()
        try:
            node = visitor.view_current_node()
        except NotImplementedError:  # Polars does not expose every kind of node.
            has_stable_order = False
            continue
        paths += map(str, getattr(node, "paths", ()))
        has_stable_order &= _is_order_preserving(node)
    return QueryPlan(tuple(path.removeprefix("file://") for path in paths), has_stable_order)


def _is_order_preserving(node: Any) -> bool:
    match type(node).__name__:
        case "GroupBy":
            return node.maintain_order
        case "Distinct":
            return node.options[2]
        case "Join":
            return node.options[5] != "none"
        case "PythonScan":
            return False
    return True


def inspect_relation(relation: Any) -> QueryPlan:
    """Find the files of a DuckDB relation among its quoted literals. SQL guarantees no row order."""
    literals = re.findall(r"""'((?:[^']|'')*)'|"([^"]*)\"""", relation.sql_query())
    patterns = [os.path.expanduser(single.replace("''", "'") or double) for single, double in literals]
    paths = [path for pattern in patterns for path in (pattern, *glob.glob(pattern, recursive=True))]
    return QueryPlan(tuple(filter(os.path.isfile, paths)), False)
