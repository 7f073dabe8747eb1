"""The adjusted R-squared of bootstrap draws, against least squares on the resampled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.random import SFC64, Generator
from pytest import approx

import paribus as pb
from paribus.inference.resampling.random_draws import draw_frequencies


@pytest.mark.parametrize(
    ("formula", "dummy_formula", "cluster"),
    [
        ("y ~ x", "y ~ x", None),
        ("y ~ 0 + x", "y ~ 0 + x", None),
        ("y ~ x | t", "y ~ x + C(t)", None),
        ("y ~ x | id + t", "y ~ x + C(copy) + C(t)", "id"),
    ],
)
def test_draws_equal_refits(formula, dummy_formula, cluster):
    rng, row_indices = np.random.default_rng(0), np.arange(60)
    data = pd.DataFrame(
        {"x": rng.normal(size=60), "w": rng.uniform(1, 2, 60), "id": row_indices // 3, "t": row_indices % 3}
    )
    data["y"] = data["x"] + rng.normal(size=60)
    bootstrap = pb.regress(formula, data, weights="w", cluster=cluster).bootstrap(20, seed=5)
    units = [rows for _, rows in data.groupby(cluster or row_indices)]
    frequencies = np.hstack([values.copy() for _, values in draw_frequencies(Generator(SFC64([0, 5])), 20, len(units))])
    for index in 0, 19:
        drawn = np.arange(len(units)).repeat(frequencies[index].astype(int))
        rows = pd.concat([units[unit].assign(copy=copy) for copy, unit in enumerate(drawn)], ignore_index=True)
        expected = smf.wls(dummy_formula, rows, weights=rows["w"]).fit()
        assert bootstrap.draws["x"][index] == approx(expected.params["x"])
        assert bootstrap.adj_r2[index] == approx(expected.rsquared_adj)


def test_plot_shows_every_pairs_draw():
    fit = pb.regress("wage ~ educ + exper", pb.example("wages"))
    figure = fit.bootstrap(99, seed=1).plot("adj_r2")
    assert sum(figure.data[0].y) == 99
    assert figure.data[1].x[0] == fit.adj_r2
    with pytest.raises(pb.EstimationError, match="method='pairs'"):
        fit.bootstrap(99, method="wild", seed=1).plot("adj_r2")
