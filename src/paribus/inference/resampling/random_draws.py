"""Random multipliers. Each batch of draws has its own stream, so results do not depend on the thread count."""

import secrets
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
from numpy.random import SFC64, Generator

from paribus.arrays import Floats
from paribus.errors import EstimationError
from paribus.messages import Argument
from paribus.numerics.factorization import split_range
from paribus.runtime import limits
from paribus.runtime.progress import show_progress
from paribus.runtime.threads import map_parallel, raise_if_cancelled

# Statistics that agree to this relative tolerance are tied.
TIE_TOLERANCE = 1e-10
# Multipliers are generated for this many units at a time, which keeps a batch in cache.
TILE_SIZE = 2048
WILD_WEIGHTS = frozendict(
    rademacher=np.array([-1.0, 1.0]), webb=np.sqrt([1.5, 1, 0.5, 0.5, 1, 1.5]) * np.repeat([-1, 1], 3)
)

# Consecutive ranges of units, each with its (draws, units) multipliers.
type Tiles = Iterator[tuple[slice, Floats]]
type ProgressCallback = Callable[[int], None]


def validate_draw_count(draws: Any, values_per_draw: int = 1) -> int:
    max_count = min(limits.MAX_DRAWS, limits.MAX_DRAW_VALUES // max(values_per_draw, 1))
    if not isinstance(draws, Integral) or not 2 <= int(draws) <= max_count:
        raise EstimationError(
            t"{Argument('draws', draws)} is not an integer from 2 to {max_count:,}.", "A usual choice is 999."
        )
    return int(draws)


def resolve_seed(seed: Any) -> int:
    if seed is None:
        return secrets.randbits(32)
    if not isinstance(seed, Integral) or seed < 0:
        raise EstimationError(t"{Argument('seed', seed)} is not a valid seed.", "Give a non-negative integer.")
    return int(seed)


def run_batches(
    compute_batch: Callable[[Generator, range, ProgressCallback], Floats],
    draw_count: int,
    batch_size: int,
    seed: int,
    description: str,
) -> Floats:
    """Concatenate the results of `compute_batch`, which may report progress before its batch is complete."""
    with show_progress(description, draw_count, "draws") as advance:

        def run_batch(start: int) -> Floats:
            batch, reported_counts = range(start, min(start + batch_size, draw_count)), []

            def report_progress(count: int) -> None:
                reported_counts.append(count)
                advance(count)

            values = compute_batch(Generator(SFC64([start, seed])), batch, report_progress)
            advance(len(batch) - sum(reported_counts))
            return values

        return np.concatenate(map_parallel(run_batch, range(0, draw_count, batch_size)))


def choose_batch_size(unit_count: int) -> int:
    """Return the draws per batch. It does not depend on the model, so two models of one sample share their draws."""
    return min(max(2**16 // unit_count, min(64, 2**25 // unit_count), 1), 2048)


def draw_frequencies(rng: Generator, draw_count: int, unit_count: int, counts: Floats | None = None) -> Tiles:
    """Yield each unit's frequency in a resample with replacement. `counts` are the units' frequency weights."""
    starts = np.arange(0, unit_count, TILE_SIZE)
    sizes = np.diff(starts, append=unit_count) if counts is None else np.add.reduceat(counts, starts)
    tile_totals = rng.multinomial(round(sizes.sum()), sizes / sizes.sum(), draw_count)
    for tile, size, totals in zip(split_range(unit_count, TILE_SIZE), sizes, tile_totals.T):
        if counts is None:
            indices = np.repeat(np.arange(draw_count) * size, totals)
            indices += rng.integers(size, size=len(indices), dtype=np.uint16)
            yield tile, np.bincount(indices, minlength=draw_count * size).reshape(draw_count, size).astype(float)
        else:
            yield tile, rng.multinomial(totals, counts[tile] / size).astype(float)


def choose_wild_distribution(unit_count: int) -> str:
    """Return the default distribution. With few clusters, Rademacher weights give too few distinct draws."""
    return "webb" if unit_count < 12 else "rademacher"


def draw_wild_weights(rng: Generator, draw_count: int, unit_count: int, distribution: str) -> Tiles:
    support = WILD_WEIGHTS[distribution]
    for tile in split_range(unit_count, TILE_SIZE):
        size = min(tile.stop, unit_count) - tile.start
        if distribution == "rademacher":
            words = rng.bit_generator.random_raw(-(-draw_count * size // 64))
            bits = np.unpackbits(words.view(np.uint8), count=draw_count * size).view(np.int8)
            yield tile, (bits * np.int8(2) - np.int8(1)).astype(float).reshape(draw_count, size)
        else:
            yield tile, support.take(rng.integers(len(support), size=(draw_count, size)))


def enumerate_wild_weights(batch: range, unit_count: int, distribution: str) -> Tiles:
    """Yield the weights of complete enumeration: the digits of a draw's index select each unit's weight."""
    support = WILD_WEIGHTS[distribution]
    digits = np.arange(batch.start, batch.stop)[:, None] // len(support) ** np.arange(unit_count) % len(support)
    yield slice(0, unit_count), support[digits]


def compute_weighted_sums(tiles: Tiles, get_features: Callable[[slice], Floats]) -> Floats:
    """Return the (draws, f) sums over units of multiplier times features, which are (f, units) for each tile."""
    sums: Any = 0
    for tile, multipliers in tiles:
        raise_if_cancelled()
        sums = sums + multipliers @ get_features(tile).T
    return sums


def compute_p_value(extreme_count: int, draw_count: int, exact: bool) -> float:
    """Return the share of extreme draws. The observed sample is added to random draws; an enumeration includes it."""
    return extreme_count / draw_count if exact else (1 + extreme_count) / (1 + draw_count)
