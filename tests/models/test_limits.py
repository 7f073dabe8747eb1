"""Input past a limit is refused before it costs memory or time."""

import json
import subprocess
import sys

import pytest

# Each runs with a cap on memory and on processor time, so a refusal that comes late kills the process.
CAPPED = """
import json, resource, sys
import numpy as np, paribus as pb

rng, n = np.random.default_rng(0), 200_000
data = {"y": rng.normal(size=n), "x": rng.normal(size=n), "id": np.arange(n) // 2, "huge": np.full(n, 1e300)}
data |= {"a": rng.integers(200, size=n), "b": rng.integers(200, size=n), "name": [f"person {i}" for i in data["id"]]}
pb.regress("y ~ x | b", data)
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 20,) * 2)
for formula in json.load(sys.stdin):
    try:
        message = f"fitted {pb.regress(formula, data).n} rows"
    except pb.ParibusError as error:
        message = str(error)
    print(json.dumps(message), flush=True)
"""
REFUSALS = {
    "length": ("y ~ x" + " + x" * 30_000, "100,000"),
    "brackets": ("y ~ " + "(" * 2_000 + "x" + ")" * 2_000, "nested"),
    "signs": ("y ~ I(" + "-" * 2_000 + "x)", "nested"),
    "products": ("y ~ " + " * ".join(f"I(x + {i})" for i in range(40)), "5,000 terms"),
    "powers": ("y ~ (" + " + ".join(f"I(x + {i})" for i in range(200)) + ")^9", "5,000 terms"),
    "degree": ("y ~ poly(x, 1000000)", "1 to 25"),
    "numeric id": ("y ~ x + factor(id)", "y ~ x | id"),
    "text id": ("y ~ x + name", "y ~ x | name"),
    "columns": ("y ~ factor(a) * factor(b)", "y ~ x | a:b"),
    "magnitude": ("y ~ huge", "1e+60"),
    "stateful": ("y ~ " + "scale(" * 12 + "x" + ")" * 12, "depend on the sample"),
}


@pytest.fixture(scope="module")
def messages():
    formulas = json.dumps([formula for formula, _ in REFUSALS.values()])
    done = subprocess.run([sys.executable, "-c", CAPPED], input=formulas, capture_output=True, text=True)
    return dict(zip(REFUSALS, map(json.loads, done.stdout.splitlines()))), done


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's caps on resources")
@pytest.mark.parametrize("limit", REFUSALS)
def test_refused_under_a_cap(limit, messages):
    errors, done = messages
    assert limit in errors, (done.returncode, done.stderr[-2000:])
    assert REFUSALS[limit][1] in errors[limit] and len(errors[limit]) < 1_000
