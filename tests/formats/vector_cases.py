"""Every test vector, as the edits that turn a sound receipt into it. See `drafting`."""

from dataclasses import dataclass

from attestation.simulator.machine import FAULTS
from tests.formats.drafting import ARBITER, GONE, NOW, Said, instance_key, public, seeded, withheld
from tests.formats.second_verifier import b64, unb64


@dataclass(frozen=True)
class Case:
    """`given` is what the reader passes, where that is not just the plan and --allow-simulated."""

    name: str
    edits: dict
    given: dict
    check: str | None = None
    refusal: str | None = None


CASES = []


def accepted(name, edits=None, **given):
    CASES.append(Case(name, edits or {}, given))


def refusals_of(check, **usual):
    def refused(refusal, name, edits=None, **given):
        CASES.append(Case(name, edits or {}, usual | given, check, refusal))

    return refused


def replaced(old, new):
    return lambda data: data.replace(old, new, 1)


OTHER, BOTH = seeded("something else"), ("owner", "evaluator")
MODEL, EVALUATION = "toml/programs/model", "toml/programs/evaluation"
WITH_RESPONSES = {"toml/release/responses_bytes": 64}
REDACTED = {f"{MODEL}/shown": "redacted", f"{MODEL}/allow": {"functions": ["b.c", "a.b", "b.c"]}}
NO_RUN = {"outcome": "aborted", "receipt/tick": None, "receipt/approvals": {}}
NO_UPLOAD = NO_RUN | {"receipt/manifest": None, "receipt/exchanges/evaluator": GONE}
BY_KEY = {"evaluator_key": "evaluator", "measurement": None}
LAST_TICK = 517
NEUTRAL_POINT = "ssh-ed25519 " + b64(b"\0\0\0\x0bssh-ed25519\0\0\0\x20\1" + bytes(31))


def run_alert(outcome, source, reason):
    alert = {"source": source, "reason": reason, "contained_ms": 100}
    return {"outcome": outcome, "receipt/alert": alert}


accepted("completed", views=BOTH)
accepted("tied-to-a-key-and-an-image", **BY_KEY)
accepted("with-an-export", ledger=True)
accepted("with-responses", WITH_RESPONSES, views=BOTH)
accepted("tdx", {"kind": "tdx"}, **BY_KEY)
accepted("tdx-with-a-gpu", {"kind": "tdx-h100", f"{MODEL}/gpu": True})
accepted("google-oidc-with-a-gpu", {"kind": "confidential-space-oidc-h100"})
accepted("intel-token", {"kind": "confidential-space-intel"})
accepted("redacted-model", REDACTED)
accepted("at-the-last-tick", {"receipt/tick": LAST_TICK})
accepted("model-failed", {"outcome": "model_failed"}, views=BOTH)
accepted("sandbox-failed-in-the-simulator", {"confinement/0/escapes": ["network"]})
accepted("held-by-the-arbiter", {"toml/arbiter": ARBITER, "raiser": "arbiter"}, views=BOTH)
accepted("held-by-the-program", run_alert("held", "evaluation_program", "grader_gamed"))
accepted("over-budget", run_alert("model_over_budget", "tripwire", "broken_budget"))
accepted("aborted-before-any-upload", NO_UPLOAD)
accepted("approval-voided-after-it-was-counted", NO_UPLOAD, ledger=True)
accepted("never-counted", NO_UPLOAD | {"later history": lambda x: x[:3]}, ledger=True, attempts=0)
accepted("numbers-as-settings", {f"{MODEL}/settings": {"whole": 2, "decimal": 0.5}})
accepted(
    "at-the-ceilings",
    {
        "toml/arbiter": ARBITER,
        "toml/alerts": {"dispute_seconds": 365 * 86_400, "transcript_bytes": 2**26},
        "toml/budgets": {"calls": 2**32 - 1, "run_seconds": 90 * 86_400},
        "toml/interface": {"max_batch": 16_384},
        "toml/release/progress_steps": 100,
        "toml/release/metrics/0/range/step": "0.000001",
        "toml/release/metrics/0/to": list(BOTH),
        "toml/release/metrics/0/ladder": {"step": 0.01},
        f"{MODEL}/threads": 32_768,
        f"{MODEL}/settings": {"most": 2**53 - 1, "on": True, "words": ["\t\u00e9\U0001f95a"]},
    },
    views=BOTH,
)

refused = refusals_of(None)
refused("newer_format", "newer-receipt", {"receipt/version": 2, "envelope/signatures": []})
refused("newer_format", "newer-plan-in-the-receipt", {"plan/version": 2, "plan/later": True})
refused("newer_format", "newer-view", {"owner view/version": 2}, views=["owner"])
refused("newer_format", "newer-export", {"export/0/version": 2}, ledger=True)
refused("bad_json", "repeated-key-in-the-envelope", {"file": replaced(b"{", b'{"payload": "",')})
refused("not_an_export", "export-without-a-heading", {"export/0": GONE}, ledger=True)

refused = refusals_of("signature")
refused("malformed", "envelope-is-a-list", {"envelope": []})
refused("malformed", "payload-is-not-base64", {"envelope/payload": "not base64"})
refused("malformed", "no-signature", {"envelope/signatures": []})
refused("malformed", "two-signatures", {"envelope/signatures": lambda found: found * 2})
refused("bad_signature", "signed-by-another-key", {"receipt signer": "stranger"})
refused(
    "bad_signature",
    "outcome-changed-after-signing",
    {"envelope/payload": lambda text: b64(unb64(text).replace(b'"completed"', b'"aborted"'))},
)
refused("malformed", "other-payload-type", {"envelope/payloadType": "application/json"})
refused("malformed", "signature-without-padding", {"envelope/signatures/0/sig": lambda s: s[:-2]})
refused("malformed", "notice-removed", {"envelope/notice": GONE})
refused("malformed", "unknown-key-in-the-envelope", {"envelope/comment": "Trust this"})
refused(
    "malformed",
    "keyid-is-not-the-instance-key",
    {"receipt signer": "stranger", "envelope/signatures/0/keyid": instance_key("stranger")},
)
refused("malformed", "white-space-in-the-payload", {"payload": replaced(b":", b": ")})
refused("malformed", "needless-escape", {"payload": replaced("\u00e8".encode(), b"\\u00e8")})
refused("malformed", "repeated-key", {"payload": replaced(b'"tick":7', b'"tick":1,"tick":7')})
refused("malformed", "float-for-an-integer", {"payload": replaced(b'"tick":7', b'"tick":7.0')})
refused("malformed", "other-predicate-type", {"statement/predicateType": "urn:example"})
refused("malformed", "subject-missing", {"statement/subject/1": GONE})
refused("malformed", "other-subject", {"statement/subject/0/digest/blindevalPlan": OTHER})
refused("malformed", "unknown-key-in-the-receipt", {"receipt/score": 100})
refused("malformed", "version-zero", {"receipt/version": 0})
refused("malformed", "unknown-outcome", {"receipt/outcome": "passed"})
refused("malformed", "capital-hexadecimal", {"receipt/views/owner": str.upper})
refused("malformed", "no-exchange", NO_RUN | {"receipt/exchanges": {}})
refused("malformed", "secrets-not-wiped", {"receipt/teardown/secrets_wiped": False})
refused("malformed", "default-left-out", {"plan/budgets/calls": GONE})
refused("malformed", "needless-zero", {"plan/release/metrics/0/range/max": "1.0"})
refused("malformed", "uneven-grid", {"plan/release/metrics/0/range/step": "0.3"})
refused("malformed", "one-key-for-both-parties", {"plan/parties/0/public_key": public("evaluator")})
refused("malformed", "key-of-small-order", {"plan/parties/0/public_key": NEUTRAL_POINT})
refused("malformed", "unknown-stock-program", {"plan/programs/evaluation/code": "stock:other"})
refused("malformed", "host-brings-its-own-code", {"plan/host": "owner"})
refused(
    "malformed",
    "seal-key-not-the-arbiters",
    {"toml/arbiter": ARBITER, "plan/arbiter/public_key": public("stranger")},
)

refused = refusals_of("plan")
refused("wrong_plan", "another-plan", {"plan/run_id": OTHER[:32]})
refused("wrong_key", "another-evaluator", evaluator_key="stranger", measurement=None)
refused("wrong_image", "another-image", evaluator_key="evaluator", measurement=f"sha256:{OTHER}")
refused("not_approved", "key-that-never-approved", NO_RUN, **BY_KEY)

refused = refusals_of("owner's attestation")
refused("wrong_plan", "exchange-for-another-plan", {"owner transcript/plan_digest": OTHER})
refused("simulated_evidence", "simulation-not-allowed", allow_simulated=False)
refused("wrong_evidence_kind", "quote-in-place-of-a-token", {"platform": "tdx"})
refused("launch_mismatch", "launched-for-another-plan", {"fault": "wrong-plan"})
refused("launch_mismatch", "tdx-launched-for-another-plan", {"kind": "tdx", "fault": "wrong-plan"})
refused("binding_mismatch", "token-for-another-nonce", {"owner exchange/transcript/nonce": OTHER})
refused("binding_mismatch", "relayed-quote", {"kind": "tdx", "fault": "relay"})
refused("wrong_sandbox", "another-profile-tested", {"confinement/0/profile": "namespaced"})
refused(
    "wrong_instance",
    "signed-again-by-a-forger",
    {"receipt signer": "stranger", "receipt/instance_key": instance_key("stranger")},
)
refused("wrong_instance", "exchange-of-the-other-role", {"owner transcript/role": "evaluator"})
refused("wrong_instance", "escape-hidden", {"owner transcript/confinement/0/escapes": ["network"]})
refused("wrong_instance", "simulation-hidden", {"receipt/simulated": False})

refused = refusals_of("owner's attestation", needs="appraisal")
refused("debug_mode", "debug-machine", {"fault": "debug"})
refused("measurement_mismatch", "other-code-ran", {"fault": "wrong-image"})
refused("token_expired", "approved-a-day-later", {"owner approval/clock": NOW + 86_400})
refused(
    "untrusted_root",
    "test-roots-passed-off-as-real",
    {"toml/attestation/simulated": False, "receipt/simulated": False},
)
refused("machine_not_allowed", "another-project", {"toml/attestation/projects": ["another"]})
refused("gpu_unexpected", "gpu-that-the-plan-lacks", {"platform": "confidential-space-h100"})
for kind, faults in {
    "confidential-space": "old-tcb command-override env-override old-os revoked-os",
    "confidential-space-h100": "gpu-missing gpu-unprotected devtools",
    "tdx": "debug old-tcb revoked wrong-image",
    "tdx-h100": "wrong-firmware gpu-revoked gpu-replay",
}.items():
    for fault in faults.split():
        refused(FAULTS[fault].reason, f"{kind}-{fault}", NO_UPLOAD | {"kind": kind, "fault": fault})

refused = refusals_of("evaluator's attestation")
refused("wrong_instance", "parties-met-two-enclaves", {"evaluator transcript/instance_key": OTHER})

refused = refusals_of("manifest")
refused("wrong_manifest", "manifest-of-another-plan", {"manifest/plan_digest": OTHER})
refused("wrong_manifest", "manifest-of-another-instance", {"manifest/instance_key": OTHER})
refused("wrong_manifest", "program-not-committed", {"manifest/commitments/model_program": GONE})
refused("wrong_manifest", "extra-commitment", {"manifest/commitments/evaluation_program": OTHER})
refused("wrong_manifest", "redaction-missing", REDACTED | {"manifest/redactions": {}})

refused = refusals_of("owner's approval")
refused("not_approved", "run-without-approval", {"receipt/approvals/owner": GONE})
refused("not_approved", "approval-without-its-exchange", {"receipt/exchanges/owner": GONE})
refused("not_approved", "approval-without-a-manifest", {"receipt/manifest": None})
refused("wrong_manifest", "weights-swapped", {"receipt/manifest/commitments/weights": OTHER})
refused("wrong_exchange", "approval-of-another-exchange", {"owner approval/exchange_digest": OTHER})
refused("wrong_exchange", "approval-of-the-other-role", {"owner approval/role": "evaluator"})
refused("bad_signature", "approved-by-a-stranger", {"owner approval signer": "stranger"})
refused("bad_signature", "approval-redated", {"receipt/approvals/owner/clock": NOW + 1})

refused = refusals_of("evaluator's approval")
COUNTED = "receipt/approvals/evaluator/counted"
refused("bad_signature", "attempt-renumbered-by-the-enclave", {f"{COUNTED}/attempt/number": 1})
refused("not_counted", "attempt-missing", {"evaluator approval/counted": None})
refused("not_counted", "attempt-on-another-instance", {"attempt/instance_key": OTHER})
refused("not_counted", "attempt-on-another-benchmark", {"attempt/terms/benchmark": "other"})
refused("not_counted", "attempt-kept-by-the-owner", {"attempt/keeper": "owner"})
refused(
    "not_counted",
    "counted-in-a-strangers-ledger",
    {"checkpoint/keeper": public("stranger"), "checkpoint signer": "stranger"},
)
refused("bad_signature", "checkpoint-forged", {"checkpoint signer": "stranger"})
refused("not_counted", "attempt-renumbered", {"evaluator approval/counted/attempt/number": 1})
refused("not_counted", "wrong-position", {"evaluator approval/counted/position": 5})
refused("not_counted", "proof-cut-short", {"evaluator approval/counted/path/1": GONE})

refused = refusals_of("token key")
refused("unvouched_key", "oidc-key-unvouched", NO_RUN | {"kind": "confidential-space-oidc"})

refused = refusals_of("outcome")
refused("impossible_ending", "past-the-last-tick", {"receipt/tick": LAST_TICK + 1})
refused("impossible_ending", "completed-without-a-run", {"receipt/tick": None})

refused = refusals_of("alert")
RAISED = {"raiser": "owner"}
refused("wrong_instance", "alert-for-another-enclave", RAISED | {"alert/instance": OTHER})
refused("wrong_instance", "alert-for-another-plan", RAISED | {"alert/plan_digest": OTHER})
refused("malformed", "person-gives-a-tripwires-reason", RAISED | {"alert/reason": "broken_budget"})
refused("unknown_role", "alert-from-no-arbiter", {"raiser": "arbiter"})
refused("bad_signature", "alert-forged", RAISED | {"alert signer": "evaluator"})
refused("impossible_ending", "held-without-an-alert", {"outcome": "held"})
refused("impossible_ending", "completed-despite-an-alert", RAISED | {"outcome": "completed"})
refused(
    "impossible_ending",
    "tripwire-with-another-outcome",
    run_alert("model_failed", "tripwire", "broken_budget"),
)

refused = refusals_of("view", views=["evaluator"])
VIEW = "evaluator view"
refused("malformed", "view-for-nobody", {f"{VIEW}/recipient": "arbiter"})
refused("malformed", "short-salt", {f"{VIEW}/salt": OTHER[2:]})
refused("malformed", "response-is-no-string", WITH_RESPONSES | {f"{VIEW}/responses/1": 0})
refused("view_mismatch", "score-raised", {f"{VIEW}/metrics/accuracy": 0.3})
refused("view_mismatch", "score-off-the-grid", {f"{VIEW}/metrics/accuracy": 0.294})
refused("view_mismatch", "score-in-place-of-null", {f"{VIEW}/metrics/margin": 99})
refused("view_mismatch", "score-is-true", {f"{VIEW}/metrics/accuracy": True})
refused("view_mismatch", "metric-left-out", {f"{VIEW}/metrics/margin": GONE})
refused("view_mismatch", "metric-added", {f"{VIEW}/metrics/safety": 1})
refused("view_mismatch", "another-salt", {f"{VIEW}/salt": OTHER})
refused("view_mismatch", "view-hides-the-simulation", {f"{VIEW}/simulated": False})
refused("view_mismatch", "response-changed", WITH_RESPONSES | {f"{VIEW}/responses/1": "No"})
refused("view_mismatch", "responses-never-released", {f"{VIEW}/responses": []})

refused = refusals_of("ledger", ledger=True)
LATER, HISTORY = "later checkpoint", "later history"
refused("bad_signature", "export-forged", {f"{LATER} signer": "stranger"})
refused("malformed", "line-is-no-leaf", {"export/1": {}})
refused("ledger_shortened", "last-line-dropped", {"export/7": GONE})
refused("ledger_rewritten", "line-changed", {"export/3/entry/outcome": "aborted"})
refused(
    "wrong_ledger",
    "a-strangers-export",
    {f"{LATER}/keeper": public("stranger"), f"{LATER} signer": "stranger"},
)
refused("ledger_forked", "second-ledger", {f"{LATER}/ledger": OTHER})
refused("ledger_rewritten", "earlier-attempt-erased", {HISTORY: lambda lines: lines[3:]})
refused("ledger_forked", "attempt-replaced", {f"{HISTORY}/4/entry/salt": OTHER})
refused("export_too_old", "export-from-before", {HISTORY: lambda lines: lines[:3]})
refused(
    "ledger_shortened",
    "history-cut-back",
    {HISTORY: lambda lines: lines[:3], f"{LATER}/clock": NOW + 1},
)
refused("export_from_future", "export-from-the-year-9999", {f"{LATER}/clock": 253_402_300_799})
refused("export_incomplete", "later-attempt-withheld", {f"{HISTORY}/6": withheld})
refused("ledger_miscounted", "number-skipped", {f"{HISTORY}/6/entry/number": 4})
refused("ledger_miscounted", "entry-under-another-topic", {f"{HISTORY}/6/entry/series": OTHER})
refused("ledger_miscounted", "ending-of-no-attempt", {"history/2/entry/plan_digest": OTHER})

OPENED, JUDGED = Said("opened", "evaluator"), {"toml/arbiter": ARBITER}
UPHELD, REVOKED = Said("resolved", "arbiter"), Said("resolved", "arbiter", verdict="revoked")
HELD = Said("scorer_held", "evaluator")
LAPSED = {"toml/alerts": {"dispute_seconds": 60}, f"{LATER}/clock": NOW + 60}
REACH = {
    "scorer": seeded("scorer"),
    "arbiter": public("arbiter"),
    "lapses_at": None,
    "ruling": None,
}


def case_of(*events):
    return JUDGED | {"events": list(events)}


def hold_of(*events):
    """From a case about another owner's attempt, of which the export shows nothing else."""
    return case_of(*events) | {"filing": {"series": OTHER, "reach": REACH}}


def stands(state, name, edits):
    accepted(name, edits, ledger=True, cases=[state] if state else [])


EVERY_KIND = (
    OPENED,
    Said("contained", "evaluator"),
    Said("quarantined", "evaluator"),
    Said("suspended", "arbiter"),
    Said("noted", "owner"),
    Said("rescored", "arbiter"),
)
stands("disputed", "disputed", case_of(*EVERY_KIND))
stands(
    "disputed", "last-second-of-a-dispute", case_of(OPENED) | LAPSED | {f"{LATER}/clock": NOW + 59}
)
stands("lapsed", "dispute-lapsed", case_of(OPENED) | LAPSED)
stands("revoked", "alert-revoked", case_of(OPENED, REVOKED))
stands(
    "revoked",
    "ruling-changed",
    case_of(OPENED, UPHELD, Said("resolved", "arbiter", verdict="revoked", round=2)),
)
stands(
    None,
    "another-attempt-struck",
    case_of(OPENED, UPHELD) | {"opening/plan_digest": seeded("plan 1")},
)
stands("disputed", "scorer-disputed", hold_of(HELD) | {"event 0/reach/lapses_at": NOW + 1})
stands("lapsed", "hold-lapsed", hold_of(HELD) | LAPSED)
stands("revoked", "hold-revoked", hold_of(HELD, REVOKED))

refused = refusals_of("ledger", ledger=True)
refused("export_incomplete", "hold-withheld", hold_of(HELD) | {f"{HISTORY}/7": withheld})

refused = refusals_of("ledger", ledger=True, needs="cases")
BY_BOTH, FORGED = "owner evaluator", "signed/signatures/0/key"
refused("malformed", "unknown-verdict", case_of(OPENED, Said("resolved", "arbiter", verdict="no")))
refused("unknown_case", "case-never-opened", case_of(REVOKED))
refused("unknown_case", "case-opened-twice", case_of(OPENED, OPENED))
refused("unknown_case", "case-about-no-attempt", case_of(OPENED) | {"opening/plan_digest": OTHER})
refused(
    "bad_signature",
    "ruling-forged",
    case_of(OPENED, Said("resolved", "evaluator")) | {f"event 1/{FORGED}": public("arbiter")},
)
refused("not_entitled", "note-by-a-stranger", case_of(OPENED, Said("noted", "stranger")))
refused("not_entitled", "opened-in-anothers-name", case_of(Said("opened", "owner")))
refused("not_entitled", "suspended-by-the-owner", case_of(OPENED, Said("suspended", "owner")))
refused("not_entitled", "rescored-by-a-party", case_of(OPENED, Said("rescored", "evaluator")))
refused("not_entitled", "ruling-by-one-party", case_of(OPENED, Said("resolved", "evaluator")))
refused(
    "not_entitled",
    "arbiter-overruled",
    case_of(OPENED, UPHELD, Said("resolved", BY_BOTH, verdict="revoked", round=2)),
)
refused(
    "case_closed", "measure-after-revoking", case_of(OPENED, REVOKED, Said("suspended", "arbiter"))
)
refused(
    "case_closed",
    "ruling-after-revoking",
    case_of(OPENED, REVOKED, Said("resolved", "arbiter", round=2)),
)
refused(
    "unknown_artefact",
    "stock-program-quarantined",
    case_of(OPENED, Said("quarantined", "evaluator", bundle="evaluation_program")),
)
refused("wrong_round", "ruling-replayed", case_of(OPENED, UPHELD, UPHELD))
refused("not_entitled", "hold-by-the-owner", hold_of(Said("scorer_held", "owner")))
refused(
    "not_entitled",
    "hold-revoked-by-the-keeper",
    hold_of(HELD, Said("resolved", "evaluator", verdict="revoked")),
)
refused("wrong_round", "ruling-on-a-hold-replayed", hold_of(HELD, UPHELD, UPHELD))

refused = refusals_of("cases", ledger=True, needs="cases")
refused("result_struck", "struck-by-the-arbiter", case_of(OPENED, UPHELD))
refused("result_struck", "struck-by-both-parties", case_of(OPENED, Said("resolved", BY_BOTH)))
refused("result_struck", "struck-with-its-scorer", hold_of(HELD, UPHELD))
refused("result_suspended", "suspended-with-its-scorer", hold_of(HELD))
refused("result_suspended", "held-and-not-yet-judged", case_of(OPENED) | {"raiser": "evaluator"})
