"""Commands that resample."""

from types import SimpleNamespace
from typing import Any

from paribus.cli.command import Option, command
from paribus.cli.inputs import fit_formula, get_keywords
from paribus.cli.options import ESTIMATES, MODEL, PATH, PLOT, RESULT, make_choice
from paribus.cli.output import save_figure, show_result, write_text
from paribus.errors import FormulaError
lazy from paribus.data.csv_output import iter_csv

_SAVE_DRAWS = Option("--save-draws", "also write the draws to this CSV file", "PATH", type=PATH)
_DRAWS = (
    Option("--draws", "the number of draws", "N", type=int),
    Option("--seed", "the random seed; without it one is chosen and shown", "N", type=int),
    _SAVE_DRAWS,
)
_PLOT = (PLOT, Option("--plot-term", "the term to plot; give two for their joint distribution", "TERM", multiple=True))


@command(
    "bootstrap",
    "'Murder ~ Assault + UrbanPop' --example usarrests --seed 1",
    MODEL,
    make_choice("--method", "what is resampled (default pairs)", "pairs", "wild", "residual"),
    make_choice("--interval", "the kind of confidence interval (default t)", "t", "percentile", "bca", default="t"),
    *(_DRAWS, _PLOT, ESTIMATES),
)
def run_bootstrap(args: SimpleNamespace) -> None:
    """Bootstrap standard errors and confidence intervals."""
    terms, fit = _get_plot_terms(args), fit_formula(args)
    result = fit.bootstrap(**get_keywords(args, "draws", "method", "seed"))
    _save_draws(args, result, *terms, level=args.level)
    fields = {"method": result.method, "draws": len(result.draws), "seed": result.seed, "interval": args.interval}
    show_result(args, fit, result, "coefficients", args.level, args.interval, **fields)


@command("jackknife", "'inv ~ value + capital' --example grunfeld --cluster firm", MODEL, _SAVE_DRAWS, _PLOT, ESTIMATES)
def run_jackknife(args: SimpleNamespace) -> None:
    """Leave out each observation or cluster in turn."""
    terms, fit = _get_plot_terms(args), fit_formula(args)
    result = fit.jackknife()
    _save_draws(args, result, *terms, level=args.level)
    show_result(args, fit, result, "coefficients", args.level, influential=result.influential())


@command(
    "permute",
    "'Murder ~ Assault + UrbanPop' --example usarrests --term UrbanPop --seed 1",
    MODEL,
    Option("--term", "a term to test (repeatable; default all slopes)", "TERM", "terms", multiple=True),
    Option("--within", "permute residuals only within this column's groups", "COLUMN"),
    Option("--replace", "draw with replacement", is_flag=True),
    *(_DRAWS, PLOT, RESULT),
)
def run_permute(args: SimpleNamespace) -> None:
    """Test that coefficients are zero, by permutation."""
    fit = fit_formula(args)
    result = fit.permutation_test(args.term, **get_keywords(args, "draws", "replace", "within", "seed"))
    _save_draws(args, result)
    show_result(args, fit, result, seed=result.seed)


@command(
    "wild",
    "'inv ~ value + capital' --example grunfeld --cluster firm --null 'capital = 0' --seed 1",
    MODEL,
    Option("--null", "one restriction, such as 'x = 0'", "HYPOTHESIS", "hypothesis", required=True),
    make_choice("--distribution", "default webb under 12 clusters", "rademacher", "webb", keyword="weights"),
    *(_DRAWS, ESTIMATES),
)
def run_wild(args: SimpleNamespace) -> None:
    """Test one restriction by the wild bootstrap, which suits few clusters."""
    fit = fit_formula(args)
    result = fit.wild_bootstrap(args.null, weights=args.distribution, **get_keywords(args, "draws", "level", "seed"))
    _save_draws(args, result)
    show_result(args, fit, result, seed=result.seed)


def _get_plot_terms(args: SimpleNamespace) -> list[str]:
    if args.plot_term and (len(args.plot_term) > 2 or not args.plot):
        raise FormulaError("--plot-term names one or two terms for --plot.", "Give it at most twice, with --plot PATH.")
    return args.plot_term or []


def _save_draws(args: SimpleNamespace, result: Any, *terms: str, **plot_options: float) -> None:
    if getattr(args, "plot", None):
        save_figure(result.plot(*terms, **plot_options), args.plot)
    if args.save_draws:
        write_text(args.save_draws, iter_csv([result.draws]))
