from collections import Counter
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import make_panel
from scipy import stats

import paribus as pb
from paribus.inference.resampling import random_draws, shuffles
from paribus.numerics.fixed_effects import solver


def draw_row_indices(groups, draws, replace):
    """Return the (draws, n) index of the residual that each row receives in the test's draws."""
    groups = np.asarray(groups)
    first_rows, codes = np.unique(groups, return_index=True, return_inverse=True)[1:]
    order = np.argsort(first_rows[codes], kind="stable")
    sizes = np.bincount(codes)[np.argsort(first_rows)]

    def compute_batch(rng, draw_indices, _):
        return shuffles.resample_values(rng, len(draw_indices), order.astype(float), sizes, replace)

    rows = random_draws.run_batches(compute_batch, draws, shuffles.choose_batch_size(len(groups)), 1, "")
    return rows.astype(int)[:, np.argsort(order)]


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("absorbed", ["", "| id + t[w]"])
@pytest.mark.parametrize("terms", [None, "g"])
@pytest.mark.parametrize(
    ("options", "within"),
    [
        ({}, None),
        ({"weights": "w", "vcov": "iid"}, "firm"),
        ({"weights": "w"}, None),
        ({"vcov": "hc2"}, None),
        ({"weights": "w", "vcov": "hc3"}, None),
        ({"cluster": "id", "weights": "w"}, "id"),
        ({"cluster": "id", "weights": "w", "vcov": "cr2"}, "id"),
        ({"cluster": "id", "weights": "w", "vcov": "cr3"}, "id"),
    ],
)
def test_draws_equal_refits(options, within, terms, absorbed, replace):
    data = make_panel()
    formula = f"y ~ x + g {absorbed}"
    fit = pb.regress(formula, data, **options)
    result = fit.permutation_test(terms, draws=2, replace=replace, within=within, seed=1)
    sqrt_weights = np.sqrt(data["w"].to_numpy()) if "weights" in options else np.ones(len(data))
    restricted = pb.regress(f"y ~ {'x' if terms else 1} {absorbed}", data, weights=options.get("weights")).augment()
    residuals = restricted["residual"].to_numpy() * sqrt_weights
    residuals -= residuals.mean() * replace

    def get_statistics(model):
        return (model.test(terms) if terms else model.f).statistic, model.r2, model.adj_r2

    expected = [
        get_statistics(
            pb.regress(formula, data.with_columns(y=restricted["fitted"] + residuals[rows] / sqrt_weights), **options)
        )
        for rows in draw_row_indices(data[within] if within else np.zeros(len(data)), 2, replace)
    ]
    assert_allclose(result.draws, expected, rtol=1e-7)
    assert result.statistic == pytest.approx(get_statistics(fit)[0])
    assert result.p_value == (1 + sum(f >= result.statistic for f, _, _ in expected)) / 3


@pytest.mark.parametrize("formula", ["y ~ 0 + x + z", "y ~ 0 + x + g"])
def test_a_model_without_an_intercept_has_its_own_null(formula):
    data = make_panel()
    refits = [
        pb.regress(formula, data.with_columns(y=data["y"][rows]))
        for rows in draw_row_indices(np.zeros(len(data)), 3, False)
    ]
    result = pb.regress(formula, data).permutation_test(draws=3, seed=1)
    assert_allclose(result.draws, [(model.f.statistic, model.r2, model.adj_r2) for model in refits], rtol=1e-8)


def test_the_effects_solver_gives_the_same_draws(monkeypatch):
    fit = pb.regress("y ~ x + z | id[t] + firm", make_panel(), weights="w")
    direct = fit.permutation_test("z", draws=10, seed=1)
    monkeypatch.setattr(solver, "MAX_NUMPY_ROWS", 0)
    assert_allclose(fit.permutation_test("z", draws=10, seed=1).draws, direct.draws, rtol=1e-8)


def test_few_rows_are_enumerated_and_ties_count():
    y, x = np.array([1.0, 1.1, 0.9, 700, 701, 702]), np.repeat([0, 1], 3)
    result = pb.regress("y ~ x", {"y": y, "x": x}).permutation_test()
    expected = np.array([np.corrcoef(order, x)[0, 1] ** 2 for order in permutations(y)])
    assert result.exact and result.p_value == 2 * 6 * 6 / 720
    assert_allclose(np.sort(result.draws["r2"]), np.sort(expected), atol=1e-12)


def test_matched_pairs_give_the_sign_test():
    data = make_panel(units=8, periods=2)
    result = pb.regress("z ~ t | id", data).permutation_test(within="id")
    differences = np.diff(data["z"].to_numpy().reshape(8, 2))[:, 0]
    expected = stats.permutation_test((differences,), np.mean, permutation_type="samples", n_resamples=np.inf)
    assert len(result.draws) == 256 and result.p_value == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("bits", [0, 3, 7])
def test_permutations_are_equally_likely(monkeypatch, bits):
    monkeypatch.setattr(shuffles, "_MAX_SORT_BITS", bits)
    rows = shuffles.resample_values(np.random.default_rng(0), 4800, np.arange(7.0), np.array([4, 1, 2]), False)
    frequencies = Counter(map(tuple, rows))
    assert all(sorted(order[:4]) == [0, 1, 2, 3] and order[4] == 4 for order in frequencies)
    assert len(frequencies) == 48 and stats.chisquare(list(frequencies.values())).pvalue > 0.001


def test_counts_equal_repeated_rows():
    data = make_panel()
    counted, repeated = (
        pb.regress("y ~ x + z | t", rows, counts=counts, vcov="hc3").permutation_test("z", draws=20, within="g", seed=1)
        for rows, counts in ((data, "c"), (data[np.arange(len(data)).repeat(data["c"])], None))
    )
    assert_allclose(counted.draws, repeated.draws, rtol=1e-8)


def test_a_draw_without_a_statistic_is_null_and_counted():
    result = pb.regress("y ~ x", {"y": [0, 0, 0, 1, 0], "x": [1, 2, 3, 4, 6]}).permutation_test(replace=True, seed=1)
    nulls = result.draws["f"].null_count()
    assert nulls == pytest.approx(999 * (0.8**5 + 0.2**5), rel=0.2) and f"{nulls} draws" in result.notes[0]


def test_a_term_that_is_constant_in_the_groups_cannot_be_tested():
    data = make_panel().with_columns(level=pl.col("id") % 4)
    result = pb.regress("y ~ level", data).permutation_test(within="id", seed=1)
    assert result.p_value == 1 and "no power" in result.notes[0]
