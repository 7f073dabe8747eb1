import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from pytest import approx
from reference import fit_dense, make_dummies

import paribus as pb

GROUPS = {"a": "z + p", "b": "g"}


def compute_dense_decomposition(data, nuisance, weights):
    """Apply Gelbach's formulas to dense matrices, for each group's contributions, scores and classical variance."""
    base, added = (
        data.select("x", "d").to_numpy(),
        np.column_stack([data.select("z", "p"), make_dummies(data, "g")[:, 1:]]),
    )
    full = fit_dense(data["y"], np.column_stack([base, added]), nuisance, weights)
    for members in [0, 1], [2, 3]:
        indices = np.add(members, 2)
        auxiliary = fit_dense(added[:, members] @ full.coef[indices], base, nuisance, weights)
        gamma = np.column_stack([fit_dense(added[:, j], base, nuisance, weights).coef for j in members])
        scores = auxiliary.scores @ auxiliary.bread, (full.scores @ full.bread)[:, indices] @ gamma.T
        yield auxiliary, full, scores, auxiliary.iid() + gamma @ full.iid()[np.ix_(indices, indices)] @ gamma.T


@pytest.mark.parametrize("effects", ["", " | t"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("vcov", ["iid", "hc1", "hc3", "cr1"])
def test_contributions_and_errors_follow_the_formulas(data, effects, weights, vcov):
    cluster = "id" if vcov == "cr1" else None
    actual = pb.controls("y ~ x + d" + effects, GROUPS, data, weights=weights, vcov=vcov, cluster=cluster).tidy()
    nuisance, n = make_dummies(data, "t") if effects else np.ones((len(data), 1)), len(data)
    for name, (auxiliary, full, scores, iid) in zip(
        GROUPS, compute_dense_decomposition(data, nuisance, weights and data[weights])
    ):
        variances = {
            "iid": iid.diagonal(),
            "hc1": (sum(scores) ** 2).sum(axis=0) * n / full.df,
            "hc3": ((scores[0] / (1 - auxiliary.hat[:, None]) + scores[1] / (1 - full.hat[:, None])) ** 2).sum(axis=0),
            "cr1": ((make_dummies(data, "id").T @ sum(scores)) ** 2).sum(axis=0) * 40 / 39 * (n - 1) / full.df,
        }
        assert_allclose(actual.filter(control=name)["contribution"], auxiliary.coef)
        assert_allclose(actual.filter(control=name)["std_error"], np.sqrt(variances[vcov]))


def test_standard_errors_match_the_sampling_distribution():
    rng, actual = np.random.default_rng(0), []
    for _ in range(150):
        x, innovation, noise = rng.normal(size=(3, 200))
        z = 0.8 * x + innovation
        actual.append(pb.controls("y ~ x", "z", {"x": x, "z": z, "y": x + z + noise}, vcov="hc1").tidy().row(0)[2:4])
    values, errors = np.transpose(actual)
    assert errors.mean() == approx(values.std(), rel=0.15)


@pytest.mark.parametrize("options", [{}, {"cluster": "t"}, {"vcov": pb.NeweyWest(time="t", unit="id", lags=1)}])
@pytest.mark.parametrize("base", ["y ~ x + d", "y ~ x + d | e"])
def test_an_absorbed_group_equals_its_dummies(data, base, options):
    absorbed, written = (
        pb.controls(base, {"firm": text, "a": "z"}, data, weights="w", **options).tidy()
        for text in ("part | firm", "part + factor(firm)")
    )
    assert_frame_equal(absorbed, written)


@given(st.permutations([("a", "z"), ("b", "g"), ("c", "z:part + part")]))
def test_contributions_sum_to_the_change_in_any_order(data, groups):
    incomplete = data.with_columns(part=pl.when(pl.col("w") > 0.6).then("part"))
    actual = pb.controls("y ~ x * d", dict(groups), incomplete).tidy().filter(term="x:d")
    base, full = (pb.regress(f, incomplete.drop_nulls()) for f in ("y ~ x * d", "y ~ x * d + z * part + g"))
    assert actual["contribution"].sum() == approx(base.coef["x:d"] - full.coef["x:d"])
    expected_contribution = full.coef["z"] * pb.regress("z ~ x * d", incomplete.drop_nulls()).coef["x:d"]
    assert actual.filter(control="a")["contribution"][0] == approx(expected_contribution)


@pytest.mark.parametrize("options", [{}, {"vcov": "hc1"}, {"vcov": "hc2"}, {"cluster": ["id", "t"]}])
def test_scans_and_counts_agree_with_repeated_rows(data, repeated, scanned, options):
    actual = pb.controls("y ~ x | firm", GROUPS, scanned(data), counts="c", **options)
    assert_frame_equal(actual.tidy(), pb.controls("y ~ x | firm", GROUPS, repeated, **options).tidy())


def test_the_waterfall_connects_the_two_coefficients(data):
    actual = pb.controls("y ~ x", {"<b>a": "z", "b": ["g", "p"]}, data)
    figure = actual.plot()
    bars = sorted((y, base, base + x) for bar in figure.data for y, base, x in zip(bar.y, bar.base, bar.x))
    assert [bar[2] for bar in bars[:-2]] == approx([bar[1] for bar in bars[1:-1]])
    assert (bars[0][2], bars[-2][2], bars[-1][2]) == approx((actual.base.coef["x"], *[actual.full.coef["x"]] * 2))
    assert "<b>a" not in figure.layout.yaxis.ticktext[1] + actual._repr_html_()


@pytest.mark.parametrize(
    "formula, groups, options, message",
    [
        ("y ~ x", {"a": "z", "b": "z"}, {}, "in both"),
        ("y ~ x", {"a": "x"}, {}, "base model"),
        ("y ~ x", {"a": "z", "b": "I(2 * z)"}, {}, "overlaps"),
        ("y ~ x", {"a": "z + I(x - z)"}, {}, "overlaps"),
        ("y ~ treated", {"a": "| id"}, {}, "no coefficient"),
        ("y ~ x", {"a": "| id", "b": "| t"}, {}, "Only one group"),
        ("y ~ 1", "z", {}, "no slope"),
        ("y ~ x", {}, {}, "dict"),
        ("y ~ x", {"a": 3}, {}, "as text"),
        ("y ~ x", ".", {}, "Name its columns"),
        ("y ~ d | x ~ p", "z", {}, "instruments"),
        ("y ~ x", "z", {"vcov": "cr2", "cluster": "id"}, "cr1"),
    ],
)
def test_invalid_arguments_are_refused(data, formula, groups, options, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.controls(formula, groups, data, **options)
