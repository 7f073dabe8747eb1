"""Time a fit with its standard errors and p-values against fereg, pyfixest and R's fixest, from a frame in memory.

Run: python benchmarks/race.py [WORKLOAD ...]

Each package runs in its own process, and warms up on other data. PEER_PYTHON names a Python with fereg and pyfixest.
R is included if RSCRIPT names an Rscript with fixest and nanoparquet. The ratio is the fastest peer's time over the
slower of paribus on Polars and on pandas. A peer whose slope differs is marked ?, and left out of the ratio.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

import pandas as pd
import polars as pl
from measure import measure_fit, run_in_new_process
from peers import get_versions, measure_peer, run_peer
from workloads import CORE, GLMS, RESEARCH, WORKLOADS, Workload

import paribus as pb

R_SCRIPT = """
library(fixest); setFixest_notes(FALSE); setFixest_nthreads({threads})
d <- as.data.frame(nanoparquet::read_parquet('{path}'))
time_call <- function(f) {{
  min(sapply(1:{repeats}, function(i) {{ t <- Sys.time(); f(); as.double(Sys.time() - t, 'secs') }}))
}}
seconds <- time_call(function() coef_table <<- coeftable({function}({formula}, d, {options})))
if ({try_lm}) seconds <- min(seconds, time_call(function() summary(lm({formula}, d))))
cat(format(c(seconds, coef_table['x0', 1]), digits = 15))
"""
# pyfixest's default solver takes minutes on these workloads.
SLOW_IN_PYFIXEST = "ring", "labour", "shuffled"


def fit_workload(name: str, frame: object) -> float:
    """Compute the standard errors and p-values, and return the first slope."""
    # The peers make no bias correction.
    fit_model = partial(pb.glm, bias_correction=None) if WORKLOADS[name].family else pb.regress
    fit = fit_model(WORKLOADS[name].formula, frame, **WORKLOADS[name].options[0])
    return (fit.coef["x0"], fit.se["x0"], fit.p["x0"])[0]


def measure_paribus(library: str, name: str, path: str, warmup_path: str) -> tuple[float, float, float]:
    read = pl.read_parquet if library == "polars" else pd.read_parquet
    fit_workload(name, read(warmup_path))
    return measure_fit(partial(fit_workload, name, read(path)), rounds=5)


def measure_fixest(workload: Workload, path: str) -> tuple[float, float, None]:
    script = R_SCRIPT.format(
        threads=os.process_cpu_count(),
        path=path,
        repeats=300 if workload.row_count < 10_000 else 2,
        function="feglm" if workload.family else "feols",
        formula=workload.formula,
        options=workload.options[2],
        try_lm=str(workload.covariance == "iid" and not workload.formula_suffix).upper(),
    )
    seconds, slope = subprocess.check_output([os.environ["RSCRIPT"], "-"], input=script, text=True).split()
    return float(seconds), float(slope), None


def run_workload(name: str) -> None:
    workload, results = WORKLOADS[name], {}
    with tempfile.TemporaryDirectory() as directory:
        path, warmup_path = f"{directory}/data.parquet", f"{directory}/warmup.parquet"
        workload.make_frame(min(workload.row_count, 300_000) // 2, seed=1).write_parquet(warmup_path)
        workload.make_frame().write_parquet(path)
        for library in "polars", "pandas":
            results[library] = run_in_new_process(measure_paribus, library, name, path, warmup_path)
        arguments = workload.formula, workload.options[1], path, warmup_path
        results["fereg"] = run_peer(measure_peer, "fereg", *arguments, 5)
        results["pyfixest"] = None if name in SLOW_IN_PYFIXEST else run_peer(measure_peer, "pyfixest", *arguments, 1)
        results["fixest"] = measure_fixest(workload, path) if "RSCRIPT" in os.environ else None
    seconds, slopes, megabytes = zip(results["polars"], results["pandas"])
    agreeing = {package for package, result in results.items() if result and abs(result[1] / slopes[0] - 1) < 1e-4}
    peer_seconds = [results[package][0] for package in agreeing - {"polars", "pandas"}]
    assert peer_seconds and "pandas" in agreeing, results
    times = (f"{result[0]:.3g}{'?' * (key not in agreeing)}" if result else "-" for key, result in results.items())
    memory = f"{max(megabytes):.0f}", f"{results['fereg'][2]:.0f}" if results["fereg"] else "-"
    print("", name, *times, f"{min(peer_seconds) / max(seconds):.1f}", *memory, "", sep=" | ", flush=True)


if __name__ == "__main__":
    print(*get_versions("paribus", "numpy", "numba", "polars"), *run_peer(get_versions, "fereg", "pyfixest"), sep=", ")
    print(" | workload | Polars s | pandas s | fereg s | pyfixest s | fixest s | ratio | paribus MB | fereg MB |")
    for name in sys.argv[1:] or [*CORE, *RESEARCH, *GLMS]:
        run_workload(name)
