"""CR2 and CR3 with a large effect that crosses the clusters, against the full hat matrix."""

import numpy as np
import polars as pl
import pytest

import paribus as pb
from paribus.runtime.threads import single_blas_thread


@pytest.fixture(autouse=True)
def limit_blas_threads():
    with single_blas_thread:
        yield


def make_data(cluster_count):
    rng, n = np.random.default_rng(cluster_count), 800
    unit, cluster = rng.permutation(n) % 100, rng.integers(cluster_count, size=n)
    cluster[unit == 0] = 0
    columns = {name: rng.normal(size=n) for name in ("y", "x", "z", "t")}
    return pl.DataFrame(
        {**columns, "unit": unit, "g": cluster, "h": rng.integers(7, size=n), "w": rng.lognormal(size=n)}
    )


def build_design(data, effects):
    dummies = {name: np.eye(data[name].max() + 1)[data[name]] for name in ("unit", "g", "h")}
    dummies["unit[t]"] = np.hstack([dummies["unit"], dummies["unit"] * data["t"].to_numpy()[:, None]])
    return np.hstack([data.select("x", "z").to_numpy(), *(dummies[name] for name in effects.split(" + "))])


@pytest.mark.parametrize("cluster_count", [4, 30])
@pytest.mark.parametrize("effects", ["unit", "unit + g", "unit[t] + h"])
def test_cr2_matches_full_hat_matrix(effects, cluster_count):
    data = make_data(cluster_count)
    design = build_design(data, effects)
    inverse = np.linalg.pinv(design, rtol=1e-10)
    annihilator, columns = np.eye(len(data)) - design @ inverse, []
    for cluster in range(cluster_count):
        rows = np.flatnonzero(data["g"] == cluster)
        values, vectors = np.linalg.eigh(annihilator[np.ix_(rows, rows)])
        adjustment = vectors / np.sqrt(np.where(values > 1e-10, values, np.inf)) @ vectors.T
        columns.append(annihilator[:, rows] @ adjustment @ inverse[0, rows])
    columns = np.array(columns)
    products = columns @ columns.T
    comparison = pb.regress(f"y ~ x + z | {effects}", data, cluster="g").compare_errors("x", ["cr2"])
    assert comparison.errors[0] == pytest.approx(np.linalg.norm(columns @ data["y"].to_numpy()), rel=1e-8)
    assert comparison.dfs[0] == pytest.approx(products.trace() ** 2 / np.square(products).sum(), rel=1e-8)


@pytest.mark.parametrize("cluster_count", [4, 12])
@pytest.mark.parametrize("effects", ["unit + g", "unit[t] + h"])
def test_weighted_cr3_matches_refits(effects, cluster_count):
    data = make_data(cluster_count)
    sqrt_weights = np.sqrt(data["w"].to_numpy())
    design, y = build_design(data, effects) * sqrt_weights[:, None], data["y"].to_numpy() * sqrt_weights
    fit = pb.regress(f"y ~ x + z | {effects}", data, cluster="g", weights="w", vcov="cr3")
    masks = [data["g"].to_numpy() != cluster for cluster in range(cluster_count)]
    estimates = np.array([np.linalg.lstsq(design[mask], y[mask], rcond=1e-10)[0][0] for mask in masks])
    expected = np.linalg.norm(estimates - fit.coef["x"]) * np.sqrt(1 - 1 / cluster_count)
    assert fit.se["x"] == pytest.approx(expected, rel=1e-8)
