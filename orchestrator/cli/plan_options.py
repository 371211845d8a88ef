"""The options that describe each party's side of a plan."""

import click

from orchestrator.cli.options import Option, repeatable, together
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


def _code_options(side: str, kind: Kind, default: str) -> Option:
    """`side` is the word in the flags."""
    allow = (
        f"Redact the {kind} program, and let its hidden lines use a ready-made list "
        "(torch, numpy, jax), an operator or a function."
    )
    return together(
        click.option(
            f"--{side}-code",
            type=click.Choice([OWN_CODE, *kind.stock]),
            default=default,
            help=f"The {kind} program.",
        ),
        click.option(
            f"--{side}-shown",
            type=click.Choice(["open", "redacted", "sealed"]),
            help=f"How far an own {kind} program is shown. Default: sealed.",
        ),
        repeatable(f"--{side}-allow", f"{side}_allow", allow, metavar="NAME"),
    )


def _setting_option(side: str, kind: Kind) -> Option:
    text = f"A public setting for the {kind} program."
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
    click.option(
        "--benchmark", default="default", metavar="NAME", help="What attempts count under."
    ),
    click.option(
        "--model-name", default="", metavar="NAME", help="What the report calls the model."
    ),
    _code_options("model", Kind.MODEL, "stock:transformers"),
    _code_options("eval", Kind.EVALUATION, "stock:prompts"),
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
