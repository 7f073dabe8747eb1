"""The output of Stata's `regress`, or of `logit` and `poisson`."""

import math
from itertools import zip_longest

from paribus.design.matrix.design import INTERCEPT
from paribus.formatting.document import Element, PreformattedList
from paribus.formatting.numbers import format_df, format_percent
from paribus.formatting.text import escape_control_characters, measure_display_width, pad_text
from paribus.models.coefficients import get_statistic_name
from paribus.models.statistics import FitStatistics
from paribus.reporting.styles.sums_of_squares import compute_sums_of_squares


def build_stata_elements(result: FitStatistics, level: float) -> list[Element]:
    statistics = [f"{label:<15} = {text:>9}" for label, text in _format_statistics(result)]
    lines = zip_longest(_format_anova(result) or [result.method.stata_title], statistics, fillvalue="")
    header = [f"{anova_line:<50} {statistic}" for anova_line, statistic in lines]
    return [PreformattedList("", header), PreformattedList("", _format_coefficients(result, level))]


def _format_anova(result: FitStatistics) -> list[str]:
    # As in Stata, sums of squares appear only if F is a ratio of mean squares.
    if not result.covariance.is_classical or not (sources := compute_sums_of_squares(result)):
        return []
    rule = "-" * 13 + "+" + "-" * 34
    *lines, total_line = (
        f"{name.capitalize():>12} | {_format_general(total, 9):>11} {df:>9,} {_format_general(mean, 9):>11}"
        for name, (total, df, mean) in sources.items()
    )
    return ["      Source |       SS           df       MS", rule, *lines, rule, total_line]


def _format_statistics(result: FitStatistics) -> list[tuple[str, str]]:
    test = result.f
    name, label, statistic = "F", f"F({test.df}, {format_df(test.df_resid).replace(',', '')})", test.statistic
    if test.df_resid == math.inf:
        name, label, statistic = "chi2", f"Wald chi2({test.df})", test.df * test.statistic
    lines = [
        ("Number of obs", f"{result.n:,}"),
        (label, _format_fixed(statistic, 2)),
        (f"Prob > {name}", _format_fixed(test.p_value, 4)),
    ]
    if not result.method.is_least_squares:
        likelihood = result.method.get_likelihood()
        return [
            *lines,
            ("Log likelihood", _format_general(likelihood.loglik)),
            ("Pseudo R2", _format_fixed(likelihood.pseudo_r2, 4)),
        ]
    return [
        *lines,
        ("R-squared", _format_fixed(result.r2, 4)),
        ("Adj R-squared", _format_fixed(result.adj_r2, 4)),
        *([("Within R-sq.", _format_fixed(result.within_r2, 4))] if result.solution.design.formula.effects else []),
        ("Root MSE", _format_general(result.root_mse, 5)),
    ]


def _format_coefficients(result: FitStatistics, level: float) -> list[str]:
    rows = sorted(result.tidy(level).rows(), key=lambda row: row[0] == INTERCEPT)
    names = ["_cons" if row[0] == INTERCEPT else escape_control_characters(row[0]) for row in rows]
    outcome, is_classical = escape_control_characters(result.outcome), result.covariance.is_classical
    width = max(12, *map(measure_display_width, [outcome, *names]))
    rule = "-" * (width + 66)

    def format_line(name: str, cells: str) -> str:
        return f"{pad_text(name, width, 'right')} |{cells}"

    interval = f"[{format_percent(level)} conf. interval]"
    name = get_statistic_name(result.term_df)
    header = f" Coefficient  {'Std' if is_classical else 'std'}. err.      {name}    P>|{name}|{interval:>25}"
    body = [
        f"{_format_general(estimate):>11}{_format_general(se):>11}{_format_fixed(t, 2):>9}{_format_fixed(p, 3):>8}"
        f"{_format_general(low):>13}{_format_general(high):>12}"
        for _, estimate, se, t, p, low, high in rows
    ]
    lines = [rule, *([] if is_classical else [format_line("", "Robust".rjust(21))]), format_line(outcome, header)]
    lines += ["-" * (width + 1) + "+" + "-" * 64, *map(format_line, names, body), rule]
    if result.covariance.specification.clusters:
        clusters = " and ".join(f"{size:,} clusters in {name}" for name, size in result.covariance.group_counts.items())
        lines.insert(0, f"(Std. err. adjusted for {clusters})".rjust(len(rule)))
    return lines


def _format_general(value: float, digits: int = 7) -> str:
    """Imitate Stata's %g: `digits` digits in all, with no leading or trailing zero."""
    if not math.isfinite(value):
        return "."
    if value and not 10.0 ** (2 - digits) <= abs(value) < 10**digits - 0.5:
        return f"{value:.{max(digits - 5, 1)}e}"
    integer_digits = len(f"{int(abs(value))}".lstrip("0"))
    text = f"{value + 0.0:.{digits - integer_digits}f}"
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return text.replace("0.", ".", 1) if abs(value) < 1 else text


def _format_fixed(value: float, decimals: int) -> str:
    if not math.isfinite(value):
        return "."
    return f"{value:z.{decimals}f}" if abs(value) < 1e4 else f"{value:.1e}"
