import pickle
from datetime import date, timedelta
from functools import partial

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from reference import make_panel
from sklearn import metrics

import paribus as pb
from paribus.data.sources import source
from paribus.postestimation.validation.folds import assign_folds
from paribus.runtime import limits


def make_data(seed=0, units=15, keep=0.8):
    data = make_panel(seed, units=units, keep=keep).with_row_index("row")
    rng = np.random.default_rng(seed)
    return data.with_columns(
        g=pl.when(pl.col("row") == 5).then(pl.lit("rare")).otherwise("g"),
        fold=rng.integers(4, size=len(data)),
        cost=pl.col("x") + rng.normal(size=len(data)),
        count=rng.poisson(np.exp(1 + data["x"].to_numpy() / 3)),
        double=2 * pl.col("x"),
    )


def refit_and_predict(fit_model, data, label, is_forward=False):
    """The input rows that refitting can predict, with the column `fitted`."""
    parts = []
    for value in data[label].unique().sort()[int(is_forward) :]:
        training = data.filter(pl.col(label) < value if is_forward else pl.col(label) != value)
        held_out = data.filter(pl.col(label) == value)
        parts.append(held_out.hstack(fit_model(training).predict(held_out, unknown="null")))
    return pl.concat(parts).drop_nulls("fitted")


def assert_matches(score, rows, outcome="y", weights=None):
    weights = weights and rows[weights]
    assert score.n == len(rows)
    assert score.rmse == approx(metrics.root_mean_squared_error(rows[outcome], rows["fitted"], sample_weight=weights))
    assert score.r2 == approx(metrics.r2_score(rows[outcome], rows["fitted"], sample_weight=weights))


@given(
    st.integers(0, 500),
    st.sampled_from(
        [
            "y ~ x + g",
            "y ~ x * z + double",
            "y ~ 0 + x",
            "y ~ x + offset(z)",
            "y ~ I(t + 2000) + I((t + 2000)^2) + I((t + 2000)^3)",
            "y ~ x | id",
            "y ~ g | id + t",
            "y ~ x | firm[z]",
            "y ~ z | x ~ cost",
        ]
    ),
    st.sampled_from(["fold", "loo"]),
    st.sampled_from([None, "w"]),
)
def test_cross_validation_equals_refitting(seed, formula, folds, weights):
    data = make_data(seed, units=9).filter(pl.len().over("id") > 1)
    fit = pb.regress(formula, data, weights=weights)
    score = fit.cross_validate(folds)
    rows = refit_and_predict(partial(pb.regress, formula, weights=weights), data, "row" if folds == "loo" else folds)
    assert_matches(score, rows, weights=weights)
    assert score.n + sum(score.dropped.values()) == fit.n


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("formula", ["count ~ x + g", "count ~ x + offset(log(w)) | t"])
def test_generalized_linear_models_equal_refitting(family, formula):
    data = make_data(units=30)
    score = pb.glm(formula, data, family).cross_validate("fold")
    rows = refit_and_predict(lambda training: pb.glm(formula, training, family), data, "fold")
    assert_matches(score, rows, "count")
    if family == "poisson":
        assert score.deviance == approx(len(rows) * metrics.mean_poisson_deviance(rows["count"], rows["fitted"]))


@pytest.mark.parametrize("estimator", [pb.random_effects, pb.between])
def test_panel_estimators_hold_out_whole_groups(estimator):
    data, fit_model = make_data(), partial(estimator, "y ~ x", group="id")
    assert_matches(fit_model(data).cross_validate("loo"), refit_and_predict(fit_model, data, "id"))


def test_a_first_stage_is_validated_as_its_own_regression():
    data = make_data()
    stage = pb.regress("y ~ z | t | x ~ cost", data).first_stage["x"]
    expected = pb.regress("x ~ z + cost | t", data)
    assert stage.cross_validate("fold").rmse == approx(expected.cross_validate("fold").rmse)
    assert stage.score(data.drop("y")).rmse == approx(expected.score(data).rmse)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | id"])
def test_forward_folds_train_on_the_past(formula):
    data = make_data(keep=1).with_columns(
        day=pl.col("t").map_elements(lambda t: date(2020, 3, 1) + timedelta(t**2), pl.Date), block=pl.col("t") // 2
    )
    fit = pb.regress(formula, data.sample(fraction=1, shuffle=True, seed=0), cluster="id")
    score = fit.cross_validate(2, time="day")
    assert_matches(score, refit_and_predict(partial(pb.regress, formula), data, "block", is_forward=True))
    assert score.dropped["training only"] == 30


def test_learned_bases_are_those_of_the_fit():
    data = make_data()
    stored = data.with_columns(square=(pl.col("x") - pl.col("x").mean()) ** 2)
    actual = pb.regress("y ~ I(center(x)^2) | t", data).cross_validate("fold")
    assert actual.rmse == approx(pb.regress("y ~ square | t", stored).cross_validate("fold").rmse)


@pytest.mark.parametrize("folds", ["loo", "fold", 5])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | firm"])
def test_counts_equal_repeated_rows(formula, folds):
    data = make_data()
    repeated = data.select(pl.all().repeat_by("c").explode())
    actual = pb.regress(formula, data, counts="c", weights="w").cross_validate(folds, seed=1)
    expected = pb.regress(formula, repeated, weights="w").cross_validate(folds, seed=1)
    assert (actual.n, actual.rmse, actual.std_error) == approx((expected.n, expected.rmse, expected.std_error))


def test_the_standard_error_is_from_the_spread_of_the_folds():
    data = make_data(keep=1)
    rows = refit_and_predict(partial(pb.regress, "y ~ x"), data, "t")
    mse = rows.group_by("t").agg(mse=(pl.col("y") - pl.col("fitted")).pow(2).mean())["mse"]
    score = pb.regress("y ~ x", data).cross_validate("t")
    assert score.std_error == approx(mse.std() / 6**0.5 / (2 * score.rmse))


def test_random_folds_are_balanced_reproducible_and_keep_groups_whole():
    data = make_data(units=40, keep=1)
    sample = pb.regress("y ~ x", data).solution.sample
    by_row, by_group = (assign_folds(sample, 8, group=group, seed=3) for group in (None, "id"))
    assert np.bincount(by_row.find_codes(sample.row_source.rows)).tolist() == [30] * 8
    labelled = data.with_columns(label=by_group.find_codes(by_group.sample.row_source.rows))
    assert labelled.select(pl.col("label").n_unique().over("id").max()).item() == 1
    score = pb.regress("y ~ x", data.reverse(), cluster="id").cross_validate(8, seed=3)
    assert score.rmse == approx(pb.regress("y ~ x", labelled).cross_validate("label").rmse)
    unseeded = pb.regress("y ~ x", data).cross_validate()
    assert (
        pickle.loads(pickle.dumps(unseeded)).rmse == pb.regress("y ~ x", data).cross_validate(seed=unseeded.seed).rmse
    )


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | id"])
def test_a_stream_gives_the_result_in_memory(formula, monkeypatch):
    data = make_data(units=600)
    expected = pb.regress(formula, data)
    monkeypatch.setattr(source, "READ_ONCE_BYTES", 0)
    fit = pb.regress(formula, data.lazy())
    for options in {"folds": "fold"}, {"folds": "loo"}, {"group": "firm", "seed": 1}, {"time": "t"}:
        actual, reference = fit.cross_validate(**options), expected.cross_validate(**options)
        assert (actual.rmse, actual.n) == approx((reference.rmse, reference.n))
    random = fit.cross_validate(seed=1)
    assert random.n + sum(random.dropped.values()) == fit.n
    assert random.rmse == approx(expected.cross_validate(seed=1).rmse, rel=0.03)
    assert fit.score(data.lazy()).r2 == approx(expected.r2)


def test_a_fold_that_cannot_be_fitted_is_counted():
    data = make_data(keep=1).with_columns(event=(pl.col("t") == 2) & (pl.col("id") % 2 == 0))
    score = pb.glm("event ~ z", data, "logit").cross_validate("t")
    assert (score.n, dict(score.dropped)) == (75, {"failed fit": 15})
    assert "nothing to explain" in score.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "group=False"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 2.5}, "at least 2"),
        ({"folds": "fodl"}, "Did you mean 'fold'"),
        ({"folds": "fold", "group": "id"}, "would ignore"),
        ({"time": "t", "group": "id"}, "both define"),
        ({"time": "g"}, "holds text"),
        ({"seed": -1}, "seed"),
        ({"folds": "row"}, "over the limit"),
    ],
)
def test_invalid_arguments(options, message, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REFITS", 20)
    with pytest.raises(pb.ParibusError, match=message):
        pb.regress("y ~ x | id", make_data(), cluster="id").cross_validate(**options)


def test_score_counts_every_row_that_it_cannot_use():
    fit = pb.regress("log(w) ~ x + g + double | id", make_data().filter(pl.col("g") != "rare"), weights="c")
    row = pl.col("row")
    new = make_data(1).with_columns(
        x=pl.when(row != 0).then("x"),
        w=pl.when(row == 1).then(0).otherwise("w"),
        id=pl.when(row == 2).then(99).otherwise("id"),
        double=pl.when(row == 3).then(0).otherwise("double"),
    )
    score = fit.score(new)
    assert dict(score.dropped) == {"missing": 1, "non-finite": 1, "unknown level": 2, "not estimable": 1}
    rows = new.hstack(fit.predict(new, unknown="null")).drop_nulls().filter(row != 1).with_columns(y=pl.col("w").log())
    assert_matches(score, rows, weights="c")
    assert "not weighted by c" in fit.score(new.drop("c")).notes[0]
    with pytest.raises(pb.DataError, match="no column 'w'"):
        fit.score(new.drop("w"))
    with pytest.raises(pb.DataError, match="No row"):
        fit.score(new.head(4))


def test_score_of_a_logit_with_a_text_outcome():
    data, new = (
        make_data(seed).with_columns(sign=pl.when(pl.col("cost") > 0).then(pl.lit("up")).otherwise(pl.lit("down")))
        for seed in (0, 1)
    )
    fit = pb.glm("sign ~ x", data, "logit")
    score, fitted = fit.score(new), fit.predict(new)["fitted"]
    squares = ((new["sign"] == "up") - fitted) ** 2
    assert score.deviance == approx(2 * metrics.log_loss(new["sign"], fitted, normalize=False))
    assert (score.rmse**2, 2 * score.rmse * score.std_error) == approx(
        (squares.mean(), squares.std() / len(new) ** 0.5)
    )
    assert fit.score(data).deviance == approx(fit.deviance)


def test_a_table_compares_models_by_held_out_error():
    fits = pb.regress_many("y ~ x + sw0(g)", make_data())
    scores = [fit.cross_validate(seed=0) for fit in fits]
    rows = {
        line[:22].strip(): line[22:].split()
        for line in str(pb.table(fits, statistics="cv_rmse", decimals=4)).splitlines()
    }
    assert rows["Held-out RMSE"] == [f"{score.rmse:.4f}" for score in scores]
    assert rows["Held-out observations"] == [str(fits[0].n), str(fits[0].n - 1)]
    assert pb.table(scores).tidy().filter(term="rmse")["estimate"].to_list() == [score.rmse for score in scores]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ x * z", "y ~ x * factor(t) + g:factor(c)"])
def test_random_folds_of_a_large_sample_equal_refitting(formula, weights):
    data = make_panel(units=90_000).filter(pl.col("x") > -2)
    fit = pb.regress(formula, data, weights=weights, where="c < 3 | t > 0")
    sample = fit.solution.sample
    labelled = data[sample.row_source.rows.to_indices()].with_columns(
        fold=assign_folds(sample, 3, seed=1).find_codes(sample.row_source.rows)
    )
    assert fit.solution.design.is_tiled or fit.solution.design.sparse_width
    assert labelled["fold"].value_counts(normalize=True)["proportion"].to_list() == approx([1 / 3] * 3, abs=0.01)
    rows = refit_and_predict(partial(pb.regress, formula, weights=weights), labelled, "fold")
    assert_matches(fit.cross_validate(3, seed=1), rows, weights=weights)


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("pattern", ["%m/%d/%Y", "%-d.%-m.%Y", "%b %Y", "%B %d, %Y", "%Y%m%dT000000", "%F 08:30:00"])
def test_text_dates_are_ordered_by_time(pattern, dtype):
    data = make_data().with_columns(block=pl.col("t") // 2)
    frame = data.to_pandas()
    frame["day"] = [(date(2019, 8, 13) + timedelta(61 * t)).strftime(pattern) for t in data["t"]]
    score = pb.regress("y ~ x", frame.astype({"day": dtype})).cross_validate(2, time="day")
    assert_matches(score, refit_and_predict(partial(pb.regress, "y ~ x"), data, "block", is_forward=True))


@pytest.mark.parametrize("labels", [["May", "June", "July"], ["98", "99", "00"]])
def test_categories_of_time_follow_their_declared_order(labels):
    data = make_data().with_columns(block=pl.col("t") // 2)
    data = data.with_columns(period=pl.col("block").replace_strict(range(3), labels, return_dtype=pl.Enum(labels)))
    score = pb.regress("y ~ x", data).cross_validate(time="period")
    assert_matches(score, refit_and_predict(partial(pb.regress, "y ~ x"), data, "block", is_forward=True))


def test_two_spellings_of_a_date_are_in_one_fold():
    data = make_data().with_columns(
        day=pl.format(
            "{}{}/13/2020", pl.when(pl.col("row") % 2 == 0).then(pl.lit("0")).otherwise(pl.lit("")), pl.col("t") + 1
        )
    )
    score = pb.regress("y ~ x", data).cross_validate("loo", time="day")
    assert_matches(score, refit_and_predict(partial(pb.regress, "y ~ x"), data, "t", is_forward=True))


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("labels", [["May", "June", "July"], ["01/02/2020", "02/01/2020"], ["12/31/99", "01/31/00"]])
def test_times_of_unknown_order_are_rejected(labels, dtype):
    frame = make_data().to_pandas()
    frame["day"] = np.resize(labels, len(frame))
    with pytest.raises(pb.DataError, match="its order is unknown"):
        pb.regress("y ~ x", frame.astype({"day": dtype})).cross_validate(time="day")


@pytest.mark.parametrize("options", [{"folds": "fold"}, {"time": "t"}])
def test_an_array_of_groups_is_rejected(options):
    data = make_data()
    with pytest.raises(pb.ParibusError, match="takes the name of a column"):
        pb.regress("y ~ x", data).cross_validate(group=data["id"].to_numpy(), **options)


@pytest.mark.parametrize("kind", ["single", "many", "saved"])
def test_a_scored_outcome_must_have_the_levels_of_the_fit(kind, tmp_path):
    data = make_data().with_columns(sold=pl.when(pl.col("count") > 2).then(pl.lit("yes")).otherwise(pl.lit("no")))
    model = (
        pb.regress_many("sold ~ sw(x, z)", data, family="logit")[0]
        if kind == "many"
        else pb.glm("sold ~ x", data, "logit")
    )
    if kind == "saved":
        model.save(tmp_path / "model.json")
        model = pb.load(tmp_path / "model.json")
    incomplete = data.with_columns(pl.when(pl.col("row") > 2).then("sold"))
    rows = data.hstack(model.predict(data)).with_columns(y=pl.col("count") > 2)
    assert_matches(score := model.score(incomplete), rows[3:].cast({"y": pl.Float64}))
    assert score.dropped == {"missing": 3}
    with pytest.raises(pb.DataError, match="'Yes' is not among the levels"):
        model.score(data.with_columns(pl.col("sold").replace("yes", "Yes")))
    with pytest.raises(pb.DataError, match="is not text here"):
        model.score(data.with_columns(sold=1))


def test_an_absorbed_effect_with_value_labels_takes_labels(tmp_path):
    frame = make_data().select("y", "x", "g").to_pandas().astype({"g": "category"})
    frame.to_stata(path := tmp_path / "data.dta", write_index=False)
    expected = pb.regress("y ~ x | g", frame).predict(frame, unknown="null")["fitted"].to_numpy()
    fit = pb.regress("y ~ x | g", path)
    for data in frame, path:
        assert fit.predict(data, unknown="null")["fitted"].to_numpy() == approx(expected, nan_ok=True)


def test_an_overflowing_prediction_scores_without_a_warning(recwarn):
    fit = pb.regress("log(count + 1) ~ x", make_data())
    assert fit.score({"x": [1e5, 0], "count": 1}, scale="original").rmse == np.inf
    assert not recwarn


def test_a_table_of_scores_labels_its_rows_and_says_how_they_were_evaluated():
    data = make_data()
    scores = [pb.regress("y ~ x + g", data).cross_validate(seed=1), pb.glm("count ~ x", data, "poisson").score(data)]
    table = pb.table(scores, decimals=4)
    rows = {line[:18].strip(): line[18:].split() for line in str(table).splitlines()}
    assert rows["Held-out RMSE"] == [f"{score.rmse:.4f}" for score in scores]
    assert rows["Held-out R²"] == [f"{score.r2:.4f}" for score in scores]
    assert rows["Held-out deviance"] == [f"{scores[1].deviance:.4f}"]
    assert "n/a" not in str(table)
    assert table.notes == (
        "Standard errors in parentheses.",
        "Evaluation in (1): cross-validation with 10 random folds (seed 1).",
        "Evaluation in (2): new observations.",
        "Dropped in (1): 1 whose prediction the fit does not determine.",
    )


def test_a_table_that_cannot_predict_any_row_offers_cross_validate():
    with pytest.raises(pb.EstimationError, match=r"the results of cross_validate\(\)"):
        pb.table(pb.regress("y ~ x | id", make_data(), cluster="id"), statistics="cv_rmse")


def test_a_wide_design_is_refitted_with_the_same_errors(monkeypatch):
    monkeypatch.setattr("paribus.postestimation.validation.cross_validation._MAX_SQUARE_WIDTH", 1)
    data, fit_model = make_data().head(20), partial(pb.regress, "y ~ x * z + cost")
    assert_matches(fit_model(data).cross_validate("fold"), refit_and_predict(fit_model, data, "fold"))
