"""Commands that fit a model."""

from types import SimpleNamespace
from typing import Any

import click
lazy import polars as pl

import paribus as pb
from paribus.cli.command import Option, command
from paribus.cli.inputs import fit_one_or_many, get_keywords, get_model_keywords, open_data
from paribus.cli.options import COVARIANCE, DATA, ESTIMATES, FORMULA, MANY_MODELS, PATH, READER, RESULT, SAMPLE, SAVE
from paribus.cli.output import collect_fit_notes, collect_many_notes, show_document, show_result, show_selection
from paribus.cli.saved import load_model
from paribus.errors import EstimationError
lazy from paribus.api.loaded import LoadedFit
lazy from paribus.cli.serialization import build_fit_record, list_failure_records, list_model_records
lazy from paribus.data.sources.dispatch import open_source
lazy from paribus.formatting.document import Document
lazy from paribus.reporting.many import build_styled_summaries
lazy from paribus.reporting.summary import build_summary

_STYLE = Option("--style", "use this layout", type=click.Choice(("stata", "excel", "r"), case_sensitive=False))
_GROUP = Option("--group", "the column that identifies the groups", "COLUMN", required=True)
_WEIGHTED = Option("--weighted", "weight groups by their size", is_flag=True)
_PANEL = (FORMULA, DATA, _GROUP, *SAMPLE, *COVARIANCE, *READER)
_GRUNFELD = "'inv ~ value + capital' --example grunfeld --group firm"


@command("regress", "'Murder ~ Assault + UrbanPop + Rape' --example usarrests", MANY_MODELS, _STYLE, ESTIMATES, SAVE)
def run_regress(args: SimpleNamespace) -> None:
    """Fit by OLS, with fixed effects or instruments, or a GLM with --family.

    'y ~ x | firm + year' absorbs fixed effects, and 'y ~ x | price ~ cost' instruments price with cost.

    Several formulas, --by, 'c(y1, y2) ~ x' and 'y ~ x + csw(a, b)' each fit many models, as do sw, sw0, csw0 and mvsw.
    """
    fitted = fit_one_or_many(args)
    if isinstance(fitted, pb.Fit):
        _show_fit(args, fitted)
    else:
        _show_fits(args, fitted)


@command("between", _GRUNFELD, _PANEL, _WEIGHTED, _STYLE, ESTIMATES, SAVE)
def run_between(args: SimpleNamespace) -> None:
    """Fit OLS to the group means."""
    keywords = get_keywords(args, "group", "weighted") | get_model_keywords(args)
    _show_fit(args, pb.between(args.formula, open_data(args), **keywords))


@command("random-effects", _GRUNFELD, _PANEL, _STYLE, ESTIMATES, SAVE)
def run_random_effects(args: SimpleNamespace) -> None:
    """Fit a model with a random intercept for each group."""
    _show_fit(args, pb.random_effects(args.formula, open_data(args), group=args.group, **get_model_keywords(args)))


@command("hausman", _GRUNFELD, _PANEL, RESULT)
def run_hausman(args: SimpleNamespace) -> None:
    """Test random effects against fixed effects.

    Write the model without the group: both fits are made from it.
    """
    keywords, data = get_model_keywords(args), open_data(args)
    random_fit = pb.random_effects(args.formula, data, group=args.group, **keywords)
    effect = args.group if open_source(data).find(args.group) is None else f"`{args.group}`"
    within_fit = pb.regress(f"{args.formula} | {effect}", data, keep_singletons=True, **keywords)
    show_result(args, random_fit, pb.hausman(within_fit, random_fit))


@command("show", "model.json", click.Argument(["model"], help="a file from --save", type=PATH), _STYLE, ESTIMATES)
def run_show(args: SimpleNamespace) -> None:
    """Print a saved model."""
    if isinstance(model := load_model(args), LoadedFit):
        _show_fit(args, model)
    elif args.style is None:
        show_selection(args, model, {})
    else:
        raise EstimationError(f"This model has no --style. {model.inference_note}", "Leave it out.")


def _show_fits(args: SimpleNamespace, fits: pb.Fits) -> None:
    if args.format == "text":
        document = fits.build_document() if args.style is None else build_styled_summaries(fits, args.style, args.level)
        show_document(args, document, pl.DataFrame(), {})
        return
    frame, record = fits.tidy(args.level), {}
    if args.format == "json":
        record = {"models": list_model_records(fits), "coefficients": frame, "failed": list_failure_records(fits)}
    show_document(args, Document("", []), frame, record, collect_many_notes(fits))


def _show_fit(args: SimpleNamespace, fit: Any) -> None:
    if getattr(args, "save", None) is not None:
        fit.save(args.save)
    is_styled = args.style is not None and args.format == "text"
    document = fit.summary(args.style, args.level).build_document() if is_styled else build_summary(fit, args.level)
    # Unlike the summary and JSON, a CSV of coefficients does not show dropped observations and omitted terms.
    notes = collect_fit_notes(fit) if args.format == "csv" else ()
    show_document(args, document, fit.tidy(args.level), build_fit_record(fit, args.level), notes)
