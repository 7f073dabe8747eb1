import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from reference import fit_dense, make_dummies, make_panel
from scipy import stats

import paribus as pb
from paribus.inference.max_t import compute_max_t_critical_value, compute_stepdown_p_values

DATA = make_panel(units=60, keep=0.9).with_columns(
    v=pl.when(pl.int_range(pl.len()) % 5 > 0).then(1e5 * pl.col("y") * pl.col("w"))
)


def compute_influence(outcome, names, weights, absorbs):
    """Each input row's contribution to the first slope, which is zero outside the sample."""
    is_used = DATA[outcome].is_not_null().to_numpy()
    rows = DATA.filter(is_used)
    nuisance = make_dummies(rows, "t") if absorbs else np.ones((len(rows), 1))
    dense = fit_dense(rows[outcome], rows.select(names), nuisance, rows[weights] if weights else None)
    influence = np.zeros(len(DATA))
    influence[is_used] = dense.scores @ dense.bread[0]
    return influence


@pytest.mark.parametrize("cluster", [None, "id", "firm:g", ["id", "firm"]])
@pytest.mark.parametrize(("weights", "effects"), [(None, ""), ("w", " | t")])
def test_the_joint_covariance_is_that_of_the_stacked_scores(cluster, weights, effects):
    fits = pb.regress_many([f"y ~ x + z{effects}", f"v ~ x{effects}"], DATA, cluster=cluster, weights=weights)
    keys = [cluster] if isinstance(cluster, str) else cluster or []
    kernels = [(dummies := make_dummies(DATA, *key.split(":"))) @ dummies.T for key in keys]
    kernel = np.max(kernels, axis=0) if kernels else np.eye(len(DATA))
    scores = np.array(
        [compute_influence("y", ["x", "z"], weights, effects), compute_influence("v", ["x"], weights, effects)]
    )
    meat = scores @ kernel @ scores.T
    errors = np.array([(fit if cluster else fit.with_vcov("hc1")).se["x"] for fit in fits])
    covariance = meat * np.outer(scale := errors / np.sqrt(meat.diagonal()), scale)
    contrast = np.array([1, -1e-5])
    result = fits.estimate("m1.x - m2.x / 100000")
    assert result.std_error == approx(np.sqrt(contrast @ covariance @ contrast))
    coef = np.array([fit.coef["x"] for fit in fits])
    assert fits.test("m1.x", "m2.x = 0").statistic == approx(coef @ np.linalg.solve(covariance, coef) / 2)
    assert result.df == min(fit.estimate("x").df for fit in fits)


def test_counts_equal_repeated_rows():
    repeated = DATA.select(pl.all().repeat_by("c").explode())
    actual = pb.regress_many("c(y, v) ~ x", DATA, counts="c").estimate("m2.x / m1.x")
    assert actual.std_error == approx(pb.regress_many("c(y, v) ~ x", repeated).estimate("m2.x / m1.x").std_error)


@pytest.mark.parametrize("options", [{"vcov": "hc0"}, {"cluster": "firm"}])
def test_levels_of_by_equal_an_interacted_model(options):
    data = make_panel(units=400).with_columns(part=pl.col("id") % 40)
    fits, pooled = (
        pb.regress_many("y ~ x", data, by="part", **options),
        pb.regress("y ~ x:factor(part) | part", data, **options),
    )
    factors = [(fit if "cluster" in options else fit.with_vcov("hc1")).covariance.small_sample_factor for fit in fits]
    contrast = np.cos(np.arange(40))
    scaled = contrast * np.sqrt(np.array(factors) / pooled.covariance.small_sample_factor)
    actual = fits.estimate(" + ".join(f"({value}) * m{i + 1}.x" for i, value in enumerate(contrast)))
    assert actual.std_error == approx(np.sqrt(scaled @ pooled.vcov @ scaled))


def test_generalized_and_instrumented_models_keep_their_own_variance():
    for fits in (
        pb.regress_many("c(c, w) ~ x", DATA, family="poisson"),
        pb.regress_many("c(y, v) ~ 1 | x ~ t", DATA, vcov="hc1"),
    ):
        result = fits.estimate("m2.x")
        assert (result.std_error, result.p_value) == approx((fits[1].se["x"], fits[1].p["x"]))


def test_names_of_factors_and_expressions():
    fits = pb.regress_many("c(y, z) ~ log(w) + g * `a b`", DATA.rename({"x": "a b"}), vcov="hc1")
    difference = pb.regress("I(y - z) ~ log(w) + g * x", DATA, vcov="hc1")
    for text, single in [
        ("m1.g = m2.g", "g"),
        ("m1.log(w) = m2.log(w)", "log(w)"),
        ("m1.g[west] = m2.g[west]", "g[west]"),
        ("m1.`a b` = m2.`a b`", "x"),
        ("`m1.g[west]:a b` = `m2.g[west]:a b`", "g[west]:x"),
    ]:
        assert fits.test(text).statistic == approx(difference.test(single).statistic)


def test_what_one_cluster_determines_has_no_standard_error_across_models():
    data = DATA.with_columns(treated=(pl.col("id") == 3).cast(int))
    fits = pb.regress_many("c(y, z) ~ treated", data, cluster="id")
    assert np.isnan(fits.estimate("m1.treated - m2.treated").std_error)
    with pytest.raises(pb.EstimationError, match="one cluster"):
        fits.test("m1.treated = m2.treated")


def test_few_effective_clusters_lower_the_degrees_of_freedom():
    fits = pb.regress_many("c(y, z) ~ treated", DATA.with_columns(treated=pl.col("id") < 4), cluster="id")
    term = fits[0].terms[1]
    assert (
        fits.estimate(f"`m1.{term}` - `m2.{term}`").df == approx(fits[0].estimate(term).df)
        and fits[0].estimate(term).df < 5
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [("x = 0", "m1.x"), ("m3.x", "no model 3"), ("m1.x = m2.z", "In model m2"), ("m1.x > 0", "equalities")],
)
def test_invalid_hypothesis(text, message):
    with pytest.raises(pb.FormulaError, match=message):
        pb.regress_many(["y ~ x + z", "y ~ x"], DATA).test(text)


def test_serial_correlation_is_refused():
    fits = pb.regress_many("c(y, z) ~ x", DATA, vcov=pb.DriscollKraay(time="t", lags=1))
    with pytest.raises(pb.EstimationError, match="DriscollKraay"):
        fits.test("m1.x = m2.x")


def test_stepdown_p_values_equal_multivariate_normal_probabilities():
    correlation = np.array([[1, 0.8, -0.3], [0.8, 1, 0.1], [-0.3, 0.1, 1]])
    z = np.array([2.0, 2.4, 1.1])

    def compute_tail(index, members):
        bound = np.full(len(members), z[index])
        return 1 - stats.multivariate_normal(cov=correlation[np.ix_(members, members)]).cdf(bound, lower_limit=-bound)

    expected = [compute_tail(0, [0, 2]), compute_tail(1, [0, 1, 2]), compute_tail(2, [2])]
    assert_allclose(compute_stepdown_p_values(2 * stats.norm.sf(z), correlation, 1), expected, atol=2e-3)
    bound = compute_max_t_critical_value(correlation, np.inf, 0.9)
    assert stats.multivariate_normal(cov=correlation).cdf(bound, lower_limit=-bound) == approx(0.9, abs=2e-3)


def test_adjust_of_independent_levels_is_holm_sidak():
    fits = pb.regress_many("w ~ z", DATA, by="t", vcov="hc1")
    p = np.array([fit.p["z"] for fit in fits])
    expected = np.maximum.accumulate(1 - (1 - np.sort(p)) ** np.arange(len(p), 0, -1))[np.argsort(np.argsort(p))]
    adjusted = fits.adjust("z", seed=1)
    assert_allclose(adjusted, expected, atol=4e-3)
    assert_allclose(adjusted.tidy()["unadjusted_p_value"], p)
    assert list(adjusted) == list(fits.adjust("z", seed=1))


def test_a_model_without_the_term_is_not_a_test():
    fits = pb.regress_many("w ~ sw(x, z)", DATA, vcov="hc1")
    assert_allclose(fits.adjust("z"), [np.nan, fits[1].p["z"]])
    with pytest.raises(pb.FormulaError, match="any model"):
        fits.adjust("zz")


def test_adjust_leaves_out_an_exact_fit():
    data = DATA.with_columns(group=pl.when(pl.int_range(pl.len()) < 2).then(2).otherwise(pl.col("id") % 2))
    fits = pb.regress_many("y ~ x", data, by="group", vcov="hc1")
    adjusted = fits.adjust("x", seed=1)
    assert_allclose(list(adjusted), [*fits[:2].adjust("x", seed=1), np.nan])
    assert adjusted.tidy()["estimate"].to_list() == approx([fit.coef["x"] for fit in fits])
    with pytest.raises(pb.EstimationError, match="with group = 2 fits every observation exactly"):
        fits.test("m1.x = m3.x")


@pytest.mark.parametrize("method", ["test", "estimate"])
def test_empty_slice_is_an_error(method):
    with pytest.raises(pb.EstimationError, match="empty"):
        getattr(pb.regress_many("y ~ x", DATA)[:0], method)("m1.x")
