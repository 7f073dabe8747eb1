"""Newey-West and Driscoll-Kraay (HAC) covariances, which weight each pair of scores by their distance in time."""

from dataclasses import replace
from functools import partial

import numpy as np

from paribus.arrays import Floats, Integers
from paribus.covariance.covariance import Covariance
from paribus.covariance.sandwich import sum_scores_by_level
from paribus.covariance.score_model import ResidualBlock, ScoreModel
from paribus.covariance.scores import ScoreVisitor, accumulate_scores
from paribus.covariance.specification import CovarianceSpecification, DriscollKraay, NeweyWest
from paribus.design.sample.lags import make_duplicate_time_error
from paribus.design.sample.levels import Grouping
from paribus.design.sample.time_steps import convert_to_steps, make_step_error
from paribus.errors import DataError
from paribus.messages import Argument
from paribus.numerics.factorization import split_range
from paribus.numerics.matrix import compute_gram
from paribus.runtime.threads import map_parallel

_MIN_PERIOD_COUNT = 20


def compute_hac_covariance(
    model: ScoreModel, specification: CovarianceSpecification, kind: NeweyWest | DriscollKraay
) -> Covariance:
    sample = model.sample
    times, *units = (sample.get_cell_table((node,)).get_groups((node,))[0] for node in specification.variables)
    if times.level_count < 2:
        raise DataError(
            f"All observations have the same {kind.time!r}, so there are no lags.", t"Use {Argument('vcov', 'hc1')}."
        )
    ticks, step = convert_to_steps(kind.time, times.variable_levels[0].values, kind.step)
    notes = [f"In the standard errors, one lag of {kind.time} is {step}."]
    if 0 < kind.lags < np.diff(np.sort(ticks)).min():
        raise make_step_error(kind.time, step, kind.lags)
    if isinstance(kind, DriscollKraay):
        table, unit_leverage_gram = sum_scores_by_level(model, times)
        order = np.argsort(ticks)
        matrix = compute_bartlett_meat(table[order].T, np.diff(ticks[order]), kind.lags)
        label = f"Driscoll-Kraay over {kind.time}"
        if times.level_count < _MIN_PERIOD_COUNT:
            notes.append(f"With {times.level_count} periods, Driscoll-Kraay standard errors may be much too small.")
    else:
        unit_leverage_gram = accumulate_scores(model, ScoreVisitor(model))[1]
        scores, time_differences = _sort_scores_by_time(model, times, units, ticks, kind.lags)
        if 0 < kind.lags < time_differences.min():
            raise make_step_error(kind.time, step, kind.lags)
        matrix = compute_bartlett_meat(scores, time_differences, kind.lags)
        label = f"Newey-West over {kind.time}" + (f" within {kind.unit}" if units else "")
        if not sample.in_memory:
            notes.append("Newey-West standard errors need all scores at once, so they were loaded into memory.")
    if kind.lags > ticks.max() and not units:
        notes.append("The lags cover the whole time span, which biases the standard errors towards zero. Use fewer.")
    factor = times.level_count / (times.level_count - 1) * (sample.n - 1) / model.df_resid
    label += f", {kind.lags:,} lag{'' if kind.lags == 1 else 's'}"
    df, group_counts = times.level_count - 1, {kind.time: times.level_count}
    covariance = Covariance(
        specification, label, matrix * factor, df, model.dispersion, group_counts, unit_leverage_gram
    )
    return replace(covariance, notes=tuple(notes), small_sample_factor=factor)


def compute_bartlett_meat(scores: Floats, time_differences: Integers, lags: int) -> Floats:
    """Return the sum over pairs of max(0, 1 - distance / (lags + 1)) s s', for `scores` (k, n) sorted by time.

    The weight of a pair is the fraction of the windows of lags + 1 steps that contain both scores, among those that
    contain the first. The result is therefore a sum of squared window sums. These change only where a score enters
    or leaves the window, so the cost does not depend on `lags`.
    """
    window = lags + 1
    entry_times = np.concatenate([[0], np.cumsum(np.minimum(time_differences, window))])
    breakpoints = np.sort(np.concatenate([entry_times, entry_times + window]), kind="stable")
    durations = np.diff(breakpoints)
    breakpoints, durations = breakpoints[:-1][durations > 0], durations[durations > 0]
    cumulative_scores = np.zeros((len(scores), len(entry_times) + 1))
    np.cumsum(scores, axis=1, out=cumulative_scores[:, 1:])

    def compute_partial_meat(batch: slice) -> Floats:
        newest, oldest = (entry_times.searchsorted(breakpoints[batch] - offset, "right") for offset in (0, window))
        window_sums = cumulative_scores.take(newest, axis=1) - cumulative_scores.take(oldest, axis=1)
        return compute_gram(window_sums, durations[batch] / window)

    return np.sum(map_parallel(compute_partial_meat, split_range(len(breakpoints), 2**16)), axis=0)


def _sort_scores_by_time(
    model: ScoreModel, times: Grouping, units: list[Grouping], ticks: Integers, lags: int
) -> tuple[Floats, Integers]:
    """Return the scores sorted by unit and time, and their time differences, which exceed `lags` between units."""
    scores, counts, time, *unit = model.collect(partial(_compute_scores, [times, *units]), "Newey-West")
    sort_keys = np.argsort(np.argsort(ticks))[time] + (unit[0].astype(np.int64) * times.level_count if unit else 0)
    order = np.argsort(sort_keys) if (sort_keys[1:] < sort_keys[:-1]).any() else np.arange(len(sort_keys))
    repeated = np.concatenate([order[1:][np.diff(sort_keys[order]) == 0], np.flatnonzero(counts)])
    if len(repeated):
        keys = zip([*units, times], [*unit, time])
        raise make_duplicate_time_error({g.name: g.variable_levels[0].values[codes[repeated[:1]]] for g, codes in keys})
    time_differences = np.diff(ticks[time[order]])
    if unit:
        time_differences[np.diff(unit[0][order]) != 0] = lags + 1
    return scores.take(order, axis=1), time_differences


def _compute_scores(groupings: list[Grouping], block: ResidualBlock) -> tuple[np.ndarray, ...]:
    repeated = np.zeros(len(block.rows), bool) if block.counts is None else block.counts > 1
    scores = block.compute_orthonormal_columns() * block.compute_weighted_residuals()
    return scores, repeated, *map(block.get_codes, groupings)
