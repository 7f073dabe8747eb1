"""Render the references in a `Message` as options and commands."""

from collections.abc import Mapping, Sequence
from typing import Any
lazy import shlex

import click

from paribus.messages import Argument, Call, Message, Reference
lazy from paribus.formula.functions import LAG_FUNCTIONS

# The calls whose command has another name.
_COMMAND_NAMES = {"permutation_test": "permute", "wild_bootstrap": "wild", "regress_many": "regress"}
_CALL_PHRASES = {"tidy": "the output of --format csv", "plot": "--plot", "glm": "`paribus regress`"}
_CALL_PHRASES["specification_curve"] = "`paribus plot specification-curve`"
# lag() in a formula takes these keywords too, so they mean options only if --time is given or there is no lag.
_TIME_KEYWORDS = ("time", "unit", "step")


def format_for_shell(text: str) -> str:
    """Return `text` with each `Call` as its command and each `Argument` as its option, wherever one exists.

    An option may belong to the current command, or to one that the text mentions.
    """
    ctx, message = click.get_current_context(), Message(text)
    group: Any = ctx.find_root().command
    commands = {
        call: group.commands.get(_COMMAND_NAMES.get(call.name, call.name.replace("_", "-")))
        for call in message.parts
        if isinstance(call, Call)
    }
    options = [option for command in (ctx.command, *commands.values()) if command for option in command.params]

    def format_reference(reference: Reference) -> str:
        if isinstance(reference, Argument):
            is_in_formula = reference.name in _TIME_KEYWORDS and ctx.params.get("time") is None and _has_lag(ctx, text)
            return str(reference) if is_in_formula else _format_argument(reference, options)
        command = commands[reference]
        return _CALL_PHRASES.get(reference.name, f"`paribus {command.name}`" if command else str(reference))

    return message.render(format_reference)


def _has_lag(ctx: click.Context, text: str) -> bool:
    """Return whether `text` or a formula calls a lag function, as the formula of a saved model may."""
    arguments = str([text, *ctx.params.values()]).replace(" ", "")
    return bool(ctx.params.get("model")) or any(f"{name}(" in arguments for name in LAG_FUNCTIONS)


def _format_argument(argument: Argument, options: Sequence[Any]) -> str:
    matches = [option for option in options if getattr(option, "keyword", None) == argument.name]
    if not matches:
        return str(argument)
    # Two options can share a keyword, as --weights and the wild bootstrap's --distribution do.
    option, value = max(matches, key=lambda match: argument.value in getattr(match.type, "choices", ())), argument.value
    if value is ... or value is True or value == []:
        return option.opts[0]
    if isinstance(value, Mapping):
        value = [f"{name}={item}" for name, item in value.items()]
    values = value if isinstance(value, list | tuple) else ["none" if value is None else value]
    return " ".join(f"{option.opts[0]} {shlex.quote(str(item))}" for item in values)
