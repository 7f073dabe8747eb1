import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from reference import assert_same_fit, make_panel

import paribus as pb


def compute_means(data):
    west = (pl.col("g") == "west").mean()
    north = (pl.col("g") == "north").mean()
    return data.group_by("id", maintain_order=True).agg(
        pl.col("y", "x", "z", "s").mean(),
        pl.col("region").first(),
        north=north,
        west=west,
        square=(pl.col("x") ** 2).mean(),
        size=pl.len(),
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "errors",
    [
        {"vcov": "iid"},
        {"vcov": "hc1"},
        {"vcov": "hc3"},
        {"cluster": "region"},
        {"cluster": ["region", "id"]},
        {"vcov": "cr2", "cluster": "region"},
        {"vcov": "cr3", "cluster": "region"},
    ],
)
def test_equals_a_regression_on_the_means_of_the_columns(data, weighted, errors):
    expected = pb.regress(
        "y ~ square + s + north + west", compute_means(data), weights="size" if weighted else None, **errors
    )
    fit = pb.between("y ~ I(x^2) + s + g", data, group="id", weighted=weighted, **errors)
    later = pb.between("y ~ I(x^2) + s + g", data, group="id", weighted=weighted).with_vcov(**errors)
    assert_same_fit(fit, expected)
    assert_same_fit(later, expected)
    assert (fit.r2, fit.adj_r2, fit.rss, fit.aic) == approx((expected.r2, expected.adj_r2, expected.rss, expected.aic))
    assert fit.f.statistic == approx(expected.f.statistic)


def test_without_a_constant(data):
    assert_same_fit(pb.between("y ~ 0 + x + z", data, group="id"), pb.regress("y ~ 0 + x + z", compute_means(data)))


@pytest.mark.parametrize("term", ["factor(t)", "poly(t, 2)", "deviation"])
def test_a_term_with_one_mean_in_every_group_is_omitted(term):
    data = make_panel().sample(fraction=1, shuffle=True, seed=1)
    data = data.with_columns(deviation=pl.col("z") - pl.col("z").mean().over("id"))
    fit = pb.between(f"y ~ x + {term}", data, group="id")
    assert_same_fit(fit, pb.between("y ~ x", data, group="id"))
    assert all("on average in every group" in reason for reason in fit.omitted.values()) and fit.omitted


@pytest.mark.parametrize("weighted", [False, True])
def test_weights_weight_the_means_and_the_groups(data, weighted):
    w = pl.col("w")
    means = data.group_by("id").agg((pl.col("y", "x") * w).sum() / w.sum(), w.sum() if weighted else w.mean())
    fit = pb.between("y ~ x", data, group="id", weights="w", weighted=weighted)
    assert_same_fit(fit, pb.regress("y ~ x", means, weights="w"))


@pytest.mark.parametrize("options", [{}, {"weighted": True}, {"weights": "w"}])
def test_counts_repeat_rows(data, options):
    repeated = data[np.repeat(np.arange(len(data)), data["c"])]
    fit = pb.between("y ~ x + g", data, group="id", counts="c", **options)
    assert_same_fit(fit, pb.between("y ~ x + g", repeated, group="id", **options))


def test_each_row_gets_its_groups_residual(data):
    data = data.with_columns(x=pl.when(pl.int_range(pl.len()) % 9 > 0).then("x"))
    kept = data.filter(pl.col("t") > 0).drop_nulls()
    fit = pb.between("y ~ x", data, group="id", where="t > 0")
    assert fit.dropped == {"where": (data["t"] == 0).sum(), "missing": (data["t"] > 0).sum() - len(kept)}
    means = compute_means(kept)
    by_group = pb.regress("y ~ x", means).augment().with_columns(means["id"])
    rows = fit.augment()
    assert len(rows) == len(data)
    assert_allclose(rows.drop_nulls(), kept.join(by_group, on="id", maintain_order="left")["fitted", "residual"])


def test_prediction_uses_the_new_rows(data):
    fit = pb.between("y ~ x + z", data, group="id")
    new = {"x": [0.0, 2.0], "z": [1.0, -1.0]}
    expected = pb.regress("y ~ x + z", compute_means(data))
    assert_allclose(fit.predict(new, interval="confidence"), expected.predict(new, interval="confidence"))


def test_a_scan_gives_the_same_fit(data, scanned, tmp_path):
    expected = pb.between("y ~ x + g", data, group="id", counts="c", weights="w", cluster="region")
    fit = pb.between("y ~ x + g", scanned(data), group="id", counts="c", weights="w")
    assert_same_fit(fit.with_vcov(cluster="region"), expected)
    fit.augment(tmp_path / "rows.parquet")
    assert_allclose(pl.read_parquet(tmp_path / "rows.parquet"), expected.augment())


def test_survives_pickling(data):
    fit = pb.between("y ~ x", data, group="id", weighted=True)
    again = pickle.loads(pickle.dumps(fit))
    assert str(again) == str(fit) and again.augment().equals(fit.augment())
    assert_same_fit(again.with_vcov("hc1"), fit.with_vcov("hc1"))


def test_changed_data_is_noticed():
    data = {name: make_panel()[name].to_numpy().copy() for name in ("y", "x", "id")}
    fit = pb.between("y ~ x", data, group="id")
    data["y"][3] += 1
    with pytest.raises(pb.DataError, match="changed"):
        fit.augment()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"cluster": "firm"}, "varies within groups"),
        ("y ~ x | t", {}, "absorb no effects"),
        ("y ~ 1 | x ~ z", {}, "no instruments"),
        ("y ~ x", {"where": "id == 1"}, "share one value"),
        ("y ~ x + z + w", {"where": "id < 3"}, "only 3 groups"),
        ("t ~ x", {}, "same mean in every group"),
        ("y ~ x", {"weighted": "w"}, "True or False"),
        ("y ~ x", {"group": ["id", "t"]}, "one column"),
        ("y ~ x", {"group": None}, "name of a column"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.between(formula, make_panel(), **{"group": "id"} | options)
