"""A fit through the fused kernel equals the fit with every dummy variable written out."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import fit_dense, make_dummies, make_panel

import paribus as pb

DATA = make_panel(units=60, periods=60).with_columns(
    pl.when(pl.col("z").abs() < 1.5).then(pl.col("x")), count=pl.col("c").cast(pl.Int16)
)
CONTAINERS = {
    "polars": lambda frame: frame,
    "chunked": lambda frame: pl.concat([frame[:700], frame[700:701], frame[701:]], rechunk=False),
    "pandas": pl.DataFrame.to_pandas,
    "row-major": lambda frame: dict(zip(frame.columns, frame.to_numpy(order="c").T)),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("options", [{"vcov": "hc0"}, {"cluster": "firm", "vcov": "cr1"}])
def test_weights_and_missing_values_stay_exact(container, options, monkeypatch):
    monkeypatch.setattr("paribus.design.matrix.design._MIN_TILED_VALUES_WITH_KEYS", 0)
    data = CONTAINERS[container](DATA.drop("g"))
    fit = pb.regress("y ~ x + count + x:z | id[z] + t", data, weights="w", **options)

    kept = DATA.drop_nulls()
    effects = make_dummies(kept, "id")
    nuisance = np.hstack([effects, effects * kept.select("z").to_numpy(), make_dummies(kept, "t")])
    expected = fit_dense(kept["y"], kept.select("x", "count", xz=pl.col("x") * pl.col("z")), nuisance, kept["w"])
    scores, factor = expected.scores, 1
    if "cluster" in options:
        scores = make_dummies(kept, "firm").T @ scores
        factor = len(scores) / (len(scores) - 1) * (len(kept) - 1) / expected.df
    assert fit.solution.design.is_tiled
    assert_allclose(np.asarray(fit.coef), expected.coef, rtol=1e-9)
    assert_allclose(fit.vcov, factor * expected.bread @ scores.T @ scores @ expected.bread, rtol=1e-8)
