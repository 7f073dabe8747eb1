"""Mutate saved models, and use whatever loads. Any exception but a ParibusError is a failure.

python tests/model_fuzzing.py SECONDS [SEED]
"""

import copy
import json
import pickle
import random
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

from saved_cases import add_typed_levels, build_data

import paribus as pb

TEXTS = [path.read_text("utf-8") for path in sorted((Path(__file__).parent / "storage" / "version_1").glob("*.json"))]
NEW_DATA = add_typed_levels(build_data(36, seed=1))
NUMBERS = [0, 1, -1, 2, 3, 12, 240, 5001, 2**31, 2**53, 2**63, 2**70, 0.5, -0.0, 5e-324, 1e-200, 1e15, 1e200, -1.7e308]
STRINGS = ["", " ", "NaN", "Infinity", "-Infinity", "\x1b[2J", "{0}", "<b>", "a" * 300, "(Intercept)", "text", "month"]
STRINGS += ["1", "'a'", "g", "day", "size", "flag", "log(g)", "x / 0", "mean(x)", "factor(x)", "i(g, x)", ".", "x ~ y"]
STRINGS += ["lag(x, time=g)", "lag(g, time=day, unit=unit)", "period(x, 'year')", "lower(x)", "cut(x, [0, 1])", "x > g"]
OTHERS = [None, True, False, [], {}, [[]], [0], [[0.0]], [None], ["a"], {"a": 1}]


def iter_locations(value):
    """Yield each container and key. A long list contributes its ends alone, so that the numbers do not dominate."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys if isinstance(value, dict) or len(keys) < 5 else (0, len(keys) - 1):
        yield value, key
        yield from iter_locations(value[key])


DONORS = [location for text in TEXTS for location in iter_locations(json.loads(text))]


def scale_numbers(value, factor):
    if isinstance(value, list):
        return [scale_numbers(item, factor) for item in value]
    return value * factor if isinstance(value, float) else value


def mutate_document(document, rng):
    parent, key = rng.choice(list(iter_locations(document)))
    value, choice = parent[key], rng.random()
    if choice < 0.12:
        del parent[key]
    elif choice < 0.2:
        parent[key] = copy.deepcopy(rng.choice(OTHERS + NUMBERS + STRINGS))
    elif choice < 0.4 and isinstance(parent, dict):  # Take a field from a similar object in any file.
        donor = rng.choice([item for item, name in DONORS if name == key] or [parent])
        name = rng.choice([key, *donor])
        parent[name] = copy.deepcopy(donor[name])
    elif isinstance(value, bool):
        parent[key] = not value
    elif isinstance(value, int | float):
        parent[key] = rng.choice([*NUMBERS, -value, value + 1, "NaN", "Infinity"])
    elif isinstance(value, str):
        donor, name = rng.choice(DONORS)
        cut = rng.randrange(len(value) + 1)
        parent[key] = rng.choice(
            [copy.deepcopy(donor[name]), rng.choice(STRINGS), rng.choice(STRINGS), value[:cut] + value[cut + 1 :]]
        )
    elif isinstance(value, list):
        scaled = scale_numbers(value, rng.choice([0, -1, 1e-200, 1e200]))
        parent[key] = copy.deepcopy(rng.choice([[], value[::-1], value[1:], value + value[:1], scaled, scaled]))


def build_mutant(rng):
    document = json.loads(rng.choice(TEXTS))
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        mutate_document(document, rng)
    content = json.dumps(document).encode()
    if rng.random() < 0.05:
        index = rng.randrange(len(content))
        return content[:index] + rng.choice([b"", rng.randbytes(1) + content[index + 1 :], b"[" * 100_000])
    return content


OPERATIONS = [
    str,
    lambda model: model._repr_html_(),
    lambda model: (model.tidy(), model.glance(), dict(model.coef)),
    lambda model: model.vcov,
    *(
        lambda model, style=style: hasattr(model, "se") and str(model.summary(style))
        for style in ("stata", "r", "excel")
    ),
    lambda model: model.predict(NEW_DATA),
    lambda model: model.predict(NEW_DATA, "confidence", unknown="null", extrapolation=True),
    lambda model: model.predict(NEW_DATA, "prediction", scale="original", unknown="null"),
    lambda model: str(model.score(NEW_DATA)),
    lambda model: str(model.score(NEW_DATA, scale="original")),
    lambda model: str(model.test("x")),
    lambda model: str(model.test(*model.terms[:2])),
    lambda model: str(model.estimate("exp(x)")),
    lambda model: str(pb.table(model, model)),
    lambda model: pickle.loads(pickle.dumps(model)),
]


def load_and_use(content, path):
    """Return whether `content` loads."""
    path.write_bytes(content)
    try:
        model = pb.load(path)
    except pb.DataError:
        return False
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Extreme numbers overflow.
        for operation in OPERATIONS:
            with suppress(pb.ParibusError):
                operation(model)
    return True


def main(seconds, first_seed=0):
    outcomes, end = Counter(), time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as directory:
        for seed in count(first_seed):
            if time.monotonic() > end:
                break
            content = build_mutant(random.Random(seed))
            try:
                outcomes["loaded" if load_and_use(content, Path(directory, "model.json")) else "refused"] += 1
            except Exception as error:
                frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "paribus" in frame.filename]
                location = " < ".join(f"{frame.name}:{frame.lineno}" for frame in frames[:-3:-1])
                key = f"{type(error).__name__} in {location}"
                if not outcomes[key]:
                    print(f"Seed {seed}: {key}: {str(error)[:120]}", flush=True)
                outcomes[key] += 1
    print(f"{outcomes.total():,} files: {dict(outcomes)}")
    return bool(outcomes.keys() - {"loaded", "refused"})


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
