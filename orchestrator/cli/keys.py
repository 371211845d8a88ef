"""`blindeval keygen` and `blindeval policy`: a party's key, and what that key approves."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from orchestrator.cli.options import (
    Option,
    ask_passphrase,
    key_option,
    passphrase_file_option,
    path_option,
    repeatable,
    together,
    unlock,
)
from orchestrator.cli.verbs import Output, Verb, Verbs, bad_usage
from orchestrator.party.keygen import generate_keys
from orchestrator.plan.file import read_arbiter, read_plan
from orchestrator.plan.half import is_half, read_half
from orchestrator.plan.policy import StandingPolicy, allow_plan, objections, read_policy, set_policy
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.slots import Kind
from orchestrator.storage.keys import passphrase_text, read_public_key

_PERMISSIONS = {
    "replies": "your model's replies go to the evaluator",
    "transcript": "prompts and replies go to the arbiter",
    "thinking": "your model's thoughts leave with its replies",
    "open_code": "the other party reads all of your own program",
    "waivers": "settings may show the model answers, or weaken the controls",
    "relaxed_attestation": "the enclave may prove less than the strict attestation policy asks",
    "host_channels": "the other party hosts, and so sees the machine's load",
}

policy = Verbs("policy", "Read or change what your key approves.")


@click.command(cls=Verb)
@click.argument("prefix")
@click.option("--name", help="Your name in plans. Default: the prefix.")
@click.option("--passphrase", "protect", is_flag=True, help="Ask for a passphrase.")
@passphrase_file_option
def keygen(
    output: Output, prefix: str, name: str | None, protect: bool, passphrase_file: Path | None
) -> None:
    """Make a party's key pair: PREFIX.key and PREFIX.pub."""
    asked = ask_passphrase(confirm=True) if protect and not passphrase_file else None
    if asked == "":
        advice = "Use a terminal, or pass --passphrase-file."
        raise BadInput("empty_passphrase", "there is no terminal to ask for a passphrase", advice)
    passphrase = passphrase_text(passphrase_file or asked)
    private, public = generate_keys(prefix, name, passphrase)
    output.say(f"Wrote {private}, which only you can read, and {public} for the other party.")
    output.say(f"Keep {private}.ledger beside the key: it counts what the key approves.")
    output.result({"private_key": private, "public_key": public})


def _permission(name: str, words: str) -> Option:
    flag = name.replace("_", "-")
    return click.option(
        f"--{flag}/--no-{flag}", default=None, help=f"Admit plans in which {words}."
    )


def _limit(flag: str, text: str) -> Option:
    return click.option(flag, type=click.IntRange(0), metavar="N", help=text)


def _joined(known: list[str], new: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*known, *new]))


def _explain(output: Output, policy: StandingPolicy) -> None:
    for kind in Kind:
        role = kind.role
        output.say(
            f"As an {role}, you let at most {policy.bits_for(role):,} bits of your {kind.asset} "
            f"leave in one run, and {policy.lifetime_bits_for(role):,} in all runs together."
        )
    for name, words in _PERMISSIONS.items():
        output.say(f"You {'admit' if getattr(policy, name) else 'refuse'} plans in which {words}.")
    output.say(f"A dispute must last at least {policy.dispute_seconds:,} seconds.")
    output.say(f"Images that you have confirmed: {', '.join(policy.images) or 'none'}.")
    for party, projects in policy.projects.items():
        output.say(f"The party {party} has no access to {', '.join(projects)}.")
    if not policy.projects:
        output.say("Projects that you have confirmed: none.")
    output.say(f"Arbiters that you have confirmed: {', '.join(policy.arbiters) or 'none'}.")
    if policy.only_plan:
        output.say(f"The only plan that you admit is {policy.only_plan}.")
    for digest in policy.allowed_plans:
        output.say(f"The plan {digest} is exempt from all of this.")
    output.result({"policy": policy.model_dump(mode="json")})


@policy.command()
@key_option()
def show(output: Output, key: Path) -> None:
    """Say what this key approves."""
    _explain(output, read_policy(key))


@policy.command("set")
@key_option()
@_limit("--bits", "The most bits of your secret that can leave in a run, to all recipients.")
@_limit("--lifetime-bits", "The same for all runs together.")
@together(*(_permission(name, words) for name, words in _PERMISSIONS.items()))
@repeatable("--image", "images", "Add an image that you have built.", metavar="DIGEST")
@repeatable("--project", "projects", "Add a project that --party has no access to.", metavar="ID")
@path_option("--party", "PUB|HALF", "With --project: the other party's public key or half.")
@path_option("--arbiter", "FILE", "Add the arbiter that gave you this file itself.")
@_limit("--dispute-seconds", "The shortest time for which a dispute must stand.")
@path_option("--only-plan", "FILE", "Admit no other plan than this one.")
@click.option("--reset", multiple=True, metavar="NAME", help="Restore a default. Repeatable.")
def change(
    output: Output,
    key: Path,
    images: tuple[str, ...],
    projects: tuple[str, ...],
    party: Path | None,
    arbiter: Path | None,
    only_plan: Path | None,
    reset: tuple[str, ...],
    **given: Any,
) -> None:
    """Widen or narrow what this key approves, for every plan."""
    changes: dict[str, Any] = {name.replace("-", "_"): None for name in reset}
    if unknown := changes.keys() - StandingPolicy.model_fields.keys():
        advice = f"Choose from {', '.join(StandingPolicy.model_fields)}."
        raise bad_usage(f"a policy has no key {', '.join(sorted(unknown))}", advice)
    changes |= {name: value for name, value in given.items() if value is not None}
    if bool(projects) != bool(party):
        advice = "Say who has no access to the project: --project ID --party OTHER.pub."
        raise bad_usage("--project and --party go together", advice)
    kept = StandingPolicy().model_dump() | read_policy(key).model_dump(exclude=set(changes))
    if images:
        changes["images"] = _joined(kept["images"], images)
    if party:
        other = read_half(party).party.public_key if is_half(party) else read_public_key(party)[0]
        known = kept["projects"]
        changes["projects"] = known | {other: _joined(known.get(other, []), projects)}
    if arbiter:
        changes["arbiters"] = _joined(kept["arbiters"], [read_arbiter(arbiter).public_key])
    if only_plan:
        changes["only_plan"] = read_plan(only_plan).digest
    if not changes:
        raise bad_usage("no change is given", "See `blindeval policy set --help`.")
    _explain(output, set_policy(key, **changes))


@policy.command()
@click.argument("plan", type=Path)
@key_option()
@passphrase_file_option
def allow(output: Output, plan: Path, key: Path, passphrase_file: Path | None) -> None:
    """Exempt one plan from this key's policy, and say what that accepts."""
    agreed = read_plan(plan)
    holder = unlock(key, passphrase_file).public_key()
    party = next((party for party in agreed.parties if party.key == holder), None)
    if party is None:
        raise BadInput("wrong_key", f"{key} is no party's key in {plan}", "Check both paths.")
    found = objections(allow_plan(key, plan), agreed, party)
    output.say(f"The plan {agreed.digest} is now exempt from your policy.")
    for objection in found:
        output.say(f"  You accept that {objection.cause}.", fg="yellow")
    accepted = [objection._asdict() for objection in found]
    output.result({"plan_digest": agreed.digest, "accepted": accepted})
