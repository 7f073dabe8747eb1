"""Validation of the options of `table`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from paribus.errors import DataError, FormulaError
from paribus.formatting.markup import Markup
from paribus.formatting.table import Cell, NumericCell, Row, make_numeric_cell
from paribus.messages import Argument, Call
from paribus.models.many.collection import FitCollection
from paribus.runtime import limits


@dataclass(frozen=True)
class Precision:
    """How numbers are rounded: to `decimals` decimals, or to `digits` significant digits if that is None."""

    digits: int
    decimals: int | None

    def __post_init__(self) -> None:
        if not _is_integer(self.digits) or not 1 <= self.digits <= 15:
            raise FormulaError(
                t"{Argument('digits', self.digits)} is not valid.", "Give from 1 to 15 significant digits."
            )
        if self.decimals is not None and not (_is_integer(self.decimals) and 0 <= self.decimals <= 15):
            raise FormulaError(t"{Argument('decimals', self.decimals)} is not valid.", "Give from 0 to 15 decimals.")

    def make_cell(self, value: float, prefix: str = "", suffix: str = "") -> Cell:
        if self.decimals is None or isinstance(value, int) or not math.isfinite(value):
            return make_numeric_cell(value, self.digits, prefix, suffix)
        return NumericCell(value, f"{value:z,.{self.decimals}f}", prefix, suffix)


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _to_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _to_text(value: object, escape: bool) -> str:
    return str(value) if escape else Markup(str(value))


def check_model_count(model_count: int) -> None:
    if not model_count:
        raise DataError("There are no fits to tabulate.", "Give at least one.")
    if model_count > limits.MAX_TABLE_MODELS:
        raise DataError(
            f"A table holds at most {limits.MAX_TABLE_MODELS} models, not {model_count:,}.",
            t"Give fewer. After {Call('regress_many')}, {Call('tidy')} has every estimate, and "
            t"{Call('specification_curve')} plots one term across all models.",
        )


def resolve_results(
    fits: Any, more: Sequence[Any], names: Any, escape: bool
) -> tuple[list[Any], list[str], list[FitCollection[Any]]]:
    """Return the results, their column headings, and the collections that were expanded into their fits."""
    keys = list(fits) if isinstance(fits, Mapping) else []
    # A result can be a sequence too, as adjusted p-values are.
    items = [*(fits.values() if keys else [fits] if hasattr(fits, "tidy") else _to_list(fits)), *more]
    groups = [list(item) if isinstance(item, FitCollection) else [item] for item in items]
    results = [result for group in groups for result in group]
    check_model_count(len(results))
    if keys and not names:
        names = [
            key if len(group) == 1 else f"{key} ({index + 1})"
            for key, group in zip(keys, groups)
            for index in range(len(group))
        ]
    collections = [item for item in items if isinstance(item, FitCollection)]
    if names is None:
        return results, [f"({index + 1})" for index in range(len(results))], collections
    if len(names := _to_list(names)) != len(results):
        raise DataError(f"There are {len(names)} names for {len(results)} models.", "Give one for each.")
    return results, [_to_text(name, escape) for name in names], collections


def resolve_star_thresholds(stars: Any) -> list[float]:
    if isinstance(stars, bool | None):
        return [0.05, 0.01, 0.001] if stars else []
    thresholds = _to_list(stars)
    if not all(isinstance(threshold, Real) and 0 < float(threshold) < 1 for threshold in thresholds):
        raise FormulaError(t"{Argument('stars', stars)} is not valid.", "Give p-values between 0 and 1, such as 0.05.")
    return sorted(set(thresholds), reverse=True)


def resolve_notes(notes: Any, escape: bool) -> list[str]:
    return [] if notes is None else [_to_text(note, escape) for note in _to_list(notes) if note]


def resolve_groups(groups: Any, model_count: int) -> list[tuple[str, int]]:
    """Return each spanning heading with its column count."""
    if groups is None:
        return []
    pairs = [_to_list(pair) for pair in _to_list(groups.items() if isinstance(groups, Mapping) else groups)]
    if not all(len(pair) == 2 and _is_integer(pair[1]) and pair[1] > 0 for pair in pairs):
        raise FormulaError(
            t"{Argument('groups')} takes headings, each with a positive number of columns.",
            t"Write it as in {Argument('groups', {'Men': 2, 'Women': 2})}.",
        )
    if pairs and (total := sum(count for _, count in pairs)) != model_count:
        raise FormulaError(
            t"The counts in {Argument('groups')} add up to {total}, but the table has {model_count} models.",
            "Cover every column. An empty heading leaves its columns blank.",
        )
    return [(str(heading), int(count)) for heading, count in pairs]


def build_extra_rows(rows: Any, model_count: int, precision: Precision, escape: bool) -> list[Row]:
    if rows is None:
        return []
    if not isinstance(rows, Mapping):
        raise FormulaError(
            t"{Argument('rows')} takes a dict.", "Map labels to values, as in {'Controls': ['No', 'Yes']}."
        )
    extra_rows = []
    for label, values in rows.items():
        if len(values := _to_list(values)) != model_count:
            raise FormulaError(
                t"The row {label!r} of {Argument('rows')} needs {model_count} values, and has {len(values)}.",
                "Give one for each model.",
            )
        extra_rows.append(
            Row(_to_text(label, escape), [_make_extra_cell(value, precision, escape) for value in values])
        )
    return extra_rows


def _make_extra_cell(value: Any, precision: Precision, escape: bool) -> Cell:
    if isinstance(value, bool | np.bool_):
        return "Yes" if value else "No"
    if isinstance(value, Integral):
        # A number of four digits may be a year, which has no thousands separator.
        return str(value) if abs(int(value)) < 10_000 else precision.make_cell(int(value))
    if isinstance(value, Real):
        return "" if math.isnan(value) else precision.make_cell(float(value))
    return "" if value is None else _to_text(value, escape)
