import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx

import paribus as pb


def compute_finite_difference(fit, frame, term, weights=None):
    name, _, level = term.rstrip("]").partition("[")
    if level:
        after, _, before = level.partition(" - ")
        endpoints, width = [pl.lit(text, frame.schema[name]) for text in (before or "east", after)], 1
    else:
        endpoints, width = (
            ([pl.lit(0), pl.lit(1)], 1) if name in "de" else ([pl.col(name) + h for h in (-1e-6, 1e-6)], 2e-6)
        )
    before, after = (fit.predict(frame.with_columns(end.alias(name)))["fitted"] for end in endpoints)
    return np.average((after - before).to_numpy(), weights=weights) / width


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * g + I(x^2) + log(p):d + d",
        "y ~ poly(x, 3) * scale(z) + sqrt(p) + ordered(size) * d",
        "y ~ I(x / p) + exp(z / 3) + I(p^w / 1000) + abs(x) + I(-x * d) + log1p(w)",
        "y ~ x + I((x - 1) * (x > 1)) + ifelse(g == 'west', z, 0) + g",
        "y ~ x * d + g * z | id + t",
        "y ~ z * d | x ~ p + w",
    ],
)
def test_slopes_are_average_changes_in_predictions(data, formula):
    fit = pb.regress(formula, data, weights="c")
    for term, estimate in fit.slopes().tidy().select("term", "estimate").rows():
        assert estimate == approx(compute_finite_difference(fit, data, term, data["c"]), rel=1e-5), term


def test_by_averages_within_groups_at_the_given_values(data):
    fit = pb.regress("y ~ x * z * g + I(x^2) + d", data)
    actual = fit.slopes(by=["size", "e"], at={"x": [0, 2], "g": "west"}).tidy()
    assert actual.columns[:6] == ["term", "x", "g", "size", "e", "estimate"] and len(actual) == 5 * 2 * 6
    for term, x, g, size, e, estimate in actual[::7, :6].rows():
        rows = data.filter(size=size, e=e).with_columns(x=pl.lit(x), g=pl.lit(g))
        assert estimate == approx(compute_finite_difference(fit, rows, term), rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"vcov": "hc3"}, {"cluster": "firm", "vcov": "cr2"}])
def test_errors_are_those_of_the_same_combination(data, options):
    fit = pb.regress("y ~ x * d + I(x^2)", data, **options)
    expected = fit.estimate(f"x + {2 * data['x'].mean()} * `I(x^2)` + {data['d'].mean()} * `x:d`").tidy()
    columns = ["estimate", "std_error", "p_value", "conf_low"]
    assert fit.slopes().tidy()[0, columns].row(0) == approx(expected[columns].row(0))


@pytest.mark.parametrize("estimator", [pb.regress, pb.between, pb.random_effects])
def test_without_curves_or_interactions_they_are_the_coefficients(data, estimator):
    fit = estimator("y ~ x + d + g + I(z > 0)", data, **({} if estimator is pb.regress else {"group": "id"}))
    assert_frame_equal(fit.slopes().tidy(), fit.tidy()[1:])
    assert fit.slopes(by="e").tidy()["estimate"].to_list() == approx(np.repeat(np.asarray(fit.coef)[1:], 2))


def test_a_between_fit_averages_over_groups(data):
    uneven = data.filter(pl.col("w") > 1)
    fit = pb.between("y ~ x + I(x^2)", uneven, group="id")
    mean = uneven.group_by("id").agg(pl.col("x").mean())["x"].mean()
    assert fit.slopes().tidy()["estimate"][0] == approx(fit.coef["x"] + 2 * mean * fit.coef["I(x^2)"])


def test_scans_and_counts_agree_with_repeated_rows(data, repeated, scanned):
    formula = "y ~ x * g + poly(z, 2):d"
    actual = pb.regress(formula, scanned(data), counts="c").slopes(by="size")
    assert_frame_equal(actual.tidy(), pb.regress(formula, repeated).slopes(by="size").tidy())


def test_indexed_dummies_give_the_same_slopes(data, monkeypatch):
    expected = pb.regress("y ~ x * factor(firm)", data).slopes().tidy()
    monkeypatch.setattr("paribus.design.matrix.design._SPARSE_VALUES", 0)
    assert_frame_equal(pb.regress("y ~ x * factor(firm)", data).slopes().tidy(), expected)


@given(st.floats(-1e3, 1e3), st.floats(1e-3, 1e3))
def test_a_slope_follows_the_units_and_ignores_the_origin(data, shift, factor):
    moved = data.with_columns(x=(pl.col("x") + shift) * factor)
    before, after = (pb.regress("y ~ x * d + I(x^2)", frame).slopes().tidy() for frame in (data, moved))
    assert after["estimate"].to_list() == approx(before["estimate"].to_numpy() / [factor, 1], rel=1e-6)


def test_what_is_not_identified_is_nan_with_a_note(data):
    for formula, non_estimable in (
        ("y ~ treated * x | id", ["treated"]),
        ("y ~ x + treated:post | id + t", ["treated", "post"]),
    ):
        actual = pb.regress(formula, data).slopes()
        assert actual.tidy().filter(pl.col("estimate").is_nan())["term"].to_list() == non_estimable and actual.notes
    gap = data.filter((pl.col("g") != "west") | (pl.col("d") == 0))
    actual = pb.regress("y ~ g * d", gap).slopes(by="g").tidy().filter(term="d")
    assert actual["estimate"].is_nan().to_list() == [False, False, True]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"at": {"xx": 1}}, "do not use"),
        ({"at": {"g": "wets"}}, "west"),
        ({"at": {"x": "one"}}, "finite number"),
        ({"at": {"x": float("nan")}}, "finite number"),
        ({"at": {"x": []}}, "no value"),
        ({"at": [1]}, "dict"),
        ({"at": {"x": range(400), "z": range(400)}}, "too many"),
        ({"by": "nothing"}, "nothing"),
    ],
)
def test_invalid_arguments_are_refused(data, options, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.regress("y ~ x * g + z", data).slopes(**options)


def test_dummies_that_span_the_intercept_have_no_slope():
    wages = pb.example("wages").with_columns(male=1 - pl.col("female"))
    fit = pb.regress("wage ~ 0 + female + male + educ", wages)
    actual = dict(fit.slopes().tidy().select("term", "estimate").rows())
    assert np.isnan([actual["female"], actual["male"]]).all()
    assert actual["educ"] == pytest.approx(fit.coef["educ"])
    assert fit.explain().tidy()["estimate"][1] == pytest.approx(fit.coef["male"] - fit.coef["female"])


def test_there_is_no_slope_where_the_model_has_no_value():
    fit = pb.regress("wage ~ log(exper)", pb.example("wages"))
    assert np.isnan(fit.slopes(at={"exper": -1}).tidy()["estimate"][0])


def test_the_printed_table_shows_the_slopes_and_notes(data):
    fit = pb.regress("y ~ x + d", data)
    text = " ".join(str(fit.slopes()).split())
    [printed_slope] = [line.split()[1] for line in str(fit.slopes()).splitlines() if line.split()[:1] == ["x"]]
    assert float(printed_slope) == approx(fit.coef["x"], rel=1e-3)
    assert text.count("difference between 1 and 0") == 1
