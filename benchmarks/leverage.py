"""What hc2, hc3, cr2, cr3 and the jackknife cost, as multiples of the plain fit.

    python benchmarks/leverage.py [--rows 1000000] [--repeats 5]

Every time includes the fit and its table. With RSCRIPT set, sandwich's vcovJK joins on small data.
"""

import argparse
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measure import measure_seconds

import paribus as pb

SLOPES = "y ~ x0 + x1 + x2 + x3 + x4"
R_JACKKNIFE = """
d <- read.csv(commandArgs(TRUE)[1]); cluster <- if (commandArgs(TRUE)[2] == "row") NULL else d$coarse
run <- function() sandwich::vcovJK(lm(y ~ x0 + x1 + x2 + x3 + x4, d), cluster = cluster, center = "estimate")
cat(min(replicate(3, system.time(run())[["elapsed"]])))
"""


def make_data(row_count):
    rng = np.random.default_rng(0)
    columns = {f"x{j}": rng.normal(size=row_count) for j in range(5)}
    keys = {
        "coarse": rng.integers(50, size=row_count),
        "fine": np.arange(row_count) // 10,
        "year": rng.integers(20, size=row_count),
    }
    y = sum(columns.values()) + rng.normal(size=row_count)
    return pl.DataFrame({"y": y, **columns, **keys, "w": rng.uniform(0.5, 2, row_count)})


def fit_model(formula, frame, **options):
    return pb.regress(formula, frame, **options).tidy()


def run_jackknife(formula, frame, cluster, weights=None):
    return pb.regress(formula, frame, weights=weights).jackknife(cluster).tidy()


def compare_with_plain_fit(row_count, repeats):
    frame, kinds = make_data(row_count), ("hc1", "hc2", "hc3", "cr1", "cr2", "cr3")
    cases = {
        "50 clusters": (SLOPES, "coarse", None),
        "50 clusters, weights": (SLOPES, "coarse", "w"),
        "50 clusters, absorbed": (f"{SLOPES} | coarse", "coarse", None),
        "50 clusters and 20 years, absorbed": (f"{SLOPES} | coarse + year", "coarse", None),
        "clusters of 10 rows": (SLOPES, "fine", None),
        "clusters of 10 rows, absorbed": (f"{SLOPES} | fine", "fine", None),
    }
    print(
        f"{f'{row_count:,} rows, 5 slopes':<36}{'iid, ms':>8}"
        + "".join(f"{name:>10}" for name in (*kinds, "jackknife"))
    )
    for name, (formula, cluster, weights) in cases.items():
        fit = partial(fit_model, formula, frame, weights=weights)
        plain = measure_seconds(partial(fit, vcov="iid"), rounds=repeats)[0]
        runs = [partial(fit, vcov=kind, cluster=cluster if kind.startswith("cr") else None) for kind in kinds]
        runs.append(partial(run_jackknife, formula, frame, cluster, weights))
        print(
            f"{name:<36}{1000 * plain:>8.1f}"
            + "".join(f"{measure_seconds(run, rounds=repeats)[0] / plain:>9.1f}x" for run in runs)
        )


def compare_with_r(rscript, repeats):
    print(f"\n{'jackknife, fit included':<36}{'ms':>8}{'vcovJK takes':>15}")
    with tempfile.TemporaryDirectory() as directory:
        for row_count, unit in ((50, "row"), (2_000, "row"), (2_000, "cluster"), (100_000, "cluster")):
            frame, path = make_data(row_count), Path(directory) / "data.csv"
            frame.write_csv(path)
            r_seconds = float(subprocess.check_output([rscript, "-e", R_JACKKNIFE, path, unit]))
            seconds = measure_seconds(
                partial(run_jackknife, SLOPES, frame, None if unit == "row" else "coarse"), rounds=repeats
            )[0]
            print(f"{f'{row_count:,} rows, by {unit}':<36}{1000 * seconds:>8.1f}{r_seconds / seconds:>14.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    compare_with_plain_fit(arguments.rows, arguments.repeats)
    if rscript := os.environ.get("RSCRIPT"):
        compare_with_r(rscript, arguments.repeats)
