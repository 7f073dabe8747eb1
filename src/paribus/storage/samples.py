"""The summary of a sample, and the notes that may be saved."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace

from msgspec.structs import asdict

from paribus.design.sample.sample import Sample
from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_count
from paribus.models.description import DROP_DESCRIPTIONS
from paribus.models.sample_summary import SampleSummary, summarize_sample
from paribus.storage.schema import SampleRecord, require


def summarize_saved_sample(sample: Sample) -> SampleSummary:
    """A Polars condition prints the lists of `is_in`, which are usually identifiers, so only its columns are named."""
    summary = summarize_sample(sample)
    if ".is_in(" in summary.where and (names := sample.specification.list_polars_columns(sample.source)):
        return replace(summary, where=f"a condition on {format_list(names)}")
    return summary


def encode_sample(summary: SampleSummary) -> SampleRecord:
    return SampleRecord(**{field.name: getattr(summary, field.name) for field in fields(summary)})


def decode_sample(record: SampleRecord) -> SampleSummary:
    require(record.n, "`sample.n` must be positive")
    check_drop_reasons(record.dropped)
    return SampleSummary(**asdict(record))


def check_drop_reasons(counts: Mapping[str, int]) -> None:
    require(counts.keys() <= DROP_DESCRIPTIONS.keys(), "rows are dropped for an unknown reason")


def remove_source_notes(notes: Iterable[str], sample: Sample) -> list[str]:
    """Return `notes` without those on the source, which may quote its cells and its path."""
    source, notes = sample.source, list(notes)
    kept = [
        note
        for note in notes
        if note not in sample.metadata.notes and (source.has_stable_order or source.name not in note)
    ]
    if count := len(notes) - len(kept):
        kept.insert(0, f"The fit had {format_count(count, 'note')} on reading the data, which the file leaves out.")
    return kept
