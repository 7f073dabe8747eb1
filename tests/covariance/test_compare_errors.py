import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import fit_dense, make_dummies, make_panel

import paribus as pb


def test_each_row_is_the_fit_under_that_covariance():
    fit = pb.regress("y ~ x + z | t", make_panel(), cluster="id", weights="w")
    rows = fit.compare_errors("z").tidy(0.9).drop("vcov", "term", "df").to_numpy()
    kinds = ["iid", "hc1", "hc2", "hc3", "cr1", "cr2", "cr3"]
    assert_allclose(rows, [fit.with_vcov(kind).tidy(0.9).row(1)[1:] for kind in kinds])


def test_effective_clusters_equal_inverse_sum_of_squared_shares():
    frame = make_panel(keep=0.8)
    reference = fit_dense(frame["y"], frame["x"], np.column_stack([frame["z"], make_dummies(frame, "t")]), frame["w"])
    shares = np.bincount(frame["id"], reference.weights * reference.x[:, 0] ** 2)
    actual = pb.regress("y ~ x + z | t", frame, weights="w").compare_errors("x", ["hc1", "cr2"], cluster="id")
    assert_allclose(actual.effective_clusters["id"], shares.sum() ** 2 / (shares @ shares))
    assert "15 of id, effectively" in str(actual) and actual.tidy().height == 2


def test_equal_clusters_all_count():
    fit = pb.regress("y ~ treated", make_panel(units=16).with_columns(treated=pl.col("id") % 2), cluster="id")
    assert_allclose(fit.compare_errors("treated").effective_clusters["id"], 16)


@pytest.mark.parametrize(
    ("fit_model", "formula", "options", "expected"),
    [
        (pb.regress, "y ~ x", {"cluster": "t"}, {"cr2", "wild_bootstrap"}),
        (pb.regress, "y ~ 1 | x ~ z", {"cluster": "t"}, {"pairs"}),
        (pb.between, "y ~ x", {"group": "id", "cluster": "region"}, {"cr2", "wild_bootstrap"}),
        (pb.random_effects, "y ~ x", {"group": "id", "cluster": "region"}, {"cr2", "wild_bootstrap"}),
        (pb.random_effects, "y ~ x", {"group": "id", "cluster": "t"}, {"clustering by id"}),
    ],
)
def test_few_cluster_advice_names_only_supported_methods(fit_model, formula, options, expected):
    fit = fit_model(formula, make_panel(units=40).with_columns(region=pl.col("id") % 8), **options)
    methods = {
        "cr2": lambda: fit.with_vcov("cr2").p["x"],
        "wild_bootstrap": lambda: fit.wild_bootstrap("x = 0").p_value,
        "pairs": lambda: fit.bootstrap(method="pairs").se["x"],
        "clustering by id": lambda: fit.with_vcov(cluster="id").p["x"],
    }
    for notes in fit.notes, fit.compare_errors("x").notes:
        assert {name for name in methods if name in " ".join(notes)} == expected
    assert all(np.isfinite(methods[name]()) for name in expected)


def test_2sls_is_compared_only_under_covariances_that_it_has():
    fit = pb.regress("y ~ 1 | x ~ z + t", make_panel(), cluster="id")
    assert fit.compare_errors("x").tidy().height == 3
    with pytest.raises(pb.EstimationError, match="2SLS"):
        fit.compare_errors("x", ["hc3"])


@pytest.mark.parametrize("arguments", [("nope",), (["x"],), ("x", []), ("x", ["cr2"]), ("x", [3]), ("x", None, "nope")])
def test_invalid_arguments_raise(arguments):
    with pytest.raises(pb.ParibusError):
        pb.regress("y ~ x", make_panel()).compare_errors(*arguments)
