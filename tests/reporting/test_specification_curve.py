"""The specification curve draws each model's estimate above the choices that define it."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import paribus as pb

WAGES = pb.example("wages")


def list_points(figure):
    """Return the rank, estimate, confidence limits and legend entry of each model, from left to right."""
    traces = (trace for trace in figure.data if trace.name)
    return sorted((x, y, *data[:2], t.name) for t in traces for x, y, data in zip(t.x, t.y, t.customdata))


def list_choices(figure):
    """Return the labels that the grid marks for each model, from left to right."""
    choices = [set() for _ in list_points(figure)]
    for trace in figure.data:
        if trace.yaxis == "y2":
            for x, y in zip(trace.x, trace.y):
                if np.isfinite(y):
                    choices[int(x) - 1].add(figure.layout.yaxis2.ticktext[round(y)])
    return choices


def get_subtitle(figure):
    return figure.layout.title.subtitle.text.replace("<br>", " ")


def test_estimates_intervals_and_choices_match_single_fits():
    fits = pb.regress_many("c(wage, tenure) ~ married + sw(educ, exper) | sw0(region)", WAGES, by="female")
    figure = pb.plot.specification_curve(fits, "married", level=0.9)
    expected = []
    for outcome in "wage", "tenure":
        for female in 0, 1:
            for control in "educ", "exper":
                for effects in [], ["region"]:
                    formula = " | ".join([f"{outcome} ~ married + {control}", *effects])
                    frame = pb.regress(formula, WAGES.filter(female=female)).tidy(0.9).filter(term="married")
                    row = frame.select("estimate", "conf_low", "conf_high", "p_value").row(0)
                    expected.append((*row, {outcome, control, f"female = {female}", *effects}))
    expected.sort()
    points = list_points(figure)
    assert_allclose([point[1:4] for point in points], [row[:3] for row in expected], rtol=1e-8)
    assert [point[4].startswith("significant") for point in points] == [row[3] < 0.1 for row in expected]
    assert list_choices(figure) == [row[4] for row in expected]


def test_a_dense_grid_marks_the_same_choices():
    controls = ["educ", "exper", "tenure", "married", "nonwhite", "region", "I(exper^2)"]
    fits = pb.regress_many(f"wage ~ female + mvsw({', '.join(controls)})", WAGES)
    expected = [set(fit.formula.split(" + ")[1:]) for fit in sorted(fits, key=lambda fit: fit.coef["female"])]
    assert list_choices(pb.plot.specification_curve(fits, "female")) == expected


def test_a_list_shows_instruments_conditions_and_covariances():
    fits = [
        pb.regress("wage ~ educ", WAGES, where="exper > 5"),
        pb.regress("wage ~ 1 | educ ~ exper", WAGES, cluster="region"),
        pb.regress("wage ~ exper", WAGES),
    ]
    figure = pb.plot.specification_curve(fits, "educ")
    expected = [{"exper &gt; 5", "OLS", "Classical"}, {"educ", "exper", "2SLS", "CR1 by region"}]
    order = np.argsort([fit.coef["educ"] for fit in fits[:2]])
    assert list_choices(figure) == [expected[index] for index in order]
    assert list(figure.layout.xaxis.ticktext) == ["m1", "m2"]
    assert "Left out: 1 model without this coefficient" in get_subtitle(figure)


def test_many_levels_failures_and_long_intervals_are_reported():
    rng = np.random.default_rng(0)
    x, errors = rng.normal(size=(2, 1203))
    x[-3:] = [-1e-3, 0, 1e-3]  # The last level has a slope of zero, with a very long interval.
    y = np.append(x[:-3] + errors[:-3], [1, -2, 1])
    y[:30] = np.nan
    fits = pb.regress_many("y ~ x", {"g": np.arange(1203) // 30, "x": x, "y": y}, by="g")
    figure = pb.plot.specification_curve(fits, "x")
    low, high = figure.layout.yaxis.range
    assert all(-5 < low < point[1] < high < 5 for point in list_points(figure))
    assert "yaxis2" not in figure.to_dict()["layout"]
    for text in "40 models", "Not fitted: 1 model", "clipped", "Subgroup (40)":
        assert text in get_subtitle(figure)


def test_labels_stay_text():
    data = WAGES.with_columns(pl.format("<a href=x>${}%", "female").alias("group"), pl.col("educ").alias("<i>e"))
    figure = pb.plot.specification_curve(pb.regress_many("wage ~ `<i>e`", data, by="group"), "<i>e")
    texts = [figure.layout.title.text, figure.layout.yaxis.title.text, *figure.layout.yaxis2.ticktext]
    texts += [text for trace in figure.data if trace.name for text in trace.text]
    assert [text for text in texts if "<a" in text or "<i" in text or "$" in text] == []
    assert "&lt;a href=x&gt;&#36;1%" in figure.layout.yaxis2.ticktext[-1]


@pytest.mark.parametrize(
    "fits, term, options, message",
    [
        (None, "edcu", {}, "Did you mean 'educ'"),
        (None, ["educ"], {}, "name of a coefficient"),
        (None, "educ", {"level": 95}, "between 0 and 1"),
        ([], "educ", {}, "no fits"),
        ("wage ~ educ", "educ", {}, "not a str"),
    ],
)
def test_invalid_arguments_are_errors(fits, term, options, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.plot.specification_curve([pb.regress("wage ~ educ", WAGES)] if fits is None else fits, term, **options)
