"""Regression tables of several models side by side."""

import html
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from paribus.data.output import write_atomically
from paribus.errors import DataError, FormulaError
from paribus.formatting.lists import format_list
from paribus.formatting.markup import fill_template
from paribus.formatting.numbers import format_count
from paribus.formatting.table import Row, TableLayout
from paribus.formatting.text import escape_control_characters
from paribus.messages import Argument, Message
from paribus.reporting.model_lists import describe_failures, format_failed_level, get_subgroup_label
from paribus.reporting.tables import contents, options
from paribus.reporting.tables.columns import (
    HELD_OUT_FOLDS,
    HELD_OUT_STATISTICS,
    Column,
    build_column,
    exponentiate_columns,
)
from paribus.reporting.tables.formats.latex import render_latex
from paribus.reporting.tables.formats.markdown import render_markdown
from paribus.reporting.tables.labels import resolve_labels
from paribus.reporting.tables.samples import assign_sample_indices, has_unlabeled_samples
from paribus.reporting.tables.terms import Names, list_column_terms, list_hidden_names, select_labels
lazy from paribus.reporting.tables.formats.excel import write_excel
lazy from paribus.reporting.tables.formats.word import write_word

_SUFFIXES = (".txt", ".md", ".tex", ".html", ".docx", ".xlsx")
_LABEL_SCHEMA = dict.fromkeys(("model", "label", "term"), pl.String)


class TidyResult(Protocol):
    """A fit, or any other result that tabulates its estimates."""

    def tidy(self) -> Any: ...


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """A table of models, as `table` returns it. It prints as text, and displays as HTML in Jupyter.

    Attributes
    ----------
    warnings : tuple of str
        The notes of the fits. They are printed with the table, but are not exported.
    samples_differ : bool
        Whether the models were fitted to different observations.

    Examples
    --------
    >>> table = pb.table(pb.regress("wage ~ educ", pb.example("wages")), stars=False)
    >>> table.notes
    ('Standard errors in parentheses.',)
    >>> table.tidy()["label"].to_list()
    ['educ', '(Intercept)']
    >>> table.save("wages.tex")
    """

    _layout: TableLayout
    warnings: tuple[str, ...]
    samples_differ: bool
    _estimates: pl.DataFrame
    _input_paths: tuple[str, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        """The sentences below the table."""
        return tuple(self._layout.notes)

    def tidy(self) -> pl.DataFrame:
        """Return the visible terms, unrounded, with the columns `model`, `label` and those of `Fit.tidy`.

        If any model was fitted on a level of `by`, the column `subgroup` follows `model`.
        """
        return self._estimates.clone()

    def to_text(self) -> str:
        """Return plain text, aligned on the decimal points."""
        return self._layout.render_text()

    def to_markdown(self) -> str:
        """Return a pipe table, as GitHub and Pandoc read it."""
        return render_markdown(self._layout)

    def to_latex(self, *, label: str | None = None, standalone: bool = False) -> str:
        r"""Return a booktabs table: a float if it has a title, and a longtable if it is longer than a page.

        Parameters
        ----------
        label : str, optional
            The key for ``\ref``.
        standalone : bool, default False
            Whether to return a complete document.
        """
        return render_latex(self._layout, label, standalone)

    def to_html(self, *, standalone: bool = False) -> str:
        """Return a table element with inline styles.

        Parameters
        ----------
        standalone : bool, default False
            Whether to return a complete document.
        """
        if not standalone:
            return self._layout.render_html()
        title = html.escape(escape_control_characters(self._layout.title)) or "Regression table"
        body = f'<body style="font-family:Times New Roman,serif;margin:2em">\n{self.to_html()}\n</body>'
        return f'<!DOCTYPE html>\n<html><head><meta charset="utf-8"><title>{title}</title></head>\n{body}</html>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table to a file.

        Parameters
        ----------
        path : str or path-like
            Its suffix selects the format: .txt, .md, .tex, .html, .docx or .xlsx.
        """
        if (suffix := Path(path).suffix.lower()) not in _SUFFIXES:
            raise DataError(f"Cannot infer a format for {os.fspath(path)}.", f"End it in {', '.join(_SUFFIXES)}.")
        with write_atomically(path, inputs=self._input_paths) as temporary_path:
            if suffix == ".docx":
                write_word(self._layout, temporary_path)
            elif suffix == ".xlsx":
                write_excel(self._layout, temporary_path)
            else:
                renderers = {".txt": Table.to_text, ".md": Table.to_markdown, ".tex": Table.to_latex}
                text = self.to_html(standalone=True) if suffix == ".html" else renderers[suffix](self)
                temporary_path.write_text(text + "\n", encoding="utf-8")

    def _append_warnings(self) -> TableLayout:
        return replace(self._layout, notes=(*self.notes, *self.warnings))

    def __repr__(self) -> str:
        return self._append_warnings().render_text()

    def _repr_html_(self) -> str:
        return self._append_warnings().render_html()


def table(
    fits: TidyResult | Iterable[TidyResult] | Mapping[str, TidyResult],
    *more: TidyResult,
    names: Sequence[str] | None = None,
    keep: Names = None,
    drop: Names = None,
    rename: Mapping[str, str] | None = None,
    statistics: str | Sequence[str] = ("n", "r2", "adj_r2", "within_r2", "pseudo_r2"),
    below: str | None = "se",
    stars: bool | Sequence[float] = True,
    digits: int = 3,
    level: float = 0.95,
    title: str = "",
    decimals: int | None = None,
    rows: Mapping[str, Iterable[object]] | None = None,
    notes: str | Iterable[str] | None = None,
    groups: Mapping[str, int] | Iterable[tuple[str, int]] | None = None,
    labels: bool = True,
    escape: bool = True,
    exponentiate: bool = False,
) -> Table:
    """Set models side by side, with rows for their fixed effects, standard errors and samples.

    Parameters
    ----------
    fits : Fit, Fits, iterable of these, or dict of str to these
        The models, or other results whose ``tidy()`` has a column `estimate`.
        The keys of a dict are the column headings. A level of `by` is a spanning heading.
    *more : Fit or Fits
        Further models.
    names : sequence of str, optional
        The column headings, in place of (1), (2), ...
    keep, drop : str or iterable of str, optional
        The terms to show, in that order, or to hide. The name of a factor selects all its levels, and ``*``
        matches any text.
    rename : dict of str to str, optional
        Labels for terms, factors, outcomes, fixed effects and clusters.
    statistics : str or sequence of str, default ("n", "r2", "adj_r2", "within_r2", "pseudo_r2")
        The columns of `Fit.glance` to show in the last rows, or "outcome_mean". "cv_rmse", "cv_r2" and
        "cv_deviance" are held-out errors, from ``fit.cross_validate(10, seed=0)``.
    below : {"se", "t", "p", "ci", None}, default "se"
        What to show below each estimate: its standard error, t statistic, p-value or confidence interval.
    stars : bool or sequence of float, default True
        The significance levels that add a star each. True is (0.05, 0.01, 0.001).
    digits : int, default 3
        The number of significant digits.
    level : float, default 0.95
        Confidence level of the intervals.
    title : str, optional
        The caption.
    decimals : int, optional
        A fixed number of decimals, in place of `digits`.
    rows : dict of str to sequence, optional
        Extra rows, each with one value for each model.
    notes : str or iterable of str, optional
        Sentences to add below the table.
    groups : dict of str to int, or iterable of (str, int), optional
        Spanning headings, each with its number of columns. An empty heading leaves its columns blank.
    labels : bool, default True
        Whether to show the variable labels of the data file in place of names.
    escape : bool, default True
        If False, the text of `rename`, `rows`, `notes` and `names` is LaTeX, HTML or Markdown, and is not escaped.
    exponentiate : bool, default False
        Whether to show odds ratios for logit models, and ratios of rates or means for those with a log link.

    Returns
    -------
    Table

    Examples
    --------
    >>> wages = pb.example("wages")
    >>> fits = [pb.regress("wage ~ educ", wages), pb.regress("wage ~ educ + exper", wages)]
    >>> print(pb.table(fits, keep="educ", statistics="n"))
    ---...
    Outcome: wage        (1)         (2)
    ---...
    educ               0.541***    0.644***
                      (0.0532)    (0.0538)
    ---...
    """
    results, names, collections = options.resolve_results(fits, more, names, escape)
    if not isinstance(below, str | None) or below not in contents.LEGENDS:
        raise FormulaError(t"{Argument('below', below)} is not valid.", "Choose from 'se', 't', 'p', 'ci' and None.")
    columns = [build_column(result, level, below == "ci") for result in results]
    columns = exponentiate_columns(columns) if exponentiate else columns
    precision, thresholds = options.Precision(digits, decimals), options.resolve_star_thresholds(stars)
    spanning_headings = options.resolve_groups(groups, len(columns))
    extra_rows = options.build_extra_rows(rows, len(columns), precision, escape)
    name_labels = resolve_labels(columns, rename, labels, escape)

    terms_by_model = list_column_terms(columns, name_labels)
    ordered_labels = select_labels(terms_by_model, keep, drop)
    visible_labels = set(ordered_labels)
    visible_terms = [[term for term in terms if term.label in visible_labels] for terms in terms_by_model]
    cells_by_model = [
        contents.build_term_cells(column, terms, precision, below, thresholds)
        for column, terms in zip(columns, visible_terms)
    ]
    term_rows = []
    for label in ordered_labels:
        cells, lower_cells = zip(*(model_cells.get(label, ("", "")) for model_cells in cells_by_model))
        term_rows.append(Row(label, cells, lower_cells if any(lower_cells) else ()))
    statistics = [statistics] if isinstance(statistics, str) else statistics
    statistic_rows = contents.build_statistic_rows(columns, statistics, precision)

    models = [column.fit for column in columns]
    legend = contents.format_legend(below, thresholds, level)
    if all(column.selection or column.score for column in columns):
        legend = contents.LEGENDS["se"] if below == "se" and any(column.score for column in columns) else ""
    all_notes = [legend] if legend else []
    subgroups, sample_ids = list(map(get_subgroup_label, models)), assign_sample_indices(columns)
    if any(subgroups) and spanning_headings:
        extra_rows.insert(0, Row("Subgroup", subgroups))
    elif any(subgroups):
        spanning_headings = [(subgroup, len(list(run))) for subgroup, run in groupby(subgroups)]
    if has_unlabeled_samples(sample_ids, subgroups):
        letters = ["" if index is None else chr(ord("A") + index % 26) * (index // 26 + 1) for index in sample_ids]
        statistic_rows.insert(0, Row("Sample", letters))
        all_notes.append("The samples differ: only models with the same letter use the same observations.")
    if any(column.is_fit for column in columns) and not set(statistics).isdisjoint(HELD_OUT_STATISTICS):
        exception = " A penalized model has its own folds." * any(column.selection for column in columns)
        all_notes.append(
            f"Held-out statistics are from {HELD_OUT_FOLDS}-fold cross-validation, with any clusters whole.{exception}"
        )
    all_notes += contents.build_model_notes(columns, names, visible_terms, name_labels)
    hidden_names = (list_hidden_names(terms, visible_labels, name_labels) for terms in terms_by_model)
    all_notes += contents.format_by_model("Not shown", hidden_names, names)
    if levels := [format_failed_level(item, failure) for item in collections for failure in item.failed]:
        models_text = format_count(len(levels), "model")
        all_notes.append(f"Not fitted: {models_text}, with {format_list(list(dict.fromkeys(levels)))}.")
    all_notes += options.resolve_notes(notes, escape)

    outcomes = [model.outcome if (model := column.model or column.score) else "" for column in columns]
    outcomes = [name_labels.get(outcome, outcome) for outcome in outcomes]
    if len(set(outcomes)) > 1:
        header = Row("", names, outcomes)
    else:
        header = Row(outcomes[0] and fill_template("Outcome: {}", outcomes[0]), names)
    specification_rows = [*extra_rows, *contents.build_specification_rows(columns, name_labels)]
    sections = [section for section in (term_rows, specification_rows, statistic_rows) if section]
    alignments = ["left", *["center"] * len(columns)]
    layout = TableLayout(header, sections, alignments, str(title), all_notes, is_framed=True, groups=spanning_headings)
    frames = [
        pl.DataFrame([(str(name), str(term.label), term.name) for term in terms], _LABEL_SCHEMA, orient="row").join(
            column.estimates, on="term", maintain_order="left"
        )
        for name, column, terms in zip(names, columns, visible_terms)
    ]
    estimates = pl.concat(frames)
    if any(subgroups):
        labels_by_row = [subgroup or None for subgroup, frame in zip(subgroups, frames) for _ in range(frame.height)]
        estimates.insert_column(1, pl.Series("subgroup", labels_by_row, pl.String))
    warnings = [note for item in collections for note in (*describe_failures(item), *item.notes)]
    warnings += _collect_warnings(columns, names)
    input_paths = tuple(path for column in columns if column.sample for path in column.sample.source.paths)
    return Table(layout, tuple(warnings), any(sample_ids), estimates, input_paths)


def _collect_warnings(columns: Sequence[Column], names: Sequence[str]) -> tuple[str, ...]:
    """Return each distinct note of the fits, after the names of its models unless all have it."""
    names_by_note: dict[str, list[str]] = {}
    for column, name in zip(columns, names):
        for note in getattr(column.result, "notes", ()):
            names_by_note.setdefault(note, []).append(name)
    return tuple(
        note if len(group) == len(columns) else Message(f"{', '.join(group)}:", note)
        for note, group in names_by_note.items()
    )
