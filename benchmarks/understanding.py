"""Time the sentences, slopes, diagnostics, controls and report beside the fit that they describe.

Run: python benchmarks/understanding.py [ROWS]

Each time is the minimum of two or more runs, in milliseconds.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measure import measure_seconds

import paribus as pb

MODELS = [
    ("y ~ x0 + x1 + x2 + x3 + x4", None),
    ("y ~ x0 * region + poly(x1, 2) + x2 * x3", None),
    ("y ~ x0 + x1 + x2 | worker + year", "worker"),
    ("y ~ x0 + x1 + x2 | worker + firm", "firm"),
]


def make_data(row_count: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    x, worker = rng.normal(size=(6, row_count)), np.arange(row_count) // 10
    keys = {
        "worker": worker,
        "year": np.arange(row_count) % 10,
        "firm": rng.integers(max(row_count // 1000, 5), size=row_count),
    }
    y = x.sum(axis=0) + rng.normal(size=worker[-1] + 1)[worker] + rng.normal(size=row_count)
    region = pl.Series(["east", "north", "south", "west"], dtype=pl.Categorical).gather(rng.integers(4, size=row_count))
    return pl.DataFrame({"y": y, "region": region, **keys, **{f"x{j}": column for j, column in enumerate(x)}})


def main(max_row_count: int, report_path: Path) -> None:
    for row_count in 100, max_row_count:
        frame = make_data(row_count)
        print(
            f"\n{f'{row_count:,} rows':42}",
            *(f"{n:>11}" for n in ("fit", "explain", "slopes", "diagnostics", "controls", "report")),
        )
        for formula, cluster in MODELS:
            refit = partial(pb.regress, formula, frame, cluster=cluster)
            fit, decompose = refit(), partial(pb.controls, formula, "x5", frame, cluster=cluster)
            runs = refit, fit.explain, fit.slopes, fit.diagnostics, decompose, partial(fit.report, report_path)
            print(f"{formula:42}", *(f"{1000 * measure_seconds(run, rounds=2)[0]:11.1f}" for run in runs))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 5_000_000, report_path := Path(directory, "report.html"))
        print(f"The last report takes {report_path.stat().st_size / 1e6:.1f} MB.")
