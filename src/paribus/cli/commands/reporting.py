"""Commands that make tables, plots and reports."""

import csv
from types import SimpleNamespace

import click

import paribus as pb
from paribus.cli.command import Option, command, make_section
from paribus.cli.inputs import (
    count_formulas,
    fit_formula,
    fit_formulas,
    get_keywords,
    open_data,
    parse_pair,
    require_options,
)
from paribus.cli.options import (
    COMMON_SAMPLE,
    DATA,
    FIGURE_OUTPUT,
    LEVEL,
    MANY_MODELS,
    MODEL,
    MODELS,
    OUTPUT,
    READER,
    REPORT_OUTPUT,
    make_choice,
)
from paribus.cli.output import (
    TABLE_FORMATS,
    collect_fit_notes,
    collect_many_notes,
    print_notes,
    save_figure,
    write_table,
    write_text,
)
from paribus.errors import FormulaError
lazy from paribus.cli.serialization import list_failure_records, list_model_records, to_json
lazy from paribus.reporting.tables.options import check_model_count

_FIGURE_TITLE = Option("--title", "the title of the figure", "TEXT")
# Each kind of plot, with its required options and its optional ones.
_PLOTS = {
    "coefficients": ((), ("term", "level", "separate_scales", "by", "common_sample")),
    "specification-curve": (("term",), ("level", "by", "common_sample")),
    "lines": (("x",), ("by", "label", "level", "no_points")),
    "plane": (("x", "y"), ("label",)),
    "added-variable": (("term",), ("label", "level")),
    "residuals": ((), ("label",)),
    "qq": ((), ("label",)),
}


def _parse_row(text: str) -> tuple[str, list[str]]:
    """Split LABEL=A,B at its last equals sign. A value that contains a comma is quoted, as in a CSV file."""
    label, values = parse_pair("--row", text, "Controls=No,Yes", from_end=True)
    return label, [value.strip() for line in csv.reader(values.splitlines(), skipinitialspace=True) for value in line]


def _parse_group(text: str) -> tuple[str, int]:
    """Split LABEL=N, in which LABEL may be empty."""
    heading, separator, count = text.rpartition("=")
    if not (separator and count.strip().isdecimal()):
        raise FormulaError(
            f"--group takes a heading, = and a number of columns, not {text!r}.", "Write it as in --group Men=2."
        )
    return heading.strip(), int(count)


@command(
    "table",
    "'log(wage) ~ female' 'log(wage) ~ female + educ' --example wages --rename 'educ=Years of schooling'",
    MANY_MODELS,
    Option("--name", "a column's heading (once for each model)", "TEXT", "names", multiple=True),
    Option("--keep", "a term or * pattern to show, in this order (repeatable)", "TERM", multiple=True),
    Option("--drop", "a term or * pattern to hide (repeatable)", "TERM", multiple=True),
    Option("--rename", "a label for a term, outcome or fixed effect (repeatable)", "NAME=LABEL", multiple=True),
    Option("--statistic", "n, r2, outcome_mean, aic, ... (repeatable)", "NAME", "statistics", multiple=True),
    make_choice("--below", "what goes under each estimate (default se)", "se", "t", "p", "ci", "none", default="se"),
    Option("--star", "a significance level that earns a star (repeatable)", "P", "stars", type=float, multiple=True),
    Option("--no-stars", "show no stars", is_flag=True),
    Option("--digits", "significant digits (default 3)", "N", type=int),
    Option("--decimals", "a fixed number of decimals, in place of --digits", "N", type=int),
    Option("--exponentiate", "with --family, show odds ratios or rate ratios", is_flag=True),
    Option("--title", "the caption", "TEXT"),
    Option("--row", "an extra row, with a value for each model (repeatable)", "LABEL=A,B", "rows", multiple=True),
    Option("--note", "a sentence below the table (repeatable)", "TEXT", "notes", multiple=True),
    Option("--group", "a heading that spans N columns (repeatable)", "LABEL=N", "groups", multiple=True),
    Option("--no-labels", "show names, not the file's variable labels", is_flag=True),
    Option("--no-escape", "pass on markup in --rename, --row, --note and --name", is_flag=True),
    make_section("Output", LEVEL, make_choice("--format", "the output format (default text)", *TABLE_FORMATS), OUTPUT),
)
def run_table(args: SimpleNamespace) -> None:
    """Set models side by side, as text, Markdown, LaTeX, HTML, Word or Excel."""
    check_model_count(count_formulas(args))  # Before any model is fitted.
    fits = fit_formulas(args)
    table = pb.table(
        fits,
        names=args.name,
        rename=dict(parse_pair("--rename", text, "educ=Schooling") for text in args.rename or ()),
        rows=dict(map(_parse_row, args.row or ())),
        notes=args.note,
        groups=list(map(_parse_group, args.group or ())),
        labels=not args.no_labels,
        escape=not args.no_escape,
        below=None if args.below == "none" else args.below,
        stars=not args.no_stars and (args.star or True),
        **({"statistics": args.statistic} if args.statistic else {}),
        **get_keywords(args, "keep", "drop", "digits", "decimals", "title", "level", "exponentiate"),
    )
    notes = list(table.warnings)
    if args.format == "json":
        models = [item | {"coefficients": fit.tidy(args.level)} for item, fit in zip(list_model_records(fits), fits)]
        record = {"models": models, "failed": list_failure_records(fits), "notes": [*table.notes, *fits.notes]}
        write_text(args.output, [to_json(record), "\n"])
    else:
        write_table(args, table)
    if args.format == "csv" and table.samples_differ and not args.by:
        notes.append("The samples differ: not all models use the same observations.")
    print_notes(notes)


@command(
    "plot",
    "lines 'wage ~ educ + female' --example wages --x educ --by female --output lines.html",
    click.Argument(["kind"], metavar="KIND", type=click.Choice(_PLOTS), help=", ".join(_PLOTS)),
    MODELS,
    Option("--x", "lines, plane: the column on the first axis", "COLUMN"),
    Option("--y", "plane: the column on the second axis", "COLUMN"),
    Option("--by", "lines: a line for each level; otherwise a fit for each (repeatable)", "COLUMN", multiple=True),
    COMMON_SAMPLE,
    Option("--term", "the term to plot; for coefficients, repeatable", "TERM", multiple=True),
    Option("--label", "the column that labels the points", "COLUMN"),
    Option("--level", "the confidence level of bands and bars (default 0.95)", "P", type=float),
    Option("--no-points", "lines: hide the observations", is_flag=True),
    Option("--separate-scales", "coefficients: give each term its own scale", is_flag=True),
    _FIGURE_TITLE,
    FIGURE_OUTPUT,
)
def run_plot(args: SimpleNamespace) -> None:
    """Plot a model as HTML, PNG, SVG or PDF.

    `coefficients` and `specification-curve` take several models. To plot the data alone, see `paribus bubble`.
    """
    required, optional = _PLOTS[args.kind]
    options = get_keywords(args, "x", "y", "by", "term", "label", "level")
    options |= {name: True for name in ("no_points", "separate_scales", "common_sample") if getattr(args, name)}
    require_options(f"plot {args.kind}", required, options)
    if unused := [name for name in options if name not in required + optional]:
        raise FormulaError(f"plot {args.kind} does not take --{unused[0].replace('_', '-')}.", "Leave it out.")
    options["title"] = args.title
    if options.pop("no_points", False):
        options["points"] = False
    terms, columns = options.pop("term", []), options.pop("by", [])
    options.pop("common_sample", None)
    if len(terms) > 1 and args.kind != "coefficients":
        raise FormulaError(f"plot {args.kind} takes one --term, not {len(terms)}.", "Give only one.")
    if args.kind == "lines" and columns:
        if len(columns) > 1:
            raise FormulaError(f"plot lines takes one --by, not {len(columns)}.", "Give only one.")
        options["by"], args.by = columns[0], None  # It selects the lines of one fit.
    fits = fit_formulas(args)
    if args.kind == "coefficients":
        figure = pb.plot.coefficients(fits, terms or None, **options)
    elif args.kind == "specification-curve":
        figure = pb.plot.specification_curve(fits, *terms, **options)
    elif len(fits) > 1:
        fix = "Give only one. The plots that take several are coefficients and specification-curve."
        raise FormulaError(f"plot {args.kind} takes one model, not {len(fits):,}.", fix)
    else:
        figure = getattr(pb.plot, args.kind.replace("-", "_"))(fits[0], *terms, **options)
    save_figure(figure, args.output)
    print_notes(collect_many_notes(fits))


@command(
    "bubble",
    "--example gapminder --x gdpPercap --y lifeExp --size pop --color continent --frame year --output world.html",
    Option("--x", "the column on the horizontal axis", "COLUMN", required=True),
    Option("--y", "the column on the vertical axis", "COLUMN", required=True),
    Option("--size", "the column that gives each bubble's area", "COLUMN"),
    Option("--color", "the column that gives its color", "COLUMN"),
    Option("--label", "the column that labels it", "COLUMN"),
    Option("--frame", "animate over this column", "COLUMN"),
    *(DATA, READER, _FIGURE_TITLE, FIGURE_OUTPUT),
)
def run_bubble(args: SimpleNamespace) -> None:
    """Plot the data as a bubble chart, static or animated."""
    columns = get_keywords(args, "x", "y", "size", "color", "label", "frame", "title")
    save_figure(pb.plot.bubble(open_data(args), **columns), args.output)


@command("report", "'Murder ~ Assault + UrbanPop' --example usarrests --output report.html", MODEL, REPORT_OUTPUT)
def run_report(args: SimpleNamespace) -> None:
    """Write one HTML or Word file with the table, its interpretation, plots and diagnostics."""
    fit = fit_formula(args)
    fit.report(args.output)
    print_notes(collect_fit_notes(fit))
