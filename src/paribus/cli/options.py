"""The arguments and options that commands share."""

from typing import Any

import click

from paribus.cli.command import Option, make_section
lazy from paribus.cli.inputs import list_vcov_names
lazy from paribus.data.datasets import EXAMPLES

# It makes the shell complete file names. The library checks the path itself, which may be a glob pattern.
PATH = click.Path(readable=False)
_FIGURE_SUFFIXES = (".html", ".png", ".svg", ".pdf")


def _parse_level(text: str) -> float:
    if not 0 < float(text) < 1:
        raise click.BadParameter(f"{text} is not between 0 and 1. For 95% confidence intervals, give 0.95.")
    return float(text)


def _make_file_option(flag: str, description: str, suffixes: tuple[str, ...], **attributes: Any) -> Option:
    """Return an option for an output file, whose suffix is validated before any data is read."""
    choices = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"

    def check_suffix(ctx: click.Context, parameter: click.Parameter, path: str | None) -> str | None:
        if path is not None and not path.lower().endswith((*suffixes, ".htm")):
            raise click.BadParameter(f"Cannot infer a format from {path}. End its name in {choices}.")
        return path

    keyword = "path" if flag == "--output" else ""
    return Option(flag, f"{description} ({choices})", "PATH", keyword, type=PATH, callback=check_suffix, **attributes)


def _complete_example(ctx: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    return [name for name in EXAMPLES if name.startswith(prefix)]


def make_choice(flag: str, help: str, *choices: object, **settings: Any) -> Option:
    return Option(flag, help, type=click.Choice(choices), **settings)


FORMULA = click.Argument(["formula"], help="the model: 'y ~ x + z'; 'y ~ x | firm + year' absorbs fixed effects")
FORMULAS = click.Argument(["formulas"], help="the models, then the data or --example", nargs=-1, type=PATH)
DATA = click.Argument(["data"], required=False, help="a file, a quoted glob pattern, or - for stdin", type=PATH)

READER = make_section(
    "Data",
    Option("--example", "use a data set that `paribus examples` lists", "NAME", shell_complete=_complete_example),
    Option("--separator", "the character between fields, or tab, space, comma, semicolon", "CHAR"),
    Option("--decimal", "the decimal mark: . or ,", "MARK"),
    Option("--missing", "a value that means missing (repeatable); '' keeps NA as text", "TEXT", multiple=True),
    Option("--skip", "the number of lines above the header", "N", type=int),
    Option("--encoding", "the text encoding, such as cp1250", "NAME"),
    Option("--sheet", "a sheet's name, or its number counting from 1", "SHEET"),
    Option("--type", "a column's type: text, number, dmy, ... (repeatable)", "NAME=TYPE", "types", multiple=True),
    Option("--labels", "read a column as its value labels (repeatable)", "COLUMN", multiple=True),
    Option("--scheduler", "have the workers of this Dask cluster read the files", "ADDRESS"),
)
SAMPLE = make_section(
    "Sample",
    Option("--where", "the observations to use: \"age >= 45 & region != 'West'\"", "CONDITION"),
    Option("--weights", "precision or sampling weights", "COLUMN"),
    Option("--counts", "frequency weights, equivalent to repeating the rows", "COLUMN"),
)
SINGLETONS = make_section("Sample", Option("--keep-singletons", "keep singletons of the fixed effects", is_flag=True))
COVARIANCE = make_section(
    "Standard errors",
    Option(
        "--vcov",
        "iid, hc0 to hc3, cr1 to cr3, newey-west, driscoll-kraay or conley "
        "(default cr1 with --cluster, else hc1 with --weights, else iid)",
        "KIND",
        type=str.lower,
        shell_complete=lambda ctx, parameter, prefix: [name for name in list_vcov_names() if name.startswith(prefix)],
    ),
    Option("--cluster", "cluster by this column (repeatable, for multiway clustering)", "COLUMN", multiple=True),
    Option("--time", "newey-west, driscoll-kraay: the time variable", "COLUMN"),
    Option("--lags", "newey-west, driscoll-kraay: the maximum lag of autocorrelation", "N", type=int),
    Option("--step", "newey-west, driscoll-kraay: the length of one lag, or observed", "STEP"),
    Option("--unit", "newey-west: the unit of a panel", "COLUMN"),
    Option("--lat", "conley: latitude in degrees", "COLUMN"),
    Option("--lon", "conley: longitude in degrees", "COLUMN"),
    Option("--km", "conley: the cutoff distance of spatial correlation", "KM", type=float),
)
FAMILY = make_section(
    "Generalized linear models",
    Option("--family", "fit poisson, logit, probit, negative-binomial or gamma by maximum likelihood", "NAME"),
    make_choice(
        "--bias-correction", "for logit and probit with fixed effects (default analytical)", "analytical", "none"
    ),
)
LINEAR_MODEL = (FORMULA, DATA, *SAMPLE, *SINGLETONS, *COVARIANCE, *READER)
MODEL = (*LINEAR_MODEL, *FAMILY)
MODELS = (FORMULAS, *SAMPLE, *SINGLETONS, *COVARIANCE, *READER, *FAMILY)
BY, COMMON_SAMPLE = make_section(
    "Many models",
    Option("--by", "fit each model on each level of this column (repeatable)", "COLUMN", multiple=True),
    Option("--common-sample", "use only the observations that every model can use", is_flag=True),
)
FOLDS = make_section(
    "Cross-validation",
    Option("--folds", "their number (default 10), a column of fold labels, or loo", "FOLDS"),
    Option("--group", "keep this column's groups in one fold; False ignores --cluster", "COLUMN"),
    Option("--cluster", "the default for --group", "COLUMN", multiple=True),
    Option("--time", "predict each block of these times from the earlier ones", "COLUMN"),
    Option("--seed", "the random seed; without it one is chosen and shown", "N", type=int),
)
VALIDATED_MODEL = (FORMULA, DATA, *FOLDS, *SAMPLE, *READER)
(SAVED,) = make_section(
    "Saved model", Option("--model", "use this file from --save, in place of a formula", "PATH", type=PATH)
)
FITTED_OR_SAVED_MODEL = (click.Argument(["formula"], required=False, help=FORMULA.help), *MODEL[1:], SAVED)
MANY_MODELS = (*MODELS, BY, COMMON_SAMPLE)

LEVEL, FORMAT, OUTPUT, FIGURE_OUTPUT, REPORT_OUTPUT, PLOT = make_section(
    "Output",
    Option("--level", "the confidence level (default 0.95)", "P", type=_parse_level, default=0.95),
    make_choice("--format", "the output format (default text)", "text", "json", "csv"),
    Option("--output", "write to this file, whose suffix sets the default format", "PATH", "path", type=PATH),
    _make_file_option("--output", "the file to write", _FIGURE_SUFFIXES, required=True),
    _make_file_option("--output", "the file to write", (".html", ".docx"), required=True),
    _make_file_option("--plot", "also plot the result in this file", _FIGURE_SUFFIXES),
)
(SAVE,) = make_section("Output", Option("--save", "also save the model in this JSON file", "PATH", type=PATH))
RESULT = (FORMAT, OUTPUT)
ESTIMATES = (LEVEL, FORMAT, OUTPUT)
ROWS = make_section(
    "Output",
    Option("--keep", "copy this column, in place of the row number (repeatable)", "COLUMN", multiple=True),
    make_choice("--format", "the output format (default csv)", "csv", "json", "text", "parquet"),
    OUTPUT,
)
