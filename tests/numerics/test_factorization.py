"""Factorization of integer keys, against a dictionary."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paribus.numerics.factorization import cross_factorizations, factorize_codes, factorize_integers, is_nested

KEYS = st.lists(st.integers(-5, 5), min_size=1) | st.lists(st.sampled_from([-(2**63), -1, 7, 2**63 - 1]), min_size=1)


def assert_factorizes(factorization, values):
    lookup, first_rows = {}, {}
    codes = [lookup.setdefault(value, len(lookup)) for value in values]
    for row, code in enumerate(codes):
        first_rows.setdefault(code, row)
    assert factorization.codes.tolist() == codes
    assert factorization.first_rows.tolist() == list(first_rows.values())
    assert factorization.counts.tolist() == np.bincount(codes).tolist()
    assert factorization.is_contiguous == (codes == sorted(codes))


@given(KEYS, st.integers(1, 4))
def test_codes_follow_first_appearance(values, chunk_count):
    factorization = factorize_integers(np.array_split(np.array(values), chunk_count))
    assert_factorizes(factorization, values)
    assert factorization.lookup.find(np.array([*values, 99])).tolist() == [*factorization.codes, -1]


def test_hash_table_grows():
    values = np.random.default_rng(0).integers(50_000, size=100_000) * 2**40
    assert_factorizes(factorize_integers([values]), values.tolist())


@given(st.lists(st.integers(0, 3), min_size=1))
def test_dropping_empty_levels_matches_numpy(codes):
    actual = factorize_codes(np.array(codes, np.int32), 4)
    expected = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
    assert all(map(np.array_equal, (actual.lookup.values, actual.first_rows, actual.codes, actual.counts), expected))


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=1))
def test_crossing_nesting_and_filtering(pairs):
    first, second = (factorize_integers([np.array(column)]) for column in zip(*pairs))
    assert_factorizes(cross_factorizations(first, second), pairs)
    assert is_nested(first, second) == (len(set(pairs)) == first.level_count)
    assert_factorizes(first.filter(second.codes == 0), [a for a, b in pairs if b == pairs[0][1]])


@pytest.mark.parametrize("multiplier", [1, 2**45])
@pytest.mark.parametrize("swapped_row", [None, 0, 12_344, 19_999])
def test_sorted_and_nearly_sorted_keys(multiplier, swapped_row):
    values = np.sort(np.random.default_rng(0).integers(-9_000, 9_000, size=40_000)) * multiplier
    if swapped_row is not None:
        values[swapped_row] = values[swapped_row + 50]
    chunks = np.split(values, [1, 2, 2, 777, 20_000])
    assert_factorizes(factorize_integers(chunks), values.tolist())


def test_nesting_is_checked_on_every_row():
    inner = np.random.default_rng(0).integers(1_000, size=40_000)
    outer = inner // 7
    assert is_nested(factorize_integers([inner]), factorize_integers([outer]))
    outer[-1] += 1
    assert not is_nested(factorize_integers([inner]), factorize_integers([outer]))
