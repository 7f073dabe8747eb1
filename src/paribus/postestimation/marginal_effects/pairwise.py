"""Adjust the p-values and confidence intervals of all pairwise comparisons among some estimates."""

import math

import numpy as np
import polars as pl
lazy from scipy.stats import studentized_range

from paribus.arrays import Floats
from paribus.errors import DataError, FormulaError
from paribus.inference.adjust import METHODS, adjust
from paribus.messages import Argument
from paribus.models.coefficients import compute_critical_value
from paribus.runtime import limits

_DESCRIPTIONS = {
    None: "P-values and confidence intervals are not adjusted for {}.",
    "holm": "P-values are adjusted for {} by Holm's method, and confidence intervals by Bonferroni's.",
    "bonferroni": "P-values and confidence intervals are adjusted for {} by Bonferroni's method.",
    "bh": "P-values are adjusted for {} by Benjamini and Hochberg's method. Confidence intervals are not adjusted.",
    "tukey": "P-values and confidence intervals are adjusted for {} by Tukey's method.",
}


def validate_adjustment(method: object, family_size: int, family_count: int, width: int) -> str | None:
    """Return the name of `method`, for `family_count` families of `family_size` estimates with `width` parameters."""
    choices = (*METHODS, "tukey")
    name = method.lower() if isinstance(method, str) else None
    if method is not None and name not in choices:
        raise FormulaError(
            t"{Argument('adjust', method)} is invalid.", f"Choose from {', '.join(map(repr, choices))} or None."
        )
    count = family_count * math.comb(family_size, 2)
    limit = limits.MAX_TUKEY_COMPARISONS if name == "tukey" else limits.MAX_COMPARISONS
    if count > (limit := min(limit, limits.MAX_SLOPE_VALUES // max(width, 1))):
        raise DataError(
            f"That is {count:,} pairwise comparisons, and the limit is {limit:,}.",
            t"Compare fewer levels, or use {Argument('adjust', 'holm')}."
            if name == "tukey"
            else "Compare fewer levels.",
        )
    return name


def describe_adjustment(method: str | None, family_size: int) -> str:
    return _DESCRIPTIONS[method].format("multiple comparisons") if family_size > 2 else "One pair needs no adjustment."


def adjust_comparisons(frame: pl.DataFrame, df: Floats, method: str, level: float) -> pl.DataFrame:
    """Adjust the tidy `frame` of one family. A comparison without a p-value does not count."""
    p_values = frame["p_value"].to_numpy()
    is_tested = ~np.isnan(p_values)
    if (count := int(is_tested.sum())) < 2:
        return frame
    if method == "tukey":
        mean_count = math.ceil((1 + math.sqrt(1 + 8 * count)) / 2)
        ranges, tails = np.abs(frame["statistic"].to_numpy()) * math.sqrt(2), np.full(len(frame), np.nan)
        tails[is_tested] = studentized_range.sf(ranges[is_tested], mean_count, df[is_tested])
        # The tail is computed as 1 - cdf, so the exact bounds are more accurate for a very small p-value.
        upper_bounds = p_values * math.comb(mean_count, 2)
        adjusted = np.where(upper_bounds < 1e-10, upper_bounds, np.clip(tails, p_values, upper_bounds))
        critical_values = studentized_range.ppf(level, mean_count, df[is_tested].min()) / math.sqrt(2)
    else:
        adjusted = np.asarray(adjust(p_values, method))
        critical_values = compute_critical_value(level if method == "bh" else 1 - (1 - level) / count, df)
    estimates, margins = frame["estimate"].to_numpy(), frame["std_error"].to_numpy() * critical_values
    return frame.with_columns(p_value=adjusted, conf_low=estimates - margins, conf_high=estimates + margins)
