"""Plays the enclave and both parties, to make a receipt with one chosen fault and no other.

An edit is a path such as "manifest/commitments/weights", with a value or a function of the old one.
Its first part names a stage. Everything that comes after that stage is hashed and signed afresh.
A stage names a party by its role, whatever id the plan gives it.
"""

import copy
import functools
import hashlib
import json
import tempfile
import time
from pathlib import Path

import rfc8785 as jcs
import tomli_w
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from attestation.simulator.machine import policy_for, simulate
from orchestrator.protocol.signatures import public_key_text
from orchestrator.storage.keys import arbiter_of
from tests.formats import second_verifier as spec
from tests.formats.second_types import ROLES, ids_of
from tests.formats.second_verifier import H, L, raw

GONE = object()
NOW = int(time.time())


def seeded(label):
    return hashlib.sha256(f"worthless test vector: {label}".encode()).hexdigest()


def private(who):
    return Ed25519PrivateKey.from_private_bytes(raw(seeded(who)))


def public(who):
    return public_key_text(private(who).public_key())


def instance_key(who="enclave"):
    return private(who).public_key().public_bytes_raw().hex()


def policy(kind):
    return policy_for(kind, raw(seeded("image")))


def index_of(bundle):
    files = [{"path": f"{bundle}/caf\u00e9.txt", "sha256": seeded(bundle), "size": 12}]
    return {"files": files, "salt": seeded(f"salt of {bundle}")}


ARBITER = arbiter_of("Worthless test arbiter", private("arbiter")).model_dump()
_METRICS = [
    {"name": "accuracy", "range": {"min": 0, "max": 1.0, "step": "0.010"}},
    {"name": "margin", "range": {"min": -5, "max": 5, "step": 1}},
    {"name": "grade", "labels": ["poor", "fair", "tr\u00e8s bien"], "to": ["evaluator", "owner"]},
]
_SCORES = {"accuracy": 0.29, "margin": None, "grade": "tr\u00e8s bien"}

_EVENTS = {
    "opened": {"receipt": None, "evidence": None, "note": "", "signed_alert": None},
    "contained": {"containment_ms": 100, "receipt": None, "evidence": None},
    "quarantined": {"bundle": "weights"},
    "suspended": {"role": "owner"},
    "scorer_held": {},
    "noted": {"note": "Vu à midi."},
    "rescored": {
        "scorer": "stock:prompts",
        "evidence": seeded("transcript"),
        "findings": seeded("findings"),
        "agrees": False,
        "note": "",
    },
    "resolved": {"verdict": "upheld", "lift": False, "round": 1, "note": ""},
}


class Said:
    """An event of a case, for the stage "events". `signers` are separated by spaces."""

    def __init__(self, kind, signers, **fields):
        self.kind, self.signers, self.fields = kind, signers, fields


@functools.cache
def _evidence(kind, launch, binding, fault):
    options = {"source_digest": raw(seeded("image")), "launch": launch, "fault": fault}
    with (
        tempfile.TemporaryDirectory() as folder,
        simulate(policy(kind), state_dir=Path(folder), **options) as collector,
    ):
        return collector.collect(policy(kind), raw(binding)).model_dump(mode="json")


class Draft:
    def __init__(self, edits, version):
        self._edits, self._used, self._version = edits, set(), version
        self._kind = self._at("kind", "confidential-space")
        self.toml = tomli_w.dumps(self._at("toml", self._table()))
        self._agreed = spec.plan_from_toml(self.toml)
        self.plan = self._at("plan", self._agreed)
        self._ids = ids_of(self.plan)
        self._digest = H("plan", self.plan)
        self._confinement = self._at("confinement", [self._confined()])
        self._manifest = self._at("manifest", self._usual_manifest())
        self._history = self._at("history", self._usual_history())
        self._views = {role: self._at(f"{role} sees", self._view(role)) for role in ROLES}
        self.receipt = self._at("receipt", self._usual_receipt())
        self.file = self._at("file", pretty(self._at("envelope", self._signed_envelope())))
        self.views = {
            role: self._at(f"{role} view", spec.view_heading(self.receipt, view) | view)
            for role, view in self._views.items()
        }
        self.export = self._export()
        assert self._used == edits.keys(), edits.keys() - self._used

    def _at(self, stage, value):
        holder = {stage: copy.deepcopy(value)}
        for path, new in self._edits.items():
            *parents, last = (int(part) if part.isdigit() else part for part in path.split("/"))
            if [*parents, last][0] == stage:
                self._used.add(path)
                parent = functools.reduce(lambda found, part: found[part], parents, holder)
                if new is GONE:
                    del parent[last]
                else:
                    parent[last] = new(parent[last]) if callable(new) else copy.deepcopy(new)
        return holder[stage]

    def _signature(self, stage, who, message):
        return private(self._at(f"{stage} signer", who)).sign(message)

    def _table(self):
        """Every default is left out, so that these plans pin them."""
        return {
            "version": self._version,
            "run_id": seeded("run")[:32],
            "host": "neither",
            "parties": [
                {"role": r, "name": f"Worthless test {r}", "public_key": f"{public(r)} comment"}
                for r in ROLES
            ],
            "attestation": policy(self._kind).model_dump(mode="json", exclude_defaults=True),
            "programs": {
                "model": {"code": "own", "shown": "sealed"},
                "evaluation": {"code": "stock:prompts", "shown": "open"},
            },
            "release": {"metrics": _METRICS},
        }

    def _confined(self):
        layers = {"landlock_abi": 6, "seccomp": True, "bubblewrap": True, "own_uid": True}
        return {"profile": "strict", **layers, "escapes": []}

    def _exchange(self, role):
        transcript = {
            "version": 1,
            "role": self._ids[role],
            "plan_digest": self._digest,
            "nonce": seeded(f"{role}'s nonce"),
            "clock": NOW,
            "result_key": seeded(f"{role}'s result key"),
            "instance_key": instance_key(),
            "exchange_key": seeded(f"{role}'s exchange key"),
            "tls_certificate_sha256": seeded("certificate"),
            "confinement": self._confinement,
        }
        transcript = self._at(f"{role} transcript", transcript)
        platform, fault = self._at("platform", self._kind), self._at("fault", None)
        evidence = _evidence(platform, self._digest, H("transcript", transcript), fault)
        return self._at(f"{role} exchange", {"transcript": transcript, "evidence": evidence})

    def _usual_manifest(self):
        uploaded, redacted = spec.bundles_of(self._agreed)
        redaction = {"checker": "syft-restrict 0.1.0", "shown": seeded("copy")}
        return {
            "version": 1,
            "plan_digest": self._digest,
            "instance_key": instance_key(),
            "commitments": {name: spec.commitment_to(name, index_of(name)) for name in uploaded},
            "redactions": dict.fromkeys(redacted, redaction),
        }

    def _attempt(self, number, **terms):
        return {
            "kind": "attempt",
            "salt": seeded(f"attempt {number}"),
            "clock": NOW,
            "keeper": self._ids["evaluator"],
            "series": seeded("series"),
            "number": number,
            "scorer": seeded("scorer"),
            "instance_key": instance_key(),
            "terms": spec.terms_of(self.plan, self._manifest) | terms,
            "centibits": 1500 * number,
            "calls": 1000000 * number,
        }

    def _usual_history(self):
        """This run's attempt is at position 4 of 7, and the receipt's checkpoint has size 6."""
        first, third = (self._attempt(n, plan_digest=seeded(f"plan {n}")) for n in (1, 3))
        ended = {name: first[name] for name in ("salt", "clock", "series")} | {
            "kind": "ended",
            "plan_digest": seeded("plan 1"),
            "outcome": "completed",
        }
        entries = [None, first, ended, None, self._at("attempt", self._attempt(2)), None, third]
        return [
            {"entry": entry, "topics": spec.topics_of(entry)}
            if entry
            else {"seal": seeded(f"private {position}"), "topics": []}
            for position, entry in enumerate(entries)
        ]

    def _checkpoint(self, stage, lines):
        checkpoint = {
            "ledger": seeded("ledger"),
            "keeper": public("evaluator"),
            "size": len(lines),
            "root": _root(lines),
            "clock": NOW,
        }
        checkpoint = self._at(stage, checkpoint)
        signature = self._signature(stage, "evaluator", spec.checkpoint_bytes(checkpoint))
        return checkpoint | {"signature": signature.hex()}

    def _counted(self):
        lines = self._history[:6]
        return {
            "attempt": lines[4]["entry"],
            "position": 4,
            "path": [_root(lines[5:]), _root(lines[:4])],
            "checkpoint": self._checkpoint("checkpoint", lines),
        }

    def _approval(self, role, exchange):
        approval = {
            "role": self._ids[role],
            "manifest_digest": H("manifest", self._manifest),
            "exchange_digest": H("exchange", exchange),
            "clock": NOW,
            "counted": self._counted() if role == "evaluator" else None,
        }
        approval = self._at(f"{role} approval", approval)
        signature = self._signature(f"{role} approval", role, spec.approval_bytes(approval))
        return approval | {"signature": signature.hex()}

    def _signed_alert(self):
        if (source := self._at("raiser", None)) is None:
            return None
        about = {"plan_digest": self._digest, "instance": seeded("certificate"), "clock": NOW}
        said = {"source": self._ids.get(source, source), "reason": "contamination"}
        alert = self._at("alert", {**said, **about, "signature": "00"})
        return alert | {"signature": self._signature("alert", source, L("alert", alert)).hex()}

    def _view(self, role):
        release, party = self._agreed["release"], ids_of(self._agreed)[role]
        names = [metric["name"] for metric in spec.metrics_for(self._agreed, party)]
        scores = _SCORES if self._outcome == "completed" else {}
        view = {"recipient": party, "metrics": {name: scores.get(name) for name in names}}
        if role == "evaluator" and release["responses_bytes"]:
            view["responses"] = ['"Yes"\n\u0001\u007f\u2028', "", "\U0001f95a"]
        if self._version > 1:
            view["cause"] = None
        return view | {"salt": seeded(f"{role}'s salt")}

    @property
    def _outcome(self):
        return self._at("outcome", "held" if "raiser" in self._edits else "completed")

    def _usual_receipt(self):
        exchanges, ids = {role: self._exchange(role) for role in ROLES}, self._ids
        return {
            "version": self._version,
            "simulated": True,
            "plan": self.plan,
            "instance_key": instance_key(),
            "manifest": self._manifest,
            "exchanges": {ids[role]: exchanges[role] for role in ROLES},
            "approvals": {ids[role]: self._approval(role, exchanges[role]) for role in ROLES},
            "confinement": self._confinement,
            "outcome": self._outcome,
            "alert": self._signed_alert(),
            "tick": 7,
            "views": {ids[r]: spec.view_commitment(self._agreed, self._views[r]) for r in ROLES},
            "transcript": None,
            "teardown": {"programs_killed": True, "secrets_wiped": True},
        }

    def _signed_envelope(self):
        statement = self._at("statement", spec.statement_about(self.receipt))
        payload = self._at("payload", jcs.dumps(statement))
        signature = self._signature("receipt", "enclave", spec.signed_bytes(payload))
        return spec.envelope_around(self.receipt, payload, signature)

    def _filed(self):
        """The entries of one case. See `Said`."""
        opening = {
            "plan_digest": self._digest,
            "source": self._ids["evaluator"],
            "reason": "contamination",
            "alert": seeded("alert"),
        }
        opening = self._at("opening", opening)
        case = H("case", *opening.values())[:32]
        for place, said in enumerate(self._at("events", [])):
            about = opening if said.kind == "opened" else {"case": case}
            event = {"kind": said.kind, "clock": NOW, **about, **_EVENTS[said.kind], **said.fields}
            signatures = [
                {"key": public(who), "signature": private(who).sign(L("case event", event)).hex()}
                for who in said.signers.split()
            ]
            entry = {
                "kind": "filed",
                "salt": seeded(f"event {place}"),
                "clock": NOW,
                "series": seeded("series"),
                "signed": {"version": self._version, "event": event, "signatures": signatures},
                "reach": None,
            }
            yield self._at(f"event {place}", entry | self._at("filing", {}))

    def _export(self):
        filed = [{"entry": entry, "topics": spec.topics_of(entry)} for entry in self._filed()]
        lines = self._at("later history", self._history + filed)
        heading = {"format": "blindeval-ledger-export", "version": self._version}
        heading["checkpoint"] = self._checkpoint("later checkpoint", lines)
        return b"".join(jcs.dumps(line) + b"\n" for line in self._at("export", [heading, *lines]))


def withheld(line):
    return {"seal": line.get("seal") or H("ledger entry", line["entry"]), "topics": line["topics"]}


def _root(lines):
    leaves = [spec.leaf_hash(**withheld(line)) for line in lines]
    return spec.root_of(leaves).hex()


def pretty(value):
    return json.dumps(value, indent=2).encode() + b"\n"
