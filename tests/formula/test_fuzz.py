"""Any input gives a result or a ParibusError. PARIBUS_FUZZ_SECONDS=200 runs each parser for longer."""

import contextlib
import itertools
import os
import random
import time

import numpy as np
import polars as pl
import pytest
from reference import make_panel

import paribus as pb

ROW = pl.int_range(pl.len())
DATA = make_panel(units=8, periods=5).with_columns(
    gap=pl.when(ROW % 5 == 0).then(np.nan).when(ROW % 5 > 1).then("z"),
    flag=pl.when(ROW % 9 > 0).then(pl.col("z") > 0),
    date=(pl.col("t") * 40 + 18_262).cast(pl.Date),
    stamp=pl.datetime(2020, 1, pl.col("t") + 1, 12, time_zone="Asia/Tokyo"),
    size=pl.col("g").cast(pl.Enum(["west", "east", "north"])),
    kind=pl.col("c").cast(pl.String).cast(pl.Categorical),
    byte=pl.col("id").cast(pl.UInt8),
    empty=None,
)
NAMES = [*DATA.columns, "x", "z", "X", "`w`"]
LITERALS = ["0", "1", "2", "-1", "0.5", "1e308", "1e-320", "9" * 19, "True", "'east'", "''", "'2020-02-10'", "."]
TEMPLATES = [
    *(f"@ {sign} @" for sign in "+ + + - * / : ^ % // == != < >= & |".split()),  # noqa: SIM905
    *(f"{name}(@)" for name in "I I log exp sqrt abs center scale mean sd factor ordered lower missing".split()),  # noqa: SIM905
    *("(@)", "-@", "!@", "@[@]", "@ in (#, #)", "@ not in (#, #, #, #, #, #, #, #, #)", "@ > #", "@ == #"),
    *("ifelse(@, @, @)", "poly(@, 2)", "factor(@, ref=#)", "ordered(@, levels=[#, #], coding='poly')"),
    *(
        "period(@, 'month')",
        "lag(@, unit=id, time=t)",
        "diff(x, #, unit=@, time=@)",
        "lead(@, time=@, unit=id, step=#)",
    ),
]
TERMS = ["x", "z", "g", "g[west]", "`g[north]`", "x:z", "(Intercept)", "log(w)", "`I(2 * x)`", "g[east]"]
MUTATIONS = [*"()[]`'\"\\,=~|^:.$#{}\n\0é٣²", "**", " in ", "not ", "1e", "\ud800"]


def generate_expression(rng, names, depth):
    if depth == 0 or rng.random() < 0.25:
        return rng.choice(names if rng.random() < 0.9 else LITERALS)
    return fill_template(rng, rng.choice(TEMPLATES), names, depth - 1)


def fill_template(rng, template, names, depth):
    """Each @ becomes an expression, and each # a literal."""
    return "".join(
        generate_expression(rng, names, depth) if c == "@" else rng.choice(LITERALS) if c == "#" else c
        for c in template
    )


def generate_texts(templates, names):
    seconds = float(os.environ.get("PARIBUS_FUZZ_SECONDS", 0))
    deadline = time.monotonic() + seconds
    for seed in itertools.takewhile(lambda seed: seed < 700 or time.monotonic() < deadline, itertools.count()):
        rng = random.Random(seed)
        text = fill_template(rng, rng.choice(templates), names, rng.randint(1, 3))
        while rng.random() < 0.15:
            index = rng.randrange(len(text) + 1)
            text = text[:index] + rng.choice(MUTATIONS) + text[index + rng.randint(0, 2) :]
        yield text


def assert_only_paribus_errors(call, templates, names):
    accepted_count, crashes = 0, {}
    for text in generate_texts(templates, names):
        try:
            with contextlib.suppress(pb.ParibusError):
                str(call(text))
                accepted_count += 1
        except (Exception, pl.exceptions.PanicException) as error:
            crashes.setdefault(repr(error)[:80], text)
    assert not crashes
    assert accepted_count > 30


pytestmark = pytest.mark.filterwarnings("error")


def test_formulas():
    templates = ["y ~ @", "y ~ @", "y ~ I(@)", "@ ~ x", "y ~ x | @", "y ~ @ | id + @", "y ~ 1 | x ~ @"]
    assert_only_paribus_errors(lambda text: pb.regress(text, DATA), templates, NAMES)


def test_conditions():
    templates = ["@", "@ > @", "@ != #", "!(@ == @)", "@ in (#, #)"]
    assert_only_paribus_errors(lambda text: pb.regress("y ~ x", DATA, where=text), templates, NAMES)


@pytest.mark.parametrize(
    "method, templates", [("test", ["@", "@ = #", "@ = @", "@ = @ = 0"]), ("estimate", ["@", "@ / @"])]
)
def test_hypotheses(method, templates):
    fit = pb.regress("y ~ x * z + g + log(w) + I(2 * x)", DATA, cluster="id")
    assert_only_paribus_errors(getattr(fit, method), templates, TERMS)


def test_a_byte_that_is_not_text_is_refused():
    with pytest.raises(pb.FormulaError, match="not text"):
        pb.regress("y ~ x", DATA, where="g == 'e\udce9st'")
