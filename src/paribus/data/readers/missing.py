"""Missing-value markers, and the normalization of text labels."""

import string

import polars as pl

from paribus.data.readers.numbers import is_number

_DEFAULT_MARKERS = (
    *("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "."),
    *(f".{letter}" for letter in string.ascii_lowercase),
)
# The additional markers can be labels in a text column, so they apply only to numbers and dates.
VALUE_MARKERS = (
    *_DEFAULT_MARKERS,
    *("na", "Na", "n.a.", "N.A.", "NAN", "Null", "None", "NaT", "\\N"),
    *("#NA", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
)


def get_text_markers(user_markers: tuple[str, ...]) -> tuple[str, ...]:
    """Return the text markers. `user_markers` extend the defaults, or replace them if they include ""."""
    return user_markers if "" in user_markers else (*_DEFAULT_MARKERS, *user_markers)


def normalize_labels(cells: pl.Series) -> pl.Series:
    """Strip whitespace, replace non-breaking spaces and compose accents (NFC)."""
    return cells.str.replace_many(["\xa0", "\0"], [" ", ""]).str.strip_chars().str.normalize("NFC")


def parse_labels(cells: pl.Series, user_markers: tuple[str, ...], distinct: pl.Series | None = None) -> pl.Series:
    """Normalize a text column and mask its markers. Each distinct value is processed once."""
    distinct = cells.unique() if distinct is None else distinct
    normalized = normalize_labels(distinct)
    labels = mask_markers(normalized, get_text_markers(user_markers))
    if labels.equals(distinct):
        return cells
    return (
        mask_markers(cells, get_text_markers(user_markers))
        if normalized.equals(distinct)
        else cells.replace(distinct, labels)
    )


def mask_markers(cells: pl.Series, markers: tuple[str, ...]) -> pl.Series:
    is_marker = cells.is_in(markers)
    return cells.set(is_marker.fill_null(False), None) if is_marker.any() else cells


def mask_missing_codes(numbers: pl.Series, user_markers: tuple[str, ...]) -> pl.Series:
    """Replace numeric markers such as -99 with null, comparing by value and not by spelling."""
    if not (numeric_markers := [marker for marker in user_markers if is_number(marker, ".")]):
        return numbers
    codes = pl.Series(numeric_markers).cast(numbers.dtype, strict=False).drop_nulls()
    return numbers.set(numbers.is_in(codes.implode()).fill_null(False), None)
