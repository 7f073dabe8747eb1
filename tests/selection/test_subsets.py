"""Selected models equal those found by refitting every candidate."""

import dataclasses
import itertools
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import paribus as pb
from paribus.data.sources import source
from paribus.runtime import limits

METHODS = ("stepwise", "exhaustive")


def make_data(seed=0, row_count=120):
    rng = np.random.default_rng(seed)
    a, b, c, d, noise = rng.normal(size=(5, row_count))
    g, h, unit = rng.integers(3, size=row_count), rng.integers(2, size=row_count), rng.integers(15, size=row_count)
    year = rng.uniform(1990, 2020, row_count)
    y = 1 + a + 0.25 * b + 0.5 * (g == 1) + 0.4 * a * h + unit / 10 + ((year - 2005) / 15) ** 2 + noise
    columns = {"y": y, "a": a, "b": b, "c": c + 0.7 * a, "d": d, "year": year, "unit": unit}
    return pl.DataFrame(columns).with_columns(
        g=np.array(list("pqr"))[g],
        h=np.array(list("uv"))[h],
        total=pl.col("a") + pl.col("b"),
        unit_mean=pl.col("d").mean().over("unit"),
        rare=pl.when(pl.int_range(row_count) == 0).then(pl.lit("z")).otherwise(pl.Series(np.array(["s", "t"])[h])),
        fold=np.arange(row_count) % 4,
        w=rng.uniform(0.5, 2, row_count),
        k=rng.integers(1, 4, row_count),
    )


def is_hierarchical(subset, terms):
    variables = {term: set(term.split(":")) for term in terms}
    return all(other in subset for term in subset for other in terms if variables[other] < variables[term])


def refit_subsets(template, terms, data, criterion, options):
    """Return the criterion and the rank of each valid subset."""
    options = dict(options)
    fold_options = {name: options.pop(name) for name in ("folds", "time", "seed") if name in options}
    results = {}
    for size in range("0 +" in template, len(terms) + 1):
        for subset in filter(lambda subset: is_hierarchical(subset, terms), itertools.combinations(terms, size)):
            fit = pb.regress(template.format(" + ".join(subset) or "1"), data, **options)
            value = fit.cross_validate(**fold_options).rmse if criterion == "cv" else getattr(fit, criterion)
            results[frozenset(subset)] = value, fit.df_resid
    return results


def follow_steps(results, terms):
    path = [frozenset(terms)]
    while True:
        current = path[-1]
        neighbors = [current ^ {term} for term in terms if current ^ {term} in results]
        redundant = [other for other in neighbors if other < current and results[other] == approx(results[current])]
        best = min(neighbors, key=lambda other: round(results[other][0], 7))
        if not redundant and results[best][0] > results[current][0] - 1e-8:
            return path
        path.append(redundant[-1] if redundant else best)


CASES = {
    "plain": ("y ~ {}", ["a", "b", "c", "d", "g"], {}),
    "interactions": ("y ~ {}", ["a", "g", "h", "a:g", "a:h", "g:h", "a:g:h"], {}),
    "collinear": ("y ~ {}", ["a", "b", "total", "I(2 * a)", "d"], {}),
    "polynomial": ("y ~ {}", ["a", "year", "I(year^2)", "I(year^3)", "poly(b, 2)"], {}),
    "no intercept": ("y ~ 0 + {}", ["a", "g", "h", "factor(k)", "d"], {}),
    "margin in another term": ("y ~ {}", ["d", "b:a", "a:g", "a:h"], {}),
    "cells": ("y ~ {}", ["a", "g:h", "h:factor(k)"], {}),
    "effects": ("y ~ {} | unit", ["a", "b", "unit_mean", "g", "d"], {}),
    "two effects": ("y ~ {} | unit + g", ["a", "b", "c", "d"], {"weights": "w"}),
    "weights": ("y ~ {}", ["a", "b", "c", "g"], {"weights": "w", "where": "d < 1"}),
    "counts": ("y ~ {}", ["a", "b", "c", "g"], {"counts": "k"}),
    "offset": ("y ~ {} + offset(a)", ["a", "b", "c"], {}),
}


@pytest.mark.parametrize("criterion", ["aic", "bic", "cv"])
@pytest.mark.parametrize("case", CASES)
def test_search_equals_refitting(case, criterion):
    template, terms, options = CASES[case]
    data, options = make_data(), options | ({"folds": "fold"} if criterion == "cv" else {})
    results = refit_subsets(template, terms, data, criterion, options)
    formula = template.format(" + ".join(terms))
    exhaustive = pb.select(formula, data, method="exhaustive", criterion=criterion, **options)
    stepwise = pb.select(formula, data, criterion=criterion, **options)

    sizes = sorted({len(subset) for subset in results})
    expected = [min(value for subset, (value, _) in results.items() if len(subset) == size) for size in sizes]
    assert exhaustive.steps[:, -1].to_list() == approx(expected, rel=1e-7)
    assert len(exhaustive.selected) == sizes[np.argmin(np.round(expected, 7))]
    assert stepwise.steps[:, -1].to_list() == approx([results[m][0] for m in follow_steps(results, terms)], rel=1e-7)
    options.pop("folds", None)
    for model in (exhaustive, stepwise):
        fit = pb.regress(model.formula, data, **options)
        assert dict(model.coef) == approx(dict(fit.coef))
        assert model.predict(data)["fitted"].to_numpy() == approx(fit.predict(data)["fitted"].to_numpy())


@pytest.mark.parametrize("options", [{"time": "fold"}, {"folds": "loo"}, {"folds": 3, "seed": 1, "cluster": "unit"}])
def test_kinds_of_folds_equal_refitting(options):
    data, terms = make_data(row_count=50), ["a", "b", "d"]
    results = refit_subsets("y ~ {}", terms, data, "cv", options)
    model = pb.select("y ~ a + b + d", data, criterion="cv", **options)
    assert model.glance()["cv_rmse"].item() == approx(results[follow_steps(results, terms)[-1]][0])


def test_dropped_term_can_return():
    terms, returned = ["a", "b", "c", "d", "e", "f"], 0
    for seed in (148, 149):
        rng = np.random.default_rng(seed)
        data = dict(zip([*terms, "y"], rng.normal(size=(7, 7)) @ rng.normal(size=(7, 20)) + rng.normal(size=(7, 20))))
        results = refit_subsets("y ~ {}", terms, data, "bic", {})
        steps = pb.select("y ~ .", data).steps
        assert steps["bic"].to_list() == approx([results[subset][0] for subset in follow_steps(results, terms)])
        returned += "add" in steps["action"]
    assert returned


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_large_tree_equals_least_squares_on_every_subset(criterion):
    rng = np.random.default_rng(1)
    x, fold = rng.normal(size=(40, 10)), np.arange(40) % 2
    x[:, 9] = x[:, 1] - x[:, 8]
    y, expected = x @ rng.uniform(0, 0.6, 10) + rng.normal(size=40), np.full(11, np.inf)
    for mask in itertools.product([False, True], repeat=10):
        matrix = np.column_stack([np.ones(40), x[:, mask]])
        if criterion == "bic":
            coefficients, _, rank, _ = np.linalg.lstsq(matrix, y, 1e-10)
            value = 40 * np.log(2 * np.pi * np.e * np.mean((y - matrix @ coefficients) ** 2)) + np.log(40) * (rank + 1)
        else:
            fitted = [matrix @ np.linalg.lstsq(matrix[fold != j], y[fold != j], 1e-10)[0] for j in range(2)]
            value = np.sqrt(np.mean((y - np.choose(fold, fitted)) ** 2))
        expected[sum(mask)] = min(expected[sum(mask)], value)
    data = {"y": y, **{f"x{j}": x[:, j] for j in range(10)}} | ({"fold": fold} if criterion == "cv" else {})
    model = pb.select("y ~ .", data, method="exhaustive", criterion=criterion, folds="fold" if "fold" in data else None)
    assert model.steps[:, -1].to_numpy() == approx(expected)


@pytest.mark.parametrize("method", METHODS)
def test_candidates_share_the_rows_of_the_full_model(method):
    data = make_data().with_columns(d=pl.when(pl.int_range(120) >= 10).then("d"))
    model = pb.select("y ~ a + d", data, method=method)
    assert (model.formula, model.n, dict(model.dropped)) == ("y ~ a", 110, {"missing": 10})
    assert dict(model.coef) == approx(dict(pb.regress("y ~ a", data[10:]).coef))
    assert model.predict({"a": 1})["fitted"].item() == approx(sum(model.coef.values()))
    assert model.score(data.select("y", "a")).n == 120
    assert model.predict()["fitted"].null_count() == 10


@pytest.mark.parametrize("method", METHODS)
def test_held_out_rows_are_those_that_the_full_model_predicts(method):
    data = make_data()
    model = pb.select("y ~ a + b + rare", data, method=method, criterion="cv", folds="fold")
    errors = []
    for fold in range(4):
        held_out = data[1:].filter(fold=fold)
        fit = pb.regress(model.formula, data.filter(pl.col("fold") != fold))
        errors += list(held_out["y"] - fit.predict(held_out)["fitted"])
    assert dict(model.cv_dropped) == {"not estimable": 1}
    assert model.glance().row(0)[-2:] == approx((np.sqrt(np.mean(np.square(errors))), 119))


@pytest.mark.parametrize("method", METHODS)
def test_kept_interaction_keeps_its_main_effects(method):
    model = pb.select("y ~ a + c * d + total", make_data(), method=method, keep="d:c")
    assert {"c", "d", "c:d"} <= set(model.selected)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{}, {"criterion": "cv", "seed": 1}])
@pytest.mark.parametrize("effects", ["", " | unit"])
def test_exact_fit_selects_its_own_terms(method, options, effects):
    model = pb.select(f"total ~ c + a + g + b + d{effects}", make_data(), method=method, **options)
    assert model.selected == ("a", "b") and "exactly" in str(model)


@pytest.mark.parametrize("method", METHODS)
def test_small_difference_of_large_columns_is_collinear(method):
    data = make_data().with_columns(p=1e6 * pl.col("d"), q=1e6 * pl.col("d") + pl.col("a"))
    data, terms = data.with_columns(difference=pl.col("q") - pl.col("p")), ["p", "q", "difference", "b", "c"]
    results = refit_subsets("y ~ {}", terms, data, "aic", {})
    model = pb.select("y ~ " + " + ".join(terms), data, method=method, criterion="aic", keep=["p", "q"])
    assert "difference" in model.excluded
    assert model.glance()["aic"].item() == approx(min(v for subset, (v, _) in results.items() if {"p", "q"} <= subset))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(-8, 8), st.permutations(["a", "b", "c", "d", "g"]))
def test_selection_does_not_depend_on_units_or_order(seed, exponent, terms):
    data = make_data(seed)
    rescaled = data.with_columns((pl.col("a", "y") + 100) * 10.0**exponent).reverse()
    for method in METHODS:
        actual = pb.select("y ~ " + " + ".join(terms), rescaled, method=method).selected
        assert set(actual) == set(pb.select("y ~ a + b + c + d + g", data, method=method).selected)


@pytest.mark.parametrize("effects", ["", " | unit"])
def test_stream_equals_memory(effects, tmp_path, monkeypatch):
    (data := make_data()).write_parquet(path := tmp_path / "data.parquet")
    expected = pb.select(f"y ~ a + b + d + g{effects}", data, criterion="cv", folds="fold")
    monkeypatch.setattr(source, "READ_ONCE_BYTES", 0)
    actual = pb.select(f"y ~ a + b + d + g{effects}", pb.scan(path), criterion="cv", folds="fold")
    assert not actual.sample.in_memory
    assert actual.steps["cv_rmse"].to_list() == approx(expected.steps["cv_rmse"].to_list())
    assert dict(actual.coef) == approx(dict(expected.coef))


def test_result_has_no_inference_and_is_immutable():
    data = make_data().rename({"a": "<b>"})
    model = pickle.loads(pickle.dumps(pb.select("y ~ `<b>` + d", data)))
    assert model.formula == "y ~ `<b>`" and model.tidy().columns == ["term", "estimate"]
    assert "p-values" in str(model) and "&lt;b&gt;" in model._repr_html_()
    assert f"{model.coef['<b>']:.3f}" in str(pb.table(model, decimals=3))
    for request in (
        lambda: model.se,
        lambda: model.p,
        lambda: model.confint(),
        lambda: model.predict(data, "confidence"),
    ):
        with pytest.raises(pb.ParibusError, match="standard errors"):
            request()
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.method = "exhaustive"


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("y ~ a", {"method": "forward"}, "stepwise"),
        ("y ~ a", {"criterion": "r2"}, "'bic'"),
        ("y ~ a", {"seed": 1}, "criterion='cv'"),
        ("y ~ a", {"keep": "b"}, "not a term"),
        ("y ~ a | b ~ c", {}, "instruments"),
        ("y ~ poly(a, 9) + poly(b, 10)", {}, "lasso"),
        ("y ~ (a + b + c + d + w + k + year)^2", {"method": "exhaustive"}, "at most 22 terms"),
    ],
)
def test_invalid_call_is_an_error(formula, options, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.select(formula, make_data(row_count=20), **options)


def test_costly_exhaustive_search_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXHAUSTIVE_FLOPS", 10)
    with pytest.raises(pb.EstimationError, match="multiplications"):
        pb.select("y ~ a + g", make_data(), method="exhaustive")


@pytest.mark.parametrize("formula", ["y ~ d + g * a + c", "y ~ a + d + h | unit", "y ~ 0 + rare + g + a + offset(b)"])
def test_saved_model_predicts_from_the_selected_columns(formula, tmp_path):
    model = pb.select(formula, data := make_data())
    model.save(tmp_path / "model.json")
    new_data = data.drop("y", *(term for term in model.excluded if term in data.columns))
    expected = pb.regress(model.formula, data).fitted
    assert model.excluded and pb.load(tmp_path / "model.json").predict(new_data)["fitted"].to_numpy() == approx(
        expected
    )
