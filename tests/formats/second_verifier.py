"""A verifier that follows docs/reference/{receipt,protocol}.md, and imports nothing of blindeval.

It shows that those pages suffice. It appraises no evidence and judges no case: do not rely on it.
"""

import base64
import contextlib
import hashlib
import json
import tomllib

import rfc8785 as jcs
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tests.formats import second_types as types

NOTICE = "SIMULATED: a software TEE stood in for the hardware and protected nothing."
VERSION = 2
PAYLOAD_TYPE = "application/vnd.in-toto+json"
raw = bytes.fromhex


class Refusal(Exception):
    pass


def require(holds, refusal):
    if not holds:
        raise Refusal(refusal)


@contextlib.contextmanager
def parsing(refusal="malformed"):
    try:
        yield
    except (ValueError, KeyError, TypeError):
        raise Refusal(refusal) from None


def as_bytes(value):
    if isinstance(value, int):
        return value.to_bytes(8, "big")
    if isinstance(value, str):
        return value.encode()
    return value if isinstance(value, bytes) else jcs.dumps(value)


def J(*parts):
    return b"".join(len(part).to_bytes(8, "big") + part for part in map(as_bytes, parts))


def L(label, *parts):
    return J(f"blindeval/1/{label}", *parts)


def H(label, *parts):
    return hashlib.sha256(L(label, *parts)).hexdigest()


def b64(data):
    return base64.b64encode(data).decode()


def unb64(text):
    return base64.b64decode(text, validate=True)


def require_signed(key, signature, message, refusal="bad_signature"):
    public = key if isinstance(key, bytes) else unb64(key.split()[1])[-32:]
    try:
        Ed25519PublicKey.from_public_bytes(public).verify(signature, message)
    except InvalidSignature:
        raise Refusal(refusal) from None


def refuse_newer(document, *path):
    with contextlib.suppress(KeyError, TypeError):
        for name in (*path, "version"):
            document = document[name]
        require(not (isinstance(document, int) and document > VERSION), "newer_format")


def parse(text, refusal="bad_json"):
    def without_repeats(pairs):
        types.need(len(dict(pairs)) == len(pairs))
        return dict(pairs)

    with parsing(refusal):
        return json.loads(text, object_pairs_hook=without_repeats)


def plan_from_toml(text):
    return types.plan(tomllib.loads(text, parse_float=str))


def statement_about(receipt):
    commitments = receipt["manifest"]["commitments"] if receipt["manifest"] else {}
    subjects = [{"name": "plan", "digest": {"blindevalPlan": H("plan", receipt["plan"])}}]
    for name, commitment in sorted(commitments.items()):
        subjects.append({"name": name, "digest": {"blindevalCommitment": commitment}})
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "predicateType": "urn:blindeval:receipt:v1",
        "predicate": receipt,
        "subject": subjects,
    }


def signed_bytes(payload):
    return b"DSSEv1 28 %b %d %b" % (PAYLOAD_TYPE.encode(), len(payload), payload)


def envelope_around(receipt, payload, signature):
    return {
        **({"notice": NOTICE} if receipt["simulated"] else {}),
        "payloadType": PAYLOAD_TYPE,
        "signatures": [{"keyid": receipt["instance_key"], "sig": b64(signature)}],
        "payload": b64(payload),
    }


def open_envelope(envelope):
    with parsing():
        payload, statement = unb64(envelope["payload"]), None
        with contextlib.suppress(ValueError):
            statement = json.loads(payload)
        refuse_newer(statement, "predicate")
        (signer,) = envelope["signatures"]
        signature = unb64(signer["sig"])
        require_signed(raw(signer["keyid"]), signature, signed_bytes(payload))
        refuse_newer(statement, "predicate", "plan")
        receipt = types.receipt(statement["predicate"])
        require(payload == jcs.dumps(statement_about(receipt)), "malformed")
    if arbiter := receipt["plan"]["arbiter"]:
        vouched, said = L("arbiter", raw(arbiter["seal_key"])), raw(arbiter["seal_key_signature"])
        require_signed(arbiter["public_key"], said, vouched, "malformed")
    ids = keys_of(receipt["plan"]).keys()
    require(receipt["views"].keys() == ids, "malformed")
    require({*receipt["exchanges"], *receipt["approvals"]} <= ids, "malformed")
    require(envelope == envelope_around(receipt, payload, signature), "malformed")
    return receipt


def keys_of(plan):
    """Each party's key, by its id."""
    ids = types.ids_of(plan)
    return {ids[party["role"]]: party["public_key"] for party in plan["parties"]}


def evaluator_of(plan):
    return types.ids_of(plan)["evaluator"]


def bundles_of(plan):
    """The names of the bundles that are uploaded, and of those that are redacted."""
    uploaded, redacted = [], []
    for slot, kind, program in types.slots_of(plan):
        prefix = "" if slot == kind else f"{slot}."
        uploaded.append(prefix + types.ASSET_OF[kind])
        if program["code"] == "own":
            uploaded.append(f"{prefix}{kind}_program")
        if program["shown"] == "redacted":
            redacted.append(f"{prefix}{kind}_program")
    return uploaded, redacted


def commitment_to(bundle, index):
    return H("commitment", bundle.split(".")[-1], index)


def measurement(policy):
    if policy["kind"] != "tdx":
        return policy["image_digest"]
    registers = [policy[name] for name in "mrtd rtmr0 rtmr1 rtmr2 rtmr3 mrconfigid".split()]
    return "tdx:" + hashlib.sha256(" ".join(registers).encode()).hexdigest()


def ticks(plan):
    release = plan["release"]
    found = [release["first_tick_ms"]]
    while found[-1] < (plan["budgets"]["run_seconds"] + 120) * 1000:
        found.append(found[-1] + (found[-1] * release["tick_growth_percent"] + 99) // 100)
    return found


def terms_of(plan, manifest):
    roles = {party: role for role, party in types.ids_of(plan).items() if party != role}
    return {
        "plan_digest": H("plan", plan),
        "benchmark": plan["benchmark"],
        "keys": keys_of(plan),
        **({"roles": roles} if roles else {}),
        "arbiter": plan["arbiter"] and plan["arbiter"]["public_key"],
        "dispute_seconds": plan["alerts"]["dispute_seconds"],
        "commitments": manifest["commitments"],
        "simulated": plan["attestation"]["simulated"],
    }


def check_binding(evidence, launch, digest):
    if evidence["kind"] == "tdx":
        require(evidence["launch"] == launch, "launch_mismatch")
        covered = J("blindeval attestation v1 report data", digest, launch, _gpus(evidence["gpu"]))
        quote = unb64(evidence["quote"])
        found = quote[568:632] if quote[0] == 4 else quote[574:638]
        require(found == hashlib.sha512(covered).digest(), "binding_mismatch")
        return
    claims = json.loads(base64.urlsafe_b64decode(evidence["token"].split(".")[1] + "=="))
    launched = claims["submods"]["container"]["env"]["BLINDEVAL_PLAN_DIGEST"]
    require(launched == launch, "launch_mismatch")
    nonce = hashlib.sha256(J("blindeval attestation v1 token nonce", digest)).hexdigest()
    require(claims["aud"] == "blindeval.attestation.v1", "wrong_audience")
    require(claims["eat_nonce"] in (nonce, [nonce]), "binding_mismatch")


def _gpus(gpu):
    if gpu == "none":
        return b""
    mode = gpu["mode"]
    devices = (
        J(*(J(unb64(each["report"]), each["chain"]) for each in gpu[kind]))
        for kind in ("gpus", "switches")
    )
    blobs = (J(*map(unb64, gpu[kind])) for kind in ("rims", "ocsp"))
    return J(mode["protection"], bytes([mode["devtools"], mode["production"]]), *devices, *blobs)


def check_exchange(receipt, party, allow_simulated):
    plan, exchange = receipt["plan"], receipt["exchanges"][party]
    policy, said = plan["attestation"], exchange["transcript"]
    require(said["plan_digest"] == H("plan", plan), "wrong_plan")
    require(allow_simulated or not policy["simulated"], "simulated_evidence")
    require(exchange["evidence"]["kind"] == policy["kind"], "wrong_evidence_kind")
    check_binding(exchange["evidence"], said["plan_digest"], raw(H("transcript", said)))
    profiles = {program["sandbox"] for program in plan["programs"].values()}
    require({each["profile"] for each in said["confinement"]} == profiles, "wrong_sandbox")
    held = not any(each["escapes"] for each in said["confinement"])
    require(policy["simulated"] or held, "sandbox_failed")
    same = all(said[name] == receipt[name] for name in ("instance_key", "confinement"))
    require(same and said["role"] == party, "wrong_instance")
    require(receipt["simulated"] == policy["simulated"], "wrong_instance")


def check_manifest(receipt):
    plan, manifest = receipt["plan"], receipt["manifest"]
    uploaded, redacted = map(set, bundles_of(plan))
    require(manifest["plan_digest"] == H("plan", plan), "wrong_manifest")
    require(manifest["instance_key"] == receipt["instance_key"], "wrong_manifest")
    require(manifest["commitments"].keys() == uploaded, "wrong_manifest")
    require(manifest["redactions"].keys() == redacted, "wrong_manifest")


def approval_bytes(approval):
    digests = raw(approval["manifest_digest"]), raw(approval["exchange_digest"])
    return L("approval", approval["role"], *digests, approval["clock"], approval["counted"] or b"")


def check_approval(receipt, party):
    approval, exchange = receipt["approvals"].get(party), receipt["exchanges"].get(party)
    plan, manifest = receipt["plan"], receipt["manifest"]
    require(approval and exchange and manifest, "not_approved")
    require(approval["role"] in keys_of(plan), "unknown_role")
    require(approval["manifest_digest"] == H("manifest", manifest), "wrong_manifest")
    require(approval["role"] == party, "wrong_exchange")
    require(approval["exchange_digest"] == H("exchange", exchange), "wrong_exchange")
    require_signed(keys_of(plan)[party], raw(approval["signature"]), approval_bytes(approval))
    counted = approval["counted"]
    require(bool(counted) == (party == evaluator_of(plan)), "not_counted")
    if counted:
        attempt, checkpoint = counted["attempt"], counted["checkpoint"]
        require(attempt["keeper"] == party, "not_counted")
        require(attempt["instance_key"] == receipt["instance_key"], "not_counted")
        require(attempt["terms"] == terms_of(plan, manifest), "not_counted")
        require(checkpoint["keeper"] == keys_of(plan)[party], "not_counted")
        check_checkpoint(checkpoint)
        position, size = counted["position"], checkpoint["size"]
        found = position < size and _climb(leaf_of(attempt), position, size, counted["path"])
        require(found == raw(checkpoint["root"]), "not_counted")


def checkpoint_bytes(one):
    return L("checkpoint", raw(one["ledger"]), one["size"], raw(one["root"]), one["clock"])


def check_checkpoint(one):
    require_signed(one["keeper"], raw(one["signature"]), checkpoint_bytes(one))


def topics_of(entry):
    return [entry["series"], *([entry["reach"]["scorer"]] if entry.get("reach") else [])]


def leaf_hash(seal, topics):
    """An export calls an entry's digest `seal`."""
    return hashlib.sha256(b"\0" + L("ledger leaf", raw(seal), *map(raw, topics))).digest()


def leaf_of(entry):
    return leaf_hash(H("ledger entry", entry), topics_of(entry))


def _node(left, right):
    return hashlib.sha256(b"\1" + left + right).digest()


def _split(size):
    return 1 << (size - 1).bit_length() - 1


def root_of(leaves):
    if len(leaves) < 2:
        return leaves[0] if leaves else hashlib.sha256().digest()
    left = _split(len(leaves))
    return _node(root_of(leaves[:left]), root_of(leaves[left:]))


def _climb(leaf, position, size, path):
    if size == 1 or not path:
        require(size == 1 and not path, "not_counted")
        return leaf
    left, sibling = _split(size), raw(path[-1])
    if position < left:
        return _node(_climb(leaf, position, left, path[:-1]), sibling)
    return _node(sibling, _climb(leaf, position - left, size - left, path[:-1]))


def check_alert(receipt):
    plan, alert, outcome = receipt["plan"], receipt["alert"] or {}, receipt["outcome"]
    source, reason = alert.get("source"), alert.get("reason")
    if "signature" in alert and outcome == "held":
        exchanges, ids = receipt["exchanges"], types.ids_of(plan)
        exchange = exchanges.get(ids["evaluator"]) or exchanges[ids["owner"]]
        enclave = H("plan", plan), exchange["transcript"]["tls_certificate_sha256"]
        require((alert["plan_digest"], alert["instance"]) == enclave, "wrong_instance")
        require(reason in types.CHOSEN, "malformed")
        key = (keys_of(plan) | {"arbiter": (plan["arbiter"] or {}).get("public_key")}).get(source)
        require(key, "unknown_role")
        require_signed(key, raw(alert["signature"]), L("alert", alert | {"signature": "00"}))
    elif source == "tripwire" and "signature" not in alert:
        ending = {"broken_budget": "_over_budget", "malformed_frame": "_failed"}.get(reason)
        require(ending and outcome.endswith(ending), "impossible_ending")
    else:
        by_program = source == "evaluation_program" and reason in types.CHOSEN
        require(by_program and outcome == "held", "impossible_ending")


def _symbol(metric, value):
    if metric["labels"]:
        require(value is None or value in metric["labels"], "view_mismatch")
        return [*metric["labels"], None].index(value)
    low, high, step = types.bounds(metric["range"])
    levels = int((high - low) / step) + 1
    if value is None:
        return levels
    require(type(value) in (int, float), "view_mismatch")
    place = round((value - low) / step)
    require(0 <= place < levels and float(low + place * step) == value, "view_mismatch")
    return place


def _lines(view):
    if "responses_omitted" not in view:
        return view.get("responses", [])
    pairs = zip(view["responses"], view["response_details"], strict=True)
    replies = [[more["item"], text, more["stop_reason"], more["thinking"]] for text, more in pairs]
    return [*replies, view["responses_omitted"]]


def metrics_for(plan, party):
    (role,) = types.roles_named(plan, [party])
    return [one for one in plan["release"]["metrics"] if role in types.roles_named(plan, one["to"])]


def view_commitment(plan, view):
    party, release = view["recipient"], plan["release"]
    metrics = metrics_for(plan, party)
    require(view["metrics"].keys() == {metric["name"] for metric in metrics}, "view_mismatch")
    symbols = [_symbol(each, view["metrics"][each["name"]]).to_bytes(4, "big") for each in metrics]
    cap = release["responses_bytes"] if party == evaluator_of(plan) else 0
    lines = b"".join(jcs.dumps(each) + b"\n" for each in _lines(view))
    require(("responses" in view) == (cap > 0) and len(lines) <= cap, "view_mismatch")
    require(("cause" in view) == (plan["version"] > 1), "view_mismatch")
    require(view.get("cause") in (None, *types.CAUSES), "view_mismatch")
    cause = (view["cause"] or "").encode().ljust(32, b"\0") if "cause" in view else b""
    return H("view", party, raw(view["salt"]) + b"".join(symbols) + lines.ljust(cap, b"\0") + cause)


def view_heading(receipt, view):
    return {
        **({"notice": NOTICE} if receipt["simulated"] else {}),
        "format": "blindeval-view",
        "version": 2 if view.keys() & {"responses_omitted", "cause"} else 1,
        "simulated": receipt["simulated"],
        "plan_digest": H("plan", receipt["plan"]),
        "outcome": receipt["outcome"],
    }


def check_view(receipt, view):
    with parsing():
        party = types.one_of(*keys_of(receipt["plan"]))(view["recipient"])
        types.hex32(view["salt"])
        types.need(isinstance(view["metrics"], dict))
        types.list_of(types.text())(view.get("responses", []))
        rest = view.keys() - {"recipient", "salt", "metrics", "responses", "cause"}
        if "responses_omitted" in view:
            rest -= {"responses_omitted", "response_details"}
            types.total(view["responses_omitted"])
            types.list_of(types.response_detail)(view["response_details"])
            _lines(view)
    heading = jcs.dumps({name: view[name] for name in rest})
    require(heading == jcs.dumps(view_heading(receipt, view)), "view_mismatch")
    require(view_commitment(receipt["plan"], view) == receipt["views"][party], "view_mismatch")


def count_attempts(receipt, export, now):
    """The 27 in "attempt 8 of 27"."""
    first, *rest = export.splitlines()
    with parsing("not_an_export"):
        heading = parse(first, "not_an_export")
        refuse_newer(heading)
        types.need(heading["format"] == "blindeval-ledger-export")
        head = types.checkpoint(heading["checkpoint"])
    check_checkpoint(head)
    with parsing():
        lines = [parse(line, "malformed") for line in rest]
        seals = [line.get("seal") or H("ledger entry", line["entry"]) for line in lines]
        leaves = [leaf_hash(seal, line["topics"]) for seal, line in zip(seals, lines, strict=True)]
    require(len(leaves) >= head["size"], "ledger_shortened")
    whole = len(leaves) == head["size"] and root_of(leaves) == raw(head["root"])
    require(whole, "ledger_rewritten")
    evaluator = evaluator_of(receipt["plan"])
    require(head["keeper"] == keys_of(receipt["plan"])[evaluator], "wrong_ledger")
    if counted := receipt["approvals"].get(evaluator, {}).get("counted"):
        _require_continues(head, leaves, counted)
    require(head["clock"] <= now + 300, "export_from_future")
    if not (attempt := counted["attempt"] if counted else _last_under(receipt["plan"], lines)):
        return 0
    attempts, entries = {}, _about(lines, attempt["series"])
    loaded, spent = {}, 0
    for entry in entries:
        if entry["kind"] == "attempt":
            with parsing():
                types.need(types.attempt(entry) == entry)
            terms = entry["terms"] | {"commitments": None}
            found, plan = (entry["number"], entry["instance_key"], terms), terms["plan_digest"]
            spent += plan not in attempts
            require(terms["keys"].get(entry["keeper"]) == head["keeper"], "ledger_miscounted")
            require(found == attempts.setdefault(plan, (spent, *found[1:])), "ledger_miscounted")
        elif entry["kind"] != "filed":
            require((plan := entry["plan_digest"]) in attempts, "ledger_miscounted")
        if entry["kind"] == "ended":
            check_ending(attempts[plan][1], plan, entry, entry.get("signature"))
            spent -= plan not in loaded and "loaded" in entry
            loaded.setdefault(plan, "loaded" not in entry)
    _about(lines, attempt["scorer"])
    loaded[H("plan", receipt["plan"])] = "loaded" not in receipt
    return sum(loaded.get(plan, True) for plan in attempts)


def ending_bytes(plan_digest, said):
    return L("ending", raw(plan_digest), said["outcome"], int(said.get("loaded", True)))


def check_ending(instance_key, plan_digest, said, signature):
    if signature or "loaded" in said:
        require_signed(raw(instance_key), raw(signature or ""), ending_bytes(plan_digest, said))


def _last_under(plan, lines):
    attempts = [line["entry"] for line in lines if line.get("entry", {}).get("kind") == "attempt"]
    return {each["terms"]["plan_digest"]: each for each in attempts}.get(H("plan", plan))


def _require_continues(head, leaves, counted):
    earlier, leaf = counted["checkpoint"], leaf_of(counted["attempt"])
    require(head["ledger"] == earlier["ledger"], "ledger_forked")
    no_shorter = len(leaves) >= earlier["size"]
    if no_shorter and root_of(leaves[: earlier["size"]]) == raw(earlier["root"]):
        return
    if leaf in leaves and (no_shorter or leaves.index(leaf) != counted["position"]):
        raise Refusal("ledger_rewritten")
    require(not no_shorter, "ledger_forked")
    raise Refusal("export_too_old" if head["clock"] <= earlier["clock"] else "ledger_shortened")


def _about(lines, topic):
    found = [line for line in lines if topic in line["topics"]]
    require(all("entry" in line for line in found), "export_incomplete")
    require(all(topics_of(line["entry"]) == line["topics"] for line in found), "ledger_miscounted")
    return [line["entry"] for line in found]


def verify(envelope, *, plan=None, evaluator_key=None, image=None, views=(), allow_simulated):
    """Returns the receipt. The anchor is `plan`, or else `evaluator_key` and `image`."""
    for view in views:
        refuse_newer(view)
    receipt = open_envelope(envelope)
    agreed, policy = receipt["plan"], receipt["plan"]["attestation"]
    parties = [types.ids_of(agreed)[role] for role in types.ROLES]
    if plan:
        require(H("plan", plan) == H("plan", agreed), "wrong_plan")
    else:
        require(keys_of(agreed)[evaluator_of(agreed)] == types.key(evaluator_key), "wrong_key")
        require(measurement(policy) == image, "wrong_image")
        require(evaluator_of(agreed) in receipt["approvals"], "not_approved")
    for party in parties:
        if party in receipt["exchanges"]:
            check_exchange(receipt, party, allow_simulated)
    if receipt["manifest"]:
        check_manifest(receipt)
    for party in parties:
        if party in receipt["approvals"] or receipt["tick"] is not None:
            check_approval(receipt, party)
    require(policy.get("issuer") != "google-oidc" or receipt["approvals"], "unvouched_key")
    if receipt["tick"] is None:
        possible = receipt["outcome"] in ("timed_out", "aborted", "interrupted", "held")
    else:
        possible = receipt["tick"] < len(ticks(agreed))
    require(possible, "impossible_ending")
    if "loaded" in receipt:
        unloaded = receipt["outcome"] in ("model_failed", "model_over_budget", "timed_out", "held")
        require(unloaded and receipt["tick"] is not None, "impossible_ending")
    signature = receipt.get("ending_signature")
    check_ending(receipt["instance_key"], H("plan", agreed), receipt, signature)
    if receipt["alert"] or receipt["outcome"] == "held":
        check_alert(receipt)
    for view in views:
        check_view(receipt, view)
    return receipt
