"""Commands that predict, and that measure the accuracy of predictions."""

from types import SimpleNamespace
from typing import Any

from paribus.cli.command import Option, command
from paribus.cli.inputs import build_fitter, fit_formula, get_fold_keywords, get_keywords, open_data, scan_path
from paribus.cli.options import (
    FAMILY,
    FITTED_OR_SAVED_MODEL,
    LEVEL,
    MODEL,
    PATH,
    RESULT,
    ROWS,
    SINGLETONS,
    VALIDATED_MODEL,
    make_choice,
)
from paribus.cli.output import collect_fit_notes, collect_sample_notes, show_document
from paribus.cli.saved import load_model
from paribus.errors import DataError, FormulaError
lazy from paribus.cli.rows import show_predictions, show_rows
lazy from paribus.postestimation.prediction.predict import describe_scale
lazy from paribus.postestimation.validation.scores import Score

_SCALE_HELP = "the outcome as written (default), or a logged outcome on its original scale"


def _load_and_open_new_data(args: SimpleNamespace) -> tuple[Any, Any]:
    """With --model, the first argument is the data to predict, and not a formula."""
    if len(paths := list(get_keywords(args, "formula", "data", "new").values())) > 1:
        raise FormulaError(
            f"--model takes one file of rows and no formula, not {paths[0]!r} and {paths[1]!r}.", "Leave one out."
        )
    data_args = SimpleNamespace(vars(args), data=next(iter(paths), None))
    del data_args.new
    return load_model(args, reads_data=True), open_data(data_args)


def _fit_and_open_new_data(args: SimpleNamespace) -> tuple[Any, Any, list[str]]:
    """Return the model, the rows to predict, and the model's notes."""
    if args.model is not None:
        return *_load_and_open_new_data(args), []
    if args.formula is None:
        raise FormulaError("There is no model.", "Give a formula and its data, or a saved model with --model.")
    if args.new == args.data == "-":
        raise DataError("Standard input cannot be both the data and --new.", "Name a file for one of them.")
    fit_model, data = build_fitter(args), open_data(args)
    # --sheet and --skip describe one file, so they apply to --new only when the data is an example.
    ignored_options = ("sheet", "skip") if args.example is None else ()
    new_data = data if args.new is None else scan_path(args, args.new, ignored_options)
    fit = fit_model(args.formula, data)
    return fit, new_data, collect_fit_notes(fit)


@command(
    "predict",
    "'wage ~ educ' --example wages --new applicants.csv --interval prediction",
    FITTED_OR_SAVED_MODEL,
    Option("--new", "the rows to predict, read with the same options (default: the data itself)", "DATA", type=PATH),
    make_choice("--scale", f"{_SCALE_HELP}, or the linear predictor", "response", "original", "link"),
    make_choice("--interval", "for the mean, or for one new outcome", "confidence", "prediction"),
    Option("--extrapolation", "add a column that marks inputs outside their range in the fit", is_flag=True),
    make_choice("--unknown", "what an unseen level gives (default error)", "error", "null"),
    LEVEL,
    ROWS,
)
def run_predict(args: SimpleNamespace) -> None:
    """Predict the outcome for each row of a file.

    With a saved model, give only the rows: paribus predict --model model.json applicants.csv
    """
    model, new_data, notes = _fit_and_open_new_data(args)
    options = get_keywords(args, "interval", "level", "scale", "unknown")
    notes.append(describe_scale(model._get_predictive_model().predictor, args.scale or "response"))
    show_predictions(
        args, new_data, lambda path: model.predict(new_data, path=path, extrapolation=True, **options), notes
    )


@command(
    "score",
    "'wage ~ educ' --example wages --new applicants.csv",
    FITTED_OR_SAVED_MODEL,
    Option("--new", "the rows to score, with their outcomes, read with the same options", "DATA", type=PATH),
    make_choice("--scale", _SCALE_HELP, "response", "original"),
    RESULT,
)
def run_score(args: SimpleNamespace) -> None:
    """Measure the prediction error on new rows.

    With a saved model, give only the rows: paribus score --model model.json applicants.csv
    """
    if args.new is None and args.model is None:
        raise DataError(
            "There are no new rows to score.", "Name their file with --new, or use `paribus cross-validate`."
        )
    model, new_data, notes = _fit_and_open_new_data(args)
    _show_score(args, model.score(new_data, **get_keywords(args, "scale")), notes)


@command(
    "cross-validate", "'log(wage) ~ educ + exper' --example wages --seed 1", VALIDATED_MODEL, SINGLETONS, FAMILY, RESULT
)
def run_cross_validate(args: SimpleNamespace) -> None:
    """Measure the prediction error on held-out rows."""
    fit = fit_formula(SimpleNamespace(vars(args), vcov=None, time=None))
    _show_score(args, fit.cross_validate(**get_fold_keywords(args)), collect_sample_notes(fit))


def _show_score(args: SimpleNamespace, score: Score, notes: list[str]) -> None:
    names = ("outcome", "method", "n", "rmse", "std_error", "r2", "deviance", "seed", "dropped")
    show_document(args, score.build_document(), score.tidy(), {name: getattr(score, name) for name in names}, notes)


@command("augment", "'Murder ~ Assault' --example usarrests --keep State", MODEL, ROWS)
def run_augment(args: SimpleNamespace) -> None:
    """Give each row's fitted value and residual.

    Both are empty where the row was dropped.
    """
    fit_model, data = build_fitter(args), open_data(args)
    fit = fit_model(args.formula, data)
    show_rows(args, data, fit.augment, collect_fit_notes(fit))
