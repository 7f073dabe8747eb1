"""The analysis of variance that the Stata and Excel layouts show."""

import math

from paribus.models.estimator import Operation
from paribus.models.statistics import FitStatistics


def compute_sums_of_squares(result: FitStatistics) -> dict[str, tuple[float, int, float]]:
    """Return the sum of squares, degrees of freedom and mean square of "absorbed", "model", "residual" and "total".

    The result is empty for an estimator whose sums of squares do not add up.
    """
    if not result.method.supports(Operation.SUMS_OF_SQUARES):
        return {}
    solution, sources = result.solution, {}
    if solution.design.formula.effects:
        sources["absorbed"] = max(result.tss - solution.null_rss, 0), solution.rank - len(solution.coef) - 1
    sources["model"] = max(solution.null_rss - result.rss, 0) if result.f.df else 0, result.f.df
    sources["residual"] = result.rss, result.df_resid
    sources["total"] = result.tss, result.n - solution.has_constant
    return {name: (total, df, total / df if df else math.nan) for name, (total, df) in sources.items()}
