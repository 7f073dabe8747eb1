"""Write results to standard output or a file, and notes to standard error."""

import codecs
import io
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any
lazy import unicodedata

lazy import polars as pl

from paribus.cli.messages import format_for_shell
from paribus.errors import DataError
lazy from paribus.cli.serialization import list_failure_records, to_json, to_record
lazy from paribus.data.csv_output import iter_csv
lazy from paribus.data.output import write_atomically
lazy from paribus.formatting.document import BulletList, DefinitionList, Document, Element
lazy from paribus.formatting.text import escape_control_characters
lazy from paribus.models.description import describe_dropped, describe_omitted, format_drop_counts
lazy from paribus.models.many.collection import FitCollection, build_model_labels
lazy from paribus.models.statistics import FitStatistics
lazy from paribus.reporting.model_lists import collect_model_notes, describe_failures
lazy from paribus.reporting.plots.export import save

TABLE_FORMATS = ("text", "markdown", "latex", "html", "word", "excel", "json", "csv")
_BINARY_SUFFIXES = {"parquet": ".parquet", "word": ".docx", "excel": ".xlsx"}
_TEXT_SUFFIXES = {"text": ".txt", "json": ".json", "csv": ".csv", "markdown": ".md", "latex": ".tex", "html": ".html"}
_TO_ASCII = {"²": "2", "×": "x", "−": "-", "–": "-", "—": "-", "≈": "~", "≤": "<=", "≥": ">=", "±": "+-", "χ": "chi"}


def resolve_format(requested: str | None, path: str | None, choices: Sequence[str]) -> str:
    """Return the `requested` format, or else that of the suffix of `path`, or else the first of `choices`."""
    suffix = os.path.splitext(path or "")[1].lower()
    formats = {(_TEXT_SUFFIXES | _BINARY_SUFFIXES)[name]: name for name in choices}
    name = requested or (formats.get(suffix) if suffix else choices[0])
    if name is None:
        raise DataError(f"Cannot infer the format of {path}.", f"End it in {', '.join(formats)}, or give --format.")
    if _BINARY_SUFFIXES.get(name, suffix) != suffix:
        raise DataError(f"A {name} file cannot be printed.", f"Name one, as in --output out{_BINARY_SUFFIXES[name]}.")
    return name


def show_document(
    args: SimpleNamespace, document: Document, frame: pl.DataFrame, record: Mapping[str, Any], notes: Sequence[str] = ()
) -> None:
    """Write `document` as text, `frame` as CSV or `record` as JSON, then print `notes` and the document's own."""
    notes = list(dict.fromkeys([*notes, *document.notes]))
    if args.format == "json":
        write_text(args.output, [to_json({**record, "notes": notes}), "\n"])
    elif args.format == "csv":
        write_text(args.output, iter_csv([frame]), machine_readable=True)
    else:
        saved_notes = [format_for_shell(note) for note in notes if args.output]
        document = Document(document.title, [_format_element(element) for element in document.elements], saved_notes)
        write_text(args.output, [document.render_text(), "\n"])
    print_notes(notes)


def _format_element(element: Element) -> Element:
    if isinstance(element, BulletList):
        return replace(element, items=[format_for_shell(item) for item in element.items])
    return format_for_shell(element) if isinstance(element, str) else element


def show_result(
    args: SimpleNamespace,
    fit: FitStatistics | FitCollection[Any],
    result: Any,
    key: str = "",
    *options: Any,
    **fields: Any,
) -> None:
    """Write a result that is derived from `fit`, which may be several fits.

    `options`, such as the confidence level, go to its `tidy` and `build_document`. In JSON, the tidy frame is stored
    under `key`, or inlined as one record if `key` is empty, and `fields` follow it.
    """
    frame = result.tidy(*options)
    record = {**({key: frame} if key else to_record(result)), **fields}
    if isinstance(fit, FitStatistics):
        record, notes = {"n": fit.n, **record, "dropped": fit.dropped}, collect_fit_notes(fit)
    else:
        labels = build_model_labels(fit, ("n", "dropped")).to_dicts()
        models = [{**label, "n": item.n, "dropped": item.dropped} for label, item in zip(labels, fit)]
        record, notes = {**record, "models": models, "failed": list_failure_records(fit)}, collect_many_notes(fit)
    show_document(args, result.build_document(*options), frame, record, notes)


def show_selection(args: SimpleNamespace, model: Any, fields: Mapping[str, Any]) -> None:
    """Save and show a penalized or selected `model`. `fields` are added to its JSON."""
    if getattr(args, "save", None) is not None:
        model.save(args.save)
    record = {
        "formula": model.formula,
        "estimator": model.estimator_name,
        **model.glance().row(0, named=True),
        "coefficients": model.tidy(),
        **fields,
        "seed": model.seed,
        "cv_dropped": model.cv_dropped,
        "dropped": model.dropped,
    }
    counts = {"dropped from the fit": model.dropped, "with no held-out prediction": model.cv_dropped}
    notes = [f"Observations {label}: {format_drop_counts(reasons)}." for label, reasons in counts.items() if reasons]
    if model.seed is not None and getattr(args, "seed", None) is None:
        notes.append(f"The folds are random, with seed {model.seed}.")
    show_document(args, model.build_document(), model.tidy(), record, notes if args.format == "csv" else [])


def write_table(args: SimpleNamespace, table: Any) -> None:
    """Write `table` in `args.format`, which is any of `TABLE_FORMATS` but JSON."""
    if args.format == "csv":
        write_text(args.output, iter_csv([table.tidy()]), machine_readable=True)
    elif args.format in ("word", "excel"):
        table.save(args.output)
    else:
        text = table.to_html(standalone=True) if args.format == "html" else getattr(table, f"to_{args.format}")()
        write_text(args.output, [text, "\n"], machine_readable=args.format != "text")


def collect_fit_notes(fit: FitStatistics) -> list[str]:
    """Return the notes of `fit`, after its dropped observations and omitted terms, for output without its summary."""
    return [*collect_sample_notes(fit), *fit.notes]


def collect_sample_notes(fit: FitStatistics) -> list[str]:
    counts = describe_dropped(fit, counts_other_levels=False)
    dropped = [f"Observations dropped from the fit: {counts}."] if counts else []
    omitted = [f"Omitted from the fit: {'; '.join(describe_omitted(fit))}."] if fit.omitted else []
    return [*dropped, *omitted]


def collect_many_notes(fits: FitCollection[Any]) -> list[str]:
    """Return every failure of `fits`, and then the notes of the collection and of its models."""
    return [*describe_failures(fits, max_count=None), *fits.notes, *collect_model_notes(fits, collect_fit_notes)]


def save_figure(figure: Any, path: str) -> None:
    save(figure, path)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print_error(DefinitionList([("Note:", format_for_shell(note))]).render_text())


def print_error(text: str) -> None:
    if sys.stderr is not None:
        _configure_encoding(sys.stderr)
        print(_escape_lines(text), file=sys.stderr, flush=True)


def write_text(path: str | None, chunks: Iterable[str], *, machine_readable: bool = False) -> None:
    """Write to `path`, or to standard output if it is None. Piped `machine_readable` text is UTF-8 in any locale."""
    if path is not None:
        with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(chunks)
    elif sys.stdout is not None:
        is_terminal = sys.stdout.isatty()
        _configure_encoding(sys.stdout, "utf-8" if machine_readable and not is_terminal else None)
        sys.stdout.writelines(map(_escape_lines, chunks) if is_terminal else chunks)
        sys.stdout.flush()


def _escape_lines(text: str) -> str:
    return "\n".join(map(escape_control_characters, text.split("\n")))


def _configure_encoding(stream: Any, encoding: str | None = None) -> None:
    if isinstance(stream, io.TextIOWrapper):
        codecs.register_error("paribus-ascii", _replace_unencodable)
        stream.reconfigure(encoding=encoding, errors="paribus-ascii")


def _replace_unencodable(error: Any) -> tuple[str, int]:
    """Handle an encoding error by transliterating the character to ASCII, or else by escaping it."""
    character = error.object[error.start]
    unaccented = unicodedata.normalize("NFKD", character).encode("ascii", "ignore").decode()
    return _TO_ASCII.get(character) or unaccented or ascii(character)[1:-1], error.start + 1
