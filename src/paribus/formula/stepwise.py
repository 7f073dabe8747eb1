"""Expand a formula with several outcomes or stepwise terms into the text of each of its models."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, product
from math import prod

from paribus.formula.expansion import split_parts
from paribus.formula.functions import STEPWISE_FUNCTIONS
from paribus.formula.node import Node, quote_name
from paribus.formula.parser import DOT, parse
from paribus.runtime import limits

# The arguments that each stepwise call contributes to one model, by the call's position in the text.
type _Choices = dict[int, Sequence[Node]]


def is_multiple(text: str) -> bool:
    """Return whether the formula lists outcomes or has a stepwise function."""
    outcome, *parts = split_parts(parse(text))
    return _is_outcome_list(outcome) or any(_find_calls(part) for part in parts if part)


def expand_stepwise(text: str) -> list[list[str]]:
    """Return the formulas of each outcome. Among them the effects vary slowest, and the terms fastest."""
    if not is_multiple(text):
        return [[text]]
    tree = parse(text)
    outcome, terms, effects, endogenous, instruments = split_parts(tree)
    outcomes = _list_outcomes(outcome)
    calls = [call for part in (effects, endogenous, instruments, terms) if part for call in _find_calls(part)]
    if (model_count := len(outcomes) * prod(map(_count_choices, calls))) > limits.MAX_MODELS:
        raise tree.make_error(
            f"The formula gives {model_count:,} models, over the limit of {limits.MAX_MODELS:,}.",
            "List fewer alternatives, or put terms that belong together in one, as in mvsw(a + b, c).",
        )
    starts = [call.start for call in calls]
    all_choices = [dict(zip(starts, choices)) for choices in product(*map(_iter_choices, calls))]
    outcome_columns = dict.fromkeys(name for node in outcomes for name in node.list_columns())
    has_dot = DOT in terms.walk()

    def format_formula(node: Node, choices: _Choices) -> str:
        parts = [_format_part(terms, choices) or "1"]
        if has_dot and DOT in parse(parts[0]).walk():  # The other outcomes are not predictors.
            parts[0] += "".join(f" - {quote_name(name)}" for name in outcome_columns if name not in node.list_columns())
        if effects and (absorbed := _format_part(effects, choices)):
            parts.append(absorbed)
        if endogenous and instruments:
            parts.append(" ~ ".join(_format_part(part, choices) or "1" for part in (endogenous, instruments)))
        return f"{node.text} ~ {' | '.join(parts)}"

    return [[format_formula(node, choices) for choices in all_choices] for node in outcomes]


def _is_outcome_list(node: Node) -> bool:
    return (node.kind == "list" and node != DOT) or node.is_call(*STEPWISE_FUNCTIONS)


def _list_outcomes(node: Node) -> Sequence[Node]:
    if not _is_outcome_list(node):
        return [node]
    if not node.args or node.options or (node.kind == "call" and node.value != "sw"):
        raise node.make_error("This is not a list of outcomes.", "Write c(y1, y2) ~ x.")
    return node.args


def _find_calls(part: Node) -> list[Node]:
    calls = [node for node in part.walk() if node.is_call(*STEPWISE_FUNCTIONS)]
    for call in calls:
        if call.options or not call.args:
            raise call.make_error(f"{call.value}() takes a list of terms.", f"Write {call.value}(a, b + c).")
        if inner := [node for arg in call.args for node in arg.walk() if node.is_call(*STEPWISE_FUNCTIONS)]:
            raise inner[0].make_error("Stepwise functions cannot be nested.", "Give a list of formulas instead.")
    return calls


def _count_choices(call: Node) -> int:
    return 2 ** len(call.args) if call.value == "mvsw" else len(call.args) + call.value.endswith("0")


def _iter_choices(call: Node) -> Iterator[Sequence[Node]]:
    args = call.args
    if call.value == "mvsw":
        yield from chain.from_iterable(combinations(args, size) for size in range(len(args) + 1))
        return
    if call.value.endswith("0"):
        yield ()
    for index in range(len(args)):
        yield args[0 if call.value.startswith("c") else index : index + 1]


def _format_part(part: Node, choices: _Choices) -> str:
    """Return the text of a sum of terms or effects, which is empty if the choices leave nothing."""
    addends = zip(("+", *part.value), part.args) if part.is_chain("+", "-") else [("+", part)]
    items = []
    for sign, node in addends:
        if sign == "+" and node.is_call(*STEPWISE_FUNCTIONS):
            items += [f"+ {arg.text}" for arg in choices[node.start]]
        else:
            items.append(f"{sign} {_substitute_calls(node, choices)}")
    return " ".join(items).removeprefix("+ ")


def _substitute_calls(node: Node, choices: _Choices) -> str:
    """Return the text of `node`, in which stepwise calls are operands, as in ``x * sw(a, b)``."""
    text = node.text
    for call in sorted(_find_calls(node), key=lambda call: -call.start):
        if not (args := choices[call.start]):
            raise call.make_error(
                f"{call.value}() can be empty, so it must be added as a term of its own.",
                "Write the whole terms inside it, as in sw0(x:a, x:b).",
            )
        operand = _format_operand(node, call, args)
        text = text[: call.start - node.start] + operand + text[call.end - node.start :]
    return text


def _format_operand(node: Node, call: Node, args: Sequence[Node]) -> str:
    """Return the text that replaces `call`, a descendant of `node`, when it contributes `args`."""
    ancestors = [item for item in node.walk() if item is not call and any(inner is call for inner in item.walk())]
    if any(item.kind == "index" and any(slope is call for slope in item.args[1:]) for item in ancestors):
        return ", ".join(arg.text for arg in args)
    if len(args) > 1 and any(item.kind in ("call", "index") for item in ancestors):
        raise call.make_error(
            f"{call.value}() gives several terms at once, so it cannot be the argument of a function.",
            f"Write the whole terms inside it, as in {call.value}(log(a), log(b)).",
        )
    operand = " + ".join(arg.text for arg in args)
    return operand if len(args) == 1 and args[0].kind in ("name", "call", "number", "text") else f"({operand})"
