"""Penalized and selected models, which have no standard errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl

from paribus.formatting.document import BulletList, DefinitionList, Document, Element, TextTable
from paribus.messages import Message
from paribus.models.coefficients import TermMapping
from paribus.models.sample_summary import SampleSummary
from paribus.models.statistics import make_missing_rows_error
from paribus.postestimation.prediction.model import PredictiveModel
from paribus.selection.result import SelectionResult
from paribus.selection.subsets.result import SubsetResult
from paribus.storage.notes import decode_notes, encode_notes
from paribus.storage.predictors import StoredModel, encode_predictive_model
from paribus.storage.samples import (
    check_drop_reasons,
    decode_sample,
    encode_sample,
    remove_source_notes,
    summarize_saved_sample,
)
from paribus.storage.schema import (
    FORMAT_VERSION,
    BlockRecord,
    ModelRecord,
    SearchRecord,
    SelectionRecord,
    TableRecord,
    decode_number,
    encode_number,
    require,
)


@dataclass(frozen=True, eq=False, repr=False)
class StoredSelection(SelectionResult):
    """The coefficients, summary and predictive model of a penalized or selected model in a file."""

    _record: ModelRecord
    _selection: SelectionRecord

    @classmethod
    def from_record(cls, record: ModelRecord, selection: SelectionRecord, input_paths: tuple[str, ...]) -> Self:
        decode_sample(record.sample)
        require(record.statistics, "`statistics` is empty")
        check_drop_reasons(selection.cv_dropped)
        for table in filter(None, (block.table for block in selection.summary)):
            require(table.header and all(len(row) == len(table.header) for row in table.rows), "a `table` is ragged")
        model: Any = StoredModel(record, input_paths)
        return cls(TermMapping(record.names, np.array(record.coefficients)), model, (), record, selection)

    @property
    def inference_note(self) -> str:  # type: ignore[override]
        return self._selection.inference_note

    @property
    def sample(self) -> Any:
        raise make_missing_rows_error("`sample`")

    @property
    def estimator_name(self) -> str:
        return self._record.estimator

    @property
    def formula(self) -> str:
        return self._record.formula

    @property
    def sample_summary(self) -> SampleSummary:
        return decode_sample(self._record.sample)

    @property
    def notes(self) -> tuple[Message, ...]:
        return decode_notes(self._record.notes)

    @property
    def seed(self) -> int | None:
        return self._selection.seed

    @property
    def cv_dropped(self) -> Mapping[str, int]:
        return frozendict(self._selection.cv_dropped)

    def glance(self) -> pl.DataFrame:
        """Return one row with the numeric statistics of the model that was saved."""
        statistics = self._record.statistics.items()
        frame = pl.DataFrame({name: [None if value is None else decode_number(value)] for name, value in statistics})
        return frame.cast(
            {name: pl.Int64 if name == "cv_n" else pl.Float64 for name, value in statistics if value is None}
        )

    def build_document(self) -> Document:
        return Document(self._selection.title, list(map(_decode_block, self._selection.summary)), self.notes)


def encode_selection(result: Any, model: PredictiveModel) -> ModelRecord:
    document, statistics = result.build_document(), result.glance().row(0, named=True)
    names = SearchRecord.__struct_fields__
    search = SearchRecord(*(getattr(result, name) for name in names)) if isinstance(result, SubsetResult) else None
    summary = summarize_saved_sample(result.sample)
    blocks = [_encode_block(element, summary.condition_text) for element in document.elements]
    return ModelRecord(
        format_version=FORMAT_VERSION,
        estimator=result.estimator_name,
        formula=result.formula,
        **encode_predictive_model(model, result.coef),
        sample=encode_sample(summary),
        statistics={
            name: None if value is None else encode_number(value)
            for name, value in statistics.items()
            if isinstance(value, Real | None)
        },
        notes=encode_notes(remove_source_notes(document.notes, result.sample)),
        selection=SelectionRecord(
            document.title, result.inference_note, blocks, result.seed, result.cv_dropped, search
        ),
    )


def _encode_block(element: Element, condition_text: str) -> BlockRecord:
    match element:
        case TextTable(header, rows, label_column_count):
            return BlockRecord(table=TableRecord(list(header), list(map(list, rows)), label_column_count))
        case DefinitionList(lines):
            return BlockRecord(
                lines=tuple((label, condition_text if label == "Where" else text) for label, text in lines)
            )
        case BulletList(title, items):
            return BlockRecord(title if items else "", items=tuple(items))
    assert isinstance(element, str)
    return BlockRecord(element)


def _decode_block(record: BlockRecord) -> Element:
    if table := record.table:
        return TextTable(table.header, table.rows, table.label_column_count)
    if record.lines:
        return DefinitionList(record.lines)
    return BulletList(record.text, record.items) if record.items else record.text
