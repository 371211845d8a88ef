"""One test for each mistake that TDX verifiers have shipped, on simulated quotes."""

import json
from datetime import timedelta

import pytest

from attestation.certificates import fingerprint, verify_chain
from attestation.simulator.pki import certify, ec_key
from attestation.tdx.eventlog import check_event_log, replay
from attestation.tdx.quote import SEPT_VE_DISABLE
from attestation.tdx.simulator import intel, wire_guest
from attestation.tdx.simulator.guest import Guest, boot_log
from attestation.tdx.simulator.intel import OLD_SGX_SVNS, SGX_SVNS, TDX_SVNS, PcsStandIn, tcb_level
from tests.attestation.support import (
    BINDING,
    LAUNCH,
    SOURCE,
    changed,
    checklist,
    judge,
    now,
    policy,
    refused,
    simulated,
)

STRICT = policy("tdx")


def quoted(service=None, wanted=STRICT, **machine):
    guest = Guest(boot_log(SOURCE), **machine)
    return wire_guest(guest, service or PcsStandIn(), LAUNCH).collect(wanted, BINDING)


def svns(*leading):
    return bytes(leading).ljust(16, b"\0")


def with_levels(*levels):
    return PcsStandIn(tcb_info_changes={"tcbLevels": list(levels)})


def module(name, *levels, attributes="00" * 8):
    """An entry of `tdxModuleIdentities`, with levels given as (SVN, status, advisories...)."""
    listed = [
        {"tcb": {"isvsvn": svn}, "tcbDate": "2025-05-14T00:00:00Z"}
        | {"tcbStatus": status, "advisoryIDs": advisories}
        for svn, status, *advisories in levels
    ]
    identity = {"mrsigner": "00" * 48, "attributes": attributes, "attributesMask": "FF" * 8}
    return {"id": name, **identity, "tcbLevels": listed}


def with_modules(*modules, **changes):
    return PcsStandIn(tcb_info_changes={"tdxModuleIdentities": modules, **changes})


@pytest.mark.parametrize(("version", "body_type"), [(4, 2), (5, 2), (5, 3), (5, 4)])
def test_patched_production_machine_passes(version, body_type):
    checks = judge(quoted(version=version, body_type=body_type), STRICT).checks
    assert f"TDX quote, version {version}" in [check.detail for check in checks]


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ({"qe_signer": bytes(32)}, "bad_quoting_enclave"),
        ({"qe_svn": 3}, "tcb_not_accepted"),
        ({"qe_svn": 1}, "bad_quoting_enclave"),
        ({"module_signer": b"\1" * 48}, "bad_tdx_module"),
        ({"tdx_svns": svns(11, 2, 4)}, "bad_tdx_module"),
        ({"tdx_svns": svns(10, 1, 4)}, "tcb_not_accepted"),
        ({"tdx_svns": svns(11, 1, 3)}, "no_matching_tcb_level"),
        # Greater as a string, but lower in its last component.
        ({"sgx_svns": svns(9, 9, 2, 2, 4, 1, 0, 4)}, "no_matching_tcb_level"),
        ({"td_attributes": SEPT_VE_DISABLE | 1}, "debug_mode"),
        ({"td_attributes": SEPT_VE_DISABLE | 1 << 4}, "td_attributes_not_accepted"),
        ({"td_attributes": SEPT_VE_DISABLE | 1 << 29}, "td_attributes_not_accepted"),
        ({"td_attributes": SEPT_VE_DISABLE | 1 << 45}, "td_attributes_not_accepted"),
        ({"td_attributes": 0}, "sept_ve_disable_clear"),
        ({"version": 5, "service_td": b"\1" * 48}, "td_attributes_not_accepted"),
        ({"version": 5, "running_tdx_svns": svns(10, 1, 4)}, "bad_tdx_module"),
    ],
    ids=str,
)
def test_unsound_machine(machine, reason):
    with refused(reason):
        judge(quoted(**machine), STRICT)


def test_module_updated_since_launch_needs_the_relaunch_status_accepted():
    evidence = quoted(version=5, tdx_svns=svns(10, 1, 4), running_tdx_svns=TDX_SVNS)
    with refused("tcb_not_accepted", "found TDRelaunchAdvised"):
        judge(evidence, STRICT)
    assert judge(evidence, policy("tdx", tcb_statuses=["TDRelaunchAdvised"], advisories="any"))


def test_module_swapped_for_an_outdated_one_of_a_later_major_version():
    later = module("TDX_03", (2, "UpToDate"), (1, "OutOfDate", "SA-3"))
    service = with_modules(module("TDX_01", (11, "UpToDate")), later)
    assert judge(quoted(service, version=5, running_tdx_svns=svns(2, 3, 4)), STRICT)
    evidence = quoted(service, version=5, running_tdx_svns=svns(1, 3, 4))
    with refused("tcb_not_accepted", "found OutOfDate"):
        judge(evidence, STRICT)
    with refused("advisory_not_accepted", "SA-3"):
        judge(evidence, policy("tdx", tcb_statuses=["OutOfDate"]))
    assert judge(evidence, policy("tdx", tcb_statuses=["OutOfDate"], advisories=["SA-3"]))


def test_later_major_version_does_not_excuse_a_lower_platform_level():
    levels = [tcb_level(SGX_SVNS, "UpToDate"), tcb_level(SGX_SVNS, "OutOfDate", svns(0, 0, 3))]
    modules = module("TDX_01", (11, "UpToDate")), module("TDX_03", (1, "UpToDate"))
    service = with_modules(*modules, tcbLevels=levels)
    assert judge(quoted(service, version=5, running_tdx_svns=svns(1, 3, 4)), STRICT)
    with refused("bad_tdx_module", "no older than"):
        judge(quoted(service, version=5, running_tdx_svns=svns(1, 3, 3)), STRICT)


@pytest.mark.parametrize(
    ("platform", "combined"),
    [("SWHardeningNeeded", "OutOfDate"), ("ConfigurationNeeded", "OutOfDateConfigurationNeeded")],
)
@pytest.mark.parametrize(
    "machine",
    [
        {"qe_svn": 3},
        {"tdx_svns": svns(10, 1, 4)},
        {"version": 5, "running_tdx_svns": svns(1, 3, 4)},
    ],
    ids=["quoting enclave", "module", "running module"],
)
def test_outdated_part_lowers_the_platforms_status(platform, combined, machine):
    first = module("TDX_01", (11, "UpToDate"), (10, "OutOfDate"))
    levels = [tcb_level(SGX_SVNS, platform)]
    service = with_modules(first, module("TDX_03", (1, "OutOfDate")), tcbLevels=levels)
    lenient = policy("tdx", tcb_statuses=[platform], advisories="any")
    assert judge(quoted(service), lenient)
    with refused("tcb_not_accepted") as caught:
        judge(quoted(service, **machine), lenient)
    assert caught.value.message.endswith(f"found {combined}")


def test_module_identity_is_enforced():
    assert judge(quoted(with_modules(module("TDX_01", (11, "UpToDate")))), STRICT)
    with refused("tcb_revoked"):
        judge(quoted(with_modules(module("TDX_01", (11, "Revoked")))), STRICT)
    other = module("TDX_01", (11, "UpToDate"), attributes="01" + "00" * 7)
    with refused("bad_tdx_module"):
        judge(quoted(with_modules(other)), STRICT)


def test_module_of_major_version_zero_is_compared_too():
    service = with_levels(tcb_level(SGX_SVNS, "UpToDate", svns(3, 0, 4)))
    assert judge(quoted(service, tdx_svns=svns(3, 0, 4)), STRICT)
    with refused("no_matching_tcb_level"):
        judge(quoted(service, tdx_svns=svns(2, 0, 4)), STRICT)
    with refused("bad_tdx_module"):
        judge(quoted(service, tdx_svns=svns(3, 0, 4), module_signer=b"\1" * 48), STRICT)


@pytest.mark.parametrize(
    "change",
    [{"isvprodid": 1}, {"miscselect": "01000000"}, {"attributes": "13".ljust(32, "0")}],
    ids=str,
)
def test_quoting_enclave_must_fit_its_whole_identity(change):
    with refused("bad_quoting_enclave"):
        judge(quoted(PcsStandIn(qe_identity_changes=change)), STRICT)


@pytest.mark.parametrize(
    ("offset", "reason"),
    [
        pytest.param(0, "malformed_evidence", id="version"),
        pytest.param(2, "malformed_evidence", id="key type"),
        pytest.param(4, "malformed_evidence", id="TEE type"),
        pytest.param(48, "malformed_evidence", id="body type"),
        pytest.param(702, "malformed_evidence", id="length"),
        pytest.param(54 + 136, "bad_signature", id="MRTD"),
        pytest.param(706 + 64, "bad_signature", id="attestation key"),
        pytest.param(706 + 134 + 64, "bad_signature", id="QE report"),
        pytest.param(706 + 584, "bad_signature", id="authentication data"),
    ],
)
def test_altered_part_of_a_quote(offset, reason):
    evidence = quoted(version=5)
    assert judge(evidence, STRICT)
    quote = bytearray(evidence.quote)
    quote[offset] ^= 2 if offset == 0 else 1
    with refused(reason):
        judge(changed(evidence, quote=bytes(quote)), STRICT)


def test_refused_attributes_are_shown_beside_the_expected_ones():
    with refused("debug_mode", "expected attributes 0x10000000, found 0x10000001"):
        judge(simulated("tdx", "debug"), STRICT)


def test_optional_td_feature_needs_the_plans_consent():
    evidence = quoted(td_attributes=SEPT_VE_DISABLE | 1 << 63)
    with refused("td_attributes_not_accepted"):
        judge(evidence, policy("tdx", td_features=["pks"]))
    (weakness,) = judge(evidence, policy("tdx", td_features=["perfmon"])).platform.weaknesses
    assert "perfmon turned on" in weakness


def test_old_machine_needs_its_status_and_its_advisory_accepted():
    evidence = quoted(sgx_svns=OLD_SGX_SVNS)
    with refused("advisory_not_accepted", intel.ADVISORY):
        judge(evidence, policy("tdx", tcb_statuses=["OutOfDate"]))
    lenient = policy("tdx", tcb_statuses=["UpToDate", "OutOfDate"], advisories=[intel.ADVISORY])
    status, advisories = judge(evidence, lenient).platform.weaknesses
    assert "as OutOfDate" in status and intel.ADVISORY in advisories
    assert judge(quoted(), lenient).platform.weaknesses == ()


def test_evidence_judged_by_an_old_evaluation_says_so(monkeypatch):
    monkeypatch.setattr("attestation.tdx.verifier.CURRENT_TCB_EVALUATION", 21)
    (weakness,) = judge(quoted(), STRICT).platform.weaknesses
    assert "evaluation 20, which 21 has replaced" in weakness


@pytest.mark.parametrize(
    ("level", "reason"),
    [
        (tcb_level(SGX_SVNS, "Revoked"), "tcb_revoked"),
        (tcb_level(SGX_SVNS, "ProbablyFine"), "bad_collateral"),
        (tcb_level(SGX_SVNS[:1], "UpToDate"), "quote_refused"),
        (tcb_level(SGX_SVNS, "UpToDate", TDX_SVNS[:2]), "quote_refused"),
    ],
    ids=["revoked", "unknown status", "short SGX list", "short TDX list"],
)
def test_unusable_tcb_level(level, reason):
    assert judge(quoted(with_levels(tcb_level(SGX_SVNS, "UpToDate"))), STRICT)
    with refused(reason):
        judge(quoted(with_levels(level)), STRICT)


def test_a_machines_own_key_cannot_sign_its_collateral():
    own_key = intel.pck("first", OLD_SGX_SVNS)
    flattering = {"tcbLevels": [tcb_level(OLD_SGX_SVNS, "UpToDate")]}
    assert judge(quoted(PcsStandIn(tcb_info_changes=flattering), sgx_svns=OLD_SGX_SVNS), STRICT)
    service = PcsStandIn(signer=own_key, tcb_info_changes=flattering)
    with refused("bad_certificate_chain", "collateral: expected 2 certificates"):
        judge(quoted(service, sgx_svns=OLD_SGX_SVNS), STRICT)
    with refused("bad_collateral", "expected signer Intel SGX TCB Signing"):
        judge(quoted(PcsStandIn(signer=intel.PLATFORM_CA)), STRICT)


@pytest.mark.parametrize(
    "changes",
    [
        {"tcb_info_changes": {"pceId": "0001"}},
        {"tcb_info_changes": {"fmspc": "00806F050000"}},
        {"tcb_info_changes": {"id": "SGX"}},
        {"tcb_info_changes": {"version": 2}},
        {"qe_identity_changes": {"id": "QE"}},
    ],
    ids=str,
)
def test_collateral_about_something_else(changes):
    with refused("bad_collateral", "expected"):
        judge(quoted(PcsStandIn(**changes)), STRICT)


@pytest.mark.parametrize("name", ["tcb_info", "qe_identity"])
def test_edited_collateral(name):
    evidence = simulated("tdx")
    text = getattr(evidence.collateral, name).replace("OutOfDate", "UpToDate")
    with refused("bad_collateral", "bad signature"):
        judge(changed(evidence, collateral=changed(evidence.collateral, **{name: text})), STRICT)


@pytest.mark.parametrize("authority", [intel.PLATFORM_CA, intel.TCB_SIGNER])
def test_revoked_authority(authority):
    with refused("certificate_revoked"):
        judge(quoted(PcsStandIn(revoked=[authority.certificate])), STRICT)


def test_another_authoritys_list_does_not_hide_a_revocation():
    evidence = simulated("tdx", "revoked")
    collateral = changed(evidence.collateral, pck_crl=evidence.collateral.root_ca_crl)
    with refused("bad_collateral", "from another authority"):
        judge(changed(evidence, collateral=collateral), STRICT)


def test_expired_collateral():
    with refused("collateral_expired"):
        judge(simulated("tdx"), STRICT, at=now() + timedelta(days=31))


@pytest.mark.parametrize("statement", ["tcb_info_changes", "qe_identity_changes"])
def test_each_statement_has_its_own_dates_and_edition(statement):
    with refused("collateral_expired"):
        judge(quoted(PcsStandIn(**{statement: {"nextUpdate": "2021-01-01T00:00:00Z"}})), STRICT)
    with refused("collateral_too_old"):
        judge(quoted(PcsStandIn(**{statement: {"tcbEvaluationDataNumber": 1}})), STRICT)


def test_expired_revocation_list_beside_current_statements():
    lasting = {"nextUpdate": "2049-01-01T00:00:00Z"}
    evidence = quoted(PcsStandIn(tcb_info_changes=lasting, qe_identity_changes=lasting))
    assert judge(evidence, STRICT, at=now() + timedelta(days=29))
    with refused("collateral_expired", "revocation list"):
        judge(evidence, STRICT, at=now() + timedelta(days=31))


def test_evaluation_floor_refuses_the_standard_edition_and_fetches_the_early_one():
    demanding = policy("tdx", min_tcb_evaluation=21)
    with refused("collateral_too_old", "expected edition 21 or later, found edition 20"):
        judge(simulated("tdx"), demanding)
    early = quoted(wanted=demanding)
    assert json.loads(early.collateral.tcb_info)["tcbEvaluationDataNumber"] == 21
    assert judge(early, demanding)


def test_another_quoting_enclave_vendor():
    evidence = simulated("tdx")
    quote = evidence.quote[:12] + bytes(16) + evidence.quote[28:]
    with refused("malformed_evidence", "vendor"):
        judge(changed(evidence, quote=quote), STRICT)


def test_pinned_machine():
    ppid = next(c.detail for c in judge(simulated("tdx"), STRICT).checks if c.name == "machine")
    pinned = policy("tdx", machines=[ppid.split()[0]])
    assert judge(quoted(), pinned)
    with refused("machine_not_allowed"):
        judge(quoted(machine="second"), pinned)


@pytest.mark.parametrize("key", ["mrtd", "rtmr0", "rtmr1", "rtmr2", "rtmr3"])
def test_every_measurement_register_is_compared(key):
    with refused("measurement_mismatch", f"{key.upper()}: expected {'ab' * 48}, found"):
        judge(simulated("tdx"), policy("tdx", **{key: "ab" * 48}))


@pytest.mark.parametrize("key", ["mrconfigid", "mrowner", "mrownerconfig", "xfam"])
def test_every_configuration_register_is_compared(key):
    with refused("configuration_mismatch", key.upper()):
        judge(simulated("tdx"), policy("tdx", **{key: "ab" * (8 if key == "xfam" else 48)}))
    assert judge(simulated("tdx"), policy("tdx", **{key: "any"}))


def test_host_cannot_rewrite_the_launched_plan():
    with refused("binding_mismatch"):
        judge(changed(simulated("tdx", "wrong-plan"), launch=LAUNCH), STRICT)


def test_event_log_of_another_boot():
    with refused("event_log_mismatch", "RTMR2"):
        judge(changed(simulated("tdx"), event_log=boot_log(b"other")), STRICT)


def test_event_log_says_when_it_does_not_cover_rtmr3():
    log, checks = boot_log(SOURCE), checklist()
    check_event_log(checks, log, (*replay(log)[0][:3], "ab" * 48))
    assert checks.checks[-1].detail == "3 events replay to RTMR0 to RTMR2"


def test_chain_needs_authorities_that_signed_and_are_current():
    root, key = intel.ROOT, ec_key("test leaf", 256)

    def check(chain):
        return verify_chain(chain, length=3, root=fingerprint(root.certificate), at=now())

    assert "leaf" in check(certify("leaf", key, intel.PLATFORM_CA).chain)
    with refused("bad_certificate_chain", "may not issue"):
        check(certify("leaf", key, intel.TCB_SIGNER).chain)
    impostor = certify("Intel SGX PCK Platform CA", key, root, authority=True)
    with refused("bad_certificate_chain", "did not sign"):
        check([certify("leaf", key, impostor).certificate, *intel.PLATFORM_CA.chain])
    past = (now() - timedelta(days=2), now() - timedelta(days=1))
    with refused("certificate_expired"):
        check(certify("leaf", key, intel.PLATFORM_CA, validity=past).chain)
