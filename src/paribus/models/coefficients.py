"""Estimates with their standard errors, as mappings, as a frame and as a table."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtr, stdtrit

from paribus.arrays import Floats
from paribus.errors import EstimationError, FormulaError, suggest_names
from paribus.formatting.document import TextTable
from paribus.formatting.numbers import format_p_value, format_percent, format_significant, format_statistic
from paribus.formatting.text import escape_control_characters
from paribus.messages import Argument


class UnknownTermError(FormulaError, KeyError):
    """A `KeyError`, so that `Mapping.get` works, whose message prints without quotes."""

    def __str__(self) -> str:
        return self.args[0]


class TermMapping(Mapping[str, float]):
    """A read-only mapping from term to number. `np.asarray` gives the vector."""

    __slots__ = ("_indices", "_values")

    def __init__(self, terms: Mapping[str, int] | Sequence[str], values: Floats) -> None:
        self._indices = terms if isinstance(terms, dict) else {term: i for i, term in enumerate(terms)}
        self._values = values
        values.flags.writeable = False

    def __getitem__(self, term: str) -> float:
        if (index := self._indices.get(term)) is None:
            raise UnknownTermError(f"{term!r} is not among the estimated terms.", suggest_names(str(term), self))
        return self._values.item(index)

    def __contains__(self, term: object) -> bool:
        return term in self._indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._values, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return TermMapping, (self._indices, self._values)

    def __repr__(self) -> str:
        return escape_control_characters(repr(dict(self)))


def compute_two_sided_p_value(t: Floats, df: Floats | float) -> Floats:
    return 2 * stdtr(df, -np.abs(t))


def check_confidence_level(level: object) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise EstimationError(
            t"{Argument('level', level)} is not between 0 and 1.", "For 95% confidence intervals, give 0.95."
        )


def compute_critical_value(level: float, df: Any) -> Any:
    check_confidence_level(level)
    return -stdtrit(df, (1 - level) / 2)


def build_tidy_frame(
    terms: Sequence[str], estimates: Floats, standard_errors: Floats, df: Floats | float, level: float
) -> pl.DataFrame:
    t, margin = estimates / standard_errors, compute_critical_value(level, df) * standard_errors
    return pl.DataFrame(
        {
            "term": pl.Series(terms, dtype=pl.String),
            "estimate": estimates,
            "std_error": standard_errors,
            "statistic": t,
            "p_value": compute_two_sided_p_value(t, df),
            "conf_low": estimates - margin,
            "conf_high": estimates + margin,
        }
    )


def get_statistic_name(df: Floats | float) -> str:
    return "z" if np.isinf(df).all() else "t"


def build_coefficient_table(tidy: pl.DataFrame, level: float = 0.95, df: Floats | float = 1) -> TextTable:
    """Format a tidy frame. Any columns before `estimate` are labels."""
    labels, confidence = tidy.columns[: tidy.columns.index("estimate")], format_percent(level)
    formats = {
        "estimate": ("estimate", format_significant),
        "std_error": ("std. error", format_significant),
        "statistic": (get_statistic_name(df), format_statistic),
        "p_value": ("p", format_p_value),
        "conf_low": (f"{confidence} CI low", format_significant),
        "conf_high": (f"{confidence} CI high", format_significant),
    }
    columns = [["" if value is None else str(value) for value in tidy[name]] for name in labels]
    columns += [list(map(format_value, tidy[name])) for name, (_, format_value) in formats.items()]
    return TextTable((*labels, *(heading for heading, _ in formats.values())), list(zip(*columns)), len(labels))
