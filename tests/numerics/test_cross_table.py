import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from paribus.numerics.factorization import factorize_integers
from paribus.numerics.fixed_effects.solver import FixedEffectSolver


@settings(max_examples=100)
@given(st.integers(0, 10_000), st.integers(5, 300), st.integers(1, 6), st.booleans())
def test_two_small_effects_equal_their_dummies(seed, row_count, set_count, is_weighted):
    rng = np.random.default_rng(seed)
    sets = rng.integers(set_count, size=row_count)
    effects = [factorize_integers([rng.integers(size, size=row_count) * set_count + sets]) for size in (30, 8)]
    weights = rng.uniform(0.02, 1, row_count) if is_weighted else None
    root = np.sqrt(weights if is_weighted else np.ones(row_count))
    dummies = np.hstack([np.eye(effect.level_count)[effect.codes] for effect in effects]) * root[:, None]
    block = rng.normal(size=(2, row_count))
    expected = block * root - (dummies @ np.linalg.lstsq(dummies, (block * root).T, rcond=1e-10)[0]).T
    solver = FixedEffectSolver([(effect, ()) for effect in effects], weights)
    solver.residualize(block, np.ones(2))
    assert solver.rank == np.linalg.matrix_rank(dummies)
    assert_allclose(block * root, expected, atol=1e-10)
