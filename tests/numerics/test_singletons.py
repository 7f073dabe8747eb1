"""Singleton removal, against repeated counting."""

import numpy as np
import pytest

from paribus.numerics.factorization import factorize_integers
from paribus.numerics.fixed_effects.singletons import find_non_singletons


@pytest.mark.parametrize("effect_count", [1, 2, 3])
@pytest.mark.parametrize("has_counts", [False, True])
def test_singletons_match_repeated_counting(effect_count, has_counts):
    rng = np.random.default_rng(0)
    for level_count in range(1, 30):
        keys = rng.integers(level_count, size=(effect_count, 40))
        counts = 1.0 + has_counts * (rng.random(40) < 0.1)
        expected = np.ones(40, bool)
        for _ in range(40):
            expected &= np.all([np.bincount(key, counts * expected)[key] > 1 for key in keys], axis=0)
        actual = find_non_singletons([factorize_integers([key]) for key in keys], counts if has_counts else None)
        assert actual is None if expected.all() else np.array_equal(actual, expected)
