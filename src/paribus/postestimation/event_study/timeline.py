"""The times of a panel, and the step at which a treatment that starts on any date takes effect."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl

from paribus.arrays import Floats, Integers
from paribus.data.sources.columns import Values, as_floats, as_series, format_labels
from paribus.design.sample.evaluation import find_missing, is_text
from paribus.design.sample.time_steps import StepArgument, TimeStep, convert_to_steps, parse_text_times
from paribus.errors import DataError

# Months differ in length, so interpolation between dates is off by up to this share of a step.
_STEP_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class TimeScale:
    """Converts times, and dates of treatment, to *coordinates*: floats in the order of time.

    Attributes
    ----------
    name : str
        The time column.
    dtype : polars.DataType
        Its type, after text is parsed. An `Enum` is ordered as it is declared.
    """

    name: str
    dtype: pl.DataType

    def to_coordinates(self, name: str, values: Values) -> Floats:
        """Return the coordinates of `values` from the column `name`, with NaN where one is missing."""
        if isinstance(values, np.ndarray) and self.dtype.is_numeric():
            return values.astype(np.float64, copy=False)
        series = as_series(values)
        if (is_missing := find_missing(series)) is not None and is_missing.all():
            return np.full(len(series), np.nan)
        if is_text(series):
            return self._convert_text(name, series.cast(pl.String))
        if self.dtype.is_numeric() and series.dtype.is_numeric():
            return as_floats(series)
        if self.dtype.is_temporal() and series.dtype.is_temporal():
            with suppress(pl.exceptions.InvalidOperationError):
                return as_floats(self._match_time_zone(series).cast(self.dtype))
        raise DataError(
            f"{name!r} has the type {series.dtype}, but the time {self.name!r} has the type {self.dtype}.",
            "Give both as numbers, or both as dates.",
        )

    def _convert_text(self, name: str, texts: pl.Series) -> Floats:
        distinct = texts.unique().drop_nulls()
        distinct = distinct.filter(distinct.str.strip_chars() != "")
        if not self.dtype.is_numeric():  # Among dates, 0 stands for never.
            distinct = distinct.filter(distinct != "0")
        if not isinstance(self.dtype, pl.Enum):
            try:
                times = parse_text_times(name, distinct)
            except DataError:
                example = min(distinct, key=lambda text: (text[0].isdigit(), text))
                raise DataError(
                    f"{name!r} holds text that is not a time, such as {example[:60]!r}.",
                    "Write times as numbers or as in 2024-03-31, and a missing value for never treated.",
                ) from None
            coordinates = self.to_coordinates(name, times)
        elif len(unknown := distinct.filter(~distinct.is_in(self.dtype.categories.to_list()))):
            raise DataError(
                f"{name!r} holds {unknown[0][:60]!r}, which is no category of {self.name!r}.", "Correct it."
            )
        else:
            coordinates = as_floats(distinct.cast(self.dtype))
        return as_floats(texts.replace_strict(distinct, coordinates, default=None, return_dtype=pl.Float64))

    def _match_time_zone(self, series: pl.Series) -> pl.Series:
        """Two zoned times compare as instants. Against a naive time, a zoned time is its local time."""
        zone = getattr(self.dtype, "time_zone", None)
        if series.dtype not in (pl.Date, pl.Datetime) or (zone and getattr(series.dtype, "time_zone", None)):
            return series
        naive = series.cast(pl.Datetime("us")) if series.dtype == pl.Date else series.dt.replace_time_zone(None)
        return naive.dt.replace_time_zone(zone, ambiguous="earliest")

    def from_coordinates(self, coordinates: Floats) -> pl.Series:
        if isinstance(self.dtype, pl.Enum):
            return self.dtype.categories.gather(coordinates.astype(np.int64)).cast(self.dtype)
        return pl.Series(coordinates if self.dtype.is_float() else coordinates.astype(np.int64)).cast(self.dtype)

    def format(self, coordinate: float) -> str:
        return format_labels(self.from_coordinates(np.array([coordinate])))[0].removesuffix(" 00:00:00")


@dataclass(frozen=True, eq=False)
class Timeline:
    """The T distinct times of a sample in increasing order, with the coordinate and the step number of each."""

    scale: TimeScale
    values: pl.Series
    coordinates: Floats
    steps: Integers
    step: TimeStep

    def find_start_steps(self, starts: Floats) -> Floats:
        """Return the first step at or after each of the coordinates `starts`, or infinity if that is after the last."""
        indices = np.searchsorted(self.coordinates, starts)
        steps = np.append(self.steps, np.inf)[indices]
        follows_gap = np.r_[False, np.diff(self.steps) > 1, False][indices]
        is_in_gap = follows_gap & (starts != np.append(self.coordinates, np.inf)[indices])
        distinct, inverse = np.unique(starts[is_in_gap], return_inverse=True)
        steps[is_in_gap] = np.array([self._find_step_in_gap(start) for start in distinct])[inverse]
        return steps

    def _find_step_in_gap(self, start: float) -> float:
        if self.scale.dtype.is_integer() and start.is_integer():  # Numbers such as 202012 are not proportional to time.
            with suppress(DataError):
                times = self.scale.from_coordinates(np.append(self.coordinates, start))
                return convert_to_steps(self.scale.name, times, self.step)[0][-1]
        step, previous = np.interp(start, self.coordinates, self.steps), self.steps[self.coordinates < start][-1]
        return max(np.ceil(step - _STEP_TOLERANCE), previous + 1)

    def count_starts_between_times(self, starts: Floats) -> int:
        is_inside = (self.coordinates[0] < starts) & (starts < self.coordinates[-1])
        return int(np.count_nonzero(~np.isin(starts[is_inside], self.coordinates)))

    def get_start_values(self, steps: Integers, starts: Floats) -> pl.Series:
        """Return the time at each of `steps`, or else the time at the coordinate in `starts`."""
        indices = np.searchsorted(self.steps, steps)
        observed, is_observed = self.values.gather(indices), self.steps[indices] == steps
        if is_observed.all():
            return observed
        unobserved = self.scale.from_coordinates(starts)
        if is_text(observed):
            return pl.Series(np.where(is_observed, format_labels(observed), list(map(self.scale.format, starts))))
        return observed.zip_with(pl.Series(is_observed), unobserved.cast(observed.dtype))


def build_timeline(name: str, times: pl.Series, requested_step: StepArgument) -> Timeline:
    """Order the distinct `times` of the column `name`."""
    steps, step = convert_to_steps(name, times, requested_step)
    is_ranked = times.dtype == pl.Enum and step.unit == "observed"
    dtype = parse_text_times(name, times).dtype if is_text(times) and not is_ranked else times.dtype
    if dtype == pl.Boolean:
        raise DataError(f"The time {name!r} is true or false.", "Convert it to numbers.")
    # Microseconds since 1970 are exact in a float, and nanoseconds are not.
    if dtype in (pl.Date, pl.Datetime):
        dtype = pl.Datetime("us", getattr(dtype, "time_zone", None))
    elif dtype == pl.Duration:
        dtype = pl.Duration("us")
    scale, order = TimeScale(name, dtype), np.argsort(steps)
    return Timeline(scale, times.gather(order), scale.to_coordinates(name, times)[order], steps[order], step)
