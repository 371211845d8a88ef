"""`blindeval launch` and `blindeval stop`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from orchestrator.cli.options import Option, path_option, typed_flags
from orchestrator.cli.verbs import Output, Verb, bad_usage, command
from orchestrator.launchers import confidential_space, simulator
from orchestrator.launchers.deployment import MAX_QUEUE_MINUTES, Choices, Provisioning, warnings
from orchestrator.launchers.host import Kept, record_in
from orchestrator.plan.file import read_plan
from orchestrator.protocol.plan import Plan

_SIMULATOR, _CLOUD = "simulator", "confidential-space"
_SIMULATOR_OPTIONS = ("listen", "fault", "allow_weak_sandbox")

_state_option = path_option(
    "--state", "DIR", "Where `launch` keeps what `stop` needs.", default=simulator.DEFAULT_STATE
)
fault_option = click.option(
    "--fault", metavar="NAME", help="Make the simulator misbehave, to see the parties refuse."
)


def _cloud_option(name: str, metavar: str, text: str, **more: Any) -> Option:
    return click.option(name, metavar=metavar, help=f"Cloud: {text}", **more)


@click.command(cls=Verb)
@path_option("--plan", "FILE", "The agreed plan.", default="plan.toml")
@click.option(
    "--platform", type=click.Choice([_SIMULATOR, _CLOUD]), default=_SIMULATOR, help="Where it runs."
)
@_state_option
@click.option(
    "--listen",
    default="127.0.0.1:0",
    metavar="HOST:PORT",
    help="Simulator: its address. Port 0 is any free one.",
)
@fault_option
@click.option(
    "--allow-weak-sandbox", is_flag=True, help="Simulator: go on if its sandbox fails its test."
)
@_cloud_option("--repository", "NAME", "where the image was pushed, with no tag or digest.")
@_cloud_option("--service-account", "ADDRESS", "the account that the VM runs as.")
@_cloud_option(
    "--allow-from", "CIDR", "who may connect, this machine included. Repeatable.", multiple=True
)
@_cloud_option("--project", "ID", "needed unless the plan names exactly one.")
@_cloud_option("--zone", "ZONE", "needed unless the plan names exactly one.")
@_cloud_option("--network", "NAME", "instead of the network named default.")
@_cloud_option("--subnet", "NAME", "for a network that has custom subnets.")
@_cloud_option("--machine-type", "TYPE", "instead of the smallest that holds the plan's budgets.")
@_cloud_option(
    "--max-hours", "N", "when Google deletes the VM. Default: by the plan.", type=click.IntRange(1)
)
@_cloud_option(
    "--provisioning",
    "|".join(Provisioning),
    "how Google lends the VM. Default: the safest that its type has, which is never spot.",
    type=click.Choice([each.value for each in Provisioning]),
)
@_cloud_option(
    "--queue-minutes",
    "N",
    f"how long flex-start may wait for a machine. Default: {MAX_QUEUE_MINUTES}.",
    type=click.IntRange(2, MAX_QUEUE_MINUTES),
)
@_cloud_option("--intel-api-key-file", "FILE", "for a plan whose issuer is Intel.", type=Path)
@_cloud_option("--intel-region", "US|EU", "for a plan whose issuer is Intel.")
@_cloud_option(
    "--wait-minutes", "N", "how long the VM may take to start.", type=click.IntRange(0), default=30
)
@click.option("--dry-run", is_flag=True, help="Cloud: print the commands, and run none.")
def launch(output: Output, plan: Path, platform: str, state: Path, **options: Any) -> None:
    """Start an enclave for a plan: a simulated one, or a Confidential Space VM."""
    local = {name: options.pop(name) for name in _SIMULATOR_OPTIONS}
    if unused := typed_flags(options if platform == _SIMULATOR else local):
        problem = f"{unused[0]} does not apply to --platform {platform}"
        raise bad_usage(problem, "Leave it out, or change --platform.")
    if platform == _CLOUD:
        _launch_vm(output, plan, state, **options)
        return
    launched = simulator.launch(plan, state, **local)
    output.label_simulated(True)
    _say_next_steps(output, plan, read_plan(plan), launched.address)
    output.result({**asdict(launched), "simulated": True})


def _say_next_steps(output: Output, plan_file: Path, plan: Plan, address: str) -> None:
    output.say(f"An enclave for plan {plan.digest[:16]} listens on {address}. Each party runs:")
    for slot in plan.slots:
        words = ["run", "--plan", plan_file.name, "--enclave", address]
        words += ["--allow-simulated"] * plan.attestation.simulated
        words += ["--key", "KEY", f"--{slot.kind.asset}", "PATH"]
        words += [] if slot.program.is_stock else ["--code", "PATH"]
        output.say(f"  {command(*words, name=f'blindeval-{slot.party.role}')}")


def _launch_vm(
    output: Output, plan: Path, state: Path, dry_run: bool, wait_minutes: int, **options: Any
) -> None:
    agreed, choices = read_plan(plan), Choices(**options)
    deployment = confidential_space.prepare(agreed, choices, state)
    size = deployment.size
    commands = [["gcloud", *words] for words in (deployment.create_rule, deployment.create_vm)]
    output.say(
        f"The VM is of type {size.machine_type}, {deployment.provisioning}, with a disk of "
        f"{size.disk_gib:,} GiB. Google deletes it after {size.hours:,} hours."
    )
    if deployment.provisioning is not Provisioning.SPOT:
        output.say("Google does not pre-empt it, but maintenance or a fault can still end a run.")
    for warning in warnings(deployment):
        output.say(f"Warning: {warning}", fg="yellow")
    facts = {
        **asdict(deployment.place),
        **asdict(size),
        "provisioning": deployment.provisioning,
        "plan_digest": agreed.digest,
        "commands": commands,
        "warnings": warnings(deployment),
        "simulated": False,
    }
    if dry_run:
        for name, *words in commands:
            output.say()
            output.say(command(*words, name=name))
        output.say()
        output.say("This was a dry run: nothing was created.")
        output.result({**facts, "address": None})
        return
    address = confidential_space.launch(deployment, state, wait_minutes, output.say)
    _say_next_steps(output, plan, agreed, address)
    output.say(f"Once both have collected: {command('stop', '--state', state)}")
    output.result({**facts, "address": address})


@click.command(cls=Verb)
@_state_option
@click.option("--force", is_flag=True, help="Stop even if a run or its result is lost.")
def stop(output: Output, state: Path, force: bool) -> None:
    """Keep the parties' sealed results, then end the enclave or delete its VM, disk and rule."""
    if record_in(state).exists():
        _stop_vm(output, state, force)
        return
    was_running, kept = simulator.stop_and_keep(state, force)
    fate = "has stopped" if was_running else "had already exited"
    output.say(f"The simulated enclave {fate}. Its vault is gone.")
    _say_kept(output, kept)
    output.result({"was_running": was_running, "kept": kept, "simulated": True})


def _say_kept(output: Output, kept: Kept) -> None:
    for party, path in kept.items():
        output.say(f"Kept the sealed result for {party}, which only that party can open: {path}")
    if kept:
        output.say("A party that has not collected needs its file, for `collect --from FILE`.")


def _stop_vm(output: Output, state: Path, force: bool) -> None:
    removal = confidential_space.stop(state, force, output.say)
    if removal.preemption:
        output.say(
            f"Google had {removal.preemption.words}. A party that was waiting may have a receipt, "
            "and the other's sealed result. If neither has, the run is lost. "
            "If a party had approved, the attempt counts, and another needs "
            f"`blindeval plan renew`. Send {removal.preemption_file} to both parties: it records "
            "Google's report, and holds no secret.",
            fg="yellow",
        )
    if removal.unanswered:
        output.say(
            f"Google did not say whether it had pre-empted the VM, because {removal.unanswered}. "
            "Repeat `stop` to ask again, or add --force to forget this launch.",
            fg="yellow",
        )
    _say_kept(output, removal.kept)
    name = removal.place.name
    if removal.spared:
        output.say(
            f"Nothing of this launch is left. Another launch made the {', '.join(removal.spared)} "
            f"{name}, which stays until `blindeval stop` is run there.",
            fg="yellow",
        )
    else:
        output.say(f"Google Cloud confirms: no VM, disk or firewall rule {name} is left.")
    fields = asdict(removal)
    fields["preempted"] = removal.preemption is not None
    output.result({**fields.pop("place"), **fields, "simulated": False})
