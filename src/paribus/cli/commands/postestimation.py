"""Commands that interpret and diagnose a fit."""

from types import SimpleNamespace
from typing import Any

import paribus as pb
from paribus.cli.command import Option, command
from paribus.cli.inputs import fit_formula, get_keywords, get_model_keywords, open_data, parse_pair, parse_scalar
from paribus.cli.options import ESTIMATES, LINEAR_MODEL, MODEL, PLOT, RESULT
from paribus.cli.output import save_figure, show_result
from paribus.errors import FormulaError
lazy from paribus.cli.serialization import to_record
lazy from paribus.postestimation.diagnostics.glm import GlmDiagnostics

_WAGES = "'log(wage) ~ educ + exper + I(exper^2) + female' --example wages"
_BY = Option("--by", "average within this column's groups (repeatable)", "COLUMN", multiple=True)
_AT = Option("--at", "set a predictor to this value in every observation (repeatable)", "NAME=VALUE", multiple=True)
_PAIRWISE = Option("--pairwise", "compare each pair of estimates", is_flag=True)
_ADJUST = Option("--adjust", "for --pairwise: holm (default), bonferroni, bh, tukey or none", "METHOD")


@command(
    "explain",
    f"{_WAGES} --label educ=education --units educ=years",
    MODEL,
    Option(
        "--label", "the text for a variable, or for a level as NAME[LEVEL] (repeatable)", "NAME=TEXT", multiple=True
    ),
    Option("--units", "the unit of a variable, in the plural (repeatable)", "NAME=UNIT", multiple=True),
    ESTIMATES,
)
def run_explain(args: SimpleNamespace) -> None:
    """Say in plain sentences what each term means."""
    labels = dict(parse_pair("--label", text, "educ=education") for text in args.label or ())
    units = dict(parse_pair("--units", text, "educ=years") for text in args.units or ())
    fit = fit_formula(args)
    show_result(args, fit, fit.explain(args.level, labels=labels, units=units), "sentences")


@command(
    "slopes",
    f"{_WAGES} --at exper=5 --at exper=25",
    MODEL,
    Option(
        "--variable", "a variable whose slope to give (repeatable; default all)", "NAME", "variables", multiple=True
    ),
    *(_BY, _AT, _PAIRWISE, _ADJUST, PLOT, ESTIMATES),
)
def run_slopes(args: SimpleNamespace) -> None:
    """Give average marginal effects and contrasts."""
    at, fit = _parse_at(args), fit_formula(args)
    _show_estimates(args, fit, fit.slopes(args.by, at, variables=args.variable or None), "slopes")


@command(
    "margins",
    f"{_WAGES} --factor female --at exper=5 --at exper=25",
    MODEL,
    Option("--factor", "set every observation to each level of this factor (repeatable)", "NAME", multiple=True),
    *(_BY, _AT, _PAIRWISE, _ADJUST, PLOT, ESTIMATES),
)
def run_margins(args: SimpleNamespace) -> None:
    """Give average predictions at given levels and values."""
    at, fit = _parse_at(args), fit_formula(args)
    _show_estimates(args, fit, fit.margins(*(args.factor or ()), by=args.by, at=at), "margins")


def _parse_at(args: SimpleNamespace) -> dict[str, list[object]]:
    at: dict[str, list[object]] = {}
    for name, value in (parse_pair("--at", text, "age=30") for text in args.at or ()):
        at.setdefault(name, []).append(parse_scalar(value))
    return at


def _show_estimates(args: SimpleNamespace, fit: pb.Fit, result: Any, key: str) -> None:
    if args.pairwise:
        result, key = result.pairwise(None if args.adjust == "none" else args.adjust or "holm"), "comparisons"
    elif args.adjust:
        raise FormulaError("--adjust applies to pairwise comparisons.", "Add --pairwise.")
    if args.plot:
        save_figure(result.plot(args.level), args.plot)
    show_result(args, fit, result, key, args.level)


@command(
    "controls",
    "'log(wage) ~ female' --example wages --control educ --control 'work=exper + tenure'",
    LINEAR_MODEL,
    Option("--control", "a control, or a group as NAME=TERMS (repeatable)", "TERMS", multiple=True, required=True),
    *(PLOT, RESULT),
)
def run_controls(args: SimpleNamespace) -> None:
    """Decompose the change in each coefficient among the controls added."""
    groups: dict[str, str] = {}
    for text in args.control:
        # An equals sign inside parentheses belongs to a term, as in factor(region, ref="West").
        is_named = "=" in text.partition("(")[0].partition("`")[0]
        name, terms = parse_pair("--control", text, "work=exper+tenure") if is_named else (text, text)
        if groups.setdefault(name, terms) != terms:
            raise FormulaError(f"Two groups of controls are called {name!r}.", "Join them with +, or rename one.")
    result = pb.controls(args.formula, groups, open_data(args), **get_model_keywords(args))
    if args.plot:
        save_figure(result.plot(), args.plot)
    show_result(args, result.full, result, "contributions", base=result.base.tidy(), full=result.full.tidy())


@command(
    "sensitivity",
    f"{_WAGES} --term female --benchmark educ",
    MODEL,
    Option("--term", "the coefficient of interest", "TERM", required=True),
    Option("--benchmark", "a control to compare with (repeatable, taken together)", "TERM", multiple=True),
    Option("--times", "how many times as strong as the benchmark (repeatable)", "K", type=float, multiple=True),
    Option("--reduction", "the share of the coefficient to remove (default 1)", "SHARE", type=float),
    ESTIMATES,
)
def run_sensitivity(args: SimpleNamespace) -> None:
    """Say how strong an omitted variable must be to overturn a coefficient."""
    fit = fit_formula(args)
    result = fit.sensitivity(args.term, **get_keywords(args, "benchmark", "times", "reduction", "level"))
    show_result(args, fit, result, bounds=result.bounds)


@command("diagnostics", _WAGES, MODEL, RESULT)
def run_diagnostics(args: SimpleNamespace) -> None:
    """Check for multicollinearity, outliers, heteroskedasticity and nonlinearity."""
    fit = fit_formula(args)
    result = fit.diagnostics()
    tests = {"breusch_pagan": result.breusch_pagan, "reset": result.reset}
    statistics = {}
    if isinstance(result, GlmDiagnostics):
        tests = {"overdispersion": result.overdispersion, "hosmer_lemeshow": result.hosmer_lemeshow}
        statistics = {name: getattr(result, name) for name in ("pearson_dispersion", "auc", "calibration")}
    records = {name: test and to_record(test) for name, test in tests.items()} | statistics
    show_result(args, fit, result, "vif", **records, influential=result.influential, findings=result.findings)
