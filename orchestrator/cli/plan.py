"""`blindeval plan`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.group import Verbs
from orchestrator.cli.options import path_option, require_benchmark_name, typed_flags
from orchestrator.cli.output import Output, bad_usage, command, verb
from orchestrator.cli.plan_changes import diff, renew, say_refusals
from orchestrator.cli.plan_halves import check, party_in, publish, require_kept, say_what_is_set
from orchestrator.cli.plan_options import repeatable, side_options
from orchestrator.confined.stock import stock_evaluation, stock_model
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.parties import Role

if TYPE_CHECKING:
    from attestation.policy import Policy

_IMAGE_OPTIONS = ("gpu", "issuer", "projects", "zones")


@click.command()
@path_option("--owner", "PUB|HALF", "The owner's public key or half.", required=True)
@path_option("--evaluator", "PUB|HALF", "The evaluator's public key or half.", required=True)
@path_option("--out", "FILE", "Where to write it. Never overwritten.", default="plan.toml")
@click.option(
    "--host",
    type=click.Choice(["owner", "evaluator", "neither"]),
    default="neither",
    help="Who runs the machine. A host collects last.",
)
@click.option("--host-name", default="", metavar="NAME", help="The third party who hosts.")
@click.option("--accept-host-channels", is_flag=True, help="Let the host bring its own program.")
@side_options
@path_option("--arbiter", "FILE", "The file from the arbiter's `case arbiter`.")
@click.option(
    "--transcript-mib",
    type=click.IntRange(0),
    default=0,
    help="Keep this much of the prompts and replies, sealed to the arbiter.",
)
@click.option(
    "--simulate",
    default="tdx",
    metavar="KIND",
    help="The platform that the simulator plays, such as tdx-h100 or confidential-space.",
)
@click.option("--image", metavar="DIGEST", help="Require this image in Confidential Space instead.")
@click.option("--gpu", is_flag=True, help="With --image: require an H100, for the model program.")
@click.option(
    "--issuer",
    type=click.Choice(["google-pki", "google-oidc", "intel"]),
    default="google-pki",
    help="With --image: who vouches for the VM.",
)
@repeatable("--project", "projects", "With --image: the project that runs it.", metavar="ID")
@repeatable("--zone", "zones", "With --image: only in this zone.", metavar="ZONE")
@verb
def init(output: Output, out: Path, simulate: str, image: str | None, **choices: Any) -> None:
    """Write a commented plan, for a simulated enclave or a real one. It works as written."""
    from orchestrator.plan.file import parse_plan
    from orchestrator.plan.objections import objections
    from orchestrator.plan.policy import StandingPolicy
    from orchestrator.plan.summary import METRICS_NAMED, capacities, warnings
    from orchestrator.plan.template import PlanChoices, plan_text
    from orchestrator.storage.files import write_new_file

    require_benchmark_name(choices["benchmark"])
    choices |= {role.value: party_in(choices[role], role) for role in Role}
    policy = _policy(simulate, image, {name: choices.pop(name) for name in _IMAGE_OPTIONS})
    if image and policy.kind == "confidential-space" and policy.projects == "any":
        advice = "Pass --project ID, the cloud project that will run the enclave."
        raise BadInput("missing_option", "a real plan must name its project", advice)
    if image and choices["host"] == "neither" and not choices["host_name"].strip():
        advice = "Pass --host-name NAME for a third party, or --host owner or --host evaluator."
        raise BadInput("missing_option", "a real plan must say whose project it is", advice)
    chosen = PlanChoices(policy=policy, gpu=policy.requires_gpu and not policy.simulated, **choices)
    halves = [half for role in Role if (half := chosen.half(role))]
    try:
        text = plan_text(chosen)
    except BadInput as error:
        if "accept_host_channels" in error.message:  # There is no file yet in which to set it.
            error.advice = "If both parties accept that, pass --accept-host-channels."
        raise
    written = parse_plan(text, str(out))
    require_kept(halves, written)
    write_new_file(out, text.encode(), private=False)
    bits = capacities(written)
    enclave = "a SIMULATED enclave" if policy.simulated else "Confidential Space"
    output.say(f"Wrote {out}, for {enclave}. Its digest is {written.digest}.")
    names = [metric.name for metric in written.release.metrics]
    metrics = ", ".join(names) if len(names) <= METRICS_NAMED else f"{len(names)} metrics"
    output.say(
        f"It releases {metrics}. The evaluator can receive at most "
        f"{bits['evaluator']:,} bits and the owner {bits['owner']:,}."
    )
    model, evaluation = written.model.program.code, written.evaluation.program.code
    for code, stock in ((model, stock_model(model)), (evaluation, stock_evaluation(evaluation))):
        if not policy.simulated and stock and stock.needs_gpu_image:
            output.say(f"{code} needs the image's gpu variant, with or without a GPU.")
    for half in halves:
        say_what_is_set(output, half, written)
    for warning in warnings(written) if halves else ():
        output.say(f"Warning: {warning}", fg="yellow")
    output.say(f"Give both parties a copy, to read with: {command('plan', 'show', out)}")
    refused = {role: objections(StandingPolicy(), written, role) for role in Role}
    facts = {
        "plan_digest": written.digest,
        "simulated": policy.simulated,
        "capacity_bits": bits,
        "halves": [half.party.model_dump(mode="json") for half in halves],
        "warnings": warnings(written),
        "refused": say_refusals(output, refused, "policy refuses this by default"),
    }
    output.result({"plan": out, **facts})


def _policy(simulate: str, image: str | None, for_image: dict[str, Any]) -> "Policy":
    if unused := typed_flags(_IMAGE_OPTIONS if image is None else ["simulate"]):
        problem = f"{unused[0]} {'needs' if image is None else 'cannot go with'} --image"
        raise bad_usage(problem, "A plan is for the simulator or for an image.")
    if image is not None:
        from orchestrator.launchers.deployment import production_policy

        return production_policy(image, **for_image)
    from attestation.simulator.catalog import KINDS
    from orchestrator.launchers.simulator import simulated_policy

    if simulate not in KINDS:
        problem = f"the simulator does not play {simulate}"
        raise BadInput("unknown_platform", problem, f"Choose from {', '.join(KINDS)}.")
    return simulated_policy(simulate)


@click.command()
@click.argument("file", type=Path, default="plan.toml")
@verb
def show(output: Output, file: Path) -> None:
    """Explain a plan in plain words, with the bits that each party can receive."""
    from orchestrator.plan import summary as plan_summary
    from orchestrator.plan.file import read_plan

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
            "plan_digest": agreed.digest,
            "simulated": agreed.attestation.simulated,
            "measurement": agreed.attestation.measurement,
            "capacity_bits": plan_summary.capacities(agreed),
            "ticks": len(agreed.ticks_ms),
            "warnings": plan_summary.warnings(agreed),
            "plan": agreed.model_dump(mode="json"),
        }
    )


plan = Verbs(
    "plan",
    [publish, init, show, check, diff, renew],
    "Write, explain or compare the plan that both parties agree on.",
)
