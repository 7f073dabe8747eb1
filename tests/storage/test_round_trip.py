"""A loaded model equals the model that was saved."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from saved_cases import MODEL_KINDS, add_typed_levels, build_data

import paribus as pb
from paribus.runtime import limits

DATA, NEW_DATA = build_data(), build_data(seed=1)
TERMS = [
    "x * g",
    "0 + g + x",
    "0 + x",
    "factor(season, ref=2):x + flag",
    "ordered(size) + ordered(season, coding='poly')",
    "i(season, x, ref=1) + i(g, i.flag)",
    "i(season, keep=1:2)",
    "factor(dose) + factor(day)",
    "period(day, 'quarter') + lower(g) + day",
    "center(x) * scale(log(weight)) + I(scale(z)^2 - sd(X))",
    "poly(center(x), 3):g",
    "ns(x, knots=[-0.5, 0.5]) + bs(z, 5, degree=2)",
    "I(size > 'S') + I(g == 'so\"uth') + ifelse(x > mean(x), x, -1)",
    "x + I(2*x + 1) + g + I(g == 'north')",
    "diff(x, time=period, unit=unit) + lead(g, 2, time=day, unit=unit)",
    "x + offset(z) + offset(log(weight))",
    "factor(unit):factor(season) + factor(period):g",
    "1 | unit",
    "x + unit + g | unit + season",
    "x | unit:season + g",
    "x | unit[z, w] + season[z]",
    "x | unit + unit:flag",
    "x | day + size",
    "z | unit | x ~ w + g",
]


def reload(model, directory):
    model.save(path := directory / "model.json")
    return pb.load(path)


def call_or_describe(function, model):
    try:
        return function(model)
    except pb.ParibusError as error:
        return str(error)


def assert_same_frames(function, original, loaded):
    expected, actual = call_or_describe(function, original), call_or_describe(function, loaded)
    if isinstance(expected, str) or isinstance(actual, str):
        assert isinstance(expected, str), actual
        assert isinstance(actual, str), expected
    else:
        assert_frame_equal(actual, expected, rel_tol=1e-8, abs_tol=1e-9)


def assert_same_model(original, loaded, new_data=NEW_DATA, intervals=("confidence", "prediction")):
    assert str(loaded) == str(original).replace("(unit = 0)", "(of unit)")
    assert dict(loaded.coef) == dict(original.coef)
    assert_frame_equal(loaded.tidy(), original.tidy(), check_exact=True)
    assert_frame_equal(loaded.glance(), original.glance(), check_exact=True)
    assert str(pb.table(loaded)) == str(pb.table(original)).replace("(unit = 0)", "(of unit)")
    for interval in (None, *intervals):
        for scale in ("response", "original"):
            options = {"interval": interval, "scale": scale, "extrapolation": True, "unknown": "null"}
            assert_same_frames(lambda model: model.predict(new_data, **options), original, loaded)  # noqa: B023
    assert_same_frames(lambda model: model.score(new_data).tidy(), original, loaded)
    if isinstance(original, pb.Fit) and original.terms:
        assert np.array_equal(loaded.vcov, original.vcov, equal_nan=True)
        assert str(loaded.summary("stata")).split("Notes")[0] == str(original.summary("stata")).split("Notes")[0]
        restrictions = np.random.default_rng(0).normal(size=(2, len(original.terms)))
        assert_same_frames(lambda model: model.wald(restrictions).tidy(), original, loaded)
        assert_same_frames(lambda model: model.wald(restrictions[0], 1).tidy(), original, loaded)
        for term in original.solution.design.terms[:3]:
            assert_same_frames(lambda model: model.test(term.label).tidy(), original, loaded)  # noqa: B023
        expression = " + ".join(f"`{term.replace('`', '``')}`" for term in original.terms[:3])
        assert_same_frames(lambda model: model.estimate(expression).tidy(), original, loaded)


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_every_kind_of_model(kind, tmp_path):
    original = MODEL_KINDS[kind](DATA)
    loaded = reload(original, tmp_path)
    assert_same_model(original, pickle.loads(pickle.dumps(loaded)), add_typed_levels(NEW_DATA))
    loaded.save(tmp_path / "copy.json")
    assert (tmp_path / "copy.json").read_bytes() == (tmp_path / "model.json").read_bytes()


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("options", [{}, {"vcov": "hc1", "counts": "repeats", "where": "x > -2"}], ids=["iid", "hc1"])
def test_every_formula_feature(terms, options, tmp_path):
    original = pb.regress(f"log(cost) ~ {terms}", DATA, **options)
    assert_same_model(original, reload(original, tmp_path))


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda data: pb.regress("y ~ .", data.select("y", "x", "g", pl.col("z").alias("a `b`"))),
        lambda data: pb.regress_many("y ~ csw(x, g) | unit", data, by="flag")[-1],
        lambda data: pb.regress("y ~ x", data, weights="weight", vcov="iid"),
        lambda data: pb.regress("y ~ x + z", data, weights="weight", cluster="unit", vcov="cr2"),
        lambda data: pb.regress("y ~ x + I(unit < 2)", data, cluster="unit", vcov="cr2"),
        lambda data: pb.regress("y ~ x + I(unit < 2)", data, cluster="unit", vcov="cr3"),
        lambda data: pb.regress("y ~ x + I(z > 2.9 * sd(z))", data, vcov="hc3"),
        lambda data: pb.regress("y ~ x | unit + season", data, vcov="hc3"),
        lambda data: pb.regress("y ~ x", data, vcov=pb.Conley(lat="z", lon="w", km=50)),
        lambda data: pb.regress("y ~ x", data, vcov=pb.DriscollKraay(time="day", lags=np.int64(2))),
        lambda data: pb.regress("I(2*x) ~ x", data, vcov="hc1"),
        lambda data: pb.regress("y ~ x", data[:2]),
        lambda data: pb.regress("y ~ z | x ~ w", data).first_stage["x"],
        lambda data: pb.between("y ~ x", data[:200], group="unit", weighted=True, vcov="iid"),
        lambda data: pb.glm("choice ~ x | unit + season", data, "logit"),
        lambda data: pb.glm("count ~ x + offset(log(weight))", data, "poisson", cluster="unit"),
        lambda data: pb.lasso("log(cost) ~ x + z * g + ns(w, 2) | unit[z]", data, penalty=0.02, weights="weight"),
        lambda data: pb.lasso("y ~ 0 + x + z", data, penalty=0.02),
        lambda data: pb.select("y ~ x + z + I(2*x) + g | unit", data, method="exhaustive", criterion="cv", seed=1),
    ],
)
def test_other_options(fit_model, tmp_path):
    original = fit_model(DATA)
    assert_same_model(original, reload(original, tmp_path), NEW_DATA.with_columns(pl.col("z").alias("a `b`")))


def test_members_of_single_estimators(tmp_path):
    names_by_kind = {
        "random_effects": ["variance_components"],
        "negative_binomial": ["family", "dispersion", "deviance", "aic"],
        "selection": ["selected", "excluded", "criterion", "omitted"],
        "lasso": ["penalty", "l1_ratio", "seed"],
    }
    for kind, names in names_by_kind.items():
        loaded = reload(original := MODEL_KINDS[kind](DATA), tmp_path)
        assert [getattr(loaded, name) for name in names] == [getattr(original, name) for name in names]


def test_cr2_with_many_columns(tmp_path):
    original = pb.regress("y ~ x + z + factor(period)", DATA[7:], cluster="unit", vcov="cr2")
    assert_same_model(original, reload(original, tmp_path))


def test_large_factor_under_absorbed_effects(tmp_path):
    rng = np.random.default_rng(0)
    data = pl.DataFrame({"f": rng.integers(60, size=6000), "id": rng.integers(90, size=6000), "x": rng.random(6000)})
    data = data.with_columns(y=pl.col("x") + pl.col("f").sin() + rng.normal(size=6000))
    original = pb.regress("y ~ x + factor(f) | id", data)
    assert original.solution.design.sparse_width
    assert_same_model(original, reload(original, tmp_path), data[:50])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.text(min_size=1).filter(str.strip), min_size=2, max_size=4, unique=True)
    | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=2, max_size=4, unique=True)
    | st.lists(st.floats(-1e50, 1e50).filter(lambda value: abs(value) > 1e-50), min_size=2, max_size=4, unique=True)
    | st.lists(st.dates(), min_size=2, max_size=4, unique=True),
    st.floats(1e-20, 1e20),
    st.sampled_from(["y ~ scale(x) * factor(level)", "y ~ poly(x, 2) | level", "y ~ 1 | level[x]"]),
)
def test_any_levels_and_units(tmp_path_factory, levels, unit, formula):
    data = DATA[:48].select("y", x=pl.col("x") * unit, level=pl.Series(levels * (48 // len(levels))))
    original = pb.regress(formula, data)
    loaded = reload(original, tmp_path_factory.mktemp("model"))
    assert dict(loaded.coef) == dict(original.coef)
    assert_allclose(loaded.predict(data, "confidence"), original.predict(data, "confidence"), atol=1e-9)


def test_value_labels_and_variable_labels(tmp_path):
    labels = {"season": dict(enumerate(["winter", "spring", "summer", "autumn"]))}
    frame = DATA.select("y", "x", "season").to_pandas()
    frame.to_stata(tmp_path / "data.dta", write_index=False, value_labels=labels, variable_labels={"x": "Exposure"})
    original = pb.regress("y ~ x + factor(season)", tmp_path / "data.dta")
    loaded = reload(original, tmp_path)
    expected = original.predict({"x": 1, "season": [2, 0]})
    assert_frame_equal(loaded.predict({"x": 1, "season": ["summer", "winter"]}), expected)
    assert "Exposure" in str(pb.table(loaded))


def test_file_holds_no_row_no_path_and_no_cluster_label(tmp_path):
    data = DATA.with_columns(clinic=pl.format("clinic-{}", "unit"), treated=pl.col("unit") == 0)
    (path := tmp_path / "secret-name.csv").write_text("confidential title\n\n" + data.write_csv())
    fits = [pb.regress("y ~ x + z + treated", path, cluster="clinic"), pb.regress("y ~ x + I(2*x) | season[z]", path)]
    assert "clinic-0" in str(fits[0])
    for fit in fits:
        fit.save(tmp_path / "model.json")
        text, numbers = (tmp_path / "model.json").read_text(), []
        assert [word for word in ("secret", "confidential", "clinic-", tmp_path.name) if word in text] == []
        json.loads(text, parse_float=lambda number: numbers.append(abs(float(number))), parse_constant=pytest.fail)  # noqa: B023
        cells = np.abs(np.concatenate([data[name].sort()[1:-1] for name in "xyz"]))
        assert np.abs(cells[:, None] - numbers).min() > 1e-12


def test_file_holds_no_value_label_from_outside_the_sample(tmp_path):
    labels = {"season": {0: "winter", 1: "spring", 2: "summer", 3: "secret", 9: "unused secret"}}
    DATA.select("y", "season").to_pandas().to_stata(tmp_path / "data.dta", write_index=False, value_labels=labels)
    loaded = reload(pb.regress("y ~ 1 | season", tmp_path / "data.dta", where="season < 3"), tmp_path)
    assert "secret" not in (tmp_path / "model.json").read_text()
    assert_allclose(loaded.predict({"season": "summer"})["fitted"], DATA.filter(season=2)["y"].mean())


@pytest.mark.parametrize("fit_model", [pb.regress, pb.lasso, pb.select])
def test_file_holds_no_list_of_a_polars_condition(fit_model, tmp_path):
    data = DATA.with_columns(clinic=pl.format("secret-{}", "unit"))
    loaded = reload(fit_model("y ~ x + z", data, where=~pl.col("clinic").is_in(["secret-1", "secret-2"])), tmp_path)
    assert "secret" not in (tmp_path / "model.json").read_text()
    assert "a condition on clinic" in str(loaded)
    assert loaded.dropped == {"where": 40}


def test_streamed_fit_keeps_the_types_of_its_inputs(tmp_path, monkeypatch):
    monkeypatch.setattr("paribus.data.sources.source.READ_ONCE_BYTES", 0)
    monkeypatch.setattr("paribus.data.sources.query.PIECE_ROWS", 70)
    ordered = pb.regress("y ~ I(size > 'M')", DATA.lazy())
    expected = [DATA.filter(pl.col("size") != "L")["y"].mean(), DATA.filter(size="L")["y"].mean()]
    for model in (ordered, reload(ordered, tmp_path)):
        assert_allclose(model.predict({"size": ["S", "L"]})["fitted"], expected)
    with pytest.raises(pb.DataError, match="held dates in the fit"):
        reload(pb.regress("y ~ day", DATA.lazy()), tmp_path).predict({"day": 2020})


def test_lag_with_a_step_in_nanoseconds(tmp_path):
    data = DATA.with_columns(time=pl.col("period") * 30 * 86_400 * 10**9)
    original = pb.regress("y ~ lag(x, unit=unit, time=time)", data)
    assert_same_model(original, reload(original, tmp_path), data)


def test_size_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for row_count in (240, 4800):
        pb.regress("y ~ x | unit + season", build_data(row_count), vcov="hc1").save(tmp_path / "model.json")
        sizes.append((tmp_path / "model.json").stat().st_size)
    assert sizes[1] < 1.2 * sizes[0]


def test_input_file_is_not_overwritten(tmp_path):
    DATA.write_csv(path := tmp_path / "data.csv")
    with pytest.raises(pb.DataError, match="it is the input"):
        pb.regress("y ~ x", path).save(path)
    assert pl.read_csv(path).shape == DATA.shape


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x | unit", {"cluster": "season"}, "saved for iid and hc0 to hc3"),
        ("y ~ x | unit:period", {"keep_singletons": True}, "would reveal them"),
        ("y ~ x | unit + period", {}, "over the limit of 10"),
    ],
)
def test_intervals_that_are_not_saved_are_refused(formula, options, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SAVED_CROSSED_LEVELS", 10)
    original = pb.regress(formula, pl.concat([DATA, NEW_DATA[1:]]), **options)
    loaded = reload(original, tmp_path)
    assert_same_model(original, loaded, intervals=())
    with pytest.raises(pb.EstimationError, match=cause):
        loaded.predict(NEW_DATA, "confidence")


@pytest.mark.parametrize("vcov", [None, "cr2"])
def test_wide_clustered_model_keeps_the_df_of_its_coefficients(vcov, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SAVED_VALUES", 10)
    original = pb.regress("y ~ x + z + factor(period)", DATA, cluster="unit", vcov=vcov)
    loaded = reload(original, tmp_path)
    assert str(loaded) == str(original)
    assert loaded.test("x = 1").p_value == pytest.approx(original.test("x = 1").p_value)
    for call in (lambda: loaded.estimate("x + z"), lambda: loaded.predict(DATA, "confidence")):
        with pytest.raises(pb.EstimationError, match="degrees of freedom"):
            call()


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.bootstrap(),
        lambda model: model.residuals,
        lambda model: model.with_vcov("hc1"),
        lambda model: model.predict(),
        lambda model: pb.table(model, statistics="cv_rmse"),
        pb.anova,
        pb.plot.residuals,
    ],
)
def test_call_that_needs_the_rows_says_so(call, tmp_path):
    with pytest.raises(pb.ParibusError, match="the rows that"):
        call(reload(pb.regress("y ~ x", DATA), tmp_path))


def test_loaded_model_joins_fits_in_tables_and_plots(tmp_path):
    first, second = pb.regress("y ~ i(g, x)", DATA), pb.regress("y ~ x + g | unit", DATA)
    loaded = reload(first, tmp_path)
    assert str(pb.table(loaded, second)) == str(pb.table(first, second))
    assert pb.table(loaded, pb.regress("y ~ x", NEW_DATA)).samples_differ
    assert pb.plot.coefficients([loaded, second], "i(g, x)") == pb.plot.coefficients([first, second], "i(g, x)")
