"""`blindeval demo`."""

from pathlib import Path
from typing import Any

import click

from orchestrator.cli.launch import fault_option
from orchestrator.cli.options import path_option
from orchestrator.cli.output import Output, verb
from orchestrator.cli.plan_options import program_options


@click.command()
@click.option(
    "--model", default="tiny", metavar="tiny|HUB_NAME[@REVISION]|DIR", help="The owner's weights."
)
@path_option("--model-code", "PATH", "The owner's own model program.")
@path_option("--prompts", "FILE", "The evaluator's prompts.")
@path_option("--eval-code", "PATH|stock:NAME", "The evaluator's program.")
@click.option("--max-new-tokens", type=click.IntRange(1), default=128, help="Longest reply.")
@click.option(
    "--context-tokens",
    type=click.IntRange(1),
    help="Longest prompt and reply. Default: 2048, or the model's own if that is less.",
)
@program_options
@fault_option
@click.option("--show-log", is_flag=True, help="Print each program's output from its rehearsal.")
@path_option("--out", "DIR", "Where the results go.", default="demo-out")
@verb
def demo(output: Output, model: str, model_code: Path | None, **options: Any) -> None:
    """Play both parties and a simulated enclave, as separate processes, on this machine."""
    from orchestrator.cli.demo.cast import cast
    from orchestrator.cli.demo.play import Script, play
    from orchestrator.confined.processes import require_linux

    require_linux("the demo")  # Before any model is downloaded.
    parties = cast(model, model_code, options.pop("prompts"), options.pop("eval_code"))
    play(output, Script(parties, Path(model).name[:100], **options))
