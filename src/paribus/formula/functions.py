"""The registry of formula functions, and the validation of expressions that call them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from paribus.errors import suggest_names
from paribus.formula.node import Node
from paribus.formula.parser import DOT
from paribus.messages import Call
from paribus.runtime import limits

PERIODS = frozendict(week="1w", month="1mo", quarter="1q", year="1y")
CODINGS = ("steps", "poly", "dummy")
# Each declares its argument `x` to be categorical.
CATEGORICAL_FUNCTIONS = ("factor", "ordered", "i")
# Each expands its argument `x` into several columns.
BASIS_FUNCTIONS = ("poly", "ns", "bs")
# Each maps its argument `x` to labels, and its levels are named after `x`.
LABEL_FUNCTIONS = ("period", "lower", "cut")

type Category = Literal["smooth", "step", "stateful", "lag", "term", "special"]


@dataclass(frozen=True)
class Function:
    """A function of the formula language.

    Attributes
    ----------
    category : str
        "smooth" and "step" functions apply to each number. "stateful" ones depend on the sample, and "lag" ones on
        other rows. A "term" function defines columns of the design, so it cannot be an operand. Each "special"
        function has its own evaluation rule.
    implementation, derivative : callable or None
        Elementwise functions of the argument `x`.
    kink : float or None
        An `x` at which the one-sided derivatives differ. `derivative` returns their mean there, which suits an average
        over observations but not the delta method.
    parameters : tuple of str
        In positional order. The first `required_count` are required.
    """

    category: Category
    implementation: Callable[[Any], Any] | None = None
    derivative: Callable[[Any], Any] | None = None
    kink: float | None = None
    parameters: tuple[str, ...] = ("x",)
    required_count: int = 1


FUNCTIONS = frozendict(
    {
        "log": Function("smooth", np.log, lambda x: 1 / x),
        "log1p": Function("smooth", np.log1p, lambda x: 1 / (1 + x)),
        "log2": Function("smooth", np.log2, lambda x: 1 / (x * np.log(2))),
        "log10": Function("smooth", np.log10, lambda x: 1 / (x * np.log(10))),
        "exp": Function("smooth", np.exp, np.exp),
        "expm1": Function("smooth", np.expm1, np.exp),
        "sqrt": Function("smooth", np.sqrt, lambda x: 0.5 / np.sqrt(x)),
        "abs": Function("smooth", np.abs, np.sign, kink=0),
        "sin": Function("smooth", np.sin, np.cos),
        "cos": Function("smooth", np.cos, lambda x: -np.sin(x)),
        **dict.fromkeys(["asinh", "arcsinh"], Function("smooth", np.arcsinh, lambda x: 1 / np.hypot(1, x))),
        **{name: Function("step", getattr(np, name)) for name in ("floor", "ceil", "round")},
        **dict.fromkeys(["center", "scale", "mean", "sd"], Function("stateful")),
        **dict.fromkeys(["lag", "lead", "diff"], Function("lag", parameters=("x", "k", "unit", "time", "step"))),
        "offset": Function("term"),
        "poly": Function("term", parameters=("x", "degree"), required_count=2),
        "ns": Function("term", parameters=("x", "df", "knots", "boundary_knots")),
        "bs": Function("term", parameters=("x", "df", "knots", "degree", "boundary_knots")),
        "factor": Function("term", parameters=("x", "ref")),
        "ordered": Function("term", parameters=("x", "levels", "coding")),
        "i": Function("term", parameters=("x", "var", "ref", "keep", "ref2", "keep2")),
        "I": Function("special", derivative=lambda x: 1.0),
        **dict.fromkeys(["lower", "missing"], Function("special")),
        "ifelse": Function("special", parameters=("condition", "yes", "no"), required_count=3),
        "cut": Function("special", parameters=("x", "breaks", "labels", "include_lowest", "right"), required_count=2),
        "period": Function("special", parameters=("x", "length"), required_count=2),
    }
)


def _compute_power(base: Any, exponent: Any) -> Any:
    if exponent.ndim == 0 and exponent != 0:
        return base ** float(exponent)
    return np.where(np.isnan(base + exponent), np.nan, base**exponent)[()]  # In IEEE 754, NaN^0 and 1^NaN are 1.


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
OPERATORS |= {"%": np.mod, "//": np.floor_divide, "^": _compute_power}


def list_functions(*categories: Category) -> tuple[str, ...]:
    return tuple(name for name, function in FUNCTIONS.items() if function.category in categories)


ELEMENTWISE_FUNCTIONS = list_functions("smooth", "step")
STEP_FUNCTIONS = list_functions("step")
STATEFUL_FUNCTIONS = list_functions("stateful")
STEPWISE_FUNCTIONS = ("sw", "sw0", "csw", "csw0", "mvsw")
LAG_FUNCTIONS = list_functions("lag")
TERM_FUNCTIONS = list_functions("term")


def bind_arguments(call: Node) -> dict[str, Node]:
    """Return the positional and keyword arguments of `call` by parameter name."""
    if call.value == "sunab":
        raise call.make_error(
            "sunab() is not a function of formulas.",
            t"For the Sun-Abraham estimator, give the unit, time and cohort columns to {Call('event_study')}.",
        )
    if call.value in STEPWISE_FUNCTIONS:
        raise call.make_error(f"{call.value}() gives several models.", t"Fit them with {Call('regress_many')}.")
    if call.value not in FUNCTIONS:
        raise call.make_error(f"There is no function {call.value!r}.", suggest_names(call.value, FUNCTIONS))
    names, required_count = FUNCTIONS[call.value].parameters, FUNCTIONS[call.value].required_count
    arguments = dict(zip(names, call.args))
    usage = f"Write {call.value}({', '.join(name + '=' * (i >= required_count) for i, name in enumerate(names))})."
    if len(call.args) > len(names):
        raise call.make_error(f"{call.value}() has too many arguments.", usage)
    for name, node in call.options.items():
        if name not in names or name in arguments:
            raise node.make_error(f"{call.value}() has an unknown or repeated argument {name}=.", usage)
        arguments[name] = node
    if missing := [name for name in names[:required_count] if name not in arguments]:
        raise call.make_error(f"{call.value}() requires the argument {missing[0]!r}.", usage)
    return arguments


def bind_dummy_arguments(call: Node) -> dict[str, Node]:
    """Do as `bind_arguments` for `i()`, whose second argument is the reference if it uses no column, as in fixest."""
    if call.options.keys() & {"bin", "bin2"} or len(call.args) > 4:
        raise call.make_error(
            "i() does not support bin=, its fifth argument.",
            "Merge the levels first, as in i(ifelse(event_time < -5, -5, event_time), ref=-1).",
        )
    arguments = bind_arguments(call)
    if "var" in arguments and "ref" not in arguments and not arguments["var"].list_columns():
        arguments["ref"] = arguments.pop("var")
    if "var" not in arguments and (names := sorted(arguments.keys() & {"ref2", "keep2"})):
        raise call.make_error(f"{names[0]}= requires a second variable.", f"Add one, or write {names[0][:-1]}=.")
    return arguments


def parse_lag_distance(call: Node) -> int:
    """Return how many time steps back a lag, lead or difference reads. It is negative for a lead."""
    arguments = bind_arguments(call)
    distance = int(parse_literal(arguments["k"])) if "k" in arguments else 1
    return -distance if call.is_call("lead") else distance


def find_stateful_calls(node: Node) -> list[Node]:
    return [descendant for descendant in node.walk() if descendant.is_call(*STATEFUL_FUNCTIONS)]


def parse_literal(node: Node) -> str | int | float:
    if node.kind in ("number", "text"):
        return node.value
    if node.kind == "prefix" and node.value == "-" and node.args[0].kind == "number":
        return -node.args[0].value
    raise node.make_error("Expected a number or quoted text.", f'For text, write "{node.label[:40]}".')


def parse_literal_list(node: Node) -> list[str | int | float]:
    return [parse_literal(item) for item in (node.args if node.kind in ("list", "group") and node != DOT else [node])]


def parse_levels(node: Node) -> list[str | int | float]:
    """Parse a level, a range of integers such as ``-3:3``, or a list of either."""
    if node.kind in ("list", "group") and node != DOT:
        return [level for item in node.args for level in parse_levels(item)]
    # The grammar reads -3:3 as -(3:3).
    is_negated = node.kind == "prefix" and node.value == "-"
    if (bounds := node.args[0] if is_negated else node).value != (":",):
        return [parse_literal(node)]
    first, last = (parse_integer(arg.args[0] if arg.kind == "group" else arg, -(2**53), 2**53) for arg in bounds.args)
    low, high = sorted((-first if is_negated else first, last))
    if high - low >= limits.MAX_DESIGN_COLUMNS:
        raise node.make_error(f"This range has over {limits.MAX_DESIGN_COLUMNS:,} levels.", "Shorten it.")
    return list(range(low, high + 1))


def parse_choice(node: Node, choices: tuple[str, ...]) -> str:
    if (value := parse_literal(node)) not in choices:
        raise node.make_error(f"{value!r} is not a valid value.", f"Choose from {', '.join(map(repr, choices))}.")
    return str(value)


def parse_integer(node: Node, low: int, high: int) -> int:
    value = parse_literal(node)
    if isinstance(value, str) or not low <= value <= high or value != int(value):
        raise node.make_error(f"Expected an integer from {low} to {high}.")
    return int(value)


def _parse_flag(node: Node) -> bool:
    if node.kind != "number" or node.value not in (0, 1):
        raise node.make_error("Expected True or False.")
    return bool(node.value)


def _parse_numbers(name: str, node: Node) -> tuple[float, ...]:
    fix = f"List the numbers themselves, as in {name}=[18, 65]."
    if any(descendant.kind in ("name", "text", "call") for descendant in node.walk()):
        raise node.make_error(f"{name}= takes numbers.", fix)
    return tuple(map(float, parse_levels(node)))


@dataclass(frozen=True)
class SplineOptions:
    """The arguments of `ns()` or `bs()`. `knots` and `boundary_knots` are sorted, and empty unless they are given."""

    width: int
    degree: int
    knot_count: int
    knots: tuple[float, ...]
    boundary_knots: tuple[float, ...]


def parse_spline(call: Node) -> SplineOptions:
    arguments = bind_arguments(call)
    degree = parse_integer(arguments["degree"], 1, limits.MAX_SPLINE_DEGREE) if "degree" in arguments else 3
    knots, boundary = (
        tuple(sorted(_parse_numbers(name, arguments[name]))) if name in arguments else ()
        for name in ("knots", "boundary_knots")
    )
    min_width = 1 if call.is_call("ns") else degree
    width = min_width + len(knots)
    if (df := arguments.get("df")) is not None:
        if df.kind != "number" or df.value not in range(min_width, limits.MAX_SPLINE_COLUMNS + 1):
            raise df.make_error(
                f"df= is the number of columns: an integer from {min_width} to {limits.MAX_SPLINE_COLUMNS}.",
                "To place the knots, write knots=[25, 40]." + " For fewer columns, lower degree=." * (min_width > 1),
            )
        if "knots" in arguments and df.value != width:
            raise df.make_error(f"knots= gives {width} columns, but df= is {df.text}.", "Remove one of them.")
        width = int(df.value)
    if width > limits.MAX_SPLINE_COLUMNS:
        cause = f"This spline has {width:,} columns, over the limit of {limits.MAX_SPLINE_COLUMNS}."
        raise call.make_error(cause, "Use fewer knots.")
    if (node := arguments.get("boundary_knots")) is not None:
        if len(boundary) != 2 or not 0 < boundary[1] - boundary[0] < math.inf:
            raise node.make_error("boundary_knots= takes two different finite numbers.", "Write [low, high].")
        if outside := [knot for knot in knots if not boundary[0] < knot < boundary[1]]:
            cause = f"The knot {outside[0]:.15g} is not between the boundary knots."
            raise arguments["knots"].make_error(cause, "Remove it, or widen boundary_knots=.")
    return SplineOptions(width, degree, width - min_width, knots, boundary)


@dataclass(frozen=True)
class Intervals:
    """The arguments of `cut()`, with a label for each interval."""

    breaks: tuple[float, ...]
    labels: tuple[str, ...]
    include_lowest: bool
    right: bool


def parse_intervals(call: Node) -> Intervals:
    arguments = bind_arguments(call)
    node = arguments["breaks"]
    if len(breaks := _parse_numbers("breaks", node)) < 2:
        raise node.make_error(
            "cut() takes a list of at least two breaks, not a number of intervals.",
            "List them with both ends, as in cut(age, [-Inf, 18, 65, Inf]). For a smooth curve, use ns().",
        )
    if len(breaks) > limits.MAX_DESIGN_COLUMNS:
        raise node.make_error(f"There are over {limits.MAX_DESIGN_COLUMNS:,} breaks.", "Use fewer.")
    texts = [repr(value + 0.0).removesuffix(".0").replace("inf", "Inf") for value in breaks]
    for index, (low, high) in enumerate(pairwise(breaks)):
        if low >= high:
            cause = f"The breaks must increase, but {texts[index + 1]} follows {texts[index]}."
            raise node.make_error(cause, "List each once, lowest first.")
    right = _parse_flag(arguments["right"]) if "right" in arguments else True
    include_lowest = "include_lowest" in arguments and _parse_flag(arguments["include_lowest"])
    labels = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(texts)]
    if include_lowest:
        index = 0 if right else -1
        labels[index] = f"[{labels[index][1:-1]}]"
    if "labels" in arguments:
        labels = [str(label) for label in parse_literal_list(arguments["labels"])]
        if not len(set(labels)) == len(labels) == len(breaks) - 1 or not all(map(str.strip, labels)):
            cause = f"labels= needs a distinct label for each interval, and the breaks give {len(breaks) - 1}."
            raise arguments["labels"].make_error(cause, "List them in the order of the intervals.")
    return Intervals(breaks, tuple(labels), include_lowest, right)


def check_variable(node: Node) -> None:
    """Raise `FormulaError` unless `node` is a valid variable of a model."""
    if node.is_call(*TERM_FUNCTIONS):
        check_call(node)
    else:
        check_expression(node)
    if not node.list_columns():
        raise node.make_error("This expression uses no column, so it is constant.", "Name a column.")


def check_expression(node: Node) -> None:
    """Raise `FormulaError` unless `node` evaluates to one value per row."""
    if node == DOT:
        raise node.make_error("`.` (all other columns) is valid only among a model's terms.", "Name a column.")
    if node.kind in ("list", "index"):
        raise node.make_error("Brackets are not valid here.", "If they are part of a name, use `backticks`.")
    if node.is_chain(":", "~"):
        raise node.make_error(f"{node.value[0]!r} is not valid in a calculation.", "Multiply with *; compare with ==.")
    if node.is_call(*TERM_FUNCTIONS):
        raise node.make_error(f"{node.value}() must be a whole term, not part of a calculation.", "Move it outside.")
    if node.kind == "call":
        check_call(node)
        return
    for operator, child in zip((None, *node.value) if node.kind == "chain" else (None,), node.args):
        if operator in ("in", "not in"):
            if len(node.args) > 2:
                raise node.make_error("`in` cannot be chained with other comparisons.", "Join them with &.")
            parse_literal_list(child)
        else:
            check_expression(child)


def check_call(call: Node) -> None:
    if call.is_call("i"):
        _check_dummy_call(call)
        return
    arguments = bind_arguments(call)
    if call.is_call("ns", "bs", "cut"):
        (parse_intervals if call.is_call("cut") else parse_spline)(call)
        arguments = {"x": arguments["x"]}
    for name, node in arguments.items():
        _check_argument(name, node)
    if call.value in STATEFUL_FUNCTIONS and len(find_stateful_calls(call)) > limits.MAX_STATEFUL_CALLS:
        cause = f"This expression has over {limits.MAX_STATEFUL_CALLS} functions that depend on the sample."
        raise call.make_error(cause, "Compute part of it as a column first.")
    if call.value in LAG_FUNCTIONS:
        if "time" not in arguments:
            fix = f"Add time= inside the call, and unit= for a panel, as in {call.value}(x, time=year, unit=state)."
            raise call.make_error(f"{call.value}() requires a time variable.", fix)
        for inner in find_stateful_calls(call):
            raise inner.make_error(f"Lags are computed before {inner.value}().", f"Put {call.value}() inside it.")


def _check_dummy_call(call: Node) -> None:
    for name, node in bind_dummy_arguments(call).items():
        if name not in ("x", "var"):
            if not parse_levels(node):
                raise node.make_error(f"{name}= is empty.", "List at least one level.")
            continue
        is_declared = node.is_call(*CATEGORICAL_FUNCTIONS)
        if is_declared and len(node.children) > 1:
            raise node.make_error(f"Inside i(), {node.value}() takes one argument.", "Give ref= or ref2= to i().")
        check_expression(bind_arguments(node)["x"] if is_declared else node)
        if not node.list_columns():
            raise node.make_error("This argument of i() uses no column.", "Write a column's name without quotes.")


def _check_argument(name: str, node: Node) -> None:
    match name:
        case "ref" | "step":
            parse_literal(node)
        case "levels":
            if len(set(levels := parse_literal_list(node))) < len(levels):
                raise node.make_error("A level is listed twice.", "List each once, lowest first.")
        case "coding" | "length":
            parse_choice(node, CODINGS if name == "coding" else tuple(PERIODS))
        case "degree":
            parse_integer(node, 1, limits.MAX_POLYNOMIAL_DEGREE)
        case "k":
            parse_integer(node, -limits.MAX_LAG_DISTANCE, limits.MAX_LAG_DISTANCE)
        case _:
            check_expression(node)
            if name in ("unit", "time") and not node.list_columns():
                raise node.make_error(f"{name}= takes a column.", "Write its name without quotes.")
