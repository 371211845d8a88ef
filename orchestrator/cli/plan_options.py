"""The options that describe each party's side of a plan."""

from typing import Any

import click

from orchestrator.cli.options import Option, repeatable, together
from orchestrator.plan.template import PlanChoices
from orchestrator.protocol.parties import Role
from orchestrator.protocol.slots import OWN_CODE, Kind

_OF_A_PROGRAM = ("code", "shown", "allow", "settings")
# The parameters that each party's half decides. Both have a say in `calls`.
SIDES = {
    Role.OWNER: (
        *(f"model_{each}" for each in ("name", *_OF_A_PROGRAM)),
        *("context_tokens", "max_new_tokens", "thinking", "thinking_tokens"),
    ),
    Role.EVALUATOR: (
        *(f"eval_{each}" for each in _OF_A_PROGRAM),
        "benchmark",
        "metrics",
        "ladders",
    ),
}


def choice_option(flag: str, text: str, **more: Any) -> Option:
    """For the field of `PlanChoices` that has the flag's name, and gives its default."""
    default = getattr(PlanChoices, flag.removeprefix("--").replace("-", "_"))
    return click.option(flag, default=default, help=text, **more)


def _code_options(side: str, kind: Kind) -> Option:
    """`side` is the word in the flags."""
    allow = (
        f"Redact the {kind} program, and let its hidden lines use a ready-made list "
        "(torch, numpy, jax), an operator or a function."
    )
    codes = click.Choice([OWN_CODE, *kind.stock])
    shown = f"How far an own {kind} program is shown. Default: sealed."
    return together(
        choice_option(f"--{side}-code", f"The {kind} program.", type=codes),
        choice_option(f"--{side}-shown", shown, type=click.Choice(["open", "redacted", "sealed"])),
        repeatable(f"--{side}-allow", f"{side}_allow", allow, metavar="NAME"),
    )


def _setting_option(side: str, kind: Kind) -> Option:
    text = f"A public setting for the {kind} program."
    return repeatable(f"--{side}-setting", f"{side}_settings", text, metavar="NAME=VALUE")


program_options = together(
    choice_option(
        "--thinking",
        "Whether a reasoning model thinks. auto leaves it to the model's template.",
        type=click.Choice(["auto", "on", "off"]),
    ),
    choice_option(
        "--thinking-tokens",
        "Longest thought, besides the reply. With 0, they share --max-new-tokens.",
        type=click.IntRange(0),
    ),
    _setting_option("model", Kind.MODEL),
    _setting_option("eval", Kind.EVALUATION),
    repeatable(
        "--metric",
        "metrics",
        "A number to release to the evaluator, instead of the stock program's.",
        metavar="NAME:MIN:MAX:STEP",
    ),
)


side_options = together(
    choice_option("--benchmark", "What attempts count under.", metavar="NAME"),
    choice_option("--model-name", "What the report calls the model.", metavar="NAME"),
    _code_options("model", Kind.MODEL),
    _code_options("eval", Kind.EVALUATION),
    program_options,
    repeatable(
        "--ladder",
        "ladders",
        "Tell the owner this metric only when it beats its best by STEP.",
        metavar="METRIC:STEP[:BEST]",
    ),
    repeatable(
        "--call",
        "calls",
        "A call that the model offers, instead of those that the evaluation needs.",
        type=click.Choice(["generate", "loglikelihood"]),
    ),
    choice_option("--context-tokens", "Longest prompt and reply.", type=click.IntRange(1)),
    choice_option("--max-new-tokens", "Longest reply.", type=click.IntRange(1)),
)
