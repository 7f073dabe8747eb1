"""The rows of the estimation sample, and their weights."""

import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars import col
from polars.testing import assert_frame_equal
from reference import assert_same_fit, make_panel

import paribus as pb

ROW = pl.int_range(90)
DATA = make_panel().with_columns(
    gap=pl.when(ROW % 5 == 0).then(np.nan).when(ROW % 5 > 1).then("z"),
    word=pl.when(ROW % 7 == 0).then(pl.lit(" ")).when(ROW % 7 > 1).then("g"),
    size=pl.Series(["S", "M", "L"] * 30, dtype=pl.Enum(["S", "M", "L"])),
    single=(ROW % 4 / 10).cast(pl.Float32),
    date=(ROW + 18_262).cast(pl.Date),
    spell=pl.duration(days=ROW),
    flag=col("z") > 0,
    big=ROW + 2**60,
    negative=-ROW - 2**60,
)
GAP = col("gap").fill_nan(None)


@pytest.mark.parametrize(
    "where, expected",
    [
        ("t >= 2 & g != 'west'", (col("t") >= 2) & (col("g") != "west")),
        ('t == 1 or t = 2 and not g == "east"', (col("t") == 1) | ((col("t") == 2) & (col("g") != "east"))),
        ("!(t < 2 | x > 2)", (col("t") >= 2) & (col("x") <= 2)),
        ("1 < t <= 4", col("t").is_in([2, 3, 4])),
        ("g in ('east', 'west')", col("g") != "north"),
        ("id not in (1, 2, 3, 4, 5, 6, 7, 8, 9)", ~col("id").is_between(1, 9)),
        ("id %in% c(1, 2)", col("id").is_between(1, 2)),
        ("t % 2 == 0 & log(w) + 1 > 2 * z", (col("t") % 2 == 0) & (col("w").log() + 1 > 2 * col("z"))),
        ("flag", col("flag")),
        ("flag == False", ~col("flag")),
        ("gap > 0", GAP > 0),
        ("gap != 0", GAP != 0),
        ("!(gap > 0)", GAP <= 0),
        ("gap > 0 | t == 0", (GAP > 0) | (col("t") == 0)),
        ("!(gap > 0 & t == 0)", ~((GAP > 0) & (col("t") == 0))),
        ("missing(gap)", GAP.is_null()),
        ("word != 'east'", col("word").is_in(["north", "west"])),
        ("size >= 'M'", col("size") != "S"),
        ("single <= 0.2", ROW % 4 <= 2),
        ("single == 0.1", ROW % 4 == 1),
        ("date >= '2020-02-01'", ROW >= 31),
        (f"big != {2**60 + 1}", ROW != 1),
        (f"negative != -{2**60 + 1}", ROW != 1),
        (col("gap") > 0, GAP > 0),
        (col("x") > col("x").mean().over("id"),) * 2,
        (col("spell") > datetime.timedelta(5), ROW > 5),
        (pl.any_horizontal(col("^[xz]$") > 1), (col("x") > 1) | (col("z") > 1)),
        (pl.all_horizontal(pl.all().is_not_null()), GAP.is_not_null() & col("word").is_not_null()),
    ],
    ids=str,
)
def test_where_equals_filtering_first(where, expected):
    fit, kept = pb.regress("y ~ x", DATA, where=where), DATA.filter(expected)
    assert fit.dropped == {"where": len(DATA) - len(kept)}
    assert_same_fit(fit, pb.regress("y ~ x", kept))


@pytest.mark.parametrize(
    "where",
    [
        "x",
        "g > 1",
        "t == 'a'",
        "date > 3",
        "date > 'May'",
        "x > mean(x)",
        "t > 9",
        "t in ()",
        col("x"),
        col("g") > 1,
        1,
    ],
)
def test_invalid_condition_is_rejected(where):
    with pytest.raises(pb.ParibusError):
        pb.regress("y ~ x", DATA, where=where)


def test_a_row_counts_under_the_first_reason_that_applies():
    data = DATA.with_columns(
        pl.when(ROW >= 3).then("firm"),
        pl.when(ROW >= 6).then("c").otherwise(0),
        pl.when(ROW >= 10).then("w").otherwise(0),
        pl.when(ROW >= 15).then("id").otherwise(-1 - ROW),
        row=ROW,
    )
    fit = pb.regress("y ~ x + log(c) | id", data, where="row > 0", weights="w", cluster="firm")
    assert fit.dropped == {"where": 1, "missing": 2, "non-finite": 3, "zero weight": 4, "singleton": 5}
    assert_same_fit(fit, pb.regress("y ~ x + log(c) | id", data[15:], weights="w", cluster="firm"))
    rows = fit.augment()
    assert rows["residual"].is_null().to_list() == [True] * 15 + [False] * 75
    assert_allclose((rows["fitted"] + rows["residual"])[15:], data["y"][15:])


@pytest.mark.parametrize("term", ["I(gap > 0)", "I(gap^0)", "ifelse(gap > 0, 1, 2)", "factor(gap > 0)", "scale(gap)"])
def test_nan_stays_missing_inside_a_term(term):
    assert pb.regress(f"y ~ x + {term}", DATA).dropped == {"missing": DATA["gap"].fill_nan(None).null_count()}


def test_blank_text_is_missing():
    missing_count = len(DATA.filter(ROW % 7 < 2))
    assert (
        pb.regress("y ~ word", DATA).dropped == pb.regress("y ~ x | word", DATA).dropped == {"missing": missing_count}
    )


@given(st.integers(0, 999))
def test_singletons_are_dropped_iteratively(seed):
    data = make_panel(seed, units=60, periods=2, keep=0.8).with_columns(col("firm") * 2 + col("t"))
    kept = data
    while len(filtered := kept.filter(pl.len().over("id") > 1, pl.len().over("firm") > 1)) < len(kept):
        kept = filtered
    if kept.is_empty():
        with pytest.raises(pb.DataError, match="alone"):
            pb.regress("y ~ 1 | id + firm", data)
    else:
        assert pb.regress("y ~ 1 | id + firm", data).dropped == {"singleton": len(data) - len(kept)}


@pytest.mark.parametrize("formula", ["y ~ scale(x) + poly(z, 2) + g", "y ~ x + z | id + firm", "y ~ x | firm[t]"])
@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"vcov": "hc0"}, {"cluster": "id"}, {"cluster": ["id", "t"]}]
)
def test_counts_equal_repeated_rows_in_every_statistic(formula, options):
    data = make_panel(units=30, keep=0.4).with_columns(pl.when(col("x") < 2).then("c").otherwise(0))
    fit = pb.regress(formula, data, counts="c", **options)
    expected = pb.regress(formula, data[np.repeat(np.arange(len(data)), data["c"])], **options)
    assert_same_fit(fit, expected, rtol=1e-8)
    assert_frame_equal(fit.glance(), expected.glance(), rel_tol=1e-7)


def test_the_scale_of_weights_does_not_matter():
    fit, scaled = (pb.regress("y ~ x | id", DATA.with_columns(col("w") * k), weights="w") for k in (1, 1e9))
    assert_frame_equal(fit.glance(), scaled.glance(), rel_tol=1e-9)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"weights": "x"}, "negative"),
        ({"counts": "w"}, "whole numbers"),
        ({"weights": "g"}, "must be numbers"),
        ({"weights": DATA["w"]}, "name of a column"),
    ],
)
def test_invalid_weights_are_rejected(options, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.regress("y ~ z", DATA, **options)


def test_empty_sample_error_names_the_missing_variable():
    with pytest.raises(pb.DataError, match="'z' is missing"):
        pb.regress("y ~ x + z", DATA.with_columns(z=None))
