"""Plotted values are checked against predictions and auxiliary regressions."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import ndtri

import paribus as pb
from paribus.data.sources import source
from paribus.reporting.plots.sampling import MAX_POINTS, bin_values


def make_data(n=300, seed=0):
    rng = np.random.default_rng(seed)
    firm, g = rng.integers(12, size=n), rng.integers(3, size=n)
    z, instrument = rng.normal(size=(2, n))
    x = z + instrument + firm / 4 + rng.normal(size=n)
    y = 2 * x - z + g * x + np.sin(firm) + rng.normal(size=n)
    columns = {"y": y, "x": x, "z": z, "instrument": instrument, "firm": firm, "g": np.array(["a", "b", "c"])[g]}
    return pl.DataFrame({**columns, "w": rng.uniform(0.5, 2, n), "c": rng.integers(1, 4, n), "d": g % 2})


def get_lines(figure):
    return [trace for trace in figure.data if trace.mode == "lines" and trace.fill is None]


def get_note(figure):
    return figure.layout.title.subtitle.text.replace("<br>", " ")


@pytest.mark.parametrize(
    "formula, options",
    [
        ("y ~ x + g + z", {}),
        ("y ~ x * g + x:z + I(x^2)", {"weights": "w"}),
        ("y ~ poly(x, 2) + g + I(x * w)", {"counts": "c"}),
        ("y ~ x * g + z | firm", {"cluster": "firm"}),
        ("y ~ g + z | x ~ instrument", {}),
        ("y ~ x + g + z", {"group": "firm"}),
    ],
)
def test_a_line_is_the_average_prediction(formula, options):
    data = make_data()
    fit = (pb.random_effects if "group" in options else pb.regress)(formula, data, **options)
    weights = data[name].to_numpy() if (name := options.get("weights", options.get("counts"))) else None
    lines = get_lines(pb.plot.lines(fit, x="x", by="g"))
    assert [line.name for line in lines] == ["a", "b", "c"]
    for line in lines:
        for i in (0, 11, -1):
            fitted = fit.predict(data.with_columns(x=pl.lit(line.x[i]), g=pl.lit(line.name)))["fitted"]
            assert_allclose(line.y[i], np.average(fitted, weights=weights), rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"vcov": "hc3"}, {"cluster": "firm", "vcov": "cr2"}])
def test_a_band_is_the_confidence_interval(options):
    fit = pb.regress("y ~ x * d", make_data(), **options)
    line = get_lines(pb.plot.lines(fit, "x", "d", level=0.9))[1]
    expected = fit.predict({"x": line.x, "d": np.ones(len(line.x))}, "confidence", 0.9)
    assert_allclose(line.customdata, expected.select("low", "high").to_numpy())


def test_absorbing_gives_the_lines_and_bands_of_dummies():
    fits = (pb.regress(formula, make_data()) for formula in ("y ~ x + d | firm", "y ~ x + d + factor(firm)"))
    absorbed, dummies = (get_lines(pb.plot.lines(fit, "x", "d"))[0] for fit in fits)
    assert_allclose(absorbed.customdata, dummies.customdata)


def test_counts_give_the_lines_and_trend_of_repeated_rows():
    data = make_data()
    counted = pb.regress("y ~ x + d + z", data, counts="c")
    repeated = pb.regress("y ~ x + d + z", data[np.repeat(range(len(data)), data["c"])])
    assert_allclose(*(get_lines(pb.plot.lines(fit, "x", "d"))[1].customdata for fit in (counted, repeated)))
    assert_allclose(*(pb.plot.residuals(fit).data[-1].y for fit in (counted, repeated)), atol=1e-9)


def test_the_surface_is_the_prediction():
    fit = pb.regress("y ~ x * log(w)", make_data())
    surface = pb.plot.plane(fit, x="x", y="log(w)").data[0]
    x, w = np.meshgrid(surface.x, surface.y)
    assert_allclose(np.ravel(surface.z), fit.predict({"x": x.ravel(), "w": w.ravel()})["fitted"])


def test_dates_stay_dates():
    data = make_data().with_columns(day=(pl.col("x") * 30 + 19_000).cast(pl.Int32).cast(pl.Date))
    fit = pb.regress("y ~ day", data)
    [line] = get_lines(pb.plot.lines(fit, "day"))
    assert line.x[0] == np.datetime64(data["day"].min())
    assert_allclose(line.y[0], fit.predict(data.sort("day"))["fitted"][0])


@pytest.mark.parametrize("controls", ["z + g", "z | firm"])
def test_added_variables_are_residuals_on_the_other_terms(controls):
    data = make_data()
    points = pb.plot.added_variable(pb.regress(f"y ~ x + {controls}", data, weights="w"), "x").data[0]
    for name in "xy":
        expected = pb.regress(f"{name} ~ {controls}", data, weights="w").augment()["residual"]
        assert_allclose(points[name], expected, atol=1e-9)


@pytest.mark.parametrize("estimator", [pb.between, pb.random_effects])
def test_panel_fits_plot_their_residuals(estimator):
    fit = estimator("y ~ x + z", make_data(), group="firm")
    points = pb.plot.residuals(fit).data[0]
    assert_allclose(np.sort(points.y), fit.augment()["residual"].unique().sort())
    added = pb.plot.added_variable(fit, "x").data[0]
    assert_allclose(added.x @ added.y / (added.x @ added.x), fit.coef["x"])


def test_quantiles_are_the_sorted_residuals_with_their_labels():
    fit = pb.regress("Murder ~ Assault", arrests := pb.example("usarrests"))
    points, residual = pb.plot.qq(fit, label="State").data[0], fit.augment()["residual"]
    assert_allclose(points.y, residual.sort() / fit.root_mse)
    assert points.text[-1] == arrests["State"][residual.arg_max()]


@pytest.mark.parametrize("scanned", [False, True])
def test_many_rows_are_sampled_but_outliers_and_quantiles_use_all(scanned, tmp_path, monkeypatch):
    n = 120_000
    data = make_data(n).with_columns(y=pl.col("y") + 500 * (pl.int_range(n) == 77_777)).sort("x")
    data.write_parquet(tmp_path / "rows.parquet", row_group_size=30_000)
    residual = pb.regress("y ~ x + z", data).augment()["residual"].to_numpy()
    monkeypatch.setattr(source, "READ_ONCE_BYTES", 0 if scanned else 2**29)
    fit = pb.regress("y ~ x + z", tmp_path / "rows.parquet")
    assert fit.solution.sample.in_memory != scanned

    figure = pb.plot.residuals(fit)
    sample, outliers, _ = figure.data
    assert len(sample.x) == MAX_POINTS and "3,000 of 120,000" in get_note(figure)
    fitted = data["y"].to_numpy() - residual
    assert abs(sample.x.mean() - fitted.mean()) < 4 * fitted.std() / MAX_POINTS**0.5
    assert_allclose(np.sort(np.abs(outliers.y)), np.sort(np.abs(residual))[-len(outliers.y) :])
    points = pb.plot.qq(fit).data[0]
    expected = np.interp(points.x, ndtri((np.arange(n) + 0.5) / n), np.sort(residual) / fit.root_mse)
    assert_allclose(points.y, expected, atol=0.02)


@given(st.integers(0, 1000), st.integers(-30, 30), st.integers(1, 199))
def test_bins_keep_their_sums_however_the_rows_are_divided(seed, power, split_index):
    x, y = np.random.default_rng(seed).standard_cauchy((2, 200))
    x = np.sort(x) * 10.0**power
    weights, centers, compute_means = (
        bin_values(x[:split_index], y[:split_index], None) + bin_values(x[split_index:], y[split_index:], None)
    ).compute_means()
    bins = np.split(np.column_stack([x, y]), weights.cumsum().astype(int)[:-1])
    assert_allclose(np.column_stack([centers, compute_means]), [values.mean(axis=0) for values in bins])


def test_coefficients_of_several_fits_line_up_by_term():
    short, long = pb.regress("y ~ x", make_data()), pb.regress("y ~ g + x", make_data(), cluster="firm")
    figure = pb.plot.coefficients({"short": short, "long": long}, terms=["x", "g"])
    assert figure.layout.yaxis.ticktext == ("x", "g[b]", "g[c]")
    assert [np.round(trace.y).tolist() for trace in figure.data] == [[0], [1, 2, 0]]
    assert_allclose(figure.data[1].x + figure.data[1].error_x.array, long.tidy()["conf_high"][1:])


@pytest.mark.parametrize(
    "formula, draw, message",
    [
        ("y ~ x + g", lambda fit: pb.plot.plane(fit, "g", "x"), "needs numbers"),
        ("y ~ x + g", lambda fit: pb.plot.lines(fit, "x", "z"), "not a variable"),
        ("y ~ x + g", lambda fit: pb.plot.lines(fit, "x", level=95), "between 0 and 1"),
        ("y ~ x | firm", lambda fit: pb.plot.lines(fit, "x", "firm"), "absorbed"),
        ("y ~ z + I(x^2) | firm[x]", lambda fit: pb.plot.lines(fit, "x"), "absorbed"),
        ("y ~ x + d | g", lambda fit: pb.plot.lines(fit, "x", "d"), "not estimable"),
        ("y ~ x + d | g", lambda fit: pb.plot.added_variable(fit, "d"), "omitted"),
        ("y ~ z | x ~ instrument", lambda fit: pb.plot.added_variable(fit, "x"), "2SLS"),
        ("y ~ x", lambda fit: pb.plot.plane(fit, "x", "x"), "both name"),
        ("y ~ x", lambda fit: pb.plot.coefficients(fit, "X1"), "not among"),
        ("y ~ x", lambda fit: pb.plot.qq(fit.tidy()), "takes a fit"),
        ("I(2 * x) ~ x", pb.plot.residuals, "exactly"),
    ],
)
def test_errors_state_their_cause(formula, draw, message):
    with pytest.raises(pb.ParibusError, match=message):
        draw(pb.regress(formula, make_data()))


@pytest.mark.parametrize(("term", "column"), [("region", "region"), ("factor(educ)", "educ"), ("female", "female")])
def test_a_factor_is_plotted_at_its_group_means(term, column):
    wages = pb.example("wages")
    figure = pb.plot.lines(pb.regress(f"wage ~ {term}", wages), column, points=False)
    (trace,) = figure.data
    labels = [label.replace("<br>", " ") for label in figure.layout.xaxis.ticktext]
    expected = {str(key): group["wage"].mean() for (key,), group in wages.group_by(column)}
    assert trace.mode == "markers"
    assert dict(zip(labels, trace.y)) == pytest.approx(expected)


def test_every_plot_takes_a_title():
    wages, title = pb.example("wages"), "Wages <1976>"
    fit = pb.regress("wage ~ educ + exper", wages)
    figures = [
        pb.plot.bubble(wages, "educ", "wage", color="exper", title=title),
        pb.plot.lines(fit, "educ", title=title),
        pb.plot.plane(fit, "educ", "exper", title=title),
        pb.plot.added_variable(fit, "educ", title=title),
        *(plot(fit, title=title) for plot in (pb.plot.coefficients, pb.plot.residuals, pb.plot.qq)),
        pb.controls("wage ~ educ", ["exper"], wages).plot(title=title),
        fit.bootstrap(50, seed=0).plot(title=title),
    ]
    assert {figure.layout.title.text for figure in figures} == {"Wages &lt;1976&gt;"}


def test_a_stored_square_varies_with_its_base_column():
    wages = pb.example("wages").with_columns(squared=pl.col("exper").cast(pl.Float64) ** 2)
    fit = pb.regress("wage ~ exper + squared", wages)
    curve = pb.plot.lines(fit, "exper").data[-1]
    assert curve.y == pytest.approx(np.polyval(np.polyfit(wages["exper"], wages["wage"], 2), curve.x))
    assert pb.plot.lines(fit, "squared").data[-1].x.max() == wages["squared"].max()
