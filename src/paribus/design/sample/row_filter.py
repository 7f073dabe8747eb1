"""Decide which rows of a chunk are in the sample, and count the others by reason."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from paribus.arrays import Floats, Mask
from paribus.data.readers.metadata import IS_READ_COLUMN
from paribus.data.sources.columns import Values, as_floats, as_series
from paribus.data.sources.row_index import concatenate_row_indices
from paribus.data.sources.table import Chunk
from paribus.design.sample.evaluation import check_supported_dtype, evaluate_condition, find_missing
from paribus.design.sample.row_view import RowView
from paribus.errors import DataError, FormulaError
from paribus.formula.functions import LAG_FUNCTIONS, bind_arguments
from paribus.formula.node import Node
from paribus.messages import Argument
from paribus.numerics.scatter_gather import multiply_optional
from paribus.runtime import limits
from paribus.runtime.threads import map_parallel

# The reasons that depend on which variables a model has.
INVALID_VALUE_REASONS = ("outside breaks", "missing", "non-finite")
DROP_REASONS = (
    "where",
    *INVALID_VALUE_REASONS,
    "zero weight",
    "separated",
    "unknown start",
    "always treated",
    "no control",
    "no reference",
    "singleton",
)
_FILTER_BLOCK_ROWS = 2**18


@dataclass(frozen=True, slots=True)
class InvalidColumn:
    """The key under which a filter counts the rows that it drops for a missing or non-finite value in one column."""

    name: str


# Dropped rows by reason, which are disjoint, and by column, which may overlap.
type DropCounts = Counter[str | InvalidColumn]


@dataclass(frozen=True, slots=True)
class Weighting:
    """The weight and frequency-weight variables. `scale` normalizes the weights to a mean of one."""

    weights: Node | None = None
    counts: Node | None = None
    scale: float = 1.0

    def get_counts(self, rows: RowView) -> Floats | None:
        return None if self.counts is None else rows.evaluate_numeric(self.counts)

    def compute_weights(self, rows: RowView) -> Floats | None:
        """Return each row's weight times its count, or None for ones."""
        weights = None if self.weights is None else rows.evaluate_numeric(self.weights) * self.scale
        return multiply_optional(weights, self.get_counts(rows))


@dataclass(frozen=True, slots=True, eq=False)
class RowFilter:
    """Select the rows of a chunk that are in the sample.

    Attributes
    ----------
    variables : tuple of Node
        Each must be non-missing and finite.
    exclusions : tuple of (str, callable)
        Applied last and in order: a reason, and a function that gives a mask of the rows to drop for it.
    where_columns : sequence of str
        The columns that a Polars condition reads.
    valid_columns : frozenset of str
        The columns whose non-null values are known to be valid.
    select_rows : callable
        Gives the rows to start from. The others count as outside `where`.
    """

    where: Node | pl.Expr | None
    variables: tuple[Node, ...]
    weighting: Weighting
    exclusions: tuple[tuple[str, Callable[[RowView], Mask]], ...] = ()
    where_columns: Sequence[str] = ()
    valid_columns: frozenset[str] = frozenset()
    select_rows: Callable[[Chunk], RowView] = RowView

    def __call__(self, chunk: Chunk) -> tuple[RowView, DropCounts]:
        selected = self.select_rows(chunk)
        if IS_READ_COLUMN in chunk.columns:
            selected = selected.filter(as_series(selected.get_column(IS_READ_COLUMN)).to_numpy())
        if isinstance(self.where, pl.Expr):
            selected = selected.filter(_evaluate_polars_condition(self.where, self.where_columns, selected))
        underflowing: set[Node] = set()
        blocks = map_parallel(partial(self._filter_block, underflowing), selected.split(_FILTER_BLOCK_ROWS))
        for node in underflowing:
            _check_min_magnitude(node, [rows for rows, _ in blocks])
        dropped: DropCounts = Counter({"where": chunk.length - len(selected)})
        for _, reasons in blocks:
            dropped.update(reasons)
        if not any(dropped.values()):
            return RowView(chunk), dropped
        if len(blocks) == 1 and isinstance(blocks[0][0].row_index, range):
            return blocks[0][0], dropped
        return RowView(chunk, concatenate_row_indices([rows.row_index for rows, _ in blocks], chunk.length)), dropped

    def with_exclusion(self, reason: str, find_excluded: Callable[[RowView], Mask]) -> RowFilter:
        return replace(self, exclusions=(*self.exclusions, (reason, find_excluded)))

    def _filter_block(self, underflowing: set[Node], rows: RowView) -> tuple[RowView, DropCounts]:
        reasons: DropCounts = Counter()

        def drop(reason: str, mask: Mask) -> RowView:
            reasons[reason] += (count := int(np.count_nonzero(mask)))
            return rows.filter(~mask) if count else rows

        if isinstance(self.where, Node):
            rows = drop("where", np.broadcast_to(evaluate_condition(self.where, rows.get_column) != 1, len(rows)))
        for node in self.variables:
            if node.is_call("cut"):
                rows = drop("outside breaks", find_outside_breaks(rows, node))
        masks: dict[str, Mask] = {}
        missing, non_finite = find_invalid_rows(rows, self.variables, underflowing, self.valid_columns, masks)
        if missing is not None and non_finite is not None:
            reasons.update({InvalidColumn(name): int(np.count_nonzero(mask)) for name, mask in masks.items()})
            reasons["non-finite"] = int(np.count_nonzero(non_finite))
            rows = drop("missing", missing | non_finite)
            reasons["missing"] -= reasons["non-finite"]
        if self.weighting.weights or self.weighting.counts:
            rows = drop("zero weight", _find_zero_weights(rows, self.weighting))
        for reason, find_excluded in self.exclusions:
            rows = drop(reason, find_excluded(rows)) if len(rows) else rows
        return RowView(rows.chunk, rows.row_index), reasons


def find_outside_breaks(rows: RowView, call: Node) -> Mask:
    """Return a mask of the rows whose value is finite, but in no interval of the `cut()` in `call`."""
    if (has_no_interval := find_missing(rows.evaluate(call))) is None:
        return np.zeros(len(rows), bool)
    return has_no_interval & np.isfinite(rows.evaluate_numeric(bind_arguments(call)["x"]))


def find_invalid_rows(
    rows: RowView,
    variables: tuple[Node, ...],
    underflowing: set[Node] | None = None,
    valid_columns: frozenset[str] = frozenset(),
    column_masks: dict[str, Mask] | None = None,
) -> tuple[Mask, Mask] | tuple[None, None]:
    """Return masks of the rows with a missing value, and of the other rows with a non-finite one.

    Both are None if all rows are valid. Variables below the minimum magnitude on all rows are added to `underflowing`.
    The rows that each column invalidates are added to `column_masks`.
    """
    missing = any_invalid = None
    for node in variables:
        is_validated = node.kind == "name" and node.value in valid_columns
        invalid = (
            _find_nulls(rows, node.value)
            if is_validated
            else _find_invalid_values(node, rows.evaluate(node), underflowing)
        )
        if invalid is None:
            continue
        if missing is None or any_invalid is None:
            missing, any_invalid = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        any_invalid |= invalid
        if column_masks is not None:
            for name, mask in _attribute_invalid_rows(rows, node, invalid):
                column_masks[name] = column_masks[name] | mask if name in column_masks else mask
        if is_validated:
            missing |= invalid
            continue
        for name, _ in iter_input_columns(node):
            if (is_missing := find_missing(rows.get_column(name))) is not None:
                missing |= is_missing & invalid
    return (None, None) if missing is None or any_invalid is None else (missing, any_invalid & ~missing)


def _attribute_invalid_rows(rows: RowView, node: Node, invalid: Mask) -> list[tuple[str, Mask]]:
    """Assign each `invalid` row to the inputs of `node` that are invalid on it, or to all if none is, as in log(0)."""
    labels = dict(iter_input_columns(node))
    if len(labels) <= 1:
        return [(label, invalid) for label in labels.values()]
    masks = []
    for name in labels:
        values = rows.get_column(name)
        is_float = isinstance(values, np.ndarray) or values.dtype.is_float()
        mask = (
            ~np.isfinite(as_floats(values) if isinstance(values, pl.Series) else values)
            if is_float
            else find_missing(values)
        )
        masks.append(np.zeros(len(rows), bool) if mask is None else mask & invalid)
    unassigned = invalid & ~np.logical_or.reduce(masks)
    return [(label, mask | unassigned) for label, mask in zip(labels.values(), masks)]


def _find_nulls(rows: RowView, name: str) -> Mask | None:
    if not isinstance(column := rows.chunk.columns[name], pl.Series) or not column.null_count():
        return None
    # NumPy unpacks a bitmap several times faster than Polars does.
    is_null = pl.Series(rows.get_column(name)).is_null().rechunk().to_arrow()
    bits = np.unpackbits(np.frombuffer(is_null.buffers()[1], np.uint8), bitorder="little")
    return bits[is_null.offset : is_null.offset + len(is_null)].view(bool)


def _find_invalid_values(node: Node, values: Values, underflowing: set[Node] | None) -> Mask | None:
    if isinstance(values, pl.Series):
        if not values.dtype.is_float():
            check_supported_dtype(node, values)
            return find_missing(values)
        values = as_floats(values)
    if values.dtype.kind != "f" or limits.MIN_MAGNITUDE**2 < float(values.dot(values)) < limits.MAX_MAGNITUDE**2:
        return None
    finite = np.isfinite(values)
    magnitude = float(max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)))
    if magnitude == np.inf:
        magnitude = float(np.abs(values[finite]).max(initial=0))
    if magnitude > limits.MAX_MAGNITUDE:
        raise DataError(
            f"{node.label!r} holds values as large as {magnitude:.3g}, over the limit of {limits.MAX_MAGNITUDE:g}.",
            "If that is a missing-value code, replace it; otherwise rescale the column.",
        )
    if 0 < magnitude < limits.MIN_MAGNITUDE and underflowing is not None:
        underflowing.add(node)
    return None if finite.all() else ~finite


def _check_min_magnitude(node: Node, blocks: list[RowView]) -> None:
    magnitude = max(np.abs(rows.slice(0, len(rows)).evaluate_numeric(node)).max(initial=0) for rows in blocks)
    if 0 < magnitude < limits.MIN_MAGNITUDE:
        cause = f"{node.label!r} is never larger than {magnitude:.3g}, under the limit of {limits.MIN_MAGNITUDE:g}."
        raise DataError(cause, "Rescale it.")


def iter_input_columns(node: Node) -> Iterator[tuple[str, str]]:
    """Yield the name in the chunk and the label of each column that `node` reads. A lag is its own column."""
    if node.kind == "name" or node.is_call(*LAG_FUNCTIONS):
        yield (node.value, node.value) if node.kind == "name" else (node.key, node.label)
    else:
        for child in node.children:
            yield from iter_input_columns(child)


def _find_zero_weights(rows: RowView, weighting: Weighting) -> Mask:
    is_zero = np.zeros(len(rows), bool)
    for option, node in ("weights", weighting.weights), ("counts", weighting.counts):
        if node is None:
            continue
        values = rows.evaluate_numeric(node)
        if (minimum := values.min(initial=1)) < 0:
            raise DataError(
                f"The {option} in {node.label!r} cannot be negative, but one is {minimum:g}.",
                t"Correct it, or exclude such rows with {Argument('where', f'{node.text} >= 0')}.",
            )
        if option == "counts" and len(fractions := values[values != np.floor(values)]):
            raise DataError(
                f"The counts in {node.label!r} must be whole numbers, but one is {fractions[0]:g}.",
                t"Pass it as {Argument('weights')} instead.",
            )
        if minimum == 0:
            is_zero |= values == 0
    return is_zero


def _evaluate_polars_condition(condition: pl.Expr, columns: Sequence[str], rows: RowView) -> Mask:
    frame = pl.DataFrame({name: as_series(rows.get_column(name)) for name in columns})
    try:
        result = frame.select(condition)
    except pl.exceptions.PolarsError as error:
        raise FormulaError(t"The condition in {Argument('where')} fails: {str(error).splitlines()[0]}") from error
    if result.dtypes != [pl.Boolean] or result.height not in (1, len(rows)):
        raise FormulaError(
            t"The condition in {Argument('where')} must give one Boolean per row.", "Write a comparison."
        )
    return np.broadcast_to(result.to_series().fill_null(False).to_numpy(), len(rows))
