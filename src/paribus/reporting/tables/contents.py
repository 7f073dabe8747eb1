"""The rows and notes of a table of models."""

import math
from collections.abc import Iterable, Mapping, Sequence

from paribus.errors import FormulaError, suggest_names
from paribus.formatting.lists import format_list
from paribus.formatting.markup import fill_template, join_text
from paribus.formatting.numbers import format_percent
from paribus.formatting.table import Cell, NumericCell, Row
from paribus.models.description import find_reference_factors, format_drop_counts
from paribus.models.statistics import FitStatistics
from paribus.models.two_stage import WEAK_INSTRUMENT_F
from paribus.reporting.tables.columns import Column
from paribus.reporting.tables.effects import build_effect_rows
from paribus.reporting.tables.options import Precision
from paribus.reporting.tables.terms import Term

_STATISTIC_LABELS = {
    "n": "Observations",
    "outcome_mean": "Outcome mean",
    "r2": "R²",
    "adj_r2": "Adjusted R²",
    "within_r2": "Within R²",
    "pseudo_r2": "Pseudo R²",
    "deviance": "Deviance",
    "root_mse": "Root MSE",
    "f": "F",
    "df_resid": "Residual df",
    "rss": "RSS",
    "loglik": "Log likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "penalty": "Penalty",
    "term_count": "Nonzero terms",
    "cv_rmse": "Held-out RMSE",
    "cv_r2": "Held-out R²",
    "cv_deviance": "Held-out deviance",
    "cv_n": "Held-out observations",
}
# By the value of `below`.
LEGENDS = {
    "se": "Standard errors in parentheses.",
    "t": "t statistics in parentheses.",
    "p": "p-values in parentheses.",
    "ci": "{} confidence intervals in brackets.",
    None: "",
}
_COVARIANCE_LABELS = {"IID": "Classical", "NeweyWest": "Newey-West", "DriscollKraay": "Driscoll-Kraay"}
_MAX_LISTED_NAMES = 12


def build_term_cells(
    column: Column, terms: Sequence[Term], precision: Precision, below: str | None, thresholds: Sequence[float]
) -> dict[str, tuple[Cell, Cell]]:
    """Return, by label, each estimate with a star for each of `thresholds` above its p-value, and the cell below it."""
    statistics = {name: values for name, *values in column.estimates.rows()}
    cells: dict[str, tuple[Cell, Cell]] = {}
    for term in terms:
        if term.name not in statistics:
            cells[term.label] = "omitted", ""
            continue
        estimate, se, t, p, low, high = statistics[term.name]
        if column.selection:
            cells[term.label] = precision.make_cell(estimate) if estimate else NumericCell(0.0, "0"), ""
            continue
        lower_cell: Cell = ""
        if column.score and (below != "se" or math.isnan(se)):
            cells[term.label] = _make_statistic_cell(term.name, estimate, precision), ""
            continue
        if below == "ci":
            interval = f"[{precision.make_cell(low)}, {precision.make_cell(high)}]"
            lower_cell = "[n/a]" if math.isnan(low) else interval
        elif below is not None:
            lower_cell = precision.make_cell({"se": se, "t": t, "p": p}[below], "(", ")")
        stars = "*" * sum(p < threshold for threshold in thresholds)
        cells[term.label] = precision.make_cell(estimate, suffix=stars), lower_cell
    return cells


def build_specification_rows(columns: Sequence[Column], rename: Mapping[str, str]) -> list[Row]:
    """Return the rows that say how each model was estimated, except those that would be empty."""
    fits = [column.fit for column in columns]
    descriptions = [_describe_specification(column, rename) for column in columns]
    for column, description in zip(columns, descriptions):
        if column.is_resampled:
            description.update({"Standard errors": column.kind, "Clusters": ""})
        elif not (column.is_fit or column.selection or column.score):
            description["Estimates"] = column.kind
        if any(other.ratio_name for other in columns):
            description.setdefault("Estimates", column.ratio_name or "Coefficient")
    labels = dict.fromkeys(
        ["Estimates", *(label for keys in sorted(descriptions, key=len, reverse=True) for label in keys)]
    )
    if all(fit is None or fit.method.is_ols for fit in fits) and not any(column.selection for column in columns):
        labels.pop("Estimator", None)
    rows = build_effect_rows([column.design for column in columns], rename)
    rows += (Row(label, [description.get(label, "") for description in descriptions]) for label in labels)
    return [row for row in rows if any(row.cells)]


def get_covariance_name(fit: FitStatistics) -> str:
    kind = fit.covariance.specification.kind
    kind_name = kind.upper() if isinstance(kind, str) else type(kind).__name__
    return _COVARIANCE_LABELS.get(kind_name, kind_name)


def _describe_specification(column: Column, rename: Mapping[str, str]) -> dict[str, str]:
    if column.model is None:
        return {}
    weighting = {"Weights": column.model.sample_summary.weights, "Counts": column.model.sample_summary.counts}
    if (fit := column.fit) is None:
        return {"Estimator": column.result.estimator_name, **weighting}
    design, covariance = fit.solution.design, fit.covariance
    clusters = covariance.group_counts.items() if covariance.specification.clusters else ()
    return {
        "Estimator": fit.method.short_name,
        "Instrumented": join_text(", ", (rename.get(term.label, term.label) for term in design.endogenous)),
        "Instruments": join_text(", ", (rename.get(term.label, term.label) for term in design.instruments)),
        **weighting,
        "Standard errors": get_covariance_name(fit),
        "Clusters": join_text(
            ", ",
            (
                fill_template("{}\N{NO-BREAK SPACE}({})", rename.get(name, name), f"{count:,}")
                for name, count in clusters
            ),
        ),
    }


def build_statistic_rows(columns: Sequence[Column], names: Sequence[str], precision: Precision) -> list[Row]:
    """Return a row for each of the columns `names` of `glance` that any model has, and for the first-stage F."""
    records = [column.compute_statistics(names) for column in columns]
    numeric_names = (name for record in records for name, value in record.items() if not isinstance(value, str))
    valid_names = [*_STATISTIC_LABELS, *numeric_names]
    rows = []
    if any(record.get("cv_n") not in (None, record.get("n")) for record in records):
        names = list(dict.fromkeys([*names, "cv_n"]))  # Rows that cannot be predicted are shown to be missing.
    for name in names:
        if name not in valid_names:
            raise FormulaError(f"There is no statistic {name!r}.", suggest_names(str(name), valid_names))
        cells = [_make_statistic_cell(name, record.get(name), precision) for record in records]
        rows.append(Row(_STATISTIC_LABELS.get(name, name), cells))
    first_stage_f = [list(_get_first_stage_f(column.fit).values()) for column in columns]
    label = "First-stage F" + (" (minimum)" if max(map(len, first_stage_f)) > 1 else "")
    rows.append(Row(label, [precision.make_cell(min(values)) if values else "" for values in first_stage_f]))
    return [row for row in rows if any(row.cells)]


def _get_first_stage_f(fit: FitStatistics | None) -> dict[str, float]:
    return {} if fit is None else {term: test.statistic for term, test in fit.method.instrument_tests.items()}


def _make_statistic_cell(name: str, value: float | None, precision: Precision) -> Cell:
    if value is None or math.isnan(value):
        return ""
    # R-squared, and criteria of which only differences matter, have a fixed number of decimals.
    decimals = precision.digits if name.endswith("r2") else 1 if name in ("loglik", "aic", "bic") else None
    if decimals is None or precision.decimals is not None or math.isinf(value):
        return precision.make_cell(value)
    return NumericCell(value, f"{value:z,.{decimals}f}")


def format_legend(below: str | None, thresholds: Sequence[float], level: float) -> str:
    stars = ", ".join(f"{'*' * count} p < {threshold:g}" for count, threshold in enumerate(thresholds, 1))
    return f"{LEGENDS[below].format(format_percent(level))} {stars}{'.' if stars else ''}".strip()


def build_model_notes(
    columns: Sequence[Column], names: Sequence[str], visible_terms: Sequence[Sequence[Term]], rename: Mapping[str, str]
) -> list[str]:
    """Return the notes on weak instruments, reference levels, subsamples, kernel covariances and uncentered R²."""
    fits = [column.fit for column in columns]
    references = [
        [
            fill_template("{} = {}", rename.get(factor.label, factor.label), factor.reference_label)
            for factor in (find_reference_factors(column.design) if column.design else [])
            if any(factor.label in (term.parent, *term.parent.split(":")) for term in terms)
        ]
        for column, terms in zip(columns, visible_terms)
    ]
    # The models are named only if a factor has different reference levels in them.
    all_references = list(dict.fromkeys(text for model_references in references for text in model_references))
    if len({text.rpartition(" = ")[0] for text in all_references}) == len(all_references):
        references = [all_references] * len(fits)
    conditions = (column.model.sample_summary.where if column.model else "" for column in columns)
    items_by_heading = {
        "Reference levels": references,
        "Evaluation": [[column.score.method] if column.score else [] for column in columns],
        "Dropped": [
            [format_drop_counts(column.score.dropped)] if column.score and column.score.dropped else []
            for column in columns
        ],
        "Subsample": [[where] if where else [] for where in conditions],
        "Standard errors": [
            []
            if fit is None or column.is_resampled or isinstance(fit.covariance.specification.kind, str)
            else [fit.covariance.label]
            for column, fit in zip(columns, fits)
        ],
        "R²": [[] if fit is None or fit.solution.has_constant else ["uncentered, with no constant"] for fit in fits],
    }
    weak_terms = (
        [rename.get(term, term) for term, f in _get_first_stage_f(fit).items() if f < WEAK_INSTRUMENT_F] for fit in fits
    )
    warning = f"{{}} for {{}} (first-stage F is under {WEAK_INSTRUMENT_F})."
    notes = format_by_model("The instruments are weak", weak_terms, names, warning)
    return notes + [
        note for heading, items in items_by_heading.items() for note in format_by_model(heading, items, names)
    ]


def format_by_model(
    heading: str, items_by_model: Iterable[Sequence[str]], names: Sequence[str], template: str = "{}: {}."
) -> list[str]:
    """Return a sentence for each distinct list of items, which names its models unless it holds for all."""
    models: dict[tuple[str, ...], list[str]] = {}
    for items, name in zip(items_by_model, names):
        models.setdefault(tuple(items), []).append(name)
    return [
        fill_template(
            template,
            heading if len(models) == 1 else fill_template("{} in {}", heading, join_text(", ", group)),
            fill_template(format_list(["{}"] * len(items), _MAX_LISTED_NAMES), *items),
        )
        for items, group in models.items()
        if items
    ]
