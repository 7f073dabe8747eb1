"""Parse numbers with a decimal point or comma, and with optional thousands separators."""

import re
from collections.abc import Sequence
from typing import cast

import polars as pl

DECIMAL_MARKS = (".", ",")
_OTHER_MARK = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f\u2009'’"


def _build_pattern(mark: str) -> str:
    group = f"[{_OTHER_MARK[mark]}{_SPACES}]"
    grouped = f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    lakhs = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if mark == "." else ""
    return f"^[-+−]?(?:(?:[0-9]+|{grouped}{lakhs})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?$"


_PATTERNS = {mark: _build_pattern(mark) for mark in DECIMAL_MARKS}
ANY_NUMBER = "|".join(_PATTERNS.values())
_MATCHERS = {mark: re.compile(pattern).match for mark, pattern in _PATTERNS.items()}
_PLAIN = re.compile(r"[-+.0-9eE]+").fullmatch
_SYMBOL = r"\s*[$€£¥₹%]\s*"
_NEGATIVE = r"^\((.+)\)$|^(.+)-$"


def is_number(text: str, mark: str | None = None) -> bool:
    """Return whether `text` is a number with the decimal mark `mark`, or with either mark if that is None."""
    return bool(_MATCHERS[mark](text) if mark else _MATCHERS["."](text) or _MATCHERS[","](text))


def matches_only_mark(texts: Sequence[str], mark: str) -> bool:
    """Return whether all `texts` are ungrouped numbers, and at least one is valid only with the decimal mark `mark`."""
    other_mark = _OTHER_MARK[mark]
    joined = "".join(texts)
    is_plain = all(texts) and mark in joined and other_mark not in joined and bool(_PLAIN(joined.replace(mark, ".")))
    return is_plain and any(is_number(text, mark) and not is_number(text, other_mark) for text in texts)


def has_number_formatting(text: str) -> bool:
    """Return whether `text` is a number with a currency or percent sign, or an accounting negative such as (5)."""
    stripped = re.sub(_NEGATIVE, r"-\1\2", re.sub(_SYMBOL, "", text))
    return stripped != text and is_number(stripped)


def strip_number_formatting(cells: pl.Series) -> pl.Series:
    return cells.str.replace_all(_SYMBOL, "").str.replace(_NEGATIVE, "-${1}${2}")


def parse_plain_numbers(cells: pl.Series, sample_value: str) -> pl.Series | None:
    """Cast `cells` to numbers, or return None if any cast fails. `sample_value` selects the types to try."""
    if not _PLAIN(sample_value):
        return None
    for dtype in [pl.Int64, pl.Float64] if sample_value.lstrip("+-").isdigit() else [pl.Float64]:
        numbers = cells.cast(dtype, strict=False)
        if numbers.null_count() == cells.null_count():
            return numbers
    return None


def to_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Parse `cells` as Int64 if all are integers in its range, and otherwise as Float64. Invalid cells become null."""
    if mark == "." or not cells.str.contains(".", literal=True).any():
        digits = cells if mark == "." else cells.str.replace(",", ".", literal=True)
        if (numbers := parse_plain_numbers(digits, str(digits.first(ignore_nulls=True)))) is not None:
            return numbers
    cell = pl.col("cell")
    groups = [_OTHER_MARK[mark], *_SPACES]
    normalized = cell.str.replace_many([mark, "−", *groups], [".", "-", *[""] * len(groups)])
    is_valid = cell.str.contains(_PATTERNS[mark] + "|^[-+]?(?i:inf|infinity)$")
    digits = cells.to_frame("cell").select(pl.when(is_valid).then(normalized)).to_series()
    numbers = parse_plain_numbers(digits, "0")
    assert numbers is not None
    return numbers


def has_codes(cells: pl.Series, integers: pl.Series) -> bool:
    """Return whether any integer is written like an identifier: with a leading zero, or with over 18 digits."""
    if max(abs(cast(int, extreme or 0)) for extreme in (integers.min(), integers.max())) >= 10**18:
        return True
    # Text that sorts between "0" and "1" is a zero followed by more digits.
    return ((cells > "0") & (cells < "1")).any()


def has_only_integers(cells: pl.Series) -> bool:
    """Return whether all `cells` are integers, including those beyond the range of Int64."""
    return cells.str.contains(r"^[-+]?[0-9]+$").all()


def compute_precision(text: str, mark: str) -> float:
    """Return the value of one unit in the last digit: 0.01 for 2.50."""
    digits, _, exponent = text.lower().partition("e")
    return 10.0 ** min(int(exponent or 0) - len(digits.partition(mark)[2]), 300)


def to_float(text: str, mark: str) -> float:
    """Parse one string that satisfies `is_number`."""
    return float(text.translate(str.maketrans(mark + "−", ".-", _OTHER_MARK[mark] + _SPACES)))
