"""Convert times to integer steps, in which lags and gaps are counted."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from paribus.arrays import Integers
from paribus.data.sources.columns import format_labels
from paribus.data.temporal import parse_quarters
from paribus.design.sample.evaluation import is_text
from paribus.errors import DataError
from paribus.messages import Argument
lazy from paribus.data.readers.dates import cast_midnights_to_dates, has_short_years, to_dates

StepArgument = int | float | str | None
_OBSERVED = Argument("step", "observed")
_MICROSECONDS = {"day": 86_400_000_000, "hour": 3_600_000_000, "minute": 60_000_000, "second": 1_000_000}
_NAMED_STEPS = {"year": (12, "month"), "quarter": (3, "month"), "month": (1, "month"), "week": (7, "day")}
_NAMED_STEPS |= {unit: (1, unit) for unit in _MICROSECONDS}


@dataclass(frozen=True)
class TimeStep:
    """A multiple of `unit`: a calendar or clock unit for dates, "" for numbers, or "observed" to rank the times."""

    size: float
    unit: str = ""

    def __str__(self) -> str:
        if self.unit == "observed":
            return "one observed time"
        return f"{self.size:g} {self.unit}{'s' if self.unit and self.size != 1 else ''}".strip()


def convert_to_steps(
    name: str, times: pl.Series, requested: StepArgument | TimeStep = None
) -> tuple[Integers, TimeStep]:
    """Return the number of steps from the earliest of the distinct `times` to each, and the step."""
    if requested == "observed" or requested == TimeStep(1, "observed"):
        if times.dtype in (pl.String, pl.Categorical):
            times = parse_text_times(name, times)
        return times.rank("dense").to_numpy().astype(np.int64) - 1, TimeStep(1, "observed")
    if is_text(times):
        times = parse_text_times(name, times)
    elif times.dtype in (pl.Duration, pl.Time):
        times = (times.cast(pl.Duration("us")) if times.dtype == pl.Time else times) + datetime(1970, 1, 1)
    if times.dtype.is_numeric() and not isinstance(requested, int | float) and getattr(requested, "unit", True):
        times = _parse_numeric_dates(times, isinstance(requested, TimeStep))
    if not len(times):
        return np.zeros(0, np.int64), requested if isinstance(requested, TimeStep) else TimeStep(1)
    unit = _infer_unit(times)
    step = _resolve_step(name, requested, unit)
    ticks, per_unit = _to_ticks(name, times, step.unit if step else unit)
    ticks = ticks - ticks.min()
    stride = round(step.size * per_unit) if step else int(np.gcd.reduce(ticks)) or per_unit
    step = step or TimeStep(stride / per_unit, unit)
    if step.unit in _MICROSECONDS and stride:
        # Timestamps that deviate from a regular grid by less than a tenth of the unit are rounded to it.
        rounded = (ticks + per_unit // 2) // per_unit * per_unit
        if stride % per_unit == 0 and np.abs(ticks - rounded).max() < per_unit / 10:
            ticks = rounded
    if not 0 < stride < 2**63 or (ticks % stride).any() or len(np.unique(ticks)) < len(ticks):
        raise DataError(
            f"The times in {name!r} are not all whole steps of {step} apart.",
            t"Give a step that divides the gaps, or {_OBSERVED} to count the distinct times.",
        )
    return ticks // stride, step


def make_step_error(name: str, step: TimeStep, lag_count: int) -> DataError:
    return DataError(
        f"No two rows lie within {lag_count:,} step(s) of each other in {name!r}, where one step is {step}.",
        t"Give the sampling interval, such as {Argument('step', 'day')}, or {_OBSERVED} to count the distinct times.",
    )


def try_parse_times(times: pl.Series) -> pl.Series | None:
    """Parse text as numbers, dates, months or quarters. Return None for other text, and for ambiguous dates."""
    texts = format_labels(times)
    days = texts.str.to_date("%Y-%m-%d", strict=False)
    # A month is 2020-03, or 2020m3 as Stata writes it.
    months = (texts.str.replace("^([0-9]{4})[mM]", "${1}-") + "-01").str.to_date("%Y-%m-%d", strict=False)
    for parsed in (texts.cast(pl.Float64, strict=False), days, months, parse_quarters(texts)):
        if not parsed.null_count():
            return parsed
    if not (timestamps := texts.str.to_datetime("%Y%m%dT%H%M%S", strict=False)).null_count():
        return cast_midnights_to_dates(timestamps)
    candidates = [dates for order in ("dmy", "mdy") if not (dates := to_dates(texts, order)).null_count()]
    is_unambiguous = candidates and candidates[0].equals(candidates[-1]) and not has_short_years(texts)
    return candidates[0] if is_unambiguous else None


def parse_text_times(name: str, times: pl.Series) -> pl.Series:
    if (parsed := try_parse_times(times)) is not None:
        return parsed
    raise DataError(
        f"The time {name!r} holds text such as {format_labels(times)[0][:60]!r}, so its gaps are unknown.",
        t"Convert it to numbers or dates, or declare the order of its categories and give {_OBSERVED}.",
    )


def _parse_numeric_dates(times: pl.Series, expects_dates: bool) -> pl.Series:
    """Parse numbers such as 202012 and 202101 as dates if they cross a calendar boundary; else return `times`."""
    texts = format_labels(times)
    # Quarters are 20204, 202004 or 2020.4. Six-digit codes are months unless 04 is the largest suffix.
    if texts.str.contains(r"^(19|20)\d\d[0.]?[1-4]$").all() and texts.str.ends_with("4").any():
        quarters = parse_quarters(texts.str.slice(0, 4) + "Q" + texts.str.slice(-1))
        if quarters.dt.year().n_unique() > 1:
            return quarters
    for pattern, suffix in (r"^(19|20)\d{4}$", "01"), (r"^(19|20)\d{6}$", ""):
        if texts.str.contains(pattern).all():
            dates = (texts + suffix).str.to_date("%Y%m%d", strict=False)
            if not dates.null_count() and (
                expects_dates or dates.dt.truncate("1y" if suffix else "1mo").n_unique() > 1
            ):
                return dates
    return times


def _infer_unit(times: pl.Series) -> str:
    if not times.dtype.is_temporal():
        return ""
    ticks = _to_microseconds(times)
    unit = next((unit for unit, size in _MICROSECONDS.items() if not ((ticks - ticks[0]) % size).any()), "second")
    if unit != "day" or len(times) == 1:
        return unit
    # Monthly data is dated on one day of the month, or near its first or last, as with business days.
    months, days = times.dt.year() * 12 + times.dt.month(), times.dt.day().to_numpy()
    days_remaining = times.dt.days_in_month().to_numpy() - days
    aligned = np.ptp(np.minimum(days, 28)) == 0 or days.max() <= 4 or days_remaining.max() <= 3
    return "month" if aligned and months.n_unique() == len(times) else "day"


def _resolve_step(name: str, requested: StepArgument | TimeStep, unit: str) -> TimeStep | None:
    if requested is None or (isinstance(requested, TimeStep) and bool(requested.unit) == bool(unit)):
        return requested
    if isinstance(requested, str) and requested in _NAMED_STEPS and unit:
        return TimeStep(*_NAMED_STEPS[requested])
    if isinstance(requested, int | float) and 0 < requested < 1e15:
        return TimeStep(requested, unit)
    choices = f", one of {', '.join(map(repr, _NAMED_STEPS))}" if unit else ""
    raise DataError(f"{requested!r} cannot be the step of {name!r}.", f"Give a positive number{choices} or 'observed'.")


def _to_ticks(name: str, times: pl.Series, unit: str) -> tuple[Integers, int]:
    """Return the times as integer ticks, and the number of ticks per unit."""
    if unit == "month":
        return (times.dt.year().cast(pl.Int64) * 12 + times.dt.month()).to_numpy(), 1
    if unit:
        return _to_microseconds(times), _MICROSECONDS[unit]
    if not times.dtype.is_float():
        return times.cast(pl.Int64).to_numpy(), 1
    values = times.cast(pl.Float64).to_numpy()
    # Fractions of a year come as quarters, twelfths or weeks; other fractions as decimals.
    for per_unit in (1, 2, 4, 10, 12, 52, 100, 365, 1_000, 10_000, 1_000_000):
        ticks = np.round(values * per_unit)
        is_close = np.abs(values * per_unit - ticks).max() < (0.01 if per_unit in (12, 52) else 1e-3)
        if is_close and np.abs(ticks).max() < 2**62 and len(np.unique(ticks)) == len(ticks):
            return ticks.astype(np.int64), per_unit
    raise DataError(f"The times in {name!r} have no common step.", t"Round them, or give {_OBSERVED}.")


def _to_microseconds(times: pl.Series) -> Integers:
    if times.dtype == pl.Date:
        return times.dt.epoch("us").to_numpy()
    # Midnights are a day apart on the wall clock even when the clocks change; other times go by elapsed time.
    local = times.dt.replace_time_zone(None).dt.epoch("us").to_numpy()
    day, hour = _MICROSECONDS["day"], _MICROSECONDS["hour"]
    offsets = (local - local[0] + hour) % day - hour
    if not offsets.any():
        return local
    # A daily local time that was converted to UTC moves by one hour at each daylight saving transition.
    if np.ptp(offsets) == hour and not (offsets % hour).any() and np.diff(np.sort(local)).min() >= day - hour:
        return local - offsets
    return times.dt.epoch("us").to_numpy()
