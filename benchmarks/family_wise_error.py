"""How often any of eight true null hypotheses is rejected at 5%, with and without an adjustment.

    python benchmarks/family_wise_error.py [--samples 1000] [--seed 0]

Each sample has ten outcomes, of which the treatment changes the last two. Power is their rate of rejection.
"""

import argparse

import numpy as np

import paribus as pb

NULL_COUNT, OUTCOME_COUNT = 8, 10
# Name: unit count, rows of each unit, treated units, correlation of the outcomes, effect on the last two.
DESIGNS = {
    "200 rows, independent outcomes": (200, 1, 100, 0.0, 0.4),
    "200 rows, correlation 0.8": (200, 1, 100, 0.8, 0.4),
    "40 clusters, correlation 0.5": (40, 10, 20, 0.5, 0.9),
    "5 treated of 40 clusters": (40, 10, 5, 0.5, 2.0),
}


def draw_p_values(rng, design):
    """Return the unadjusted, Holm's and Romano and Wolf's p-values of one sample."""
    unit_count, size, treated_count, correlation, effect = design
    unit = np.arange(unit_count).repeat(size)
    treated = (unit < treated_count).astype(float)
    shocks = rng.normal(size=(OUTCOME_COUNT + 1, unit_count))[:, unit]
    if size > 1:
        shocks += rng.normal(size=shocks.shape)
    outcomes = correlation**0.5 * shocks[0] + (1 - correlation) ** 0.5 * shocks[1:]
    outcomes[NULL_COUNT:] += effect * treated
    names = [f"y{j}" for j in range(OUTCOME_COUNT)]
    data = dict(zip(names, outcomes), treated=treated, unit=unit)
    options = {"cluster": "unit"} if size > 1 else {"vcov": "hc1"}
    fits = pb.regress_many(f"c({', '.join(names)}) ~ treated", data, **options)
    p_values = [fit.p["treated"] for fit in fits]
    return p_values, pb.adjust(p_values), list(fits.adjust("treated", seed=int(rng.integers(2**31))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print("| Error rate and (power), % | Unadjusted | Holm | Romano-Wolf |\n|---|--:|--:|--:|")
    for index, (name, design) in enumerate(DESIGNS.items()):
        rng = np.random.default_rng([args.seed, index])
        is_rejected = np.array([draw_p_values(rng, design) for _ in range(args.samples)]) <= 0.05
        rates = 100 * is_rejected[..., :NULL_COUNT].any(axis=2).mean(axis=0)
        powers = 100 * is_rejected[..., NULL_COUNT:].mean(axis=(0, 2))
        print(f"| {name} |", " | ".join(f"{rate:.1f} ({power:.0f})" for rate, power in zip(rates, powers)), "|")


if __name__ == "__main__":
    main()
