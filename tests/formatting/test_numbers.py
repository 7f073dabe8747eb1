import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_p_relation, format_significant


@given(st.floats(-1e300, 1e300, allow_subnormal=False), st.integers(1, 12))
def test_rounding_error_is_within_half_a_unit_of_the_last_significant_digit(value, digits):
    actual = float(format_significant(value, digits).replace(",", ""))
    assert actual == pytest.approx(value, rel=0.501 * 10.0 ** (1 - digits), abs=0)


@pytest.mark.parametrize(
    "value, expected", [(None, ""), (math.nan, "NaN"), (-math.inf, "-inf"), (-0.0, "0"), (9.99996, "10.00")]
)
def test_special_values(value, expected):
    assert format_significant(value) == expected


def test_small_p_value_is_a_bound():
    assert [format_p_relation(p) for p in (1e-9, 0.04321)] == ["p < 0.0001", "p = 0.0432"]


def test_long_list_counts_the_omitted_names():
    assert [format_list("abcde"[:count], 3) for count in (1, 3, 5)] == ["a", "a, b and c", "a, b and 3 more"]
