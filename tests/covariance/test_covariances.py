"""Each covariance against its sandwich, written out over all pairs of rows."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import assert_same_fit, fit_dense, make_dummies, make_panel
from scipy import stats

import paribus as pb

DATA = make_panel(units=48).with_columns(state=pl.col("id") // 3, cell=pl.col("id") * 2 + pl.col("t") % 2)
N = len(DATA)


def fit_with_dummies(effects, weights=None):
    nuisance = np.hstack([np.ones((N, 1)), *(make_dummies(DATA, name) for name in effects)])
    formula = "y ~ x + z" + " | " * bool(effects) + " + ".join(effects)
    return formula, fit_dense(DATA["y"], DATA.select("x", "z").to_numpy(), nuisance, DATA[weights] if weights else None)


def build_shared_cluster_mask(data, clusters):
    """Return the mask (n, n) of the pairs of rows that share any cluster."""
    return np.maximum.reduce([(dummies := make_dummies(data, *name.split(":"))) @ dummies.T for name in clusters])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("effects", [[], ["id"], ["id", "firm", "t"]])
def test_unclustered(effects, weights):
    formula, reference = fit_with_dummies(effects, weights)
    hc0 = reference.sandwich(np.eye(N))
    expected = {"iid": reference.iid(), "hc0": hc0, "hc1": hc0 * N / reference.df}
    for vcov, matrix in (expected | {None: expected["hc1" if weights else "iid"]}).items():
        fit = pb.regress(formula, DATA, weights=weights, vcov=vcov)
        assert_allclose(fit.vcov[-2:, -2:], matrix, rtol=1e-8)
        assert fit.f.df_resid == reference.df


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "effects, clusters, nested",
    [
        ([], ["id"], []),
        ([], ["firm:t"], []),
        (["id"], ["firm"], []),
        (["id"], ["cell"], []),
        (["id", "t"], ["state"], ["id"]),
        (["id", "state", "firm"], ["state"], ["id", "state"]),
        ([], ["id", "firm"], []),
        (["id"], ["id", "state"], ["id"]),
        (["id", "firm", "t"], ["id", "firm"], ["id", "firm"]),
        ([], ["id", "firm", "t"], []),
    ],
)
def test_clustered(effects, clusters, nested, weights):
    formula, reference = fit_with_dummies(effects, weights)
    fit = pb.regress(formula, DATA, weights=weights, cluster=clusters)

    g = min(make_dummies(DATA, *name.split(":")).shape[1] for name in clusters)
    k = reference.rank - (
        np.linalg.matrix_rank(np.hstack([make_dummies(DATA, name) for name in nested])) - 1 if nested else 0
    )
    vcov = reference.sandwich(build_shared_cluster_mask(DATA, clusters)) * g / (g - 1) * (N - 1) / (N - k)
    assert_allclose(fit.vcov[-2:, -2:], vcov, rtol=1e-8)
    assert_allclose(fit.p["z"], 2 * stats.t.sf(abs(reference.coef[1]) / vcov[1, 1] ** 0.5, g - 1), rtol=1e-6)
    assert_allclose(
        [fit.f.statistic, fit.f.df_resid], [reference.coef @ np.linalg.solve(vcov, reference.coef) / 2, g - 1]
    )
    assert (f"only {g} clusters" in " ".join(fit.notes)) == (g < 30)


def test_a_multiway_covariance_is_kept_as_computed_whatever_the_units():
    data = make_panel().with_columns(one=1.0, half=pl.col("id") % 3)
    reference = fit_dense(data["y"], data.select("one", "x", "z", "w").to_numpy())
    expected = reference.sandwich(build_shared_cluster_mask(data, ["half", "g"])) * 3 / 2 * 89 / 86
    assert np.linalg.eigvalsh(expected)[0] < 0
    for scale in 1, 1e6:
        fit = pb.regress("y ~ x + z + w", data.with_columns(pl.col("x") * scale), cluster=["half", "g"])
        units = np.array([1, scale, 1, 1])
        assert_allclose(fit.vcov * np.outer(units, units), expected, rtol=1e-8)


@pytest.mark.parametrize("effects", ["", "| firm", "| firm + t", "| id + firm + t", "| firm[t] + id"])
@pytest.mark.parametrize("options", [{"vcov": "hc1"}, {"cluster": "id"}])
@pytest.mark.parametrize("row", [0, 7, 100])
def test_a_level_with_one_row_has_no_robust_error(effects, options, row):
    fit = pb.regress(f"y ~ x + solo {effects}", DATA.with_columns(solo=pl.int_range(N) == row), **options)
    assert [term for term in fit.terms if np.isnan(fit.se[term])] == ["solo"]
    assert np.isnan(fit.p["solo"]) and np.isfinite(fit.vcov).all()
    assert any("solo" in note and "level or cell with one" in note for note in fit.notes)


def test_a_variance_of_zero_is_not_an_error_of_zero():
    fit = pb.regress("y ~ g", DATA, cluster="g")
    assert np.isnan(np.asarray(fit.t)).all() and "on one cluster" in " ".join(fit.notes)


def test_too_many_slopes_for_the_clusters_leave_no_f():
    fit = pb.regress("y ~ x + z + w", DATA, cluster="g")
    assert np.isnan(fit.f.statistic) and "no overall F" in " ".join(fit.notes)


@pytest.mark.parametrize("options", [{"vcov": "hc0"}, {"cluster": "state"}, {"cluster": ["id", "firm"]}])
def test_with_vcov_equals_fitting_again(options):
    fit = pb.regress("y ~ x + g | id", DATA, where="t > 0")
    assert_same_fit(fit.with_vcov(**options), pb.regress("y ~ x + g | id", DATA, where="t > 0", **options))


def test_with_vcov_never_changes_the_sample():
    fit = pb.regress("y ~ x", DATA.with_columns(pl.when(pl.col("t") > 0).then("id")))
    with pytest.raises(pb.DataError, match="missing"):
        fit.with_vcov(cluster="id")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"vcov": "hc1", "cluster": "id"}, "would ignore"),
        ({"vcov": "cr1"}, "needs clusters"),
        ({"vcov": "robust"}, "'hc1'"),
        ({"cluster": "t", "where": "t == 1"}, "share one value"),
    ],
)
def test_an_impossible_covariance_is_refused(options, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.regress("y ~ x", DATA, **options)
