"""Time the file reader against `polars.read_csv`, and measure the memory that streaming holds.

Run: python benchmarks/reading.py [ROWS]
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from measure import measure_seconds

from paribus.data.readers.reader import read, scan

COLUMNS = ["y", "x0", "x1", "pay", "region"]

FIRST_READ = {
    "Polars": "import sys, polars; polars.read_csv(sys.argv[1])",
    "paribus": "import sys; from paribus.data.readers.reader import read; read(sys.argv[1])",
}
# VmHWM, unlike ru_maxrss, leaves out what the parent held when it started this process.
STREAM = """
import re, sys
from paribus.data.readers.reader import scan
from paribus.data.readers.metadata import iter_frames
pieces, _ = scan(sys.argv[1]).split_pieces(sys.argv[2:], spill=True)
rows = sum(len(frame) for piece in pieces for frame in iter_frames(piece))
print(rows, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def make_survey(row_count: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "id": np.arange(row_count),
            **{name: rng.normal(size=row_count).round(6) for name in ["y", *(f"x{i}" for i in range(7))]},
            "pay": rng.integers(500, 90_000, row_count),
            "region": pl.Series(["Côte Ouest", "Nord", "Süd"]).gather(rng.integers(3, size=row_count)),
        }
    )


def make_formats(frame: pl.DataFrame) -> dict[str, tuple[bytes, dict[str, Any]]]:
    """Each way of saving the frame, and the options that Polars needs to read it."""
    with_nulls = frame.with_columns(pl.when(pl.col("id") % 50 != 7).then(pl.col("x0", "x1")).name.keep())
    german = "Bericht 2024\n\n" + frame.write_csv(separator=";", decimal_comma=True)
    return {
        "clean": (frame.write_csv().encode(), {}),
        "clean, with missing values": (with_nulls.write_csv().encode(), {}),
        "title and footnote": (
            f"Pay by region\n\n{frame.write_csv()}Source: a survey\n".encode(),
            {"skip_lines": 2, "n_rows": len(frame), "ignore_errors": True},
        ),
        "R: quotes and NA": (
            with_nulls.write_csv(quote_style="non_numeric", null_value="NA").encode(),
            {"null_values": "NA"},
        ),
        "semicolons, 0,5, points in text": (
            frame.write_csv(separator=";", decimal_comma=True).replace("Nord", "St. Paul").encode(),
            {"separator": ";", "decimal_comma": True},
        ),
        "title, semicolons, 0,5, cp1252": (
            german.encode("cp1252"),
            {"separator": ";", "decimal_comma": True, "skip_lines": 2, "encoding": "cp1252"},
        ),
        "UTF-16, tabs": (frame.write_csv(separator="\t").encode("utf-16"), {"separator": "\t", "encoding": "utf-16"}),
    }


def print_comparison(name: str, polars_seconds: float, seconds: float) -> None:
    print(f"{name:<36}{polars_seconds:>9.3f} s{seconds:>9.3f} s{seconds / polars_seconds:>8.2f}")


def run_python(code: str, *arguments: object) -> str:
    return subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], text=True)


def main(row_count: int, path: Path) -> None:
    frame = make_survey(row_count)
    print(
        f"{f'{row_count:,} rows, {len(COLUMNS)} of {frame.width} columns':<36}{'Polars':>11}{'paribus':>11}{'ratio':>8}"
    )
    for name, (content, options) in make_formats(frame).items():
        path.write_bytes(content)
        read_polars = partial(pl.read_csv, path, columns=COLUMNS, **options)
        assert scan(path).load(COLUMNS)[0].equals(read_polars()), name
        print_comparison(name, *measure_seconds(read_polars, lambda: scan(path).load(COLUMNS)))

    frame.write_csv(path)
    float_columns = COLUMNS[:3]
    read_polars = partial(pl.read_csv, path, columns=float_columns)
    print_comparison(
        "clean, 3 columns of floats", *measure_seconds(read_polars, lambda: scan(path).load(float_columns))
    )

    frame.head(1000).write_csv(path)
    print_comparison(
        "1,000 rows", *measure_seconds(partial(pl.read_csv, path, columns=COLUMNS), lambda: scan(path).load(COLUMNS))
    )
    print_comparison(
        "1,000 rows, in a new process",
        *measure_seconds(*(partial(run_python, code, path) for code in FIRST_READ.values())),
    )

    pl.DataFrame(np.random.default_rng(0).normal(size=(200, 5000))).write_csv(path, float_precision=6)
    print_comparison("200 rows, 5,000 columns", *measure_seconds(partial(pl.read_csv, path), partial(read, path)))

    for copies in (2, 8) if sys.platform == "linux" else ():
        pl.concat([frame] * copies).write_csv(path)
        streamed_count, peak = map(int, run_python(STREAM, path, *COLUMNS).split())
        print(f"Streaming {streamed_count:,} rows ({path.stat().st_size / 1e6:,.0f} MB) peaks at {peak / 1e3:,.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, Path(directory, "survey.csv"))
