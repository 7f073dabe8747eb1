"""The regression output of Excel's Analysis ToolPak."""

import math

from paribus.design.matrix.design import INTERCEPT
from paribus.formatting.document import Element, TextTable
from paribus.formatting.numbers import format_percent
from paribus.models.estimator import Operation
from paribus.models.statistics import FitStatistics
from paribus.reporting.styles.sums_of_squares import compute_sums_of_squares

_SOURCE_LABELS = {"absorbed": "Absorbed effects", "model": "Regression", "residual": "Residual", "total": "Total"}


def build_excel_elements(result: FitStatistics, level: float) -> list[Element]:
    result.method.require(Operation.EXCEL_LAYOUT, "Excel's layout")
    sources, test, is_classical = compute_sums_of_squares(result), result.f, result.covariance.is_classical
    statistics = {
        # The square root of R-squared is a correlation only if the sums of squares add up.
        **({"Multiple R": math.sqrt(max(result.r2, 0))} if sources else {}),
        "R Square": result.r2,
        "Adjusted R Square": result.adj_r2,
        **({"Within R Square": result.within_r2} if result.solution.design.formula.effects else {}),
        "Standard Error": result.root_mse,
    }
    rows = [*((label, _format_general(value)) for label, value in statistics.items()), ("Observations", str(result.n))]
    elements: list[Element] = ["SUMMARY OUTPUT", TextTable(("Regression Statistics", ""), rows)]
    test_cells = (_format_general(test.statistic), _format_general(test.p_value))
    if sources and is_classical:
        anova_rows = [
            (_SOURCE_LABELS[name], str(df), _format_general(total), "" if name == "total" else _format_general(mean))
            + (test_cells if name == "model" else ("", ""))
            for name, (total, df, mean) in sources.items()
        ]
        elements.append(TextTable(("ANOVA", "df", "SS", "MS", "F", "Significance F"), anova_rows))
    elif test.df:
        row = ("Regression", str(test.df), _format_general(test.df_resid), *test_cells)
        elements.append(TextTable(("Wald test", "df", "Residual df", "F", "Significance F"), [row]))
    se_label, percent = "Standard Error" if is_classical else "Robust Standard Error", format_percent(level)
    header = ("", "Coefficients", se_label, "t Stat", "P-value", f"Lower {percent}", f"Upper {percent}")
    term_rows = [
        ("Intercept" if term == INTERCEPT else term, *map(_format_general, values))
        for term, *values in result.tidy(level).rows()
    ]
    return [*elements, TextTable(header, term_rows)]


def _format_general(value: float) -> str:
    """Imitate Excel's General format in a column of default width, with at least six significant digits."""
    if not math.isfinite(value):
        return "#NUM!"
    return f"{value:.0f}" if 1e6 <= abs(value) < 1e11 else f"{value:z.6G}"
