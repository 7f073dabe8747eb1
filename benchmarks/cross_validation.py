"""The time of ten-fold cross-validation of least squares, as a multiple of one fit.

python benchmarks/cross_validation.py [--rows 1000000]
"""

import argparse
from functools import partial

from measure import measure_seconds
from workloads import Workload, make_balanced_panel, make_categories

import paribus as pb

WORKLOADS = {
    "1 slope": Workload(0, 1),
    "5 slopes": Workload(0, 5),
    "30 slopes": Workload(0, 30),
    "100 slopes": Workload(0, 100),
    "3 slopes and 70 levels": Workload(0, 3, make_categories, " + state + job"),
    "5 slopes, weighted": Workload(0, 5, covariance="hc1", weighted=True),
    "5 slopes, clustered": Workload(0, 5, make_balanced_panel, covariance="id"),
    "5 slopes and two absorbed effects": Workload(0, 5, make_balanced_panel, " | id + year"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    row_count = parser.parse_args().rows
    print("| Model | Fit s | Cross-validation s | Multiple |\n|---|--:|--:|--:|")
    for name, workload in WORKLOADS.items():
        fit_model = partial(pb.regress, workload.formula, workload.make_frame(row_count), **workload.options[0])
        (cross_validate := partial(fit_model().cross_validate, seed=0))()
        fit_seconds, seconds = measure_seconds(fit_model, cross_validate)
        print(f"| {name} | {fit_seconds:.2g} | {seconds:.2g} | {seconds / fit_seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
