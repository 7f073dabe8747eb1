"""Time and peak memory from Parquet files to the result, and the bytes that a fit on Dask moves.

Run: python benchmarks/scale.py [scans|traffic] [MILLIONS_OF_ROWS ...]

Each scan has a process of its own, whose imports count. The files take up to 4 GB of the temporary directory,
and pandas with fereg up to 20 GB of memory. PEER_PYTHON names a Python with fereg and hdfe-stream[formula].
"""

import pickle
import sys
import tempfile
import time

import numpy as np
import polars as pl
from measure import get_peak_megabytes, run_in_new_process
from peers import measure_fereg_scan, measure_hdfe_stream_scan, run_peer
lazy import dask
lazy import dask.dataframe as dd
lazy from dask.callbacks import Callback

lazy import paribus as pb

FILE_ROWS = 2_000_000
# How many workers and firms there are, and the model. Rows come in no order, and nine in ten are at the worker's firm.
DESIGNS = {
    "100,000 workers, years": (100_000, 1_000, "y ~ x0 + x1 + x2 | id + year"),
    "1,000,000 workers, firms": (1_000_000, 50_000, "y ~ x0 + x1 + x2 | id + firm"),
}


def make_partition(worker_count: int, firm_count: int, row_count: int, seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    worker, year = rng.integers(worker_count, size=row_count), rng.integers(2000, 2020, row_count)
    second_firms = np.random.default_rng(0).integers(firm_count, size=worker_count)
    firm = np.where(rng.random(row_count) < 0.9, worker % firm_count, second_firms[worker])
    confounder = np.sin(worker) + np.cos(firm) + np.sin(year)
    x = rng.normal(size=(3, row_count)) + confounder / 4
    keys = {name: values.astype(np.int32) for name, values in {"id": worker, "firm": firm, "year": year}.items()}
    return pl.DataFrame(
        {"y": x.sum(axis=0) + confounder + rng.normal(size=row_count), "x0": x[0], "x1": x[1], "x2": x[2], **keys}
    )


def measure_paribus_scan(formula: str, directory: str) -> tuple[float, float, float]:
    start = time.perf_counter()
    slope = pb.regress(formula, f"{directory}/*.parquet", cluster="id").coef["x0"]
    return time.perf_counter() - start, get_peak_megabytes(), slope


def measure_scans(millions: list[int]) -> None:
    print("| design | rows | paribus s | MB | hdfe-stream s | MB | pandas and fereg s | MB |")
    for name, (worker_count, firm_count, formula) in DESIGNS.items():
        with tempfile.TemporaryDirectory() as directory:
            written = 0
            for row_count in sorted(millions):
                while written < row_count * 1e6:
                    written += FILE_ROWS
                    make_partition(worker_count, firm_count, FILE_ROWS, written).write_parquet(
                        f"{directory}/{written:012}.parquet"
                    )
                result = run_in_new_process(measure_paribus_scan, formula, directory)
                peer_results = [
                    run_peer(peer, formula, directory) for peer in (measure_hdfe_stream_scan, measure_fereg_scan)
                ]
                assert all(abs(result[2] / slope - 1) < 1e-7 for _, _, slope in peer_results)
                cells = (f"{seconds:.1f} | {megabytes:,.0f}" for seconds, megabytes, _ in (result, *peer_results))
                print(f"| {name} | {written:,} |", " | ".join(cells), "|", flush=True)


def measure_traffic() -> None:
    """Print the pickled size of the tasks' summaries, which bounds the network traffic."""

    def record_size(key, result, *_):
        for name in sizes:
            if isinstance(key, str) and key.startswith(name):
                sizes[name] += len(pickle.dumps(result))

    print("| design | rows | partitions | from partitions MB | from the tree MB |")
    for name, (worker_count, firm_count, formula) in DESIGNS.items():
        for row_count, partitions in (4_000_000, 4), (16_000_000, 4), (16_000_000, 16):
            with tempfile.TemporaryDirectory() as directory:
                for i in range(partitions):
                    make_partition(worker_count, firm_count, row_count // partitions, i + 1).write_parquet(
                        f"{directory}/{i}.parquet"
                    )
                sizes = {"_apply": 0, "_add": 0}
                with dask.config.set(scheduler="synchronous"), Callback(posttask=record_size):
                    pb.regress(formula, dd.read_parquet(directory), cluster="id")
            print(
                f"| {name} | {row_count:,} | {partitions} | {sizes['_apply'] / 1e6:.0f} | {sizes['_add'] / 1e6:.0f} |"
            )


if __name__ == "__main__":
    if "traffic" not in sys.argv or "scans" in sys.argv:
        measure_scans([int(word) for word in sys.argv[1:] if word.isdigit()] or [10, 40, 100])
    if "scans" not in sys.argv or "traffic" in sys.argv:
        measure_traffic()
