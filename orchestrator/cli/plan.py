"""`blindeval plan`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from orchestrator.cli.output import Output, verb
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.stock import STOCK_EVALUATIONS, STOCK_MODELS

if TYPE_CHECKING:
    from attestation.policy import Policy

_IMAGE_OPTIONS = {"gpu": "--gpu", "issuer": "--issuer", "projects": "--project", "zones": "--zone"}

metric_option = click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME:MIN:MAX:STEP",
    help="A number to release to the evaluator; repeatable. Default: the stock program's.",
)
model_setting_option, eval_setting_option = (
    click.option(
        f"--{side}-setting",
        f"{side}_settings",
        multiple=True,
        metavar="NAME=VALUE",
        help=f"A public setting for the {program} program; repeatable.",
    )
    for side, program in (("model", "model"), ("eval", "evaluation"))
)
_model_shown_option, _eval_shown_option = (
    click.option(
        f"--{side}-shown",
        type=click.Choice(["open", "redacted", "sealed"]),
        help=f"How far an own {program} program is shown. Default: sealed.",
    )
    for side, program in (("model", "model"), ("eval", "evaluation"))
)
_model_allow_option, _eval_allow_option = (
    click.option(
        f"--{side}-allow",
        multiple=True,
        metavar="NAME",
        help=f"Redact the {program} program, and let its hidden lines use a ready-made list "
        "(torch, numpy, jax), an operator or a function; repeatable.",
    )
    for side, program in (("model", "model"), ("eval", "evaluation"))
)
platform_option = click.option(
    "--simulate",
    default="tdx",
    show_default=True,
    metavar="KIND",
    help="The platform that the simulator plays, such as tdx-h100 or confidential-space.",
)


@click.group()
def plan() -> None:
    """Write or explain the plan that both parties agree on."""


@plan.command(context_settings={"show_default": True})
@click.option("--owner", type=Path, required=True, metavar="PUB", help="The owner's public key.")
@click.option("--evaluator", type=Path, required=True, metavar="PUB", help="The evaluator's.")
@click.option("--arbiter", type=Path, metavar="FILE", help="From the arbiter's `case arbiter`.")
@click.option(
    "--transcript-mib",
    type=click.IntRange(0),
    default=0,
    help="Keep this much of the prompts and replies, sealed to the arbiter.",
)
@click.option("--out", type=Path, default="plan.toml", metavar="FILE", help="Never overwritten.")
@click.option("--host", type=click.Choice(["owner", "evaluator", "neither"]), default="neither")
@click.option("--accept-host-channels", is_flag=True, help="Let the host bring its own program.")
@click.option(
    "--model-code", type=click.Choice(["own", *STOCK_MODELS]), default="stock:transformers"
)
@click.option(
    "--eval-code", type=click.Choice(["own", *STOCK_EVALUATIONS]), default="stock:prompts"
)
@click.option(
    "--call",
    "calls",
    type=click.Choice(["generate", "loglikelihood"]),
    multiple=True,
    help="A call that the model offers; repeatable. Default: those that the evaluation needs.",
)
@click.option(
    "--sandbox",
    type=click.Choice(["strict", "namespaced"]),
    help="The model program's profile. Default: the one that it needs.",
)
@click.option("--context-tokens", type=click.IntRange(1), default=2048)
@click.option("--max-new-tokens", type=click.IntRange(1), default=256)
@click.option("--run-seconds", type=click.IntRange(1), help="The run's time limit.")
@_model_shown_option
@_eval_shown_option
@_model_allow_option
@_eval_allow_option
@model_setting_option
@eval_setting_option
@metric_option
@click.option(
    "--ladder",
    "ladders",
    multiple=True,
    metavar="METRIC:STEP[:BEST]",
    help="Tell the owner this metric only when it beats its best by STEP; repeatable.",
)
@click.option("--benchmark", default="default", metavar="NAME", help="What attempts count under.")
@platform_option
@click.option("--image", metavar="DIGEST", help="Require this image in Confidential Space instead.")
@click.option("--gpu", is_flag=True, help="With --image: require an H100, for the model program.")
@click.option(
    "--issuer",
    type=click.Choice(["google-pki", "google-oidc", "intel"]),
    default="google-pki",
    help="With --image: who vouches for the VM.",
)
@click.option(
    "--project",
    "projects",
    multiple=True,
    metavar="ID",
    help="With --image: only there; repeatable.",
)
@click.option(
    "--zone", "zones", multiple=True, metavar="ZONE", help="With --image: only there; repeatable."
)
@verb
def init(output: Output, out: Path, simulate: str, image: str | None, **choices: Any) -> None:
    """Write a commented plan, for a simulated enclave or a real one. It works as written."""
    from orchestrator.files import write_new_file
    from orchestrator.plan_summary import capacities
    from orchestrator.plan_template import PlanChoices, plan_text
    from orchestrator.planfile import read_plan

    policy = _policy(simulate, image, {name: choices.pop(name) for name in _IMAGE_OPTIONS})
    text = plan_text(PlanChoices(policy=policy, **choices))
    write_new_file(out, text.encode(), private=False)
    written = read_plan(out)
    bits = capacities(written)
    enclave = "a SIMULATED enclave" if policy.simulated else "Confidential Space"
    output.say(f"Wrote {out}, for {enclave}. Its digest is {written.digest}.")
    output.say(
        f"With its {len(written.release.metrics)} metrics, the evaluator can receive at most "
        f"{bits['evaluator']:,} bits and the owner {bits['owner']:,}."
    )
    if not policy.simulated and written.programs.model.code == "stock:transformers":
        output.say("stock:transformers needs the image's gpu variant, with or without a GPU.")
    output.say("Next: read it with `blindeval plan show`, and give both parties a copy.")
    facts = {"digest": written.digest, "simulated": policy.simulated, "capacity_bits": bits}
    output.result({"plan": out, **facts})


def _policy(simulate: str, image: str | None, for_image: dict[str, Any]) -> "Policy":
    source_of = click.get_current_context().get_parameter_source
    unused = _IMAGE_OPTIONS if image is None else {"simulate": "--simulate"}
    for name, flag in unused.items():
        if source_of(name) is ParameterSource.COMMANDLINE:
            problem = f"{flag} {'needs' if image is None else 'cannot go with'} --image"
            raise BadInput("bad_usage", problem, "A plan is for the simulator or for an image.")
    if image is not None:
        from orchestrator.cloud.policy import production_policy

        return production_policy(image, **for_image)
    from attestation.simulator.catalog import KINDS
    from orchestrator.simulation import simulated_policy

    if simulate not in KINDS:
        problem = f"the simulator does not play {simulate}"
        raise BadInput("unknown_platform", problem, f"Choose from {', '.join(KINDS)}.")
    return simulated_policy(simulate)


@plan.command()
@click.argument("file", type=Path, default="plan.toml")
@verb
def show(output: Output, file: Path) -> None:
    """Explain a plan in plain words, with the bits that each party can receive."""
    from orchestrator import plan_summary
    from orchestrator.planfile import read_plan

    agreed = read_plan(file)
    output.say(f"Plan {agreed.digest}", bold=True)
    for title, lines in plan_summary.sections(agreed).items():
        output.say()
        output.say(title, bold=True)
        for line in lines:
            output.say(f"  {line}")
    for warning in plan_summary.warnings(agreed):
        output.say()
        output.say(f"Warning: {warning}", fg="yellow")
    output.result(
        {
            "digest": agreed.digest,
            "simulated": agreed.attestation.simulated,
            "measurement": agreed.attestation.measurement,
            "capacity_bits": plan_summary.capacities(agreed),
            "ticks": len(agreed.ticks_ms),
            "warnings": plan_summary.warnings(agreed),
            "plan": agreed.model_dump(mode="json"),
        }
    )
