"""`blindeval plan publish` and `plan check`, and what `plan init` does with a half."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.options import (
    key_option,
    passphrase_file_option,
    path_option,
    require_benchmark_name,
    typed_flags,
    unlock,
)
from orchestrator.cli.output import Output, bad_usage, command, verb
from orchestrator.cli.plan_changes import say_refusals
from orchestrator.cli.plan_options import SIDES, side_options
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.parties import Role

if TYPE_CHECKING:
    from orchestrator.plan.half import Half
    from orchestrator.protocol.plan import Plan


def party_in(path: Path, role: Role) -> "Half | tuple[str, str]":
    from orchestrator.plan.half import is_half, read_half
    from orchestrator.storage.keys import read_public_key

    if not is_half(path):
        return read_public_key(path)
    half = read_half(path, role)
    if flags := typed_flags(SIDES[role]):
        advice = f"Leave it out, or ask the {role} for another half."
        raise BadInput("against_half", f"the {role}'s half decides {flags[0]}", advice)
    return half


def require_kept(halves: Sequence["Half"], plan: "Plan") -> None:
    for half in halves:
        for change in half.departures(plan):
            problem = f"the plan would not keep to the {half.role}'s half. {change.sentence[:-1]}"
            advice = "The model must offer each call that the evaluation needs."
            raise BadInput("against_half", problem, advice)
    is_used = any(plan.program(role).gpu for role in Role)
    if plan.attestation.requires_gpu and not (is_used or plan.attestation.simulated):
        advice = "Leave out --gpu, or ask the owner for a half that is published with --gpu."
        raise BadInput("against_half", "the owner's half does not use the GPU", advice)


def _describe(half: "Half", plan: "Plan") -> list[str]:
    from orchestrator.plan import summary as plan_summary

    program = plan.program(half.role)
    lines = [
        plan_summary.describe_program(plan, half.role),
        f"It may use {program.scratch_mib:,} MiB of scratch and {program.threads:,} threads."
        + f" Reports call it {program.name}." * bool(program.name),
    ]
    if half.interface:
        lines += plan_summary.describe_interface(plan.interface)
        lines.append(f"A call holds up to {plan.interface.max_batch:,} requests.")
    if half.benchmark:
        lines.append(f"Attempts count under the benchmark {half.benchmark.name}.")
        lines += [plan_summary.what_is_learned(plan, role) for role in Role]
    return lines


def say_what_is_set(output: Output, half: "Half", plan: "Plan") -> None:
    party = half.party
    output.say(f"The {party.role}'s half is signed by {party.public_key}", bold=True)
    output.say(f"  Anyone can sign a half in any name. Confirm that key with {party.name}.")
    for line in _describe(half, plan):
        output.say(f"  {line}")


@click.command()
@click.argument("role", type=click.Choice([role.value for role in Role]))
@key_option()
@path_option("--out", "FILE", "Where to write it. Never overwritten. Default: ROLE.half.")
@click.option("--name", metavar="NAME", help="Your name. Default: the one in your .pub file.")
@path_option("--prompts", "PATH", "Evaluator: add invented prompts in the shape of these.")
@click.option("--gpu", is_flag=True, help="Owner: the model program needs an H100.")
@path_option("--from-plan", "FILE", "Take your side from this plan, instead of from options.")
@side_options
@passphrase_file_option
@verb
def publish(
    output: Output,
    role: str,
    key: Path,
    out: Path | None,
    prompts: Path | None,
    from_plan: Path | None,
    passphrase_file: Path | None,
    **choices: Any,
) -> None:
    """Sign your half of a plan, from which the other party can write the whole."""
    from orchestrator.plan.file import read_plan
    from orchestrator.plan.half import Half, write_half
    from orchestrator.protocol.signing import public_key_text

    side = Role(role)
    if flags := typed_flags([*SIDES[side.other], "prompts" if side is Role.OWNER else "gpu"]):
        raise bad_usage(f"{flags[0]} is for the {side.other}'s half", "Leave it out.")
    if from_plan and (flags := typed_flags(choices)):
        raise bad_usage(f"{flags[0]} cannot go with --from-plan", "Edit that plan instead.")
    require_benchmark_name(choices["benchmark"])
    private = unlock(key, passphrase_file)
    public = public_key_text(private.public_key())
    plan = read_plan(from_plan) if from_plan else _draft(side, key, public, **choices)
    if plan.party(side).public_key != public:
        problem = f"{key} is not the {side}'s key in {from_plan}"
        raise BadInput("wrong_key", problem, "Check both paths.")
    half = Half.of(plan, side, _mock_prompts(plan, prompts) if prompts else "", private)
    write_half(out := out or Path(f"{side}.half"), half)
    output.say(f"Wrote {out}. It shows your name, your public key and this:")
    for line in _describe(half, plan):
        output.say(f"  {line}")
    if side is Role.EVALUATOR:
        output.say(f"  Its mock is {'invented prompts' if prompts else 'the built-in one'}.")
    theirs = command("plan", "init", f"--{side}", out.name, f"--{side.other}", "PUB")
    output.say(f"Send it to the {side.other}, who runs: {theirs}")
    output.say(f"When the plan comes back: {command('plan', 'check', 'plan.toml', '--half', out)}")
    output.result({"half": out, **half.party.model_dump(mode="json")})


def _draft(role: Role, key: Path, public: str, name: str | None, **choices: Any) -> "Plan":
    """A whole plan around one side, so that it is checked as `plan init` would check it."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    from orchestrator.launchers.simulator import simulated_policy
    from orchestrator.plan.file import parse_plan
    from orchestrator.plan.template import PlanChoices, plan_text
    from orchestrator.protocol.signing import public_key_text
    from orchestrator.storage.keys import read_public_key

    if name is None:
        if not (public_file := key.with_suffix(".pub")).is_file():
            problem = f"there is no {public_file} to take your name from"
            raise BadInput("missing_option", problem, "Pass --name.")
        name = read_public_key(public_file)[1]
    nobody = public_key_text(Ed25519PrivateKey.generate().public_key())
    choices |= {role.value: (public, name), role.other.value: (nobody, "nobody")}
    choices["eval_code" if role is Role.OWNER else "model_code"] = "own"
    if role is Role.OWNER and choices["model_code"] != "own":
        choices["calls"] = choices["calls"] or ("generate", "loglikelihood")
    text = plan_text(PlanChoices(policy=simulated_policy("tdx"), **choices))
    return parse_plan(text, "the half that these options describe")


def _mock_prompts(plan: "Plan", prompts: Path) -> str:
    """Only a stock program's invention. A file of the user's own could be the secret, by a slip."""
    from orchestrator.confined.stock import stock_evaluation

    code = plan.evaluation.program.code
    stock = stock_evaluation(code)
    if not (stock and stock.write_mock):
        problem = f"the program {code} has no mock but the built-in one"
        raise bad_usage(problem, "Leave out --prompts.")
    if not prompts.exists():
        raise BadInput("not_found", f"there is no {prompts}", "Check the path.")
    with tempfile.TemporaryDirectory() as folder:
        mock = Path(folder, "mock-prompts.jsonl")
        stock.write_mock(prompts, mock, plan.program_context(Role.EVALUATOR))
        return mock.read_text("utf-8")


@click.command()
@click.argument("file", type=Path, default="plan.toml")
@path_option("--half", "FILE", "The half that you published.", "half_file", required=True)
@key_option(required=False)
@verb
def check(output: Output, file: Path, half_file: Path, key: Path | None) -> None:
    """Check that a plan keeps to your half, and show what the other party chose."""
    from orchestrator.plan import summary as plan_summary
    from orchestrator.plan.file import read_plan
    from orchestrator.plan.half import read_half
    from orchestrator.plan.objections import objections
    from orchestrator.plan.policy import StandingPolicy, read_policy

    plan, half = read_plan(file), read_half(half_file)
    role, departures = half.role, half.departures(plan)
    verdict = "DOES NOT KEEP" if departures else "keeps"
    output.say(f"Plan {plan.digest[:16]} {verdict} to the {role}'s half.", bold=True)
    for change in departures:
        output.say(f"  {change.sentence}", fg="red")
    output.say("The half does not cover this, so read it:", bold=True)
    covered = _describe(half, plan)[: 1 if half.benchmark else None]
    for title, lines in plan_summary.sections(plan).items():
        output.say(f"  {title}")
        for line in lines:
            if line not in covered:
                output.say(f"    {line}")
    for warning in plan_summary.warnings(plan):
        output.say(f"Warning: {warning}", fg="yellow")
    refused = {role: objections(read_policy(key) if key else StandingPolicy(), plan, role)}
    facts = {
        "plan_digest": plan.digest,
        "keeps_to_half": not departures,
        "departures": [change.fields for change in departures],
        "capacity_bits": plan_summary.capacities(plan),
        "warnings": plan_summary.warnings(plan),
        "refused": say_refusals(output, refused, f"{'' if key else 'default '}policy refuses this"),
    }
    if departures:
        keys = ", ".join(".".join(change.key) for change in departures[:5])
        problem = f"{file} departs from {half_file} in {keys}{', and more' * (len(departures) > 5)}"
        advice = "Accept those changes knowingly, or ask for a plan that is made from your half."
        output.fail(Refused("departs_from_half", problem, advice), **facts)
    output.result(facts)
