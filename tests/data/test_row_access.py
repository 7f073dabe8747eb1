"""Row indices and chunked columns behave like NumPy arrays."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from paribus.data.sources.columns import ChunkedArray, take_rows
from paribus.data.sources.row_index import ComplementIndex


@given(st.lists(st.booleans(), max_size=30), st.integers(0, 32), st.integers(0, 32), st.integers(1, 3))
def test_complement_index_slices_like_its_positions(keep, start, length, step):
    index_slice = slice(start, start + length, step)
    assert list(ComplementIndex(np.array(keep, bool))[index_slice]) == list(np.flatnonzero(keep)[index_slice])


@given(st.lists(st.integers(0, 20), max_size=5), st.sets(st.integers(0, 19)))
def test_chunked_array_reads_like_one_array(boundaries, rows):
    values, index = np.arange(20.0), np.array(sorted(rows), int)
    column = ChunkedArray(np.split(values, sorted(boundaries)))
    assert_array_equal(take_rows(column, index), values[index])
    span = range(min(rows, default=0), max(rows, default=0))
    assert_array_equal(take_rows(column, span), values[span])
