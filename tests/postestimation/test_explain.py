"""The sentences are parsed, and their numbers compared with the model's predictions."""

import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from pytest import approx

import paribus as pb

CHANGE = re.compile(
    r"(?:When (?P<when>.+?), |Averaged over .+?, )?(?:[Hh]olding .+? constant, )?"
    r"(?:[Tt]he (?:difference in|ratio of) .+? (?P<inner>(?:for|when) .+?)|.+?) is (?P<size>[\d.,e-]+)"
    r"(?P<unit>%| percentage points)?(?: units)? (?P<way>higher|lower) (?P<outer>.+?) \(9"
)
LEVEL_CHANGES = (
    r"for observations with (?P<name>\w+) = (?P<after>.+) (?:than for|relative to) those with \w+ = (?P<before>.+)",
    r"for the (?P<after>.+) category of (?P<name>\w+) (?:than for|relative to) the (?P<before>.+) category",
    r"when (?P<name>\w+) rises from (?P<before>.+) to (?P<after>.+)",
)


def get_sentences(fit, **options):
    return fit.explain(**options).tidy()["sentence"].to_list()


def get_estimates(fit):
    return fit.explain().tidy().select("estimate", "conf_low", "conf_high").drop_nulls().to_numpy()


def set_column(frame, name, text):
    dtype = frame.schema[name]
    value = pl.lit(float(text.replace(",", ""))) if dtype.is_numeric() else pl.lit(text, dtype)
    return frame.with_columns(value.alias(name))


def build_endpoints(frame, phrase):
    """Return the rows before and after the change that a phrase describes."""
    for pattern in LEVEL_CHANGES:
        if match := re.fullmatch(pattern, phrase):
            return set_column(frame, match["name"], match["before"]), set_column(frame, match["name"], match["after"])
    name = phrase.split()[-1]
    if phrase.startswith("for each 10% increase"):
        return frame, frame.with_columns(pl.col(name) * 1.1)
    size = re.fullmatch(
        r"for each (?:(?:one|(.+))-unit increase|increase of one (standard) deviation \(.+\)) in \w+", phrase
    )
    step = frame[name].std() if size[2] else float((size[1] or "1").replace(",", ""))
    return frame, frame.with_columns(pl.col(name) + step)


def check_sentences(fit, frame, log=0.0):
    """Assert that each stated change matches the predictions to the digits shown, and return their count."""

    def compute_change(rows, phrase, inner=None):
        before, after = (
            compute_change(end, inner) if inner else fit.predict(end)["fitted"].mean()
            for end in build_endpoints(rows, phrase)
        )
        return after - before

    count = 0
    for sentence, estimate in fit.explain().tidy().select("sentence", "estimate").rows():
        if not (match := CHANGE.match(sentence)):
            assert "higher" not in sentence and "lower" not in sentence
            continue
        rows = frame
        for name, value in re.findall(r"(\w+) is ([^ ,]+)", match["when"] or ""):
            rows = set_column(rows, name, value)
        expected = compute_change(rows, match["outer"], match["inner"])
        stated = float(match["size"].replace(",", "")) * (1 if match["way"] == "higher" else -1)
        if match["unit"]:
            assert stated == approx(100 * (np.expm1(expected * log) if log else expected), abs=0.0501), sentence
        else:
            assert stated == approx(expected, rel=0.0051), sentence
        assert estimate == approx(expected, rel=1e-7), sentence
        count += 1
    return count


@pytest.mark.parametrize(
    "formula, log, sentences",
    [
        ("y ~ x + d + g", 0, 4),
        ("log(pay) ~ x + d + log(w) + part", 1, 4),
        ("y ~ log(p / 1000) + center(log(w)) + I(100 * log(part))", 0, 3),
        ("y ~ log(p + 1) + log(w) + I(log(w)^2)", 0, 6),
        ("log(pay) ~ z + d + log2(p) + part", 1, 4),
        ("log10(pay) ~ x + g", np.log(10), 3),
        ("won ~ x + d + log(w)", 0, 3),
        ("y ~ scale(x) + center(z) + I(p / 10)", 0, 3),
        ("y ~ ordered(size) + factor(g, ref='west')", 0, 4),
        ("y ~ ordered(size, coding='poly')", 0, 2),
        ("hill ~ z + I(z^2) + poly(x, 3) + sqrt(p)", 0, 9),
        ("y ~ x * d", 0, 6),
        ("log(pay) ~ d * e", 1, 5),
        ("y ~ x * z", 0, 7),
        ("y ~ x + z + I(x * z)", 0, 7),
        ("y ~ g * size", 0, 12),
        ("y ~ log(p):g", 0, 7),
        ("y ~ poly(z, 2) * d", 0, 9),
        ("y ~ x * d * e", 0, 15),
        ("y ~ x * (g + size + d)", 0, None),
        ("y ~ 0 + g + x", 0, 3),
        ("y ~ x + g | id + t", 0, 3),
        ("y ~ treated:post + x | id + t", 0, 2),
        ("y ~ d | x ~ p + w", 0, 2),
    ],
)
def test_each_change_is_a_difference_between_predictions(data, formula, log, sentences):
    count = check_sentences(pb.regress(formula, data), data, log)
    assert count == sentences if sentences else count > 3


@pytest.mark.parametrize("estimator", [pb.between, pb.random_effects])
def test_panel_fits_say_what_they_compare(data, estimator):
    fit = estimator("y ~ x + d", data, group="id")
    assert check_sentences(fit, data) == 2
    assert "groups of id" in fit.explain().preface


def test_confidence_intervals_match_the_fit_on_the_scale_of_the_sentence(data):
    fit = pb.regress("log(pay) ~ x + d", data, cluster="firm", vcov="cr2")
    low, high = 100 * np.expm1(fit.tidy(0.9).filter(term="x").select("conf_low", "conf_high").row(0))
    text = " ".join(str(fit.explain(0.9)).split())
    assert f"90% confidence interval: {low:.1f}% to {high:.1f}% higher" in text and "Holding d constant" in text


def test_the_turning_point_is_where_predictions_peak(data):
    fit = pb.regress("hill ~ z + I(z^2) + x", data)
    expected = fit.estimate("-z / (2 * `I(z^2)`)")
    grid = pl.DataFrame({"z": np.linspace(-2, 2, 4001), "x": np.zeros(4001)})
    for model in fit, pb.regress("hill ~ poly(z, 2) + x", data):
        row = model.explain().tidy().filter(pl.col("sentence").str.contains("maximum")).row(0, named=True)
        assert row["estimate"] == approx(grid["z"][fit.predict(grid)["fitted"].arg_max()], abs=1e-3)
        assert (row["conf_low"], row["conf_high"]) == approx(expected.tidy().select("conf_low", "conf_high").row(0))
        assert f"z is {row['estimate']:.3g} " in row["sentence"]


def test_a_turn_outside_the_data_is_not_called_a_peak_in_it():
    x = np.linspace(0, 10, 50)
    fit = pb.regress("y ~ x + I(x^2)", {"x": x, "y": 40 * x - x**2 + np.sin(9 * x) / 100})
    assert "range of x (0 to 10), and would reach its maximum only when x is 20;" in " ".join(
        str(fit.explain()).split()
    )


def test_the_intercept_is_the_prediction_where_it_says(data):
    fit = pb.regress("log(pay) ~ center(z) + log(p) + g + d", data.with_columns(pl.col("p") + 2))
    sentence, remark = fit.explain().tidy().filter(topic="(Intercept)")["sentence"]
    row = pl.DataFrame({"z": [data["z"].mean()], "p": [1.0], "g": ["east"], "d": [0]})
    assert f"z is its mean of {data['z'].mean():.4g}, p is 1, g is east and d is 0" in sentence
    assert float(re.search(r"pay is ([\d.]+)", sentence)[1]) == approx(np.exp(fit.predict(row)["fitted"][0]), rel=0.005)
    assert "outside the observed range of p," in remark


def test_goodness_of_fit_is_described(data):
    fit = pb.regress("y ~ x + z | id", data)
    text = " ".join(fit.explain().tidy().filter(topic="fit")["sentence"])
    for statistic in (
        f"{fit.r2:.1%}",
        f"{fit.adj_r2:.1%}",
        f"{fit.within_r2:.1%}",
        f"{fit.root_mse:.3g}",
        fit.f.phrase,
    ):
        assert statistic in text


def test_insignificance_is_not_stated_as_absence_nor_association_as_cause(data):
    text = " ".join(pb.regress("y ~ e + size", data).explain().tidy()["sentence"])
    assert "that is not statistically significant" in text and "are not statistically significant" in text
    assert "does not show that there is no association" in text
    assert not re.search("effect|cause|increases|impact", text)


def test_non_estimable_comparisons_get_no_number(data):
    gap = data.filter((pl.col("g") != "east") | (pl.col("size") != "S"))
    fit = pb.regress("y ~ g * size", gap)
    assert check_sentences(fit, gap) == 8 and "cannot be estimated" in " ".join(get_sentences(fit))
    assert "treated: absorbed by id" in " ".join(get_sentences(pb.regress("y ~ x + treated | id", data)))
    single_treated = data.with_columns(d=pl.int_range(pl.len()) == 0)
    assert "no confidence interval" in get_sentences(pb.regress("y ~ d", single_treated, vcov="hc1"))[0]


@pytest.mark.parametrize("outcome, log", [("log(pay)", 1), ("y", 0)])
def test_a_small_change_is_given_for_a_larger_step(data, outcome, log):
    frame = data.with_columns(income=pl.col("p") * 1000)
    fit = pb.regress(f"{outcome} ~ income", frame)
    assert check_sentences(fit, frame, log) == 1 and "000-unit increase in income" in get_sentences(fit)[0]


@pytest.mark.parametrize("formula", ["y ~ sex", "y ~ sex + I(sex^2)"])
def test_whole_numbers_take_whole_steps(data, formula):
    frame = data.with_columns(sex=pl.col("d") + 1)
    fit = pb.regress(formula, frame)
    assert check_sentences(fit, frame) == 1 and fit.explain().tidy()["estimate"][0] == approx(fit.coef["sex"])


def test_scans_and_counts_change_no_sentence(data, repeated, scanned):
    formula = "log(pay) ~ x * (g + size + d) + poly(z, 2)"
    expected = str(pb.regress(formula, repeated).explain())
    assert str(pb.regress(formula, scanned(data), counts="c").explain()) == expected


def test_sentence_states_controls_labels_units_and_inference(data):
    fit = pb.regress("y ~ x + d", data)
    labels = {"y": "wage", "x": "schooling", "d": "sex", "d[1]": "women", "d[0]": "men", "z": "not in the model"}
    slope, contrast, *_ = get_sentences(fit, labels=labels, units={"y": "dollars", "x": "years"})
    assert slope.startswith(f"Holding sex constant, predicted wage is {fit.coef['x']:#.3g} dollars higher")
    assert "for each additional year of schooling" in slope and "is statistically significant at the 5% level" in slope
    assert "for women than for men" in contrast and f"p = {fit.p['d']:.4f}" in contrast


@pytest.mark.parametrize(
    "unit, expected",
    [
        ("inches", "inch"),
        ("%", "percentage point"),
        ("thousands of dollars", "thousand dollars"),
        ("hours per week", "hour per week"),
        ("square feet", "square foot"),
        ("kg", "kg"),
    ],
)
def test_unit_is_singular_for_a_step_of_one(data, unit, expected):
    assert f"each additional {expected} of x" in get_sentences(pb.regress("y ~ x", data), units={"x": unit})[0]


def test_labels_default_to_those_of_a_stata_file(data, tmp_path):
    path = tmp_path / "survey.dta"
    data.select("y", "x", "d").to_pandas().to_stata(
        path, variable_labels={"x": "schooling", "y": "wage"}, value_labels={"d": {0: "rural", 1: "urban"}}
    )
    slope, contrast, *_ = get_sentences(pb.regress("y ~ x + d", path), labels={"y": "income"})
    assert "predicted income" in slope and "in schooling" in slope and "the urban category of d" in contrast


@pytest.mark.parametrize("options", [{"labels": {"xx": "a"}}, {"units": {"x": 1}}, {"labels": ["x"]}])
def test_invalid_labels_raise(data, options):
    with pytest.raises(pb.FormulaError, match=r"labels|units"):
        pb.regress("y ~ x", data).explain(**options)


def test_dropped_rows_are_reported(data):
    frame = data.with_columns(x=pl.when(pl.int_range(pl.len()) >= 7).then("x"))
    preface = pb.regress("y ~ x", frame).explain().preface
    assert "dropped 7 rows" in preface and "x (7 rows)" in preface


@pytest.mark.parametrize(
    "stored, written",
    [
        ("hill ~ z + square + x", "hill ~ z + I(z^2) + x"),
        ("hill ~ cube + z + square", "hill ~ z + I(z^2) + I(z^3)"),
        ("hill ~ z + square | id", "hill ~ z + I(z^2) | id"),
        ("y ~ x + d + product", "y ~ x * d"),
        ("y ~ x + second + third", "y ~ x + factor(code)"),
        ("y ~ x * (second + third)", "y ~ x * factor(code)"),
        ("y ~ x + second + third + first", "y ~ x + factor(code)"),
    ],
)
def test_stored_columns_give_the_estimates_of_the_written_terms(data, stored, written):
    code, z = pl.col("size").to_physical(), pl.col("z")
    frame = data.with_columns(
        code=code,
        square=z**2 / 100,
        cube=z**3,
        product=pl.col("x") * pl.col("d"),
        **{name: (code == i).cast(pl.Int8) for i, name in enumerate(("first", "second", "third"))},
    )
    actual, expected = (get_estimates(pb.regress(formula, frame)) for formula in (stored, written))
    assert actual == approx(expected, rel=1e-6, nan_ok=True)


def test_square_is_detected_from_values_and_not_from_its_name(data):
    exact = data.with_columns(xsq=(pl.col("x") ** 2).cast(pl.Float32))
    assert "Holding xsq" not in " ".join(get_sentences(pb.regress("y ~ x + xsq", exact)))
    altered = exact.with_columns(pl.col("xsq") + (pl.int_range(pl.len()) == 150))
    assert get_sentences(pb.regress("y ~ x + xsq", altered))[0].startswith("Holding xsq constant")


@pytest.mark.parametrize("formula, has_reference", [("y ~ g", True), ("y ~ 0 + g", False), ("y ~ x:g", False)])
def test_reference_level_is_named_only_if_the_model_has_one(data, formula, has_reference):
    assert any("reference" in sentence for sentence in get_sentences(pb.regress(formula, data))) == has_reference


def test_trend_that_dummies_span_gets_no_estimate(data):
    dummies = {f"t{value}": (pl.col("t") == value).cast(pl.Int8) for value in sorted(set(data["t"]))[1:]}
    explanation = pb.regress(f"y ~ t + {' + '.join(dummies)}", data.with_columns(**dummies)).explain()
    assert explanation.tidy().filter(topic="t")["estimate"].to_list() == [None]


def test_command_passes_labels_and_units():
    arguments = ["wage ~ educ", "--example", "wages", "--label", "educ=education", "--units", "educ=years"]
    output = subprocess.check_output([sys.executable, "-m", "paribus", "explain", *arguments], text=True)
    assert "each additional year of education" in " ".join(output.split())


def test_labels_stay_text(data):
    fit = pb.regress("y ~ g", data.with_columns(pl.col("g").replace({"west": "<b>\x1b[2J"})))
    assert "<b>" not in fit.explain()._repr_html_() and "\x1b" not in str(fit.explain())


def test_a_level_must_be_a_fraction(data):
    with pytest.raises(pb.ParibusError, match=r"0\.95"):
        pb.regress("y ~ x", data).explain(95)
