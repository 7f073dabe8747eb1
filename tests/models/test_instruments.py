import pickle

import numpy as np
import polars as pl
import pytest
from linearmodels.iv import IV2SLS
from numpy.testing import assert_allclose
from pytest import approx
from reference import assert_same_fit, fit_dense, make_dummies, make_panel

import paribus as pb


def make_market(seed=0, strength=1.0, units=40):
    """`p` and `q` share a shock with the outcome; a, b and e move them and nothing else."""
    d = make_panel(seed, units=units, keep=0.9)
    rng = np.random.default_rng(seed + 100)
    a, b, e, shock, noise, other = rng.normal(size=(6, len(d)))
    p, q = strength * (a + 0.5 * b) + shock + noise + 0.3 * d["x"].to_numpy(), b - e + 0.5 * shock + other
    return d.with_columns(a=a, b=b, e=e, p=p, q=q, y=pl.col("y") + p - 2 * q + 2 * shock)


@pytest.mark.parametrize("effects", [[], ["id"], ["id", "t", "firm"]])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("vcov", ["iid", "hc1", "cr1"])
def test_two_stages_equal_the_dense_computation(effects, weights, vcov):
    d = make_market().with_columns(k=pl.int_range(pl.len()) % 17)
    w = d[weights] if weights else None
    nuisance = np.hstack([np.ones((len(d), 1)), *(make_dummies(d, effect) for effect in effects)])
    projected = [d[name] - fit_dense(d[name], d["x", "a", "b", "e"], nuisance, w).residual for name in "pq"]
    expected_fit = fit_dense(d["y"], np.column_stack([*projected, d["x"]]), nuisance, w)
    expected_fit.residual = (
        expected_fit.residual - np.column_stack([d["p"] - projected[0], d["q"] - projected[1]]) @ expected_fit.coef[:2]
    )
    n, k = len(d), d["k"].to_numpy()
    expected = {
        "iid": expected_fit.iid(),
        "hc1": expected_fit.sandwich(np.eye(n)) * n / expected_fit.df,
        "cr1": expected_fit.sandwich(k == k[:, None]) * 17 / 16 * (n - 1) / expected_fit.df,
    }[vcov]

    formula = " | ".join(filter(None, ["y ~ x", " + ".join(effects), "p + q ~ a + b + e"]))
    fit = pb.regress(formula, d, weights=weights, vcov=vcov, cluster="k" if vcov == "cr1" else None)

    assert fit.terms[-3:] == ("p", "q", "x")
    assert_allclose(np.asarray(fit.coef)[-3:], expected_fit.coef, rtol=1e-9)
    assert_allclose(fit.vcov[-3:, -3:], expected, rtol=1e-8)
    assert_allclose(fit.augment()["residual"], expected_fit.residual, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"cluster": "id", "weights": "w"}, {"counts": "c", "vcov": "hc1"}])
def test_the_first_stage_is_the_fit_that_its_formula_gives(options):
    d = make_market()
    fit = pb.regress("y ~ x + g | t | p ~ a + b", d, **options)
    stage = pickle.loads(pickle.dumps(fit)).first_stage["p"]
    alone = pb.regress(stage.formula, d, **options)

    assert stage.formula == "p ~ x + g + a + b | t"
    assert_same_fit(stage, alone)
    assert stage.r2 == approx(alone.r2)
    assert_allclose(stage.augment()["fitted"], alone.augment()["fitted"])
    assert fit.first_stage_f["p"].statistic == approx(alone.test("a", "b").statistic)
    assert fit.first_stage_f["p"].phrase in str(fit)


def test_the_conditional_f_is_sanderson_and_windmeijers():
    d = make_market()
    residuals = pb.regress("p ~ x | q ~ a + b + e", d).augment()["residual"]
    joint = pb.regress("u ~ x + a + b + e", d.with_columns(u=residuals)).test("a", "b", "e")
    actual = pb.regress("y ~ x | p + q ~ a + b + e", d).first_stage_f["p"]
    assert (actual.statistic, actual.df) == (approx(joint.statistic * 3 / 2), 2)


def test_sargan_and_hansen_agree_with_their_definitions():
    d = make_market()
    frame = d.with_columns(one=1.0).to_pandas()
    peer = IV2SLS(frame.y, frame[["one", "x"]], frame[["p"]], frame[["a", "b", "e"]]).fit()
    fit = pb.regress("y ~ x | p ~ a + b + e", d)
    assert (fit.overidentification().statistic, fit.overidentification().df) == (approx(peer.sargan.stat), 2)

    z, x = frame[["one", "x", "a", "b", "e"]].to_numpy(), frame[["one", "x", "p"]].to_numpy()
    weight = np.linalg.inv(z.T * peer.resids.to_numpy() ** 2 @ z)
    second_step = np.linalg.solve(x.T @ z @ weight @ z.T @ x, x.T @ z @ weight @ z.T @ frame.y)
    moments = z.T @ (frame.y - x @ second_step)
    assert fit.with_vcov("hc1").overidentification().statistic == approx(moments @ weight @ moments)


@pytest.mark.parametrize(
    ("options", "group", "nested"),
    [
        ({"vcov": "hc1"}, "row", False),
        ({"vcov": pb.NeweyWest(time="t", unit="id", lags=0)}, "row", False),
        ({"cluster": "row"}, "row", False),
        ({"cluster": "block"}, "block", False),
        ({"cluster": "id"}, "id", True),
        ({"vcov": pb.Conley(lat="id", lon="lon", km=1)}, "id", True),
    ],
)
def test_hansen_j_counts_absorbed_effects_unless_nested(options, group, nested):
    data = make_market().with_row_index("row").with_columns(block=pl.col("row") % 30, lon=pl.col("id"))
    fit, effects = pb.regress("y ~ 1 | id | p ~ a + b", data, **options), make_dummies(data, "id")
    within = data["y", "p", "a", "b"].to_numpy()
    within = within - effects @ np.linalg.lstsq(effects, within)[0]
    y, x, z = within[:, 0], within[:, 1], within[:, 2:]
    scores = make_dummies(data, group).T @ (z * (y - x * fit.coef["p"])[:, None])
    weight = np.linalg.inv(scores.T @ scores)
    moments = z.T @ (y - x * (x @ z @ weight @ z.T @ y) / (x @ z @ weight @ z.T @ x))
    factor = 1 if nested else 1 - effects.shape[1] / len(data)
    assert fit.overidentification().statistic == approx(moments @ weight @ moments * factor)


@pytest.mark.parametrize("options", [{}, {"vcov": "hc1"}, {"cluster": "id", "weights": "w"}])
def test_wu_hausman_tests_the_first_stage_residuals(options):
    d = make_market()
    fit = pb.regress("y ~ x | id | p + q ~ a + b + e", d, **options)
    wider = d.with_columns(**{f"v{name}": stage.augment()["residual"] for name, stage in fit.first_stage.items()})
    expected_fit, actual = (
        pb.regress("y ~ x + p + q + vp + vq | id", wider, **options).test("vp", "vq"),
        fit.wu_hausman(),
    )
    assert (actual.statistic, actual.df, actual.df_resid) == (approx(expected_fit.statistic), 2, expected_fit.df_resid)


def test_the_anderson_rubin_set_is_every_value_that_the_test_accepts():
    shapes = set()
    choices = [{}, {"vcov": "hc1"}, {"cluster": ["id", "t"], "weights": "w"}]
    for seed in range(15):
        d, options = make_market(seed, strength=0.2, units=30), choices[seed % 3]
        fit = pb.regress("y ~ x + q | firm | p ~ a + b", d, **options)
        intervals = fit.anderson_rubin().intervals
        shapes.add((len(intervals), int(np.isinf(intervals).sum())))

        def p_value(b, d=d, options=options):
            shifted = d.with_columns(pl.col("y") - b * pl.col("p"))
            return pb.regress("y ~ x + q + a + b | firm", shifted, **options).test("a", "b").p_value

        for edge in filter(np.isfinite, np.ravel(intervals)):
            assert p_value(edge) == approx(0.05, abs=1e-8)
        for b in -1e4, -3, 1, 6:
            assert any(low < b < high for low, high in intervals) == (p_value(b) > 0.05)
        assert ("Anderson-Rubin" in str(fit)) == (fit.first_stage_f["p"].statistic < 10)
    assert shapes >= {(1, 0), (2, 2), (1, 2)}


def test_collinear_instruments_and_endogenous_terms_are_omitted():
    d = make_market().with_columns(a2=2 * pl.col("a"), p2=pl.col("p") + pl.col("x"))
    fit = pb.regress("y ~ x | p + p2 ~ a + a2 + b", d)
    assert dict(fit.omitted) == {"p2": "p2 = x + p", "a2": "a2 = 2*a"}
    assert_same_fit(fit, pb.regress("y ~ x | p ~ a + b", d))


def test_an_instrument_that_is_the_term_itself_gives_least_squares():
    d = make_market().with_columns(copy="p")
    fit = pb.regress("y ~ x | p ~ copy", d)
    assert not fit.omitted and fit.first_stage_f["p"].statistic == np.inf
    assert_same_fit(fit, pb.regress("y ~ p + x", d))


@pytest.mark.parametrize(
    "call, mention",
    [
        (lambda d: pb.regress("y ~ x | p + q ~ a", d), "instrument for each"),
        (lambda d: pb.regress("y ~ x | id | p ~ I(2 * id)", d), "is collinear with the controls"),
        (lambda d: pb.regress("y ~ x | id | I(2 * id) ~ a", d), "does not vary"),
        (lambda d: pb.regress("y ~ x | p ~ a", d, vcov="hc3"), "hc1"),
        (lambda d: pb.regress("y ~ x | p ~ a", d).overidentification(), "no more instruments"),
        (lambda d: pb.regress("y ~ x | p + q ~ a + b", d).anderson_rubin(), "one endogenous"),
        (lambda d: pb.regress("y ~ x", d).wu_hausman(), "needs instruments"),
    ],
)
def test_mistakes_name_their_cause(call, mention):
    with pytest.raises(pb.ParibusError, match=mention):
        call(make_market())


def test_an_indefinite_multiway_covariance_does_not_stop_a_fit_with_weak_instruments():
    for seed in range(40):
        data = make_panel(seed, units=30, periods=5, keep=0.6)
        fit = pb.regress("y ~ 1 | id | x ~ w + I(w^2)", data, cluster=["id", "t"])
        assert fit.coef["x"] == approx(pb.regress(fit.formula, data).coef["x"])
        [*_, (low, high)] = fit.anderson_rubin().intervals or [(np.inf, np.inf)]
        if np.isfinite(inside := (max(low, -1e3) + min(high, 1e3)) / 2):
            reduced = pb.regress(f"I(y - ({inside}) * x) ~ w + I(w^2) | id", data, cluster=["id", "t"])
            assert not reduced.f.p_value < 0.05
