"""The command for event studies."""

from types import SimpleNamespace

import paribus as pb
from paribus.cli.command import Option, command, make_section
from paribus.cli.inputs import get_keywords, get_model_keywords, open_data, parse_scalar
from paribus.cli.options import DATA, ESTIMATES, FORMULA, PLOT, READER, SAMPLE
from paribus.cli.output import collect_sample_notes, save_figure, show_document
lazy from paribus.cli.serialization import to_record

_DESIGN = make_section(
    "Treatment",
    Option("--unit", "the column that identifies the units", "COLUMN", required=True),
    Option("--time", "the column of times or dates", "COLUMN", required=True),
    Option("--treated", "a 0/1 column that never returns to 0", "COLUMN"),
    Option("--cohort", "in place of --treated, each unit's first treated time; missing or 0 for never", "COLUMN"),
    Option("--step", "the length of one step of event time, or observed (default inferred)", "STEP"),
)
_METHOD = Option("--method", "sun_abraham (default), imputation or twfe", "NAME")
_WINDOW = Option("--window", "the event times to report, as in --window -5 5", "FIRST LAST", type=int, nargs=2)
_COVARIANCE = make_section(
    "Standard errors",
    Option("--vcov", "iid, hc0 to hc3, cr1 to cr3, newey-west, driscoll-kraay or conley", "KIND", type=str.lower),
    Option("--cluster", "cluster by this column (repeatable; default the unit)", "COLUMN", multiple=True),
    Option("--lags", "newey-west, driscoll-kraay: the maximum lag of autocorrelation", "N", type=int),
    Option("--lat", "conley: latitude in degrees", "COLUMN"),
    Option("--lon", "conley: longitude in degrees", "COLUMN"),
    Option("--km", "conley: the cutoff distance of spatial correlation", "KM", type=float),
)
# The options of the panel that a covariance also takes.
_SHARED_OPTIONS = {"newey-west": ("time", "unit", "step"), "driscoll-kraay": ("time", "step")}
_EXAMPLE = "'log(homicide) ~ 1' --example castle --unit state --time year --treated treated"


@command(
    "event-study", _EXAMPLE, FORMULA, DATA, _DESIGN, _METHOD, _WINDOW, SAMPLE, _COVARIANCE, READER, ESTIMATES, PLOT
)
def run_event_study(args: SimpleNamespace) -> None:
    """Estimate the effects of a staggered treatment by the time since its start.

    The formula is 'y ~ 1', or has controls and further effects. Unit and time effects are always absorbed.
    """
    unused = {name: None for name in ("time", "unit", "step") if name not in _SHARED_OPTIONS.get(args.vcov, ())}
    keywords = get_model_keywords(SimpleNamespace(vars(args) | unused))
    keywords |= get_keywords(args, "unit", "time", "treated", "cohort", "method", "window")
    step = None if args.step is None else parse_scalar(args.step)
    study = pb.event_study(args.formula, open_data(args), step=step, **keywords)
    if args.plot is not None:
        save_figure(study.plot(args.level), args.plot)
    record = {
        "method": study.method,
        "n": study.n,
        "vcov": study.result.covariance.label,
        "effects": study.tidy(args.level, simultaneous=args.format == "json"),
        "att": study.att.tidy(args.level).drop("term").row(0, named=True),
        "pretrend": to_record(study.pretrend),
        "cohorts": study.by_cohort(args.level),
        "dropped": study.dropped,
    }
    notes = collect_sample_notes(study.result) if args.format == "csv" else ()
    show_document(args, study.build_document(args.level), study.tidy(args.level), record, notes)
