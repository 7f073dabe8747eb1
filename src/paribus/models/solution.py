"""The solution of a least squares problem: coefficients, sums of squares, and the factors behind them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from paribus.arrays import Floats, Integers
from paribus.covariance.score_model import ResidualBlock, ScoreModel
from paribus.models.cross_products import CrossProducts
from paribus.numerics.decomposition import Decomposition

# Computes named columns of output, with a value for each row of a block.
type RowFunction = Callable[[ResidualBlock], Mapping[str, Floats]]


@dataclass(frozen=True, eq=False)
class LeastSquaresSolution(ScoreModel):
    """A `ScoreModel` with coefficients.

    Inference works in the coordinates of Q, where X'WX is the identity: ``coef = r_inverse @ orthonormal_coef``.

    Attributes
    ----------
    column_indices : (k,)
        Of the estimated terms in the design's matrix.
    constant_direction : (k,) or None
        A column of ones in the coordinates of Q, as a unit vector, if the regressors span it.
    tss : float
        About the mean, if the design spans a constant.
    null_rss : float
        Of the model with no slopes: the same as `tss`, unless effects are absorbed.
    omitted : mapping
        Each omitted term, with its cause.
    column_norms : (width,)
        Of the centered columns, before any effect is projected out.
    """

    cross_products: CrossProducts
    decomposition: Decomposition
    column_indices: Integers
    coef: Floats
    orthonormal_coef: Floats
    r_inverse: Floats
    constant_direction: Floats | None
    tss: float
    null_rss: float
    omitted: Mapping[str, str]
    column_norms: Floats

    @property
    def terms(self) -> tuple[str, ...]:
        names = self.design.names
        return tuple([names[index] for index in self.column_indices.tolist()])

    @property
    def has_constant(self) -> bool:
        return self.constant_direction is not None or self.effect_solver is not None

    @property
    def _reference_rss(self) -> float:
        return self.null_rss

    def iter_row_frames(self, function: RowFunction) -> Iterator[pl.DataFrame]:
        """Yield a frame for each input chunk, with a row for each of its rows. Dropped rows and NaN become null."""
        for length, indices, blocks in self.iter_chunks(function):
            columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
            if len(indices) < length:
                for name, values in columns.items():
                    columns[name] = np.full(length, np.nan)
                    columns[name][indices] = values
            yield pl.DataFrame(columns, nan_to_null=True)
