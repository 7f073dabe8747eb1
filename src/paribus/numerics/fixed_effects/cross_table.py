"""Two small effects, solved from their table of cross-tabulated weights, with no kernel and no sparse structure."""

from collections.abc import Sequence

import numpy as np

from paribus.arrays import Floats
from paribus.numerics.decomposition import invert_pivoted_cholesky
from paribus.numerics.fixed_effects import schur_solver
from paribus.numerics.fixed_effects.components import Component
from paribus.numerics.scatter_gather import MAX_NUMPY_ROWS

_MAX_REMAINING_LEVELS, _MAX_TABLE_VALUES = 64, 2**16
# Within these sizes and this ratio of weights, the pivot of a connected level is far above the tolerance.
_MAX_WEIGHT_RATIO, _PIVOT_TOLERANCE = 100, 1e-12


def can_cross_tabulate(components: Sequence[Component], weights: Floats | None) -> bool:
    """`components` are the eliminated ones and then the remaining ones."""
    if len(components) != 2 or any(component.values is not None for component in components):
        return False
    first, second = (component.factorization for component in components)
    return (
        len(first.codes) <= MAX_NUMPY_ROWS
        and second.level_count <= min(_MAX_REMAINING_LEVELS, schur_solver.DIRECT_LEVELS)
        and first.level_count * second.level_count <= _MAX_TABLE_VALUES
        and (weights is None or bool(weights.max() < _MAX_WEIGHT_RATIO * weights.min()))
    )


class CrossTable:
    """The Schur complement S of the `eliminated` effect, as a dense matrix. `rank` is that of S."""

    def __init__(self, eliminated: Component, remaining: Component, weights: Floats | None) -> None:
        first, second = eliminated.factorization, remaining.factorization
        size = first.level_count * second.level_count
        table = np.bincount(first.codes * second.level_count + second.codes, weights, size).reshape(
            first.level_count, -1
        )
        self._inverse_norms = eliminated.inverse_squared_norms[:, None]
        self._shares = table * self._inverse_norms
        # S is a Laplacian. Taking its diagonal from the other entries avoids a cancellation.
        matrix = table.T @ -self._shares
        matrix.flat[:: len(matrix) + 1] = 0
        matrix.flat[:: len(matrix) + 1] = -matrix.sum(axis=1)
        self._factor = invert_pivoted_cholesky(matrix, np.sqrt(remaining.inverse_squared_norms), _PIVOT_TOLERANCE)
        self.rank = self._factor.shape[1]

    def solve(self, sums: Sequence[Floats], gram: Floats | None) -> list[Floats]:
        """Do as `FixedEffectSolver.solve`."""
        means, whitened = sums[0] * self._inverse_norms, self._factor.T @ (sums[1] - self._shares.T @ sums[0])
        if gram is not None:
            explained = means.T @ sums[0] + whitened.T @ whitened
            gram -= (explained + explained.T) / 2
        effects = self._factor @ whitened
        return [means - self._shares @ effects, effects]
