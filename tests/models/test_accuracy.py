"""Collinearity is told from ill conditioning, and ill-conditioned designs keep their digits."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars import col
from reference import fit_dense, make_dummies, make_panel

import paribus as pb

DATA = make_panel()


def solve_exactly(y, x, weights):
    """Coefficients and classical errors, by Gauss-Jordan elimination on rational numbers."""
    rational = np.vectorize(Fraction, otypes=[object])
    y, x, weights, k = rational(y), rational(x), rational(weights), x.shape[1]
    table = np.column_stack([x.T * weights @ x, rational(np.eye(k)), x.T * weights @ y])
    for j in range(k):
        row = table[j] / table[j, j]
        table -= np.outer(table[:, j], row)
        table[j] = row
    variance = weights @ (y - x @ table[:, -1]) ** 2 / (len(y) - k)
    return table[:, -1].astype(float), np.sqrt((variance * table[:, k:].diagonal()).astype(float))


def make_ill_conditioned_designs():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 60))
    return {
        "a cubic in calendar years": np.vander(np.arange(1960.0, 2020), 4, increasing=True),
        "a polynomial of degree nine": np.vander(rng.uniform(3, 9, 60), 10, increasing=True),
        "near twins": np.column_stack([a**0, a, a + 1e-8 * b, c]),
        "timestamps": np.column_stack([a**0, 1.7e9 + a, 1.7e9 + a + b]),
        "mixed units": np.column_stack([a**0, a * 1e-20, b * 1e20, c]),
    }


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", make_ill_conditioned_designs())
def test_against_rational_arithmetic(name, weighted):
    x, rng = make_ill_conditioned_designs()[name], np.random.default_rng(1)
    y, w = rng.normal(size=60), rng.uniform(0.5, 2, 60) ** weighted
    data = {"y": y, "w": w} | {f"x{j}": column for j, column in enumerate(x.T) if j}
    fit = pb.regress("y ~ ." + " - w" * (not weighted), data, weights="w" if weighted else None, vcov="iid")
    coef, errors = solve_exactly(y, x, w)
    assert_allclose(np.asarray(fit.coef), coef, rtol=1e-10)
    assert_allclose(np.asarray(fit.se), errors, rtol=1e-7)


@given(
    st.integers(-30, 30),
    st.sampled_from([0, 1e3, 1e9]),
    st.sampled_from(["y ~ x + z", "y ~ 0 + x + g", "y ~ x + z | id", "y ~ x + z | id + firm + t"]),
    st.sampled_from([{}, {"weights": "w"}, {"cluster": ["id", "firm"]}]),
)
def test_units_and_offsets_do_not_matter(power, offset, formula, options):
    data = DATA.with_columns((col("x", "y") * 1024).round())  # So that the offset adds exactly.
    moved = data.with_columns((col("x") + offset) * 2.0**power, col("y") - offset)
    fit, expected = pb.regress(formula, moved, **options), pb.regress(formula, data, **options)
    assert_allclose(
        [fit.coef["x"] * 2.0**power, fit.t["x"], fit.r2, fit.f.statistic],
        [expected.coef["x"], expected.t["x"], expected.r2, expected.f.statistic],
        rtol=1e-7,
    )


def test_an_outlier_in_the_first_row_is_like_one_in_the_last():
    data = pl.concat([DATA.head(1).with_columns(x=1e12, w=1e-30), DATA])
    first, last = (pb.regress("y ~ x", rows, weights="w") for rows in (data, data.reverse()))
    assert dict(first.coef) == pytest.approx(dict(last.coef))


@pytest.mark.parametrize(
    "formula, q, omitted",
    [
        ("y ~ female + q", 1 - col("female"), {"q": "q = 1 - female"}),
        ("y ~ q + female", 1 - col("female"), {"female": "female = 1 - q"}),
        ("y ~ x + w + z + q", 2 * col("x") - col("z") / 4, {"q": "q = 2*x - 0.25*z"}),
        ("y ~ q + x", pl.lit(7), {"q": "q is 7 on every row"}),
        ("y ~ q + x", pl.lit("a"), {"q": "q is a on every row"}),
        ("y ~ g + q", col("g"), {"q[north]": "q[north] = g[north]", "q[west]": "q[west] = g[west]"}),
        ("y ~ x + q | id + t", col("id").sin() * 1e9, {"q": "absorbed by id"}),
        ("y ~ x + q | id + t", col("id") + col("t"), {"q": "absorbed by id + t"}),
        ("y ~ x + q | id", col("x") + col("id"), {"q": "q = x + effects of id"}),
        ("y ~ x + q | id[t]", col("t") * col("id"), {"q": "absorbed by id[t]"}),
    ],
)
def test_the_later_term_is_omitted_with_its_relation(formula, q, omitted):
    data = DATA.with_columns(female=col("id") % 2).with_columns(q=q)
    fit = pb.regress(formula, data)
    assert fit.omitted == omitted
    terms, bar, effects = formula.partition("|")
    without = pb.regress(f"{terms} - {next(iter(omitted)).partition('[')[0]} {bar} {effects}", data)
    assert (fit.terms, fit.df_resid) == (without.terms, without.df_resid)
    assert_allclose(fit.vcov, without.vcov, rtol=1e-8)


def test_an_empty_cell_is_omitted():
    data = DATA.filter((col("g") != "west") | (col("c") != 2))
    fit = pb.regress("y ~ g * factor(c)", data)
    assert list(fit.omitted) == ["g[west]:c[2]"]
    assert_allclose(fit.rss, data.select(((col("y") - col("y").mean().over("g", "c")) ** 2).sum()).item())


@pytest.mark.parametrize("seed", [0, 9, 12, 17, 20])
def test_many_collinear_terms_take_no_real_one_with_them(seed):
    rng = np.random.default_rng(seed)
    y, x, _ = rng.normal(size=(3, 400))
    keys = {name: rng.choice(list(levels), 400) for name, levels in {"a": "pqr", "b": "st", "c": "uvw"}.items()}
    data = pl.DataFrame({"y": y, "x": x, **keys})
    cubics = np.hstack([make_dummies(data, *keys) * x[:, None] ** power for power in range(4)])
    fit = pb.regress("y ~ (poly(x, 2) * x):a:b:c", data)
    assert len(fit.terms) == cubics.shape[1]
    assert_allclose(fit.augment()["residual"], fit_dense(y, cubics).residual, atol=1e-7)
