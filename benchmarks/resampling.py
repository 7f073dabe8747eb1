"""Time resampling, with the fit included, against R's sandwich, pyfixest's wildboottest and a NumPy loop.

Run: python benchmarks/resampling.py [ROWS ...]
R is included if RSCRIPT names an Rscript with sandwich and nanoparquet, and pyfixest if PEER_PYTHON names a Python
with it and wildboottest.

A peer that would take long is timed on two smaller numbers of draws, or of rows left out, and the line through those
times gives its time for the whole job. Such times are marked ~.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measure import measure_seconds
from peers import run_peer, time_wild_test

import paribus as pb

SIZES = (50, 1_000, 30_000, 1_000_000)
WILD_DRAWS = 9999
# The most rows times draws that a peer is given.
MAX_PEER_VALUES = 3_000_000
TERMS = ["x0", "x1", "x2", "x3"]
FORMULA = "y ~ " + " + ".join(TERMS)

R_SCRIPT = """
suppressMessages(library(sandwich))
args <- commandArgs(TRUE); d <- as.data.frame(nanoparquet::read_parquet(args[1])); draws <- as.integer(args[3])
f <- as.formula(args[2]); n <- nrow(d)
time_call <- function(job) {
  times <- c()
  while (length(times) < 5 && sum(times) < 0.3) {
    start <- Sys.time(); job(); times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  }
  min(times)
}
extrapolate <- function(job, total) {
  max_count <- max(as.numeric(args[4]) %/% n, 4)
  if (max_count >= total) return(cat(time_call(function() job(total)), 0, "\\n"))
  small_seconds <- time_call(function() job(2))
  large_seconds <- time_call(function() job(max_count))
  cat(small_seconds + (large_seconds - small_seconds) / (max_count - 2) * (total - 2), 1, "\\n")
}
apply_first <- function(m) function(units, FUN, ...) rep_len(lapply(head(units, m), FUN, ...), length(units))
extrapolate(function(m) vcovBS(lm(f, d), R = m), draws)
extrapolate(function(m) vcovBS(lm(f, d), cluster = d$g, R = m), draws)
extrapolate(function(m) vcovBS(lm(f, d), R = m, type = "wild"), draws)
extrapolate(function(m) vcovBS(lm(f, d), R = m, type = "residual"), draws)
extrapolate(function(m) vcovJK(lm(f, d), center = "estimate", applyfun = apply_first(m)), n)
extrapolate(function(m) vcovJK(lm(f, d), cluster = d$g, center = "estimate", applyfun = apply_first(m)), max(d$g) + 1)
"""
Timing = tuple[float, bool]


def make_data(row_count: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    clusters = min(row_count // 2, 50)
    x, g = rng.normal(size=(len(TERMS), row_count)), rng.permutation(row_count) % clusters
    y = x[1:].sum(axis=0) + rng.normal(size=clusters)[g] + rng.normal(size=row_count)
    return pl.DataFrame({"y": y, **dict(zip(TERMS, x)), "g": g, "t": rng.integers(5, size=row_count)})


def choose_draw_count(data: pl.DataFrame) -> int:
    """Fewer on many rows, to keep the run short. That favours the peers, since the fit is then more of the time."""
    return 999 if len(data) <= 100_000 else 199


def time_call(job: Callable[[], object]) -> float:
    return measure_seconds(job, rounds=2)[0]


def compare_with_r(data: pl.DataFrame) -> Iterator[tuple[str, float, str, Timing | None]]:
    draws = choose_draw_count(data)

    def fit(cluster: str | None = None) -> pb.Fit:
        return pb.regress(FORMULA, data, cluster=cluster)

    jobs = {
        "pairs, by row": lambda: fit().bootstrap(draws, seed=1).se,
        "pairs, by cluster": lambda: fit("g").bootstrap(draws, seed=1).se,
        "wild, by row": lambda: fit().bootstrap(draws, method="wild", seed=1).se,
        "residual": lambda: fit().bootstrap(draws, method="residual", seed=1).se,
        "jackknife, by row": lambda: fit().jackknife().se,
        "jackknife, by cluster": lambda: fit("g").jackknife().se,
    }
    peers: list[Timing | None] = [None] * len(jobs)
    if rscript := os.environ.get("RSCRIPT"):
        with tempfile.TemporaryDirectory() as directory:
            script, path = Path(directory, "peer.R"), Path(directory, "data.parquet")
            script.write_text(R_SCRIPT)
            data.write_parquet(path)
            command = [rscript, script, path, FORMULA, str(draws), str(MAX_PEER_VALUES)]
            lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
        peers = [(float(seconds), extrapolated == "1") for seconds, extrapolated in map(str.split, lines)]
    for (name, job), peer in zip(jobs.items(), peers):
        yield name, time_call(job), "vcovJK" if name.startswith("jackknife") else "vcovBS", peer


def compare_with_pyfixest(data: pl.DataFrame) -> Iterator[tuple[str, float, str, Timing | None]]:
    def run_test(formula: str) -> float:
        return pb.regress(formula, data, cluster="g").wild_bootstrap("x0 = 0", draws=WILD_DRAWS, seed=1).p_value

    with tempfile.TemporaryDirectory() as directory:
        data.write_parquet(path := f"{directory}/data.parquet")
        make_data(50).write_parquet(warmup_path := f"{directory}/warmup.parquet")
        for name, formula in {"wild test": FORMULA, "wild test, an effect": f"{FORMULA} | t"}.items():
            peer = os.environ.get("PEER_PYTHON") and run_peer(time_wild_test, formula, WILD_DRAWS, path, warmup_path)
            yield name, time_call(partial(run_test, formula)), "wildboottest", (peer, False) if peer else None


def compare_with_numpy(data: pl.DataFrame) -> Iterator[tuple[str, float, str, Timing | None]]:
    y = data["y"].to_numpy() - data["y"].mean()
    q = np.linalg.qr(np.column_stack([np.ones(len(data)), data.select(TERMS)]))[0].T.copy()
    total_draws = choose_draw_count(data)
    draws = min(total_draws, 10 * MAX_PEER_VALUES // len(data) + 1)

    def run_loop() -> np.ndarray:
        rng, explained = np.random.default_rng(1), np.empty(draws)
        for i in range(draws):
            coef = q @ rng.permutation(y)
            explained[i] = coef @ coef
        return explained / len(TERMS) / ((y @ y - explained) / (len(y) - len(q)))

    seconds = time_call(lambda: pb.regress(FORMULA, data).permutation_test(draws=total_draws, seed=1).p_value)
    yield "permutation", seconds, "NumPy loop", (time_call(run_loop) * total_draws / draws, draws < total_draws)


def main() -> None:
    print(f"{'rows':>9}  {'job':<22}{'paribus, s':>11}  {'peer':<13}{'peer, s':>13}{'ratio':>14}")
    for row_count in [int(argument) for argument in sys.argv[1:]] or SIZES:
        data = make_data(row_count)
        for compare in (compare_with_r, compare_with_pyfixest, compare_with_numpy):
            for job, seconds, name, peer in compare(data):
                comparison = f"{'~' * peer[1] + format(peer[0], '.4f'):>13}{peer[0] / seconds:>13,.1f}x" if peer else ""
                print(
                    f"{row_count:>9,}  {job:<22}{seconds:>11.4f}  {name if peer else '':<13}{comparison}".rstrip(),
                    flush=True,
                )


if __name__ == "__main__":
    main()
