import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from reference import fit_dense, make_dummies, make_panel
from statsmodels.stats.anova import anova_lm

import paribus as pb

DATA = make_panel(units=30, keep=0.9).with_columns(
    h=(pl.col("firm") % 3).cast(pl.String) + "h", b=(pl.col("t") > 3).cast(pl.Int64), s=pl.col("x") + pl.col("z")
)


def get_column(table, name="statistic"):
    return table.tidy()[name].drop_nulls().to_numpy()


def test_the_arrests_tables():
    arrests = pb.example("usarrests")
    null, full = (pb.regress(f"Murder ~ {right}", arrests) for right in ("1", "Assault + UrbanPop + Rape"))
    assert get_column(pb.anova(null, full), "rss") == approx([929.55, 304.83], abs=0.005)
    assert get_column(pb.anova(null, full)) == approx([31.424], abs=0.0005)
    additive = pb.anova(*(pb.regress(f"Murder ~ Assault {sign} UrbanPop", arrests) for sign in "+*"))
    assert (*get_column(additive), *get_column(additive, "p_value")) == approx((1.8258, 0.1832), abs=0.00005)


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("right", ["g * h + x", "g * h * x", "g * b * h", "x * z + g * x", "g + g:h", "g + g:x"])
def test_each_type_matches_sums_of_squares_with_sum_contrasts(right, kind):
    frame = DATA.to_pandas()
    coded = right.replace("g", "C(g, Sum)").replace("h", "C(h, Sum)").replace("b", "C(b, Sum)")
    peer = smf.ols(f"y ~ {coded}", frame).fit()
    table = pb.anova(pb.regress(f"y ~ {right}", DATA), type=kind).tidy()
    if kind == 1:  # statsmodels puts factors first, so the sequence is rebuilt in this order.
        terms = ["1", *table["source"][:-1]]
        rss = [smf.ols("y ~ " + " + ".join(terms[: i + 1]), frame).fit().ssr for i in range(len(terms))]
        assert_allclose(table["sum_sq"], [*-np.diff(rss), rss[-1]], rtol=1e-8)
        return
    expected = anova_lm(peer, typ=kind).drop(["Intercept", "Residual"], errors="ignore")
    names = [frozenset(name.replace("C(", "").replace(", Sum)", "").split(":")) for name in expected.index]
    actual = {frozenset(source.split(":")): f for source, f in table[:-1].select("source", "statistic").rows()}
    assert actual == approx(dict(zip(names, expected["F"])))


@pytest.mark.parametrize("kind", [2, 3])
def test_robust_tables_match_statsmodels(kind):
    peer = smf.ols("y ~ C(g, Sum) * x", DATA.to_pandas()).fit()
    expected = anova_lm(peer, typ=kind, robust="hc1")["F"].dropna().to_numpy()[-3:]
    assert_allclose(get_column(pb.anova(pb.regress("y ~ g * x", DATA, vcov="hc1"), type=kind)), expected)


@given(
    st.sampled_from(["g", "factor(g, ref='west')", "ordered(g, levels=['west', 'east', 'north'])"]),
    st.sampled_from(["b", "factor(b)", "I(b < 1)", "ordered(b, coding='poly')"]),
    st.sampled_from([1e-9, 1, 1e9]),
    st.sampled_from([1, 2, 3]),
)
def test_no_table_depends_on_coding_or_units(g, b, unit, kind):
    data = DATA.filter((pl.col("g") != "west") | (pl.col("b") == 0))
    actual = pb.anova(pb.regress(f"y ~ {g} * {b} * I(x * {unit})", data, vcov="hc1"), type=kind)
    assert_allclose(
        get_column(actual), get_column(pb.anova(pb.regress("y ~ g * b * x", data, vcov="hc1"), type=kind)), 1e-7
    )


def test_type_2_with_an_empty_cell_compares_the_right_models():
    data = DATA.filter((pl.col("g") != "west") | (pl.col("h") != "0h"))
    g, h, both, full = (pb.regress(f"y ~ {right}", data).rss for right in ("g", "h", "g + h", "g * h"))
    table = pb.anova(pb.regress("y ~ g * h", data), type=2)
    assert_allclose(get_column(table, "sum_sq"), [h - both, g - both, both - full, full])
    assert get_column(table, "df")[:3].tolist() == [2, 2, 3]


def test_collinear_terms_have_zero_df():
    fit = pb.regress("y ~ x + z + s + w", DATA)
    assert pb.anova(fit).tidy()["source"].to_list() == ["x", "z", "w", "Residuals"]
    assert get_column(pb.anova(fit, type=2), "df")[:4].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_absorbed_effects_and_counts_equal_dummies_and_repeated_rows(kind):
    repeated = DATA[np.repeat(np.arange(len(DATA)), DATA["c"])]
    expected = get_column(pb.anova(pb.regress("y ~ factor(id) + x * g", repeated), type=kind))[1:]
    assert_allclose(get_column(pb.anova(pb.regress("y ~ x * g | id", DATA, counts="c"), type=kind)), expected)


def test_2sls_has_wald_tests_and_no_sums_of_squares():
    fit = pb.regress("y ~ t | x ~ id + firm", DATA)
    table = pb.anova(fit, type=2)
    assert_allclose(get_column(table), np.asarray(fit.t)[1:] ** 2)
    assert get_column(pb.anova(fit))[-1] == approx(fit.t["x"] ** 2)
    assert not len(get_column(table, "sum_sq"))


CHAINS = [
    ("1", "x", "x + z + g"),
    ("s", "x + z", "x + z | id"),
    ("0 + x", "x | t", "x + z | id + t"),
    ("x | id", "x | id[t]", "x | id[t] + firm"),
    ("t", "1 | t", "x + factor(t) * b"),
    ("x + g", "x | g:h"),
]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("chain", CHAINS)
def test_each_step_is_tested_against_the_largest_fit(chain, lazy, scanned):
    fits = [pb.regress(f"y ~ {right}", scanned(DATA) if lazy else DATA, weights="w", vcov="iid") for right in chain]
    rss, df = np.array([(fit.rss, fit.df_resid) for fit in fits]).T
    assert fits[-1].solution.sample.in_memory != lazy
    assert_allclose(get_column(pb.anova(*fits)), np.diff(rss) / np.diff(df) / (rss[-1] / df[-1]))
    assert pb.anova(*fits[::-1]).tidy().equals(pb.anova(*fits).tidy())


def test_the_test_of_absorbed_effects_matches_dummies():
    restricted, unrestricted = (
        fit_dense(DATA["y"], DATA["x"], np.ones((len(DATA), 1))),
        fit_dense(DATA["y"], DATA["x"], make_dummies(DATA, "id")),
    )
    rss = [fit.residual @ fit.residual for fit in (restricted, unrestricted)]
    table = pb.anova(pb.regress("y ~ x", DATA), pb.regress("y ~ x | id", DATA))
    assert get_column(table) == approx([(rss[0] / rss[1] - 1) * unrestricted.df / 29])


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("restricted", "unrestricted", "texts"),
    [
        ("x", "x + z + g", ["z", "g"]),
        ("s | id", "x + z | id", ["x = z"]),
        ("x | g", "x + z + g", ["z"]),
        ("x + g", "x + z | g", ["z"]),
        ("x | g", "x + g + z | t", None),
    ],
)
def test_a_robust_step_is_the_wald_test_of_what_is_added(restricted, unrestricted, texts, lazy, scanned):
    restricted, unrestricted = (
        pb.regress(f"y ~ {right}", scanned(DATA) if lazy else DATA, cluster="id")
        for right in (restricted, unrestricted)
    )
    if texts is None:
        with pytest.raises(pb.EstimationError, match="factor"):
            pb.anova(restricted, unrestricted)
    else:
        assert get_column(pb.anova(restricted, unrestricted), "p_value") == approx(
            [unrestricted.test(*texts).p_value], rel=1e-8, abs=0
        )


def test_robust_steps_take_the_largest_fits_kind_of_covariance():
    restricted, middle = pb.regress("y ~ x", DATA), pb.regress("y ~ x + g", DATA)
    unrestricted = pb.regress("y ~ x + g + z", DATA, cluster="id")
    expected = [pb.regress("y ~ x + g", DATA, cluster="id").test("g").statistic, unrestricted.test("z").statistic]
    assert_allclose(get_column(pb.anova(restricted, middle, unrestricted)), expected)


@pytest.mark.parametrize(("right", "plain"), [("0 + g * h", "g * h"), ("g:x + h:x", "x + g:x + h:x")])
def test_type_2_keeps_the_margin_that_another_term_needs(right, plain):
    actual, expected = (get_column(pb.anova(pb.regress(f"y ~ {terms}", DATA), type=2)) for terms in (right, plain))
    assert_allclose(actual, expected[-len(actual) :])


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("restricted", "unrestricted"),
    [("z", "x + w"), ("x | t", "x | id"), ("x", "0 + x + z + w"), ("1 | t[x]", "x + z | t + id"), ("w", "x | id + t")],
)
def test_fits_that_are_not_nested_are_refused(restricted, unrestricted, lazy, scanned):
    with pytest.raises(pb.EstimationError, match="not nested"):
        pb.anova(*(pb.regress(f"y ~ {right}", scanned(DATA) if lazy else DATA) for right in (restricted, unrestricted)))


def test_orthogonal_terms_with_no_effect_are_still_not_nested():
    data = {"a": [1, 1, -1, -1] * 2, "b": [1, -1] * 4, "c": [1] * 4 + [-1] * 4, "y": [1, 2, 2, 1, 3, 5, 3, 5]}
    with pytest.raises(pb.EstimationError, match="not nested"):
        pb.anova(pb.regress("y ~ a", data), pb.regress("y ~ b + c", data))


def test_suggested_where_gives_a_common_sample():
    incomplete = DATA.with_columns(z=pl.when(pl.col("t") > 0).then("z"))
    with pytest.raises(pb.EstimationError, match="different rows") as raised:
        pb.anova(pb.regress("y ~ x", incomplete), pb.regress("y ~ x + z + log(x)", incomplete))
    where = str(raised.value).split("where='")[1].split("'")[0]
    assert (
        len(get_column(pb.anova(*(pb.regress(f, incomplete, where=where) for f in ("y ~ x", "y ~ x + z + log(x)")))))
        == 1
    )


@pytest.mark.parametrize("lazy", [False, True])
def test_other_rows_of_the_same_number_are_refused(lazy, scanned):
    data = scanned(make_panel()) if lazy else make_panel()
    with pytest.raises(pb.EstimationError, match="different rows"):
        pb.anova(pb.regress("y ~ x", data, where="t > 0"), pb.regress("y ~ x + z", data, where="t < 5"))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [("w ~ x + z", {}, "outcomes"), ("y ~ x + z", {"weights": "w"}, "weight"), ("y ~ x | z ~ firm", {}, "2SLS")],
)
def test_fits_of_another_kind_are_refused(formula, options, message):
    with pytest.raises(pb.EstimationError, match=message):
        pb.anova(pb.regress("y ~ x", DATA), pb.regress(formula, DATA, **options))


def test_a_term_with_too_few_clusters_has_a_note_and_no_f():
    table = pb.anova(pb.regress("y ~ x + factor(t)", DATA, cluster="g"))
    assert np.isnan(get_column(table)).tolist() == [False, True] and "3 clusters" in str(table)


def test_between_fits_compare_as_fits_on_means():
    means = DATA.with_columns(bx=pl.col("b") * pl.col("x")).drop("g", "h").group_by("id").mean()
    fits = [pb.between(f"y ~ {right}", DATA, group="id") for right in ("s", "x + z", "z + b * x")]
    expected = pb.anova(*(pb.regress(f"y ~ {right}", means) for right in ("s", "x + z", "z + b + x + bx")))
    assert_allclose(get_column(pb.anova(*fits)), get_column(expected))
    assert get_column(pb.anova(fits[-1], type=3))[2] == approx(fits[-1].test("x + b:x / 2").statistic)


def test_random_effects_have_tests_of_terms_but_not_of_fits():
    restricted, unrestricted = (pb.random_effects(f"y ~ {right}", DATA, group="id") for right in ("x", "x + g"))
    assert get_column(pb.anova(unrestricted))[-1] == approx(unrestricted.test("g").statistic)
    with pytest.raises(pb.EstimationError, match="random effects"):
        pb.anova(restricted, unrestricted)
