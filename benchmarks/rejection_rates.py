"""How often each 5% test rejects a true null hypothesis.

    python benchmarks/rejection_rates.py [--samples 400] [--draws 99] [--seed 0] [--designs NAME ...] [--tests NAME ...]

A dash marks a test that the fit does not report.
"""

import argparse
from functools import cached_property

import numpy as np

import paribus as pb

# Name: unit count, period count, absorbed effects, fit options, whether data are correlated within a unit.
DESIGNS = {
    "iid": (100, 1, "", {}, False),
    "hc1": (100, 1, "", {"vcov": "hc1"}, False),
    "2 periods": (100, 2, "unit", {}, False),
    "2 periods, hc1": (100, 2, "unit", {"vcov": "hc1"}, False),
    "crossed": (100, 3, "unit + firm", {"vcov": "hc1"}, False),
    "40 clusters": (40, 8, "", {"cluster": "unit"}, True),
    "40 clusters, effects": (40, 8, "unit + period", {"cluster": "unit"}, True),
    "12 clusters": (12, 20, "", {"cluster": "unit"}, True),
    "Newey-West": (10, 30, "unit", {"vcov": pb.NeweyWest(time="period", unit="unit", lags=3)}, False),
}


class Replication:
    """One sample in which every null hypothesis holds, and its fits."""

    def __init__(self, rng, design, draws):
        unit_count, period_count, self.effects, self.options, correlated = design
        unit, period = np.divmod(np.arange(unit_count * period_count), period_count)
        columns = rng.normal(size=(7, len(unit)))
        if correlated:  # A unit-level intercept and trend, so that correlation remains after absorbing the unit.
            intercepts, trends = rng.normal(size=(2, 7, unit_count))[:, :, unit]
            columns += intercepts + trends * (2 * period / (period_count - 1) - 1)
        x, w, v, z1, z2, error, first_error = columns
        self.data = {"unit": unit, "period": period, "firm": rng.integers(50, size=len(unit))}
        self.data |= {"x": x, "w": w, "v": v, "z1": z1, "z2": z2, "y": x + error, "d": z1 + z2 + first_error}
        self.data["y_panel"] = self.data["y"] + rng.normal(size=unit_count)[unit]
        self.resampling = {"draws": draws, "seed": int(rng.integers(2**31))}

    def fit_model(self, terms, instruments=""):
        return pb.regress(" | ".join(filter(None, [terms, self.effects, instruments])), self.data, **self.options)

    @cached_property
    def ols(self):
        return self.fit_model("y ~ x + w + v")

    @cached_property
    def iv(self):
        return self.fit_model("y ~ x", "d ~ z1 + z2")

    @cached_property
    def diagnostics(self):
        return self.ols.diagnostics()

    def run_anderson_rubin(self):
        """1 if the 95% confidence set contains zero, and otherwise 0, in place of a p-value."""
        return float(any(low <= 0 <= high for low, high in self.iv.anderson_rubin().intervals))

    def run_permutation_test(self):
        return self.ols.permutation_test("w", within=self.options.get("cluster"), **self.resampling)

    def run_hausman(self):
        if self.effects not in ("", "unit") or not self.data["period"].any():
            return None
        within = pb.regress("y_panel ~ x + w | unit", self.data, **self.options)
        return pb.hausman(within, pb.random_effects("y_panel ~ x + w", self.data, group="unit", **self.options))


# Each returns a p-value, an object with `p_value`, or None.
TESTS = {
    "t": lambda sample: sample.ols.p["w"],
    "Joint F": lambda sample: sample.ols.test("w = 0", "v = 0"),
    "ANOVA": lambda sample: pb.anova(sample.fit_model("y ~ x"), sample.ols).tidy()["p_value"][-1],
    "Breusch-Pagan": lambda sample: sample.diagnostics.breusch_pagan,
    "RESET": lambda sample: sample.diagnostics.reset,
    "Outlier": lambda sample: float(not any(text.startswith("Outliers") for text in sample.diagnostics.findings)),
    "Sargan, Hansen": lambda sample: sample.iv.overidentification(),
    "Wu-Hausman": lambda sample: sample.iv.wu_hausman(),
    "First-stage F": lambda sample: sample.fit_model("y ~ x", "d ~ w + v").first_stage_f["d"],
    "Anderson-Rubin": Replication.run_anderson_rubin,
    "Hausman": Replication.run_hausman,
    "Pairs bootstrap": lambda sample: sample.ols.bootstrap(**sample.resampling).test("w = 0"),
    "Jackknife": lambda sample: sample.ols.jackknife().test("w = 0"),
    "Wild test": lambda sample: sample.ols.wild_bootstrap("w = 0", **sample.resampling),
    "Permutation": Replication.run_permutation_test,
}


def compute_p_value(test, sample):
    """NaN if the fit refuses the test or does not report it."""
    try:
        result = test(sample)
    except pb.EstimationError:
        return np.nan
    return np.nan if result is None else getattr(result, "p_value", result)


def format_rate(p_values):
    reported = p_values[~np.isnan(p_values)]
    return f"{100 * np.mean(reported <= 0.05):.1f}" if len(reported) else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=400)
    parser.add_argument("--draws", type=int, default=99)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=list(TESTS))
    args = parser.parse_args()
    print("| % rejected |", " | ".join(args.tests), "|\n|---|" + "--:|" * len(args.tests))
    for name in args.designs:
        rng = np.random.default_rng([args.seed, list(DESIGNS).index(name)])
        samples = (Replication(rng, DESIGNS[name], args.draws) for _ in range(args.samples))
        p_values = np.array([[compute_p_value(TESTS[test], sample) for test in args.tests] for sample in samples])
        print(f"| {name} |", " | ".join(map(format_rate, p_values.T)), "|", flush=True)


if __name__ == "__main__":
    main()
