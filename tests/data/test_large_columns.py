"""Columns that span several chunks, or have very many levels."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import assert_same_fit

import paribus as pb
from paribus.data.sources import source


def test_long_text_in_pandas_equals_codes_in_polars():
    rng, n = np.random.default_rng(2), 600_000
    worker, grade = rng.integers(120_000, size=n), rng.integers(3, size=n)
    coded = pl.DataFrame({"y": rng.normal(size=n), "x": rng.normal(size=n), "id": worker, "grade": grade})
    coded = coded.with_columns(pl.when(pl.col("id") % 50 > 0).then("id"))
    texts = coded.with_columns(pl.format("w{}", "id").fill_null(" "), pl.col("grade").cast(pl.String)).to_pandas()
    for where in None, "x > 1.5":
        fits = [pb.regress("y ~ x + factor(grade) | id", data, where=where, cluster="id") for data in (texts, coded)]
        assert_same_fit(*fits)
        assert fits[0].dropped == fits[1].dropped
    assert_allclose(*(fit.predict(data, unknown="null")["fitted"] for fit, data in zip(fits, (texts, coded))))


def test_a_scan_counts_more_combinations_than_64_bits_hold(monkeypatch):
    rng = np.random.default_rng(3)
    keys = {name: rng.permutation(4000).repeat(2) // 2 for name in "abcdef"}
    data = pl.DataFrame({"y": rng.normal(size=8000), "x": rng.normal(size=8000), **keys})
    expected = pb.regress("y ~ x | a", data, cluster=list(keys))
    monkeypatch.setattr(source, "READ_ONCE_BYTES", 0)
    assert_same_fit(pb.regress("y ~ x | a", data.lazy(), cluster=list(keys)), expected)


def test_a_column_is_too_small_only_if_all_of_it_is():
    rng, n = np.random.default_rng(4), 600_000
    data = {"y": rng.normal(size=n), "x": rng.normal(size=n), "w": np.exp(-np.arange(n) / 1000)}
    assert pb.regress("y ~ x", data, weights="w").n == n
    with pytest.raises(pb.DataError, match="never larger"):
        pb.regress("y ~ I(x * 1e-70)", data)
