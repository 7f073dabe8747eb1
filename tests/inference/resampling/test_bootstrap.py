import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import fit_dense, make_dummies, make_panel
from scipy import stats

import paribus as pb
from paribus.inference.resampling import pairs, random_draws, shuffles
from paribus.numerics.fixed_effects import solver

EFFECTS = {
    "": lambda data: np.ones((len(data), 1)),
    "| id": lambda data: make_dummies(data, "id"),
    "| id + t": lambda data: np.hstack([make_dummies(data, "id"), make_dummies(data, "t")]),
    "| firm + t": lambda data: np.hstack([make_dummies(data, "firm"), make_dummies(data, "t")]),
    "| id + t[w]": lambda data: np.hstack(
        [make_dummies(data, "id"), make_dummies(data, "t"), make_dummies(data, "t") * data["w"].to_numpy()[:, None]]
    ),
}


def draw_multipliers(source, draws, units, seed=1):
    """Return the (draws, units) multipliers that the bootstrap uses."""

    def compute_batch(rng, draw_indices, _):
        return np.hstack([values for _, values in source(rng, len(draw_indices), units)])

    return random_draws.run_batches(compute_batch, draws, random_draws.choose_batch_size(units), seed, "")


def iter_resamples(data, cluster, draws):
    codes = np.arange(len(data)) if cluster is None else data[cluster].to_numpy()
    for frequencies in draw_multipliers(random_draws.draw_frequencies, draws, codes.max() + 1):
        yield data[np.arange(len(data)).repeat(frequencies[codes].astype(int))]


@pytest.fixture(params=["sums", "per draw", "solver"])
def algorithm(request, monkeypatch):
    """Force the algorithms for large data on small data."""
    if request.param != "sums":
        monkeypatch.setattr(pairs, "_MAX_TABLE_VALUES", 0)
        monkeypatch.setattr(pairs, "_MAX_ROW_COLUMNS", 0)
    if request.param == "solver":
        monkeypatch.setattr(solver, "MAX_NUMPY_ROWS", 0)


@pytest.mark.parametrize("absorbed", EFFECTS)
@pytest.mark.parametrize(("cluster", "weights"), [(None, None), (None, "w"), ("id", "w")])
def test_pairs_draws_equal_refits(algorithm, absorbed, cluster, weights):
    data = make_panel(keep=0.9)
    fit = pb.regress(f"y ~ x + z {absorbed}", data, cluster=cluster, weights=weights)
    expected = [
        fit_dense(sample["y"], sample["x", "z"], EFFECTS[absorbed](sample), sample["w"] if weights else None).coef
        for sample in iter_resamples(data, cluster, 6)
    ]
    assert_allclose(fit.bootstrap(6, seed=1).draws["x", "z"], expected, rtol=1e-8)


def test_pairs_draws_of_many_rows_and_many_terms_equal_refits():
    data = make_panel(units=110, periods=20)
    for formula, cluster in [("y ~ x + g", None), ("y ~ x + factor(id)", "t"), ("y ~ x | id + firm", "t")]:
        draws = pb.regress(formula, data, cluster=cluster).bootstrap(3, seed=1).draws
        expected = [pb.regress(formula, sample).coef["x"] for sample in iter_resamples(data, cluster, 3)]
        assert_allclose(draws["x"], expected, rtol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ g | x ~ z + w", "y ~ 0 + c | x ~ z", "y ~ c | id + t | x + z ~ w + firm + g"])
@pytest.mark.parametrize("cluster", [None, "id"])
def test_pairs_draws_run_both_stages_again(algorithm, formula, cluster):
    data = make_panel(units=25)
    draws = pb.regress(formula, data, cluster=cluster, weights="w").bootstrap(3, seed=1).draws
    expected = [
        np.asarray(pb.regress(formula, sample, weights="w").coef) for sample in iter_resamples(data, cluster, 3)
    ]
    assert_allclose(draws, expected, rtol=1e-7)


def test_a_draw_is_null_for_just_the_terms_that_it_cannot_estimate(algorithm):
    data = make_panel().with_columns(kind=pl.when(pl.col("id") < 2).then(pl.lit("a")).otherwise("g"))
    result = pb.regress("y ~ kind + x", data, cluster="id").bootstrap(20, seed=1)
    samples = list(iter_resamples(data, "id", 20))
    is_missing = [sample["id"].min() >= 2 for sample in samples]
    assert result.lost == dict.fromkeys(result.terms[:-1], sum(is_missing)) and 0 < sum(is_missing) < 20
    assert result.draws["kind[east]"].is_null().to_list() == is_missing
    assert_allclose(result.draws["x"], [pb.regress("y ~ kind + x", sample).coef["x"] for sample in samples], rtol=1e-9)
    assert_allclose(np.asarray(result.se), result.draws.std().row(0), rtol=1e-10)
    assert f"kind[east] in {sum(is_missing)}" in str(result)
    assert f"{sum(is_missing)} draws" in result.test("kind").notes[0] and not result.test("x").notes


@pytest.mark.parametrize("cluster", [None, "pair"])
def test_random_effects_are_resampled_by_group_with_their_variance_components_fixed(algorithm, cluster):
    data = make_panel(keep=0.8).with_columns(pair=pl.col("id") // 2, one=1.0)
    fit, unit = pb.random_effects("y ~ x", data, group="id", cluster=cluster), cluster or "id"
    columns = pl.col("y", "one", "x")
    transformed = data.join(fit.theta, left_on="id", right_on="level", maintain_order="left")
    transformed = transformed.with_columns(columns - columns.mean().over("id") * pl.col("theta"))
    result = fit.bootstrap(5, seed=1)
    assert_allclose(
        result.draws,
        [fit_dense(sample["y"], sample["one", "x"]).coef for sample in iter_resamples(transformed, unit, 5)],
    )
    subsamples = [transformed.filter(pl.col(unit) != level) for level in data[unit].unique().sort()]
    assert_allclose(fit.jackknife().draws, [fit_dense(sample["y"], sample["one", "x"]).coef for sample in subsamples])
    plain = pb.regress("y ~ 0 + one + x", transformed, cluster=unit)
    assert_allclose(*(model.wild_bootstrap("x = 2", draws=50, seed=1).draws for model in (fit, plain)))
    assert result.df == len(subsamples) - 1 and "variance components" in result.notes[0]


def test_units_are_drawn_with_equal_probability():
    units = random_draws.TILE_SIZE + 100
    frequencies = draw_multipliers(random_draws.draw_frequencies, 200, units)
    assert (frequencies.sum(axis=1) == units).all()
    assert stats.chisquare(frequencies.sum(axis=0)).pvalue > 0.001
    assert frequencies[:, random_draws.TILE_SIZE :].sum(axis=1).var() == pytest.approx(100 * (1 - 100 / units), rel=0.3)


@pytest.mark.parametrize("cluster", [None, "id"])
@pytest.mark.parametrize("absorbed", ["", "| id + t"])
def test_wild_draws_equal_refits(absorbed, cluster):
    data = make_panel()
    fit = pb.regress(f"y ~ x + z {absorbed}", data, cluster=cluster, weights="w")
    codes = np.arange(len(data)) if cluster is None else data[cluster].to_numpy()
    signs = draw_multipliers(
        lambda *arguments: random_draws.draw_wild_weights(*arguments, "rademacher"), 5, codes.max() + 1
    )[:, codes]
    nuisance = EFFECTS[absorbed](data)
    e = fit_dense(data["y"], data["x", "z"], nuisance, data["w"]).residual
    inflation = np.sqrt((len(data) - 3) / (fit.df_resid + (14 if cluster else 0))) if absorbed else 1
    expected = [fit_dense(data["y"] - e + e * inflation * v, data["x", "z"], nuisance, data["w"]).coef for v in signs]
    assert_allclose(fit.bootstrap(5, method="wild", seed=1).draws["x", "z"], expected, rtol=1e-9)


def test_residual_draws_equal_refits():
    data = make_panel()
    sqrt_weights = np.sqrt(data["w"].to_numpy())
    e = fit_dense(data["y"], data["x", "z"], None, data["w"]).residual
    centered, sizes = e * sqrt_weights - np.mean(e * sqrt_weights), np.array([len(data)])
    resampled = random_draws.run_batches(
        lambda rng, *_: shuffles.resample_values(rng, 5, centered, sizes, True), 5, 5, 1, ""
    )
    expected = [
        fit_dense(data["y"] - e + errors / sqrt_weights, data["x", "z"], None, data["w"]).coef for errors in resampled
    ]
    fit = pb.regress("y ~ 0 + x + z", data, weights="w", vcov="iid")
    assert_allclose(fit.bootstrap(5, method="residual", seed=1).draws, expected, rtol=1e-9)


@pytest.mark.parametrize(("method", "vcov"), [("residual", "iid"), ("wild", "hc1")])
def test_absorbed_effects_do_not_shrink_the_standard_errors(method, vcov):
    fit = pb.regress("y ~ x | id", make_panel(units=100, periods=2), vcov=vcov)
    assert fit.bootstrap(4000, method=method, seed=1).se["x"] == pytest.approx(fit.se["x"], rel=0.04)


def test_two_period_effects_do_not_inflate_row_resampling_errors():
    data = make_panel(units=300, periods=2)
    fit = pb.regress("y ~ x | id", data)
    differences = data.group_by("id").agg(pl.col("y", "x").diff().last())
    expected = pb.regress("y ~ 0 + x", differences, vcov="hc1").se["x"]
    bootstrap = fit.bootstrap(2000, seed=1)
    assert bootstrap.cluster == "id" and "resampled whole" in bootstrap.notes[0]
    assert [bootstrap.se["x"], fit.jackknife().se["x"]] == pytest.approx([expected] * 2, rel=0.06)


@pytest.mark.parametrize(("absorbed", "weights"), [("", None), ("", "w"), ("| t", None)])
def test_two_period_dummies_are_resampled_like_absorbed_effects(absorbed, weights):
    data = make_panel(units=30, periods=2)
    with_dummies = pb.regress(f"y ~ x + factor(id) {absorbed}", data, weights=weights)
    with_effects = pb.regress(f"y ~ x | id {absorbed.replace('|', '+')}", data, weights=weights)
    assert with_dummies.jackknife().se["x"] == pytest.approx(with_effects.jackknife().se["x"])
    assert_allclose(*(fit.bootstrap(20, seed=1).draws["x"] for fit in (with_dummies, with_effects)), rtol=1e-7)


@pytest.mark.parametrize("absorbed", ["", "| id", "| id + t"])
@pytest.mark.parametrize("cluster", ["id", "name", "firm:g"])
def test_seeded_cluster_draws_do_not_depend_on_row_order(algorithm, absorbed, cluster):
    data = make_panel().with_columns(name=pl.format("unit {}", "id"))
    fits = [
        pb.regress(f"y ~ x + z {absorbed}", rows, cluster=cluster)
        for rows in (data, data.sample(fraction=1, shuffle=True, seed=1))
    ]
    for method in "pairs", "wild":
        assert_allclose(*(fit.bootstrap(8, method=method, seed=1).draws for fit in fits), rtol=1e-7)
    assert_allclose(*(fit.wild_bootstrap("x = 2", draws=20, seed=1).draws for fit in fits), rtol=1e-6)


@pytest.mark.parametrize(("method", "cluster"), [("pairs", None), ("pairs", "id"), ("wild", None), ("residual", None)])
def test_counts_equal_repeated_rows(method, cluster):
    data = make_panel()
    counted = pb.regress("y ~ x + z | t", data, counts="c", cluster=cluster).bootstrap(30, method=method, seed=1)
    repeated = pb.regress("y ~ x + z | t", data[np.arange(len(data)).repeat(data["c"])], cluster=cluster)
    assert_allclose(counted.draws, repeated.bootstrap(30, method=method, seed=1).draws, rtol=1e-9)


def test_huge_counts_are_drawn_as_counts(algorithm):
    fit = pb.regress("y ~ x | g", make_panel().with_columns(pl.col("c") * 10**9), counts="c", vcov="hc0")
    assert fit.bootstrap(300, seed=1).se["x"] == pytest.approx(fit.se["x"], rel=0.15)
    with pytest.raises(pb.DataError, match="over the limit"):
        fit.bootstrap(method="wild")


def test_intervals_and_joint_tests_follow_from_the_draws():
    data = make_panel()
    fit = pb.regress("y ~ x + z", data, cluster="id")
    result = fit.bootstrap(500, seed=1)
    draws, coef = result.draws.to_numpy(), np.asarray(fit.coef)
    assert_allclose(result.vcov, np.cov(draws.T), rtol=1e-9)
    assert_allclose(result.tidy(0.9)["conf_high"], coef + stats.t.ppf(0.95, 14) * draws.std(axis=0, ddof=1))
    assert_allclose(result.tidy(0.9, "percentile")["conf_low"], np.quantile(draws, 0.05, axis=0))
    discrepancies = coef[1:] - [2, -1]
    test = result.test("x = 2", "z = -1", "x + z = 1")
    assert (test.df, test.df_resid) == (2, 14)
    assert test.statistic == pytest.approx(discrepancies @ np.linalg.solve(result.vcov[1:, 1:], discrepancies) / 2)


@pytest.mark.parametrize("cluster", [None, "id"])
def test_bca_uses_the_influence_of_each_unit(cluster):
    data = make_panel().with_columns(pl.col("y").exp())
    fit = pb.regress("y ~ x", data, cluster=cluster)
    result = fit.bootstrap(999, seed=1)
    members = np.eye(len(data)) if cluster is None else make_dummies(data, cluster).T
    influence = np.array(
        [
            fit_dense(data["y"], data["x"], np.ones((len(data), 1)), 1 + 1e-6 * indicator).coef[0]
            for indicator in members
        ]
    )
    influence -= fit.coef["x"]
    a, draws = np.sum(influence**3) / np.sum(influence**2) ** 1.5 / 6, result.draws["x"].to_numpy()
    bias = stats.norm.ppf(np.mean(draws < fit.coef["x"]))
    z = bias + stats.norm.ppf([0.05, 0.95])
    expected = np.quantile(draws, stats.norm.cdf(bias + z / (1 - a * z)))
    assert_allclose(result.tidy(0.9, "bca")["conf_low", "conf_high"].row(1), expected, rtol=1e-4)


@given(st.integers(-6, 6), st.sampled_from([0, 1e6]), st.sampled_from(["pairs", "wild", "residual"]))
def test_draws_are_invariant_to_scale_and_offset(power, offset, method):
    data = make_panel()
    transformed = data.with_columns(x=(pl.col("x") + offset) * 10.0**power)
    before, after = (pb.regress("y ~ x + z", rows).bootstrap(20, method=method, seed=1) for rows in (data, transformed))
    assert_allclose(after.draws["x"] * 10.0**power, before.draws["x"], rtol=1e-7)


def test_a_result_records_its_seed_and_pickles():
    fit = pb.regress("y ~ x", make_panel())
    result = fit.bootstrap(20, cluster="firm")
    assert result.df == 4 and "only 5 clusters" in result.notes[0]
    assert_array_equal(fit.bootstrap(20, cluster="firm", seed=result.seed).draws, result.draws)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_joint_test_of_an_ill_conditioned_design_matches_the_centered_design():
    data = make_panel().with_columns(year=pl.col("t") + 2000.0)
    raw = pb.regress("y ~ year + I(year**2)", data).bootstrap(200, seed=1)
    centered = pb.regress("y ~ t + I(t**2)", data).bootstrap(200, seed=1)
    assert raw.test(*raw.terms[1:]).statistic == pytest.approx(centered.test(*centered.terms[1:]).statistic, rel=1e-6)


@pytest.mark.parametrize("method", ["pairs", "wild"])
@pytest.mark.parametrize(("fit_cluster", "draw_cluster"), [("id", None), (None, "id"), (None, None)])
def test_term_that_depends_on_one_unit_has_no_standard_error(method, fit_cluster, draw_cluster):
    data = make_panel()
    is_clustered = bool(fit_cluster or draw_cluster)
    is_treated = pl.col("id") == data["id"][0] if is_clustered else pl.int_range(pl.len()) == 0
    fit = pb.regress("y ~ x + treated", data.with_columns(treated=is_treated.cast(int)), cluster=fit_cluster)
    bootstrap = fit.bootstrap(50, method=method, cluster=draw_cluster, seed=1)
    assert np.isnan(bootstrap.se["treated"]) and bootstrap.se["x"] > 0
    assert f"treated: it depends on one {'cluster of id' if is_clustered else 'observation'}" in bootstrap.notes[-1]
    with pytest.raises(pb.EstimationError, match="depends on"):
        bootstrap.test("treated")


def test_few_effective_clusters_lower_the_df_of_the_table_and_the_test_alike():
    data = make_panel().with_columns(treated=(pl.col("id") < 3).cast(int))
    fit = pb.regress("y ~ treated", data, cluster="id")
    bootstrap, expected_df = fit.bootstrap(50, method="wild", seed=1), fit.test("treated").df_resid
    expected = 2 * stats.t.sf(abs(fit.coef["treated"]) / bootstrap.se["treated"], expected_df)
    assert expected_df < 5
    assert [bootstrap.test("treated").p_value, bootstrap.tidy()["p_value"][1]] == pytest.approx([expected] * 2)
    assert f"t on {expected_df:.1f} to " in str(bootstrap)
