"""A command made of verbs: its help, when a verb is imported, and how a verb fails.

`--help` imports only this module and the table of verbs, so neither may import a slow library.
"""

import contextlib
import gc
import io
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import click

from orchestrator.cli.output import Output, bad_usage
from orchestrator.protocol.errors import BlindevalError, Refused

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
_SUMMARY_CHARACTERS = 200


class Lazy(click.Command):
    """A verb that is imported from `target`, "module:attribute", only when it is asked for."""

    def __init__(self, name: str, target: str, summary: str) -> None:
        super().__init__(name, help=summary)
        self._target = target

    def load(self) -> click.Command:
        command: click.Command = pkgutil.resolve_name(self._target)
        return command

    def make_context(self, *args: Any, **settings: Any) -> click.Context:
        return self.load().make_context(*args, **settings)


class Verbs(click.Group):
    """Lists its verbs in the order given."""

    def __init__(self, name: str, commands: Sequence[click.Command], text: str) -> None:
        settings = {"help_option_names": ["-h", "--help"], "show_default": True}
        super().__init__(name, help=text, context_settings=settings)
        for command in commands:
            self.add_command(command)

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        # The whole first sentence, which click would cut to the terminal's width.
        cmd.short_help = cmd.get_short_help_str(_SUMMARY_CHARACTERS)
        super().add_command(cmd, name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class Main(Verbs):
    """An installed command. Whatever goes wrong under it has a reason, and honours `--json`.

    `elsewhere` tells a user who asks for an unknown verb which other command to try.
    """

    def __init__(
        self, name: str, commands: Sequence[click.Command], text: str, elsewhere: str
    ) -> None:
        super().__init__(name, commands, text)
        self._elsewhere = elsewhere
        click.version_option(package_name="blindeval")(self)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _failing_cleanly(ctx, args):
            return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.UsageError as error:
            raise click.UsageError(f"{error.format_message()} {self._elsewhere}", ctx) from None

    def invoke(self, ctx: click.Context) -> Any:
        # A plugin would be shown every record that we parse, keys included, and is slow to find.
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
        # A verb's imports and its exit would otherwise spend much of their time on collections.
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        ctx.call_on_close(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows is not UTF-8.
            sys.stdout.reconfigure(errors="backslashreplace")
        with _failing_cleanly(ctx, ctx.args):
            return super().invoke(ctx)


@contextlib.contextmanager
def _failing_cleanly(context: click.Context, words: Sequence[str]) -> Iterator[None]:
    """Every failure gets a reason and a next step, and never a traceback."""
    output = Output(as_json="--json" in words)
    try:
        yield
    except (click.exceptions.NoArgsIsHelpError, click.exceptions.Exit, BrokenPipeError):
        raise
    except click.UsageError as error:
        place = error.ctx or context
        click.echo(place.get_usage(), err=True)
        problem = " ".join(error.format_message().split()).rstrip(".")
        output.fail(bad_usage(problem, f"See `{place.command_path} --help`."))
    except (KeyboardInterrupt, click.Abort):
        # Click would say "Aborted!", though no evaluation was.
        click.echo(err=True)
        advice = "That ends no enclave. Repeat the command to carry on."
        output.fail(Refused("cancelled", "you stopped this command", advice))
    except Exception as error:
        output.fail(as_failure(error))


def as_failure(error: Exception) -> BlindevalError:
    if isinstance(error, BlindevalError):
        return error
    if isinstance(error, OSError):
        file = f" ({error.filename})" if error.filename else ""
        cause = f"{error.strerror or type(error).__name__}{file}"
        return BlindevalError("system_error", cause, "Fix that and repeat the command.")
    # The place, but not the exception's text, which could quote a secret.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__} in {os.path.basename(frame.filename)}, line {frame.lineno}"
    advice = "This is a bug in blindeval. Please report it, with the command that you ran."
    return BlindevalError("internal_error", cause, advice)
