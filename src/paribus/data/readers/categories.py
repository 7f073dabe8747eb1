"""Declared categories: their labels, and their order across files or partitions."""

from collections.abc import Sequence

import polars as pl


def format_categories(values: pl.Series) -> pl.Series:
    """Convert category values to text, with 3.0 as 3."""
    text = values.cast(pl.String)
    if values.dtype == pl.Boolean:
        return text.str.to_titlecase()
    return text.str.strip_suffix(".0") if values.dtype.is_float() else text


def merge_categories(category_lists: Sequence[pl.Series]) -> pl.Enum:
    """Use the order of the longest list if it agrees with every list; otherwise numeric or code point order."""
    longest = max(category_lists, key=len)
    if all(longest.filter(longest.is_in(categories.implode())).equals(categories) for categories in category_lists):
        return pl.Enum(longest)
    union = pl.concat(category_lists).unique().sort()
    numbers = union.cast(pl.Float64, strict=False)
    return pl.Enum(union if numbers.null_count() else union.gather(numbers.arg_sort()))
