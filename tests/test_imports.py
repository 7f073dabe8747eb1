"""Nobody waits for a library that their work does not need."""

import subprocess
import sys

import pytest

import paribus as pb

HEAVY = {
    *("plotly", "jinja2", "docx", "xlsxwriter", "rich", "fastexcel", "pyreadstat"),
    *("pandas", "dask", "numba", "scipy.stats"),
}


def loaded_by(code):
    script = f"import sys, paribus as pb\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    )


def test_importing_loads_nothing():
    assert not loaded_by("") & {*HEAVY, "numpy", "polars", "scipy"}


@pytest.mark.parametrize(
    "code",
    [
        "print(pb.regress('log(wage) ~ educ + region', pb.example('wages'), vcov='hc1'))",
        "print(pb.regress('inv ~ value | firm + year', pb.example('grunfeld'), cluster='firm').tidy())",
        "from paribus.cli import main\n"
        "sys.argv = ['paribus', 'regress', 'Murder ~ Assault', '--example', 'usarrests']\n"
        "assert not main()",
    ],
    ids=["least squares", "absorbed effects", "command line"],
)
def test_a_plain_fit_loads_nothing_heavy(code):
    assert not loaded_by(code) & HEAVY


@pytest.mark.parametrize("name", pb.__all__)
def test_every_public_name_loads_and_is_documented(name):
    assert getattr(pb, name).__doc__
