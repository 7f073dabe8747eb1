"""Read files that store their columns' types as one table, and apply the user's overrides."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from paribus.data.readers.categories import merge_categories
from paribus.data.readers.column_parsers import ColumnParser, ParserSelector
from paribus.data.readers.columnar import ColumnarTable
from paribus.data.readers.labelled import LabelledTable, deduplicate_labels, format_code
from paribus.data.readers.metadata import IS_READ_COLUMN, PIECE_ROWS, Piece, SourceMetadata, ValueLabels, iter_frames
from paribus.data.readers.missing import mask_markers, mask_missing_codes
from paribus.data.readers.options import ReadOptions, check_columns
from paribus.data.readers.type_inference import TypeStatistics, compute_type_statistics
from paribus.errors import DataError
from paribus.messages import Argument

TypedTable = ColumnarTable | LabelledTable
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_NUMPY_TYPES = (
    pl.Float32,
    pl.Float64,
    pl.Int8,
    pl.Int16,
    pl.Int32,
    pl.Int64,
    pl.UInt8,
    pl.UInt16,
    pl.UInt32,
    pl.UInt64,
)
# The types that a fit does not convert, so that a predicate gives the same result on the stored values.
_PREDICATE_TYPES = (*_NUMPY_TYPES, pl.String, pl.Boolean, pl.Date, pl.Datetime)


@dataclass(frozen=True)
class ConversionPlan:
    """The conversions from the columns of each file to those of the combined table."""

    dtypes: Mapping[str, pl.DataType]
    missing: tuple[str, ...]
    parsers: Mapping[str, ColumnParser] = frozendict()
    enums: ValueLabels = frozendict()

    def apply(self, frame: pl.DataFrame, constants: Mapping[str, pl.Series]) -> pl.DataFrame:
        columns = {}
        for name, dtype in self.dtypes.items():
            stored = constants[name].new_from_index(0, len(frame)) if name in constants else frame.get_column(name)
            column = stored.alias("").cast(dtype)
            if self.missing and dtype.is_numeric():
                column = mask_missing_codes(column, self.missing)
            elif self.missing and dtype in (pl.String, pl.Categorical, pl.Enum):
                column = mask_markers(column.cast(pl.String), self.missing).cast(dtype)
            if name in self.parsers:
                column = self.parsers[name].parse(_to_text(column), ("",))
            elif labels := self.enums.get(name):
                codes = pl.Series(list(labels), strict=False)
                column = column.cast(codes.dtype if dtype == pl.String else pl.Float64)
                enum = pl.Enum(labels.values())
                column = column.replace_strict(codes.cast(column.dtype), list(labels.values()), default=None).cast(enum)
            columns[name] = column
        return pl.DataFrame(columns)


class TypedReader:
    def __init__(self, tables: Sequence[TypedTable], options: ReadOptions) -> None:
        self.tables, self.options = tables, options
        keys = [key for key in tables[0].file.partition if key not in tables[0].names]
        self.partitions = {key: _parse_partition_column(key, tables) for key in keys}
        self._value_labels = _merge_value_labels(tables)
        self._enum_names = tuple(self._value_labels) if options.labels is True else options.labels or ()
        check_columns(self._enum_names, (*tables[0].names, *keys), tables[0].file.name)
        if unlabelled := [name for name in self._enum_names if name not in self._value_labels]:
            raise DataError(
                f"Column {unlabelled[0]!r} of {tables[0].file.name} has no value labels.",
                t"Remove it from {Argument('labels')}.",
            )

    def estimate_bytes(self, columns: Sequence[str]) -> int:
        row_count = 0
        for table in self.tables:
            with table.file.translate_errors():
                row_count += table.count_rows()
        dtypes = self._resolve_dtypes(columns, self.tables[:1])
        return row_count * sum(32 if dtype == pl.String else 8 for dtype in dtypes.values())

    def load(self, columns: Sequence[str]) -> tuple[pl.DataFrame, SourceMetadata]:
        plan, metadata = self._build_plan(columns)
        loaders = (partial(table.load, self._get_stored_columns(columns)) for table in self.tables)
        pieces = (self._build_piece(index, loader, plan) for index, loader in enumerate(loaders))
        return pl.concat(frame for piece in pieces for frame in iter_frames(piece)), metadata

    def split_pieces(self, columns: Sequence[str]) -> tuple[list[Piece], SourceMetadata]:
        plan, metadata = self._build_plan(columns)
        return [piece for _, piece in self._iter_pieces(plan)], metadata

    @property
    def can_skip_rows(self) -> bool:
        is_parquet = all(isinstance(table, ColumnarTable) and table.has_row_groups for table in self.tables)
        return is_parquet and not self.options.missing

    def get_stored_dtype(self, name: str) -> pl.DataType | None:
        """Return the dtype of a column that predicates may name, or None if it is converted after reading."""
        dtype, *others = (self._resolve_dtypes([name], [table])[name] for table in self.tables)
        is_converted = name in self.options.types or any(other != dtype for other in others)
        return dtype if dtype.base_type() in _PREDICATE_TYPES and not is_converted else None

    def split_matching(
        self, columns: Sequence[str], predicates: Sequence[pl.Expr]
    ) -> tuple[list[Piece], SourceMetadata] | None:
        """Like `split_pieces`, with placeholders for the row groups in which no row meets all `predicates`.

        Returns None if no row group can be skipped.
        """
        tables = [table for table in self.tables if isinstance(table, ColumnarTable)]
        try:
            matches = [self._match_row_groups(index, table, predicates) for index, table in enumerate(tables)]
        except pl.exceptions.PolarsError, OSError:  # The full read reports an invalid file or condition.
            return None
        if all(map(all, matches)):
            return None
        plan, metadata = self._build_plan(columns)
        stored_columns, pieces = self._get_stored_columns(columns), list[Piece]()
        empty_table = pl.DataFrame(schema=tables[0].get_dtypes(stored_columns))
        empty_frame = next(iter_frames(self._build_piece(0, empty_table.clone, plan)))
        pieces.append(partial(_make_placeholders, empty_frame, 0))
        for index, (table, is_matching) in enumerate(zip(tables, matches)):
            for piece in table.split_matching(stored_columns, is_matching):
                if isinstance(piece, int):
                    row_counts = (min(PIECE_ROWS, piece - start) for start in range(0, piece, PIECE_ROWS))
                    pieces += (partial(_make_placeholders, empty_frame, row_count) for row_count in row_counts)
                else:
                    pieces.append(partial(_mark_as_read, self._build_piece(index, piece, plan)))
        return pieces, metadata

    def _match_row_groups(self, index: int, table: ColumnarTable, predicates: Sequence[pl.Expr]) -> list[bool]:
        constants = self._get_constants(index)
        is_constant = [{*predicate.meta.root_names()} <= {*constants} for predicate in predicates]
        on_partition, on_rows = (
            [p for p, flag in zip(predicates, is_constant) if flag == kind] for kind in (True, False)
        )
        is_partition_read = not (constants and on_partition) or len(pl.DataFrame(constants).filter(on_partition)) > 0
        if is_partition_read and on_rows:
            return table.match_row_groups(on_rows, constants)
        return [is_partition_read] * len(table.row_group_sizes)

    def _get_constants(self, index: int) -> dict[str, pl.Series]:
        return {key: values[index : index + 1] for key, values in self.partitions.items()}

    def _get_stored_columns(self, columns: Sequence[str]) -> list[str]:
        """Return the columns to read from a file. At least one is needed to count its rows."""
        return [name for name in columns if name not in self.partitions] or [self.tables[0].names[0]]

    def _iter_pieces(self, plan: ConversionPlan) -> Iterator[tuple[TypedTable, Piece]]:
        for index, table in enumerate(self.tables):
            with table.file.translate_errors():
                table_pieces = table.split_pieces(self._get_stored_columns(list(plan.dtypes)))
            yield from ((table, self._build_piece(index, piece, plan)) for piece in table_pieces)

    def _build_piece(self, index: int, piece: Piece, plan: ConversionPlan) -> Piece:
        return partial(_read_piece, self.tables[index], piece, plan, self._get_constants(index))

    def _resolve_dtypes(self, columns: Sequence[str], tables: Sequence[TypedTable]) -> dict[str, pl.DataType]:
        dtypes = {key: values.dtype for key, values in self.partitions.items()}
        for table in tables:
            with table.file.translate_errors():
                for name, dtype in table.get_dtypes(self._get_stored_columns(columns)).items():
                    dtypes[name] = _find_common_dtype(name, dtypes.get(name, dtype), dtype, table)
        return {name: dtypes[name] for name in columns}

    def _build_plan(self, columns: Sequence[str]) -> tuple[ConversionPlan, SourceMetadata]:
        plan = ConversionPlan(self._resolve_dtypes(columns, self.tables), self.options.missing)
        parsers = {name: self._select_parser(name, plan) for name in columns if name in self.options.types}
        labelled = [name for name in columns if name in self._value_labels and name not in parsers]
        enums = {name: self._collect_levels(name, plan) for name in labelled if name in self._enum_names}
        notes = self.tables[0].get_notes(self._get_stored_columns(columns))
        metadata = SourceMetadata(
            (*notes, *(note for parser in parsers.values() for note in parser.notes)),
            {name: self._value_labels[name] for name in labelled if name not in enums},
            {name: parser.ambiguity for name, parser in parsers.items() if parser.ambiguity},
            self.tables[0].variable_labels,
        )
        return replace(plan, parsers=parsers, enums=enums), metadata

    def _iter_column(self, name: str, plan: ConversionPlan) -> Iterator[tuple[TypedTable, pl.Series]]:
        for table, piece in self._iter_pieces(replace(plan, dtypes={name: plan.dtypes[name]})):
            yield from ((table, frame.to_series().alias("")) for frame in iter_frames(piece))

    def _select_parser(self, name: str, plan: ConversionPlan) -> ColumnParser:
        """Select the parser for a column with a declared type, which is converted by way of text."""
        statistics, declared_type, row_counts = (TypeStatistics(), self.options.types[name], dict[TypedTable, int]())
        for table, column in self._iter_column(name, plan) if declared_type != "text" else ():
            row_offset = row_counts.get(table, 0)
            row_counts[table] = row_offset + len(column)
            locate = partial(_format_location, table, row_offset)
            with table.file.translate_errors():
                statistics += compute_type_statistics(_to_text(column), (), locate, declared_type)[0]
        return ParserSelector(name, statistics, self.options, is_numeric=plan.dtypes[name].is_numeric()).select()

    def _collect_levels(self, name: str, plan: ConversionPlan) -> dict[float | str, str]:
        """Return every value label, and a label for each observed code that has none."""
        codes = {code for _, column in self._iter_column(name, plan) for code in column.drop_nulls().unique()}
        return deduplicate_labels({code: format_code(code) for code in codes} | dict(self._value_labels[name]))


def _format_location(table: TypedTable, row_offset: int, row: int) -> str:
    return f"row {row_offset + row + 1} of {table.file.name}"


def _read_piece(
    table: TypedTable, piece: Piece, plan: ConversionPlan, constants: Mapping[str, pl.Series]
) -> Iterator[pl.DataFrame]:
    with table.file.translate_errors():
        for frame in iter_frames(piece):
            result = plan.apply(frame, constants)
            table.file.check_unchanged()  # The caller may not exhaust this generator.
            yield result


def _mark_as_read(piece: Piece) -> Iterator[pl.DataFrame]:
    return (frame.with_columns(pl.lit(True).alias(IS_READ_COLUMN)) for frame in iter_frames(piece))


def _make_placeholders(empty_frame: pl.DataFrame, row_count: int) -> pl.DataFrame:
    """Numbers are zeros and not nulls: untouched zeros take no memory, and the column remains a NumPy array."""
    columns = {
        column.name: pl.Series(np.zeros(row_count, column.to_numpy().dtype))
        if column.dtype in _NUMPY_TYPES
        else column.clear(row_count)
        for column in empty_frame
    }
    return pl.DataFrame(columns | {IS_READ_COLUMN: pl.repeat(False, row_count, eager=True)})


def _to_text(column: pl.Series) -> pl.Series:
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def _find_common_dtype(name: str, previous: pl.DataType, dtype: pl.DataType, table: TypedTable) -> pl.DataType:
    if previous == dtype or dtype == pl.Null:
        return previous
    if isinstance(previous, pl.Enum) and isinstance(dtype, pl.Enum):
        return merge_categories([previous.categories, dtype.categories])
    types = {previous.base_type(), dtype.base_type()}
    if types <= {pl.String, pl.Categorical, pl.Enum}:
        return pl.String()
    if previous == pl.Null or (previous.is_numeric() and dtype.is_numeric()) or types <= {pl.Date, pl.Datetime}:
        frames = [pl.DataFrame(schema={"": previous}), pl.DataFrame(schema={"": dtype})]
        return pl.concat(frames, how="vertical_relaxed").dtypes[0]
    raise DataError(
        f"Column {name!r} is {dtype} in {table.file.name}, but {previous} in the files before it.",
        "Save the files with one type for it, or exclude this file.",
    )


def _parse_partition_column(key: str, tables: Sequence[TypedTable]) -> pl.Series:
    """Return one value per file, parsed from directories named key=value."""
    if unpartitioned := [table.file.name for table in tables if key not in table.file.partition]:
        raise DataError(
            f"{unpartitioned[0]} is not in a directory named {key}=..., unlike other files.", "Move or exclude it."
        )
    cells = mask_markers(pl.Series([table.file.partition[key] for table in tables]), (_NO_PARTITION,))
    statistics, parsed = compute_type_statistics(cells, ("",), str)
    parser = ParserSelector(key, statistics, ReadOptions(decimal=".", missing=("",))).select()
    return parser.parse(cells, ("",), parsed)


def _merge_value_labels(tables: Sequence[TypedTable]) -> ValueLabels:
    merged: dict[str, dict[float | str, str]] = {}
    for table in tables:
        for name, labels in table.value_labels.items():
            for code, label in labels.items():
                if (previous := merged.setdefault(name, {}).setdefault(code, label)) != label:
                    raise DataError(
                        f"Code {format_code(code)} of {name!r} means {label!r} in {table.file.name}, but {previous!r} "
                        "in an earlier file.",
                        "Use the same codes in every file, or read the files separately.",
                    )
    return {name: deduplicate_labels(labels) for name, labels in merged.items()}
