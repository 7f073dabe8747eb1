"""Effects with few levels as explicit columns, so that resampling needs no solve per draw."""

from collections.abc import Sequence

import numpy as np

from paribus.arrays import Floats
from paribus.numerics.fixed_effects.components import Effect
from paribus.numerics.fixed_effects.solver import FixedEffectSolver

MAX_DUMMIES, _MAX_DUMMY_VALUES = 64, 2**25


def can_expand_dummies(effects: Sequence[Effect], row_count: int, max_columns: int) -> bool:
    """Return whether the dummies of `effects` fit in `max_columns` dense columns of `row_count` rows."""
    return sum(effect.width for effect in effects) <= min(max_columns, _MAX_DUMMY_VALUES // row_count)


def expand_dummies(
    effects: Sequence[Effect], absorbed: Sequence[Effect], sqrt_weights: Floats, max_columns: int
) -> Floats | None:
    """Return a (d, n) orthonormal basis for what `effects` add to `absorbed`, or None if they have too many levels."""
    if not effects:
        return np.zeros((0, len(sqrt_weights)))
    if not can_expand_dummies(effects, len(sqrt_weights), max_columns):
        return None
    return FixedEffectSolver.from_effects(absorbed, sqrt_weights).build_orthonormal_dummies(effects)
