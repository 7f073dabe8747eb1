"""Effective-cluster df and the one-cluster rule, against dense algebra on dummies."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import paribus as pb


def build_panel(treated_count, cluster_count=24, period_count=6):
    rng = np.random.default_rng(0)
    state, year = np.divmod(np.arange(cluster_count * period_count), period_count)
    row_count = len(state)
    columns = {name: rng.normal(size=row_count) for name in ("x", "y", *(f"v{i}" for i in range(18)))}
    treated = 1.0 * ((state < treated_count) & (year > 2))
    columns |= {"w": rng.integers(1, 4, row_count), "z": treated * rng.uniform(1, 2, row_count)}
    return pl.DataFrame(columns | {"state": state, "year": year, "treated": treated})


def compute_expected_df(data, column, controls, weights):
    sqrt_weights = np.sqrt(weights)
    design = np.column_stack([np.ones(len(data)), *controls]) * sqrt_weights[:, None]
    residual = column * sqrt_weights - design @ np.linalg.lstsq(design, column * sqrt_weights)[0]
    shares = np.bincount(data["state"], residual**2) / (residual @ residual)
    assert shares @ shares > 0.1
    return max(1 / (shares @ shares) - 1, 1)


@pytest.mark.parametrize("weighting", [{}, {"weights": "w"}, {"counts": "w"}])
@pytest.mark.parametrize("effects", ["| state + year", "+ factor(state) + factor(year)"])
@pytest.mark.parametrize(("cluster_count", "control_count"), [(24, 1), (24, 18), (150, 1)])
def test_default_df_is_the_effective_cluster_count_less_one(weighting, effects, cluster_count, control_count):
    data, names = build_panel(3, cluster_count), [f"v{i}" for i in range(control_count)]
    fit = pb.regress(f"y ~ treated + {' + '.join(names)} {effects}", data, cluster="state", **weighting)
    controls = [part.to_numpy() for part in (data[names], data["state"].to_dummies(), data["year"].to_dummies())]
    weights = data["w"].to_numpy() if weighting else np.ones(len(data))
    expected = compute_expected_df(data, data["treated"].to_numpy(), controls, weights)
    statistic = abs(fit.t["treated"])
    assert_allclose(fit.p["treated"], 2 * stats.t.sf(statistic, expected))
    assert_allclose(fit.test("treated = 0", "v0 = 0").df_resid, expected)
    assert_allclose(fit.with_vcov("cr1").p["treated"], 2 * stats.t.sf(statistic, cluster_count - 1))
    assert "effective clusters for" in " ".join(fit.notes)


def test_two_stage_df_uses_the_projected_regressor():
    data = build_panel(3)
    fit = pb.regress("y ~ x | treated ~ z", data, cluster="state")
    expected = compute_expected_df(data, data["z"].to_numpy(), [data["x"].to_numpy()], np.ones(len(data)))
    assert_allclose(fit.test("treated = 0").df_resid, expected)


@pytest.mark.parametrize("options", [{}, {"vcov": "cr2"}, {"vcov": "cr3"}, {"cluster": ["state", "year"]}])
@pytest.mark.parametrize("effects", ["", "| state", "| year", "| state + year", "+ factor(state) + factor(year)"])
def test_one_treated_cluster_has_no_standard_error(options, effects):
    fit = pb.regress(f"y ~ treated + x {effects}", build_panel(1), **{"cluster": "state"} | options)
    assert np.isnan(fit.se["treated"]) and np.isfinite(fit.se["x"])
    assert any("treated" in note and "state = 0" in note for note in fit.notes)
    with pytest.raises(pb.EstimationError, match="one cluster"):
        fit.test("treated = 0", "x = 0")


@pytest.mark.parametrize("treated_count", [1, 3])
def test_scan_gives_the_p_values_of_the_frame(tmp_path, treated_count):
    data, path = build_panel(treated_count), tmp_path / "panel.parquet"
    data.write_parquet(path)
    actual, expected = (
        pb.regress("y ~ treated + x | state + year", source, cluster="state") for source in (pb.scan(path), data)
    )
    assert_allclose(np.asarray(actual.p), np.asarray(expected.p))


def test_negative_multiway_variance_is_replaced_by_the_largest_one_way_variance():
    data = build_panel(0, 4, 12)
    fit = pb.regress("y ~ " + " + ".join(f"v{i}" for i in range(18)), data, cluster=["state", "year"])
    variances = fit.vcov.diagonal()
    assert (variances < 0).any() and "is negative" in " ".join(fit.notes)
    one_way = np.maximum(*(fit.with_vcov(cluster=name).vcov.diagonal() for name in ("state", "year")))
    assert_allclose(np.asarray(fit.se) ** 2, np.where(variances < 0, one_way, variances))


def test_each_printed_test_warns_of_few_clusters_once():
    data = build_panel(6, cluster_count=12)
    ols = pb.regress("y ~ x + v0 | state", data, cluster="state")
    iv = pb.regress("y ~ 1 | x ~ v0 + v1", data, cluster="state")
    ols_results = [ols, ols.f, ols.test("x", "v0"), ols.estimate("x - v0"), pb.anova(ols)]
    iv_results = [iv, iv.anderson_rubin(), iv.wu_hausman(), iv.test("x")]
    for result in ols_results + iv_results:
        assert str(result).count("only 12 clusters of state") == 1
    assert not any("cr2" in str(result) for result in iv_results)
    assert pb.regress("y ~ x", build_panel(6, cluster_count=40), cluster="state").f.notes == ()


def test_error_comparison_recommends_no_method_that_refuses_the_term():
    fit = pb.regress("y ~ treated + x | state + year", build_panel(1), cluster="state")
    assert "wild_bootstrap" in str(fit.compare_errors("x"))
    assert "wild_bootstrap" not in str(fit.compare_errors("treated"))
