"""The default summary of a fit."""

import math

from paribus.formatting.document import BulletList, DefinitionList, Document, Element
from paribus.formatting.numbers import format_significant
from paribus.models.coefficients import build_coefficient_table
from paribus.models.description import describe_omitted, describe_reference_levels, describe_sample
from paribus.models.statistics import FitStatistics


def build_summary(result: FitStatistics, level: float = 0.95) -> Document:
    """Return the summary of `result`, with confidence intervals at `level`."""
    elements: list[Element] = [
        DefinitionList(describe_sample(result)),
        build_coefficient_table(result.tidy(level), level, result.term_df),
        DefinitionList(describe_goodness_of_fit(result)),
        BulletList("Omitted", describe_omitted(result)),
    ]
    return Document(f"{result.method.title}: {result.formula}", elements, result.notes)


def describe_goodness_of_fit(result: FitStatistics) -> list[tuple[str, str]]:
    """Return the labeled lines below the coefficient table."""
    r2_by_prefix = {"": result.r2, "adjusted ": result.adj_r2, "within ": result.within_r2}
    r2_text = ", ".join(f"{prefix}{r2:z.4f}" for prefix, r2 in r2_by_prefix.items() if not math.isnan(r2))
    root_mse, rss = format_significant(result.root_mse), format_significant(result.rss, 5)
    items = [
        ("R-squared" if result.solution.has_constant else "R-squared (uncentered)", r2_text),
        ("Residual standard error", f"{root_mse} on {result.df_resid:,} df, RSS {rss}"),
    ]
    items = items if result.method.is_least_squares else []
    if not math.isnan(result.f.statistic):
        items.append(("Overall F test" if result.method.is_least_squares else "Overall Wald test", result.f.phrase))
    return [*items, *result.method.describe(), *describe_reference_levels(result.solution.design)]
