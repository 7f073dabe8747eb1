"""Time ANOVA and prediction intervals against statsmodels, after checking that the answers agree.

Run: python benchmarks/inference.py [ROWS]
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from measure import measure_seconds
from statsmodels.stats.anova import anova_lm

import paribus as pb

SMALL, LARGE = "y ~ g + h + x", "y ~ g * h + x + z + v"
SUM_CODED = "y ~ C(g, Sum) * C(h, Sum) + x + z + v"

# Both calls give the same values: F statistics, or the lower ends of intervals.
Case = tuple[str, Callable[[], Any], Callable[[], Any]]


def make_survey(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.normal(size=row_count) for name in "xzv"})
    frame["g"] = pd.Categorical.from_codes(rng.integers(4, size=row_count), list("abcd"))
    frame["h"] = pd.Categorical.from_codes(rng.integers(2, size=row_count), ["no", "yes"])
    frame["y"] = frame.x + 0.1 * frame.g.cat.codes + rng.normal(size=row_count)
    return frame


def iter_cases(data: pd.DataFrame) -> Iterator[Case]:
    def run_paribus(*fits: pb.Fit, anova_type: int = 1) -> Any:
        return np.sort(pb.anova(*fits, type=anova_type).tidy()["statistic"].drop_nulls().to_numpy())

    def run_statsmodels(*fits: Any, anova_type: int = 1) -> Any:
        return np.sort(anova_lm(*fits, typ=anova_type)["F"].drop("Intercept", errors="ignore").dropna())

    yield (
        "two fits and their ANOVA",
        lambda: run_paribus(pb.regress(SMALL, data), pb.regress(LARGE, data)),
        lambda: run_statsmodels(smf.ols(SMALL, data).fit(), smf.ols(LARGE, data).fit()),
    )
    yield (
        "a fit and its type 2 ANOVA",
        lambda: run_paribus(pb.regress(LARGE, data), anova_type=2),
        lambda: run_statsmodels(smf.ols(LARGE, data).fit(), anova_type=2),
    )
    small, large = pb.regress(SMALL, data), pb.regress(LARGE, data)
    peer_small, peer_large = smf.ols(SMALL, data).fit(), smf.ols(SUM_CODED, data).fit()
    yield "ANOVA of two fits", lambda: run_paribus(small, large), lambda: run_statsmodels(peer_small, peer_large)
    yield "ANOVA, type 1", lambda: run_paribus(small), lambda: run_statsmodels(peer_small)
    yield "ANOVA, type 2", lambda: run_paribus(large, anova_type=2), lambda: run_statsmodels(peer_large, anova_type=2)
    yield "ANOVA, type 3", lambda: run_paribus(large, anova_type=3), lambda: run_statsmodels(peer_large, anova_type=3)
    yield (
        "prediction intervals",
        lambda: large.predict(data, "prediction")["low"],
        lambda: peer_large.get_prediction(data).conf_int(obs=True)[:, 0],
    )
    robust = pb.regress("y ~ x + z + v", data, vcov="hc1")
    peer_robust = smf.ols("y ~ x + z + v", data).fit(cov_type="HC1", use_t=True)
    yield (
        "robust confidence intervals",
        lambda: robust.predict(data, "confidence")["low"],
        lambda: peer_robust.get_prediction(data).conf_int()[:, 0],
    )


def main(row_count: int) -> None:
    print(f"{'task':<30}{'rows':>10}{'paribus ms':>13}{'statsmodels ms':>17}{'ratio':>9}")
    for size in (500, row_count):
        for name, run_paribus, run_statsmodels in iter_cases(make_survey(size)):
            np.testing.assert_allclose(run_paribus(), run_statsmodels(), rtol=1e-6, atol=1e-8)
            seconds, peer_seconds = measure_seconds(run_paribus, run_statsmodels, duration=1)
            milliseconds = f"{1e3 * seconds:>13.3f}{1e3 * peer_seconds:>17.3f}"
            print(f"{name:<30}{size:>10,}{milliseconds}{peer_seconds / seconds:>8.1f}x", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
