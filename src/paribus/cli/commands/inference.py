"""Commands that test hypotheses."""

from types import SimpleNamespace

import paribus as pb
from paribus.cli.command import Option, command
from paribus.cli.inputs import fit_formulas
from paribus.cli.options import COMMON_SAMPLE, ESTIMATES, MANY_MODELS, MODELS, RESULT, SAVED, make_choice
from paribus.cli.output import show_result
from paribus.cli.saved import fit_or_load


@command(
    "anova",
    "'Murder ~ Assault' 'Murder ~ Assault * UrbanPop' --example usarrests",
    MODELS,
    COMMON_SAMPLE,
    make_choice("--ss", "the type of sums of squares, for one model (default 1)", 1, 2, 3, keyword="type", default=1),
    RESULT,
)
def run_anova(args: SimpleNamespace) -> None:
    """Test each term of one model, or each step through nested models."""
    fits = fit_formulas(args)
    show_result(args, fits[-1], pb.anova(fits, type=args.ss), "rows")


_NULL = Option("--null", "'a = 2*b', or a term's name (repeatable)", "HYPOTHESIS", multiple=True, required=True)
_OF = Option("--of", "a function of the coefficients, such as 'a + 10*b'", "EXPRESSION", "expression", required=True)


@command(
    "test", "'wage ~ educ + exper + tenure' --example wages --null 'exper = tenure'", MANY_MODELS, SAVED, _NULL, RESULT
)
def run_test(args: SimpleNamespace) -> None:
    """Test linear restrictions jointly.

    With several models, put each model's number before the name: --null 'm1.educ = m2.educ'.
    """
    fit = fit_or_load(args)
    show_result(args, fit, fit.test(*args.null))


@command(
    "estimate", "'log(wage) ~ educ + female' --example wages --of 'exp(female) - 1'", MANY_MODELS, SAVED, _OF, ESTIMATES
)
def run_estimate(args: SimpleNamespace) -> None:
    """Estimate a function of the coefficients, with its confidence interval.

    With several models, put each model's number before the name: --of 'm2.educ - m1.educ'.
    """
    fit = fit_or_load(args)
    show_result(args, fit, fit.estimate(args.of, args.level))


@command(
    "adjust",
    "'c(wage, tenure, exper) ~ nonwhite' --example wages --term nonwhite --seed 1",
    MANY_MODELS,
    Option("--term", "the coefficient to test in each model", "TERM", required=True),
    Option("--seed", "the random seed; without it one is chosen and shown", "N", type=int),
    RESULT,
)
def run_adjust(args: SimpleNamespace) -> None:
    """Give Romano-Wolf p-values of one term across many models."""
    fits = fit_formulas(args)
    result = fits.adjust(args.term, seed=args.seed)
    show_result(args, fits, result, "tests", term=result.term, seed=result.seed)
