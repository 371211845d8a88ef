"""How every verb prints its result or its failure: as text for people, or as one JSON object."""

import functools
import json
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NoReturn

import click

from orchestrator.plan.wording import printable
from orchestrator.protocol.errors import SIMULATED_NOTICE, BadInput, BlindevalError

if TYPE_CHECKING:  # It needs pydantic, which would slow `--help` down.
    from attestation.checks import Check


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

    def section(self, heading: str, *details: str) -> None:
        self.say(heading, bold=True)
        for line in details:
            self.say(f"  {line}")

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


def verb(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--json`, and an `Output` as its first argument."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @functools.wraps(function)
    def run(as_json: bool, **options: Any) -> None:
        function(Output(as_json), **options)

    return run
