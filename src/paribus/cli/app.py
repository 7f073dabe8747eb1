"""The root command, and the mapping from exceptions to exit codes."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

import click
lazy from click.shell_completion import shell_complete

from paribus import __version__
from paribus.cli.command import Command
from paribus.cli.commands import (
    data,
    event_study,
    fitting,
    inference,
    postestimation,
    prediction,
    reporting,
    resampling,
    selection,
)
from paribus.cli.output import print_error
from paribus.errors import ParibusError

EXIT_USER_ERROR, EXIT_INTERRUPTED = 2, 130
_COMPLETION_VARIABLE = "_PARIBUS_COMPLETE"
_SECTIONS = {
    "Describe data": data,
    "Fit a model": fitting,
    "Estimate treatment effects": event_study,
    "Test": inference,
    "Predict": prediction,
    "Choose predictors": selection,
    "Resample": resampling,
    "Interpret and diagnose": postestimation,
    "Report": reporting,
}


def _list_commands(module: ModuleType) -> list[Command]:
    return [value for value in vars(module).values() if isinstance(value, Command)]


class _RootGroup(click.Group):
    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if "~" in args[0] and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. To fit a model, put regress before it.")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, module in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{item.name:<14}", item.get_short_help_str(90)) for item in _list_commands(module)]
                )


@click.group(
    cls=_RootGroup,
    commands=[item for module in _SECTIONS.values() for item in _list_commands(module)],
    epilog="`paribus COMMAND --help` lists a command's options.",
    context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 100},
)
@click.version_option(__version__, message="paribus %(version)s")
def cli() -> None:
    """Multiple linear regression: how y moves with x, other things equal.

    \b
      paribus regress 'Murder ~ Assault + UrbanPop + Rape' --example usarrests
      paribus regress 'log(wage) ~ union | worker + year' jobs.csv --cluster firm
    """


def main(argv: Sequence[str] | None = None) -> int:
    """Run `paribus` with the arguments in `argv`, or else in `sys.argv`, and return its exit code."""
    args = list(sys.argv[1:] if argv is None else argv)
    if instruction := os.environ.get(_COMPLETION_VARIABLE):
        return shell_complete(cli, {}, "paribus", _COMPLETION_VARIABLE, instruction)
    if args[:1] in ([], ["help"]):
        args = [*args[1:2], "--help"]
    # `cli.main` is bypassed because it exits with 1 on a closed pipe, and expands glob patterns on Windows.
    try:
        with cli.make_context("paribus", args) as ctx:
            cli.invoke(ctx)
        return 0
    except click.exceptions.Exit as error:
        return error.exit_code
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:  # The reader closed the pipe, as `| head` does.
        _discard_output()
        return 0
    except click.UsageError as error:
        message = f"{error.format_message()}\nSee `{error.ctx.command_path if error.ctx else 'paribus'} --help`."
    except (click.ClickException, ParibusError) as error:
        message = str(error)
    except MemoryError:
        message = "There is not enough memory for this. Use fewer rows or terms, or absorb factors with many levels."
    except OSError as error:
        _discard_output()
        message = f"Cannot read or write {error.filename or 'a file'}: {error.strerror or error}."
    with suppress(OSError):
        print_error(f"paribus: {message}")
    return EXIT_USER_ERROR


def _discard_output() -> None:
    """Redirect a broken standard output to the null device, so that the flush at exit does not fail again."""
    with suppress(OSError, AttributeError), open(os.devnull, "wb") as null_device:
        try:
            sys.stdout.flush()
        except OSError:
            os.dup2(null_device.fileno(), sys.stdout.fileno())
