"""Commands that choose a model's predictors, or shrink their coefficients."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import paribus as pb
from paribus.cli.command import Option, command, make_section
from paribus.cli.inputs import get_fold_keywords, get_keywords, open_data
from paribus.cli.options import PLOT, RESULT, SAVE, SINGLETONS, VALIDATED_MODEL, make_choice
from paribus.cli.output import save_figure, show_selection

_PENALTY, _RULE, _KEEP, _L1_RATIO = make_section(
    "Penalty",
    Option("--penalty", "one value, or several to choose from (repeatable)", "VALUE", type=float, multiple=True),
    make_choice("--rule", "the lowest held-out error (default), or within one standard error of it", "min", "1se"),
    Option("--keep", "a term that is not penalized (repeatable)", "TERM", multiple=True),
    Option("--l1-ratio", "the elastic net's share of lasso, from 0 to 1 (default 1)", "SHARE", type=float),
)
_PENALIZED = (_PENALTY, _RULE, _KEEP, *VALIDATED_MODEL, *SINGLETONS, *RESULT, PLOT, SAVE)
_EXAMPLE = "'log(wage) ~ educ + exper + tenure + female * married + region' --example wages --seed 1"


@command("lasso", _EXAMPLE, _PENALIZED, _L1_RATIO)
def run_lasso(args: SimpleNamespace) -> None:
    """Fit the lasso or the elastic net, with a cross-validated penalty."""
    _run_penalized(pb.lasso, args)


@command("ridge", _EXAMPLE, _PENALIZED)
def run_ridge(args: SimpleNamespace) -> None:
    """Fit ridge regression, with a cross-validated penalty."""
    _run_penalized(pb.ridge, args)


@command(
    "select",
    "'log(wage) ~ educ + exper + tenure + female * married + nonwhite + region' --example wages",
    make_choice("--method", "both ways from the full model (default), or every subset", "stepwise", "exhaustive"),
    make_choice("--criterion", "what to minimize (default bic); cv is the held-out error", "bic", "aic", "cv"),
    Option("--keep", "a term that always stays (repeatable)", "TERM", multiple=True),
    VALIDATED_MODEL,
    SINGLETONS,
    RESULT,
    SAVE,
)
def run_select(args: SimpleNamespace) -> None:
    """Select terms, by a stepwise or an exhaustive search."""
    keywords = _get_selection_keywords(args) | get_keywords(args, "method", "criterion")
    model = pb.select(args.formula, open_data(args), **keywords)
    show_selection(args, model, {name: getattr(model, name) for name in ("criterion", "excluded", "omitted", "steps")})


def _run_penalized(fit_model: Callable[..., Any], args: SimpleNamespace) -> None:
    keywords = _get_selection_keywords(args) | get_keywords(args, "l1_ratio", "rule")
    penalty = args.penalty[0] if args.penalty and len(args.penalty) == 1 else args.penalty
    model = fit_model(args.formula, open_data(args), penalty=penalty, **keywords)
    if args.plot is not None:
        save_figure(model.plot(), args.plot)
    show_selection(args, model, {"path": model.path})


def _get_selection_keywords(args: SimpleNamespace) -> dict[str, Any]:
    names = ("keep", "where", "weights", "counts", "cluster", "keep_singletons")
    return get_keywords(args, *names) | get_fold_keywords(args)
