"""Each summary layout prints the values of statsmodels in the right fields."""

import re

import pytest
import statsmodels.formula.api as smf

import paribus as pb

WAGES = pb.example("wages")
FIT = pb.regress("wage ~ educ + exper", WAGES)
EXPECTED = smf.ols("wage ~ educ + exper", WAGES.to_pandas()).fit()


def parse_numbers(text, label):
    """Return the numbers from the match of the pattern `label` to the end of its line."""
    [remainder] = re.findall(rf"{label}(.*)", text, re.MULTILINE)
    return [float(number.replace(",", "")) for number in re.findall(r"-?\.?\d[\d,.]*(?:[eE][-+]\d+)?", remainder)]


@pytest.mark.parametrize(
    "style, intercept", [(None, "(Intercept)"), ("stata", "_cons"), ("excel", "Intercept"), ("r", "(Intercept)")]
)
def test_coefficient_rows(style, intercept):
    text = str(FIT.summary(style, level=0.9))
    for label, term in ((intercept, "Intercept"), ("educ", "educ"), ("exper", "exper")):
        estimate, se, t, p, *interval = parse_numbers(text, rf"^ *{re.escape(label)} ")
        assert [estimate, se] == pytest.approx([EXPECTED.params[term], EXPECTED.bse[term]], rel=1e-3)
        assert t == pytest.approx(EXPECTED.tvalues[term], abs=0.005)
        assert p == pytest.approx(EXPECTED.pvalues[term], abs=5e-4)
        assert interval == pytest.approx([] if style == "r" else EXPECTED.conf_int(0.1).loc[term].tolist(), rel=1e-3)


@pytest.mark.parametrize(
    "style, labels",
    [
        (None, ("^R-squared", "adjusted", "^Residual standard error", "^Overall F test")),
        ("stata", ("  R-squared", "Adj R-squared", "Root MSE", r"F\(2, 523\)")),
        ("excel", ("^R Square", "^Adjusted R Square", "^Standard Error", r"^Regression +2 +\S+ +\S+")),
        ("r", ("Multiple R-squared", "Adjusted R-squared", "^Residual standard error", "^F-statistic")),
    ],
)
def test_goodness_of_fit(style, labels):
    actual = [parse_numbers(str(FIT.summary(style)), label)[0] for label in labels]
    expected = [EXPECTED.rsquared, EXPECTED.rsquared_adj, EXPECTED.scale**0.5, EXPECTED.fvalue]
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("style", ["stata", "excel", "r"])
def test_sample_size_and_covariance_are_listed_only_if_not_default(style):
    data = WAGES.head(40)
    default = str(pb.regress("wage ~ educ", data).summary(style))
    robust = pb.regress("wage ~ educ", data, counts="exper", vcov="hc1")
    assert "Standard errors" not in default and default.count("Observations") == (style == "excel")
    assert robust.covariance.label in str(robust.summary(style)) and "repeated by exper" in str(robust.summary(style))
