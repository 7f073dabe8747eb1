"""Time many shapes of data against fereg, and every public call and interface beside the fit, at several sizes.

Run: python benchmarks/sweep.py [shapes|interfaces|calls|limits] [ROWS ...]
For shapes and interfaces, PEER_PYTHON names a Python with fereg.
"""

import contextlib
import io
import sys
import tempfile
from functools import partial

import numpy as np
import polars as pl
from measure import measure_seconds
from peers import run_peer, time_fereg
from race import fit_workload
from workloads import CORE, SHAPES, WORKLOADS

import paribus as pb
from paribus.cli import main
from paribus.runtime.threads import map_parallel, numerical_context

SIZES = (100, 10_000, 50_000, 1_000_000, 10_000_000)
MODEL, WITHIN = "y ~ x0 + x1 + x2", "y ~ x0 + x1 + x2 | id + year"


def time_shapes(row_count: int, directory: str) -> dict[str, float]:
    """fereg's time over the slower of paribus on Polars and on pandas."""
    ratios = {}
    for name, workload in SHAPES.items():
        frame = workload.make_frame(row_count)
        frame.write_parquet(path := f"{directory}/data.parquet")
        with contextlib.suppress(pb.ParibusError):  # A small sample does not identify every model.
            seconds = measure_seconds(*(partial(fit_workload, name, data) for data in (frame, frame.to_pandas())))
            ratios[name] = run_peer(time_fereg, workload.formula, workload.options[1], path) / max(seconds)
    return ratios


def time_interfaces(row_count: int, directory: str) -> dict[str, float]:
    """The time of pandas and fereg over that of paribus, with the reading of any file included."""
    frame = CORE["two-way"].make_frame(row_count)
    frame.write_csv(csv := f"{directory}/data.csv")
    frame.write_parquet(parquet := f"{directory}/data.parquet")
    columns = ["y", "x0", "x1", "x2", "id", "year"]
    time_peer = partial(run_peer, time_fereg, WITHIN, {"vcov": {"CRV1": "id"}})
    from_memory, from_parquet, from_csv = time_peer(parquet), time_peer(parquet, columns), time_peer(csv, columns)

    def time_fit(data):
        return measure_seconds(lambda: pb.regress(WITHIN, data, cluster="id").p)[0]

    def run_command():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            assert not main(["regress", WITHIN, csv, "--cluster", "id"])

    arrays = {name: frame[name].to_numpy() for name in columns}
    containers = {"Polars": frame, "pandas": frame.to_pandas(), "Arrow": frame.to_arrow(), "dict": arrays}
    return {name: from_memory / time_fit(data) for name, data in containers.items()} | {
        "Parquet": from_parquet / time_fit(parquet),
        "LazyFrame": from_parquet / time_fit(pl.scan_parquet(parquet)),
        "CSV": from_csv / time_fit(csv),
        "command": from_csv / measure_seconds(run_command)[0],
    }


def time_calls(row_count: int, directory: str) -> dict[str, float]:
    """Milliseconds, with three slopes and clustered standard errors, and 99 draws."""
    frame = CORE["two-way"].make_frame(row_count)
    refit = partial(pb.regress, MODEL, frame, cluster="id")
    model, plain, small = refit(), pb.regress(MODEL, frame), pb.regress("y ~ x0", frame, cluster="id")
    within, random = pb.regress(f"{MODEL} | id", frame), partial(pb.random_effects, MODEL, frame, group="id")
    runs = {
        "regress": refit,
        "between": partial(pb.between, MODEL, frame, group="id"),
        "random_effects": random,
        "hausman": partial(pb.hausman, within, random()),
        "summary": lambda: str(model),
        "augment": model.augment,
        "fixed_effects": within.fixed_effects,
        "with_vcov": partial(model.with_vcov, "cr3"),
        "test": partial(model.test, "x0 = x1"),
        "estimate": partial(model.estimate, "x0 / x1"),
        "anova": partial(pb.anova, small, model),
        "predict": partial(model.predict, frame, "prediction"),
        "bootstrap": partial(model.bootstrap, 99, seed=0),
        "jackknife": model.jackknife,
        "permutation_test": partial(plain.permutation_test, draws=99, seed=0),
        "wild_bootstrap": partial(model.wild_bootstrap, "x0 = 0", draws=99, seed=0),
        "explain": model.explain,
        "slopes": model.slopes,
        "controls": partial(pb.controls, "y ~ x0", ["x1", "x2"], frame),
        "sensitivity": partial(plain.sensitivity, "x0", benchmark="x1"),
        "diagnostics": model.diagnostics,
        "table": lambda: pb.table([small, model]).to_latex(),
        "plot.lines": partial(pb.plot.lines, model, x="x0"),
        "plot.bubble": partial(pb.plot.bubble, frame, x="x0", y="y"),
        "report": partial(model.report, f"{directory}/report.html"),
    }
    return {name: 1000 * measure_seconds(run, duration=0.2, rounds=2)[0] for name, run in runs.items()}


def time_limits(row_count: int, directory: str) -> dict[str, float]:
    """A fit's time over the machine's limit: one read of its columns, or BLAS's syrk on them if that is longer."""
    ratios = {}
    for name in "tall", "wide", "two-way":
        frame = WORKLOADS[name].make_frame()
        columns = [column.to_numpy().view(float) for column in frame]
        block = frame.select(pl.col(pl.Float64)).to_numpy()
        chunks = np.array_split(block, 16)
        with numerical_context():
            read = partial(map_parallel, np.max, columns)
            seconds, *bounds = measure_seconds(
                partial(fit_workload, name, frame), read, partial(map_parallel, lambda z: z.T @ z, chunks)
            )
        ratios[name] = seconds / max(bounds if name == "wide" else bounds[:1])
    return ratios


if __name__ == "__main__":
    requested_sizes = [int(word) for word in sys.argv[1:] if word.isdigit()] or SIZES
    benchmarks = {"shapes": time_shapes, "interfaces": time_interfaces, "calls": time_calls, "limits": time_limits}
    for benchmark in [benchmarks[word] for word in sys.argv[1:] if word in benchmarks] or benchmarks.values():
        sizes = [0] if benchmark is time_limits else requested_sizes
        with tempfile.TemporaryDirectory() as directory:
            results = [benchmark(row_count, directory) for row_count in sizes]
        print(f"\n{benchmark.__doc__}\n{'':18}", *(f"{row_count or '':>12}" for row_count in sizes))
        for name in results[-1]:
            print(f"{name:18}", *(f"{result.get(name, np.nan):12,.1f}" for result in results), flush=True)
