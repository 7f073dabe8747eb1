"""Splines and intervals in formulas: `ns`, `bs` and `cut`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from reference import assert_identical_report, assert_same_fit, make_panel

import paribus as pb
from paribus.data.sources import source
from paribus.numerics import order_statistics

DATA = make_panel(units=40)
GRID = np.array([-20, -1, 0, 0.3, 2, 25.0])


def build_truncated_powers(x, knots, degree):
    return np.column_stack([*(x**d for d in range(degree + 1)), *(np.maximum(x - k, 0) ** degree for k in knots)])


def build_natural_powers(x, knots):
    """The natural cubic spline basis from truncated powers. `knots` includes the boundary."""
    *cubics, last = (
        (np.maximum(x - k, 0) ** 3 - np.maximum(x - knots[-1], 0) ** 3) / (knots[-1] - k) for k in knots[:-1]
    )
    return np.column_stack([np.ones_like(x), x, *(cubic - last for cubic in cubics)])


def assert_same_curve(term, build_basis, data=DATA):
    coef = np.linalg.lstsq(build_basis(data["x"].to_numpy()), data["y"].to_numpy())[0]
    fit = pb.regress(f"y ~ {term}", data)
    assert len(fit.terms) == len(coef)
    assert_allclose(fit.predict({"x": GRID})["fitted"], build_basis(GRID) @ coef, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("df", [1, 2, 5])
@pytest.mark.parametrize("units", [40, 6_000])
def test_natural_spline_equals_truncated_powers(df, units):
    data = make_panel(units=units)
    knots = np.quantile(data["x"], np.linspace(0, 1, df + 1))
    assert_same_curve(f"ns(x, {df})", lambda x: build_natural_powers(x, knots), data)


@pytest.mark.parametrize("df, degree", [(3, 3), (6, 3), (4, 1), (4, 2)])
@pytest.mark.parametrize("units", [40, 6_000])
def test_b_spline_equals_truncated_powers(df, degree, units):
    data = make_panel(units=units)
    knots = np.quantile(data["x"], np.linspace(0, 1, df - degree + 2)[1:-1])
    assert_same_curve(f"bs(x, df={df}, degree={degree})", lambda x: build_truncated_powers(x, knots, degree), data)


def test_listed_knots_and_boundary_knots():
    assert_same_curve("bs(x, knots=[1, -1])", lambda x: build_truncated_powers(x, [-1, 1], 3))
    assert_same_curve("ns(x, knots=0, boundary_knots=[-1, 2])", lambda x: build_natural_powers(x, [-1, 0, 2]))
    median = DATA["x"].filter(DATA["x"].is_between(-1, 2)).median()
    assert_same_curve("ns(x, 2, Boundary.knots=c(-1, 2))", lambda x: build_natural_powers(x, [-1, median, 2]))


def test_knot_on_the_boundary_moves_inside():
    data = DATA.with_columns(pl.col("x").clip(0))
    low, tied, middle, upper, high = np.quantile(data["x"], np.linspace(0, 1, 5))
    assert tied == low
    assert_same_curve("ns(x, 4)", lambda x: build_natural_powers(x, [low, middle / 8, middle, upper, high]), data)


def test_b_spline_coefficients_equal_patsy():
    from patsy import dmatrix

    expected = np.linalg.lstsq(dmatrix("bs(x, df=6)", {"x": DATA["x"].to_numpy()}), DATA["y"].to_numpy())[0]
    assert_allclose(np.asarray(pb.regress("y ~ bs(x, 6)", DATA).coef), expected, rtol=1e-8)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.floats(-1e60, 1e60), st.integers(1, 5)), min_size=1, max_size=150), st.integers(0, 150))
def test_quantiles_by_passes_equal_numpy(rows, split):
    values, counts = np.array(rows).T
    probabilities = np.linspace(0, 1, 4)

    def count_selected(selection):
        first, second = (
            order_statistics.build_histogram(values[part], counts[part], selection)
            for part in (slice(split), slice(split, None))
        )
        return first + second

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(order_statistics, "MAX_BINS", 32)
        actual = order_statistics.compute_quantiles(count_selected(None), probabilities, count_selected)
    assert_allclose(actual, np.quantile(values.repeat(counts.astype(int)), probabilities), rtol=1e-9, atol=1e-300)


def test_counts_equal_repeated_rows():
    repeated = DATA[np.repeat(np.arange(len(DATA)), DATA["c"])]
    assert_same_fit(pb.regress("y ~ ns(x, 4) | t", DATA, counts="c"), pb.regress("y ~ ns(x, 4) | t", repeated))


def test_streams_equal_memory(tmp_path, monkeypatch):
    import dask.dataframe as dd

    formula = "y ~ ns(x, 4) + bs(z, 5) + cut(w, [0.5, 1, 2, Inf]) | t"
    expected = pb.regress(formula, DATA)
    monkeypatch.setattr(source, "READ_ONCE_BYTES", 0)
    monkeypatch.setattr(order_statistics, "MAX_BINS", 32)
    for index, part in enumerate(DATA.iter_slices(100)):
        part.write_parquet(tmp_path / f"{index}.parquet")
    for stream in str(tmp_path / "*.parquet"), dd.from_pandas(DATA.to_pandas(), 3):
        assert_identical_report(pb.regress(formula, stream), expected)


@pytest.mark.parametrize("terms", ["ns(x, 4) * g", "bs(exp(x / 3), 5) + z", "bs(x, knots=[0, 1], degree=1)"])
def test_slopes_equal_finite_differences(terms):
    fit = pb.regress(f"y ~ {terms}", DATA)

    def differentiate_predictions(x):
        upper, lower = (fit.predict(DATA.with_columns(x=x + step))["fitted"].mean() for step in (1e-6, -1e-6))
        return (upper - lower) / 2e-6

    assert fit.slopes(variables="x").tidy()["estimate"][0] == approx(differentiate_predictions(pl.col("x")), rel=1e-5)
    expected = [differentiate_predictions(pl.lit(x)) for x in GRID[:-1]]
    assert_allclose(fit.slopes(variables="x", at={"x": GRID[:-1]}).tidy()["estimate"], expected, rtol=1e-5)


def test_glm_and_instruments_equal_precomputed_columns():
    data = DATA.with_columns(iv=pl.col("x") + pl.col("z").sin())
    for name in "x", "iv":
        basis = build_natural_powers(data[name].to_numpy(), np.quantile(data[name], [0, 0.5, 1]))
        data = data.with_columns(pl.Series(f"{name}_cubic", basis[:, 2]))
    actual, expected = (pb.glm(f"c ~ {terms} | t", data, "poisson") for terms in ("ns(x, 2)", "x + x_cubic"))
    assert_allclose(actual.fitted, expected.fitted, rtol=1e-7)
    actual, expected = (
        pb.regress(f"y ~ w | {part}", data) for part in ("ns(x, 2) ~ ns(iv, 2)", "x + x_cubic ~ iv + iv_cubic")
    )
    assert_allclose(actual.fitted, expected.fitted, rtol=1e-7)


def test_explanation_tests_the_whole_interaction_and_finds_the_maximum():
    data = DATA.with_columns(y=pl.col("z") / 100 - (pl.col("x") - 1) ** 2)
    sentences = pb.regress("y ~ bs(x, 4)", data).explain().tidy()
    assert sentences.filter(pl.col("sentence").str.contains("local maximum"))["estimate"][0] == approx(1, abs=0.02)
    small, large = (pb.regress(f"y ~ ns(x, 5) {operator} g", DATA) for operator in "+*")
    statistic = (small.rss - large.rss) / 10 / (large.rss / large.df_resid)
    assert large.test("ns(x, 5):g").statistic == approx(statistic)
    assert any(f"on 10 and {large.df_resid} df" in text for text in large.explain().tidy()["sentence"])


@pytest.mark.parametrize("right", [True, False])
@pytest.mark.parametrize("template", ["y ~ x * {}", "y ~ x | {}"])
def test_cut_equals_pandas(right, template):
    data = DATA.to_pandas().assign(band=lambda frame: pd.cut(frame["id"], [2, 9, 10, 30], right=right))
    term = f"cut(id, c(2, 9, 10, 30), right={right})"
    actual, expected = (pb.regress(template.format(key), data, cluster=f"{key}:t") for key in (term, "band"))
    assert_same_fit(actual, expected)
    assert (actual.dropped, actual.missing) == ({"outside breaks": data["band"].isna().sum()}, {})


@pytest.mark.parametrize(
    "arguments, levels",
    [
        ("[-Inf, 2.5, 10, np.inf]", ["(-Inf,2.5]", "(2.5,10]", "(10,Inf]"]),
        ("[0, 9, 39], include.lowest=TRUE", ["[0,9]", "(9,39]"]),
        ("breaks=[0, 9, 39], right=False, include_lowest=True", ["[0,9)", "[9,39]"]),
        ("[-1, 9, 39], labels=['young', 'old']", ["young", "old"]),
    ],
)
def test_cut_levels_are_in_interval_order(arguments, levels):
    fit = pb.regress(f"y ~ 0 + cut(id, {arguments})", DATA)
    assert list(fit.terms) == [f"id[{level}]" for level in levels] and fit.n == len(DATA)


def test_cut_after_the_fit():
    fit = pb.regress("y ~ cut(t, [-1, 1, 3, 5])", DATA)
    means = DATA.group_by(pl.col("t") // 2).agg(pl.col("y").mean()).sort("t")["y"]
    assert_allclose(fit.margins("t").tidy()["estimate"], means)
    assert_allclose(fit.margins(at={"t": [1, 2.5, 4]}).tidy()["estimate"], means)
    assert fit.test("t").p_value == approx(fit.f.p_value)
    assert fit.estimate("t[(3,5]] - t[(1,3]]").estimate == approx(means[2] - means[1])
    assert any("t above 1 and at most 3" in text for text in fit.explain().tidy()["sentence"])
    with pytest.raises(pb.DataError, match="no interval"):
        fit.margins(at={"t": 6})


def test_new_value_outside_the_breaks_is_an_unknown_level():
    fit, new = pb.regress("y ~ cut(t, [-1, 1, 5])", DATA), {"t": [1, None, 6]}
    with pytest.raises(pb.DataError, match="6 is outside the breaks"):
        fit.predict(new)
    assert fit.predict(new, unknown="null")["fitted"].is_null().to_list() == [False, True, True]


def test_cut_beside_its_variable_follows_it():
    fit = pb.regress("y ~ x + cut(x, [-Inf, 0, Inf])", DATA)
    assert_allclose(fit.margins(at={"x": [-1, 1]}).tidy()["estimate"], fit.predict({"x": [-1, 1]})["fitted"])


def test_knots_are_learned_within_each_interval():
    fits = pb.regress_many("y ~ ns(x, 3)", DATA, by="cut(t, [0, 2, 5])")
    for fit, condition in zip(fits, ["0 < t <= 2", "t > 2"], strict=True):
        assert_same_fit(fit, pb.regress("y ~ ns(x, 3)", DATA, where=condition))


@pytest.mark.parametrize(
    "formula, message",
    [
        ("y ~ ns(c, 3)", "at least 4 distinct values"),
        ("y ~ ns(x * (x > 2), 3)", "every knot"),
        ("y ~ ns(x, knots=[0, 99])", "not inside the range"),
        ("y ~ ns(x, knots=3, boundary_knots=[0, 1])", "not between"),
        ("y ~ ns(x, 3, boundary_knots=[90, 99])", "no observation"),
        ("y ~ ns(x, 3, boundary_knots=[1, 1])", "two different"),
        ("y ~ ns(x, 5, knots=[0])", "gives 2 columns"),
        ("y ~ ns(x, 1e9)", "from 1 to 200"),
        ("y ~ ns(x, [0, 1])", "knots="),
        ("y ~ bs(x, 2)", "lower degree="),
        ("y ~ ns(g, 2)", "must be numbers"),
        ("y ~ z | ns(x, 2)", "cannot be absorbed"),
        ("y ~ log(bs(x, 4))", "whole term"),
        ("cut(y, [0, 1]) ~ x", "single numeric"),
        ("y ~ cut(x, 4)", "not a number of intervals"),
        ("y ~ cut(x, [0, 2, 1])", "1 follows 2"),
        ("y ~ cut(x, [0, 1, 1])", "must increase"),
        ("y ~ cut(x, ['a', 'b'])", "takes numbers"),
        ("y ~ cut(x, [0, 1, 2], labels=['a', 'a'])", "distinct label"),
        ("y ~ cut(g, [0, 1])", "must be numbers"),
        ("y ~ cut(scale(x), [0, 1, 2])", "sample statistics"),
    ],
)
def test_invalid_input_names_its_cause(formula, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.regress(formula, DATA)


def test_models_with_and_without_an_intercept_equal_separate_fits():
    formulas = ["y ~ bs(x, 9)", "y ~ 0 + bs(x, 9)", "z ~ bs(x, 9) | t"]
    for fit, formula in zip(pb.regress_many(formulas, DATA), formulas, strict=True):
        assert_same_fit(fit, pb.regress(formula, DATA))


def test_margins_set_the_variable_of_absorbed_intervals():
    absorbed = pb.regress("y ~ z | cut(x, [-Inf, 0, 1, Inf])", DATA)
    dummies = pb.regress("y ~ z + cut(x, [-Inf, 0, 1, Inf])", DATA)
    for arguments, options in ((), {"at": {"x": [-3, 0.5]}}), (("x",), {}):
        actual, expected = (fit.margins(*arguments, **options).tidy() for fit in (absorbed, dummies))
        assert actual["x"].to_list() == expected["x"].to_list()
        assert_allclose(actual["estimate", "std_error"], expected["estimate", "std_error"])
