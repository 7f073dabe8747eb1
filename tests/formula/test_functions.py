"""Marginal effects and the delta method use the derivatives in the function registry."""

import numpy as np
import polars as pl
import pytest
from reference import make_panel

import paribus as pb
from paribus.formula.derivatives import differentiate
from paribus.formula.functions import FUNCTIONS, list_functions
from paribus.formula.parser import parse

DATA = make_panel()


def compute_central_difference(function, x, step=1e-6):
    return (function(x + step) - function(x - step)) / (2 * step)


@pytest.mark.parametrize("name", list_functions("smooth"))
def test_average_slope_matches_finite_differences(name):
    fit = pb.regress(f"y ~ {name}(w)", DATA)
    slopes = compute_central_difference(FUNCTIONS[name].implementation, DATA["w"].to_numpy())
    assert fit.slopes().tidy()["estimate"].item() == pytest.approx(fit.coef[f"{name}(w)"] * slopes.mean())


@pytest.mark.parametrize("name", list_functions("smooth"))
def test_delta_method_matches_finite_differences(name):
    fit = pb.regress("y ~ x", DATA)
    slope = compute_central_difference(lambda b: FUNCTIONS[name].implementation(b**2 + 1), fit.coef["x"])
    assert fit.estimate(f"{name}(x^2 + 1)").std_error == pytest.approx(abs(slope) * fit.se["x"])


@pytest.mark.parametrize("operator", ["+", "-", "*", "/", "**", "%"])
def test_operator_derivative_matches_finite_differences(operator):
    x = np.array([0.7, 1.9, 3.3])
    function = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power, "%": np.mod}[operator]
    values = {parse("x"): x, parse("exp(x)"): np.exp(x)}
    actual = differentiate(parse(f"exp(x) {operator} x"), parse("x"), values.__getitem__)
    assert actual == pytest.approx(compute_central_difference(lambda x: function(np.exp(x), x), x))


def test_abs_has_zero_slope_at_zero():
    data = DATA.with_columns(pl.col("x").round())
    assert (data["x"] == 0).any()
    fit = pb.regress("y ~ abs(x)", data)
    slopes = compute_central_difference(np.abs, data["x"].to_numpy())
    assert fit.slopes().tidy()["estimate"].item() == pytest.approx(fit.coef["abs(x)"] * slopes.mean())


def test_delta_method_rejects_abs_at_zero():
    fit = pb.regress("y ~ x + z", DATA)
    with pytest.raises(pb.ParibusError):
        fit.estimate(f"abs(x - {float(fit.coef['x'])!r}) + z")
