import pickle
from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from reference import assert_identical_report, assert_same_fit, make_panel

import paribus as pb
from paribus.covariance.score_model import ScoreModel
from paribus.covariance.score_moments import ScoreMoments
from paribus.reporting.report.call import format_call
from paribus.runtime import limits

OPTIONS = [
    {},
    {"vcov": "hc1", "counts": "c"},
    {"vcov": "hc3"},
    {"cluster": "id"},
    {"cluster": ["id", "t"], "weights": "w"},
    {"cluster": "firm", "vcov": "cr2", "where": "x > -1"},
]


def make_irregular_panel(seed, units=30, keep=0.6):
    """With singletons, missing values in z and v, a multiple of x, and a column that is constant within a unit."""
    data = make_panel(seed, units=units, periods=5, keep=keep)
    rng = np.random.default_rng(seed)
    noise, draws = rng.normal(size=(2, len(data))), rng.random((2, len(data)))
    return data.with_columns(
        z=pl.when(pl.lit(draws[0]) > 0.1).then("z"),
        v=pl.when(pl.lit(draws[1]) > 0.1).then(1e6 * pl.col("x") + 1e6 * pl.lit(noise[0])),
        double=2 * pl.col("x"),
        fixed=pl.col("id").sin(),
        cost=pl.col("x") + pl.lit(noise[1]),
        count=pl.lit(rng.poisson(np.exp(data["x"].to_numpy() / 3))),
    )


@settings(max_examples=40)
@given(
    st.integers(0, 1000),
    st.sampled_from(["y", "c(y, v)", "c(y, log(w), scale(v))"]),
    st.sampled_from(["sw", "sw0", "csw", "csw0", "mvsw"]),
    st.lists(st.sampled_from(["z", "double", "fixed", "g", "x:g", "poly(z, 2)"]), min_size=1, max_size=3, unique=True),
    st.sampled_from(["", " | id", " | csw0(id, t)", " | sw(firm, g:t)", " | id | cost ~ w + I(w^2)"]),
    st.sampled_from(OPTIONS),
)
def test_each_model_equals_its_single_call(seed, outcome, function, terms, effects, options):
    if "~" in effects and options.get("vcov") in ("hc3", "cr2"):
        options = {}
    data = make_irregular_panel(seed)
    for fit in pb.regress_many(f"{outcome} ~ x + {function}({', '.join(terms)}){effects}", data, **options):
        assert_identical_report(fit, pb.regress(fit.formula, data, **options))


@given(st.integers(0, 1000), st.sampled_from(["", " | id", " | id + t"]), st.sampled_from(OPTIONS[:5]), st.booleans())
def test_each_level_equals_its_single_call(seed, effects, options, is_sorted):
    data = make_irregular_panel(seed, units=60, keep=0.9).with_columns(part=pl.col("id") % 3)
    data = data.sort("part") if is_sorted else data
    fits = pb.regress_many(f"c(y, v) ~ x + sw0(z, double){effects}", data, by="part", where="w > 0.5", **options)
    assert fits.glance()["part"].to_list() == [0, 0, 0, 1, 1, 1, 2, 2, 2] * 2
    for fit, part in zip(fits, fits.glance()["part"]):
        assert_identical_report(fit, pb.regress(fit.formula, data, where=f"w > 0.5 & part == {part}", **options))


@pytest.mark.parametrize("effects", ["", " | id + t", " | id | cost ~ w + fixed:t"])
@pytest.mark.parametrize("options", [OPTIONS[1], OPTIONS[3], OPTIONS[4], {"cluster": "t"}, {"cluster": "g:t"}])
def test_shared_score_moments_equal_a_pass_for_each_model(effects, options, monkeypatch):
    data = make_irregular_panel(0, units=20_000, keep=0.9).drop_nulls().with_columns(t=pl.col("t") + 5 * pl.col("c"))
    results, compute_meats = [], ScoreMoments.compute_meats
    monkeypatch.setattr(
        ScoreMoments, "compute_meats", lambda *args: results.append(compute_meats(*args)) or results[-1]
    )
    for fit in pb.regress_many(f"c(y, v, count) ~ x + mvsw(z, double){effects}", data, **options):
        assert_identical_report(fit, pb.regress(fit.formula, data, **options))
    assert any(results)


def test_a_row_with_leverage_one_is_found_in_a_large_shared_fit():
    data = make_panel(units=12_000, periods=5).with_columns(rare=(pl.int_range(pl.len()) == 7).cast(float))
    fits = pb.regress_many("y ~ mvsw(x, z, rare)", data, vcov="hc1")
    assert [np.isnan(fit.se["rare"]) for fit in fits if "rare" in fit.terms] == [True] * 4


def test_postestimation_uses_each_model_alone():
    data = make_irregular_panel(1).drop_nulls()
    fit = pb.regress_many("c(y, v) ~ x + csw0(z, g) | id + t", data, cluster="id")[3]
    expected = pb.regress("v ~ x | id + t", data, cluster="id")
    new = data.select("x", "id", "t")
    for candidate in fit, pickle.loads(pickle.dumps(fit)):
        assert_frame_equal(candidate.predict(new, unknown="null"), expected.predict(new, unknown="null"))
        assert_frame_equal(candidate.augment(), expected.augment())
        assert_same_fit(candidate.with_vcov("hc2"), expected.with_vcov("hc2"))
        assert_allclose(candidate.jackknife().se["x"], expected.jackknife().se["x"])
    assert_same_fit(fit.with_vcov(cluster="g"), expected.with_vcov(cluster="g"))
    assert b"north" not in pickle.dumps(fit)


def test_common_sample_drops_incomplete_rows_and_singletons_of_any_model():
    data = make_irregular_panel(2)
    fits = pb.regress_many("y ~ x + sw0(z) | sw0(id)", data, common_sample=True, cluster="id")
    common = data.drop_nulls("z").filter(pl.len().over("id") > 1)
    assert len(common) < len(data.drop_nulls("z"))
    for fit in fits:
        assert_same_fit(fit, pb.regress(fit.formula, common, cluster="id"))
        assert fit.n + sum(fit.dropped.values()) == len(data)
    assert pb.anova(fits[0], fits[1]).tidy()["df"][1] == 1


@pytest.mark.parametrize(("outcome", "family"), [("count", "poisson"), ("sign", "logit"), ("I(y > 1)", "probit")])
def test_generalized_linear_models(outcome, family):
    data = make_irregular_panel(3, units=80, keep=1).with_columns(
        sign=pl.when(pl.col("cost") > 0).then(pl.lit("up")).otherwise(pl.lit("down")), part=pl.col("id") % 2
    )
    fits = pb.regress_many(f"{outcome} ~ csw(w, z) + offset(t / 9) | sw0(t)", data, family=family, by="part")
    assert len(fits) == 8
    for fit, part in zip(fits, fits.glance()["part"]):
        assert_identical_report(fit, pb.glm(fit.formula, data, family, where=f"part == {part}"))


def test_lags_reach_across_levels():
    data = make_panel(units=30).with_columns(late=pl.col("t") > 2)
    fits = pb.regress_many("y ~ sw(x, lag(x, unit=id, time=t))", data, by="late")
    assert_identical_report(fits[3], pb.regress(fits[3].formula, data, where="t > 2"))


def test_a_condition_on_other_rows_is_evaluated_on_all_levels():
    data, condition = make_panel(units=40), pl.col("x") > pl.col("x").mean()
    fit = pb.regress_many("y ~ x", data, by="g", where=condition)[1]
    assert_identical_report(fit, pb.regress("y ~ x", data, where=condition & (pl.col("g") == "north")))


def test_several_by_columns_and_missing_levels():
    day = pl.when(pl.col("t") > 2).then(date(2020, 1, 2)).when(pl.col("t") > 0).then(date(2019, 5, 1))
    data = make_panel(units=40).with_columns(n=day)
    fits = pb.regress_many("y ~ . - id - t - firm - w - c", data, by=["n", "g"])
    assert fits.glance().select("by_n", "g").row(3) == (date(2020, 1, 2), "east")
    assert_same_fit(fits[3], pb.regress("y ~ x + z", data.filter(pl.col("t") > 2, g="east")))
    assert fits.notes == ("No model uses the 40 rows on which n:g is missing.",)


def test_a_level_that_fails_is_listed_and_the_others_are_fitted():
    data = make_panel(units=40).with_columns(z=pl.when(pl.col("g") != "north").then("z"))
    fits = pb.regress_many("y ~ sw(x, z)", data, by="g")
    [(formula, level, error)] = fits.failed
    assert (len(fits), formula, level) == (5, "y ~ z", "north")
    assert f"'z' is missing or not finite on {len(data.filter(g='north'))}." in str(error)


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        ([], {}, "empty"),
        (["y ~ x", 3], {}, "must be text"),
        ("c(y, g) ~ x", {}, "In g ~ x"),
        ("c(y, I(0 * y)) ~ x", {}, r"In I\(0 \* y\) ~ x: The outcome"),
        ("t ~ x", {"by": "t"}, "No level can be fitted"),
        ("y ~ sw(x, zz)", {"by": "g"}, "no column 'zz'"),
        ("y ~ x", {"by": "x"}, "over the limit"),
        ("y ~ x", {"family": "normal"}, "family"),
    ],
)
def test_errors_name_the_cause(formulas, options, message, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MODELS", 50)
    with pytest.raises(pb.ParibusError, match=message):
        pb.regress_many(formulas, make_panel(), **options)


def test_many_alternatives_are_split_into_batches():
    data = {f"x{j}": values for j, values in enumerate(np.random.default_rng(0).normal(size=(121, 40)))}
    fits = pb.regress_many(f"x0 ~ sw({', '.join(list(data)[1:])})", data)
    assert_allclose([fit.r2 for fit in fits], np.corrcoef(list(data.values()))[0, 1:] ** 2)


def run_reported_call(fit, data):
    namespace = {"data": data}
    exec(format_call(fit), namespace)
    return namespace["fit"]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + sw0(z, v)", {"cluster": "id"}),
        ("y ~ x + sw0(log(count))", {}),
        ("y ~ x | sw0(id)", {}),
        ("y ~ x + sw0(z) | sw0(id)", {"keep_singletons": True}),
        ("c(y, v) ~ x + sw0(z)", {"by": "t", "where": "x > -1"}),
        ("count ~ x + sw0(z) | sw0(id)", {"family": "poisson"}),
    ],
)
def test_reported_call_reproduces_a_common_sample(formula, options):
    data = make_irregular_panel(0)
    fits = pb.regress_many(formula, data, common_sample=True, **options)
    assert "Common sample with" in str(fits[0])
    for fit in fits:
        assert_identical_report(run_reported_call(fit, data), fit)


@pytest.mark.parametrize(
    "level", [pl.duration(minutes=7 * pl.col("t")), pl.time(pl.col("t") % 24, 7), pl.format('a\\"\t{}\n.', "t")]
)
def test_reported_call_selects_the_level(level):
    data = make_panel().with_columns(level=level)
    for fit in pb.regress_many("y ~ x", data, by="level"):
        assert_identical_report(run_reported_call(fit, data), fit)


def test_note_when_separation_makes_a_common_sample_unequal():
    data = make_irregular_panel(0).with_columns(count=pl.col("count") * (pl.col("t") > pl.col("t").min()))
    fits = pb.regress_many("count ~ x | sw0(t)", data, family="poisson", common_sample=True)
    assert [fit.n for fit in fits] == [len(data), (data["t"] > data["t"].min()).sum()]
    assert "numbers of observations differ" in fits.notes[0]
    assert not pb.regress_many("count ~ x + sw0(z)", data, family="poisson", common_sample=True).notes


@pytest.mark.parametrize("container", [np.array, pl.Series, lambda items: dict(enumerate(items)).values()])
def test_formulas_in_any_ordered_container(container):
    formulas = ["y ~ x", "y ~ z"]
    assert [fit.formula for fit in pb.regress_many(container(formulas), make_panel())] == formulas


def test_explain_an_interaction_with_a_factor_that_is_constant_in_the_level():
    fit = pb.regress_many("wage ~ educ + exper:region", pb.example("wages"), by="region")[0]
    assert f"{fit.coef['educ']:.2f}"[:3] in str(fit.explain())


@pytest.mark.parametrize("common_sample", [False, True])
def test_factor_in_one_model_does_not_hide_an_invalid_cell_from_another(tmp_path, common_sample):
    path = tmp_path / "data.csv"
    cells = pl.when(pl.int_range(pl.len()) == 3).then(pl.lit("3O")).otherwise(pl.col("t").cast(pl.String))
    make_panel().with_columns(age=cells).write_csv(path)
    assert len(pb.regress_many("y ~ factor(age) + sw0(x)", path, common_sample=common_sample)) == 2
    with pytest.raises(pb.DataError, match="'3O' on line 5"):
        pb.regress_many("y ~ sw(factor(age), age)", path, common_sample=common_sample)


def test_a_few_balanced_clusters_need_no_pass_for_each_model(monkeypatch):
    data = make_irregular_panel(0, units=4_000, keep=1).drop_nulls().with_columns(state=pl.col("id") % 35)
    formula = "c(y, v) ~ x + z + w + mvsw(cost, c, t)"
    with monkeypatch.context() as patch:
        patch.setattr(ScoreModel, "reduce_blocks", lambda *_: pytest.fail("A model made its own pass."))
        fits = pb.regress_many(formula, data, cluster="state")
    for fit in fits:
        assert_identical_report(fit, pb.regress(fit.formula, data, cluster="state"))
