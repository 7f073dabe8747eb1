"""The sample of an event study, arranged by cohort and time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from paribus.arrays import Codes, Floats, Integers, Mask
from paribus.data.sources.columns import format_labels
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.errors import DataError
from paribus.messages import Argument
from paribus.numerics.scatter_gather import sum_by_level
from paribus.postestimation.event_study.starts import Starts
from paribus.postestimation.event_study.timeline import Timeline
from paribus.runtime import limits


@dataclass(frozen=True, eq=False)
class CellIndex:
    """Finds the cell of a row: its index in a flattened (cohorts, times) table. It holds no data."""

    units: Grouping
    times: Grouping
    cohort_by_unit: Codes

    def find_cells(self, rows: RowView) -> Codes:
        return self.combine(rows.get_codes(self.units), rows.get_codes(self.times))

    def combine(self, unit_codes: Codes, time_codes: Codes) -> Codes:
        return self._offsets.take(unit_codes) + time_codes

    @cached_property
    def _offsets(self) -> Codes:
        return self.cohort_by_unit * np.int32(self.times.level_count)


@dataclass(frozen=True, eq=False)
class Panel:
    """C cohorts in order of their start, of which the last holds any never-treated units, at T times.

    Attributes
    ----------
    start_steps : (C,)
        Infinity for the last cohort: the units that are not treated by the last time of `sample`.
    time_steps : (T,)
        By the code of the time.
    weights : (C, T)
        The total weight of each cell, in the scale of the sample's weights.
    """

    sample: Sample
    timeline: Timeline
    starts: Starts
    index: CellIndex
    start_steps: Floats
    time_steps: Integers
    weights: Floats

    @cached_property
    def event_times(self) -> Floats:
        """The (C, T) steps since the start, which are minus infinity for the last cohort."""
        return self.time_steps - self.start_steps[:, None]

    @cached_property
    def is_treated(self) -> Mask:
        """The (C, T) treated cells that have observations."""
        return (self.event_times >= 0) & (self.weights > 0)

    @cached_property
    def unit_counts(self) -> Integers:
        return np.bincount(self.index.cohort_by_unit, minlength=len(self.start_steps))

    @cached_property
    def cohort_values(self) -> pl.Series:
        """The first treated time of each cohort but the last."""
        starts = np.empty(len(self.start_steps))
        starts[self.index.cohort_by_unit] = self.starts.coordinates
        return self.timeline.get_start_values(self.start_steps[:-1].astype(np.int64), starts[:-1]).alias("cohort")

    @cached_property
    def cohort_labels(self) -> list[str]:
        return [label.removesuffix(" 00:00:00") for label in format_labels(self.cohort_values)]

    def select_cells(self, is_selected: Mask) -> Callable[[RowView], Mask]:
        """Return a function that finds the rows in the (C, T) cells `is_selected`."""
        return partial(_find_rows_in_cells, self.index, np.broadcast_to(is_selected, self.weights.shape).ravel())

    def exclude_rows(self, find_excluded: Callable[[RowView], Mask], reason: str) -> Panel:
        if (sample := self.sample.exclude_rows(find_excluded, reason)) is None:
            raise _EMPTY_SAMPLE_ERRORS[reason]()
        return _arrange_panel(sample, self.timeline, self.starts, self.index.times)


def _find_rows_in_cells(index: CellIndex, is_selected: Mask, rows: RowView) -> Mask:
    return is_selected.take(index.find_cells(rows))


def _find_rows_of_units(units: Grouping, is_selected: Mask, rows: RowView) -> Mask:
    return is_selected.take(rows.get_codes(units))


def _arrange_panel(sample: Sample, timeline: Timeline, starts: Starts, times: Grouping) -> Panel:
    """`starts` and `times` may be those of a larger sample."""
    cells = sample.get_cell_table(sample.specification.effect_variables)
    (units, unit_codes), (times, time_codes) = cells.get_groups(starts.units.key), cells.get_groups(times.key)
    if units is not starts.units:
        starts = replace(
            starts, units=units, coordinates=starts.coordinates[starts.units.find(units.get_level_values())]
        )
    coordinates = timeline.scale.to_coordinates(times.name, times.get_level_values()[0])
    time_steps = timeline.steps[timeline.coordinates.searchsorted(coordinates)]
    unit_steps = timeline.find_start_steps(starts.coordinates)
    start_steps = np.append(np.unique(unit_steps[unit_steps <= time_steps.max()]), np.inf)
    if (cell_count := len(start_steps) * len(time_steps)) > limits.MAX_EVENT_CELLS:
        raise DataError(
            f"{len(start_steps) - 1:,} cohorts at {len(time_steps):,} times make {cell_count:,} cells, "
            f"over the limit of {limits.MAX_EVENT_CELLS:,}.",
            "Use a coarser time, such as quarters for days.",
        )
    index = CellIndex(units, times, start_steps.searchsorted(unit_steps).astype(np.int32))
    codes = index.combine(unit_codes.codes, time_codes.codes)
    if cells.weights is None:
        weights = np.bincount(codes, minlength=cell_count).astype(np.float64)
    else:
        weights = sum_by_level(codes, cell_count, cells.weights) * sample.weighting.scale
    return Panel(sample, timeline, starts, index, start_steps, time_steps, weights.reshape(len(start_steps), -1))


def build_panel(
    sample: Sample, timeline: Timeline, starts: Starts, times: Grouping, needs_never_treated: bool
) -> Panel:
    """Arrange `sample` without the rows that identify no effect. See `trim_panel`."""
    if (is_unknown := np.isnan(starts.coordinates)).any():
        remaining = sample.exclude_rows(partial(_find_rows_of_units, starts.units, is_unknown), "unknown start")
        if remaining is None or not np.isfinite(starts.coordinates).any():
            raise DataError("No treated unit has a known start.", starts.notes[0])
        sample = remaining
    return trim_panel(_arrange_panel(sample, timeline, starts, times), needs_never_treated)


def trim_panel(panel: Panel, needs_never_treated: bool) -> Panel:
    """Drop the units that are never seen untreated, and the times without a control.

    A control is an untreated unit or, if `needs_never_treated`, one that is still untreated at the last time.
    """
    while True:
        if (is_always_treated := _find_always_treated(panel)).any():
            find_rows = partial(_find_rows_of_units, panel.index.units, is_always_treated)
            panel = panel.exclude_rows(find_rows, "always treated")
            continue
        is_control = (panel.weights > 0) & ~panel.is_treated
        has_control = is_control[-1] if needs_never_treated and is_control[-1].any() else is_control.any(axis=0)
        if not is_control[-1].any():  # The last cohort becomes the control.
            has_control &= panel.time_steps < panel.start_steps[-2]
        if has_control.all():
            break
        panel = panel.exclude_rows(panel.select_cells(~has_control), "no control")
    if not panel.is_treated.any():
        reason = next((reason for reason in _EMPTY_SAMPLE_ERRORS if reason in panel.sample.dropped), None)
        raise _EMPTY_SAMPLE_ERRORS[reason]() if reason else _make_no_treatment_error(panel.timeline)
    return panel


def _find_always_treated(panel: Panel) -> Mask:
    """Return a mask of the units that have no untreated row."""
    cells = panel.sample.get_cell_table(panel.sample.specification.effect_variables)
    unit_codes, time_codes = (cells.get_groups(key)[1] for key in (panel.index.units.key, panel.index.times.key))
    starts = panel.start_steps[panel.index.cohort_by_unit]
    # In data that is sorted by time, the first row of each unit decides.
    is_always_treated = panel.time_steps[time_codes.codes[unit_codes.first_rows]] >= starts
    if is_always_treated.any():
        is_untreated = (panel.event_times < 0).ravel().take(panel.index.combine(unit_codes.codes, time_codes.codes))
        is_always_treated[unit_codes.codes[is_untreated]] = False
    return is_always_treated


def _make_no_control_error() -> DataError:
    return DataError(
        "There are no controls: no treated observation has an untreated unit to compare with at the same time.",
        "An event study needs units that are never treated, or that are treated later than others.",
    )


def _make_always_treated_error() -> DataError:
    return DataError(
        "Every treated unit is treated from its first observation, so none can be compared before and after.",
        t"Include earlier times. {Argument('treated')} must be 0 before the start of treatment, and 1 from then on.",
    )


def _make_no_treatment_error(timeline: Timeline) -> DataError:
    first, last = map(timeline.scale.format, timeline.coordinates[[0, -1]])
    return DataError(
        f"No unit in the sample is treated at any {timeline.scale.name} from {first} to {last}.",
        t"Check {Argument('treated')} or {Argument('cohort')}, and any condition.",
    )


def _make_no_reference_error() -> DataError:
    return DataError(
        "No cohort with a treated observation has an observation at the reference time, event time -1.",
        t"Use {Argument('method', 'imputation')}, which needs no reference time.",
    )


_EMPTY_SAMPLE_ERRORS = {
    "no reference": _make_no_reference_error,
    "no control": _make_no_control_error,
    "always treated": _make_always_treated_error,
}
