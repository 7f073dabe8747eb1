"""Leverage, studentized residuals and Cook's distance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.covariance.leverage import UNIT_LEVERAGE_TOLERANCE, build_leverage_function
from paribus.covariance.score_model import ResidualBlock
from paribus.messages import Argument, Call, Message
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator

INFLUENCE_COLUMNS = ("leverage", "student_residual", "cooks_distance")
_TOP_COUNT = 5
_LEVERAGE_FIX = Message(t"Absorb fewer effects, or use {Call('jackknife')} with {Argument('cluster')}.")


@dataclass(frozen=True, eq=False)
class Influence:
    """Computes the influence measures of a block. With `counts`, each is for one copy of its row."""

    leverage: Callable[[ResidualBlock], Floats]
    variance: float
    df: int
    rank: int

    def __call__(self, block: ResidualBlock) -> dict[str, Floats]:
        leverage = self.leverage(block)
        squares, cooks = self.compute_distances(leverage, compute_squared_residuals(block))
        return dict(zip(INFLUENCE_COLUMNS, (leverage, np.copysign(self.studentize(squares), block.residuals), cooks)))

    def compute_distances(self, leverage: Floats, squared_residuals: Floats) -> tuple[Floats, Floats]:
        """Return the squared standardized residuals and Cook's distances, which are NaN at leverage one."""
        residual_share = 1 - leverage
        residual_share[residual_share < UNIT_LEVERAGE_TOLERANCE] = np.nan
        squares = squared_residuals / (residual_share * self.variance)
        return squares, squares * leverage / (residual_share * self.rank)

    def studentize(self, squares: Floats) -> Floats:
        """Return the absolute externally studentized residuals, from the squared standardized ones."""
        return np.sqrt(squares * (self.df - 1 or np.nan) / np.maximum(self.df - squares, 0))


def build_influence(solution: LeastSquaresSolution) -> Influence:
    leverage = build_leverage_function(solution, "Leverage", _LEVERAGE_FIX)
    df = solution.df_resid
    return Influence(leverage, solution.rss / df if df and solution.rss else np.nan, df, solution.rank)


def compute_squared_residuals(block: ResidualBlock) -> Floats:
    """Return the squared residuals, each times the weight of one copy of its row."""
    squares = block.compute_weighted_residuals() * block.residuals
    return squares if block.counts is None else squares / block.counts


@dataclass(frozen=True)
class InfluenceThresholds:
    """A row above one of these is reported. `squares` applies to the squared standardized residual."""

    leverage: float
    squares: float
    cooks: float = 0.5


def add_influence(
    influence: Influence,
    thresholds: InfluenceThresholds,
    block: ResidualBlock,
    leverage: Floats,
    squared_residuals: Floats,
    sums: Accumulator,
) -> None:
    """Count the rows above each threshold, and keep the block's most influential rows."""
    squares, cooks = influence.compute_distances(leverage, squared_residuals)
    unit_leverage = np.isnan(squares)
    masks = (
        unit_leverage,
        (leverage > thresholds.leverage) & ~unit_leverage,
        squares > thresholds.squares,
        cooks > thresholds.cooks,
    )
    counts = block.counts
    sums.add(
        "exceedance_counts",
        np.array([np.count_nonzero(mask) if counts is None else round(counts[mask].sum()) for mask in masks]),
    )
    cooks[unit_leverage] = -1
    kept = sums.get("top", _TopRows(np.zeros((4, 0)))).rows
    cutoff = (
        kept[3, -1]
        if kept.shape[1] == _TOP_COUNT
        else np.partition(cooks, -min(_TOP_COUNT, len(cooks)))[-_TOP_COUNT:].min()
    )
    top = np.flatnonzero(cooks >= max(cutoff, 0))
    top = top[np.argsort(-cooks[top], kind="stable")[:_TOP_COUNT]]
    residuals = np.copysign(influence.studentize(squares[top]), block.residuals[top])
    indices = [block.rows.positions[i] for i in top]
    sums.add("top", _TopRows(np.array([indices, leverage[top], residuals, cooks[top]])))


@dataclass(frozen=True)
class _TopRows:
    """`rows` is (4, m): each row's index in its chunk and its influence measures, by descending Cook's distance."""

    rows: Floats

    def __add__(self, other: _TopRows) -> _TopRows:
        combined = np.hstack([self.rows, other.rows])
        return _TopRows(combined[:, np.lexsort((combined[0], -combined[3]))[:_TOP_COUNT]])


def find_influential_rows(solution: LeastSquaresSolution, influence: Influence, sums: Accumulator) -> pl.DataFrame:
    """Return the top rows with their zero-based index in the source. For a scan, that index takes another pass."""
    if solution.sample.in_memory:
        top = pl.DataFrame(dict(zip(("row", *INFLUENCE_COLUMNS), sums["top"].rows)))
        return top.cast({"row": pl.Int64})
    candidates, start = [], 0
    for frame in solution.iter_row_frames(influence):
        numbered = frame.select(pl.int_range(start, start + len(frame)).alias("row"), pl.all())
        candidates.append(
            numbered.drop_nulls(INFLUENCE_COLUMNS[2]).top_k(
                _TOP_COUNT, by=[INFLUENCE_COLUMNS[2], "row"], reverse=[False, True]
            )
        )
        start += len(frame)
    return pl.concat(candidates).sort(INFLUENCE_COLUMNS[2], "row", descending=[True, False]).head(_TOP_COUNT)
