"""Numbers as text, keeping their significant digits at any scale."""

import math


def format_significant(value: float | None, digits: int = 4) -> str:
    """Round to `digits` significant digits, in scientific notation below 1e-4 and from 1e9. None is empty."""
    if value is None:
        return ""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "inf" if value > 0 else "-inf"
    if value == 0:
        return "0"
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    if not -4 <= int(exponent) < 9:
        return f"{mantissa}e{exponent}"
    return f"{value:,.{max(digits - 1 - int(exponent), 0)}f}"


def format_statistic(value: float | None) -> str:
    """Format a test statistic, such as t or F."""
    return f"{value:,.2f}" if value is not None and abs(value) < 1e4 else format_significant(value)


def format_df(value: float) -> str:
    """Format degrees of freedom, with one decimal if they are not an integer."""
    return f"{value:,.0f}" if float(value).is_integer() else f"{value:,.1f}"


def format_p_value(value: float | None) -> str:
    if value is None or math.isnan(value):
        return format_significant(value)
    return "<0.0001" if value < 0.0001 else f"{value:.4f}"


def format_p_relation(value: float) -> str:
    text = format_p_value(value)
    return f"p < {text[1:]}" if text[0] == "<" else f"p = {text}"


def format_percent(level: float) -> str:
    """Format a confidence level between 0 and 1 as a percentage."""
    return f"{100 * level:g}%"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
