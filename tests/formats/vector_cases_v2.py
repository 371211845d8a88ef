"""The vectors for what version 2 adds. Those of version 1 cover everything else."""

from tests.formats.drafting import ARBITER, GONE, Said, private, public, seeded
from tests.formats.second_verifier import H, ending_bytes, topics_of
from tests.formats.vector_cases import (
    BOTH,
    BY_KEY,
    HELD,
    MODEL,
    NO_UPLOAD,
    OPENED,
    REACH,
    UPHELD,
    Case,
    case_of,
    hold_of,
)

DETAILS = [
    {"item": "caf\u00e9-1", "stop_reason": "stop", "thinking": "Let me see.\n"},
    {"item": "2", "stop_reason": "length", "thinking": "Still thinking"},
    {"item": "request 3", "stop_reason": "stop", "thinking": ""},
]
REPLIES = {
    "toml/release/responses_bytes": 256,
    "toml/release/thinking_to": ["evaluator"],
    "evaluator sees/response_details": DETAILS,
    "evaluator sees/responses_omitted": 7,
}
EVERY_KEY = REPLIES | {
    "toml/host_name": "Worthless test host",
    "toml/interface": {"thinking": "on", "thinking_tokens": 1024},
    f"{MODEL}/name": "Worthless test model",
    "toml/arbiter": ARBITER,
    "toml/alerts": {"transcript_bytes": 32768},
    "toml/release/thinking_to": ["evaluator", "arbiter"],
}
FAILED = {"outcome": "model_failed", "owner sees/cause": "missing_import"}
VIEWS, LEDGER = {"views": BOTH}, {"ledger": True}
OF_THE_SCORER = {"scorers": [seeded("scorer")]}
STRANGERS = {"filing/reach": REACH | {"arbiter": public("stranger")}}


def ignored(name, *events, more=None):
    """The hold is a dispute of the released result, and the ruling changes nothing."""
    edits = hold_of(HELD, *events) | (more or {"event 0/reach/lapses_at": 1})
    return Case(name, edits, LEDGER | {"cases": ["disputed"]})


def never_loaded(who, plan_digest):
    said = {"outcome": "model_failed", "loaded": False}
    return private(who).sign(ending_bytes(plan_digest, said)).hex()


def with_the_enclaves_word(receipt):
    signature = never_loaded("enclave", H("plan", receipt["plan"]))
    return receipt | {"loaded": False, "ending_signature": signature}


def given_back(who):
    """The third attempt, which comes after the receipt's."""

    def later(lines):
        third = lines[-1]["entry"]
        entry = {name: third[name] for name in ("salt", "clock", "series")} | {
            "kind": "ended",
            "plan_digest": seeded("plan 3"),
            "outcome": "model_failed",
            "loaded": False,
            "signature": never_loaded(who, seeded("plan 3")),
        }
        return [*lines, {"entry": entry, "topics": [entry["series"]]}]

    return {"later history": later}


NEVER_LOADED = FAILED | {"receipt": with_the_enclaves_word}


def malformed(name, edits):
    return Case(name, edits, {}, "signature", "malformed")


def mismatched(name, edits):
    return Case(name, REPLIES | edits, VIEWS, "view", "view_mismatch")


def newer(name, edits, given):
    return Case(name, edits, given, None, "newer_format")


CASES = [
    Case("completed", {}, VIEWS | LEDGER),
    Case("every-new-key", EVERY_KEY, VIEWS),
    Case("new-key-at-its-default", {"toml/interface": {"thinking": "auto"}}, {}),
    malformed("new-default-written-out", {"plan/interface/thinking": "auto"}),
    malformed("thinking-without-replies", {"plan/release/thinking_to": ["evaluator"]}),
    malformed("thinking-without-a-transcript", {"plan/release/thinking_to": ["arbiter"]}),
    malformed("party-as-a-third-party-host", {"plan/host_name": " worthless test OWNER"}),
    malformed("real-plan-with-no-host", {"plan/attestation/simulated": False}),
    mismatched("reply-under-another-item", {"evaluator view/response_details/1/item": "9"}),
    mismatched("thought-changed", {"evaluator view/response_details/0/thinking": ""}),
    mismatched("omitted-replies-hidden", {"evaluator view/responses_omitted": 0}),
    mismatched("view-of-the-wrong-version", {"evaluator view/version": 1}),
    Case("never-loaded", NEVER_LOADED, LEDGER | {"attempts": 2}),
    Case(
        "never-loaded-unsigned", FAILED | {"receipt/loaded": False}, {}, "outcome", "bad_signature"
    ),
    Case(
        "never-loaded-yet-completed",
        NEVER_LOADED | {"outcome": "completed"},
        {},
        "outcome",
        "impossible_ending",
    ),
    Case("attempt-given-back", given_back("enclave"), LEDGER | {"attempts": 2}),
    Case(
        "attempt-given-back-by-a-stranger",
        given_back("stranger"),
        LEDGER,
        "ledger",
        "bad_signature",
    ),
    Case("failed-with-a-cause", FAILED, VIEWS),
    mismatched("cause-changed", FAILED | {"owner view/cause": "out_of_memory"}),
    mismatched("cause-left-out", {"owner view/cause": GONE}),
    Case(
        "struck-with-its-scorer",
        hold_of(HELD, Said("resolved", "arbiter", **OF_THE_SCORER)),
        LEDGER | {"needs": "cases"},
        "cases",
        "result_struck",
    ),
    ignored(
        "hold-upheld-by-a-stranger", Said("resolved", "stranger", **OF_THE_SCORER), more=STRANGERS
    ),
    ignored(
        "hold-revoked-by-the-keeper-and-a-stranger",
        Said("resolved", "evaluator stranger", verdict="revoked"),
    ),
    ignored("ruling-about-no-scorer", Said("resolved", "arbiter", scorers=[])),
    ignored("version-1-ruling-on-a-later-result", UPHELD),
    newer("newer-receipt", {"receipt/version": 999, "envelope/signatures": []}, {}),
    newer("newer-plan-in-the-receipt", {"plan/version": 999, "plan/later": True}, {}),
    newer("newer-view", {"owner view/version": 999}, {"views": ["owner"]}),
    newer("newer-export", {"export/0/version": 999}, LEDGER),
]

# Parties and slots with ids of their own.

LLAMA = {"kind": "model", "party": "acme", "code": "own", "shown": "sealed"}
EXAM = {"kind": "evaluation", "code": "stock:prompts", "shown": "open"}
PARTY_IDS = {"toml/parties/0/id": "acme", "toml/parties/1/id": "safety-1"}
IDS = PARTY_IDS | {"toml/programs": {"llama": LLAMA, "exam": EXAM}}
GRADE = "release/metrics/2"
NAMED_BY_ID = {
    "toml/host": "safety-1",
    "toml/release/progress_to": ["acme"],
    "toml/release/metrics/0/to": ["acme", "evaluator"],
    "toml/release/metrics/0/ladder": {"step": "0.01"},
    f"toml/{GRADE}/to": ["safety-1"],
}
DEFAULTS_SPELLED_OUT = {
    "toml/parties/0/id": "owner",
    f"{MODEL}/kind": "model",
    f"{MODEL}/party": "owner",
}
OF_THE_OWNER, DISPUTED = {"raiser": "owner"}, LEDGER | {"cases": ["disputed"]}
LAST_TERMS = "later history/6/entry/terms"


def with_ids(name, edits, given, check=None, refusal=None):
    return Case(name, IDS | edits, given, check, refusal)


def renamed(old, new):
    return lambda found: {new if name == old else name: each for name, each in found.items()}


def approved_again(**terms):
    """A second entry for the receipt's attempt."""

    def later(lines):
        first = lines[4]["entry"]
        entry = first | {"salt": seeded("again"), "terms": first["terms"] | terms}
        return [*lines, {"entry": entry, "topics": topics_of(entry)}]

    return {"later history": later}


def quarantined(bundle):
    return case_of(OPENED, Said("quarantined", "evaluator", bundle=bundle))


CASES += [
    with_ids("ids", NAMED_BY_ID | REPLIES, VIEWS | LEDGER),
    with_ids("ids-and-the-evaluator-first", {"toml/parties": lambda both: both[::-1]}, BY_KEY),
    with_ids("ids-and-a-redacted-model", {"toml/programs/llama/shown": "redacted"}, {}),
    with_ids("ids-and-an-alert", OF_THE_OWNER, {}),
    with_ids("ids-and-a-quarantine", quarantined("llama.weights"), DISPUTED),
    with_ids("quarantine-without-the-slot", quarantined("weights"), DISPUTED),
    Case("default-ids-spelled-out", DEFAULTS_SPELLED_OUT, VIEWS | LEDGER),
    Case("approved-again-with-other-uploads", approved_again(commitments={}), LEDGER),
]
CASES += [
    malformed(name, edits)
    for name, edits in {
        "id-in-capitals": {"plan/parties/0/id": "Acme"},
        "id-is-null": {"receipt/plan/parties/0/id": None},
        "id-is-the-arbiters": {"plan/parties/0/id": "arbiter"},
        "id-is-neither": {"plan/parties/0/id": "neither"},
        "id-is-a-tripwires": {"plan/parties/0/id": "tripwire"},
        "id-is-the-other-role": PARTY_IDS | {"plan/parties/0/id": "evaluator"},
        "one-id-for-both-parties": PARTY_IDS | {"plan/parties/1/id": "acme"},
        "id-in-a-version-1-plan": PARTY_IDS | {"plan/version": 1},
        "kind-in-a-version-1-plan": {f"{MODEL}/kind": "model", "plan/version": 1},
        "slot-without-a-kind": IDS | {"plan/programs/llama/kind": GONE},
        "slot-named-as-the-other-kind": IDS | {"plan/programs": renamed("exam", "model")},
        "two-model-slots": IDS | {"plan/programs": lambda found: found | {"other": found["llama"]}},
        "slot-of-the-other-party": IDS | {"plan/programs/llama/party": "safety-1"},
        "slots-party-by-its-role": IDS | {"plan/programs/llama/party": "owner"},
        "host-is-nobody": IDS | {"plan/host": "stranger"},
        "host-by-id-brings-its-own-code": IDS | {"plan/host": "acme"},
        "metric-for-nobody": IDS | {f"plan/{GRADE}/to": ["stranger"]},
        "progress-for-nobody": IDS | {"plan/release/progress_to": ["stranger"]},
        "ladder-for-one-party-twice": IDS
        | NAMED_BY_ID
        | {"plan/release/metrics/0/to": ["acme", "owner"]},
        "only-exchange-is-a-strangers": NO_UPLOAD
        | {"receipt/exchanges": renamed("owner", "stranger")},
        "exchange-under-a-role": IDS | {"receipt/exchanges": renamed("acme", "owner")},
        "approval-under-a-role": IDS | {"receipt/approvals": renamed("acme", "owner")},
        "view-under-a-role": IDS | {"receipt/views": renamed("acme", "owner")},
        "terms-without-roles": IDS | {"attempt/terms/roles": GONE},
        "empty-roles-written-out": {"attempt/terms/roles": {}},
    }.items()
]
CASES += [
    with_ids(
        "transcript-with-a-role",
        {"owner transcript/role": "owner"},
        {},
        "owner's attestation",
        "wrong_instance",
    ),
    with_ids(
        "bundle-without-its-slot",
        {"manifest/commitments": renamed("llama.weights", "weights")},
        {},
        "manifest",
        "wrong_manifest",
    ),
    with_ids(
        "approval-with-a-role",
        {"owner approval/role": "owner"},
        {},
        "owner's approval",
        "unknown_role",
    ),
    with_ids(
        "attempt-kept-by-a-role",
        {"attempt/keeper": "evaluator"},
        {},
        "evaluator's approval",
        "not_counted",
    ),
    with_ids(
        "terms-with-the-roles-swapped",
        {"attempt/terms/roles": {"acme": "evaluator", "safety-1": "owner"}},
        {},
        "evaluator's approval",
        "not_counted",
    ),
    with_ids(
        "alert-from-a-role", OF_THE_OWNER | {"alert/source": "owner"}, {}, "alert", "unknown_role"
    ),
    Case(
        "signed-alert-as-a-tripwire",
        {"outcome": "model_failed", "raiser": "tripwire", "alert/reason": "malformed_frame"},
        {},
        "alert",
        "impossible_ending",
    ),
    with_ids("view-for-a-role", {"owner view/recipient": "owner"}, VIEWS, "view", "malformed"),
    with_ids(
        "later-terms-without-roles", {f"{LAST_TERMS}/roles": GONE}, LEDGER, "ledger", "malformed"
    ),
    with_ids(
        "later-attempt-kept-by-a-role",
        {"later history/6/entry/keeper": "evaluator"},
        LEDGER,
        "ledger",
        "ledger_miscounted",
    ),
    Case(
        "approved-again-with-another-arbiter",
        approved_again(arbiter=public("stranger")),
        LEDGER,
        "ledger",
        "ledger_miscounted",
    ),
    with_ids(
        "case-opened-by-a-role",
        case_of(OPENED) | {"opening/source": "evaluator"},
        LEDGER | {"needs": "cases"},
        "ledger",
        "not_entitled",
    ),
    with_ids(
        "quarantine-in-another-slot",
        quarantined("exam.weights"),
        LEDGER | {"needs": "cases"},
        "ledger",
        "unknown_artefact",
    ),
]
