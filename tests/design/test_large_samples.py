"""The routes that build a large sample, against plain Python and NumPy."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import paribus as pb
from paribus.data.sources.columns import ArrowText
from paribus.data.sources.packed_text import pack_text, unpack_text

ROW_COUNT = 300_000
SHORT_STRINGS = ["a", "a\0", "", "\0", "é", "日本", "12345678", "12345679", "1234567", "a", "\U0010ffff" * 2]


def make_text_column(strings, layout):
    chunks = [strings[:3], [], strings[3:]]
    if layout == "view":
        return pl.concat([pl.Series(chunk, dtype=pl.String) for chunk in chunks], rechunk=False)
    return ArrowText(pa.chunked_array(chunks, layout))


@pytest.mark.parametrize("layout", ["view", "string", "large_string"])
def test_packed_text_round_trips(layout):
    column = make_text_column([*SHORT_STRINGS, "123456789"], layout)
    keys = pack_text(column, range(1, len(SHORT_STRINGS)))
    assert unpack_text(keys).to_list() == SHORT_STRINGS[1:]
    assert len(set(keys.tolist())) == len(set(SHORT_STRINGS[1:]))
    assert pack_text(column, range(len(column))) is None


@pytest.mark.parametrize("last_id", ["g1", "g1-longer-than-a-key", " "])
@pytest.mark.parametrize("missing_share", [0.01, 0.3])
@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_text_ids_with_missing_values_and_singletons(library, missing_share, last_id):
    rng = np.random.default_rng(0)
    ids, (x, y) = rng.integers(ROW_COUNT // 4, size=ROW_COUNT), rng.normal(size=(2, ROW_COUNT))
    x[rng.random(ROW_COUNT) < missing_share] = np.nan
    x[-1], y[5], x[5] = 1.0, np.inf, 0.0
    labels = [*(f"g{i}" for i in ids[:-1].tolist()), last_id]
    frame = pl.DataFrame({"y": y, "x": x, "id": labels}, nan_to_null=True)
    fit = pb.regress("y ~ x | id", frame if library == "polars" else frame.to_pandas())

    complete = frame.drop_nulls().filter(pl.col("id") != " ")
    finite = complete.filter(pl.col("y").is_finite())
    kept = finite.filter(pl.len().over("id") > 1)
    x, y = (kept.select(pl.col(name) - pl.col(name).mean().over("id")).to_numpy().ravel() for name in "xy")
    assert fit.dropped == {"missing": len(frame) - len(complete), "non-finite": 1, "singleton": len(finite) - len(kept)}
    assert fit.coef["x"] == pytest.approx(x @ y / (x @ x), rel=1e-10)


def test_values_at_nulls_do_not_hide_an_underflow():
    is_null = np.arange(100) % 2 == 0
    x = pa.array(np.where(is_null, 1.0, np.arange(100) * 1e-80), mask=is_null)
    with pytest.raises(pb.DataError, match="never larger"):
        pb.regress("y ~ x", pl.DataFrame({"y": np.arange(100.0), "x": pl.Series(x)}))


@pytest.mark.parametrize("scale", [1.0, 1e-45, 1e45])
def test_weighted_log_likelihood(scale):
    rng = np.random.default_rng(0)
    y, weights = rng.normal(size=5_003), rng.lognormal(sigma=2, size=5_003)
    variances = np.mean(weights * (y - np.average(y, weights=weights)) ** 2) / weights
    fit = pb.regress("y ~ 1", {"y": y, "w": weights * scale}, weights="w")
    assert fit.loglik == pytest.approx(-np.sum(np.log(2 * np.pi * variances) + 1) / 2, rel=1e-10)
