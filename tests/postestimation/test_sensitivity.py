"""The omitted variable is built, and the model fitted again with it."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from reference import fit_dense, make_dummies

import paribus as pb


def with_confounder(data, controls, r2_term, r2_outcome, weights=None):
    """With a column u that has these partial R² with z and y, and pulls z's coefficient towards zero."""
    both = np.column_stack([controls, data["z"]])
    fit, term = (
        fit_dense(data["y"], data["z"], controls, weights),
        fit_dense(data["z"], controls, None, weights).residual,
    )
    orthogonal_noise = fit_dense(
        np.sin(np.arange(len(data))), np.column_stack([both, data["y"]]), None, weights
    ).residual
    term, noise, orthogonal_noise = (v / np.sqrt(fit.weights @ v**2) for v in (term, fit.residual, orthogonal_noise))
    rest = np.sqrt(r2_outcome) * noise + np.sqrt(1 - r2_outcome) * orthogonal_noise
    return data.with_columns(u=np.sign(fit.coef[0]) * np.sqrt(r2_term) * term + np.sqrt(1 - r2_term) * rest)


@pytest.mark.parametrize("formula, weights", [("y ~ z + x{} + factor(t)", None), ("y ~ z + x{} | t", "w")])
def test_bounds_match_a_refit_with_the_confounder(data, formula, weights):
    def refit(r2_term, r2_outcome):
        controls = np.column_stack([data["x"], make_dummies(data, "t")])
        frame = with_confounder(data, controls, r2_term, r2_outcome, weights and data[weights])
        return pb.regress(formula.format(" + u"), frame, weights=weights, vcov="iid").tidy().filter(term="z")

    fit = pb.regress(formula.format(""), data, weights=weights, vcov="iid")
    actual = fit.sensitivity("z", "x", times=0.05)
    assert refit(actual.robustness_value, actual.robustness_value)["estimate"][0] == approx(0, abs=1e-9)
    assert refit(actual.robustness_value_alpha, actual.robustness_value_alpha)["p_value"][0] == approx(0.05)
    half = fit.sensitivity("z", reduction=0.5).robustness_value
    assert refit(half, half)["estimate"][0] == approx(fit.coef["z"] / 2)
    columns = ["estimate", "std_error", "conf_low", "conf_high"]
    assert actual.bounds[columns].row(0) == approx(refit(*actual.bounds.row(0)[1:3])[columns].row(0))


def test_a_confounder_as_strong_as_the_benchmark_reaches_the_bound():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(200, 4))
    a, twin, innovation, noise = np.linalg.qr(draws - draws.mean(axis=0))[0].T
    d = a + twin + 3 * innovation
    frame = {"y": d + a + twin + 3 * noise, "d": d, "a": a, "twin": twin}
    bound = pb.regress("y ~ d + a", frame).sensitivity("d", "a", times=1).bounds
    assert bound["estimate"][0] == approx(pb.regress("y ~ d + a + twin", frame).coef["d"])


def test_a_factor_or_a_list_is_one_benchmark(data):
    fit = pb.regress("y ~ z + x + g + d", data)
    share = 1 - pb.regress("z ~ x + g + d", data).rss / pb.regress("z ~ x", data).rss
    assert fit.sensitivity("z", ["g", "d"]).bounds["r2_term"][0] == approx(share / (1 - share))


def test_the_covariance_changes_the_intervals_only(data):
    plain, clustered = (pb.regress("y ~ z + x + d", data, cluster=cluster) for cluster in (None, "id"))
    classical_result, clustered_result = plain.sensitivity("z", "d"), clustered.sensitivity("z", "d")
    assert clustered_result.robustness_value == approx(classical_result.robustness_value)
    assert clustered_result.bounds["estimate"].to_list() == approx(classical_result.bounds["estimate"].to_list())
    assert clustered_result.bounds["std_error"][0] == approx(clustered.se["z"]) and "clustered" in str(clustered_result)


def test_an_impossible_strength_gives_no_number(data):
    actual = pb.regress("y ~ x + p", data).sensitivity("x", "p")
    assert actual.bounds.select(pl.col("estimate").is_nan().all()).item() and "No variable can be" in str(actual)


@pytest.mark.parametrize(
    "formula, arguments, options, message",
    [
        ("y ~ x + g", ["xx"], {}, "not among"),
        ("y ~ x + g", ["g"], {}, r"g\[north\]"),
        ("y ~ x + g", ["(Intercept)"], {}, "slope"),
        ("y ~ x + g", ["x", "x"], {}, "other than"),
        ("y ~ x + g", ["x", "g"], {"times": -1}, "positive"),
        ("y ~ x + g", [3], {}, "text"),
        ("y ~ x + treated | id", ["treated"], {}, "omitted"),
        ("y ~ d | x ~ p", ["x"], {}, "reduced form"),
    ],
)
def test_invalid_arguments_are_refused(data, formula, arguments, options, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.regress(formula, data).sensitivity(*arguments, **options)
