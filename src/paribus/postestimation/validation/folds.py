"""Assign the rows of a sample to the folds of a cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from paribus.arrays import Codes, Integers, Mask
from paribus.data.sources.columns import from_polars
from paribus.data.sources.fingerprint import build_frame
from paribus.data.sources.row_index import to_numpy_index
from paribus.data.sources.table import Chunk
from paribus.design.matrix.design import Design
from paribus.design.sample.evaluation import is_text
from paribus.design.sample.levels import Grouping
from paribus.design.sample.passes import InMemoryRows
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.design.sample.specification import resolve_keys, resolve_variable
from paribus.design.sample.time_steps import try_parse_times
from paribus.errors import DataError, FormulaError
from paribus.formula.expansion import Key
from paribus.inference.resampling.random_draws import resolve_seed
from paribus.messages import Argument, Message
from paribus.runtime import limits

# Past this many rows each draws its fold independently, which is faster than a shuffle and about as balanced.
_MAX_SHUFFLED_ROWS, _MAX_DRAWN_FOLDS = 100_000, 50
_SALT_ROWS = 16
_GROUP_OR_COLUMN = Message(t"Give {Argument('group')}, or a column of fold labels as {Argument('folds')}.")


@dataclass(frozen=True, eq=False)
class Folds:
    """A partition of `sample` into `count` folds.

    Attributes
    ----------
    find_codes : callable
        Gives the fold of each row of a block of `sample`. It is picklable.
    is_forward : bool
        Whether a fold is predicted from the earlier folds alone, so that the first is not predicted.
    group : Key
        The variables whose groups stay in one fold, if any.
    """

    sample: Sample
    count: int
    find_codes: Callable[[RowView], np.ndarray]
    description: str
    seed: int | None = None
    is_forward: bool = False
    group: Key = ()

    @property
    def tested(self) -> range:
        return range(self.is_forward, self.count)

    def build_training_sample(self, fold: int) -> Sample:
        sample = self.sample.exclude_rows(partial(_find_held_out, self.find_codes, fold, self.is_forward), "held out")
        if sample is None:
            raise DataError("One fold has all the observations.", "Use more observations, or another seed.")
        return sample


def with_weighting(design: Design, sample: Sample) -> Design:
    """Return `design` for passes over `sample`, a subset or an expansion of the rows that it was built on."""
    return replace(design, response=replace(design.response, weighting=sample.weighting))


def _find_held_out(find_codes: Callable[[RowView], np.ndarray], fold: int, is_forward: bool, rows: RowView) -> Mask:
    return find_codes(rows) >= fold if is_forward else find_codes(rows) == fold


def assign_folds(
    sample: Sample,
    folds: Any = 10,
    *,
    group: Any = None,
    time: Any = None,
    seed: Any = None,
    clusters: tuple[Key, ...] | None = None,
) -> Folds:
    """See `Fit.cross_validate`. The default group is the first of `clusters`, or else of the sample's keys."""
    count = _validate_count(folds)
    has_group = bool(resolve_group(sample, group, ()))
    if time is not None:
        if has_group or (count is None and folds != "loo"):
            other = "group" if has_group else "folds"
            raise FormulaError(t"{Argument('time')} and {Argument(other)} both define the folds.", "Leave one out.")
        return _assign_by_time(sample, (resolve_variable("time", time, sample.source),), count)
    if count is None and folds != "loo":
        if has_group:
            raise FormulaError(t"A column of fold labels would ignore {Argument('group')}.", "Leave one out.")
        return _assign_by_label(sample, (resolve_variable("folds", folds, sample.source),))
    if key := resolve_group(sample, group, clusters):
        return _assign_groups(sample, key, count, seed)
    return _assign_rows(_expand_counts(sample) if sample.specification.counts else sample, count, seed)


def resolve_group(sample: Sample, group: Any, clusters: tuple[Key, ...] | None) -> Key:
    if group is None:
        return next(iter(sample.specification.keys if clusters is None else clusters), ())
    if group is False:
        return ()
    return tuple(dict.fromkeys(node for key in resolve_keys("group", group, sample.source) for node in key))


def _validate_count(folds: Any) -> int | None:
    if isinstance(folds, str):
        return None
    if not isinstance(folds, Integral) or int(folds) < 2:
        raise FormulaError(
            t"{Argument('folds')} cannot be {folds!r:.60}.",
            "Give a whole number of at least 2, the name of a column of fold labels, or 'loo'.",
        )
    return int(folds)


def _find_levels(sample: Sample, key: Key) -> tuple[Sample, Grouping]:
    sample = sample.attach_columns(key)
    grouping = sample.get_cell_table(key).get_groups(key)[0]
    if grouping.level_count < 2:
        raise _make_one_value_error(grouping)
    return sample, grouping


def _make_one_value_error(grouping: Grouping) -> DataError:
    return DataError(
        f"All observations share one value of {grouping.name!r}, so none can be held out.",
        "Choose a column with several values.",
    )


def _build_level_function(grouping: Grouping, order: Integers, folds: Integers) -> Callable[[RowView], Codes]:
    """Return `Folds.find_codes`, given the fold of each of the codes in `order`."""
    fold_by_code = np.empty(len(order), np.int32)
    fold_by_code[order] = folds
    return partial(_find_by_level, grouping, fold_by_code)


def _find_by_level(grouping: Grouping, fold_by_code: Codes, rows: RowView) -> Codes:
    return fold_by_code.take(rows.get_codes(grouping))


def _assign_by_label(sample: Sample, key: Key) -> Folds:
    sample, grouping = _find_levels(sample, key)
    count = grouping.level_count
    find_codes = _build_level_function(grouping, grouping.sort_codes(), np.arange(count))
    return Folds(sample, count, find_codes, f"cross-validation with {count:,} folds given by {grouping.name}")


def _assign_by_time(sample: Sample, key: Key, count: int | None) -> Folds:
    sample, grouping = _find_levels(sample, key)
    times = grouping.get_level_values()[0]
    ranks = (_parse_times(grouping.name, times) if is_text(times) else times).rank("dense").to_numpy()
    if (time_count := int(ranks.max())) < 2:
        raise _make_one_value_error(grouping)
    block_count = min(time_count, (count or time_count) + 1)
    blocks = (ranks.astype(np.int64) - 1) * block_count // time_count
    find_codes = partial(_find_by_level, grouping, blocks.astype(np.int32))
    description = f"cross-validation with {block_count - 1:,} folds, each predicted from earlier {grouping.name}"
    return Folds(sample, block_count, find_codes, description, is_forward=True)


def _parse_times(name: str, texts: pl.Series) -> pl.Series:
    """Return values in time order. pandas sorts categories alphabetically by default, so that order is not trusted."""
    parsed = try_parse_times(texts)
    is_declared = isinstance(texts.dtype, pl.Enum) and not texts.dtype.categories.is_sorted()
    if parsed is not None and (parsed.dtype.is_temporal() or not is_declared):
        return parsed
    if is_declared:
        return texts.to_physical()
    raise DataError(
        f"The time {name!r} holds text such as {texts[0][:60]!r}, so its order is unknown.",
        "Convert it to numbers, or to dates such as 2020-03-31.",
    )


def _assign_groups(sample: Sample, key: Key, count: int | None, seed: Any) -> Folds:
    sample, grouping = _find_levels(sample, key)
    folds, order = np.arange(grouping.level_count), grouping.sort_codes()
    if count is None or count >= len(folds):
        description = f"cross-validation that leaves out each of {len(folds):,} groups of {grouping.name}"
        return Folds(sample, len(folds), _build_level_function(grouping, order, folds), description, group=key)
    folds = np.random.default_rng(seed := resolve_seed(seed)).permutation(folds % count)
    description = f"cross-validation with {count:,} random folds of whole groups of {grouping.name} (seed {seed})"
    return Folds(sample, count, _build_level_function(grouping, order, folds), description, seed, group=key)


def _assign_rows(sample: Sample, count: int | None, seed: Any) -> Folds:
    row_source, row_count = sample.row_source, sample.statistics.row_count
    if row_count < 2:
        raise DataError("There is one observation, so none can be held out.", "Use more observations.")
    is_random = count is not None and count < row_count
    count = count if count and is_random else row_count
    seed = resolve_seed(seed) if is_random else None
    description = f"cross-validation with {count:,} random folds (seed {seed})"
    if not isinstance(row_source, InMemoryRows):
        if not is_random or not sample.source.has_stable_order:
            reason = "its row order can differ on each run" if is_random else "it is streamed"
            raise DataError(f"The rows of {sample.source.name} cannot be numbered, since {reason}.", _GROUP_OR_COLUMN)
        return Folds(sample, count, partial(_find_by_hash, count, seed), description, seed)
    rows, rng, dtype = row_source.rows, np.random.default_rng(seed), np.min_scalar_type(count)
    if row_count > _MAX_SHUFFLED_ROWS and count <= _MAX_DRAWN_FOLDS:
        draws = rng.bit_generator.random_raw(-(-row_count // 4)).view(np.uint16)[:row_count]
        codes: np.ndarray = draws // np.uint16(-(-(2**16) // count))
    else:
        codes = rng.permutation(np.arange(row_count) % count) if is_random else np.arange(row_count)
    fold_by_position = np.zeros(rows.chunk.length, dtype)
    fold_by_position[to_numpy_index(rows.positions)] = codes
    description = description if is_random else "leave-one-out cross-validation"
    return Folds(sample, count, partial(_find_by_position, fold_by_position), description, seed)


def _find_by_position(fold_by_position: np.ndarray, rows: RowView) -> np.ndarray:
    return fold_by_position[to_numpy_index(rows.positions)]


def _find_by_hash(count: int, seed: Any, rows: RowView) -> Codes:
    """A stream has no row numbers, so a row's fold is a hash of its position in its chunk and of that chunk's head."""
    head = build_frame(Chunk(rows.chunk.columns, min(rows.chunk.length, _SALT_ROWS)), sorted(rows.chunk.columns))
    salts = head.with_columns(pl.selectors.categorical().cast(pl.String)).hash_rows().to_list()
    chunk_seed = int(np.random.SeedSequence([seed, rows.chunk.length, *salts]).generate_state(1, np.uint64)[0])
    positions = rows.to_indices().astype(np.uint64) + np.uint64(chunk_seed)
    return ((pl.Series(positions).hash().hash().to_numpy() >> np.uint64(16)) % np.uint64(count)).astype(np.int32)


def _expand_counts(sample: Sample) -> Sample:
    """Repeat each row by its count, so that its copies can fall in different folds."""
    row_source, limit = sample.row_source, limits.MAX_RESAMPLED_VALUES // (10 * len(sample.columns))
    if not isinstance(row_source, InMemoryRows) or sample.n > limit:
        raise DataError(
            t"Random folds must repeat each row by its {Argument('counts')} in memory, for at most {limit:,} "
            t"observations, and not on a stream.",
            _GROUP_OR_COLUMN,
        )
    rows, counts = row_source.rows, sample.weighting.get_counts(row_source.rows)
    assert counts is not None
    frame = build_frame(rows.chunk, rows.chunk.columns)[rows.to_indices().repeat(counts.astype(np.int64))]
    chunk = Chunk({column.name: from_polars(column) for column in frame}, frame.height)
    sample.check_unmodified()
    uncounted = replace(
        sample,
        specification=replace(sample.specification, counts=None),
        weighting=replace(sample.weighting, counts=None),
        fingerprint=None,
    )
    return uncounted.with_rows(InMemoryRows(RowView(chunk), row_source.dropped))
