"""Decorators that declare Click commands, and the behavior that all commands share."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import click

from paribus.cli.messages import format_for_shell
from paribus.cli.output import resolve_format
from paribus.errors import FormulaError, ParibusError
from paribus.formatting.lists import format_list
lazy from paribus.data.sources.dask import connect_scheduler
lazy from paribus.formula.stepwise import is_multiple


class Option(click.Option):
    """An option that is listed under `section` in the help.

    Other settings are those of `click.Option`. In messages, it stands for the library's parameter `keyword`, which is
    its own name by default.
    """

    def __init__(self, flag: str, help: str, metavar: str | None = None, keyword: str = "", **settings: Any) -> None:
        super().__init__([flag], help=help, metavar=metavar, **settings)
        self.keyword, self.section = keyword or self.name, "Options"


class Command(click.Command):
    """A command whose callback takes one namespace, in which an omitted option without a default is None."""

    allow_extra_args = True  # `invoke` rejects them, with a hint on quoting.

    def invoke(self, ctx: click.Context) -> None:
        if ctx.args:
            ctx.fail(f"Unexpected argument {ctx.args[0]!r}. Put quotes around a formula, condition or glob pattern.")
        args = SimpleNamespace({name: _normalize_value(value) for name, value in ctx.params.items()})
        for parameter in self.params:
            if parameter.name == "format" and isinstance(parameter.type, click.Choice):
                args.format = resolve_format(args.format, args.output, parameter.type.choices)
        assert self.callback
        try:
            _check_single_model(ctx)
            with nullcontext() if ctx.params.get("scheduler") is None else connect_scheduler(args.scheduler):
                self.callback(args)
        except ParibusError as error:
            raise click.ClickException(format_for_shell(error.message)) from error

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[Any]] = {}
        for parameter in self.params:
            if isinstance(parameter, Option):
                sections.setdefault(parameter.section, []).append(parameter.get_help_record(ctx))
        for title in sorted(sections, key=lambda title: title != "Options"):
            with formatter.section(title):
                formatter.write_dl(sections[title])


def _check_single_model(ctx: click.Context) -> None:
    """Reject a formula of several models if the command fits one, and name the commands that fit several."""
    if (formula := ctx.params.get("formula")) is None or ctx.params.get("model") or not is_multiple(formula):
        return
    group: Any = ctx.find_root().command
    names = [name for name, item in group.commands.items() if any(p.name == "formulas" for p in item.params)]
    raise FormulaError(
        f"`paribus {ctx.command.name}` takes one model, and {formula!r} gives several.",
        f"Write out one of them. The commands that take several are {format_list(names, len(names))}.",
    )


def _normalize_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(value) or None
    return None if value is False else value


def make_section(title: str, *options: Option) -> tuple[Option, ...]:
    """Return `options`, which the help will list under `title`."""
    for option in options:
        option.section = title
    return options


def command(
    name: str, example: str, *parameters: click.Parameter | Sequence[click.Parameter]
) -> Callable[[Callable[[SimpleNamespace], None]], Command]:
    """Turn a function into the command `name`. Its help is its docstring, followed by the `example` arguments."""
    params = [item for group in parameters for item in (group if isinstance(group, Sequence) else [group])]
    epilog = f"\b\nExample:\n  paribus {name} {example}".rstrip()
    return lambda callback: Command(name, callback=callback, params=params, help=callback.__doc__, epilog=epilog)
