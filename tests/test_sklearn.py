"""The scikit-learn estimator equals scikit-learn's own, and keeps rows and outcomes apart."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Lasso, LinearRegression, PoissonRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import paribus as pb
from paribus.sklearn import Regression


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 60))
    columns = {"x": x, "z": z, "g": rng.choice(list("abc"), 60), "wage": np.exp(1 + 0.5 * x + 0.2 * noise)}
    return pd.DataFrame(columns, index=rng.permutation(60))


def encode_features(data):
    return pd.get_dummies(data[["x", "z", "g"]], drop_first=True)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("formula", ["~ .", "~ x + z + g", "~ x + z | g", "wage ~ ."])
@pytest.mark.parametrize("has_outcome", [False, True])
def test_cross_validation_equals_linear_regression(data, convert, formula, has_outcome):
    frame = convert(data)
    features = frame if has_outcome else frame[["x", "z", "g"]]
    expected = cross_val_score(LinearRegression(), encode_features(data), data["wage"])
    assert cross_val_score(Regression(formula), features, frame["wage"]) == approx(expected)


def test_outcome_can_come_from_x_alone(data):
    expected = cross_val_score(LinearRegression(), encode_features(data), data["wage"])
    assert cross_val_score(Regression("wage ~ ."), data) == approx(expected)


def test_dot_leaves_out_the_outcome_the_weights_and_the_clusters(data):
    data = data.rename(columns={"x": "y", "z": "Sample_weight"})
    model = Regression(cluster="g").fit(data, data["wage"].to_numpy(), sample_weight=np.arange(60))
    assert model.model_.terms == ("(Intercept)", "y", "Sample_weight")
    expected = LinearRegression().fit(features := data[["y", "Sample_weight"]], data["wage"], np.arange(60))
    assert model.predict(features) == approx(expected.predict(features))
    assert model.score(data, data["wage"], np.arange(60)) == approx(
        expected.score(features, data["wage"], np.arange(60))
    )


def test_logged_outcome_is_predicted_and_scored_in_its_own_units(data):
    logged = LinearRegression().fit(data[["x"]], np.log(data["wage"])).predict(data[["x"]])
    expected = np.exp(logged) * np.mean(data["wage"] / np.exp(logged))
    model = pickle.loads(pickle.dumps(clone(Regression("log(wage) ~ x")).fit(data)))
    assert model.predict(data[["x"]]) == approx(expected)
    assert model.score(data) == approx(r2_score(data["wage"], expected))


@pytest.mark.parametrize("sparse_threshold", [0, 1])
@pytest.mark.parametrize("remainder", ["drop", "passthrough"])
def test_pipeline_equals_linear_regression(data, sparse_threshold, remainder):
    steps = (StandardScaler(), ["x"]), (OneHotEncoder(drop="first"), ["g"])
    transformer = make_column_transformer(*steps, remainder=remainder, sparse_threshold=sparse_threshold)
    actual, expected = (
        cross_val_predict(make_pipeline(transformer, model), data[["x", "z", "g"]], data["wage"])
        for model in (Regression(), LinearRegression(tol=1e-12))
    )
    assert actual == approx(expected)


def test_array_columns_are_numbered_and_may_hold_text(data):
    array = data[["g", "z", "x"]].to_numpy()
    expected = pb.regress("wage ~ x + g", data).fitted
    assert Regression("~ x2 + x0").fit(array, data["wage"]).predict(array) == approx(expected)


def test_family_equals_poisson_regressor(data):
    features = data[["x", "z"]]
    expected = PoissonRegressor(alpha=0, tol=1e-12).fit(features, data["wage"]).predict(features)
    assert Regression(family="poisson").fit(features, data["wage"]).predict(features) == approx(expected)


def test_parallel_grid_search_equals_lasso(data):
    features, penalties = data[["x", "z"]], [0.01, 0.1, 0.5]
    actual = GridSearchCV(Regression(), {"penalty": penalties}, n_jobs=2).fit(features, data["wage"])
    expected = GridSearchCV(make_pipeline(StandardScaler(), Lasso(tol=1e-12)), {"lasso__alpha": penalties})
    expected.fit(features, data["wage"])
    assert actual.cv_results_["mean_test_score"] == approx(expected.cv_results_["mean_test_score"])
    assert actual.predict(features) == approx(expected.predict(features))


@pytest.mark.parametrize("dtype", ["float64", "Float64"])
def test_rows_without_a_prediction_keep_their_position(data, dtype):
    data = data.astype({"x": dtype, "wage": dtype})
    data.iloc[[3, 45], 0], data.iloc[50, 2], data.iloc[[5, 55], 3] = None, "new", None
    training, held_out = data[:40], data[40:]
    model = Regression(unknown="null").fit(training[["x", "g"]], training["wage"])
    assert dict(model.model_.dropped) == {"missing": 2}
    features = pd.get_dummies(data[["x", "g"]])[["x", "g_b", "g_c"]].astype(float).fillna(0).to_numpy()
    outcomes, used = data["wage"].to_numpy(float), np.delete(np.arange(40), [3, 5])
    expected = LinearRegression().fit(features[used], outcomes[used]).predict(features[40:])
    expected[[5, 10]] = np.nan
    with pytest.warns(UserWarning, match="2 of 20 rows"):
        assert model.predict(held_out) == approx(expected, nan_ok=True)
    scored = np.delete(np.arange(20), [5, 10, 15])
    with pytest.warns(UserWarning, match="of 20 rows"):
        assert model.score(held_out, held_out["wage"]) == approx(r2_score(outcomes[40:][scored], expected[scored]))


@pytest.mark.parametrize(
    "formula, options",
    [
        ("~ x + g", {}),
        ("log(wage) ~ x * g", {}),
        ("~ x | g", {}),
        ("~ x + g", {"penalty": 0.01}),
        ("~ x + g", {"family": "poisson"}),
    ],
)
def test_unseen_level_is_predicted_as_the_most_frequent(data, formula, options):
    weights = np.where(data["g"] == "b", 10.0, 1.0)
    model = pickle.loads(pickle.dumps(Regression(formula, **options).fit(data, data["wage"], weights)))
    new_rows = pd.DataFrame({"x": [0.5, np.nan, 1.0, 2.0], "g": ["new", "a", "c", None]})
    with pytest.warns(UserWarning, match="2 of 4 rows have a missing"), pytest.warns(UserWarning, match="1 of 4 rows"):
        predictions = model.predict(new_rows)
    expected = model.model_.predict(new_rows.replace("new", "b"), scale="original")["fitted"].to_numpy()
    assert predictions == approx(expected, nan_ok=True)
    with pytest.raises(pb.DataError, match="'new'"):
        model.set_params(unknown="error").predict(new_rows)


def test_any_scorer_works_with_a_rare_level_and_a_rare_value(data):
    data["g"], data["z"] = ["rare", *["a", "b", "b"] * 19, "b", "b"], 1.0 * (np.arange(60) == 30)
    features = pd.get_dummies(data[["x", "z", "g"]]).drop(columns="g_b")
    expected = cross_val_score(LinearRegression(), features, data["wage"], scoring="neg_mean_squared_error")
    with pytest.warns(UserWarning, match="most frequent level"):
        scores = cross_val_score(Regression(), data, data["wage"], scoring="neg_mean_squared_error")
    assert scores == approx(expected)


@pytest.mark.parametrize(
    "model, make_outcome, message",
    [
        (Regression("~ x"), lambda wage: None, "requires y"),
        (Regression("~ x"), lambda wage: wage.sort_index(), "different pandas indexes"),
        (Regression("~ x"), lambda wage: wage.to_numpy()[1:], "60 rows"),
        (Regression("~ x"), lambda wage: ["high", "low"] * 30, "a number for each row"),
        (Regression("~ x + wage"), lambda wage: wage, "equals y"),
        (Regression("~ ."), np.log, "from itself"),
        (Regression("log(wage) ~ x"), np.log, "y differs"),
        (Regression("sqrt(wage) ~ x"), lambda wage: None, "neither a column"),
        (Regression("~ x", unknown="ignore"), lambda wage: wage, "unknown"),
        (Regression("~ x", family="poisson", penalty=1), lambda wage: wage, "family"),
    ],
)
def test_ambiguous_call_is_an_error(data, model, make_outcome, message):
    with pytest.raises(pb.ParibusError, match=message):
        model.fit(data, make_outcome(data["wage"]))


@pytest.mark.parametrize("formula", ["~ . - wage", "~ x + z + g"])
def test_transformed_outcome_can_be_y_if_its_column_is_no_predictor(data, formula):
    model = Regression(formula).fit(data, np.log(data["wage"]))
    assert model.predict(data) == approx(pb.regress("log(wage) ~ .", data).fitted)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_estimator_checks_fail_only_with_more_columns_than_rows():
    failures = [check for check in check_estimator(Regression(), on_fail=None) if check["status"] == "failed"]
    assert [check["check_name"] for check in failures if "terms but only" not in str(check["exception"])] == []


def test_absent_scikit_learn_names_the_extra():
    script = "import sys; sys.modules['sklearn'] = None; import paribus; paribus.regress; import paribus.sklearn"
    assert "paribus[sklearn]" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
