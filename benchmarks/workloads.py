"""Seeded data and a model for each kind of workload that the benchmarks time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

import paribus as pb

PERIODS = 10
# Each covariance as paribus, as fereg and pyfixest, and as fixest spell it. Any other name is a cluster column.
COVARIANCES = {
    "iid": ({}, {"vcov": "iid"}, "'iid'"),
    "hc1": ({"vcov": "hc1"}, {"vcov": "HC1"}, "'hc1'"),
    "driscoll-kraay": (
        {"vcov": pb.DriscollKraay(time="year", lags=2)},
        {"vcov": "DK", "vcov_kwargs": {"time_id": "year", "panel_id": "id", "lag": 2}},
        "DK(2) ~ year",
    ),
    "conley": (
        {"vcov": pb.Conley(lat="lat", lon="lon", km=100)},
        {"vcov": "conley", "vcov_kwargs": {"lat": "lat", "lon": "lon", "cutoff": 100, "distance": "spherical"}},
        "vcov_conley(lat = 'lat', lon = 'lon', cutoff = 100, distance = 'spherical')",
    ),
}


@dataclass(frozen=True)
class Workload:
    """`make_keys` makes the columns other than y and the regressors, which `formula_suffix` follows."""

    row_count: int
    slope_count: int
    make_keys: Callable[[np.random.Generator, int], dict] = lambda rng, n: {}
    formula_suffix: str = ""
    covariance: str = "iid"
    weighted: bool = False
    missing_share: float = 0.0
    family: str | None = None

    @property
    def formula(self) -> str:
        return f"y ~ {' + '.join(f'x{j}' for j in range(self.slope_count))}{self.formula_suffix}"

    @property
    def options(self) -> tuple[dict, dict, str]:
        name = self.covariance
        options, peer_options, r_vcov = COVARIANCES.get(name) or (
            {"cluster": name},
            {"vcov": {"CRV1": name}},
            f"~{name}",
        )
        weights = {"weights": "w"} if self.weighted else {}
        family = {"family": self.family} if self.family else {}
        r_options = f"vcov = {r_vcov}" + ", weights = ~w" * self.weighted + f", family = '{self.family}'" * bool(family)
        return options | weights | family, peer_options | weights | family, r_options

    def make_frame(self, row_count: int | None = None, seed: int = 0) -> pl.DataFrame:
        """Every key moves the regressors as well as the outcome, so a fit that neglects one is wrong."""
        rng, n = np.random.default_rng(seed), row_count or self.row_count
        key_columns = pl.DataFrame(self.make_keys(rng, n))
        confounder = np.zeros(n)
        for column in key_columns:
            confounder += rng.normal(size=n + 1)[column.rank("dense").to_numpy()]
        x = rng.normal(size=(self.slope_count, n)) + confounder / 4
        columns = {
            "y": x.mean(axis=0) + confounder + rng.normal(size=n),
            **{f"x{j}": x[j] for j in range(self.slope_count)},
        }
        if self.family:
            eta = (x.mean(axis=0) + confounder) / 2
            columns["y"] = rng.poisson(np.exp(eta)) if self.family == "poisson" else (rng.logistic(size=n) < eta) * 1
        if "price" in self.formula_suffix:
            cost = rng.normal(size=n)
            columns |= {"cost": cost, "price": cost + columns["y"] / 2 + rng.normal(size=n)}
        if self.weighted:
            columns["w"] = rng.lognormal(size=n)
        if self.missing_share:
            x[0, rng.random(n) < self.missing_share] = np.nan
        return pl.DataFrame(columns, nan_to_null=True).with_columns(key_columns)


def make_labels(prefix: str, codes: np.ndarray) -> pl.Series:
    return prefix + pl.Series(codes).cast(pl.String)


def make_categories(rng, n):
    return {
        "state": make_labels("state ", rng.integers(50, size=n)),
        "job": make_labels("job ", rng.integers(20, size=n)),
    }


def make_balanced_panel(rng, n):
    worker, period = np.divmod(np.arange(n), PERIODS)
    return {"id": worker, "year": 2010 + period}


def make_text_ids(rng, n):
    return {"id": make_labels("w", rng.integers(n // PERIODS, size=n)), "year": rng.integers(2005, 2025, n)}


def make_random_firms(rng, n):
    """A new firm every year, drawn from all: the graph is dense, with short paths."""
    return make_balanced_panel(rng, n) | {"firm": rng.integers(n // 230 + 2, size=n)}


def make_ring(rng, n):
    """A step round a circle of firms every year: the graph is sparse, with very long paths."""
    return make_balanced_panel(rng, n) | {"firm": np.arange(n) % (n // 230 + 2)}


def make_labor_market(rng, n):
    """Firms of very different sizes. One worker in twenty moves each year, and seldom far."""
    workers, firms = -(-n // PERIODS), n // 100 + 2
    sizes = 1 + rng.pareto(1.5, firms)
    shape = workers, PERIODS
    steps = np.where(rng.random(shape) < 0.03, rng.integers(firms, size=shape), rng.integers(-20, 21, shape))
    steps *= rng.random(shape) < 0.05
    steps[:, 0] = rng.choice(firms, workers, p=sizes / sizes.sum())
    return make_balanced_panel(rng, n) | {"firm": steps.cumsum(axis=1).ravel()[:n] % firms}


def make_trade_flows(rng, n):
    """Flows between countries over 25 years, with the three overlapping effects of a gravity model."""
    country_count = max(5, round((n / 20) ** 0.5))
    (origin, destination), year = rng.integers(country_count, size=(2, n)), rng.integers(25, size=n)
    return {"id": origin * country_count + destination, "origin": origin * 25 + year, "target": destination * 25 + year}


def make_school_districts(rng, n):
    """Each pupil has about six teachers, out of the sixty in the pupil's district."""
    district = (pupil := rng.integers(n // 6, size=n)) % (n // 5000 + 2)
    return {"id": pupil, "teacher": 60 * district + rng.integers(60, size=n), "district": district}


def shuffle_keys(make_keys):
    def make_shuffled(rng, n):
        order = rng.permutation(n)
        return {name: column[order] for name, column in make_keys(rng, n).items()}

    return make_shuffled


def make_sparse_ids(rng, n):
    return {"id": rng.integers(2**62, size=n // 8)[rng.integers(n // 8, size=n)], "year": rng.integers(30, size=n)}


def make_skewed_groups(rng, n):
    return {"id": rng.zipf(1.2, n) % (n // 5), "firm": rng.zipf(1.3, n) % (n // 50)}


def make_overlapping_groups(rng, n):
    return {name: rng.integers(n // share + 2, size=n) for name, share in (("id", 20), ("firm", 40), ("year", 80))}


def make_disconnected_groups(rng, n):
    """Each twenty workers share three firms, which nobody else joins."""
    worker = np.arange(n) // PERIODS
    return {"id": worker, "firm": worker // 20 * 3 + rng.integers(3, size=n)}


def make_small_factors(rng, n):
    return {
        "state": make_labels("state ", rng.integers(8, size=n)),
        "job": make_labels("job ", rng.integers(5, size=n)),
    }


def make_coordinates(rng, n):
    return {"lat": rng.uniform(30, 49, n), "lon": rng.uniform(-120, -75, n)}


TWO_WAY, THREE_WAY = " | id + year", " | id + year + firm"
CORE = {
    "small": Workload(1_000, 5),
    "tall": Workload(5_000_000, 10, covariance="hc1"),
    "wide": Workload(200_000, 200),
    "factors": Workload(1_000_000, 3, make_categories, " + state + job", "hc1"),
    "one-way": Workload(5_000_000, 3, make_balanced_panel, " | id", "id"),
    "two-way": Workload(5_000_000, 5, make_balanced_panel, TWO_WAY, "id"),
    "text-ids": Workload(2_000_000, 5, make_text_ids, TWO_WAY, "id"),
    "three-way": Workload(2_000_000, 5, make_random_firms, THREE_WAY, "firm"),
    "ring": Workload(1_000_000, 3, make_ring, THREE_WAY, "id"),
    "labour": Workload(2_000_000, 3, make_labor_market, THREE_WAY, "firm"),
    "trade": Workload(1_000_000, 4, make_trade_flows, " | id + origin + target", "id"),
    "schools": Workload(1_500_000, 8, make_school_districts, " | id + teacher", "district"),
}
RESEARCH = {
    "2sls": Workload(2_000_000, 3, make_balanced_panel, f"{TWO_WAY} | price ~ cost", "id"),
    "driscoll-kraay": Workload(2_000_000, 3, make_balanced_panel, TWO_WAY, "driscoll-kraay"),
    "trends": Workload(2_000_000, 3, make_balanced_panel, " | id[year] + year", "id"),
    "conley": Workload(100_000, 3, make_coordinates, covariance="conley"),
}
SHAPES = {
    "shuffled": Workload(1_000_000, 3, shuffle_keys(make_labor_market), THREE_WAY, "firm"),
    "sparse-ids": Workload(1_000_000, 4, make_sparse_ids, TWO_WAY, "id"),
    "skewed": Workload(1_000_000, 2, make_skewed_groups, " | id + firm", "firm"),
    "weights": Workload(1_000_000, 4, make_balanced_panel, TWO_WAY, "id", weighted=True),
    "missing": Workload(1_000_000, 6, make_balanced_panel, TWO_WAY, "hc1", missing_share=0.2),
    "overlapping": Workload(1_000_000, 3, make_overlapping_groups, THREE_WAY, "hc1"),
    "islands": Workload(1_000_000, 3, make_disconnected_groups, " | id + firm", "id"),
    "interactions": Workload(1_000_000, 2, make_small_factors, " + state * job + x0:job", "hc1"),
    "plain": Workload(1_000_000, 3),
}
GLMS = {
    f"{family}-{name}": replace(CORE[name], row_count=1_000_000, family=family)
    for family in ("poisson", "logit")
    for name in ("tall", "two-way", "trade")
}
WORKLOADS = CORE | RESEARCH | SHAPES | GLMS
