"""What tables of data share: the printing and export of a table of models."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import polars as pl

from paribus.data.csv_output import iter_csv
from paribus.data.output import write_atomically
from paribus.errors import DataError, FormulaError
from paribus.formatting.table import TableLayout
from paribus.messages import Argument
from paribus.reporting.descriptive.variables import Dataset
from paribus.reporting.tables.table import Table
from paribus.runtime import limits


@dataclass(frozen=True, eq=False, repr=False)
class DescriptiveTable(Table):
    """A table of statistics of a data set. Its `warnings` are the notes from reading the data."""

    @classmethod
    def create(cls, layout: TableLayout, frame: pl.DataFrame, dataset: Dataset, **fields: Any) -> Self:
        return cls(layout, dataset.notes, False, frame, dataset.paths, **fields)

    def tidy(self) -> pl.DataFrame:
        """Return the statistics, unrounded, under the variables' names."""
        return super().tidy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table to a file.

        Parameters
        ----------
        path : str or path-like
            Its suffix selects the format: .txt, .md, .tex, .html, .docx, .xlsx, or .csv for `tidy()`.
        """
        suffix, column_count = Path(path).suffix.lower(), len(self._layout.header.cells)
        if suffix == ".docx" and column_count > limits.MAX_TABLE_MODELS:
            raise DataError(
                f"A Word table cannot hold {column_count:,} columns.",
                f"Use at most {limits.MAX_TABLE_MODELS} variables, or save it as .xlsx.",
            )
        if suffix != ".csv":
            super().save(path)
            return
        with write_atomically(path, inputs=self._input_paths) as temporary_path:
            temporary_path.write_text("".join(iter_csv([self.tidy()])), encoding="utf-8", newline="")


def validate_digits(digits: Any) -> None:
    if not isinstance(digits, int) or not 1 <= digits <= 15:
        raise FormulaError(t"{Argument('digits', digits)} is not valid.", "Give from 1 to 15 digits.")
