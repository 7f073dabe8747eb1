"""Time descriptive statistics and correlations against pandas, on the same pandas frame.

Run: python benchmarks/descriptive.py [ROWS]

Each time is the minimum of two or more runs, in milliseconds.
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
from measure import measure_seconds

import paribus as pb

STATISTICS = ["count", "mean", "std", "min", "median", "max"]


def build_cases(row_count: int) -> dict[str, tuple[Callable[[], object], Callable[[], object]]]:
    """Return the paribus call and the pandas call of each case."""
    rng = np.random.default_rng(0)
    complete = pd.DataFrame({f"x{index}": rng.normal(size=row_count) for index in range(8)})
    incomplete = complete.mask(rng.random(complete.shape) < 0.05)
    grouped, narrow = complete.assign(group=rng.integers(2, size=row_count)), incomplete.iloc[:, :3]
    return {
        "describe": (lambda: pb.describe(complete), complete.describe),
        "describe, 5% missing": (lambda: pb.describe(incomplete), incomplete.describe),
        "describe, two groups": (
            lambda: pb.describe(grouped, by="group"),
            lambda: grouped.groupby("group").agg(STATISTICS),
        ),
        "Pearson": (lambda: pb.correlate(complete), complete.corr),
        "Pearson, 5% missing": (lambda: pb.correlate(incomplete), incomplete.corr),
        "Pearson, 3 columns, 5% missing": (lambda: pb.correlate(narrow), narrow.corr),
        "Spearman": (lambda: pb.correlate(complete, method="spearman"), lambda: complete.corr("spearman")),
        "Spearman, 3 columns, 5% missing": (
            lambda: pb.correlate(narrow, method="spearman"),
            lambda: narrow.corr("spearman"),
        ),
    }


def main(row_count: int) -> None:
    print(f"{f'{row_count:,} rows, 8 columns':34}{'paribus':>9}{'pandas':>9}{'ratio':>7}")
    for name, calls in build_cases(row_count).items():
        seconds, pandas_seconds = measure_seconds(*calls, rounds=2)
        print(f"{name:34}{1000 * seconds:9.0f}{1000 * pandas_seconds:9.0f}{pandas_seconds / seconds:7.1f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
