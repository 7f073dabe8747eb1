import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_panel
from scipy import stats

import paribus as pb

METHODS = {
    "pairs": lambda fit: fit.bootstrap(150, seed=1),
    "wild": lambda fit: fit.bootstrap(150, method="wild", seed=1),
    "residual": lambda fit: fit.bootstrap(150, method="residual", seed=1),
    "permutation": lambda fit: fit.permutation_test("x", draws=150, seed=1),
    "wild test": lambda fit: fit.wild_bootstrap("x = 2", draws=150, seed=1),
}


@pytest.mark.parametrize("call", METHODS)
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z | id + t"])
def test_draws_do_not_depend_on_the_thread_count(monkeypatch, call, formula):
    fit = pb.regress(formula, make_panel(units=400))
    draws = []
    for threads in ("1", "3"):
        monkeypatch.setenv("PARIBUS_THREADS", threads)
        draws.append(METHODS[call](fit).draws)
    assert_array_equal(*draws)


@pytest.mark.parametrize(
    ("call", "formula", "cluster", "loads"),
    [
        *((call, "y ~ x + z | t", None, True) for call in METHODS),
        *((call, "y ~ x + z | id", "id", False) for call in ("pairs", "wild", "wild test")),
        *((call, "y ~ x | firm + g[t]", "firm", False) for call in ("pairs", "wild", "wild test")),
    ],
)
def test_a_scan_gives_the_same_draws(tmp_path, monkeypatch, call, formula, cluster, loads):
    monkeypatch.setattr("paribus.data.sources.source.READ_ONCE_BYTES", 0)
    data = make_panel()
    data[:40].write_parquet(tmp_path / "a.parquet")
    data[40:].write_parquet(tmp_path / "b.parquet")
    scanned = pb.regress(formula, pl.scan_parquet(tmp_path / "*.parquet"), cluster=cluster)
    result = METHODS[call](scanned)
    assert_allclose(
        result.draws, METHODS[call](pb.regress(formula, data, cluster=cluster)).draws, rtol=1e-7, atol=1e-10
    )
    assert not scanned.solution.sample.in_memory
    assert any("loaded" in note for note in result.notes) == loads


@pytest.mark.parametrize("call", METHODS)
def test_a_between_fit_resamples_its_groups(call):
    data = make_panel(keep=0.8)
    means = data.group_by("id", maintain_order=True).agg(pl.col("x", "y").mean())
    expected = METHODS[call](pb.regress("y ~ x", means)).draws
    assert_allclose(METHODS[call](pb.between("y ~ x", data, group="id")).draws, expected, rtol=1e-7)


def test_small_fits_do_not_load_numba_or_plotly():
    script = """
import sys, paribus as pb
fit = pb.regress("Murder ~ Assault | I(UrbanPop > 60) + I(Rape > 20)", pb.example("usarrests"))
for method in ("pairs", "wild", "residual"):
    str(fit.bootstrap(method=method))
str(fit.permutation_test()), str(fit.wild_bootstrap("Assault"))
print(sorted({"numba", "plotly"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("call", METHODS)
def test_unsupported_fits_are_refused(call):
    data = make_panel()
    fits = {
        "random effects|split them": pb.random_effects("y ~ x", data, group="id", cluster="t"),
        "NeweyWest": pb.regress("y ~ x", data, vcov=pb.NeweyWest(time="t", unit="id", lags=1)),
        "DriscollKraay": pb.regress("y ~ x", data, vcov=pb.DriscollKraay(time="t", lags=1)),
        "Conley": pb.regress("y ~ x", data, vcov=pb.Conley(lat="z", lon="w", km=50)),
        "id and t": pb.regress("y ~ x", data, cluster=["id", "t"]),
        "exactly": pb.regress("I(2 * x) ~ x", data),
        "only absorbed": pb.regress("y ~ 1 | id", data),
        **({} if call == "pairs" else {"2SLS": pb.regress("y ~ 1 | x ~ z", data)}),
    }
    for reason, fit in fits.items():
        with pytest.raises(pb.EstimationError, match=reason):
            METHODS[call](fit)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.bootstrap(1), "draws=1"),
        (lambda fit: fit.bootstrap(10**12), "integer from 2"),
        (lambda fit: fit.permutation_test(draws=99.5), "draws=99.5"),
        (lambda fit: fit.bootstrap(seed=-1), "seed=-1"),
        (lambda fit: fit.bootstrap(method="xy"), "no bootstrap method"),
        (lambda fit: fit.bootstrap(cluster="frim"), "firm"),
        (lambda fit: fit.bootstrap(method="residual"), "identically distributed"),
        (lambda fit: fit.bootstrap().tidy(95), "level=95"),
        (lambda fit: fit.bootstrap().tidy(interval="basic"), "no interval"),
        (lambda fit: fit.bootstrap(method="wild").tidy(interval="bca"), "method='pairs'"),
        (lambda fit: fit.bootstrap().test("x = 1", "x = 2"), "contradict"),
        (lambda fit: fit.bootstrap(2).test("x", "g"), "singular"),
        (lambda fit: fit.bootstrap().plot("X "), "Did you mean 'x'"),
        (lambda fit: fit.permutation_test(), "wild_bootstrap"),
        (lambda fit: fit.permutation_test(within="t"), "wild_bootstrap"),
        (lambda fit: fit.permutation_test(within="w"), "alone"),
        (lambda fit: fit.permutation_test(within="id").plot("t"), "no statistic"),
        (lambda fit: fit.wild_bootstrap("g"), "one restriction"),
        (lambda fit: fit.wild_bootstrap("x", weights="w"), "no wild weights"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(pb.ParibusError, match=message):
        call(pb.regress("y ~ x + g", make_panel(), cluster="id"))


def test_the_confidence_region_is_the_acceptance_region_of_the_joint_test():
    result = pb.regress("y ~ x + z", make_panel()).bootstrap(200, seed=1)
    points, region, _, null = result.plot("z", "x", level=0.9).data
    assert_allclose(np.column_stack([points.x, points.y]), result.draws["z", "x"])
    assert (null.x[0], null.y[0]) == (0, 0)
    for z, x in zip(region.x[::67], region.y[::67]):
        assert result.test(f"z = {z}", f"x = {x}").p_value == pytest.approx(0.1)


def test_histograms_count_every_draw_and_mark_the_observed_value():
    fit = pb.regress("y ~ `<b>x`", make_panel().rename({"x": "<b>x"}))
    figure = fit.bootstrap(200, seed=1).plot()
    assert figure.data[0].y.sum() == 200 and figure.data[1].x[0] == fit.coef["<b>x"]
    assert "<b>" not in figure.layout.xaxis.title.text + figure.layout.title.text
    null = fit.permutation_test(draws=2000, seed=1)
    bars, marker = null.plot("adj_r2").data
    assert bars.y.sum() == 2000 and marker.x[0] == fit.adj_r2
    assert stats.kstest(null.draws["f"], stats.f(1, fit.df_resid).cdf).pvalue > 0.001
