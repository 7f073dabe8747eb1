"""Lags, leads and differences equal a join on the value of time."""

import datetime

import polars as pl
import pytest
from reference import assert_same_fit, make_panel

import paribus as pb

DATA = make_panel(periods=8, keep=0.8).sample(fraction=1, shuffle=True, seed=0)
T = pl.col("t")


def join_lagged(data, steps, column="x"):
    return data.join(data.select("id", T + steps, lagged=column), on=["id", "t"], how="left")


@pytest.mark.parametrize(
    "term, steps, expected_term",
    [
        ("lag(x", 1, "lagged"),
        ("lag(x, 2", 2, "lagged"),
        ("lead(x, 1", -1, "lagged"),
        ("diff(x, 3", 3, "I(x - lagged)"),
        ("lag(lead(x, 0, unit=id, time=t), 1", 1, "lagged"),
        ("lag(exp(x)", 1, "exp(lagged)"),
    ],
)
def test_lags_precede_where_and_are_missing_across_gaps(term, steps, expected_term):
    fit = pb.regress(f"y ~ {term}, unit=id, time=t) | firm", DATA, where="t != 3")
    expected = pb.regress(f"y ~ {expected_term} | firm", join_lagged(DATA, steps), where="t != 3")
    assert fit.dropped == expected.dropped
    assert_same_fit(fit, expected)


def test_lag_accepts_only_keyword_arguments():
    assert_same_fit(pb.regress("y ~ lag(x=x, unit=id, time=t)", DATA), pb.regress("y ~ lagged", join_lagged(DATA, 1)))


def test_lag_arguments_are_not_rendered_as_options():
    with pytest.raises(pb.DataError) as raised:
        pb.regress("y ~ lag(x, unit=id, time=t, step=2)", DATA)
    assert "step='observed'" in raised.value.message.render(lambda reference: "--option")


def test_a_factor_can_be_lagged():
    assert_same_fit(
        pb.regress("y ~ lag(g, unit=id, time=t)", DATA), pb.regress("y ~ lagged", join_lagged(DATA, 1, "g"))
    )


@pytest.mark.parametrize(
    "time, option, step",
    [
        (1950 + 5 * T, "", "5"),
        (2000 + T / 4, "", "0.25"),
        (pl.date(2020, T + 1, 1), "", "1 month"),
        (pl.date(2020, T + 1, 1).dt.month_end(), "", "1 month"),
        (pl.date(2020 + T // 4, T % 4 * 3 + 1, 15), "", "3 months"),
        (pl.date(2019 + T, 12, 31), "", "12 months"),
        (datetime.date(2020, 2, 20) + pl.duration(weeks=T), "", "7 days"),
        (pl.datetime(2021, 3, 24 + T, time_zone="Europe/Paris"), "", "1 day"),
        (T**2, ", step='observed'", "one observed time"),
    ],
)
def test_step_is_inferred_and_reported(time, option, step):
    fit = pb.regress(f"y ~ lag(x, unit=id, time=when{option})", DATA.with_columns(when=time))
    assert_same_fit(fit, pb.regress("y ~ lagged", join_lagged(DATA, 1)))
    assert f"is {step}." in " ".join(fit.notes)


def test_explicit_step_overrides_the_common_divisor():
    fit = pb.regress("y ~ lag(x, 2, unit=id, time=t, step=1)", DATA.with_columns(T * 2))
    assert_same_fit(fit, pb.regress("y ~ lagged", join_lagged(DATA, 1)))


@pytest.mark.parametrize(
    "term, message",
    [
        ("lag(x)", "time="),
        ("lag(x, time=t)", "More than one row has t = "),
        ("lag(x, unit=firm, time=t)", r"firm = \d+ and t = \d"),
        ("lag(x, unit=id, time=g)", "text"),
        ("lag(x, unit=id, time=t, step=2)", "whole steps"),
    ],
)
def test_an_unknown_order_is_refused(term, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.regress(f"y ~ {term}", DATA)
