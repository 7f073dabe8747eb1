"""Parse dates and times in common formats."""

import re

import polars as pl

from paribus.data.temporal import QUARTER_PATTERN, parse_quarters

DATE_ORDERS = ("dmy", "mdy", "ymd")

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, None)
}
_FIELD = "[0-9]{1,4}|[A-Za-z]{3,9}"
_DATE = (
    r"^(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<first>{_FIELD})(?:st|nd|rd|th)?(?:[-/. ]|\. |)(?P<middle>{_FIELD})(?:st|nd|rd|th)?"
    r"(?:[-/. ]|[.,] |)(?P<last>[0-9]{1,4})"
    r"(?:(?:T|,? +)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:\.[0-9]+)?))?"
    r" ?(?P<half>[AaPp][Mm])? ?(?:Z|UTC|GMT|(?P<sign>[-+])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?)?$"
)
# Three numbers need two equal delimiters. With periods and a two-digit year, every field needs two digits.
_THREE_FIELDS = (
    r"^[0-9]+(?:/[0-9]+/|-[0-9]+-)[0-9]|^[0-9]{4}\.[0-9]+\.[0-9]|^[0-9]+\. ?[0-9]+\. ?[0-9]{4}|^(?:[0-9]{2}\.){2}[0-9]"
    r"|^[0-9a-z]*[-/. ]*[A-Za-z]{3}"
)
_MONTH_AND_YEAR = r"^([A-Za-z]{3,9})[-/ ]?((?:1[5-9]|20)[0-9]{2})$"
_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$"


def is_date(text: str) -> bool:
    """Return whether `text` matches a date pattern. Only `to_dates` checks that the date exists."""
    if re.match(QUARTER_PATTERN, text):
        return True
    if not re.match(_THREE_FIELDS, text) or not (fields := re.match(_DATE, text)):
        return False
    return all(name.isdigit() or name.lower() in _MONTH_NUMBERS for name in fields.group("first", "middle"))


def needs_order(cells: pl.Series) -> bool:
    """Return whether any date is all digits and does not start with a four-digit year."""
    return cells.str.contains(r"^(?:[A-Za-z]+, )?[0-9]{1,2}[-/.] ?[0-9]").any()


def has_short_years(cells: pl.Series) -> bool:
    return not cells.str.contains("[0-9]{4}").all()


def to_dates(cells: pl.Series, order: str, as_instants: bool = False) -> pl.Series:
    """Parse `cells` as Date, or as Datetime if any has a time of day. Invalid cells become null.

    `order` resolves dates such as 01/02/03. Jan 2020 is the first of that month. Local midnights are dates whatever
    their UTC offset, unless `as_instants` is true. Other times are converted to UTC.
    """
    if cells.str.contains(_ISO).all():
        return cells.str.to_date("%Y-%m-%d", strict=False)
    distinct = cells.drop_nulls().unique()
    texts = distinct.str.replace(_MONTH_AND_YEAR, "1 ${1} ${2}")
    fields = texts.str.extract_groups(_DATE).struct.unnest().with_columns(is_date=texts.str.contains(_THREE_FIELDS))
    local = (
        pl.when("is_date")
        .then(_build_date(order) + _build_time_of_day())
        .fill_null(parse_quarters(distinct).cast(pl.Datetime))
    )
    timestamps = cast_midnights_to_dates(fields.select(local).to_series())
    if as_instants or timestamps.dtype != pl.Date:
        timestamps = fields.select(local - _build_utc_offset()).to_series()
    return cells.replace_strict(distinct, timestamps, default=None)


def cast_midnights_to_dates(timestamps: pl.Series) -> pl.Series:
    return timestamps.cast(pl.Date) if (timestamps.dt.truncate("1d") == timestamps).all() else timestamps


def _build_date(order: str) -> pl.Expr:
    first, middle, last = pl.col("first"), pl.col("middle"), pl.col("last")
    first_is_name, middle_is_name = (first.str.contains("^[A-Za-z]"), middle.str.contains("^[A-Za-z]"))
    is_numeric = ~first_is_name & ~middle_is_name
    year_first = ~first_is_name & (first.str.len_bytes() == 4)
    if order == "ymd":
        year_first |= is_numeric
    month_first = first_is_name | (is_numeric & ~year_first & (order == "mdy"))
    year = pl.when(year_first).then(first).otherwise(last)
    month = pl.when(month_first).then(first).otherwise(middle)
    day = pl.when(year_first).then(last).when(month_first).then(middle).otherwise(first)
    number = year.cast(pl.Int32, strict=False)
    digits = year.str.len_bytes()
    full_year = pl.when(digits == 4).then(number).when(digits == 2).then((number + 31) % 100 + 1969)
    month = month.str.to_lowercase().replace({name: str(number) for name, number in _MONTH_NUMBERS.items()})
    return pl.format("{}-{}-{}", full_year, month, day).str.to_date("%Y-%m-%d", strict=False).cast(pl.Datetime("us"))


def _build_utc_offset() -> pl.Expr:
    hours, minutes = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("zone_hour", "zone_minute"))
    return pl.duration(minutes=(60 * hours + minutes) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1))


def _build_time_of_day() -> pl.Expr:
    hour, minute, second = (pl.col(name).cast(pl.Float64).fill_null(0) for name in ("hour", "minute", "second"))
    is_valid = (hour <= 24) & (minute < 60) & (second < 61)
    meridiem = pl.col("half").str.to_lowercase()
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "pm"))
    seconds = 60 * (60 * hour + minute) + second
    return pl.when(is_valid).then((1e6 * seconds).round().cast(pl.Int64).cast(pl.Duration("us")))
