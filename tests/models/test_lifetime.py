"""A fit cannot be changed, survives pickling, and notices when its data has changed."""

import pickle

import numpy as np
import pytest
from reference import assert_same_fit, make_panel

import paribus as pb

DATA = make_panel()


def test_a_fit_is_immutable():
    fit = pb.regress("y ~ x", DATA, where="t > 0")
    with pytest.raises(AttributeError):
        fit.coef = {}
    for mapping in fit.coef, fit.se, fit.omitted, fit.dropped:
        with pytest.raises(TypeError):
            mapping["x"] = 0
    for array in np.asarray(fit.coef), fit.vcov:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_an_unknown_term_offers_the_nearest():
    fit = pb.regress("y ~ x + g", DATA)
    assert "g[West]" not in fit.coef and fit.coef.get("g[West]") is None
    with pytest.raises(pb.ParibusError, match=r"g\[west\]"):
        fit.coef["g[West]"]


@pytest.mark.parametrize("kind", ["polars", "pandas", "lazy", "path"])
def test_a_pickled_fit_can_still_read_its_data(kind, tmp_path):
    DATA.write_csv(path := tmp_path / "data.csv")
    data = {"polars": DATA, "pandas": DATA.to_pandas(), "lazy": DATA.lazy(), "path": path}[kind]
    fit = pb.regress("y ~ poly(x, 2) + g + lag(z, unit=id, time=t) | firm[t] + id", data, where="x > -1", weights="w")
    summary, copy = str(fit), pickle.loads(pickle.dumps(fit))
    assert str(copy) == summary and copy.augment().equals(fit.augment())
    assert_same_fit(copy.with_vcov(cluster="id"), fit.with_vcov(cluster="id"))


@pytest.mark.parametrize("column", ["y", "x", "w"])
def test_an_array_changed_in_place_is_noticed(column):
    data = {series.name: series.to_numpy().copy() for series in DATA}
    fit = pb.regress("y ~ x | id", data, weights="w")
    data[column][40] += 1
    for later in fit.augment, lambda: fit.with_vcov(cluster="firm"):
        with pytest.raises(pb.DataError, match="changed"):
            later()


def test_a_file_that_was_replaced_is_noticed(tmp_path):
    DATA.write_parquet(path := tmp_path / "data.parquet")
    fit = pb.regress("y ~ x", path)
    DATA.reverse().write_parquet(path)
    with pytest.raises(pb.DataError, match="changed"):
        fit.with_vcov(cluster="id")


def test_giving_a_frame_a_new_column_leaves_the_fit_alone():
    frame = DATA.to_pandas()
    fit = pb.regress("y ~ x", frame)
    frame["x"] = 0.0
    assert_same_fit(fit.with_vcov(cluster="id"), pb.regress("y ~ x", DATA, cluster="id"))
