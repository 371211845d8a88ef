"""Writes the test vectors and their index."""

from pathlib import Path

import rfc8785 as jcs

from tests.formats import second_verifier as spec
from tests.formats import vector_cases, vector_cases_v2
from tests.formats.drafting import NOW, Draft, index_of, pretty, public
from tests.formats.message_cases import message_vectors

CASES = {1: vector_cases.CASES, 2: vector_cases_v2.CASES}


class _Files:
    """Keeps the same bytes once, under the first name that they are given."""

    def __init__(self, folder):
        self._folder, self._names = folder, {}

    def keep(self, name, data):
        if data not in self._names:
            self._names[data] = name
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_bytes(data)
        return self._names[data]


def _anchor(files, case, draft):
    if who := case.given.get("evaluator_key"):
        key = files.keep(f"keys/{who}.pub", f"{public(who)} Worthless test {who}\n".encode())
        image = case.given["measurement"] or spec.measurement(draft.plan["attestation"])
        return {"evaluator_key": key, "measurement": image}
    return {"plan": files.keep(f"plans/{case.name}.toml", draft.toml.encode())}


def _vector(files, case, draft):
    views = {role: draft.views[role] for role in case.given.get("views", [])}
    vector = {
        "name": case.name,
        "receipt": files.keep(f"receipts/{case.name}.json", draft.file),
        **_anchor(files, case, draft),
        "allow_simulated": case.given.get("allow_simulated", True),
        "views": [files.keep(f"views/{case.name}.{r}.json", pretty(v)) for r, v in views.items()],
    }
    if case.given.get("ledger"):
        vector["ledger"] = files.keep(f"exports/{case.name}.jsonl", draft.export)
    if case.refusal:
        needs = {"needs": case.given["needs"]} if "needs" in case.given else {}
        return vector | {"refusal": case.refusal, "check": case.check, **needs}
    standing = {"attempts": case.given.get("attempts", 3), "cases": case.given.get("cases", [])}
    metrics = {view["recipient"]: view["metrics"] for view in views.values()}
    outcome = draft.receipt["outcome"]
    said = {"outcome": outcome, "metrics": metrics, **(standing if "ledger" in vector else {})}
    return vector | {"refusal": None, **said}


def _plan(files, folder, name):
    plan = spec.plan_from_toml((folder / name).read_text("utf-8"))
    return {
        "toml": name,
        "canonical": files.keep(f"plans/{Path(name).stem}.json", jcs.dumps(plan)),
        "digest": spec.H("plan", plan),
        "measurement": spec.measurement(plan["attestation"]),
        "ticks": len(spec.ticks(plan)),
        "last_tick_ms": spec.ticks(plan)[-1],
    }


def make_vectors(folder, version):
    files = _Files(folder)
    receipts = [_vector(files, case, Draft(case.edits, version)) for case in CASES[version]]
    plans = dict.fromkeys(vector["plan"] for vector in receipts if "plan" in vector)
    bundle, index = "weights" if version == 1 else "llama.weights", index_of("weights")
    commitment = spec.commitment_to(bundle, index)
    whole = {
        "version": version,
        "clock": NOW,
        "plans": [_plan(files, folder, name) for name in plans],
        "commitments": [{"bundle": bundle, "index": index, "commitment": commitment}],
        "receipts": receipts,
    }
    files.keep("index.json", pretty(whole))
    if version == 1:
        files.keep("messages.json", pretty(message_vectors()))
