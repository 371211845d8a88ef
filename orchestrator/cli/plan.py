"""`blindeval plan`."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from attestation.policy import Policy
from attestation.simulator.machine import KINDS
from orchestrator.cli.options import (
    Option,
    key_option,
    passphrase_file_option,
    path_option,
    repeatable,
    require_benchmark_name,
    together,
    typed_flags,
    unlock,
)
from orchestrator.cli.verbs import Output, Verbs, bad_usage, command
from orchestrator.confined.stock import stock_evaluation, stock_model
from orchestrator.launchers.deployment import production_policy
from orchestrator.launchers.simulator import simulated_policy
from orchestrator.plan import summary
from orchestrator.plan.capacity import capacities
from orchestrator.plan.changes import plan_changes, without_ids
from orchestrator.plan.file import read_arbiter, read_plan, renewed
from orchestrator.plan.half import (
    Half,
    invent_mock_prompts,
    is_half,
    read_half,
    slot_of_role,
    write_half,
)
from orchestrator.plan.policy import Objection, StandingPolicy, objections, read_policy
from orchestrator.plan.template import PlanChoices, draft_plan
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.parties import Party, Role
from orchestrator.protocol.plan import NEITHER, Plan
from orchestrator.protocol.signatures import public_key_text
from orchestrator.protocol.slots import OWN_CODE, Kind
from orchestrator.storage.files import write_new_file
from orchestrator.storage.keys import read_public_key

_IMAGE_OPTIONS = ("gpu", "issuer", "projects", "zones")
_HOSTS = click.Choice([*map(str, Role), NEITHER])
_OF_A_PROGRAM = ("code", "shown", "allow", "settings")
# The parameters that each party's half decides. Both have a say in `calls`.
_SIDES = {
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


def _choice_option(flag: str, text: str, **more: Any) -> Option:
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
        _choice_option(f"--{side}-code", f"The {kind} program.", type=codes),
        _choice_option(f"--{side}-shown", shown, type=click.Choice(["open", "redacted", "sealed"])),
        repeatable(f"--{side}-allow", f"{side}_allow", allow, metavar="NAME"),
    )


def _setting_option(side: str, kind: Kind) -> Option:
    text = f"A public setting for the {kind} program."
    return repeatable(f"--{side}-setting", f"{side}_settings", text, metavar="NAME=VALUE")


program_options = together(
    _choice_option(
        "--thinking",
        "Whether a reasoning model thinks. auto leaves it to the model's template.",
        type=click.Choice(["auto", "on", "off"]),
    ),
    _choice_option(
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

_side_options = together(
    _choice_option("--benchmark", "What attempts count under.", metavar="NAME"),
    _choice_option("--model-name", "What the report calls the model.", metavar="NAME"),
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
    _choice_option("--context-tokens", "Longest prompt and reply.", type=click.IntRange(1)),
    _choice_option("--max-new-tokens", "Longest reply.", type=click.IntRange(1)),
)
_plan_argument = click.argument("file", type=Path, default="plan.toml")

plan = Verbs("plan", "Write, explain or compare the plan that both parties agree on.")


@plan.command()
@click.argument("role", type=click.Choice([role.value for role in Role]))
@key_option()
@path_option("--out", "FILE", "Where to write it. Never overwritten. Default: ROLE.half.")
@click.option("--name", metavar="NAME", help="Your name. Default: the one in your .pub file.")
@path_option("--prompts", "PATH", "Evaluator: add invented prompts in the shape of these.")
@click.option("--gpu", is_flag=True, help="Owner: the model program needs an H100.")
@path_option("--from-plan", "FILE", "Take your side from this plan, instead of from options.")
@_side_options
@passphrase_file_option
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
    side = Role(role)
    (other,) = set(Role) - {side}
    if flags := typed_flags([*_SIDES[other], "prompts" if side is Role.OWNER else "gpu"]):
        raise bad_usage(f"{flags[0]} is for the {other}'s half", "Leave it out.")
    if from_plan and (flags := typed_flags(choices)):
        raise bad_usage(f"{flags[0]} cannot go with --from-plan", "Edit that plan instead.")
    require_benchmark_name(choices["benchmark"])
    private = unlock(key, passphrase_file)
    public = public_key_text(private.public_key())
    plan = read_plan(from_plan) if from_plan else _plan_around(side, key, public, **choices)
    if slot_of_role(plan, side).party.public_key != public:
        problem = f"{key} is not the {side}'s key in {from_plan}"
        raise BadInput("wrong_key", problem, "Check both paths.")
    half = Half.of(plan, side, invent_mock_prompts(plan, prompts) if prompts else "", private)
    write_half(out := out or Path(f"{side}.half"), half)
    title = f"Wrote {out}. It shows your name, your public key and this:"
    output.section(title, *summary.describe_half(half, plan))
    if side is Role.EVALUATOR:
        output.say(f"  Its mock is {'invented prompts' if prompts else 'the built-in one'}.")
    theirs = command("plan", "init", f"--{side}", out.name, f"--{other}", "PUB")
    output.say(f"Send it to the {other}, who runs: {theirs}")
    output.say(f"When the plan comes back: {command('plan', 'check', 'plan.toml', '--half', out)}")
    output.result({"half": out, **half.party.model_dump(mode="json")})


def _plan_around(role: Role, key: Path, public: str, name: str | None, **choices: Any) -> Plan:
    """A whole plan around one side, so that the side is checked as `plan init` would check it."""
    if name is None:
        if not (public_file := key.with_suffix(".pub")).is_file():
            problem = f"there is no {public_file} to take your name from"
            raise BadInput("missing_option", problem, "Pass --name.")
        name = read_public_key(public_file)[1]
    nobody = public_key_text(Ed25519PrivateKey.generate().public_key()), "nobody"
    parties = dict.fromkeys(Role, nobody) | {role: (public, name)}
    choices["eval_code" if role is Role.OWNER else "model_code"] = OWN_CODE
    if role is Role.OWNER and choices["model_code"] != OWN_CODE:
        choices["calls"] = choices["calls"] or ("generate", "loglikelihood")
    return draft_plan(PlanChoices(parties, simulated_policy("tdx"), **choices))[1]


@plan.command()
@path_option("--owner", "PUB|HALF", "The owner's public key or half.", required=True)
@path_option("--evaluator", "PUB|HALF", "The evaluator's public key or half.", required=True)
@path_option("--out", "FILE", "Where to write it. Never overwritten.", default="plan.toml")
@_choice_option("--host", "Who runs the machine. A host collects last.", type=_HOSTS)
@_choice_option("--host-name", "The third party who hosts.", metavar="NAME")
@click.option("--accept-host-channels", is_flag=True, help="Let the host bring its own program.")
@_side_options
@path_option("--arbiter", "FILE", "The file from the arbiter's `case arbiter`.")
@_choice_option(
    "--transcript-mib",
    "Keep this much of the prompts and replies, sealed to the arbiter.",
    type=click.IntRange(0),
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
def init(output: Output, out: Path, simulate: str, image: str | None, **choices: Any) -> None:
    """Write a commented plan, for a simulated enclave or a real one. It works as written."""
    require_benchmark_name(choices["benchmark"])
    parties = {role: _party_in(choices.pop(role), role) for role in Role}
    policy = _policy(simulate, image, {name: choices.pop(name) for name in _IMAGE_OPTIONS})
    if image and choices["host"] == NEITHER and not choices["host_name"].strip():
        advice = "Pass --host-name NAME for a third party, or --host owner or --host evaluator."
        raise BadInput("missing_option", "a real plan must say whose project it is", advice)
    choices["arbiter"] = choices["arbiter"] and read_arbiter(choices["arbiter"])
    choices["gpu"] = policy.requires_gpu and not policy.simulated
    chosen = PlanChoices(parties, policy, **choices)
    text, plan = draft_plan(chosen)
    write_new_file(out, text.encode(), private=False)
    _say_written(output, out, plan)
    halves = chosen.halves.values()
    for half in halves:
        title = f"The {half.role}'s half is signed by {half.party.public_key}"
        confirm = f"Anyone can sign a half in any name. Confirm that key with {half.party.name}."
        output.section(title, confirm, *summary.describe_half(half, plan))
    facts = _say_warnings(output, plan)
    output.say(f"Give both parties a copy, to read with: {command('plan', 'show', out)}")
    refused = {party: objections(StandingPolicy(), plan, party) for party in plan.parties}
    facts["refused"] = _say_refusals(output, refused, "policy refuses this by default")
    signers = [half.party.model_dump(mode="json") for half in halves]
    output.result({"plan": out, **facts, "halves": signers})


def _party_in(path: Path, role: Role) -> Half | tuple[str, str]:
    if not is_half(path):
        return read_public_key(path)
    half = read_half(path, role)
    if flags := typed_flags(_SIDES[role]):
        advice = f"Leave it out, or ask the {role} for another half."
        raise BadInput("against_half", f"the {role}'s half decides {flags[0]}", advice)
    return half


def _policy(simulate: str, image: str | None, for_image: dict[str, Any]) -> Policy:
    if unused := typed_flags(_IMAGE_OPTIONS if image is None else ["simulate"]):
        problem = f"{unused[0]} {'needs' if image is None else 'cannot go with'} --image"
        raise bad_usage(problem, "A plan is for the simulator or for an image.")
    if image is not None:
        policy = production_policy(image, **for_image)
        if policy.projects == "any":
            advice = "Pass --project ID, the cloud project that will run the enclave."
            raise BadInput("missing_option", "a real plan must name its project", advice)
        return policy
    if simulate not in KINDS:
        problem = f"the simulator does not play {simulate}"
        raise BadInput("unknown_platform", problem, f"Choose from {', '.join(KINDS)}.")
    return simulated_policy(simulate)


def _say_written(output: Output, out: Path, plan: Plan) -> None:
    simulated, bits = plan.attestation.simulated, capacities(plan)
    enclave = "a SIMULATED enclave" if simulated else "Confidential Space"
    output.say(f"Wrote {out}, for {enclave}. Its digest is {plan.digest}.")
    names = [metric.name for metric in plan.release.metrics]
    metrics = ", ".join(names) if len(names) <= summary.METRICS_NAMED else f"{len(names)} metrics"
    output.say(
        f"It releases {metrics}. The evaluator can receive at most "
        f"{bits[plan.evaluation.party.id]:,} bits and the owner {bits[plan.model.party.id]:,}."
    )
    model, evaluation = plan.model.program.code, plan.evaluation.program.code
    for code, stock in ((model, stock_model(model)), (evaluation, stock_evaluation(evaluation))):
        if not simulated and stock and stock.needs_gpu_image:
            output.say(f"{code} needs the image's gpu variant, with or without a GPU.")


@plan.command()
@_plan_argument
def show(output: Output, file: Path) -> None:
    """Explain a plan in plain words, with the bits that each party can receive."""
    plan = read_plan(file)
    output.say(f"Plan {plan.digest}", bold=True)
    for title, lines in summary.sections(plan).items():
        output.say()
        output.section(title, *lines)
    output.result(
        {
            **_say_warnings(output, plan),
            "measurement": plan.attestation.measurement,
            "ticks": len(plan.ticks_ms),
            "plan": plan.model_dump(mode="json", by_alias=True),
        }
    )


@plan.command()
@_plan_argument
@path_option("--half", "FILE", "The half that you published.", "half_file", required=True)
@key_option(required=False)
def check(output: Output, file: Path, half_file: Path, key: Path | None) -> None:
    """Check that a plan keeps to your half, and show what the other party chose."""
    plan, half = read_plan(file), read_half(half_file)
    party, departures = slot_of_role(plan, half.role).party, half.departures(plan)
    verdict = "DOES NOT KEEP" if departures else "keeps"
    title = f"Plan {plan.digest[:16]} {verdict} to the {half.role}'s half."
    output.section(title, *[change.sentence for change in departures], fg="red")
    output.say("The half does not cover this, so read it:", bold=True)
    # An evaluator's half names the metrics, but the rest of the plan decides the bit counts.
    covered = summary.describe_half(half, plan)[: 1 if half.benchmark else None]
    for title, lines in summary.sections(plan).items():
        output.section(f"  {title}", *[f"  {line}" for line in lines if line not in covered])
    refused = {party: objections(read_policy(key) if key else StandingPolicy(), plan, party)}
    words = "policy refuses this" if key else "default policy refuses this"
    facts = {
        **_say_warnings(output, plan),
        "keeps_to_half": not departures,
        "departures": [change.fields for change in departures],
        "refused": _say_refusals(output, refused, words),
    }
    if departures:
        keys = ", ".join(".".join(change.key) for change in departures[:5])
        problem = f"{file} departs from {half_file} in {keys}{', and more' * (len(departures) > 5)}"
        advice = "Accept those changes knowingly, or ask for a plan that is made from your half."
        output.fail(Refused("departs_from_half", problem, advice), **facts)
    output.result(facts)


@plan.command()
@click.argument("old", type=Path)
@click.argument("new", type=Path)
def diff(output: Output, old: Path, new: Path) -> None:
    """Say in words all that changed from OLD to NEW, and how the bits change."""
    before, after = read_plan(old), read_plan(new)
    found = plan_changes(before, after)
    if before.digest == after.digest:
        output.say(f"Both are plan {after.digest[:16]}. At most their comments and layout differ.")
    else:
        same = "The terms are the same. They only name a party or a slot in another way."
        title = f"From plan {before.digest[:16]} to plan {after.digest[:16]}"
        output.section(title, *([change.sentence for change in found] or [same]))
    bits = _say_bit_changes(output, before, after)
    warned = [each for each in summary.warnings(after) if each not in summary.warnings(before)]
    for warning in warned:
        output.say(f"New warning: {warning}", fg="yellow")
    policy, refused = StandingPolicy(), {}
    for party in after.parties:
        known = objections(policy, before, slot_of_role(before, party.role).party)
        refused[party] = [each for each in objections(policy, after, party) if each not in known]
    if not any(refused.values()):
        output.say("The default standing policy refuses nothing new.")
    output.result(
        {
            "old_digest": before.digest,
            "new_digest": after.digest,
            "changes": [change.fields for change in found],
            "capacity_bits": bits,
            "new_warnings": warned,
            "newly_refused": _say_refusals(output, refused, "default policy newly refuses this"),
        }
    )


def _say_bit_changes(output: Output, before: Plan, after: Plan) -> dict[str, dict[str, float]]:
    """Recipients are matched by role. Returns their bits for `--json`, by their newer ids."""
    output.say("The most bits that each can receive", bold=True)
    was, now = capacities(without_ids(before)), capacities(without_ids(after))
    ids, bits = {summary.role_of(each): each.id for each in after.recipients}, {}
    for role in was | now:
        old, new = was.get(role, 0), now.get(role, 0)
        step = round(new - old, 2)
        way = "up" if step > 0 else "down"
        words = f"{way} {abs(step):,} from {old:,}" if step else "as before"
        output.say(f"  The {role}: {new:,}, {words}.", fg="yellow" if step > 0 else None)
        bits[ids.get(role, role)] = {"old": old, "new": new}
    return bits


@plan.command()
@_plan_argument
@path_option("--out", "FILE", "Where to write it. Default: the next free name, as in plan-2.toml.")
def renew(output: Output, file: Path, out: Path | None) -> None:
    """Copy a plan with a new run id, for another attempt. The old file stays."""
    data = renewed(file)
    write_new_file(out := out or _next_name(file), data, private=False)
    plan = read_plan(out)
    output.say(f"Wrote {out}, with a new run id. Its digest is {plan.digest}.")
    theirs = command("plan", "diff", file.name, out.name)
    output.say(f"Send it to the other party, who checks it with: {theirs}")
    output.say(
        "Each party needs a new --workspace for it. An earlier `policy allow` does not cover it."
    )
    if any(metric.ladder for metric in plan.release.metrics):
        output.say("If the last run moved a ladder, update its `best` before you send the plan.")
    output.result({"plan": out, "plan_digest": plan.digest, "run_id": plan.run_id})


def _next_name(file: Path) -> Path:
    """Only a short number is a count. A longer one is likely a year or a date."""
    numbered = re.fullmatch(r"(.+)-([1-9][0-9]?)", file.stem)
    stem, last = (numbered[1], int(numbered[2])) if numbered else (file.stem, 1)
    names = (file.with_stem(f"{stem}-{number}") for number in itertools.count(last + 1))
    return next(name for name in names if not (name.exists() or name.is_symlink()))


def _say_warnings(output: Output, plan: Plan) -> dict[str, Any]:
    """Returns them for `--json`, with the plan's other facts."""
    for warning in (warnings := summary.warnings(plan)):
        output.say(f"Warning: {warning}", fg="yellow")
    return {
        "plan_digest": plan.digest,
        "simulated": plan.attestation.simulated,
        "capacity_bits": capacities(plan),
        "warnings": warnings,
    }


def _say_refusals(
    output: Output, refused: Mapping[Party, Sequence[Objection]], words: str
) -> dict[str, Any]:
    """Returns them for `--json`."""
    for party, found in refused.items():
        for each in found:
            output.say(f"The {party.role}'s {words}: {each.cause}.", fg="yellow")
    return {party.id: [each._asdict() for each in found] for party, found in refused.items()}
