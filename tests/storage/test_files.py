"""Files of version 1 stay readable, and any other file gives an error that names the cause."""

import codecs
import json
import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from model_fuzzing import build_mutant, load_and_use
from numpy.testing import assert_allclose
from saved_cases import MODEL_KINDS, add_typed_levels, build_data
from scipy.interpolate import BSpline, CubicSpline
from sklearn.linear_model import Lasso

import paribus as pb
from paribus.messages import Argument, Call
from paribus.runtime import limits

DIRECTORY = Path(__file__).parent / "version_1"
TEXT = (DIRECTORY / "least_squares.json").read_text("utf-8")
# The files were fitted on the first 240 rows, and predict the others.
ROWS = add_typed_levels(pl.concat([build_data(), build_data(seed=1).with_columns(pl.col("x", "z").clip(-2, 2))]))
OLD, NEW = slice(240), slice(240, None)
y, x, z, w, unit, weight = (ROWS[name].to_numpy() for name in ("y", "x", "z", "w", "unit", "weight"))
ONES, G, UNITS = np.ones(480), ROWS["g"].to_dummies().to_numpy(), np.eye(12)[unit]


def predict_least_squares(outcome, *columns, weights=ONES):
    matrix, roots = np.column_stack(columns), np.sqrt(weights[OLD])
    return matrix[NEW] @ np.linalg.lstsq(matrix[OLD] * roots[:, None], outcome[OLD] * roots)[0]


def predict_glm(outcome, family, *columns):
    matrix = np.column_stack(columns).astype(float)
    return sm.GLM(outcome.to_numpy()[OLD] * 1.0, matrix[OLD], family).fit(tol=1e-13).predict(matrix[NEW])


def predict_splines():
    natural = CubicSpline(np.quantile(x[OLD], np.linspace(0, 1, 4)), np.eye(4), bc_type="natural")(x)
    cubic = BSpline(np.pad(np.quantile(z[OLD], [0, 0.5, 1]), 3, "edge"), np.eye(5), 3)(z)
    return predict_least_squares(y, natural, cubic[:, 1:], w > 0)


def predict_lags():
    lagged = np.concatenate([np.full(12, np.nan), x[:228], np.full(12, np.nan), x[240:-12]])
    return np.polyval(np.polyfit(lagged[12:240], (y - z)[12:240], 1), lagged[NEW]) + z[NEW]


def predict_random_effects():
    components = pb.random_effects("y ~ x", ROWS[OLD], group="unit").variance_components
    covariance = components["group"] * UNITS[OLD] @ UNITS[OLD].T + components["idiosyncratic"] * np.eye(240)
    return sm.GLS(y[OLD], sm.add_constant(x[OLD]), covariance).fit().predict(sm.add_constant(x[NEW]))


def predict_negative_binomial():
    matrix = np.column_stack([x, G])
    fit = sm.NegativeBinomial(ROWS["count"].to_numpy()[OLD], matrix[OLD]).fit(disp=0, gtol=1e-8, maxiter=500)
    return fit.predict(matrix[NEW])


def predict_lasso():
    matrix = np.column_stack([x, z, w]) / np.std([x[OLD], z[OLD], w[OLD]], axis=1)
    penalty = json.loads((DIRECTORY / "lasso.json").read_bytes())["statistics"]["penalty"]
    return Lasso(penalty, tol=1e-13).fit(matrix[OLD], y[OLD]).predict(matrix[NEW])


def predict_ridge():
    matrix = np.column_stack([x, z, UNITS])
    penalties = np.diag([*(0.3 * 240 * matrix[OLD, :2].var(axis=0)), *np.zeros(12)])
    return matrix[NEW] @ np.linalg.solve(matrix[OLD].T @ matrix[OLD] + penalties, matrix[OLD].T @ y[OLD])


def predict_two_stage():
    matrix, instruments = np.column_stack([ONES, z, x]), np.column_stack([ONES, z, w])[OLD]
    return matrix[NEW] @ np.linalg.solve(instruments.T @ matrix[OLD], instruments.T @ y[OLD])


EXPECTED = {
    "least_squares": lambda: predict_least_squares(np.log(ROWS["cost"].to_numpy()), x, x**2, z, G),
    "splines": predict_splines,
    "lags": predict_lags,
    "levels": lambda: predict_least_squares(
        y, ROWS.select("moment", "zoned", "dose", "day").to_dummies(), np.eye(4)[np.arange(480) % 240 // 4 % 4]
    ),
    "effects": lambda: predict_least_squares(
        y, x, UNITS, UNITS * z[:, None], np.eye(8)[2 * ROWS["season"] + ROWS["flag"]]
    ),
    "robust_effects": lambda: predict_least_squares(y, x, UNITS, np.eye(4)[ROWS["season"]], weights=weight),
    "clustered": lambda: predict_least_squares(y, ONES, x, unit == 0, unit < 4),
    **dict.fromkeys(["cr2", "multiway", "selection"], lambda: predict_least_squares(y, ONES, x, z)),
    "two_stage": predict_two_stage,
    "between": lambda: np.polyval(np.polyfit(x[OLD] @ UNITS[OLD] / 20, y[OLD] @ UNITS[OLD] / 20, 1), x[NEW]),
    "random_effects": predict_random_effects,
    "poisson": lambda: predict_glm(ROWS["count"], sm.families.Poisson(), x, UNITS),
    "logit": lambda: predict_glm(ROWS["choice"] == "yes", sm.families.Binomial(), x, G),
    "probit": lambda: predict_glm(ROWS["choice"] == "yes", sm.families.Binomial(sm.families.links.Probit()), x, G),
    "negative_binomial": predict_negative_binomial,
    "gamma": lambda: predict_glm(ROWS["cost"], sm.families.Gamma(sm.families.links.Log()), x, G),
    "lasso": predict_lasso,
    "ridge": predict_ridge,
}


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_version_1_file_predicts(kind):
    model = pb.load(DIRECTORY / f"{kind}.json")
    assert_allclose(model.predict(ROWS[NEW])["fitted"].to_numpy(), EXPECTED[kind](), rtol=1e-6, atol=1e-6)
    assert model.formula in " ".join(str(model).split())


def test_version_1_note_keeps_its_references():
    note = pb.load(DIRECTORY / "clustered.json").notes[0]
    assert [part for part in note.parts if not isinstance(part, str)] == [
        Argument("vcov", "cr2"),
        Call("wild_bootstrap"),
    ]


def test_every_drop_reason_of_version_1_loads(tmp_path):
    reasons = ["where", "outside breaks", "missing", "non-finite", "zero weight", "separated", "singleton"]
    record = json.loads(TEXT)
    record["sample"]["dropped"] = dict.fromkeys(reasons, 1)
    (tmp_path / "model.json").write_text(json.dumps(record))
    assert list(pb.load(tmp_path / "model.json").dropped) == reasons


@pytest.mark.parametrize("path", ["", "new_directory/"])
def test_path_without_a_file_name_is_refused(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(pb.DataError, match="no file name"):
        pb.load(DIRECTORY / "logit.json").save(path)
    assert list(tmp_path.iterdir()) == []


def test_version_1_file_has_the_intervals_and_tests_of_dummies():
    matrix = np.column_stack([x, UNITS, np.eye(4)[ROWS["season"]][:, 1:]])
    expected = sm.WLS(y[OLD], matrix[OLD], weight[OLD]).fit(cov_type="HC1", use_t=True)
    model = pb.load(DIRECTORY / "robust_effects.json")
    actual = model.predict(ROWS[NEW], "confidence").select("low", "high")
    assert_allclose(actual, expected.get_prediction(matrix[NEW]).conf_int(), atol=1e-9)
    assert_allclose(model.test("x").p_value, expected.pvalues[0])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_that_an_editor_saved(encoding, tmp_path):
    (path := tmp_path / "model.json").write_text(
        json.dumps(json.loads(TEXT), indent=2, sort_keys=True), encoding, newline="\r\n"
    )
    assert str(pb.load(path)) == str(pb.load(DIRECTORY / "least_squares.json"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (codecs.BOM_UTF8, "it is empty"),
        (b"\x80\x05pickle", "not UTF-8"),
        ("y,x\n1,2\n", "JSON is malformed"),
        ("[1]", "Expected `object`"),
        ('{"name": "other"}', "no `format_version`"),
        ('{"format_version": 2, "new": 1}', "newer format version 2"),
        ('{"a": ' + "[" * 10**6, "nested too deeply"),
        (TEXT[:-40], "truncated"),
        (TEXT.replace('"rank":6', '"rank":NaN'), "JSON is malformed"),
        (TEXT.replace('"rank":6', '"rank":"6"'), r"\$.fit.rank"),
        (TEXT.replace('"smearing"', '"smear"'), "unknown field `smear`"),
        (TEXT.replace('"coefficients":[', '"coefficients":[1,'), "`coefficients` must have the shape"),
        (TEXT.replace('"variables":[3]', '"variables":[4]'), "must refer to distinct `variables`"),
        (TEXT.replace('"expression":"x"', '"expression":"exec(x)"'), "no function 'exec'"),
        (TEXT.replace('"values":["north"', '"values":["wést"'), "a level twice"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_invalid_file(content, cause, tmp_path):
    (path := tmp_path / "model.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(pb.DataError, match=cause):
        pb.load(path)


def test_missing_and_oversized_files(tmp_path, monkeypatch):
    for path in (tmp_path, tmp_path / "missing.json"):
        with pytest.raises(pb.DataError, match="Cannot read"):
            pb.load(path)
    monkeypatch.setattr(limits, "MAX_MODEL_FILE_BYTES", 100)
    with pytest.raises(pb.DataError, match="over the limit of 100 bytes"):
        pb.load(DIRECTORY / "logit.json")
    with pytest.raises(pb.DataError, match="over the limit of 100"):
        pb.regress("y ~ x", ROWS).save(tmp_path / "model.json")
    assert list(tmp_path.iterdir()) == []


def test_mutated_files_raise_only_paribus_errors(tmp_path):
    outcomes = {load_and_use(build_mutant(random.Random(seed)), tmp_path / "model.json") for seed in range(300)}
    assert outcomes == {True, False}
