"""Commands that describe data."""

from types import SimpleNamespace
from typing import Any

lazy import polars as pl

import paribus as pb
from paribus.cli.command import Option, command, make_section
from paribus.cli.inputs import get_keywords, open_data
from paribus.cli.options import DATA, OUTPUT, PLOT, READER, RESULT, make_choice
from paribus.cli.output import TABLE_FORMATS, print_notes, save_figure, show_document, write_table, write_text
lazy from paribus.cli.serialization import to_json
lazy from paribus.data.datasets import EXAMPLES
lazy from paribus.formatting.document import DefinitionList, Document
lazy from paribus.reporting.tables.describe import describe_columns

_COLUMN = Option("--column", "use only this column (repeatable)", "COLUMN", "columns", multiple=True)
_WEIGHTS = Option("--weights", "precision or sampling weights", "COLUMN")
_TABLE_OUTPUT = make_section(
    "Output",
    Option("--title", "the caption", "TEXT"),
    make_choice("--format", "the output format (default text)", *TABLE_FORMATS),
    OUTPUT,
)


@command(
    "describe",
    "--example gapminder",
    DATA,
    _COLUMN,
    Option("--by", "tabulate each group of this column; two groups get a balance test", "COLUMN"),
    _WEIGHTS,
    Option("--digits", "significant digits (default 3)", "N", type=int),
    READER,
    _TABLE_OUTPUT,
)
def run_describe(args: SimpleNamespace) -> None:
    """Show each column's type, missing values, range and levels.

    With --by, --weights, --digits, --title or a document format, make a table of descriptive statistics instead.
    """
    keywords = get_keywords(args, "by", "weights", "digits", "title")
    if keywords or args.format not in ("text", "json", "csv"):
        table = pb.describe(open_data(args), args.column, **keywords)
        differences = {"differences": table.differences} if table.has_differences else {}
        _show_table(args, table, {"statistics": table.tidy(), **differences})
        return
    result = describe_columns(open_data(args), args.column)
    columns = [{**row, "levels": result.levels.get(row["column"])} for row in result.tidy().to_dicts()]
    show_document(args, result.build_document(), result.tidy(), {"rows": result.rows, "columns": columns})


@command(
    "correlate",
    "--example usarrests --method spearman",
    DATA,
    _COLUMN,
    make_choice("--method", "correlate values or ranks (default pearson)", "pearson", "spearman"),
    _WEIGHTS,
    Option("--no-stars", "show no stars", is_flag=True),
    Option("--digits", "decimals (default 2)", "N", type=int),
    READER,
    _TABLE_OUTPUT,
    PLOT,
)
def run_correlate(args: SimpleNamespace) -> None:
    """Show the correlation of each pair of numeric columns."""
    keywords = get_keywords(args, "method", "weights", "digits", "title")
    table = pb.correlate(open_data(args), args.column, stars=not args.no_stars, **keywords)
    if args.plot is not None:
        save_figure(table.plot(title=args.title), args.plot)
    _show_table(args, table, {"method": table.method, "correlations": table.tidy()})


def _show_table(args: SimpleNamespace, table: Any, record: dict[str, Any]) -> None:
    """Write `table`, or `record` as JSON, and print the notes that the output does not show."""
    notes = [*table.warnings, *table.notes]
    if args.format == "json":
        write_text(args.output, [to_json({**record, "dropped": table.dropped, "notes": notes}), "\n"])
    else:
        write_table(args, table)
    print_notes(notes if args.format in ("json", "csv") else table.warnings)


@command("examples", "", RESULT)
def run_examples(args: SimpleNamespace) -> None:
    """List the data sets that come with paribus."""
    rows, elements = [{"name": name, **vars(example)} for name, example in EXAMPLES.items()], []
    for name, example in EXAMPLES.items():
        source, usage = f"Source: {example.source}", f"paribus regress '{example.formula}' --example {name}"
        elements.append(DefinitionList([(name.ljust(10), example.description), ("", source), ("", usage)]))
    show_document(args, Document("", elements), pl.DataFrame(rows), {"examples": rows})
