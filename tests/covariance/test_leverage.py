"""hc2, hc3, cr2, cr3 and the jackknife against their definitions, with every dummy and repeated row written out."""

import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import fit_dense, make_dummies, make_panel

import paribus as pb
from paribus.covariance import leave_out
from paribus.covariance.leverage import build_leverage_function

EFFECTS = ["", "id", "t", "id + t", "id + firm + t", "id[t]", "id + firm[t]", "id + state:t"]
WEIGHTINGS = [{}, {"weights": "w"}, {"counts": "c"}, {"weights": "w", "counts": "c"}, {"weights": "v"}]


def make_worker_panel(seed=1, units=16, periods=7):
    """`state` holds whole workers, in unequal numbers; the weight `v` is the same on all a worker's rows."""
    frame = make_panel(seed, units, periods, keep=0.9).sample(fraction=1, shuffle=True, seed=seed)
    return frame.with_columns(state=(pl.col("id") + 2).sqrt().mul(2).floor().clip(3).cast(int), v=1 + pl.col("id") % 3)


def fit_panel(frame, effects, **options):
    return pb.regress("y ~ x + z" + (f" | {effects}" if effects else ""), frame, keep_singletons=True, **options)


class DenseReference:
    def __init__(self, frame, effects, weights=None, counts=None, slopes=("x", "z")):
        self.frame = frame = frame[np.repeat(np.arange(len(frame)), frame[counts])] if counts else frame
        columns = [np.ones((len(frame), 1))]
        for effect in filter(None, effects.split(" + ")):
            columns.append(make_dummies(frame, *effect.removesuffix("[t]").split(":")))
            columns += [columns[-1] * frame["t"].to_numpy()[:, None]] * effect.endswith("[t]")
        self.nuisance, self.x, self.y = np.hstack(columns), frame.select(slopes).to_numpy(), frame["y"].to_numpy()
        self.fit = fit_dense(self.y, self.x, self.nuisance, frame[weights] if weights else None)

    def refit_without_each(self, labels):
        kept = (labels != label for label in np.unique(labels))
        return np.array([fit_dense(self.y[r], self.x[r], self.nuisance[r], self.fit.weights[r]).coef for r in kept])

    def compute_jackknife(self, labels):
        shifts = self.refit_without_each(labels) - self.fit.coef
        return shifts.T @ shifts * (1 - 1 / len(shifts))

    def compute_cr2(self, labels):
        """Return the covariance, and for each cluster the linear map (n, k) from the outcome to its score."""
        fit, design = self.fit, np.hstack([self.x, self.nuisance])
        sqrt_weights = np.sqrt(fit.weights)
        residual_maker = (
            np.eye(len(design)) - design @ np.linalg.pinv(design * sqrt_weights[:, None], rcond=1e-10) * sqrt_weights
        )
        maps = []
        for label in np.unique(labels):
            rows = labels == label
            values, vectors = np.linalg.eigh(residual_maker[rows] @ residual_maker[rows].T)
            adjustment = vectors * np.where(values > 1e-11, values, np.inf) ** -0.5 @ vectors.T
            maps.append(residual_maker[rows].T @ adjustment @ (fit.x[rows] * fit.weights[rows, None]) @ fit.bread)
        scores = self.y @ np.array(maps)
        return scores.T @ scores, np.array(maps)


def compute_wishart_df(maps):
    q = maps.shape[-1]
    maps = maps @ np.linalg.inv(np.linalg.cholesky(np.einsum("gis,git->st", maps, maps))).T
    pairs = np.einsum("gis,hit->ghst", maps, maps, optimize=True)
    return q * (q + 1) / (np.einsum("ghst,ghts->", pairs, pairs) + np.einsum("ghss,ghtt->", pairs, pairs))


def assert_cr2(fit, reference, labels):
    vcov, maps = reference.compute_cr2(labels)
    assert_allclose(fit.vcov[-2:, -2:], vcov, rtol=1e-7)
    assert_allclose(fit.term_df[-2:], [compute_wishart_df(maps[..., [j]]) for j in range(2)], rtol=1e-7)
    df, coef = compute_wishart_df(maps), reference.fit.coef
    assert_allclose(fit.f.df_resid, df - 1, rtol=1e-7)
    assert_allclose(fit.f.statistic, coef @ np.linalg.solve(vcov, coef) / 2 * (df - 1) / df, rtol=1e-6)


@pytest.mark.parametrize("weighting", WEIGHTINGS[:4], ids=str)
@pytest.mark.parametrize("effects", EFFECTS)
def test_hc2_and_hc3_use_the_leverage_of_the_whole_design(effects, weighting):
    frame = make_worker_panel()
    reference = DenseReference(frame, effects, **weighting).fit
    complement = np.where(reference.hat < 1 - 1e-9, 1 - reference.hat, np.inf)
    for vcov, power in (("hc2", 1), ("hc3", 2)):
        fit = fit_panel(frame, effects, vcov=vcov, **weighting)
        assert_allclose(fit.vcov[-2:, -2:], reference.sandwich(np.diag(complement**-power)), rtol=1e-8)


@pytest.mark.parametrize("cluster", ["id", "state", "t"])
@pytest.mark.parametrize("weighting", WEIGHTINGS, ids=str)
@pytest.mark.parametrize("effects", EFFECTS)
def test_cr2_and_cr3_equal_their_definitions(effects, weighting, cluster):
    frame = make_worker_panel()
    reference = DenseReference(frame, effects, **weighting)
    labels = reference.frame[cluster].to_numpy()
    fit = fit_panel(frame, effects, vcov="cr2", cluster=cluster, **weighting)
    assert_cr2(fit, reference, labels)
    assert_allclose(fit.with_vcov("cr3").vcov[-2:, -2:], reference.compute_jackknife(labels), rtol=1e-7)


@pytest.mark.parametrize("weighting", WEIGHTINGS[:2], ids=str)
@pytest.mark.parametrize(("effects", "size"), [("", 1), ("", 2), ("", 5), ("t", 2), ("id", 120)])
def test_many_small_clusters_and_a_few_large_ones(effects, size, weighting):
    frame = make_worker_panel(units=30, periods=11).with_columns(k=pl.int_range(pl.len()).clip(20) // size)
    reference, labels = DenseReference(frame, effects, **weighting), frame["k"].to_numpy()
    fit = fit_panel(frame, effects, vcov="cr2", cluster="k", **weighting)
    assert_allclose(fit.with_vcov("cr3").vcov[-2:, -2:], reference.compute_jackknife(labels), rtol=1e-8)
    if size < 120:
        assert_cr2(fit, reference, labels)
    else:
        assert_allclose(fit.vcov, reference.compute_cr2(labels)[0], rtol=1e-8)


def test_cr2_keeps_its_digits_when_one_cluster_has_nearly_all_the_leverage():
    frame = make_worker_panel(units=40).with_columns(z=pl.col("z") * pl.when(id=3).then(3000).otherwise(1))
    fit = fit_panel(frame, "", vcov="cr2", cluster="id")
    maps = DenseReference(frame, "").compute_cr2(frame["id"].to_numpy())[1]
    assert_allclose(fit.term_df[1:], [compute_wishart_df(maps[..., [j]]) for j in range(2)], rtol=1e-5)


@pytest.mark.parametrize(
    "options", [{"vcov": v, "cluster": "state" if "r" in v else None} for v in ("hc3", "cr2", "cr3")]
)
@pytest.mark.parametrize("weighting", WEIGHTINGS[:2], ids=str)
def test_dummies_give_the_errors_of_absorbing_them(options, weighting):
    frame = make_worker_panel(units=25, periods=500)
    dummy_fit = pb.regress("y ~ x + z + factor(id)", frame, **options, **weighting)
    assert dummy_fit.solution.design.sparse_width
    absorbed = fit_panel(frame, "id", **options, **weighting).tidy().drop("term")
    assert_allclose(dummy_fit.tidy()[1:3].drop("term").to_numpy(), absorbed.to_numpy(), rtol=1e-7)


@pytest.mark.parametrize("weighting", WEIGHTINGS[::3], ids=str)
@pytest.mark.parametrize("effects", ["id", "id + firm[t]"])
def test_effects_too_large_for_the_closed_form_are_solved_again(effects, weighting, monkeypatch):
    monkeypatch.setattr(leave_out.Clusters, "estimate_flop_count", lambda *_: np.inf)
    reference = DenseReference(make_worker_panel(), effects, **weighting)
    fit = fit_panel(make_worker_panel(), effects, vcov="cr3", cluster="t", **weighting)
    assert_allclose(fit.vcov, reference.compute_jackknife(reference.frame["t"].to_numpy()), rtol=1e-8)


def test_two_large_effects_are_refused_with_the_limit_and_the_alternative():
    rng = np.random.default_rng(0)
    n = 60_000
    data = {name: rng.integers(size, size=n) for name, size in {"a": 7000, "b": 6000, "k": 20_000}.items()}
    fit = pb.regress("y ~ x | a + b", data | {"x": rng.normal(size=n), "y": rng.normal(size=n)})
    for vcov, cluster in (("hc3", None), ("cr2", "k"), ("cr3", "k")):
        with pytest.raises(pb.EstimationError, match=f"limit.*'{vcov[:2]}1'"):
            fit.with_vcov(vcov, cluster=cluster)
    comparison = fit.compare_errors("x", cluster="k")
    assert comparison.tidy().height == 3 and len(comparison.notes) == 4


@pytest.mark.parametrize("effects", ["", "id + t"])
@pytest.mark.parametrize("options", [{"vcov": "hc2"}, {"vcov": "hc3"}, {"vcov": "cr2", "cluster": "id"}])
def test_unit_leverage_affects_only_the_term_it_determines(effects, options):
    frame = make_worker_panel().with_columns(indicator=pl.int_range(pl.len()) == 7)
    fit = pb.regress("y ~ x + z + indicator" + (f" | {effects}" if effects else ""), frame, **options)
    assert np.isnan(fit.se["indicator"]) and any("indicator" in note for note in fit.notes)
    assert_allclose(fit.se["x"], fit_panel(frame.filter(indicator=False), effects, **options).se["x"])


def test_a_term_that_rests_on_one_cluster_has_no_jackknife_error():
    frame = make_worker_panel().with_columns(treated=(pl.col("id") == 4) & (pl.col("t") > 3))
    fit = pb.regress("y ~ x + treated | id + t", frame, vcov="cr3", cluster="id")
    actual = fit.jackknife()
    assert np.isnan([fit.se["treated"], actual.se["treated"]]).all() and actual.lost == {"treated": 1}
    assert actual.draws["treated"].is_null().arg_true().to_list() == [4]
    assert_allclose(actual.draws["x"][4], pb.regress("y ~ x | id + t", frame.filter(pl.col("id") != 4)).coef["x"])
    assert_allclose(actual.se["x"], fit.se["x"])


@pytest.mark.parametrize("weighting", WEIGHTINGS[::3], ids=str)
@pytest.mark.parametrize("effects", ["", "id + t"])
def test_the_jackknife_equals_refitting(effects, weighting):
    frame = make_worker_panel(units=10)
    reference, fit = DenseReference(frame, effects, **weighting), fit_panel(frame, effects, **weighting)
    by_row, by_firm = fit.jackknife(), fit.jackknife("firm")
    row_count = len(reference.y)
    shifts = reference.refit_without_each(np.arange(row_count)) - reference.fit.coef
    weighted_effects = reference.nuisance * np.sqrt(reference.fit.weights)[:, None]
    effect_leverage = np.diag(weighted_effects @ np.linalg.pinv(weighted_effects)) if effects else 0
    expected = shifts.T * (1 - effect_leverage) @ shifts * (1 - 1 / row_count)
    assert_allclose(by_row.vcov[-2:, -2:], expected, rtol=1e-8)
    assert_allclose(
        by_firm.draws["x", "z"].to_numpy(), reference.refit_without_each(reference.frame["firm"].to_numpy()), rtol=1e-8
    )
    assert (by_row.df, by_firm.df) == (fit.df_resid, frame["firm"].n_unique() - 1)
    assert_allclose(by_firm.test("x = 0").p_value, fit.with_vcov("cr3", cluster="firm").p["x"], rtol=1e-7)


def test_jackknife_labels_rows_by_input_index_and_clusters_by_level():
    frame = make_worker_panel().with_columns(pl.col("id").cast(str) + "th")
    frame[0, "x"], frame[40, "x"], frame[40, "y"] = None, 9.0, -90.0
    fit = pb.regress("y ~ x", frame)
    assert fit.jackknife().influential()["left_out"][0] == 40
    assert fit.with_vcov(cluster="id").jackknife().influential()["left_out"][0] == frame["id"][40]


def test_jackknife_rejects_2sls_and_multiway_clusters():
    with pytest.raises(pb.EstimationError, match="2SLS"):
        pb.regress("y ~ 1 | x ~ z + t", make_worker_panel()).jackknife()
    with pytest.raises(pb.EstimationError, match="one way"):
        fit_panel(make_worker_panel(), "", cluster=["id", "t"]).jackknife()


@pytest.mark.parametrize("cluster", ["id", "state", "t"])
def test_dask_partitions_match_in_memory_fit(cluster):
    dask = pytest.importorskip("dask.dataframe")
    frame = make_worker_panel()
    options = {"weights": "w", "counts": "c"}
    in_memory_fit, partitioned_fit = (
        fit_panel(data, "id + t", **options) for data in (frame, dask.from_pandas(frame.to_pandas(), 3))
    )
    assert not partitioned_fit.solution.sample.in_memory
    for vcov, name in (("hc3", None), ("cr2", cluster), ("cr3", cluster)):
        expected, actual = (
            fit.with_vcov(vcov, cluster=name).tidy().drop("term").to_numpy() for fit in (in_memory_fit, partitioned_fit)
        )
        assert_allclose(expected, actual, rtol=1e-7)
    for name in (None, cluster):
        expected, actual = in_memory_fit.jackknife(name), partitioned_fit.jackknife(name)
        assert expected.labels.equals(actual.labels)
        assert_allclose(expected.draws.to_numpy(), actual.draws.to_numpy(), rtol=1e-8)


def test_leverage_and_degrees_of_freedom_survive_pickling():
    fit = fit_panel(make_worker_panel(), "id + t", vcov="cr2", cluster="state")
    leverage = pickle.loads(pickle.dumps(build_leverage_function(fit.solution)))
    assert_allclose(
        fit.solution.collect(lambda block: (leverage(block),), "")[0],
        DenseReference(make_worker_panel(), "id + t").fit.hat,
    )
    assert pickle.loads(pickle.dumps(fit)).tidy().equals(fit.tidy())


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(-8, 8), st.sampled_from(["cr2", "cr3"]), st.sampled_from(["", "id + t"]))
def test_p_values_ignore_units_and_row_order(seed, exponent, vcov, effects):
    frame, scale = make_worker_panel(seed), 10.0**exponent
    transformed = frame.reverse().with_columns((pl.col("x") + 2000) * scale, pl.col("y") / scale, pl.col("w") * scale)
    expected, actual = (
        fit_panel(data, effects, vcov=vcov, cluster="state", weights="w") for data in (frame, transformed)
    )
    assert_allclose(expected.p["x"], actual.p["x"], rtol=1e-7)
