"""fixest's i(): the expected values come from dummy variables that are built explicitly."""

import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import paribus as pb
from paribus.errors import DataError, FormulaError

YEARS = range(2001, 2007)


def make_panel(unit_count=40, years=YEARS):
    rng = np.random.default_rng(0)
    unit, year = (values.ravel() for values in np.meshgrid(np.arange(unit_count), years))
    treat, (z, noise, error) = unit % 2, rng.normal(size=(3, len(unit)))
    return pl.DataFrame(
        {
            "unit": unit,
            "year": year,
            "treat": treat,
            "is_treated": treat == 1,
            "event_time": np.where(treat, year - 2003 - (unit % 4 == 1), -99),
            "group": rng.choice(["a", "b", "c"], len(unit)),
            "code": rng.integers(3, size=len(unit)),
            "date": [datetime.date(value, 3, 1) for value in year.tolist()],
            "z": z,
            "x": z + noise,
            "y": treat * (year > 2003) + z + error,
            "count": rng.poisson(np.exp(0.3 * treat * (year > 2003))),
        }
    )


DATA = make_panel()


def build_dummies(name, levels, times=None, data=DATA):
    """Return the columns by name. `times` is a column's name, or other columns by name."""
    columns = {f"{name}[{level}]": (data[name].cast(pl.String) == str(level)).to_numpy() * 1.0 for level in levels}
    if times is None:
        return columns
    times = {times: data[times].to_numpy()} if isinstance(times, str) else times
    return {f"{first}:{second}": columns[first] * times[second] for second in times for first in columns}


def fit_explicit(columns, template="y ~ {}", function=pb.regress, data=DATA, **options):
    terms = " + ".join(f"`{name}`" for name in columns)
    return function(template.format(terms), data.with_columns(**columns), **options)


def assert_same_fit(actual, expected):
    assert set(actual.terms) == set(expected.terms)
    for term in expected.terms:
        assert_allclose([actual.coef[term], actual.se[term]], [expected.coef[term], expected.se[term]], rtol=1e-7)


def list_years_except(*references):
    return [year for year in YEARS if year not in references]


EVENT_DUMMIES = build_dummies("year", list_years_except(2003), "treat")
EVENT_TIME_DUMMIES = build_dummies("event_time", [-3, -2, 0, 1, 2, 3])
CELL_DUMMIES = build_dummies("year", YEARS, build_dummies("code", range(3)))


@pytest.mark.parametrize(
    ("term", "template", "columns"),
    [
        ("i(year)", "y ~ {}", build_dummies("year", YEARS[1:])),
        ("i(year)", "y ~ {} | unit", build_dummies("year", YEARS[1:])),
        ("i(year)", "y ~ 0 + {}", build_dummies("year", YEARS)),
        ("i(year, ref=2003)", "y ~ 0 + {}", build_dummies("year", list_years_except(2003))),
        ("i(year, ref=2003)", "y ~ 0 + {} + group", build_dummies("year", list_years_except(2003))),
        ("i(year, 2003)", "y ~ {}", build_dummies("year", list_years_except(2003))),
        ("i(year, x)", "y ~ {} | unit", build_dummies("year", YEARS, "x")),
        ("i(year, x, ref=TRUE)", "y ~ {}", build_dummies("year", YEARS[1:], "x")),
        ("i(code, x, ref=TRUE)", "y ~ {}", build_dummies("code", [1, 2], "x")),
        ("i(year, x, 2003)", "y ~ {} + group:x", build_dummies("year", list_years_except(2003), "x")),
        ("i(year, treat, ref=2003)", "y ~ {} | unit + year", EVENT_DUMMIES),
        ("i(year, treat, 2003)", "y ~ treat + {}", EVENT_DUMMIES),
        ("i(factor(year), ref=2003):treat", "y ~ {}", EVENT_DUMMIES),
        ("i(year, is_treated, 2001)", "y ~ {}", build_dummies("year", YEARS[1:], "is_treated")),
        ("i(event_time, ref=[-1, -99])", "y ~ {} | unit + year", EVENT_TIME_DUMMIES),
        ("i(event_time, ref = c(-1, -99))", "y ~ {}", EVENT_TIME_DUMMIES),
        ("i(event_time, keep=-2:9, ref=-1)", "y ~ {}", build_dummies("event_time", [-2, 0, 1, 2, 3])),
        ("i(year, keep=c(2001, 2004:2005))", "y ~ {}", build_dummies("year", [2001, 2004, 2005])),
        ("i(group, x, ref='b')", "y ~ {}", build_dummies("group", "ac", "x")),
        ("i(date, ref='2003-03-01')", "y ~ {}", build_dummies("date", [f"{y}-03-01" for y in list_years_except(2003)])),
        ("i(year, i.code)", "y ~ {}", dict(list(CELL_DUMMIES.items())[1:])),
        ("i(year, i.code)", "y ~ 0 + {}", CELL_DUMMIES),
        ("i(year, group, ref=2001)", "y ~ {}", build_dummies("year", YEARS[1:], build_dummies("group", "abc"))),
        ("i(year, i.code, ref2=1)", "y ~ {}", build_dummies("year", YEARS, build_dummies("code", [0, 2]))),
        ("i(year, group, keep2='c')", "y ~ {}", build_dummies("year", YEARS, build_dummies("group", "c"))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_columns_equal_explicit_dummies(term, template, columns):
    fit = pb.regress(template.format(term), DATA, cluster="unit")
    expected = fit_explicit(columns, template, cluster="unit")

    if "group:x" in template:  # The order of an interaction's variables is that of their first appearance.
        assert_allclose(list(fit.coef.values()), list(expected.coef.values()), rtol=1e-8)
    else:
        assert_same_fit(fit, expected)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(YEARS), min_size=1, max_size=5, unique=True))
def test_references_are_the_complement_of_kept_levels(references):
    kept = list_years_except(*references)
    expected = fit_explicit(build_dummies("year", kept, "x"), "y ~ {} | unit")

    assert_same_fit(pb.regress(f"y ~ i(year, x, ref={references}) | unit", DATA), expected)
    assert_same_fit(pb.regress(f"y ~ i(year, x, keep={kept}) | unit", DATA.reverse()), expected)


def test_collinear_columns_are_omitted_in_written_order():
    assert list(pb.regress("y ~ i(year, x) + x", DATA).omitted) == ["x"]
    assert list(pb.regress("y ~ x + i(year, x)", DATA).omitted) == ["year[2006]:x"]


def test_generalized_linear_model_equals_explicit_dummies():
    fit = pb.glm("count ~ i(year, treat, ref=2003) | unit + year", DATA, "poisson")

    assert_same_fit(fit, fit_explicit(EVENT_DUMMIES, "count ~ {} | unit + year", pb.glm, family="poisson"))


def test_endogenous_terms_and_instruments_equal_explicit_dummies():
    endogenous, instruments = (build_dummies("group", "ac", name) for name in "xz")
    template = "y ~ 1 | unit | {} ~ " + " + ".join(f"`{name}`" for name in instruments)
    expected = fit_explicit(endogenous, template, data=DATA.with_columns(**instruments))

    fit = pb.regress("y ~ 1 | unit | i(group, x, ref='b') ~ i(group, z, ref='b')", DATA)

    assert_same_fit(fit, expected)
    assert_same_fit(fit.first_stage["group[c]:x"], expected.first_stage["group[c]:x"])


@pytest.mark.parametrize("effects", ["", " | unit + year"])
def test_many_levels_are_stored_as_indices(effects):
    data = make_panel(60, range(1950, 2020))
    columns = build_dummies("year", [year for year in range(1950, 2020) if year not in (1960, 2003)], "x", data)

    fit = pb.regress("y ~ i(year, x, ref=[2003, 1960])" + effects, data, cluster="unit")

    assert fit.solution.design.sparse_width == len(columns)
    assert_same_fit(fit, fit_explicit(columns, "y ~ {}" + effects, data=data, cluster="unit"))


def test_scan_equals_explicit_dummies(tmp_path):
    DATA.write_parquet(path := tmp_path / "panel.parquet")

    fit = pb.regress("y ~ i(year, treat, ref=2003) | unit + year", pl.scan_parquet(path))

    assert_same_fit(fit, fit_explicit(EVENT_DUMMIES, "y ~ {} | unit + year"))


def test_prediction_replays_references_and_rejects_unseen_levels():
    fit = pb.regress("y ~ i(event_time, x, ref=[-1, -99])", DATA)
    intercept, slope = fit.coef["(Intercept)"], fit.coef["event_time[2]:x"]
    new_rows = {"event_time": [2, -1, -99, 50], "x": [3.0, 3.0, 3.0, 3.0]}

    actual = fit.predict(new_rows, unknown="null")["fitted"].to_numpy()

    assert_allclose(actual, [intercept + 3 * slope, intercept, intercept, np.nan])
    with pytest.raises(DataError, match="event_time = '50' is not in the fit's sample"):
        fit.predict(new_rows)


@pytest.mark.parametrize("name", ["i(year, treat, ref=2003)", "i(year,treat,2003)", "i(year, treat)", "year:treat"])
def test_whole_term_is_tested_jointly(name):
    fit = pb.regress("y ~ i(year, treat, ref=2003) + x | unit + year", DATA)
    restricted = pb.regress("y ~ x | unit + year", DATA)
    expected = (restricted.rss - fit.rss) / 5 / (fit.rss / fit.df_resid)

    assert_allclose(fit.test(name).statistic, expected)


def test_coefficients_are_tested_by_name():
    fit = pb.regress("y ~ i(year, treat, ref=2003) | unit + year", DATA)
    rebased = pb.regress("y ~ i(year, treat, ref=2004) | unit + year", DATA)
    expected = (rebased.coef["year[2005]:treat"] / rebased.se["year[2005]:treat"]) ** 2

    assert_allclose(fit.test("year[2005]:treat = year[2004]:treat").statistic, expected)
    assert_allclose(rebased.test("year[2005]:treat = 0").statistic, expected)


@pytest.mark.parametrize("anova_type", [1, 2, 3])
def test_anova_names_the_term_as_written(anova_type):
    main_effects = "y ~ x + i(event_time, ref=[-1, -99])"
    fit = pb.regress(f"{main_effects} + i(event_time, x, ref=[-1, -99])", DATA)

    row = pb.anova(fit, type=anova_type).tidy().row(2, named=True)

    assert (row["source"], row["df"]) == ("i(event_time, x, ref=[-1, -99])", 6)
    assert_allclose(row["sum_sq"], pb.regress(main_effects, DATA).rss - fit.rss)


def test_slopes_and_margins_pool_the_reference_levels():
    fit = pb.regress("y ~ i(event_time, ref=[-1, -99])", DATA)
    expected = fit_explicit(EVENT_TIME_DUMMIES).coef

    slopes = dict(fit.slopes().tidy().select("term", "estimate").rows())
    margins = fit.margins("event_time").tidy()["estimate"]

    assert slopes == pytest.approx({name: expected[name] for name in EVENT_TIME_DUMMIES})
    differences = [expected.get(f"event_time[{level}]", 0) for level in (-99, *range(-3, 4))]
    assert_allclose(margins, expected["(Intercept)"] + np.array(differences))
    assert "The levels -99 and -1 of event_time together form the reference." in str(fit.explain())
    assert "event_time = -1 and -99" in str(fit)
    assert "event_time = -1 and -99" in str(pb.table(fit))


def test_slope_of_second_variable_exists_unless_it_is_absorbed():
    formula = "y ~ i(year, treat, ref=2003) | "
    fit, absorbed = (pb.regress(formula + effects, DATA) for effects in ("year", "unit + year"))

    assert_allclose(fit.slopes(variables="treat").tidy()["estimate"], sum(fit.coef.values()) / len(YEARS))
    assert absorbed.slopes(variables="treat").tidy()["estimate"].is_nan().all()


@pytest.mark.parametrize("name", ["i(year, treat, ref=2003)", "year:treat"])
def test_coefficient_plot_selects_the_term(name):
    fit = pb.regress("y ~ i(year, treat, ref=2003) + x | unit + year", DATA)

    figure = pb.plot.coefficients(fit, terms=name)

    assert_allclose(figure.data[0].x, list(fit_explicit(EVENT_DUMMIES, "y ~ {} + x | unit + year").coef.values())[:5])


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("y ~ i(year, treat, ref=1999)", DataError, "1999 is not a level of 'year'.*2001, 2002"),
        ("y ~ i(event_time, ref=c(-1, -1000))", DataError, "-1000 is not a level of 'event_time'"),
        ("y ~ i(year, i.group, ref2='d')", DataError, "'d' is not a level of 'group'"),
        ("y ~ i(year, keep=1:3)", DataError, "keep= lists no level"),
        ("y ~ i(treat, ref=[0, 1])", DataError, "leaves no level"),
        ("y ~ i(year, bin=list(early=2001:2002))", FormulaError, "does not support bin="),
        ("y ~ i(year, bin='bin::2')", FormulaError, "does not support bin="),
        ("y ~ i(year, ref=[])", FormulaError, "ref= is empty"),
        ("y ~ i(year, keep=1:99999999)", FormulaError, "range has over"),
        ("y ~ i(year, ref2=1)", FormulaError, "requires a second variable"),
        ("y ~ i(year, 'treat', ref=2003)", FormulaError, "uses no column"),
        ("y ~ i(factor(year, ref=2003))", FormulaError, "takes one argument"),
        ("y ~ log(i(year))", FormulaError, "whole term"),
        ("y ~ x | i(year)", FormulaError, "cannot be absorbed"),
        ("i(year) ~ x", FormulaError, "outcome"),
        ("y ~ sunab(cohort, year) | unit + year", FormulaError, "event_study"),
    ],
)
def test_invalid_call_names_its_cause(formula, error, message):
    with pytest.raises(error, match=message):
        pb.regress(formula, DATA)
