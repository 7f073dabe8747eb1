"""The lasso and ridge regression meet their optimality conditions, and cross-validation equals refitting."""

import dataclasses
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, Ridge

import paribus as pb
from paribus.runtime import limits

PENALTIES = [0.5, 0.1, 0.01]


def make_data(n=120, seed=0):
    rng = np.random.default_rng(seed)
    firm, year, common = rng.integers(8, size=n), rng.integers(5, size=n), rng.normal(size=n)
    x, z, v = common + rng.normal(size=(3, n)) + 0.2 * firm
    return pl.DataFrame(
        {
            "y": 3 + x - 0.5 * z + 0.3 * firm + rng.normal(size=n),
            "x": 1000 + 10 * x,
            "z": z,
            "v": v / 100,
            "g": rng.choice(["a", "b", "c"], n),
            "firm": firm,
            "year": year,
            "w": rng.uniform(0.2, 3, n),
            "count": rng.integers(1, 4, n),
            "fold": rng.permutation(n) % 4,
        }
    )


DATA = make_data()


def to_columns(x, y):
    return {"y": y, **{f"x{j}": column for j, column in enumerate(x.T)}}


def build_dummies(data, *names):
    return np.column_stack([data[name].to_numpy() == level for name in names for level in data[name].unique().sort()])


def fit_reference(x, y, unpenalized, weights, penalty, l1_ratio):
    """Return the coefficients of `x` and of `unpenalized`, from scikit-learn on residualized columns."""
    root = np.sqrt(weights / weights.mean())[:, None]
    scales = np.sqrt(np.cov(x.T, aweights=weights, ddof=0).diagonal())
    scales[scales < 1e-12] = np.inf
    columns = root * np.column_stack([x / scales, y])
    residuals = columns - root * unpenalized @ np.linalg.lstsq(root * unpenalized, columns)[0]
    solver = (
        ElasticNet(penalty, l1_ratio=l1_ratio, fit_intercept=False, tol=1e-14, max_iter=100_000)
        if l1_ratio
        else Ridge(penalty * len(y), fit_intercept=False)
    )
    slopes = solver.fit(residuals[:, :-1], residuals[:, -1]).coef_ / scales
    return slopes, np.linalg.lstsq(root * unpenalized, root[:, 0] * (y - x @ slopes))[0]


def compute_violation(model, x, y):
    """Return the largest violation of the Karush-Kuhn-Tucker conditions on the path, in standard deviations of y."""
    penalties = model.path["penalty"].to_numpy()[:, None]
    coefficients = model.coef_path["estimate"].to_numpy().reshape(len(penalties), -1)
    residuals = y - coefficients[:, :1] - coefficients[:, 1:] @ x.T
    varies = np.ptp(x, axis=0) > 0
    x, scales = x[:, varies], x[:, varies].std(axis=0)
    standardized = coefficients[:, 1:][:, varies] * scales
    gradient = residuals @ (x - x.mean(axis=0)) / (len(y) * scales) - penalties * (1 - model.l1_ratio) * standardized
    l1 = penalties * model.l1_ratio
    violations = np.where(standardized != 0, abs(gradient - l1 * np.sign(standardized)), abs(gradient) - l1)
    return max(violations.max(), abs(residuals.mean(axis=1)).max()) / y.std()


COLUMN_BUILDERS = {
    "wide": lambda rng: rng.normal(size=(30, 90)),
    "correlated": lambda rng: rng.normal(size=(60, 1)) + 1e-3 * rng.normal(size=(60, 15)),
    "duplicates": lambda rng: np.column_stack([x := rng.normal(size=(40, 5)), x, -3 * x[:, 0], np.full(40, 0.1)]),
    "near duplicates": lambda rng: np.column_stack([x := rng.normal(size=(40, 20)), x.astype(np.float32)]),
    "low rank": lambda rng: rng.normal(size=(40, 3)) @ rng.normal(size=(3, 25)),
    "binary": lambda rng: 1.0 * (rng.random((12, 40)) < 0.3),
    "powers": lambda rng: rng.random((80, 1)) ** np.arange(1, 16),
    "units": lambda rng: rng.normal(size=(50, 9)) * 100.0 ** np.arange(-4, 5),
}


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
@pytest.mark.parametrize("kind", COLUMN_BUILDERS)
def test_path_meets_the_optimality_conditions(kind, l1_ratio):
    x = COLUMN_BUILDERS[kind](rng := np.random.default_rng(1))
    y = x[:, 0] / x[:, 0].std() + rng.normal(size=len(x))
    assert compute_violation(pb.lasso("y ~ .", to_columns(x, y), l1_ratio=l1_ratio, folds=2, seed=0), x, y) < 1e-9


@pytest.mark.parametrize("l1_ratio", [1, 0.3, 0])
@pytest.mark.parametrize(
    ("tail", "keep", "absorbed"),
    [("", None, ()), (" + g", "g", ("g",)), (" | firm", None, ("firm",)), (" | firm + year", None, ("firm", "year"))],
)
def test_coefficients_and_held_out_errors_equal_refitting(tail, keep, absorbed, l1_ratio):
    x, y, weights = DATA.select("x", "z", "v", xz=pl.col("x") * pl.col("z")).to_numpy(), *DATA["y", "w"].to_numpy().T
    unpenalized = 1.0 * build_dummies(DATA, *absorbed) if absorbed else np.ones((len(y), 1))
    masks = [DATA["fold"].to_numpy() == fold for fold in range(4)]
    fold_mse = np.empty((4, len(PENALTIES)))
    for fold, held_out in enumerate(masks):
        for index, penalty in enumerate(PENALTIES):
            training = (values[~held_out] for values in (x, y, unpenalized, weights))
            slopes, others = fit_reference(*training, penalty, l1_ratio)
            errors = y - x @ slopes - unpenalized @ others
            fold_mse[fold, index] = np.average(errors[held_out] ** 2, weights=weights[held_out])
    fold_weights = [weights[held_out].sum() for held_out in masks]
    mse = np.average(fold_mse, 0, fold_weights)
    slopes, others = fit_reference(x, y, unpenalized, weights, PENALTIES[mse.argmin()], l1_ratio)

    options = {"penalty": PENALTIES[::-1], "l1_ratio": l1_ratio, "keep": keep, "folds": "fold", "weights": "w"}
    model = pb.lasso(f"y ~ x + z + v + x:z{tail}", DATA, **options)

    assert_allclose(model.path["cv_mse"], mse, rtol=1e-7)
    assert_allclose(model.path["cv_std_error"], np.sqrt(np.average((fold_mse - mse) ** 2, 0, fold_weights) / 3), 1e-6)
    assert_allclose([model.coef[term] for term in ("x", "z", "v", "x:z")], slopes, rtol=1e-6)
    assert_allclose(model.predict(DATA)["fitted"], x @ slopes + unpenalized @ others, rtol=1e-6, atol=1e-7)


def refit_folds(formula, data, splits, **options):
    """Return the held-out mean squared error of each penalty, and the number of rows that have a prediction."""
    scores = [
        [
            pb.lasso(formula, data.filter(training), penalty=penalty, **options).score(data.filter(test))
            for training, test in splits
        ]
        for penalty in PENALTIES
    ]
    counts = [score.n for score in scores[0]]
    return [np.average([score.rmse**2 for score in row], weights=counts) for row in scores], sum(counts)


@pytest.mark.parametrize("formula", ["y ~ x + z + offset(v)", "y ~ 0 + z + v + g", "y ~ x + z + offset(v) | firm[v]"])
def test_forward_folds_train_on_the_past(formula):
    data = make_data(400)
    splits = [(pl.col("year") < year, pl.col("year") == year) for year in range(1, 5)]
    expected, count = refit_folds(formula, data, splits)
    model = pb.lasso(formula, data, penalty=PENALTIES, time="year")
    assert_allclose(model.path["cv_mse"], expected, rtol=1e-7)
    assert model.glance()["cv_n"].item() == count == model.n - sum(model.cv_dropped.values())


def test_clusters_stay_in_one_fold():
    expected, _ = refit_folds("y ~ x + z", DATA, [(pl.col("firm") != k, pl.col("firm") == k) for k in range(8)])
    assert_allclose(pb.lasso("y ~ x + z", DATA, penalty=PENALTIES, cluster="firm").path["cv_mse"], expected)
    with pytest.raises(pb.EstimationError, match="held out whole"):
        pb.lasso("y ~ x + z | firm", DATA, cluster="firm")


def test_unseen_absorbed_level_is_counted():
    data = DATA.with_columns(firm=pl.when(pl.col("fold") == 0, pl.col("year") == 1).then(99).otherwise("firm"))
    splits = [(pl.col("fold") != fold, pl.col("fold") == fold) for fold in range(4)]
    model = pb.lasso("y ~ x + z | firm", data, penalty=PENALTIES, folds="fold")
    assert model.cv_dropped == {"unknown level": (data["firm"] == 99).sum()}
    assert_allclose(model.path["cv_mse"], refit_folds("y ~ x + z | firm", data, splits)[0])


@pytest.mark.parametrize("rare_level", [-1, 99])
@pytest.mark.parametrize("effects", [[], ["g"]])
def test_kept_factor_with_a_rare_level_equals_absorbing_it(rare_level, effects):
    is_rare = (pl.col("fold") == 0) & (pl.col("year") == 1)
    data = DATA.with_columns(firm=pl.when(is_rare).then(rare_level).otherwise("firm"))
    options = {"penalty": PENALTIES, "folds": "fold", "weights": "w"}
    kept = pb.lasso(" | ".join(["y ~ x + z + factor(firm)", *effects]), data, keep="firm", **options)
    absorbed = pb.lasso(" + ".join(["y ~ x + z | firm", *effects]), data, **options)
    assert kept.cv_dropped == {"not estimable": len(data.filter(is_rare))}
    assert_allclose(kept.path.drop("term_count"), absorbed.path.drop("term_count"))


@pytest.mark.parametrize("effects", ["firm", "firm + year"])
def test_large_absorbed_effects_do_not_hide_the_outcome(effects):
    shifted = DATA.with_columns(pl.col("y") + 1e6 * pl.col("firm"))
    actual, expected = (pb.lasso(f"y ~ x + z | {effects}", data, folds="fold") for data in (shifted, DATA))
    assert_allclose(actual.path, expected.path, rtol=1e-6)


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("effects", ["", " | firm"])
def test_prediction_reads_only_the_nonzero_terms(effects, is_loaded, tmp_path):
    model = pb.lasso(f"y ~ x + g * ns(w, 2){effects}", DATA, penalty=0.3)
    assert [term for term, value in model.coef.items() if value and term != "(Intercept)"] == ["x"]
    if is_loaded:
        model.save(tmp_path / "model.json")
        model = pb.load(tmp_path / "model.json")
    slope_part = model.coef["x"] * pl.col("x")
    constant = (pl.col("y") - slope_part).mean()
    expected = DATA.select(slope_part + (constant.over("firm") if effects else constant)).to_series()
    for new_rows in DATA.select("x", "firm"), DATA.with_columns(g=pl.lit("new"), w=None):
        predictions = model.predict(new_rows, extrapolation=True)
        assert_allclose(predictions["fitted"], expected)
        assert not predictions["extrapolated"].any()


def test_model_with_no_nonzero_term_predicts_the_mean():
    model = pb.lasso("y ~ x + g", DATA, penalty=100)
    for predictions in (
        model.predict(),
        model.predict(DATA, extrapolation=True),
        pickle.loads(pickle.dumps(model)).predict(),
    ):
        assert_allclose(predictions["fitted"], np.full(len(DATA), DATA["y"].mean()))
    assert model.score(DATA).rmse == pytest.approx(DATA["y"].std(ddof=0))


def test_outlier_in_a_held_out_fold_does_not_cancel_the_training_column():
    data = DATA.with_columns(z=pl.when(pl.int_range(120) == 50).then(1e9).otherwise("z"))
    splits = [(pl.col("fold") != fold, pl.col("fold") == fold) for fold in range(4)]
    model = pb.lasso("y ~ x + z", data, penalty=PENALTIES, folds="fold")
    assert_allclose(model.path["cv_mse"], refit_folds("y ~ x + z", data, splits)[0], rtol=1e-7)


@pytest.mark.parametrize("tail", ["", " | firm"])
def test_large_factor_equals_its_dummies(tail):
    data = make_data(4000).with_columns(level=pl.int_range(4000) // 7 % 70)
    data = data.with_columns(pl.col("y") + pl.col("level") % 3)
    dummies = {f"d{level}": (pl.col("level") == level).cast(pl.Float64) for level in range(1, 70)}
    options = {"penalty": PENALTIES, "folds": "fold", "weights": "w"}
    expected = pb.lasso(f"y ~ x + {' + '.join(dummies)}{tail}", data.with_columns(**dummies), **options)
    actual = pb.lasso(f"y ~ x + factor(level){tail}", data, **options)
    assert_allclose(actual.coef_path["estimate"], expected.coef_path["estimate"], atol=1e-8)
    assert_allclose(actual.path["cv_mse"], expected.path["cv_mse"], rtol=1e-9)
    assert_allclose(actual.predict(data)["fitted"], expected.predict()["fitted"], atol=1e-8)


@pytest.mark.parametrize("folds", ["fold", 5])
@pytest.mark.parametrize("formula", ["y ~ x + z + g", "y ~ x + z | firm"])
def test_counts_equal_repeated_rows(formula, folds):
    repeated = DATA[np.arange(120).repeat(DATA["count"].to_numpy())]
    expected = pb.lasso(formula, repeated, folds=folds, seed=3)
    actual = pb.lasso(formula, DATA, counts="count", folds=folds, seed=3)
    assert_allclose(actual.path.to_numpy(), expected.path.to_numpy(), rtol=1e-8)
    assert actual.n == expected.n and len(actual.predict()) == 120


@pytest.mark.parametrize("kind", ["scan", "dask"])
@pytest.mark.parametrize("formula", ["y ~ x + ns(z, 3) + g", "y ~ x + z + g | firm + year"])
def test_stream_equals_memory(formula, kind, tmp_path, monkeypatch):
    options = {"penalty": PENALTIES, "folds": "fold", "weights": "w", "where": "count < 3"}
    expected = pb.lasso(formula, DATA, **options)
    if kind == "dask":
        data = pytest.importorskip("dask.dataframe").from_pandas(DATA.to_pandas(), npartitions=3)
    else:
        monkeypatch.setattr("paribus.data.sources.source.READ_ONCE_BYTES", 0)
        DATA.write_parquet(path := tmp_path / "data.parquet")
        data = pb.scan(path)
    actual = pb.lasso(formula, data, **options)
    assert not actual.sample.in_memory
    assert_allclose(actual.path.to_numpy(), expected.path.to_numpy(), rtol=1e-7)
    assert_allclose(actual.predict(DATA)["fitted"], expected.predict(DATA)["fitted"], atol=1e-7)


@pytest.mark.parametrize("function", [pb.lasso, pb.ridge])
@pytest.mark.parametrize("formula", ["y ~ x * g + bs(z, 4) + offset(v)", "y ~ 0 + z + g", "y ~ x + z | firm + year"])
def test_zero_penalty_is_least_squares(formula, function):
    expected, actual = pb.regress(formula, DATA), function(formula, DATA, penalty=0)
    assert dict(actual.coef) == pytest.approx(dict(expected.coef), rel=1e-7)
    assert_allclose(actual.predict()["fitted"], expected.fitted, atol=1e-8)


@given(st.integers(-12, 12), st.integers(-12, 12), st.integers(0, 100))
def test_lasso_does_not_depend_on_units_or_row_order(x_exponent, y_exponent, seed):
    x_unit, y_unit = 10.0**x_exponent, 10.0**y_exponent
    data = DATA.with_columns(pl.col("x") * x_unit, pl.col("y") * y_unit).sample(fraction=1, shuffle=True, seed=seed)
    expected, actual = (pb.lasso("y ~ x + z + v", frame, folds="fold", rule="1se") for frame in (DATA, data))
    assert_allclose(np.asarray(actual.coef), np.asarray(expected.coef) * y_unit / [1, x_unit, 1, 1], rtol=1e-7)


def test_automatic_path_and_rules():
    lowest, largest = (pb.lasso("y ~ x + z + v + g", DATA, seed=1, rule=rule) for rule in ("min", "1se"))
    path = lowest.path
    best = path.sort("cv_mse").row(0, named=True)
    assert path["term_count"][:2].to_list() == [0, 1] and lowest.penalty == best["penalty"]
    assert largest.penalty == path.filter(pl.col("cv_mse") <= best["cv_mse"] + best["cv_std_error"])["penalty"].max()


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_automatic_path_reaches_least_squares_in_any_units(l1_ratio):
    data = DATA.with_columns(pl.col("y") * 1e6)
    actual = pb.lasso("y ~ x + z", data, l1_ratio=l1_ratio, seed=1).coef_path["estimate"][-3:]
    assert_allclose(actual, np.asarray(pb.regress("y ~ x + z", data).coef), rtol=1e-3)


def test_dot_leaves_out_the_fold_column_and_rows_without_a_fold_are_counted():
    data = DATA.select("y", "x", fold=pl.when(pl.col("year") > 0).then("fold"))
    model = pb.ridge("y ~ .", data, folds="fold")
    assert model.terms == ("(Intercept)", "x") and model.dropped == {"missing": data["fold"].null_count()}


@pytest.mark.parametrize("keep", ["x:z + factor(year)", ["z:x", "year"], ("x : z", "factor( year )", "(Intercept)")])
def test_kept_terms_have_their_least_squares_coefficients_under_a_large_penalty(keep):
    model = pb.lasso("y ~ v + factor(year) + x:z", DATA, penalty=100, keep=keep)
    assert dict(model.coef) == pytest.approx({**pb.regress("y ~ factor(year) + x:z", DATA).coef, "v": 0})


def test_constant_and_collinear_columns_are_zero_with_a_note():
    data = DATA.with_columns(one=0.1, twice=2 * pl.col("z"))
    model = pb.ridge("y ~ x + z + twice + one", data, penalty=0.1, keep=["z", "twice"])
    expected = pb.ridge("y ~ x + z", data, penalty=0.1, keep="z")
    assert dict(model.coef) == pytest.approx({**expected.coef, "twice": 0, "one": 0})
    assert "twice and one" in model.notes[0]
    assert_allclose(model.predict(data)["fitted"], expected.predict(data)["fitted"])
    with pytest.raises(pb.DataError, match="twice"):
        model.predict(data.with_columns(twice=1.0))


def test_result_is_immutable_and_pickles():
    model = pb.lasso("log(w) ~ x + g | firm", DATA, seed=1)
    copy = pickle.loads(pickle.dumps(model))
    assert repr(copy) == repr(model) and copy.predict(scale="original").equals(model.predict(scale="original"))
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.penalty = 1


@pytest.mark.parametrize("name", ["se", "p", "test", "confint", "vcov"])
def test_inference_is_an_error_that_says_why(name):
    model = pb.lasso("y ~ x + z", DATA, penalty=0.1)
    assert model.tidy().columns == ["term", "estimate"] and "p-values" in model.notes[-1]
    with pytest.raises(pb.EstimationError, match="biases the coefficients"):
        getattr(model, name)


def test_table_shows_coefficients_effects_and_samples():
    fit, model = pb.regress("y ~ x + v", DATA), pb.lasso("y ~ x + v | firm", DATA, penalty=0.3, where="year > 0")
    text = str(pb.table(fit, model, rename={"x": "Size"}, statistics=["n", "penalty"]))
    last_cells = {line.split()[0]: line.split()[-1] for line in text.splitlines() if line}
    assert float(last_cells["Size"]) == pytest.approx(model.coef["x"], rel=5e-3)
    assert [last_cells[label] for label in ("v", "firm", "Estimator", "Sample")] == ["0", "Yes", "Lasso", "B"]


def test_table_shows_the_weighted_outcome_mean():
    models = [function("y ~ x + offset(z) | firm", DATA, weights="w") for function in (pb.regress, pb.lasso, pb.select)]
    lines = str(pb.table(*models, statistics=["outcome_mean"], decimals=6)).splitlines()
    cells = next(line for line in lines if line.startswith("Outcome mean")).split()[2:]
    assert list(map(float, cells)) == pytest.approx([np.average(DATA["y"], weights=DATA["w"])] * 3, abs=1e-6)


def test_summary_accounts_for_every_term_and_missing_value():
    data = DATA.with_columns(utilities=pl.lit("all"), z=pl.when(pl.col("year") > 0).then("z"))
    model = pb.lasso("y ~ x + z + utilities", data, penalty=0.1)
    assert model.missing == {"z": data["z"].null_count()}
    assert any("no coefficient for utilities" in note for note in model.notes)
    assert "g = a" in str(pb.select("y ~ x + g", data, keep="g"))


def test_plot_shows_the_path_and_escapes_names():
    model = pb.lasso("y ~ `<b>x` + z", DATA.rename({"x": "<b>x"}), seed=1)
    traces = {trace.name: trace for trace in model.plot().data}
    expected = model.coef_path.filter(term="z")["estimate"] * DATA["z"].std(ddof=0)
    assert_allclose(traces["z"].y, expected)
    assert_allclose(traces["Held-out error"].y, model.path["cv_mse"])
    assert "<b>x" not in str(list(traces)) and "<b>x" not in model._repr_html_()
    with pytest.raises(pb.EstimationError, match="no path"):
        pb.lasso("y ~ x", DATA, penalty=1).plot()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        *(("y ~ x", {"penalty": value}, "penalty=") for value in (-1, np.nan, np.inf, "a", [], [1, None], True)),
        *(("y ~ x", {"l1_ratio": value}, "l1_ratio=") for value in (2, None, np.nan)),
        ("y ~ x", {"rule": "best"}, "rule="),
        ("y ~ x", {"folds": 1}, "folds="),
        ("y ~ x + z", {"keep": "zz"}, "Did you mean 'z'"),
        ("y ~ x + z", {"keep": 1}, "keep="),
        ("y ~ x", {"keep": "x"}, "no column to penalize"),
        ("y ~ v | x ~ z", {}, "instruments"),
        ("I(0 * y + 2) ~ x", {}, "nothing to explain"),
        ("y ~ I(2 * firm) | firm", {}, "No penalized column"),
        ("y ~ x", {"penalty": range(1001)}, "limit of 1,000"),
    ],
)
def test_invalid_input_names_its_cause(formula, options, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.lasso(formula, DATA, **options)


def test_too_many_cross_products_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PENALIZED_VALUES", 100)
    with pytest.raises(pb.EstimationError, match="at most 6 folds"):
        pb.lasso("y ~ x + z", DATA)
