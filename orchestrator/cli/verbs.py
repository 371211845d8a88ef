"""What every verb has in common: its help, when it is imported, and how it prints or fails.

`--help` imports only this module and the tables of verbs, so neither may import a slow library.
"""

import contextlib
import gc
import io
import json
import os
import pkgutil
import shlex
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NoReturn, cast

import click

from orchestrator.plan.wording import printable
from orchestrator.protocol.errors import SIMULATED_NOTICE, BadInput, BlindevalError, Refused

if TYPE_CHECKING:  # It needs pydantic, which would slow `--help` down.
    from attestation.checks import Check

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
_SUMMARY_CHARACTERS = 200


def command(*words: object, name: str = "blindeval") -> str:
    """A command for the user to copy, quoted for a shell."""
    return shlex.join([name, *map(str, words)])


def bad_usage(problem: str, advice: str) -> BadInput:
    return BadInput("bad_usage", problem, advice)


class Output:
    """Where a verb reports. With `--json`, stdout carries the result object and nothing else."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json

    def say(self, line: str = "", **style: Any) -> None:
        """Print one line for people. `style` is passed to `click.style`."""
        if not self.as_json:
            click.secho(printable(line), **style)

    def section(self, heading: str, *details: str, **style: Any) -> None:
        self.say(heading, bold=True)
        for line in details:
            self.say(f"  {line}", **style)

    def checks(self, checks: Sequence["Check"]) -> list[dict[str, Any]]:
        """Print a line for each check, and return them for `--json`."""
        for check in () if self.as_json else checks:
            word, colour = ("ok  ", "green") if check.passed else ("FAIL", "red")
            text = printable(f"{check.name}: {check.detail}")
            click.echo(f"{click.style(word, fg=colour)} {text}")
        return [asdict(check) for check in checks]

    def label_simulated(self, simulated: bool) -> None:
        if simulated:
            self.say(SIMULATED_NOTICE, fg="yellow", bold=True)

    def result(self, fields: Mapping[str, Any]) -> None:
        """Print the result object, if JSON was asked for."""
        if self.as_json:
            click.echo(json.dumps(fields, indent=2, default=str))

    def fail(self, error: BlindevalError, **fields: Any) -> NoReturn:
        cause = {"reason": error.reason, "message": error.message, "advice": error.advice}
        self.result({**fields, "error": cause})
        click.echo(f"Error [{printable(error.reason)}]: {printable(error.message)}.", err=True)
        if error.advice:
            click.echo(printable(error.advice), err=True)
        sys.exit(error.exit_code)

    def not_verified(self, error: BlindevalError, **fields: Any) -> NoReturn:
        """The verdict goes below the checks, so that output saved to a file has it too."""
        self.say(f"NOT VERIFIED [{error.reason}].", fg="red", bold=True)
        self.fail(error, verified=False, **fields)


class Verb(click.Command):
    """A command that takes `--json`. Its function is given an `Output` before its options."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        text = "Print the result as JSON."
        self.params.append(click.Option(["--json", "as_json"], is_flag=True, help=text))

    def invoke(self, ctx: click.Context) -> Any:
        assert self.callback
        output = Output(ctx.params.pop("as_json"))
        return ctx.invoke(self.callback, output, **ctx.params)


class Lazy(click.Command):
    """A verb that is imported from `target`, "module:attribute", only when it is asked for."""

    def __init__(self, name: str, target: str, summary: str) -> None:
        super().__init__(name, help=summary)
        self._target = target

    def load(self) -> click.Command:
        return cast(click.Command, pkgutil.resolve_name(self._target))

    def make_context(self, *args: Any, **settings: Any) -> click.Context:
        return self.load().make_context(*args, **settings)


class Verbs(click.Group):
    """Lists its verbs in the order given."""

    command_class = Verb

    def __init__(self, name: str, text: str) -> None:
        settings = {"help_option_names": ["-h", "--help"], "show_default": True}
        super().__init__(name, help=text, context_settings=settings)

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
        super().__init__(name, text)
        for each in commands:
            self.add_command(each)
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
