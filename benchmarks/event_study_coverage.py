"""How often an event study's 95% simultaneous band and ATT interval cover, and its 5% pre-trend test rejects.

    python benchmarks/event_study_coverage.py [--samples 1000] [--seed 0]

Each panel has 10 times and errors with an autocorrelation of 0.5. Effects grow with event time and differ by cohort.
"""

import argparse

import numpy as np

import paribus as pb

TIME_COUNT = 10
# The sizes of the cohorts, by their first treated time, and the number of never-treated units.
DESIGNS = {
    "150 treated in 3 cohorts, 100 controls": ({4: 50, 6: 50, 8: 50}, 100),
    "30 treated in 3 cohorts, 30 controls": ({4: 10, 6: 10, 8: 10}, 30),
    "21 treated in cohorts of 1, 13, 4, 2, 1; 29 controls": ({5: 1, 6: 13, 7: 4, 8: 2, 9: 1}, 29),
    "9 treated in 3 cohorts, 40 controls": ({4: 3, 6: 3, 8: 3}, 40),
    "5 treated in 1 cohort, 45 controls": ({6: 5}, 45),
}


def make_panel(rng, cohort_sizes, control_count):
    starts = np.repeat([*cohort_sizes, np.inf], [*cohort_sizes.values(), control_count])
    errors = rng.normal(size=(len(starts), TIME_COUNT))
    for time in range(1, TIME_COUNT):
        errors[:, time] = 0.5 * errors[:, time - 1] + 0.75**0.5 * errors[:, time]
    unit, time = np.divmod(np.arange(errors.size), TIME_COUNT)
    event_time = time + 1 - starts[unit]
    effect = np.where(event_time >= 0, (1 + event_time.clip(0)) / starts[unit], 0)
    return {"unit": unit, "time": time + 1, "start": starts[unit], "y": effect + errors.ravel()}, event_time, effect


def check_sample(method, data, event_time, effect):
    """Return whether the band covers, the interval covers and the test rejects; NaN for one that is not reported."""
    study = pb.event_study("y ~ 1", data, unit="unit", time="time", cohort="start", method=method)
    band = study.tidy(simultaneous=True).drop_nans()
    expected = np.array([effect[event_time == value].mean() for value in band["event_time"]])
    is_covered = (band["band_low"].to_numpy() <= expected) & (expected <= band["band_high"].to_numpy())
    att, p_value = study.att, study.pretrend.p_value
    return (
        is_covered.all() if len(band) else np.nan,
        np.nan if np.isnan(att.std_error) else att.conf_low <= effect[event_time >= 0].mean() <= att.conf_high,
        np.nan if np.isnan(p_value) else p_value < 0.05,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print("| Units | Method | Band covers | ATT interval covers | Pre-trend test rejects |\n|---|---|---|---|---|")
    for name, design in DESIGNS.items():
        for method in ("sun_abraham", "imputation"):
            rng = np.random.default_rng(args.seed)
            rates = np.mean([check_sample(method, *make_panel(rng, *design)) for _ in range(args.samples)], axis=0)
            print(f"| {name} | `{method}` | {' | '.join(f'{100 * rate:.1f}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main()
