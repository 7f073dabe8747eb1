"""Time whole processes, from a CSV file to the printed table, and the first fit after an install.

Run: python benchmarks/process.py [ROWS ...]
PEER_PYTHON names a Python with fereg and pyfixest.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

from measure import measure_seconds
from peers import get_peer_python
from workloads import CORE

SCRIPT = """
import pandas as pd, {peer}
columns = list({{word for word in "{formula} id".split() if word.isalnum()}})
{peer}.feols("{formula}", pd.read_csv("{path}", usecols=columns), vcov={{"CRV1": "id"}}).summary()
"""
README_COMMAND = "regress", "Murder ~ Assault + UrbanPop + Rape", "--example", "usarrests"
FORMULAS = "y ~ x0 + x1 + x2", "y ~ x0 + x1 + x2 | id + year", "y ~ x0 + x1 + x2 + x3 + x4 | id + year"


def run_python(*arguments: str, **environment: str) -> None:
    subprocess.run(arguments, check=True, capture_output=True, env=os.environ | environment)


def main(sizes: list[int], directory: str) -> None:
    path = f"{directory}/data.csv"
    print("| model | rows | paribus s | pandas and fereg s | pandas and pyfixest s |")
    for row_count in sizes:
        CORE["two-way"].make_frame(row_count).write_csv(path, float_precision=6)
        for formula in FORMULAS:
            paribus_command = sys.executable, "-m", "paribus", "regress", formula, path, "--cluster", "id"
            scripts = (SCRIPT.format(peer=peer, formula=formula, path=path) for peer in ("fereg", "pyfixest"))
            peers = [(get_peer_python(), "-c", script) for script in scripts]
            times = measure_seconds(
                *(partial(run_python, *arguments) for arguments in (paribus_command, *peers)),
                rounds=2 if row_count > 1e6 else 4,
            )
            print(
                "",
                formula.replace("|", "\\|"),
                f"{row_count:,}",
                *(f"{t:.2f}" for t in times),
                "",
                sep=" | ",
                flush=True,
            )
    for name, arguments in (
        ("The README's example", (sys.executable, "-m", "paribus", *README_COMMAND)),
        ("The last model", paribus_command),
    ):
        [seconds] = measure_seconds(
            partial(run_python, *arguments, NUMBA_CACHE_DIR=f"{directory}/kernels"), duration=1e-3, rounds=1
        )
        print(f"{name}, with no kernel compiled yet: {seconds:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(list(map(int, sys.argv[1:])) or [1_000, 100_000, 10_000_000], directory)
