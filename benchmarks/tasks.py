"""Time whole tasks against the fastest peer: many models, an event study and the lasso.

    PEER_PYTHON=... python benchmarks/tasks.py [--rows 1000000] [NAME ...]

The peers' interpreter needs fereg, moderndid and scikit-learn. Both contenders must give the same number.
"""

import argparse
import math
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measure import measure_seconds
from peers import run_peer, time_fereg_loop, time_lasso_cv, time_moderndid
from workloads import Workload, make_balanced_panel

import paribus as pb

OUTCOMES = [f"y{j}" for j in range(8)]
EFFECTS = " | id + year"


def make_panel(row_count):
    data = Workload(row_count, 6, make_balanced_panel).make_frame()
    rng, unit_count, first_year = np.random.default_rng(1), data["id"].max() + 1, data["year"].min()
    starts = rng.choice([0, *(first_year + np.array([2, 3, 6, 8]))], unit_count)
    return data.with_columns(
        *((data["y"] + rng.normal(size=row_count)).alias(name) for name in OUTCOMES),
        region=pl.lit(rng.integers(500, size=unit_count)[data["id"]]),
        start=pl.lit(starts[data["id"]]),
    )


def race_models(data, path, formula, by=None):
    """Return the seconds and the value of paribus, and then of a loop over fereg."""

    def fit_all():
        fits = pb.regress_many(formula, data, by=by, cluster="id")
        return list(dict.fromkeys(fit.formula for fit in fits)), sum(fit.se["x0"] for fit in fits)

    formulas, value = fit_all()
    return measure_seconds(fit_all)[0], value, *run_peer(time_fereg_loop, formulas, by, path)


def race_event_study(data, path):
    def estimate_att():
        return pb.event_study("y ~ 1", data, unit="id", time="year", cohort="start").att.estimate

    return measure_seconds(estimate_att)[0], estimate_att(), *run_peer(time_moderndid, path)


def race_lasso(path, row_count, column_count):
    """Ten folds and 100 penalties, on data of its own. The number is the lowest held-out error."""
    data = Workload(row_count, column_count).make_frame().with_columns(fold=pl.int_range(pl.len()) % 10)
    data.write_parquet(path := str(Path(path).with_name("lasso.parquet")))
    fit_lasso = partial(pb.lasso, "y ~ .", data.to_pandas(), folds="fold")
    curve = fit_lasso().path
    peer_results = run_peer(time_lasso_cv, curve["penalty"].to_list(), path)
    return measure_seconds(fit_lasso)[0], curve["cv_mse"].min(), *peer_results


TASKS = {
    "specifications": lambda *inputs: race_models(*inputs, "y ~ x0 + mvsw(x1, x2, x3, x4, x5)" + EFFECTS),
    "outcomes": lambda *inputs: race_models(*inputs, f"c({', '.join(OUTCOMES)}) ~ x0 + x1 + x2 + x3" + EFFECTS),
    "groups": lambda *inputs: race_models(*inputs, "y ~ x0 + x1" + EFFECTS, "region"),
    "event-study": race_event_study,
    "lasso": lambda data, path: race_lasso(path, len(data) // 5, 100),
    "lasso-small": lambda data, path: race_lasso(path, 100, 10),
    "lasso-wide": lambda data, path: race_lasso(path, 200, 2_000),
}
# LassoCV cannot standardize within each training fold, which changes the error on few rows.
TOLERANCES = {"lasso-small": 0.02, "lasso-wide": 0.02}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=TASKS)
    parser.add_argument("--rows", type=int, default=1_000_000)
    args = parser.parse_args()
    data = make_panel(args.rows)
    print("| Task | paribus s | Peer s | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        data.write_parquet(path := str(Path(directory, "panel.parquet")))
        for name in args.names or TASKS:
            seconds, value, peer_seconds, expected = TASKS[name](data.to_pandas(), path)
            assert math.isclose(value, expected, rel_tol=TOLERANCES.get(name, 1e-4)), (name, value, expected)
            print(f"| {name} | {seconds:.2g} | {peer_seconds:.2g} | {peer_seconds / seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
