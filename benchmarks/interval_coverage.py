"""How often 95% intervals cover the true slope, and how often 5% tests reject it.

    python benchmarks/interval_coverage.py [--samples 1000] [--draws 199] [--seed 0] [--analytic-only]

The true slope is zero in every linear design, so an interval covers when its test does not reject.
"""

import argparse

import numpy as np

import paribus as pb


def make_observations(rng, n, skewed, heteroskedastic):
    """Return independent observations. If `heteroskedastic`, the error variance grows with x."""
    x = rng.lognormal(sigma=0.7, size=n) if skewed else rng.normal(size=n)
    return {"x": x, "z": rng.normal(size=n), "y": rng.normal(size=n) * (x if heteroskedastic else 1)}


def make_clusters(rng, count, size_ratio, treated=None):
    """Return clusters of about 30 observations, the largest `size_ratio` times the smallest.

    The intraclass correlation is 0.5 for the error, and for x unless x is a dummy for `treated` clusters.
    """
    sizes = np.geomspace(1, size_ratio, count)
    g = np.repeat(np.arange(count), np.round(30 * sizes / sizes.mean()).astype(int))
    x, y = rng.normal(size=(2, count))[:, g] + rng.normal(size=(2, len(g)))
    if treated:
        x = (rng.permutation(count) < treated)[g].astype(float)
    return {"x": x, "z": rng.normal(size=len(g)), "y": y, "g": g}


OBSERVATIONS = {
    "30 rows, homoskedastic": (30, False, False),
    "30 rows, heteroskedastic, skewed x": (30, True, True),
    "500 rows, heteroskedastic, skewed x": (500, True, True),
}
CLUSTERS = {
    "50 equal clusters": (50, 1),
    "10 equal clusters": (10, 1),
    "10 unequal clusters": (10, 30),
    "50 unequal clusters": (50, 100),
    "20 clusters, 3 treated": (20, 1, 3),
}
TREATED = {f"50 clusters, {count} treated": (50, 1, count) for count in range(1, 6)}


def check_observation_methods(data, draws, seed):
    fit = pb.regress("y ~ x + z", data, vcov="hc1")
    return {
        **{kind: fit.with_vcov(kind).p["x"] > 0.05 for kind in ("iid", "hc0", "hc1", "hc2", "hc3")},
        **check_resampling_methods(fit, draws, seed),
        "permutation": fit.permutation_test("x", draws=draws, seed=seed).p_value > 0.05,
    }


def check_cluster_methods(data, draws, seed):
    fit = pb.regress("y ~ x + z", data, cluster="g")
    return {
        **{kind: fit.with_vcov(kind).p["x"] > 0.05 for kind in ("iid", "hc1", "cr1", "cr2", "cr3")},
        **check_resampling_methods(fit, draws, seed),
    }


def check_cluster_coverage(data, draws, seed):
    """Whether each analytic interval covers; NaN where the fit reports none."""
    fit = pb.regress("y ~ x + z", data, cluster="g")
    fits = {"default": fit, **{kind: fit.with_vcov(kind) for kind in ("cr1", "cr2", "cr3")}}
    return {name: np.nan if np.isnan(fit.p["x"]) else fit.p["x"] > 0.05 for name, fit in fits.items()}


def make_glm_panel(rng, family, unit_count, period_count):
    """Return a panel whose unit effects are correlated with x. The slope is 1 for a logit, and 0.5 for counts."""
    g = np.repeat(np.arange(unit_count), period_count)
    effect = rng.normal(size=unit_count)[g]
    x = rng.normal(size=len(g)) + effect / 2
    if family == "logit":
        return family, 1, {"x": x, "g": g, "y": rng.logistic(size=len(g)) < x + effect}
    return family, 0.5, {"x": x, "g": g, "y": rng.poisson(np.exp((x + effect) / 2) * rng.gamma(1, size=len(g)))}


GLM_PANELS = {
    "Overdispersed Poisson, 200 x 8": ("poisson", 200, 8),
    "Overdispersed Poisson, 15 x 40": ("poisson", 15, 40),
    "Logit, 300 x 5": ("logit", 300, 5),
    "Logit, 300 x 10": ("logit", 300, 10),
}


def check_glm_coverage(panel, draws, seed):
    family, slope, data = panel
    fit, hypothesis = pb.glm("y ~ x | g", data, family), f"x = {slope}"
    fits = {
        "default": fit,
        "iid, uncorrected": pb.glm("y ~ x | g", data, family, vcov="iid", bias_correction=None),
        "clustered": fit.with_vcov(cluster="g"),
    }
    covered = {name: fit.test(hypothesis).p_value > 0.05 for name, fit in fits.items()}
    return covered | {"wild test": fit.wild_bootstrap(hypothesis, draws=draws, cluster="g", seed=seed).p_value > 0.05}


def check_resampling_methods(fit, draws, seed):
    bootstrap = fit.bootstrap(draws, seed=seed)
    return {
        "jackknife": contains_zero(fit.jackknife().tidy()),
        "pairs": contains_zero(bootstrap.tidy()),
        "percentile": contains_zero(bootstrap.tidy(interval="percentile")),
        "BCa": contains_zero(bootstrap.tidy(interval="bca")),
        "wild test": fit.wild_bootstrap("x = 0", draws=draws, seed=seed).p_value > 0.05,
    }


def contains_zero(table):
    """An interval that is missing does not cover."""
    return table["conf_low"][1] <= 0 <= table["conf_high"][1]


def simulate(designs, make_data, check_coverage, options):
    """Print a table in Markdown."""
    for i, (name, settings) in enumerate(designs.items()):
        rng = np.random.default_rng([options.seed, *name.encode()])
        replications = [
            check_coverage(make_data(rng, *settings), options.draws, seed) for seed in range(options.samples)
        ]
        widths = {method: max(len(method), 5) for method in replications[0]}
        if not i:
            print(f"\n| {'% covered':<36} |" + "".join(f" {method:>{width}} |" for method, width in widths.items()))
            print(f"|{'-' * 38}|" + "".join(f"{'-' * (width + 1)}:|" for width in widths.values()))
        coverage = {method: 100 * np.mean([replication[method] for replication in replications]) for method in widths}
        cells = (f" {coverage[method]:>{width}.1f} |" for method, width in widths.items())
        print(f"| {name:<36} |" + "".join(cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=199)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--analytic-only", action="store_true", help="skip the tables that need resampling")
    options = parser.parse_args()
    margin = 196 * (0.05 * 0.95 / options.samples) ** 0.5
    print(
        f"{options.samples:,} samples. Exact methods give 95 ± {margin:.1f}. A test's size is 100 minus its coverage."
    )
    if not options.analytic_only:
        simulate(OBSERVATIONS, make_observations, check_observation_methods, options)
        simulate(CLUSTERS, make_clusters, check_cluster_methods, options)
    simulate(CLUSTERS | TREATED, make_clusters, check_cluster_coverage, options)
    simulate(GLM_PANELS, make_glm_panel, check_glm_coverage, options)
