"""Parquet and Arrow files, and frames that are already in memory."""

import base64
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby

import numpy as np
import polars as pl
lazy import pyarrow
lazy from pyarrow import ipc, parquet

from paribus.data.readers.categories import format_categories
from paribus.data.readers.cells import select_columns
from paribus.data.readers.discovery import InputFile
from paribus.data.readers.metadata import PIECE_ROWS, Piece, ValueLabels
from paribus.data.temporal import replace_offset_zone

_INDEX_COLUMN = "__paribus_row_index__"


class ColumnarTable:
    duplicate_names: Mapping[str, tuple[str, ...]] = frozendict()
    value_labels: ValueLabels = frozendict()
    variable_labels: Mapping[str, str] = frozendict()

    def __init__(self, file: InputFile, format: str, frame: pl.DataFrame | None = None) -> None:
        self.file, self._format = file, format
        self._frame = self._read_offset_zones() if frame is None else frame
        self._enums: dict[str, pl.Enum | None] = {}
        self._schema = self._scan().collect_schema()
        self.names = tuple(self._schema)

    def _read_offset_zones(self) -> pl.DataFrame | None:
        """Load the file if it has a time zone such as +05:30, on which a Polars scan panics; else return None."""
        if self._format == "parquet":  # Searching the serialized schema avoids importing PyArrow.
            encoded_schema = pl.read_parquet_metadata(self.file.get_path_or_stream()).get("ARROW:schema", "")
            if not re.search(rb"\x06\0\0\0[-+][0-9]{2}:(?!00)[0-9]{2}", base64.b64decode(encoded_schema)):
                return None
            table = parquet.read_table(self.file.get_path_or_stream())
        else:
            reader = self._open_ipc()
            if all(replace_offset_zone(field.type) == field.type for field in reader.schema):
                return None
            table = reader.read_all()
        # Polars rejects the dictionary index -1, so dictionaries are decoded first.
        types = [replace_offset_zone(_get_decoded_type(field.type)) for field in table.schema]
        frame = pl.DataFrame(table.cast(pyarrow.schema(zip(table.column_names, types))))
        return frame.with_columns(
            column.cast(pl.Categorical)
            for column, field in zip(frame, table.schema)
            if column.dtype == pl.String and pyarrow.types.is_dictionary(field.type)
        )

    def _open_ipc(self) -> ipc.RecordBatchFileReader | ipc.RecordBatchStreamReader:
        return (ipc.open_file if self._format == "arrow" else ipc.open_stream)(self.file.get_path_or_stream())

    def _scan(self) -> pl.LazyFrame:
        if self._frame is not None:
            return self._frame.lazy()
        if self._format == "arrow stream":
            return pl.read_ipc_stream(self.file.get_path_or_stream()).lazy()
        scan = pl.scan_parquet if self._format == "parquet" else pl.scan_ipc
        return scan(self.file.get_path_or_stream(), glob=False, hive_partitioning=False)

    def _read_arrow_schema(self) -> pyarrow.Schema:
        if self._format == "parquet":
            return parquet.read_schema(self.file.get_path_or_stream())
        return self._open_ipc().schema

    @cached_property
    def _pandas_metadata(self) -> dict[str, list]:
        if self._format == "parquet":  # Avoids importing PyArrow.
            return json.loads(pl.read_parquet_metadata(self.file.get_path_or_stream()).get("pandas", "{}"))
        return {} if self._format == "r" else self._read_arrow_schema().pandas_metadata or {}

    @property
    def index_names(self) -> tuple[str, ...]:
        """The columns in which pandas stored an index."""
        return tuple(name for name in self._pandas_metadata.get("index_columns", ()) if isinstance(name, str))

    @cached_property
    def _categorical_names(self) -> set[str]:
        """The columns with declared categories. Numeric categories are recorded only in the pandas metadata."""
        if self._format == "r":
            return set()
        columns = self._pandas_metadata.get("columns", ())
        names = {column.get("field_name") for column in columns if column.get("pandas_type") == "categorical"}
        if self._format != "parquet" or pl.Categorical in self._schema.dtypes():
            names |= {field.name for field in self._read_arrow_schema() if getattr(field.type, "ordered", False)}
        return names

    def count_rows(self) -> int:
        return self._scan().select(pl.len()).collect().item()

    def get_dtypes(self, columns: Sequence[str]) -> dict[str, pl.DataType]:
        return {name: self._get_enum(name) or self._schema[name] for name in columns}

    def get_notes(self, columns: Sequence[str]) -> list[str]:
        return []

    def _get_enum(self, name: str) -> pl.Enum | None:
        if name not in self._enums:
            dtype = self._schema[name]
            is_supported = dtype.is_numeric() or dtype in (pl.Categorical, pl.Boolean)
            self._enums[name] = self._read_enum(name) if is_supported and name in self._categorical_names else None
        return self._enums[name]

    def _iter_batches(self, columns: Sequence[str]) -> Iterator[pyarrow.RecordBatch]:
        target = self.file.get_path_or_stream()
        if self._format == "parquet":
            return parquet.ParquetFile(target).iter_batches(PIECE_ROWS, columns=columns)
        options = ipc.IpcReadOptions(included_fields=sorted(map(self.names.index, columns)))
        if self._format == "arrow stream":
            return ipc.open_stream(target, options=options)
        reader = ipc.open_file(target, options=options)
        return map(reader.get_batch, range(reader.num_record_batches))

    def _read_enum(self, name: str) -> pl.Enum:
        """Read the categories with PyArrow, because Polars discards their order."""
        categories, is_dictionary = [], True
        for batch in self._iter_batches([name]):
            array = batch.column(name)
            is_dictionary = pyarrow.types.is_dictionary(array.type)
            categories.append(pl.Series(array.dictionary if is_dictionary else array.unique()))
        values = pl.concat(categories or [pl.Series(dtype=pl.String)]).drop_nulls().unique(maintain_order=True)
        # Parquet does not store the order of numeric categories.
        return pl.Enum(format_categories(values if is_dictionary else values.sort()))

    def _apply_enums(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(
            format_categories(column).cast(enum) for column in frame if (enum := self._get_enum(column.name))
        )

    def load(self, columns: Sequence[str], start: int = 0, row_count: int | None = None) -> pl.DataFrame:
        if self._format == "arrow" and self._frame is None and any(map(self._get_enum, columns)):
            return self._apply_enums(self._load_with_pyarrow(columns, start, row_count))
        indices = [self.names.index(name) for name in columns]
        return self._apply_enums(self._scan().select(pl.nth(indices)).slice(start, row_count).collect())

    def _load_with_pyarrow(self, columns: Sequence[str], start: int, row_count: int | None) -> pl.DataFrame:
        """Polars rejects the dictionary index -1, which pandas writes for a missing category."""
        batches, offset = [], 0
        for batch in self._iter_batches(columns):
            stop = len(batch) if row_count is None else start + row_count - offset
            if stop < 0:
                break
            if offset + len(batch) > start:
                batches.append(batch[max(start - offset, 0) : stop])
            offset += len(batch)
        schema = pyarrow.schema(field for field in self._read_arrow_schema() if field.name in columns)
        fields = [
            field.with_type(_get_decoded_type(field.type)) if self._get_enum(field.name) else field for field in schema
        ]
        table = pyarrow.Table.from_batches(batches, schema).cast(pyarrow.schema(fields))
        return select_columns(pl.DataFrame(table), columns)

    @property
    def has_row_groups(self) -> bool:
        return self._format == "parquet" and self._frame is None

    @cached_property
    def row_group_sizes(self) -> list[int]:
        metadata = parquet.read_metadata(self.file.get_path_or_stream())
        return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]

    def match_row_groups(self, predicates: Sequence[pl.Expr], constants: Mapping[str, pl.Series]) -> list[bool]:
        """Return whether each row group has a row that meets all `predicates`, which may name the `constants`.

        Polars reads only the predicates' columns, in the row groups that their statistics do not exclude.
        """
        sizes = self.row_group_sizes
        names = {name for predicate in predicates for name in predicate.meta.root_names()}
        # Fits read NaN as null. The row index shifts the columns by one.
        float_columns = [
            pl.nth(1 + self.names.index(name)) for name in names - {*constants} if self._schema[name].is_float()
        ]
        query = self._scan().with_row_index(_INDEX_COLUMN)
        query = query.with_columns(
            *(column.fill_nan(None) for column in float_columns),
            *(pl.lit(values.item(), values.dtype).alias(name) for name, values in constants.items()),
        )
        stops, is_matching = np.cumsum(sizes), np.zeros(len(sizes), bool)
        for batch in query.filter(predicates).select(_INDEX_COLUMN).collect_batches():
            row_counts = batch.to_series().to_numpy().searchsorted(stops)
            is_matching |= np.diff(row_counts, prepend=0) > 0
        return is_matching.tolist()

    def split_pieces(self, columns: Sequence[str]) -> list[Piece]:
        if self._format == "arrow stream" or (total_rows := self.count_rows()) <= PIECE_ROWS:
            return [partial(self.load, columns)]
        if not self.has_row_groups:
            return [partial(self.load, columns, start, PIECE_ROWS) for start in range(0, total_rows, PIECE_ROWS)]
        return self._split_row_groups(columns, range(len(self.row_group_sizes)))

    def split_matching(self, columns: Sequence[str], is_matching: Sequence[bool]) -> Iterator[Piece | int]:
        """Yield pieces for the row groups for which `is_matching`, and the row count of each run of the others."""
        for is_read, run in groupby(range(len(is_matching)), is_matching.__getitem__):
            groups = list(run)
            if is_read:
                yield from self._split_row_groups(columns, groups)
            else:
                yield sum(self.row_group_sizes[group] for group in groups)

    def _split_row_groups(self, columns: Sequence[str], groups: Sequence[int]) -> list[Piece]:
        """Polars decodes a whole row group for any slice of it, so pieces are whole `groups`, which are adjacent."""
        pieces: list[Piece] = []
        start = stop = sum(self.row_group_sizes[: groups[0]])
        for group in groups:
            row_count = self.row_group_sizes[group]
            if stop > start and stop - start + row_count > PIECE_ROWS:
                pieces.append(partial(self.load, columns, start, stop - start))
                start = stop
            stop += row_count
            if row_count > PIECE_ROWS:
                pieces.append(partial(self._stream_row_group, columns, group))
                start = stop
        return [*pieces, partial(self.load, columns, start, stop - start)] if stop > start else pieces

    def _stream_row_group(self, columns: Sequence[str], group: int) -> Iterator[pl.DataFrame]:
        with parquet.ParquetFile(self.file.get_path_or_stream(), pre_buffer=False, buffer_size=2**20) as reader:
            for batch in reader.iter_batches(PIECE_ROWS // 2, [group], list(columns), use_threads=False):
                yield self._apply_enums(select_columns(pl.DataFrame(batch), columns))


def _get_decoded_type(arrow_type: pyarrow.DataType) -> pyarrow.DataType:
    return arrow_type.value_type if pyarrow.types.is_dictionary(arrow_type) else arrow_type
