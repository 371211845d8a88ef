"""The options that describe each party's side of a plan."""

from collections.abc import Callable
from typing import Any

import click

from orchestrator.cli.options import Option, together
from orchestrator.protocol.parties import Role
from orchestrator.protocol.programs import STOCK_EVALUATIONS, STOCK_MODELS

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


def repeatable(flag: str, name: str, text: str, **more: Any) -> Option:
    return click.option(flag, name, multiple=True, help=f"{text} Repeatable.", **more)


def _for_each_program(make: Callable[[str, str], Option]) -> Option:
    """`make` gets the word in the program's flags, and the word for it in a sentence."""
    return together(make("model", "model"), make("eval", "evaluation"))


def _code_option(side: str, program: str) -> Option:
    stock = STOCK_MODELS if side == "model" else STOCK_EVALUATIONS
    return click.option(
        f"--{side}-code",
        type=click.Choice(["own", *stock]),
        default="stock:transformers" if side == "model" else "stock:prompts",
        help=f"The {program} program.",
    )


def _shown_option(side: str, program: str) -> Option:
    return click.option(
        f"--{side}-shown",
        type=click.Choice(["open", "redacted", "sealed"]),
        help=f"How far an own {program} program is shown. Default: sealed.",
    )


def _allow_option(side: str, program: str) -> Option:
    text = (
        f"Redact the {program} program, and let its hidden lines use a ready-made list "
        "(torch, numpy, jax), an operator or a function."
    )
    return repeatable(f"--{side}-allow", f"{side}_allow", text, metavar="NAME")


def _setting_option(side: str, program: str) -> Option:
    text = f"A public setting for the {program} program."
    return repeatable(f"--{side}-setting", f"{side}_settings", text, metavar="NAME=VALUE")


program_options = together(
    click.option(
        "--thinking",
        type=click.Choice(["auto", "on", "off"]),
        default="auto",
        help="Whether a reasoning model thinks. auto leaves it to the model's template.",
    ),
    click.option(
        "--thinking-tokens",
        type=click.IntRange(0),
        default=1024,
        help="Longest thought, besides the reply. With 0, they share --max-new-tokens.",
    ),
    _for_each_program(_setting_option),
    repeatable(
        "--metric",
        "metrics",
        "A number to release to the evaluator, instead of the stock program's.",
        metavar="NAME:MIN:MAX:STEP",
    ),
)


side_options = together(
    click.option(
        "--benchmark", default="default", metavar="NAME", help="What attempts count under."
    ),
    click.option(
        "--model-name", default="", metavar="NAME", help="What the report calls the model."
    ),
    _for_each_program(_code_option),
    _for_each_program(_shown_option),
    _for_each_program(_allow_option),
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
    click.option(
        "--context-tokens", type=click.IntRange(1), default=2048, help="Longest prompt and reply."
    ),
    click.option("--max-new-tokens", type=click.IntRange(1), default=256, help="Longest reply."),
)
