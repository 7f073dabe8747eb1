"""Time the between and random effects estimators against linearmodels, from a frame to standard errors.

Run: python benchmarks/panels.py [ROWS]

linearmodels gets its frame already indexed, and its columns without a formula, which is its quickest way in.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from linearmodels import BetweenOLS, RandomEffects
from measure import measure_seconds

import paribus as pb

TERMS = [f"x{j}" for j in range(5)]
FORMULA = "y ~ " + " + ".join(TERMS)
PERIODS = 10


def make_panel(row_count: int) -> pl.DataFrame:
    """A fifth of the rows of a balanced panel are missing."""
    rng = np.random.default_rng(0)
    unit, period = np.divmod(np.sort(rng.permutation(row_count * 5 // 4)[:row_count]), PERIODS)
    x = rng.normal(size=(len(TERMS), row_count))
    y = x.sum(axis=0) + rng.normal(size=unit.max() + 1)[unit] + rng.normal(size=row_count)
    return pl.DataFrame({"id": unit, "t": period, "y": y, **dict(zip(TERMS, x))})


def fit_paribus(estimator: Callable[..., pb.Fit], frame: pl.DataFrame, clustered: bool) -> Any:
    fit = estimator(FORMULA, frame, group="id", cluster="id" if clustered else None)
    return np.asarray(fit.coef), np.asarray(fit.se)


def fit_linearmodels(model: Any, frame: pd.DataFrame, clustered: bool) -> Any:
    options = {"cov_type": "clustered", "cluster_entity": True} if clustered else {}
    fit = model(frame["y"], frame[["constant", *TERMS]]).fit(**options)
    return fit.params.to_numpy(), fit.std_errors.to_numpy()


def main(max_row_count: int) -> None:
    cases = [
        ("between", pb.between, BetweenOLS, False),
        ("random effects", pb.random_effects, RandomEffects, False),
        ("random, clustered", pb.random_effects, RandomEffects, True),
    ]
    print(f"{'estimator':<20}{'rows':>12}{'paribus s':>12}{'linearmodels s':>16}{'ratio':>8}{'difference':>13}")
    for row_count in (500, max_row_count):
        frame = make_panel(row_count)
        columns = {name: column.to_numpy() for name, column in frame.to_dict().items()}
        indexed = pd.DataFrame(columns).set_index(["id", "t"]).assign(constant=1.0)
        for name, estimator, model, clustered in cases:
            runs = (
                partial(fit_paribus, estimator, frame, clustered),
                partial(fit_linearmodels, model, indexed, clustered),
            )
            (coef, se), (peer_coef, _) = (run() for run in runs)
            seconds, peer_seconds = measure_seconds(*runs, rounds=2)
            difference = np.abs((coef - peer_coef) / se).max()
            times = f"{seconds:>12.4f}{peer_seconds:>16.4f}{peer_seconds / seconds:>8.1f}"
            print(f"{name:<20}{row_count:>12,}{times}{difference:>13.1e}")
    print("Differences are in standard errors. On unbalanced panels, linearmodels has other variance components.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
