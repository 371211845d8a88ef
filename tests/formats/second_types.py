"""The types and the plan's rules in docs/reference/receipt.md. Nothing here may import blindeval.

A type is a function. It returns a value as a receipt must spell it, or raises ValueError.
"""

import base64
import re
from decimal import Decimal
from fractions import Fraction

PRIME = 2**255 - 19
_Y8 = 2707385501144840649318225287225658788936804267575313519463743609750303402022
SMALL_ORDER = (0, 1, PRIME - 1, _Y8, PRIME - _Y8)


def need(holds):
    if not holds:
        raise ValueError


def checked(test):
    return lambda value: need(test(value)) or value


def integer(low, high):
    return checked(lambda value: type(value) is int and low <= value <= high)


def text(low=0, high=2**53):
    return checked(lambda value: type(value) is str and low <= len(value) <= high)


def matching(pattern):
    return checked(lambda value: type(value) is str and re.fullmatch(pattern, value, re.ASCII))


def one_of(*choices):
    return checked(lambda value: any(type(value) is type(c) and value == c for c in choices))


def list_of(kind, low=0, high=2**53):
    whole = checked(lambda value: type(value) is list and low <= len(value) <= high)
    return lambda value: [kind(each) for each in whole(value)]


def map_of(key, kind, low=0, high=2**53):
    whole = checked(lambda value: type(value) is dict and low <= len(value) <= high)
    return lambda value: {key(name): kind(each) for name, each in whole(value).items()}


def either(*kinds):
    def first_that_fits(value):
        for kind in kinds:
            try:
                return kind(value)
            except ValueError:
                continue
        raise ValueError

    return first_that_fits


def added(kind, default):
    """A key of version 2, which is left out at its default."""
    return kind, default, "added"


def record(**fields):
    """A field is a type, a type and its default, or `added`."""

    def spelled(value):
        need(type(value) is dict and value.keys() <= fields.keys())
        found = {}
        for name, field in fields.items():
            kind, *default = field if isinstance(field, tuple) else (field,)
            need(name in value or default)
            found[name] = kind(value[name] if name in value else default[0])
            if default[1:] and found[name] == default[0]:
                del found[name]
        return found

    return spelled


def each(names, kind):
    return dict.fromkeys(names.split(), kind)


def nullable(kind):
    return either(one_of(None), kind)


def any_or(kind):
    return either(one_of("any"), kind)


def some(kind):
    return any_or(list_of(kind, 1, 256))


def sorted_set(kind):
    return lambda value: sorted(set(list_of(kind)(value)))


def policy_hex(size):
    return lambda value: matching(f"[0-9a-fA-F]{{{2 * size}}}")(value).lower()


def blob(most):
    def spelled(value):
        data = base64.b64decode(text()(value), validate=True)
        need(len(data) <= most)
        return base64.b64encode(data).decode()

    return spelled


def key(value):
    name, encoded, *_ = text()(value).split()
    raw = base64.b64decode(encoded, validate=True)
    need(name == "ssh-ed25519" and raw[:-32] == b"\0\0\0\x0bssh-ed25519\0\0\0\x20")
    y = int.from_bytes(raw[-32:], "little") % 2**255
    need(y < PRIME and y not in SMALL_ORDER)
    return f"{name} {base64.b64encode(raw).decode()}"


def decimal(value):
    typed = matching(r"-?[0-9]{1,9}(\.[0-9]{1,6})?")(str(value))
    return format(Decimal(typed).normalize() + 0, "f")


ROLES = ("owner", "evaluator")
ROLE_FOR = {"model": "owner", "evaluation": "evaluator"}
ASSET_OF = {"model": "weights", "evaluation": "prompts"}
CHOSEN = "weak_grader grader_gamed contamination wrong_artefact hostile_program other".split()
CAUSES = """
    out_of_memory out_of_gpu_memory missing_import bad_reply while_loading while_answering
    while_evaluating memory_mib scratch_mib threads response_mib request_mib calls max_batch
""".split()
STOCK = {
    "model": ("transformers", "server", "mock"),
    "evaluation": ("prompts", "ailuminate", "inspect", "lm-eval", "worlds", "mock"),
}
PINNED = ("stock:transformers", "stock:prompts", "stock:ailuminate", "stock:mock")

boolean, version, either_version = one_of(True, False), one_of(1), one_of(1, 2)
hex_bytes, hex32 = matching("([0-9a-f]{2}){1,4096}"), matching("[0-9a-f]{64}")
count, total = integer(1, 2**32 - 1), integer(0, 2**53 - 1)
clock, seconds, period = integer(0, 253402300799), integer(1, 7776000), integer(1, 31536000)
benchmark = matching("[a-z0-9][a-z0-9_.-]{0,63}")
word = matching("[0-9A-Za-z][0-9A-Za-z.:-]{0,63}")
role, profile = one_of(*ROLES), one_of("strict", "namespaced")
_ID = "[a-z][a-z0-9-]{0,31}"
an_id = matching(_ID)
bundle = matching(rf"({_ID}\.)?(weights|model_program|prompts|evaluation_program)")
reason = one_of(*CHOSEN, "broken_budget", "malformed_frame")
outcome = matching(
    "completed|(model|evaluation)_(failed|over_budget)|timed_out|aborted|interrupted|held"
)
status = matching(
    "UpToDate|SWHardeningNeeded|Configuration(AndSWHardening)?Needed"
    "|(OutOfDate|TDRelaunchAdvised)(ConfigurationNeeded)?"
)

_versions = each("driver_versions vbios_versions", some(word))
_platform = {"simulated": boolean, "tcb_statuses": (list_of(status, 1, 256), ["UpToDate"])}
tdx_policy = record(
    kind=one_of("tdx"),
    **_platform,
    **each("mrtd rtmr0 rtmr1 rtmr2 rtmr3", policy_hex(48)),
    **each("mrconfigid mrowner mrownerconfig", (any_or(policy_hex(48)), "00" * 48)),
    xfam=any_or(policy_hex(8)),
    td_features=(list_of(one_of("pks", "key-locker", "perfmon")), []),
    min_tcb_evaluation=integer(1, 65535),
    advisories=(any_or(list_of(word)), []),
    machines=some(policy_hex(16)),
    gpu=either(
        one_of("none"), record(**_versions, count=one_of(1, 8), serials=some(policy_hex(9)))
    ),
)
space_policy = record(
    kind=one_of("confidential-space"),
    **_platform,
    issuer=one_of("google-pki", "google-oidc", "intel"),
    image_digest=matching("sha256:[0-9a-f]{64}"),
    min_os_version=(integer(100000, 999999), 261001),
    **each("projects zones", some(word)),
    gpu=either(one_of("none"), record(**_versions)),
)
_function = matching(r"(?=.{1,200}$)[A-Za-z]\w*(\.[A-Za-z]\w*)+")
_operator = one_of("arithmetic", "comparison", "indexing")
_setting = either(text(), boolean, list_of(text()), integer(1 - 2**53, 2**53 - 1))
program = record(
    kind=added(one_of(*ROLE_FOR, None), None),
    party=added(nullable(an_id), None),
    code=text(),
    name=added(text(0, 100), ""),
    shown=one_of("open", "redacted", "sealed"),
    allow=(
        record(functions=(sorted_set(_function), []), operators=(sorted_set(_operator), [])),
        {},
    ),
    sandbox=(profile, "strict"),
    gpu=(boolean, False),
    memory_mib=(count, 16384),
    scratch_mib=(count, 4096),
    threads=(integer(1, 32768), 1024),
    settings=(map_of(matching("[a-z][a-z0-9_]{0,63}"), _setting, 0, 64), {}),
)
_ladder = record(
    step=decimal, best=(nullable(decimal), None), better=(one_of("higher", "lower"), "higher")
)
metric = record(
    name=matching("[A-Za-z][A-Za-z0-9_./-]{0,95}"),
    range=(nullable(record(**each("min max step", decimal))), None),
    labels=(list_of(text(1, 64), 0, 256), []),
    to=(list_of(an_id, 1, 16), ["evaluator"]),
    ladder=(nullable(_ladder), None),
)
_interface = record(
    calls=(list_of(one_of("generate", "loglikelihood"), 1, 2), ["generate"]),
    context_tokens=(count, 2048),
    max_new_tokens=(count, 256),
    max_batch=(integer(1, 16384), 256),
    thinking=added(one_of("auto", "on", "off"), "auto"),
    thinking_tokens=added(integer(0, 2**32 - 1), 0),
)
_budgets = record(
    calls=(count, 1000000),
    **each("request_mib response_mib program_mib", (count, 1024)),
    weights_mib=(count, 262144),
    prompts_mib=(count, 32768),
    **each("setup_seconds run_seconds", (seconds, 14400)),
    collect_seconds=(seconds, 1800),
    reloads=added(integer(0, 8), 0),
)
_arbiter = record(
    name=text(1, 100),
    public_key=key,
    seal_key=matching("[0-9a-f]{2432}"),
    seal_key_signature=hex_bytes,
)
_alerts = record(
    dispute_seconds=(period, 1209600),
    transcript_bytes=(either(one_of(0), integer(32768, 2**26)), 0),
)
_party = record(id=added(nullable(an_id), None), name=text(1, 100), role=role, public_key=key)
_plan = record(
    version=either_version,
    run_id=matching("[0-9a-f]{32}"),
    benchmark=(benchmark, "default"),
    parties=list_of(_party),
    host=an_id,
    host_name=added(text(0, 100), ""),
    accept_host_channels=(boolean, False),
    attestation=either(tdx_policy, space_policy),
    interface=(_interface, {}),
    programs=map_of(an_id, program),
    budgets=(_budgets, {}),
    release=record(
        metrics=list_of(metric, 1, 512),
        first_tick_ms=(integer(10, 86400000), 500),
        tick_growth_percent=(integer(1, 1000), 2),
        progress_steps=(integer(0, 100), 0),
        progress_to=(list_of(an_id, 0, 16), ["evaluator"]),
        responses_bytes=(integer(0, 2**26), 0),
        thinking_to=added(list_of(one_of("evaluator", "arbiter"), 0, 2), []),
    ),
    arbiter=(nullable(_arbiter), None),
    alerts=(_alerts, {}),
)


def all_differ(values):
    return len(set(values)) == len(values)


def ids_of(plan):
    """Each party's id, by its role."""
    return {party["role"]: party.get("id", party["role"]) for party in plan["parties"]}


def roles_named(plan, names):
    return {role for role, its_id in ids_of(plan).items() if role in names or its_id in names}


def slots_of(plan):
    """Each slot's id, kind and program."""
    return [(slot, one.get("kind", slot), one) for slot, one in plan["programs"].items()]


def _require_sound_ids(found):
    ids, slots, release = ids_of(found), slots_of(found), found["release"]
    need(all_differ(ids.values()))
    for its_role, its_id in ids.items():
        need(its_id == its_role or its_id not in (*ROLES, "arbiter", "neither", "tripwire"))
    need(sorted(kind for _, kind, _ in slots) == sorted(ROLE_FOR))
    for slot, kind, one in slots:
        need(slot == kind or slot not in ROLE_FOR)
        need(one.get("party") in (None, ids[ROLE_FOR[kind]]))
    listed = [name for one in release["metrics"] for name in one["to"]] + release["progress_to"]
    need(all(roles_named(found, [name]) for name in listed))
    need(found["host"] == "neither" or roles_named(found, [found["host"]]))
    if found["version"] == 1:
        need(not any("id" in party for party in found["parties"]))
        need(not any(one.keys() & {"kind", "party"} for _, _, one in slots))


def plan(value):
    found = _plan(value)
    parties, arbiter, policy = found["parties"], found["arbiter"], found["attestation"]
    need(sorted(party["role"] for party in parties) == sorted(ROLES))
    _require_sound_ids(found)
    need(all_differ([holder["public_key"] for holder in [*parties, arbiter] if holder]))
    need(arbiter or not found["alerts"]["transcript_bytes"])
    host_name = found.get("host_name", "").strip().casefold()
    need(not host_name or found["host"] == "neither")
    need(not host_name or all(host_name != each["name"].strip().casefold() for each in parties))
    if found["version"] > 1 and not policy["simulated"]:
        need(policy["machines" if policy["kind"] == "tdx" else "projects"] != "any")
        need(host_name or found["host"] != "neither")
    need(found["version"] > 1 or "reloads" not in found["budgets"])
    thinking_to = found["release"].get("thinking_to", [])
    need(found["release"]["responses_bytes"] or "evaluator" not in thinking_to)
    need(found["alerts"]["transcript_bytes"] or "arbiter" not in thinking_to)
    need(found["interface"]["max_new_tokens"] < found["interface"]["context_tokens"])
    for _, kind, one in slots_of(found):
        hosts = ROLE_FOR[kind] in roles_named(found, [found["host"]])
        need(one["code"] in ("own", *(f"stock:{name}" for name in STOCK[kind])))
        need(one["code"] != "stock:server" or one["sandbox"] == "namespaced")
        need(one["code"] == "own" if one["shown"] == "redacted" else not any(one["allow"].values()))
        need(found["accept_host_channels"] or not hosts or one["code"] in PINNED)
    gpus = sum(one["gpu"] for one in found["programs"].values())
    need(gpus <= (policy["simulated"] or policy["gpu"] != "none"))
    need(all_differ([one["name"] for one in found["release"]["metrics"]]))
    for one in found["release"]["metrics"]:
        _require_a_grid(one)
        need(not one["ladder"] or roles_named(found, one["to"]) == set(ROLES))
    return found


def bounds(grid):
    return (Fraction(grid[name]) for name in ("min", "max", "step"))


def _require_a_grid(one):
    grid, ladder = one["range"], one["ladder"]
    need(bool(grid) != bool(one["labels"]) and all_differ(one["labels"]) and all_differ(one["to"]))
    need(grid or not ladder)
    if grid:
        low, high, step = bounds(grid)
        need(step > 0 and (high - low) % step == 0 and 1 <= (high - low) / step <= 1_000_000)
    if ladder:
        rung, best = Fraction(ladder["step"]), Fraction(ladder["best"] or low)
        need(rung > 0 and rung % step == 0 and (high - low) % rung == 0)
        need(low <= best <= high and (best - low) % rung == 0)


_chain = text(0, 16384)
_device = record(report=blob(16384), chain=_chain)
_gpu_evidence = record(
    mode=record(
        protection=one_of("off", "single-gpu", "protected-pcie"),
        **each("devtools production", boolean),
    ),
    gpus=list_of(_device, 0, 8),
    switches=list_of(_device, 0, 4),
    rims=list_of(blob(131072), 0, 8),
    ocsp=list_of(blob(8192), 0, 48),
)
_collateral = record(
    **each("pck_crl_issuer_chain tcb_info_issuer_chain qe_identity_issuer_chain", _chain),
    **each("tcb_info qe_identity", text(0, 262144)),
    **each(
        "root_ca_crl pck_crl tcb_info_signature qe_identity_signature",
        matching("([0-9a-fA-F]{2}){1,131072}"),
    ),
)
_token_key = record(
    kid=text(0, 256), **each("alg e", text(0, 16)), n=text(0, 2048), x5c=list_of(_chain, 0, 4)
)
evidence = either(
    record(
        kind=one_of("tdx"),
        quote=blob(32768),
        collateral=_collateral,
        event_log=blob(262144),
        launch=hex32,
        gpu=either(one_of("none"), _gpu_evidence),
    ),
    record(kind=one_of("confidential-space"), token=text(0, 65536), keys=list_of(_token_key, 0, 1)),
)
confinement = record(
    profile=profile,
    landlock_abi=integer(0, 2**32 - 1),
    **each("seccomp bubblewrap own_uid", boolean),
    escapes=list_of(text()),
)
transcript = record(
    version=version,
    role=an_id,
    **each("plan_digest nonce instance_key tls_certificate_sha256", hex32),
    clock=clock,
    **each("result_key exchange_key", hex_bytes),
    confinement=list_of(confinement, 1, 2),
)
manifest = record(
    version=version,
    **each("plan_digest instance_key", hex32),
    commitments=map_of(bundle, hex32, 2),
    redactions=map_of(
        bundle, record(checker=matching("syft-restrict [0-9a-z.]{1,20}"), shown=hex32)
    ),
)
checkpoint = record(
    **each("ledger root", hex32), keeper=key, size=total, clock=clock, signature=hex_bytes
)
_terms = record(
    plan_digest=hex32,
    benchmark=benchmark,
    keys=map_of(an_id, key, 2, 2),
    roles=added(map_of(an_id, role), {}),
    arbiter=nullable(key),
    dispute_seconds=period,
    commitments=map_of(bundle, hex32),
    simulated=boolean,
)


def terms(value):
    found = _terms(value)
    need({found.get("roles", {}).get(party, party) for party in found["keys"]} == set(ROLES))
    return found


attempt = record(
    kind=one_of("attempt"),
    **each("salt series scorer instance_key", hex32),
    clock=clock,
    keeper=an_id,
    number=integer(1, 2**53 - 1),
    terms=terms,
    **each("centibits calls", total),
)
approval = record(
    role=an_id,
    **each("manifest_digest exchange_digest", hex32),
    clock=clock,
    counted=nullable(
        record(attempt=attempt, position=total, path=list_of(hex32, 0, 53), checkpoint=checkpoint)
    ),
    signature=hex_bytes,
)
alert = either(
    record(
        source=an_id,
        reason=reason,
        **each("plan_digest instance", hex32),
        clock=clock,
        signature=hex_bytes,
    ),
    record(
        source=one_of("evaluation_program", "tripwire"),
        reason=reason,
        contained_ms=one_of(100, 1000, None),
    ),
)
response_detail = record(item=text(1), stop_reason=text(), thinking=text())
receipt = record(
    version=either_version,
    simulated=boolean,
    plan=plan,
    instance_key=hex32,
    manifest=nullable(manifest),
    exchanges=map_of(an_id, record(transcript=transcript, evidence=evidence), 1, 2),
    approvals=map_of(an_id, approval),
    confinement=list_of(confinement),
    outcome=outcome,
    alert=nullable(alert),
    tick=nullable(integer(0, 2**32 - 1)),
    views=map_of(an_id, hex32, 2, 2),
    transcript=nullable(hex32),
    teardown=record(**each("programs_killed secrets_wiped", one_of(True))),
    loaded=added(boolean, True),
    ending_signature=added(nullable(hex_bytes), None),
)
