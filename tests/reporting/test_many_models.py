"""Many models in the summary, the table, the coefficient plot and ANOVA."""

import re

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import paribus as pb
from paribus.runtime import limits

WAGES = pb.example("wages")
NO_WEST = WAGES.with_columns(wage=pl.when(pl.col("region") != "West").then("wage"))


def get_cells(text, label):
    (line,) = (line for line in text.splitlines() if line.startswith(f"{label}  "))
    return re.split(r"\s{2,}", line)[1:]


def build_groups(group_count, size=8):
    rng = np.random.default_rng(0)
    x, errors = rng.normal(size=(2, group_count * size))
    return pl.DataFrame({"g": np.repeat(np.arange(group_count), size), "x": x, "y": x + errors})


def test_a_few_models_print_side_by_side():
    text = str(pb.regress_many("wage ~ educ + sw0(log(tenure))", WAGES))
    singles = [pb.regress(formula, WAGES) for formula in ("wage ~ educ", "wage ~ educ + log(tenure)")]
    assert get_cells(text, "Outcome: wage") == ["m1", "m2"]
    assert get_cells(text, "educ") == [f"{fit.coef['educ']:.3f}***" for fit in singles]
    assert f"m2: {(WAGES['tenure'] == 0).sum()} with a non-finite value" in text


def test_the_overview_summarizes_each_slope():
    data = build_groups(60)
    text = str(pb.regress_many("y ~ x", data, by="g"))
    singles = [pb.regress("y ~ x", group) for group in data.partition_by("g")]
    slopes = np.array([fit.coef["x"] for fit in singles])
    is_significant = np.array([fit.p["x"] < 0.05 for fit in singles])
    counts = [(is_significant & (slopes < 0)).sum(), (is_significant & (slopes > 0)).sum()]
    expected = [60, slopes.min(), np.median(slopes), slopes.max(), *counts]
    assert list(map(float, get_cells(text, "x"))) == pytest.approx(expected, rel=1e-3)
    assert get_cells(text, "m60")[0] == "g = 59"
    assert len(text.splitlines()) < 30
    assert "outside the condition" not in text


def test_failures_and_notes_are_shown_and_truncated():
    data = build_groups(60).with_columns(
        y=pl.when(pl.col("g") % 2 == 0).then("y"), g=pl.when(pl.col("g") < 58).then("g")
    )
    fits = pb.regress_many("y ~ 0 + x", data, by="g")
    for text in str(fits), fits._repr_html_():
        assert "29 models, and 29 not fitted" in text
        assert "Not fitted with g = 1 " in text
        assert "19 more failures" in text
        assert "16 rows on which g is missing" in text
        assert text.count(fits[0].notes[0][:30]) == 1


def test_an_empty_slice_prints():
    assert str(pb.regress_many("wage ~ educ", WAGES)[:0]) == "0 models"


@pytest.mark.parametrize("group_count", [2, 30])
def test_levels_stay_text(group_count):
    data = build_groups(group_count).with_columns(g=pl.format("<i>{}\x1b", "g"))
    fits = pb.regress_many("y ~ x", data, by="g")
    assert "&lt;i&gt;0" in fits._repr_html_()
    assert "<i>" not in fits._repr_html_()
    assert "\x1b" not in str(fits)


def test_levels_are_spanning_headings_without_sample_letters():
    table = pb.table(pb.regress_many("wage ~ csw(educ, exper)", WAGES, by="female"))
    conditions = ("female == 0", "female == 1")
    singles = [pb.regress(f"wage ~ educ{x}", WAGES, where=where) for where in conditions for x in ("", " + exper")]
    assert r"\multicolumn{2}{c}{female = 1}" in table.to_latex()
    assert not re.search("Sample|Subsample", str(table))
    assert table.samples_differ
    assert table.tidy()["subgroup"].to_list() == ["female = 0"] * 5 + ["female = 1"] * 5
    assert_frame_equal(table.tidy().drop("subgroup"), pb.table(singles).tidy())


def test_samples_that_differ_within_a_level_have_letters():
    table = pb.table(pb.regress_many("wage ~ sw(educ, log(tenure))", WAGES, by="female"))
    assert get_cells(str(table), "Sample") == list("ABCD")


def test_levels_become_a_row_under_other_headings():
    table = pb.table(pb.regress_many("wage ~ educ", WAGES, by="female"), groups={"Wages": 2})
    assert get_cells(str(table), "Subgroup") == ["female = 0", "female = 1"]


def test_a_table_mixes_collections_with_fits_and_reports_failures():
    fits, pooled = pb.regress_many("wage ~ educ", NO_WEST, by="region"), pb.regress("wage ~ educ", NO_WEST)
    for table in pb.table(pooled, fits), pb.table([pooled, fits]):
        assert get_cells(str(table), "Observations") == [str(fit.n) for fit in (pooled, *fits)]
        assert "Not fitted: 1 model, with region = West." in table.to_markdown()
        assert fits.failed[0].error.cause in table.warnings[0]
    named = pb.table({"All": pooled, "Region": fits})
    assert get_cells(str(named), "Outcome: wage") == ["All", "Region (1)", "Region (2)", "Region (3)"]


def test_adjusted_p_values_are_one_column():
    adjusted = pb.regress_many("c(wage, tenure) ~ nonwhite", WAGES).adjust("nonwhite", seed=1)
    assert pb.table(adjusted).tidy()["p_value"].to_list() == list(adjusted)


def test_too_many_models_for_a_table_or_plot_point_to_the_curve(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_MODELS", 3)
    monkeypatch.setattr(limits, "MAX_PLOTTED_FITS", 3)
    fits = pb.regress_many("wage ~ educ", WAGES, by="region")
    for function in pb.table, pb.plot.coefficients:
        with pytest.raises(pb.ParibusError, match=r"at most 3 \w+, not 4.*specification_curve"):
            function(fits)


def test_the_coefficient_plot_names_levels_and_counts_failures():
    figure = pb.plot.coefficients(pb.regress_many("wage ~ educ", NO_WEST, by="region"))
    regions = ["North Central", "Northeast", "South"]
    expected = [pb.regress("wage ~ educ", WAGES.filter(region=region)).coef["educ"] for region in regions]
    assert list(figure.layout.yaxis.ticktext) == [f"({i}) region = {region}" for i, region in enumerate(regions, 1)]
    assert [trace.x[0] for trace in figure.data] == pytest.approx(expected)
    assert "Not fitted: 1 model" in figure.layout.title.subtitle.text.replace("<br>", " ")


def test_anova_takes_a_collection():
    fits = pb.regress_many("wage ~ csw(educ, exper, region)", WAGES)
    expected = pb.anova(*(pb.regress(fit.formula, WAGES) for fit in fits)).tidy()
    for actual in pb.anova(fits), pb.anova(*fits), pb.anova(fits[0], fits[1:]):
        assert_frame_equal(actual.tidy(), expected)
    with pytest.raises(pb.EstimationError, match=r"different subgroups.*m1\.x = m2\.x"):
        pb.anova(pb.regress_many("wage ~ educ", WAGES, by="female"))
