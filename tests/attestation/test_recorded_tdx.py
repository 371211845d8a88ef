"""Quotes from real machines, each judged at the time when its collateral was current."""

from datetime import datetime, timedelta

import pytest

from attestation.certificates import TEST_ROOTS, VENDOR_ROOTS, load_chain
from attestation.checks import Checklist
from attestation.fetch import Response
from attestation.tdx.collector import Pcs
from attestation.tdx.documents import Collateral
from attestation.tdx.eventlog import check_event_log, replay, without_padding
from attestation.tdx.quote import parse_quote, read_platform
from attestation.tdx.verifier import appraise_platform, appraise_quote, authenticate_quote
from tests.attestation.support import (
    checklist,
    needs_vectors,
    policy,
    recorded,
    recorded_case,
    refused,
    serving,
    vector,
)

pytestmark = needs_vectors
CASES = recorded("tdx", "cases", "name")


def authenticate(case, roots=VENDOR_ROOTS, at=None):
    collateral = Collateral.model_validate_json(vector("tdx", case["collateral"]))
    at = at or datetime.fromisoformat(case["verify_at"])
    quote = vector("tdx", case["quote"])
    return authenticate_quote(Checklist(at, roots), quote, collateral)


@pytest.mark.parametrize("case", CASES)
def test_verdict_status_and_advisories(case):
    expected = case["expected"]
    if not expected["verifies"]:
        with refused(expected["reject_reason"].replace("debug", "debug_mode")):
            authenticate(case)
        return
    authentic = authenticate(case)
    assert authentic.tcb_status == expected["tcb_status"]
    assert list(authentic.advisory_ids) == expected["advisory_ids"]
    assert authentic.tcb_evaluation == case["fields"]["tcb_evaluation_data_number"]


@pytest.mark.parametrize("case", CASES)
def test_fields(case):
    quote, fields = parse_quote(vector("tdx", case["quote"])), case["fields"]
    assert quote.version == fields["version"]
    for name in ("mrtd", "mrconfigid", "mrowner", "mrownerconfig", "xfam"):
        assert quote.registers[name] == fields[name]
    assert quote.rtmrs == tuple(fields[f"rtmr{index}"] for index in range(4))
    assert quote.report_data == fields["reportdata"]
    assert quote.td_attributes.to_bytes(8, "little").hex() == fields["td_attributes"]
    assert len(quote.encoded) == fields["quote_length"]
    platform = read_platform(load_chain(quote.pck_chain))
    assert (platform.ppid, platform.fmspc) == (fields["ppid"], fields["fmspc"].lower())


def test_collateral_counts_only_while_it_is_current():
    case = recorded_case("tdx", "cases", "v4_uptodate")
    for edge, outwards in (("valid_from", -1), ("valid_until", 1)):
        moment, step = datetime.fromisoformat(case[edge]), timedelta(seconds=outwards)
        assert authenticate(case, at=moment - step).tcb_status == "UpToDate"
        with refused("collateral_expired"):
            authenticate(case, at=moment + step)


def test_real_quote_fails_under_the_test_root():
    with refused("untrusted_root"):
        authenticate(recorded_case("tdx", "cases", "v4_uptodate"), roots=TEST_ROOTS)


def test_out_of_date_machine_needs_its_status_and_every_advisory_accepted():
    authentic = authenticate(recorded_case("tdx", "cases", "v4_ccel_outofdate"))
    known = authentic.advisory_ids
    lenient = {"min_evaluation": 18, "statuses": ["OutOfDate"]}
    appraise_platform(checklist(), authentic, **lenient, advisories=known)
    with refused("advisory_not_accepted", known[0]):
        appraise_platform(checklist(), authentic, **lenient, advisories=known[1:])
    with refused("tcb_not_accepted", "expected UpToDate, found OutOfDate"):
        appraise_platform(checklist(), authentic, min_evaluation=18, advisories="any")


def test_policy_written_from_a_real_quote_accepts_that_machine_alone():
    case = recorded_case("tdx", "cases", "v5_uptodate")
    names = ("mrtd", "rtmr0", "rtmr1", "rtmr2", "rtmr3", "xfam")
    pins = {name: case["fields"][name] for name in names}
    wanted = policy("tdx", **pins, machines=[case["fields"]["ppid"]], min_tcb_evaluation=18)
    appraise_quote(checklist(), authenticate(case), wanted)
    other = authenticate(recorded_case("tdx", "cases", "v4_rtmr3_log"))
    with refused("machine_not_allowed"):
        appraise_quote(checklist(), other, wanted)


@pytest.mark.parametrize(
    ("name", "key", "count"),
    [
        ("v4_ccel_uptodate", "ccel", "events_after_header"),
        ("v4_rtmr3_log", "json_event_log", "events"),
    ],
)
def test_log_replays_to_its_own_quote_alone(name, key, count):
    case = recorded_case("tdx", "cases", name)
    log, rtmrs = vector("tdx", case[key]["log"]), authenticate(case).quote.rtmrs
    assert replay(log) == (rtmrs, case[key][count])
    with refused("event_log_mismatch", "RTMR1"):
        check_event_log(checklist(), log, (rtmrs[0], rtmrs[2], rtmrs[1], rtmrs[3]))


@pytest.mark.parametrize("entry", recorded("tdx", "event_logs_without_quote", "log"))
def test_log_without_a_quote(entry):
    log = vector("tdx", entry["log"])
    assert list(replay(log)[0]) == entry["rtmrs"]
    assert len(without_padding(log)) == entry["used_bytes"]


def test_fetcher_cuts_signed_text_out_of_real_responses():
    case = recorded_case("tdx", "cases", "v4_debug")
    expected = Collateral.model_validate_json(vector("tdx", case["collateral"]))
    files = {"tcb": "tcb_info_body.json", "identity": "qe_identity_body.json"}
    files |= {"pckcrl": "pck_crl.der", "root": "root_ca_crl.der"}
    names = ("TCB-Info", "SGX-Enclave-Identity", "SGX-PCK-CRL")
    headers = {f"{name}-Issuer-Chain": "a%20chain" for name in names}

    def service(request):
        name = files[request.url.split("?")[0].rsplit("/", 1)[1]]
        return Response(200, vector("tdx", f"pcs_responses/{name}"), headers)

    platform = read_platform(load_chain(parse_quote(vector("tdx", case["quote"])).pck_chain))
    with serving(service) as url:
        fetched = Pcs(url, f"{url}/root").collateral(platform, 15)
    for name in ("tcb_info", "tcb_info_signature", "qe_identity", "pck_crl", "root_ca_crl"):
        assert getattr(fetched, name) == getattr(expected, name)
    assert fetched.tcb_info_issuer_chain == "a chain"
