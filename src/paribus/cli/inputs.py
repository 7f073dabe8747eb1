"""Convert parsed arguments to data, keyword arguments and fits."""

import os
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import paribus as pb
from paribus.errors import DataError, FormulaError, suggest_names
lazy from paribus.covariance.specification import VCOV_NAMES
lazy from paribus.data.output import write_atomically
lazy from paribus.formula.stepwise import expand_stepwise, is_multiple

_READER_OPTIONS = ("separator", "decimal", "missing", "skip", "encoding", "sheet", "type", "labels")
# Each covariance that has parameters, with its class, its required options and its optional ones.
_KERNELS = {
    "newey-west": ("NeweyWest", ("time", "lags"), ("unit", "step")),
    "driscoll-kraay": ("DriscollKraay", ("time", "lags"), ("step",)),
    "conley": ("Conley", ("lat", "lon", "km"), ()),
}


def get_keywords(args: SimpleNamespace, *names: str) -> dict[str, Any]:
    """Return the options among `names` that are set, so that the library's defaults apply to the rest."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def require_options(subject: str, names: Sequence[str], options: Collection[str]) -> None:
    if missing := [f"--{name}" for name in names if name not in options]:
        raise FormulaError(f"{subject} needs {' and '.join(missing)}.", "Add the missing options.")


def open_data(args: SimpleNamespace) -> Any:
    """Return the example or the files that `args` names, after checking the output paths."""
    if args.example is None:
        if args.data is None:
            raise DataError("There is no data.", "Name a file, or - for standard input, or give --example NAME.")
        return scan_path(args, args.data)
    if args.data is not None:
        raise DataError(f"Both {args.data} and --example {args.example} were given as the data.", "Leave one out.")
    if not hasattr(args, "new") and (unused := get_keywords(args, *_READER_OPTIONS)):
        raise DataError(f"--{next(iter(unused))} applies to a file, and an example is not one.", "Leave it out.")
    check_output_paths(args, ())
    return pb.example(args.example)


def scan_path(args: SimpleNamespace, path: str, ignored_options: Sequence[str] = ()) -> Any:
    options = get_keywords(args, *(name for name in _READER_OPTIONS if name not in ignored_options))
    if "type" in options:
        options["types"] = dict(parse_pair("--type", text, "zip=text", from_end=True) for text in options.pop("type"))
    if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise DataError("Nothing is piped to standard input.", "Name a file in place of -.")
    files = pb.scan(sys.stdin.buffer if path == "-" else path, **options)
    # With `< data.csv`, /dev/stdin is that file.
    check_output_paths(args, ["/dev/stdin"] if path == "-" else files.paths)
    return files


class _DryRun(Exception):
    """Exits `write_atomically` after its checks, without replacing the target."""


def check_output_paths(args: SimpleNamespace, input_paths: Sequence[str]) -> None:
    """Reject an output that cannot be written or would overwrite an input, before any computation."""
    paths = get_keywords(args, "output", "plot", "save", "save_draws").values()
    input_paths = [*input_paths, *get_keywords(args, "model").values()]
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise DataError("Two outputs have the same path, so one would be lost.", "Give each its own.")
    for path in paths:
        with suppress(_DryRun), write_atomically(path, inputs=input_paths):
            raise _DryRun


def parse_pair(flag: str, text: str, example: str, *, from_end: bool = False) -> tuple[str, str]:
    """Split NAME=VALUE at the first equals sign, or at the last if `from_end`."""
    name, _, value = text.rpartition("=") if from_end else text.partition("=")
    if not (name and value):
        raise FormulaError(f"{flag} takes a name, = and a value, not {text!r}.", f"Write it as in {flag} {example}.")
    return name.strip(), value.strip()


def parse_scalar(text: str) -> int | float | str:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return text


def get_model_keywords(args: SimpleNamespace) -> dict[str, Any]:
    """Return the keyword arguments that the estimators share."""
    return {**get_keywords(args, "where", "weights", "counts", "keep_singletons", "cluster"), "vcov": _build_vcov(args)}


def get_fold_keywords(args: SimpleNamespace) -> dict[str, Any]:
    keywords = get_keywords(args, "folds", "group", "time", "seed")
    if args.folds is not None:
        keywords["folds"] = parse_scalar(args.folds)
    return keywords | ({"group": False} if args.group == "False" else {})


def list_vcov_names() -> list[str]:
    return [*VCOV_NAMES, *_KERNELS]


def _build_vcov(args: SimpleNamespace) -> Any:
    if args.vcov not in (None, *list_vcov_names()):
        fix = "For robust standard errors use hc1; to cluster, give --cluster COLUMN."
        raise FormulaError(f"There is no covariance {args.vcov!r}. {suggest_names(args.vcov, list_vcov_names())}", fix)
    options = get_keywords(args, "time", "lags", "unit", "step", "lat", "lon", "km")
    for name in options:
        owners = [vcov for vcov, (_, required, optional) in _KERNELS.items() if name in required + optional]
        if args.vcov not in owners:
            cause = f"--{name} belongs to --vcov {' or '.join(owners)}, and would be ignored."
            raise FormulaError(cause, "Give that, or leave it out.")
    if args.vcov not in _KERNELS:
        return args.vcov
    class_name, required, _ = _KERNELS[args.vcov]
    require_options(f"--vcov {args.vcov}", required, options)
    if "step" in options:
        options["step"] = parse_scalar(options["step"])
    return getattr(pb, class_name)(**options)


def _get_family_keywords(args: SimpleNamespace) -> dict[str, Any]:
    if options := get_keywords(args, "family", "bias_correction"):
        require_options("--bias-correction", ["family"], options)
    if options.get("bias_correction") == "none":
        options["bias_correction"] = None
    return options


def build_fitter(args: SimpleNamespace) -> Callable[[str, Any], pb.Fit]:
    keywords, options = get_model_keywords(args), _get_family_keywords(args)
    return partial(pb.glm if options else pb.regress, **options, **keywords)


def fit_formula(args: SimpleNamespace) -> pb.Fit:
    return build_fitter(args)(args.formula, open_data(args))


def _split_formulas(args: SimpleNamespace) -> list[str]:
    """Return the formulas among `args.formulas`, and set `args.data` to the path that follows them, if any."""
    formulas, args.data = list(args.formulas or ()), None
    # A path can contain a tilde too. With --example, or with nothing before it, the last argument needs none to be one.
    is_formula_expected = args.example is not None or len(formulas) == 1
    if formulas and not (is_formula_expected and "~" in formulas[-1]):
        args.data = formulas.pop()
    if not formulas:
        fix = "Give one or more formulas, such as 'y ~ x', and then the data or --example NAME."
        raise DataError(f"{args.data!r} is not a formula." if args.data else "There is no model to fit.", fix)
    if (invalid := next((text for text in formulas if "~" not in text), None)) is not None:
        fix = "Put quotes around each formula and glob pattern, and give the data last, or --example in its place."
        raise FormulaError(f"{invalid!r} is not a formula.", fix)
    return formulas


def count_formulas(args: SimpleNamespace) -> int:
    """Return the number of models that `args.formulas` give on each level of --by."""
    return sum(len(group) for formula in _split_formulas(args) for group in expand_stepwise(formula))


def fit_formulas(args: SimpleNamespace) -> pb.Fits:
    """Fit all the models of `args.formulas` in one call, so that they share their passes over the data."""
    formulas = _split_formulas(args)
    keywords = get_model_keywords(args) | _get_family_keywords(args) | get_keywords(args, "by", "common_sample")
    return pb.regress_many(formulas, open_data(args), **keywords)


def fit_one_or_many(args: SimpleNamespace) -> pb.Fit | pb.Fits:
    """Return a `Fit` if `args` has one plain formula and no --by, and otherwise `Fits`."""
    formula, *others = _split_formulas(args)
    if others or getattr(args, "by", None) or is_multiple(formula):
        if getattr(args, "save", None) is not None:
            raise FormulaError("--save writes one model, and this command fits several.", "Fit and save each in turn.")
        return fit_formulas(args)
    return build_fitter(args)(formula, open_data(args))
