"""Sparse dummies under absorbed effects and with many clusters, compared with written-out dummies."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from reference import assert_same_fit, make_panel

import paribus as pb
from paribus.covariance import cluster_shares, leave_out, sandwich
from paribus.design.matrix import design
from paribus.design.sample import passes


@pytest.fixture(scope="module")
def data():
    panel = make_panel(units=120, periods=8)
    rng = np.random.default_rng(0)
    return panel.with_columns(
        f=rng.integers(0, 25, len(panel)),
        region=pl.col("id") % 6,
        event=pl.col("t") - pl.col("id") % 5,
        # Levels 0 to 2 are constant within a unit, and level 20 has one observation.
        sector=pl.when(pl.int_range(pl.len()) == 300)
        .then(20)
        .when(pl.col("id") % 10 < 3)
        .then(pl.col("id") % 10)
        .otherwise(rng.integers(3, 12, len(panel))),
    ).sample(fraction=1, shuffle=True, seed=0)


def fit_dense_and_sparse(monkeypatch, formula, data, **options):
    expected_fit = pb.regress(formula, data, **options)
    monkeypatch.setattr(design, "_SPARSE_VALUES", 0)
    monkeypatch.setattr(design, "_MAX_DENSE_DEMEANED_DUMMIES", 0)
    monkeypatch.setattr(sandwich, "_MAX_TABLE_VALUES_PER_ROW", 0)
    monkeypatch.setattr(cluster_shares, "_MIN_SPARSITY", 2)
    monkeypatch.setattr(passes, "choose_block_size", lambda *_: 200)
    fit = pb.regress(formula, data, **options)
    assert fit.solution.design.sparse_width and not expected_fit.solution.design.sparse_width
    return expected_fit, fit


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + factor(f)",
        "y ~ factor(f) | id",
        "y ~ x + factor(f) | id + t",
        "y ~ x + factor(f) | region + t",
        "y ~ factor(f) * x + I(x + 1e-5 * z) | id + t + firm",
        "y ~ x + factor(event) | id + t",
        "y ~ x + factor(sector) + factor(t) | id + t + region",
        "y ~ factor(f) | id + t | x ~ z",
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {"vcov": "iid"},
        {"vcov": "hc1", "weights": "w", "counts": "c"},
        {"cluster": "id", "weights": "w"},
        {"cluster": ["firm", "t"], "counts": "c"},
    ],
)
def test_fit_equals_written_out_dummies(formula, options, data, monkeypatch):
    expected_fit, fit = fit_dense_and_sparse(monkeypatch, formula, data, **options)
    assert (fit.terms, fit.omitted, fit.notes) == (expected_fit.terms, expected_fit.omitted, expected_fit.notes)
    assert_same_fit(fit, expected_fit, rtol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x + factor(sector) | id + t", "y ~ x + factor(f) | region"])
def test_postestimation_equals_written_out_dummies(formula, data, monkeypatch):
    def compute_frames(fit):
        return [
            *fit.fixed_effects().values(),
            fit.augment(),
            fit.slopes().tidy(),
            fit.predict(data.with_columns(pl.col("sector", "f").reverse()), interval="confidence", unknown="null"),
            *(fit.with_vcov(kind).tidy() for kind in ("hc2", "hc3")),
            *(fit.with_vcov(kind, cluster="id").tidy() for kind in ("cr1", "cr2", "cr3")),
        ]

    expected_frames = compute_frames(pb.regress(formula, data, weights="w", vcov="iid"))
    _, fit = fit_dense_and_sparse(monkeypatch, formula, data, weights="w", vcov="iid")
    for frame, expected in zip(compute_frames(fit), expected_frames, strict=True):
        assert_frame_equal(frame, expected, rel_tol=1e-7, abs_tol=1e-9)


def test_nearly_absorbed_dummy_keeps_its_digits(data, monkeypatch):
    is_mover = pl.int_range(pl.len()) < 40
    data = data.with_columns(
        f=pl.when(is_mover).then("f").otherwise(pl.col("id")) % 5, w=pl.when(is_mover).then(1e-6).otherwise("w")
    )
    expected_fit, fit = fit_dense_and_sparse(monkeypatch, "y ~ x + factor(f) | id", data, weights="w", vcov="hc1")
    assert not fit.solution.design.dummy_projection.is_accurate
    assert_same_fit(fit, expected_fit, rtol=1e-8)


def test_many_levels_equal_demeaning_by_hand():
    rng = np.random.default_rng(1)
    unit, f, y = np.arange(6000) // 3, rng.integers(0, 150, 6000), rng.normal(size=6000)
    data = pl.DataFrame({"unit": unit, "f": f, "y": y})
    fit = pb.regress("y ~ factor(f) | unit", data, cluster="unit")
    columns = np.column_stack([f[:, None] == np.arange(1, 150), y]).reshape(2000, 3, 150)
    columns = (columns - columns.mean(axis=1, keepdims=True)).reshape(6000, 150)
    x, y = columns[:, :-1], columns[:, -1]
    bread = np.linalg.inv(x.T @ x)
    coef = bread @ x.T @ y
    scores = (x * (y - x @ coef)[:, None]).reshape(2000, 3, 149).sum(axis=1)
    assert fit.solution.design.sparse_width == 149
    assert_allclose(np.asarray(fit.coef), coef, rtol=1e-8)
    assert_allclose(fit.vcov, bread @ scores.T @ scores @ bread * 2000 / 1999 * 5999 / (6000 - 150), rtol=1e-8)


def test_diagnostics_equal_written_out_dummies(data, monkeypatch):
    expected_fit, fit = fit_dense_and_sparse(monkeypatch, "y ~ x + factor(f) | id + t", data, cluster="id")
    assert str(fit.diagnostics()) == str(expected_fit.diagnostics())


def test_level_within_one_cluster_has_no_standard_error(data, monkeypatch):
    # Unit 7 alone identifies level 25, together with the period effects.
    data = data.with_columns(
        f=pl.when((pl.col("id") == 7) & (pl.col("t") % 2 == 0)).then(25).otherwise(pl.col("f") % 4)
    )
    monkeypatch.setattr(leave_out, "_MIN_SELECTION_RATIO", np.inf)
    expected_fit = pb.regress("y ~ x + factor(f) | id + t", data, cluster="id")
    monkeypatch.setattr(leave_out, "_MIN_SELECTION_RATIO", 8)
    monkeypatch.setattr(leave_out, "compute_leave_outs", None)
    _, fit = fit_dense_and_sparse(monkeypatch, "y ~ x + factor(f) | id + t", data, cluster="id")
    assert np.isnan(np.asarray(fit.se)).tolist() == [False] * 4 + [True]
    assert_same_fit(fit, expected_fit, rtol=1e-8)
