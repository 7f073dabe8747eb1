"""The estimation sample, and passes over its rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from paribus.arrays import Mask
from paribus.data.readers.metadata import SourceMetadata
from paribus.data.sources.columns import from_polars
from paribus.data.sources.files import FileSource
from paribus.data.sources.fingerprint import Fingerprint, align_rows, build_frame, compute_fingerprint
from paribus.data.sources.source import DetachedSource, Source
from paribus.data.sources.table import LoadedTable
from paribus.design.sample.attrition import count_invalid_rows, explain_attrition, rank_invalid_variables
from paribus.design.sample.cell_accumulator import CellAccumulator
from paribus.design.sample.cell_table import CellTable, build_cell_tables
from paribus.design.sample.input_table import InputTable, open_input_table, select_columns
from paribus.design.sample.levels import Grouping
from paribus.design.sample.passes import (
    BlockVisitor,
    FilteredRows,
    InMemoryRows,
    RowSource,
    StreamedRows,
    map_blocks,
    reduce_blocks,
    sum_chunks,
)
from paribus.design.sample.pushdown import build_predicates
from paribus.design.sample.row_filter import DROP_REASONS, RowFilter, Weighting
from paribus.design.sample.row_view import RowView, filter_groupings, make_data_changed_error
from paribus.design.sample.specification import Specification, get_base_expression
from paribus.design.sample.statistics import SampleStatistics, compute_sample_statistics, get_grouping_variables
from paribus.design.sample.time_steps import TimeStep
from paribus.errors import DataError
from paribus.formula.expansion import Key
from paribus.formula.node import Node
from paribus.messages import Argument
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.factorization import Factorization
from paribus.numerics.fixed_effects.singletons import find_non_singletons
from paribus.runtime import limits

_is_fitting = ContextVar("is_fitting", default=False)


@contextmanager
def skip_fingerprint_checks() -> Iterator[None]:
    """Skip `Sample.check_unmodified` during the call that computes the fingerprint."""
    token = _is_fitting.set(True)
    try:
        yield
    finally:
        _is_fitting.reset(token)


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that a model is fitted on.

    Attributes
    ----------
    columns : tuple of str
        The source's columns that are read.
    time_steps : mapping
        The time step of each lag term.
    fingerprint : Fingerprint or None
        A checksum of each column in use that the caller could modify in place.
    variables : mapping or None
        The levels and learned bases of an earlier fit, which a design on this sample keeps.
    """

    specification: Specification
    source: Source
    metadata: SourceMetadata
    columns: tuple[str, ...]
    row_source: RowSource
    statistics: SampleStatistics
    cell_tables: Mapping[Key, CellTable]
    weighting: Weighting
    time_steps: Mapping[Node, TimeStep]
    fingerprint: Fingerprint | None
    variables: Mapping[Node, Any] | None = None

    @property
    def n(self) -> int:
        return round(self.statistics.observation_count)

    @property
    def dropped(self) -> dict[str, int]:
        return {reason: self.statistics.dropped[reason] for reason in DROP_REASONS if self.statistics.dropped[reason]}

    @property
    def input_sample(self) -> Sample:
        """The sample whose rows are those of the input: this one, unless its rows are group means."""
        return self

    @property
    def in_memory(self) -> bool:
        return isinstance(self.row_source, InMemoryRows)

    def reduce_blocks(
        self, visit: BlockVisitor, width: int = 4, accumulator_size: int = 0, is_fused: bool = False
    ) -> Accumulator:
        """Make one pass, as `passes.reduce_blocks` does, and check that the row count is unchanged.

        On a cluster `visit` is pickled, so it must not reference the sample.
        """
        sums = reduce_blocks(self.row_source, visit, width, accumulator_size, is_fused)
        if sums["rows"] != (row_count := self.statistics.row_count):
            raise make_data_changed_error(f"the sample had {row_count:,} rows, and now has {sums['rows']:,}")
        return sums

    def exclude_rows(self, find_excluded: Callable[[RowView], Mask], reason: str) -> Sample | None:
        """Return the sample without some rows, nor any that they leave as singletons; None if no row remains."""
        row_source = self.row_source
        if isinstance(row_source, StreamedRows):
            if self.reduce_blocks(partial(_count_masked, find_excluded))["count"] == self.statistics.row_count:
                return None
            row_source = StreamedRows(row_source.stream, row_source.row_filter.with_exclusion(reason, find_excluded))
        else:
            rows = row_source.rows
            if not (keep := ~np.concatenate(map_blocks(find_excluded, 12, rows))).any():
                return None
            kept = RowView(rows.chunk, rows.filter(keep).row_index, filter_groupings(rows.groupings, keep))
            row_source = InMemoryRows(kept, row_source.dropped + Counter({reason: len(rows) - len(kept)}))
        return self.with_rows(row_source)

    def with_rows(self, row_source: RowSource) -> Sample:
        """Return the sample on other rows, less their singletons."""
        row_source, statistics, tables = _count_without_singletons(self.specification, self.source, row_source)
        weighting = replace(self.weighting, scale=statistics.observation_count / statistics.weight_sum)
        return replace(self, row_source=row_source, statistics=statistics, cell_tables=tables, weighting=weighting)

    def count_scattered_levels(self, factorization: Factorization) -> int:
        """Estimate how many rows of a table by level one stripe of blocks writes to."""
        return factorization.level_count // (4 if factorization.is_contiguous and self.in_memory else 1)

    def explain_attrition(self) -> AbstractContextManager[None]:
        """Return a context that adds the columns with missing values to any error."""
        return explain_attrition(
            self.specification, self.source, self.row_source, self.dropped, self.statistics.row_count
        )

    def get_cell_table(self, variables: Key) -> CellTable:
        """Return a cell table that covers `variables`, whose columns must be attached. A stream may need a pass."""
        variables = tuple(dict.fromkeys(variables))
        for cells in self.cell_tables.values():
            if set(variables) <= set(cells.variables):
                return cells
        if isinstance(self.row_source, InMemoryRows):
            return build_cell_tables(self.row_source.rows, [variables], self.weighting)[0]
        summarize = partial(_accumulate_cells, variables, self.weighting)
        return sum_chunks(self.row_source, summarize, CellAccumulator.condense).to_table()

    def attach_columns(self, variables: Iterable[Node], *, complete: bool = True) -> Sample:
        """Return the sample with the columns that `variables` read. If `complete`, no value may be missing."""
        unchecked = tuple(node for node in variables if node not in self.specification.required_variables)
        names = [name for node in unchecked for name in node.list_columns() if name not in self.columns]
        sample = self._with_columns(tuple(dict.fromkeys(names))) if names else self
        if complete and unchecked:
            check_unambiguous(sample.source, sample.metadata, unchecked, ())
            sums = sample.reduce_blocks(partial(count_invalid_rows, unchecked))
            for node in unchecked:
                if invalid_count := sums[node]:
                    raise DataError(
                        f"{node.label!r} is missing or not finite on {invalid_count:,} of the observations in the fit.",
                        "Fit the model again with it, so that the estimates exclude those observations too.",
                    )
        return sample

    def _with_columns(self, names: tuple[str, ...]) -> Sample:
        columns = self.columns + names
        if isinstance(self.row_source, StreamedRows):
            predicates = build_predicates(self.specification.where, self.source)
            stream = self.source.with_predicates(predicates).stream(columns)
            streamed = replace(self.row_source, stream=stream)
            return replace(self, columns=columns, metadata=stream.metadata, row_source=streamed)
        self.check_unmodified()
        rows = self.row_source.rows
        table = self.source.load(columns if self.source.is_query else names)
        added = {name: table.chunk.columns[name] for name in names}
        if table.chunk.length != rows.chunk.length:
            raise make_data_changed_error(f"it had {rows.chunk.length:,} rows, and now has {table.chunk.length:,}")
        if self.source.is_query:  # Another run may return the rows in another order.
            indices = align_rows(build_frame(rows.chunk, self.columns), build_frame(table.chunk, self.columns))
            if indices is None:
                raise make_data_changed_error("the query returns other rows")
            added = {name: from_polars(build_frame(table.chunk, [name])[name][indices]) for name in names}
        metadata = SourceMetadata(
            self.metadata.notes,
            {**self.metadata.value_labels, **table.metadata.value_labels},
            {**self.metadata.ambiguous, **table.metadata.ambiguous},
            {**self.metadata.variable_labels, **table.metadata.variable_labels},
        )
        extended = InMemoryRows(rows.with_columns(added), self.row_source.dropped)
        fingerprint = {**(self.fingerprint or {}), **_take_fingerprint(self.source, extended, names)}
        return replace(self, columns=columns, metadata=metadata, row_source=extended, fingerprint=fingerprint)

    def load_input_columns(self) -> pl.DataFrame:
        """Return every available column, with all input rows in order. The sample must be in memory."""
        names = self.columns if isinstance(self.source, DetachedSource) else self.source.names
        unloaded = tuple(name for name in names if name not in self.columns)
        row_source = (self._with_columns(unloaded) if unloaded else self).row_source
        assert isinstance(row_source, InMemoryRows)
        return build_frame(row_source.rows.chunk, names)

    def _find_modified_columns(self) -> list[str]:
        if not self.fingerprint or not isinstance(self.row_source, InMemoryRows):
            return []
        actual = compute_fingerprint(self.row_source.rows.chunk, self.fingerprint)
        return [name for name, checksum in self.fingerprint.items() if actual[name] != checksum]

    def check_unmodified(self) -> None:
        if not _is_fitting.get() and (names := self._find_modified_columns()):
            raise make_data_changed_error(f"column {names[0]!r} was modified in place")

    def __getstate__(self) -> dict[str, Any]:
        """Omit the source's unused columns. The others are copied, so once verified they need no checksum."""
        if not self.in_memory:
            return vars(self)
        fingerprint = self.fingerprint if self._find_modified_columns() else None
        return vars(self) | {"source": DetachedSource(self.source), "fingerprint": fingerprint}


def build_sample(specification: Specification, source: Source, input_table: InputTable | None = None) -> Sample:
    """Select the rows of `specification`. Models that are fitted together pass the table that they share."""
    columns = tuple(dict.fromkeys(specification.list_columns(source)))
    formula, where = specification.formula, specification.where
    input_table = input_table or open_input_table([specification], source)
    table = input_table.table
    if table.metadata.ambiguous:
        keys = [node for node in get_grouping_variables(specification) if node not in formula.variables]
        declared = [get_base_expression(v) for v in formula.variables if v.is_call("factor", "i")]
        nodes = (*specification.required_variables, *([where] if isinstance(where, Node) else []))
        slopes = [slope for effect in formula.effects for slope in effect.slopes]
        categorical = {*keys, *declared} - {*formula.variables, *slopes, *specification.auxiliary_variables}
        check_unambiguous(source, table.metadata, nodes, categorical)

    weighting = Weighting(specification.weights, specification.counts)
    row_filter = specification.build_row_filter(
        source, specification.required_variables, weighting, input_table.valid_columns
    )
    row_source: RowSource
    if isinstance(table, LoadedTable):
        rows, dropped = row_filter(table.chunk)
        row_source = InMemoryRows(RowView(select_columns(rows.chunk, columns, specification), rows.row_index), dropped)
    else:
        row_source = StreamedRows(table, row_filter)
    steps = {node: input_table.time_steps[node] for node in specification.lag_terms}
    fingerprint = {name: checksum for name, checksum in input_table.fingerprint.items() if name in columns}
    row_source, statistics, tables = _count_without_singletons(specification, source, row_source)
    if statistics.observation_count > limits.MAX_OBSERVATIONS:
        raise DataError(
            f"The counts sum to {statistics.observation_count:.3g}, over the limit of {limits.MAX_OBSERVATIONS:.3g}.",
            t"Pass them as {Argument('weights')} instead.",
        )
    weighting = Weighting(
        weighting.weights, weighting.counts, scale=statistics.observation_count / statistics.weight_sum
    )
    return Sample(
        specification, source, table.metadata, columns, row_source, statistics, tables, weighting, steps, fingerprint
    )


def _count_without_singletons(
    specification: Specification, source: Source, row_source: RowSource
) -> tuple[RowSource, SampleStatistics, dict[Key, CellTable]]:
    formula = specification.formula
    statistics, tables = _compute_statistics(specification, row_source)
    if formula.effects and not specification.keep_singletons:
        cells = tables[get_grouping_variables(specification)]
        keep = find_non_singletons([cells.get_groups(effect.key)[1] for effect in formula.effects], cells.counts)
        if keep is not None:
            with explain_attrition(specification, source, row_source, statistics.dropped, statistics.row_count):
                row_source = _drop_singletons(specification, row_source, cells, keep)
            del cells, tables, statistics
            statistics, tables = _compute_statistics(specification, row_source)
    return row_source, statistics, tables


def _count_masked(find_rows: Callable[[RowView], Mask], rows: RowView, sums: Accumulator) -> None:
    sums.add("count", np.count_nonzero(find_rows(rows)))


def _find_unknown_levels(groupings: tuple[Grouping, ...], rows: RowView) -> Mask:
    return np.logical_or.reduce([rows.find_codes(grouping) < 0 for grouping in groupings])


def check_unambiguous(
    source: Source, metadata: SourceMetadata, variables: Iterable[Node], keys: Iterable[Node]
) -> None:
    """Reject a column whose type the reader could not infer, unless it is valid as one of the grouping `keys`."""
    for node in variables:
        for name in node.list_columns():
            ambiguity = metadata.ambiguous.get(source.resolve(name))
            if ambiguity and not (ambiguity.is_valid_key and node.kind == "name" and node in keys):
                raise DataError(ambiguity.message)


def _compute_statistics(
    specification: Specification, row_source: RowSource
) -> tuple[SampleStatistics, dict[Key, CellTable]]:
    streamed = isinstance(row_source, StreamedRows)
    summarize = partial(compute_sample_statistics, specification, streamed)
    statistics = sum_chunks(row_source, summarize, SampleStatistics.condense if streamed else None)
    if not statistics.row_count:
        raise _make_empty_sample_error(specification, row_source, statistics.dropped)
    cell_tables = {key: cells.to_table() if streamed else cells for key, cells in statistics.cell_tables.items()}
    statistics.cell_tables.clear()
    return statistics, cell_tables


def _drop_singletons(
    specification: Specification, row_source: RowSource, cells: CellTable, keep: np.ndarray
) -> RowSource:
    effects = specification.formula.effects
    if not keep.any():
        finest = max(effects, key=lambda effect: cells.get_groups(effect.key)[0].level_count)
        raise DataError(
            f"No rows are left: each is, or ends up, a singleton, alone in its level of {finest.name!r}.",
            "Absorb a column whose values repeat.",
        )
    kept = cells.filter(keep)
    if isinstance(row_source, StreamedRows):
        retained = tuple(kept.get_groups(effect.key)[0] for effect in effects)
        return StreamedRows(
            row_source.stream,
            row_source.row_filter.with_exclusion("singleton", partial(_find_unknown_levels, retained)),
        )
    rows = RowView(row_source.rows.chunk, row_source.rows.filter(keep).row_index, kept.groupings)
    return InMemoryRows(rows, row_source.dropped + Counter(singleton=len(keep) - len(rows)))


def _make_empty_sample_error(specification: Specification, row_source: RowSource, dropped: Counter[str]) -> DataError:
    total = dropped.total()
    if not total:
        return DataError("The data has no rows.", "Check how it was read or filtered.")
    if dropped["where"] == total:
        condition = specification.condition_text
        return DataError(f"None of the {total:,} rows meets the condition {condition}.", "Check its values.")
    select_rows = specification.subgroup.select_rows if specification.subgroup else RowView
    row_filter = RowFilter(None, (), Weighting(), select_rows=select_rows)
    invalid_counts, _ = rank_invalid_variables(specification, row_source, row_filter)
    details = "".join(f" {label!r} is missing or not finite on {count:,}." for label, count in invalid_counts)
    counts = ", ".join(f"{dropped[reason]:,} {reason}" for reason in DROP_REASONS if dropped[reason])
    return DataError(f"No rows are left to fit ({counts}).{details}", "Remove the variable that drops the most rows.")


def _accumulate_cells(variables: Key, weighting: Weighting, filtered: FilteredRows) -> CellAccumulator:
    return CellAccumulator.from_table(build_cell_tables(filtered[0], [variables], weighting)[0])


def _take_fingerprint(source: Source, row_source: RowSource, names: Iterable[str]) -> Fingerprint:
    """Columns read from files are private copies, and a stream holds none."""
    if isinstance(source, FileSource) or not isinstance(row_source, InMemoryRows):
        return {}
    return compute_fingerprint(row_source.rows.chunk, names)
