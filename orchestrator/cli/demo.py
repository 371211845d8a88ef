"""`blindeval demo`."""

from pathlib import Path
from typing import Any

import click

from orchestrator.cli.launch import fault_option
from orchestrator.cli.output import Output, verb
from orchestrator.cli.plan import (
    eval_setting_option,
    metric_option,
    model_setting_option,
)


@click.command(context_settings={"show_default": True})
@click.option("--model", default="tiny", metavar="tiny|HUB_NAME|DIR", help="The owner's weights.")
@click.option("--model-code", type=Path, metavar="PATH", help="The owner's own model program.")
@click.option("--prompts", type=Path, metavar="FILE", help="The evaluator's prompts.")
@click.option("--eval-code", type=Path, metavar="PATH|stock:NAME", help="The evaluator's program.")
@click.option("--max-new-tokens", type=click.IntRange(1), default=128, help="Longest reply.")
@click.option("--run-seconds", type=click.IntRange(1), default=3600, help="The run's time limit.")
@model_setting_option
@eval_setting_option
@metric_option
@click.option("--simulate", metavar="KIND", help="The platform to play, as in `plan init`.")
@fault_option
@click.option("--show-log", is_flag=True, help="Print each program's output from its rehearsal.")
@click.option("--out", type=Path, default="demo-out", metavar="DIR", help="Where the results go.")
@verb
def demo(output: Output, model: str, model_code: Path | None, **options: Any) -> None:
    """Play both parties and a simulated enclave, as separate processes, on this machine."""
    from orchestrator.demo.cast import cast
    from orchestrator.demo.play import Script, play

    parties = cast(model, model_code, options.pop("prompts"), options.pop("eval_code"))
    play(output, Script(parties, **options))
