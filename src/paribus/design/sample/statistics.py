"""The first pass over a sample: its size, its weights and its levels."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.design.matrix.factors import check_factor_size
from paribus.design.sample.cell_accumulator import CellAccumulator
from paribus.design.sample.cell_table import build_cell_tables
from paribus.design.sample.evaluation import is_text
from paribus.design.sample.levels import factorize_values
from paribus.design.sample.passes import FilteredRows, map_blocks
from paribus.design.sample.row_filter import InvalidColumn, Weighting
from paribus.design.sample.row_view import RowView
from paribus.design.sample.specification import Specification, get_base_expression, is_stateful
from paribus.errors import DataError
from paribus.formula.expansion import Key
from paribus.formula.functions import CATEGORICAL_FUNCTIONS
from paribus.formula.node import Node
from paribus.runtime import limits


@dataclass(frozen=True, eq=False)
class SampleStatistics:
    """Summaries of a chunk of rows, which add up across chunks.

    Attributes
    ----------
    dropped, missing : Counter
        The dropped rows by reason, and those with a missing or non-finite value by column.
    observation_count, weight_sum, log_weight_sum : float
        Sums in which frequency weights count as repeated rows, before the weights are rescaled.
    initial_values : dict
        The median of the first rows of each variable that is numeric and stateless.
    sampled_integer_values : dict
        A sample of the values of each integer column, used to detect category codes.
    cell_tables : dict
        A `CellTable` for each key if the rows are in memory, or a `CellAccumulator` if they are streamed.
    """

    row_count: int
    dropped: Counter[str]
    missing: Counter[str]
    observation_count: float
    weight_sum: float
    log_weight_sum: float
    initial_values: dict[Node, float]
    sampled_integer_values: dict[Node, frozenset[int]]
    cell_tables: dict[Key, Any]

    def __add__(self, other: SampleStatistics) -> SampleStatistics:
        chunks = [statistics for statistics in (self, other) if statistics.row_count] or [self]
        if differing := set(chunks[0].initial_values) ^ set(chunks[-1].initial_values):
            raise DataError(f"{differing.pop().label!r} is text in only part of the data.", "Use one type.")
        earlier, later = chunks[0].sampled_integer_values, chunks[-1].sampled_integer_values
        integers = {node: distinct | later.get(node, distinct) for node, distinct in earlier.items()}
        cell_tables = {key: reduce(add, (chunk.cell_tables[key] for chunk in chunks)) for key in chunks[0].cell_tables}
        return SampleStatistics(
            self.row_count + other.row_count,
            self.dropped + other.dropped,
            self.missing + other.missing,
            self.observation_count + other.observation_count,
            self.weight_sum + other.weight_sum,
            self.log_weight_sum + other.log_weight_sum,
            chunks[0].initial_values,
            {node: distinct for node, distinct in integers.items() if len(distinct) <= 1_000},
            cell_tables,
        )

    def condense(self) -> SampleStatistics:
        return replace(self, cell_tables={key: cells.condense() for key, cells in self.cell_tables.items()})


def get_grouping_variables(specification: Specification) -> Key:
    """Return the effect and cluster variables. They share a table, since singletons, rank and nesting are joint."""
    return tuple(dict.fromkeys((*specification.effect_variables, *specification.key_variables)))


def compute_sample_statistics(specification: Specification, streamed: bool, filtered: FilteredRows) -> SampleStatistics:
    rows, counts = filtered
    dropped = Counter({key: count for key, count in counts.items() if isinstance(key, str)})
    missing = Counter({key.name: count for key, count in counts.items() if isinstance(key, InvalidColumn) and count})
    if not len(rows):
        return SampleStatistics(0, dropped, missing, 0, 0, 0, {}, {}, {})
    formula, head = specification.formula, rows.slice(0, 5)
    initial_values, integers, factors = {}, {}, []
    for variable in formula.variables:
        node = get_base_expression(variable)
        is_categorical = variable.is_call(*CATEGORICAL_FUNCTIONS, "period", "cut")
        if is_stateful(node):
            if is_categorical:
                raise variable.make_error("A factor cannot depend on sample statistics.", "Make it a column first.")
            continue
        values = head.evaluate(node)
        if is_categorical or (variable is not formula.outcome and node is variable and is_text(values)):
            factors.append((variable, node))
            continue
        head_values = sorted((values if isinstance(values, np.ndarray) else head.evaluate_numeric(node)).tolist())
        initial_values[variable] = float(head_values[len(head_values) // 2])
        if variable.kind == "name" and variable is not formula.outcome and initial_values[variable].is_integer():
            integers.update(_sample_integer_values(variable, rows))
    if factors and len(rows) > limits.MAX_DESIGN_COLUMNS:
        subsample = rows.select_evenly(4 * limits.MAX_DESIGN_COLUMNS)
        for variable, node in factors:
            check_factor_size(variable, factorize_values(subsample.evaluate(node))[0].values)

    weighting = Weighting(specification.weights, specification.counts)
    keys = [key for key in (get_grouping_variables(specification), *((node,) for _, node in factors)) if key]
    cell_tables = build_cell_tables(rows, keys, weighting) if keys else []
    by_key = {cells.variables: CellAccumulator.from_table(cells) if streamed else cells for cells in cell_tables}
    return SampleStatistics(
        len(rows), dropped, missing, *_sum_weights(rows, weighting), initial_values, integers, by_key
    )


def _sample_integer_values(variable: Node, rows: RowView) -> dict[Node, frozenset[int]]:
    values = rows.select_evenly(997).evaluate(variable)
    if isinstance(values, pl.Series):
        if not values.dtype.is_numeric():
            return {}
        values = values.to_numpy()
    distinct = np.unique(values)
    return {variable: frozenset(map(int, distinct.tolist()))} if (distinct == np.floor(distinct)).all() else {}


def _sum_logarithms(values: Floats) -> float:
    """Take one logarithm per product of 8 values, if their range lets no product overflow or underflow."""
    if len(values) < 1024 or not 1e-30 < values.min() <= values.max() < 1e30:
        return np.log(values).sum()
    stop = len(values) - len(values) % 8
    return np.log(values[:stop].reshape(8, -1).prod(axis=0)).sum() + np.log(values[stop:]).sum()


def _sum_weights(rows: RowView, weighting: Weighting) -> tuple[float, float, float]:
    if weighting.weights is None and weighting.counts is None:
        return len(rows), len(rows), 0.0

    def sum_block(block: RowView) -> Floats:
        counts = weighting.get_counts(block)
        weights = np.ones(len(block)) if weighting.weights is None else block.evaluate_numeric(weighting.weights)
        if counts is None:
            return np.array([len(block), weights.sum(), _sum_logarithms(weights)])
        return np.array([counts.sum(), counts @ weights, counts @ np.log(weights)])

    return tuple(np.sum(map_blocks(sum_block, 4, rows), axis=0).tolist())
