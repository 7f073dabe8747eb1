"""The time at which each unit's treatment starts, from a column of cohorts or from a 0/1 column."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paribus.arrays import Floats
from paribus.design.sample.levels import Grouping
from paribus.design.sample.passes import FilteredRows, sum_chunks
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample, build_sample
from paribus.design.sample.specification import Specification
from paribus.errors import DataError
from paribus.formatting.numbers import format_count
from paribus.formula.expansion import Formula
from paribus.formula.node import Node
from paribus.messages import Argument, Message
from paribus.postestimation.event_study.timeline import Timeline, TimeScale

# Gives two (n,) arrays for a block of rows, of which each unit's minimum and maximum are taken.
type BoundsFunction = Callable[[RowView], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Starts:
    """For each code of `units`, the coordinate of its start: infinity for never, and NaN if it is unknown."""

    units: Grouping
    coordinates: Floats
    notes: tuple[Message, ...] = ()


@dataclass(frozen=True, eq=False)
class _UnitBounds:
    minima: Floats
    maxima: Floats

    def __add__(self, other: _UnitBounds) -> _UnitBounds:
        return _UnitBounds(np.minimum(self.minima, other.minima), np.maximum(self.maxima, other.maxima))


def describe_unit(units: Grouping, code: int) -> str:
    return f"{units.name} = {str(units.get_level_values()[0][code])[:60]}"


def _compute_unit_bounds(sample: Sample, units: Grouping, evaluate: BoundsFunction) -> _UnitBounds:
    bounds = sum_chunks(sample.row_source, partial(_summarize_chunk, units, evaluate))
    return _UnitBounds(bounds.minima[:-1], bounds.maxima[:-1])


def _summarize_chunk(units: Grouping, evaluate: BoundsFunction, filtered: FilteredRows) -> _UnitBounds:
    # The last entry receives the code -1, of units that are not in the estimation sample.
    bounds = _UnitBounds(np.full(units.level_count + 1, np.inf), np.full(units.level_count + 1, -np.inf))
    for rows in filtered[0].split(2**17) if len(filtered[0]) else ():
        codes, (lower, upper) = rows.find_codes(units).astype(np.intp), evaluate(rows)
        np.minimum.at(bounds.minima, codes, lower)
        np.maximum.at(bounds.maxima, codes, upper)
    return bounds


def read_cohorts(sample: Sample, units: Grouping, timeline: Timeline, cohort: Node) -> Starts:
    """Read the starts from the column `cohort`, which `sample` must have attached."""
    scale, (first, last) = timeline.scale, timeline.coordinates[[0, -1]]
    bounds = _compute_unit_bounds(sample, units, partial(_evaluate_cohorts, scale, cohort))
    starts = bounds.minima
    notes: tuple[Message, ...] = ()
    zero_means_never = scale.dtype.is_numeric()
    if zero_means_never and first <= 0 <= last and (starts == 0).any():
        if first < 0 and not (starts > last).any():
            raise DataError(
                f"0 in {cohort.label!r} is ambiguous: it could mean never treated, or treated from {scale.name} = 0.",
                t"Mark never-treated units with a missing value, or give a 0/1 column as {Argument('treated')}.",
            )
        zero_means_never = first == 0
        meaning = "never treated" if zero_means_never else f"treated from {scale.name} = 0"
        notes = (Message(f"0 in {cohort.label} is read as {meaning}."),)
    if zero_means_never and first >= 0 and (starts < 0).any():
        notes += (
            Message(
                f"Units with {cohort.label} = {scale.format(starts.min())} are read as treated before the first time. "
                "If that code means never treated, replace it with 0 or a missing value."
            ),
        )
    if (is_mixed := (starts != bounds.maxima) & (starts <= last)).any():
        code = int(is_mixed.argmax())
        values = ["a missing value" if np.isinf(v[code]) else scale.format(v[code]) for v in (starts, bounds.maxima)]
        raise DataError(
            f"The cohort {cohort.label!r} varies within {format_count(int(is_mixed.sum()), 'unit')}: "
            f"{describe_unit(units, code)} has both {values[0]} and {values[1]}.",
            "Give each unit its first treated time on all of its rows.",
        )
    return Starts(units, np.where(zero_means_never & (starts == 0), np.inf, starts), notes)


def _evaluate_cohorts(scale: TimeScale, cohort: Node, rows: RowView) -> tuple[Floats, Floats]:
    coordinates = np.fmin(scale.to_coordinates(cohort.label, rows.evaluate(cohort)), np.inf)  # NaN becomes infinity.
    return coordinates, coordinates


def infer_starts(sample: Sample, units: Grouping, timeline: Timeline, time: Node, treated: Node) -> Starts:
    """Find each unit's first treated time. Rows that the fit drops, as for a missing outcome, also show it."""
    scale, specification = timeline.scale, sample.specification
    formula = Formula(treated.text, treated, (), True)
    timing = Specification(formula, specification.where, auxiliary_variables=(*units.key, time))
    rows = build_sample(timing, sample.source) if sample.dropped.keys() - {"where"} else sample
    bounds = _compute_unit_bounds(rows, units, partial(_evaluate_treatment, scale, time, treated))
    first_treated, last_untreated = bounds.minima, bounds.maxima
    if (is_reversed := last_untreated >= first_treated).any():
        code = int(is_reversed.argmax())
        start, end = scale.format(first_treated[code]), scale.format(last_untreated[code])
        raise DataError(
            f"{treated.label!r} returns to 0 in {format_count(int(is_reversed.sum()), 'unit')}: "
            f"{describe_unit(units, code)} is treated at {scale.name} = {start} and untreated at {end}.",
            t"An event study needs a treatment that never ends. Exclude those rows with {Argument('where')}, "
            t"or give the first treated time as {Argument('cohort')}.",
        )
    has_start = np.isfinite(first_treated) & np.isfinite(last_untreated)
    if "where" in sample.dropped:
        evaluate = partial(_evaluate_between, scale, time, treated, units, bounds)
        outside = _compute_unit_bounds(build_sample(replace(timing, where=None), sample.source), units, evaluate)
        is_consistent = has_start & (outside.maxima < outside.minima)
        narrowed = bounds + outside
        first_treated = np.where(is_consistent, narrowed.minima, first_treated)
        last_untreated = np.where(is_consistent, narrowed.maxima, last_untreated)
    times = timeline.coordinates
    is_unknown = has_start & (times.searchsorted(first_treated) > times.searchsorted(last_untreated, "right"))
    notes: tuple[Message, ...] = ()
    if is_unknown.any():
        notes = (
            Message(
                t"The start of treatment is unknown in {format_count(int(is_unknown.sum()), 'unit')}, such as "
                t"{describe_unit(units, int(is_unknown.argmax()))}, because the row before the first treated one is "
                t"missing. To keep those units, give their first treated time as {Argument('cohort')}."
            ),
        )
    return Starts(units, np.where(is_unknown, np.nan, first_treated), notes)


def _evaluate_treatment(scale: TimeScale, time: Node, treated: Node, rows: RowView) -> tuple[Floats, Floats]:
    values, times = rows.evaluate_numeric(treated), scale.to_coordinates(time.label, rows.evaluate(time))
    if len(invalid := values[(values != 0) & (values != 1)]):
        raise DataError(
            t"{Argument('treated', treated.label)} must be 0 or 1, but it holds {invalid[0]:g}.",
            t"If that is the first treated time, give the column as {Argument('cohort')}.",
        )
    return np.where(values == 1, times, np.inf), np.where(values == 0, times, -np.inf)


def _evaluate_between(
    scale: TimeScale, time: Node, treated: Node, units: Grouping, bounds: _UnitBounds, rows: RowView
) -> tuple[Floats, Floats]:
    """Evaluate only the rows between their unit's last untreated time and its first treated time."""
    values, times = rows.evaluate_numeric(treated), scale.to_coordinates(time.label, rows.evaluate(time))
    codes = rows.find_codes(units)
    is_between = (bounds.maxima[codes] < times) & (times < bounds.minima[codes])
    return np.where(is_between & (values == 1), times, np.inf), np.where(is_between & (values == 0), times, -np.inf)
