import pickle
import shutil

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from pytest import approx
from reference import assert_same_fit

import paribus as pb
from paribus.runtime import limits

pytestmark = pytest.mark.usefixtures("streaming")

MODELS = [
    ("y ~ scale(x) + poly(z, 2) * g + log(w)", {"vcov": "hc1", "counts": "c"}),
    ("y ~ x + z + g | name + firm + t", {"cluster": "firm", "weights": "w", "where": "z > -2 & g != 'west'"}),
    ("y ~ x | id[t] + g:t", {"cluster": ["id", "t"], "counts": "c"}),
    ("y ~ x | id + firm", {"keep_singletons": True, "where": pl.col("w") > 1}),
    ("y ~ z | id | x ~ cost + w", {"cluster": "id"}),
    ("y ~ x + z | id", {"vcov": pb.DriscollKraay(time="t", lags=1)}),
    ("y ~ x + z", {"vcov": pb.NeweyWest(time="t", unit="id", lags=1)}),
    ("y ~ x + z", {"vcov": pb.Conley(lat="lat", lon="lon", km=100)}),
    ("y ~ x + z | id + t", {"vcov": "hc3"}),
    ("y ~ x + z | id + t", {"vcov": "cr2", "cluster": "id"}),
    ("y ~ 1", {}),
]


@pytest.mark.parametrize("formula, options", MODELS)
def test_every_scan_matches_the_in_memory_fit(jobs, directory, formula, options):
    expected = pb.regress(formula, jobs, **options)
    for data in f"{directory}/*.parquet", directory / "all.csv", pl.scan_parquet(f"{directory}/*.parquet"):
        fit = pb.regress(formula, data, **options)
        assert not fit.solution.sample.in_memory
        assert_same_fit(fit, expected, rtol=1e-8)
        assert (fit.terms, fit.dropped, fit.r2) == (expected.terms, expected.dropped, approx(expected.r2))
        assert fit.aic == approx(expected.aic, nan_ok=True)


def test_postestimation_matches_the_in_memory_fit(jobs, directory, tmp_path):
    expected, fit = (pb.regress("y ~ x + z + g | id + firm", data) for data in (jobs, f"{directory}/*.parquet"))
    fit = pickle.loads(pickle.dumps(fit))

    assert_same_fit(fit.with_vcov(cluster="name"), expected.with_vcov(cluster="name"), rtol=1e-8)
    assert fit.test("g").statistic == approx(expected.test("g").statistic)
    assert_frame_equal(pb.anova(fit, type=2).tidy(), pb.anova(expected, type=2).tidy())
    assert_frame_equal(fit.slopes().tidy(), expected.slopes().tidy())
    assert str(fit.explain()) == str(expected.explain())
    assert_frame_equal(fit.fixed_effects()["firm"], expected.fixed_effects()["firm"], abs_tol=1e-7)
    fit.augment(tmp_path / "residuals.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "residuals.parquet"), expected.augment(), abs_tol=1e-7)


def test_clusters_can_be_resampled(jobs, directory):
    expected, fit = (pb.regress("y ~ x + z | id", data, cluster="id") for data in (jobs, f"{directory}/*.parquet"))
    assert_allclose(np.asarray(fit.jackknife().se), np.asarray(expected.jackknife().se))
    assert_allclose(fit.bootstrap(20, seed=1).draws, expected.bootstrap(20, seed=1).draws)


def test_in_memory_operations_add_a_note_or_raise(jobs, directory, monkeypatch):
    formula, files = "y ~ lag(x, unit=id, time=t)", f"{directory}/*.parquet"
    fit = pb.regress(formula, files)
    assert_same_fit(fit, pb.regress(formula, jobs))
    assert any("loaded into memory" in note for note in fit.notes)
    monkeypatch.setattr(limits, "MAX_LOAD_BYTES", 1000)
    with pytest.raises(pb.DataError, match="all rows at once"):
        pb.regress(formula, files)
    with pytest.raises(pb.DataError, match="all rows at once"):
        pb.regress("y ~ x", files, vcov=pb.NeweyWest(time="t", unit="id", lags=1))


def test_a_condition_on_other_rows_sees_them_all(jobs, directory):
    where = pl.col("x") > pl.col("x").median()
    assert_same_fit(pb.regress("y ~ z", f"{directory}/*.parquet", where=where), pb.regress("y ~ z", jobs, where=where))


@pytest.mark.parametrize("fault", ["truncated", "other columns", "changed", "deleted"])
def test_a_faulty_file_is_named(jobs, directory, tmp_path, fault):
    files = shutil.copytree(directory, tmp_path / "copy")
    fit, faulty_path = pb.regress("y ~ x", f"{files}/*.parquet"), files / "3.parquet"
    if fault == "truncated":
        faulty_path.write_bytes(faulty_path.read_bytes()[:-100])
    elif fault == "deleted":
        faulty_path.unlink()
    else:
        jobs.drop("x" if fault == "other columns" else [])[:10].write_parquet(faulty_path)
    with pytest.raises(pb.DataError, match=r"3\.parquet"):
        fit.with_vcov("hc1") if fault in ("changed", "deleted") else pb.regress("y ~ x", f"{files}/*.parquet")


def test_a_query_that_gives_other_rows_on_each_pass_is_refused(jobs):
    rng = np.random.default_rng(0)
    noisy = jobs.lazy().with_columns(pl.col("y").map_batches(lambda y: y + rng.normal(size=len(y)), pl.Float64))
    with pytest.raises(pb.DataError, match="changed"):
        pb.regress("y ~ x", noisy, vcov="hc1")
