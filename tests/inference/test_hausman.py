import numpy as np
import polars as pl
import pytest
from pytest import approx
from reference import make_panel

import paribus as pb


@pytest.fixture(params=[1.0, 0.55], ids=["balanced", "unbalanced"])
def data(request):
    """`s` and `region` are constant within groups. In the unbalanced panel, some groups are singletons."""
    frame = make_panel(4, units=40, periods=5, keep=request.param).sample(fraction=1, shuffle=True, seed=0)
    return frame.with_columns(s=(1.7 * pl.col("id")).sin(), region=pl.format("r{}", pl.col("id") % 8))


def fit_both_models(data, terms="x + z", **options):
    return pb.regress(f"y ~ {terms} | id", data, **options), pb.random_effects(f"y ~ {terms}", data, group="id")


def compute_mundlak_statistic(data, random, columns, tested, **covariance_options):
    """Return the chi-squared statistic for the group means of `tested`, from explicitly transformed columns."""
    data = data.join(random.theta, left_on="id", right_on="level").with_columns(one=1.0)
    data = data.with_columns(pl.col(tested).mean().over("id").name.prefix("mean_"))
    names = ["one", *columns, *(f"mean_{name}" for name in tested)]
    data = data.with_columns(pl.col("y", *names) - pl.col("theta") * pl.col("y", *names).mean().over("id"))
    fit = pb.regress("y ~ 0 + " + " + ".join(names), data, **covariance_options)
    discrepancies = np.asarray(fit.coef)[-len(tested) :]
    return discrepancies @ np.linalg.solve(fit.vcov[-len(tested) :, -len(tested) :], discrepancies)


def test_is_classic_exactly_when_the_difference_is_definite():
    methods = set()
    for seed in range(16):
        data = make_panel(seed, units=40, periods=4 + seed % 2 * 8, keep=0.8).with_columns(s=pl.col("id").sin())
        within, random = fit_both_models(data, "x + z + s")
        test = pb.hausman(within, random)
        discrepancies, difference = (
            np.asarray(within.coef) - np.asarray(random.coef)[1:3],
            within.vcov - random.vcov[1:3, 1:3],
        )
        if np.linalg.eigvalsh(difference)[0] > 0:
            expected = "classic", approx(discrepancies @ np.linalg.solve(difference, discrepancies))
        else:
            expected = "Mundlak", approx(compute_mundlak_statistic(data, random, ["x", "z", "s"], ["x", "z"]))
            assert "not positive definite" in str(test)
        assert (test.method, test.statistic) == expected and test.p_value == approx(np.exp(-test.statistic / 2))
        methods.add(test.method)
    assert len(methods) == 2


@pytest.mark.parametrize("covariance_options", [{"cluster": "id"}, {"cluster": "region"}, {"vcov": "hc1"}])
def test_a_robust_covariance_on_either_fit_gives_mundlaks_form(data, covariance_options):
    within, random = fit_both_models(data, "x + z + s")
    expected = compute_mundlak_statistic(data, random, ["x", "z", "s"], ["x", "z"], **covariance_options)
    for test in (
        pb.hausman(within.with_vcov(**covariance_options), random),
        pb.hausman(random.with_vcov(**covariance_options), within),
    ):
        assert test.tidy().row(0)[:3] == ("Mundlak", approx(expected), 2) and "Mundlak" in str(test)


def test_clustered_p_value_is_that_of_the_cr2_f_test(data):
    within, random = fit_both_models(data, cluster="id")
    explicit = [pb.hausman(*(fit.with_vcov(vcov, cluster="id") for fit in (within, random))) for vcov in ("cr1", "cr2")]
    actual = pb.hausman(within, random)
    assert actual.statistic == approx(explicit[0].statistic)
    assert actual.p_value == approx(explicit[1].f.p_value)
    assert explicit[0].p_value == explicit[0].f.p_value


def test_absorbed_years_match_year_dummies():
    data = make_panel(units=40).with_columns(age=pl.col("t") + pl.col("id") % 7)
    random = pb.random_effects("y ~ x + age + factor(t)", data, group="id")
    years = {f"t{t}": (pl.col("t") == t).cast(float) for t in range(1, 6)}
    expected = compute_mundlak_statistic(data.with_columns(**years), random, ["x", "age", *years], ["x"])
    test = pb.hausman(pb.regress("y ~ x + age | id + t", data), random)
    assert (test.statistic, test.df) == (approx(expected), 1)


def test_singletons_do_not_change_the_scale_of_a_term():
    data = make_panel(3, units=60, periods=3, keep=0.5)
    assert fit_both_models(data)[0].dropped["singleton"]
    assert pb.hausman(*fit_both_models(data, "scale(x) + z")).statistic == approx(
        pb.hausman(*fit_both_models(data)).statistic
    )


def test_a_scan_gives_the_same_test(data, scanned):
    expected = pb.hausman(*fit_both_models(data, cluster="region"))
    assert pb.hausman(*fit_both_models(scanned(data), cluster="region")).statistic == approx(expected.statistic)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | id", {"where": "t > 1"}, "rows"),
        ("y ~ x | id", {"where": "t < 5"}, "differ in their rows"),
        ("y ~ x + z | id", {"where": "t > 0"}, "same terms"),
        ("y ~ x | id + t", {"where": "t > 0"}, "same terms"),
        ("y ~ x | firm", {"where": "t > 0"}, "does not absorb"),
        ("y ~ x | id", {"weights": "w"}, "weights"),
        ("y ~ x", {}, "absorbs no group effects"),
    ],
)
def test_refuses_fits_that_do_not_compare(formula, options, message):
    random = pb.random_effects("y ~ x", make_panel(), group="id", where="t > 0")
    with pytest.raises(pb.ParibusError, match=message):
        pb.hausman(pb.regress(formula, make_panel(), **options), random)


def test_rejects_arguments_of_the_wrong_kind():
    within, random = fit_both_models(make_panel())
    for arguments, message in [((within, "y ~ x"), "not a str"), ((within, within), "no variance components")]:
        with pytest.raises(pb.EstimationError, match=message):
            pb.hausman(*arguments)
    with pytest.raises(pb.EstimationError, match="random effects fit"):
        pb.hausman(random, random)


def test_needs_a_term_that_varies_both_ways():
    with pytest.raises(pb.EstimationError, match="nothing to compare"):
        pb.hausman(*fit_both_models(make_panel(), "factor(t)"))
