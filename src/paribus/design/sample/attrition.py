"""Report the columns whose missing values reduced a sample."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from paribus.data.sources.source import Source
from paribus.design.sample.passes import InMemoryRows, RowSource, StreamedRows, reduce_blocks
from paribus.design.sample.row_filter import RowFilter, find_invalid_rows
from paribus.design.sample.row_view import RowView
from paribus.design.sample.specification import Specification
from paribus.errors import DataError, EstimationError
from paribus.formula.node import Node
from paribus.messages import Message
from paribus.numerics.accumulator import Accumulator

_MAX_LISTED = 3


@contextmanager
def explain_attrition(
    specification: Specification, source: Source, row_source: RowSource, dropped: Mapping[str, int], row_count: int
) -> Iterator[None]:
    """Add the missing-value counts to an error. They come first if at least `row_count` rows were dropped."""
    try:
        yield
    except (DataError, EstimationError) as error:
        if not (missing_count := count_incomplete_rows(dropped)):
            raise
        row_filter = specification.build_row_filter(source)
        invalid_counts, total = rank_invalid_variables(specification, row_source, row_filter)
        details = ", ".join(f"{label!r} on {count:,}" for label, count in invalid_counts)
        cause = f"Missing or non-finite values removed {missing_count:,} of {total:,} rows ({details})."
        if missing_count < row_count:
            raise type(error)(Message(error.cause, cause), error.fix) from None
        fix = f"Remove {invalid_counts[0][0]!r} from the model, or impute its values."
        raise type(error)(Message(cause, error.cause), Message(fix, error.fix)) from None


def rank_invalid_variables(
    specification: Specification, row_source: RowSource, row_filter: RowFilter
) -> tuple[list[tuple[str, int]], int]:
    """Count the missing or non-finite values among the input rows that pass `row_filter`.

    Returns
    -------
    invalid_counts : list of (str, int)
        The label and count of the variables with the most such values, in decreasing order.
    row_count : int
    """
    if isinstance(row_source, InMemoryRows):
        row_source = InMemoryRows(*row_filter(row_source.rows.chunk))
    else:
        row_source = StreamedRows(row_source.stream, row_filter)
    variables = specification.required_variables
    sums = reduce_blocks(row_source, partial(count_invalid_rows, variables), 4, 0)
    ranked = sorted(variables, key=lambda node: -sums[node])[:_MAX_LISTED]
    return [(node.label, sums[node]) for node in ranked if sums[node]], sums["rows"]


def count_incomplete_rows(dropped: Mapping[str, int]) -> int:
    return dropped.get("missing", 0) + dropped.get("non-finite", 0)


def count_invalid_rows(variables: tuple[Node, ...], rows: RowView, sums: Accumulator) -> None:
    """Add each variable's count of missing or non-finite `rows` to `sums`."""
    for node in variables:
        sums.add(node, sum(int(mask.sum()) for mask in find_invalid_rows(rows, (node,)) if mask is not None))
