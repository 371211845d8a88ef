"""A ledger with no enclave: plans and manifests are made up, and the clock is the test's."""

import os
import time
from pathlib import Path

from orchestrator import generate_keys
from orchestrator.ledger.attempts import Proposal, count, record_ending, tally
from orchestrator.ledger.cases import events
from orchestrator.ledger.cases.docket import file_events
from orchestrator.ledger.cases.signer import Signer
from orchestrator.ledger.history import export_bytes, parse_export
from orchestrator.ledger.results import standing_of
from orchestrator.ledger.store import Ledger
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.slots import Bundle
from orchestrator.storage.keys import arbiter_of, read_private_key, read_public_key
from tests.support import plan_from, plan_table

DAY = 86_400


def random_hex():
    return os.urandom(32).hex()


def manifest_for(plan, instance_key=None, **commitments):
    bundles = [bundle for slot in plan.slots for bundle in (slot.asset, slot.code)]
    every = {bundle: commitments.get(bundle.content, random_hex()) for bundle in bundles}
    instance_key = instance_key or random_hex()
    return Manifest(
        version=1, plan_digest=plan.digest, instance_key=instance_key, commitments=every
    )


def files(prompts="a", program="b", **more):
    return {
        Bundle("prompts"): {"prompts.csv": prompts, **more},
        Bundle("evaluation_program"): {"evaluate.py": program},
    }


def write(ledger, change, *arguments, **options):
    with ledger.writing():
        return change(ledger, *arguments, **options)


def count_in(ledger, plan, slot, manifest, sent, bits=None, samples=()):
    """`sent` goes by the bundles' usual names, whatever the slot's id."""
    named = {bundle: sent[bundle.content] for bundle in slot.bundles if bundle.content in sent}
    return count(ledger, Proposal(plan, slot.party, manifest, named, samples), bits)


class Keeper:
    """The evaluator's ledger, with the keys of everyone who deals with it."""

    def __init__(self, folder):
        self.folder, self.now = Path(folder), int(time.time())
        self.ledger = Ledger(self.key_path("evaluator"), clock=lambda: self.now)

    def key_path(self, who):
        if not (self.folder / f"{who}.key").exists():
            generate_keys(self.folder / who)
        return self.folder / f"{who}.key"

    def key(self, who="evaluator"):
        return read_private_key(self.key_path(who), None)

    def public(self, who):
        return read_public_key(self.key_path(who).with_suffix(".pub"))[0]

    def plan(
        self,
        owner="owner",
        name=None,
        evaluator="evaluator",
        arbiter="arbiter",
        ids=None,
        **changes,
    ):
        """`ids` are those of the owner, the evaluator, the model and the evaluation."""
        if arbiter:
            changes["arbiter"] = arbiter_of("The arbiter", self.key(arbiter)).model_dump()
        table = plan_table(self.public(owner), self.public(evaluator), **changes)
        table["parties"][0]["name"], table["parties"][1]["name"] = name or owner, evaluator
        if ids:
            table["parties"][0]["id"], table["parties"][1]["id"], *slots = ids
            programs = zip(slots, table["programs"].items(), strict=True)
            table["programs"] = {slot: each | {"kind": kind} for slot, (kind, each) in programs}
        return plan_from(table)

    def count(self, plan=None, manifest=None, sent=None):
        plan = plan or self.plan()
        manifest = manifest or manifest_for(plan)
        return count_in(self.ledger, plan, plan.evaluation, manifest, sent or files())

    def tally(self, plan, sent=None):
        return tally(self.ledger, Proposal(plan, plan.evaluation.party, None, sent or {}))

    def number(self, *arguments, **options):
        return self.count(*arguments, **options).attempt.number

    def run(self, outcome=Outcome.COMPLETED, plan=None, metrics=None, **options):
        """An attempt with its ending. Returns as much of a receipt as a ledger is compared with."""
        plan = plan or self.plan()
        counted = self.count(plan, **options)
        write(self.ledger, record_ending, plan, outcome, metrics or {})
        return Run(plan, counted, outcome)

    def open_case(self, run, source="evaluator", signer=None):
        opened = events.Opened(
            plan_digest=run.plan.digest,
            source=source,
            reason="gamed_grader",
            alert=random_hex(),
            clock=self.now,
        )
        return self.file(opened, signer or source).id

    def say(self, case, kind, *signers, **fields):
        return self.file(kind(case=case, clock=self.now, **fields), *signers or ["evaluator"])

    def file(self, event, first, *others):
        signed = events.sign(event, self.key(first))
        for other in others:
            signed = signed.countersigned(self.key(other))
        return file_events(self.ledger, signed)

    def signer(self, who):
        return Signer(self.key_path(who), lambda: self.key(who))

    def export(self, *runs):
        series = [run.counted.attempt.series for run in runs]
        return export_bytes(self.ledger, series).decode()

    def history(self, *runs):
        return parse_export(self.export(*runs), "the export")


class Run:
    loaded = True

    def __init__(self, plan, counted, outcome):
        self.plan, self.counted, self.outcome = plan, counted, outcome


def standing(keeper, run):
    return standing_of(keeper.history(run), run, keeper.now)


def revoke(keeper, case, **fields):
    return keeper.say(case, events.Resolved, "arbiter", verdict="revoked", **fields)


def laddered(keeper, **ladder):
    grid = {"min": "0", "max": "1", "step": "0.01"}
    metric = {"name": "accuracy", "range": grid, "to": ["owner", "evaluator"]}
    return keeper.plan(release={"metrics": [metric | ({"ladder": ladder} if ladder else {})]})
