"""Data and one model of each kind, for the tests of saved models."""

import datetime

import numpy as np
import polars as pl

import paribus as pb


def build_data(row_count=240, seed=0):
    rng, index = np.random.default_rng(seed), np.arange(row_count)
    x, z, w, noise = rng.normal(size=(4, row_count))
    unit, period = index % 12, index // 12
    mean = 0.5 * x - 0.3 * z + 0.1 * unit
    return pl.DataFrame(
        {
            "y": mean + noise,
            "x": x,
            "z": z,
            "w": w + x,
            "g": rng.choice(["north", 'so"uth', "wést"], row_count),
            "size": pl.Series(rng.choice(["S", "M", "L"], row_count), dtype=pl.Enum(["S", "M", "L"])),
            "unit": unit,
            "period": period,
            "season": period % 4,
            "flag": rng.random(row_count) < 0.5,
            "dose": pl.Series(rng.choice([0.1, 0.2, 0.7], row_count), dtype=pl.Float32),
            "day": [datetime.date(2020, 1, 1) + datetime.timedelta(7 * int(value)) for value in period],
            "weight": rng.uniform(0.5, 2, row_count),
            "repeats": rng.integers(1, 4, row_count),
            "cost": np.exp(mean + 0.5 * noise),
            "count": rng.poisson(np.exp(mean + 0.7 * noise)),
            "choice": np.where(mean + noise > 0.5, "yes", "no"),
        }
    )


def add_typed_levels(data):
    """Add a column of two levels for each type whose levels are stored as labels."""
    moment, second = datetime.datetime(2021, 11, 7, 5, 30), datetime.timedelta(seconds=1)
    levels = {
        "moment": pl.Series([moment + second / 4, moment.replace(hour=0, minute=0)]),
        # These share a clock time, at the end of daylight saving time.
        "zoned": pl.Series([moment, moment + 3600 * second]).dt.convert_time_zone("America/New_York"),
        "clock": pl.Series([moment.time(), (moment + second / 1000).time()]),
        "span": pl.Series([93_600 * second, -second / 2]),
    }
    index = np.arange(len(data)) % 240
    return data.with_columns(**{name: values[index >> bit & 1] for bit, (name, values) in enumerate(levels.items())})


# Each has a file in version_1, which must stay as it is.
MODEL_KINDS = {
    "least_squares": lambda data: pb.regress("log(cost) ~ poly(x, 2) + scale(z) + g", data),
    "splines": lambda data: pb.regress("y ~ ns(x, 3) + bs(z, 4) + cut(w, [-9, 0, 9])", data, vcov="hc1"),
    "lags": lambda data: pb.regress(
        "y ~ lag(x, time=day, unit=unit) + offset(z)", data, vcov=pb.NeweyWest(time="period", unit="unit", lags=1)
    ),
    "levels": lambda data: pb.regress(
        "y ~ factor(moment) + factor(zoned) + factor(dose) | clock:span + day", add_typed_levels(data)
    ),
    "effects": lambda data: pb.regress("y ~ x + I(2*unit) | unit[z] + season:flag", data),
    "robust_effects": lambda data: pb.regress("y ~ x | unit + season", data, weights="weight"),
    "clustered": lambda data: pb.regress("y ~ x + I(unit == 0) + I(unit < 4)", data, cluster="unit"),
    "cr2": lambda data: pb.regress("y ~ x + z", data, cluster="unit", vcov="cr2"),
    "multiway": lambda data: pb.regress("y ~ x + z", data, cluster=["unit", "season"]),
    "two_stage": lambda data: pb.regress("y ~ z | x ~ w", data),
    "between": lambda data: pb.between("y ~ x", data, group="unit"),
    "random_effects": lambda data: pb.random_effects("y ~ x", data, group="unit"),
    "poisson": lambda data: pb.glm("count ~ x | unit", data, "poisson"),
    "logit": lambda data: pb.glm("choice ~ x + g", data, "logit"),
    "probit": lambda data: pb.glm("choice ~ x + g", data, "probit"),
    "negative_binomial": lambda data: pb.glm("count ~ x + g", data, "negative_binomial"),
    "gamma": lambda data: pb.glm("cost ~ x + g", data, "gamma"),
    "lasso": lambda data: pb.lasso("y ~ x + z + w", data, seed=1),
    "ridge": lambda data: pb.ridge("y ~ x + z | unit", data, penalty=0.3),
    "selection": lambda data: pb.select("y ~ x + z + w + g", data),
}
