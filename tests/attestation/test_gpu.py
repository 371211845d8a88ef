"""One test for each mistake that GPU verifiers have shipped, on simulated reports."""

import re
from datetime import timedelta

import pytest
from cryptography.x509 import ExtendedKeyUsage
from cryptography.x509.ocsp import OCSPCertStatus
from cryptography.x509.oid import ExtendedKeyUsageOID
from lxml import etree
from signxml import XMLSigner

from attestation.certificates import TEST_ROOTS, load_chain, to_pem
from attestation.simulator.pki import certify, ec_key
from attestation.tdx.gpu.device import ENABLED, Opaque, read_device
from attestation.tdx.gpu.revocation import check_revocation, request_for
from attestation.tdx.gpu.rim import authenticate_rim, check_firmware, signing_chain
from attestation.tdx.gpu.verifier import verify_gpus
from attestation.tdx.simulator import nvidia
from attestation.tdx.simulator.board import Board, gpu_collector
from attestation.tdx.simulator.nvidia import NvidiaStandIn, good_measurement, signed_rim
from tests.attestation.support import changed, checklist, judge, now, policy, refused, simulated

NONCE = b"n" * 32
ONE, EIGHT = policy("tdx-h100").gpu, policy("tdx-8xh100").gpu


def gathered(board, wanted=ONE):
    return gpu_collector(board, NvidiaStandIn()).gather(wanted, NONCE)


def check(evidence, wanted=ONE):
    checks = checklist()
    verify_gpus(checks, evidence, wanted, NONCE)
    return checks.checks


def load_rim(xml):
    return authenticate_rim(xml, root=TEST_ROOTS.nvidia_rim, at=now())


def good_rim(version, indexes):
    return signed_rim("GH100", version, {index: [good_measurement(index)] for index in indexes})


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda board: setattr(board, "devtools", True), "gpu_devtools"),
        (lambda board: setattr(board, "protection", "off"), "gpu_not_confidential"),
        (lambda board: board.gpus.clear(), "gpu_missing"),
        (lambda board: board.gpus[0].measurements.reverse(), "gpu_firmware_mismatch"),
    ],
)
def test_gpu_is_set_ready_only_after_it_verifies(spoil, reason):
    bad, good = Board.of(1), Board.of(1)
    spoil(bad)
    with refused(reason):
        gpu_collector(bad, NvidiaStandIn()).collect(ONE, NONCE)
    gpu_collector(good, NvidiaStandIn()).collect(ONE, NONCE)
    assert (bad.ready, good.ready) == (0, 1)


def test_fresh_report_from_another_vms_gpu_is_not_covered_by_the_quote():
    ours, elsewhere = simulated("tdx-h100"), simulated("tdx-h100", "debug")
    with refused("binding_mismatch"):
        judge(changed(ours, gpu=elsewhere.gpu), policy("tdx-h100"))


def test_host_cannot_edit_the_unsigned_mode():
    evidence = simulated("tdx-h100", "devtools")
    gpu = changed(evidence.gpu, mode=changed(evidence.gpu.mode, devtools=False))
    with refused("binding_mismatch"):
        judge(changed(evidence, gpu=gpu), policy("tdx-h100"))


def test_mismatch_at_index_nine_is_reported_not_waived():
    with refused("gpu_firmware_mismatch", f"index 9: expected {good_measurement(9).hex()}, found"):
        judge(simulated("tdx-h100", "wrong-firmware"), policy("tdx-h100"))


def test_report_must_be_signed_by_the_leaf_of_a_whole_chain():
    evidence, other = gathered(Board.of(1)), Board.of(8).gpus[1].evidence(NONCE)
    (gpu,) = evidence.gpus
    assert check(evidence)
    with refused("bad_signature"):
        check(changed(evidence, gpus=(changed(gpu, chain=other.chain),)))
    leaf, *upper = load_chain(gpu.chain)
    for chain in (upper, [leaf, *load_chain(other.chain)[1:]]):
        with refused("bad_certificate_chain"):
            check(changed(evidence, gpus=(changed(gpu, chain=to_pem(chain)),)))


def test_report_with_too_few_measurements():
    board = Board.of(1)
    del board.gpus[0].measurements[30:]
    with refused("gpu_firmware_mismatch", "found nothing"):
        check(gathered(board))


def test_decoder_measurement_counts_only_when_the_decoder_is_on():
    board = Board.of(1)
    board.gpus[0].measurements[35] = bytes(48)
    assert check(gathered(board))
    board.gpus[0].opaque[Opaque.NVDEC0] = ENABLED
    with refused("gpu_firmware_mismatch", "index 35"):
        check(gathered(board))


def test_fwid_must_be_present_and_match_the_certificate():
    board = Board.of(1)
    board.gpus[0].opaque[Opaque.FWID] = bytes(48)
    with refused("gpu_fwid_mismatch"):
        check(gathered(board))
    del board.gpus[0].opaque[Opaque.FWID]
    with refused("gpu_fwid_mismatch", "found nothing"):
        check(gathered(board))


@pytest.mark.parametrize(
    ("key", "right", "reason"),
    [
        ("driver_versions", nvidia.DRIVER_VERSION, "gpu_version_not_accepted"),
        ("vbios_versions", nvidia.VBIOS_VERSION.lower(), "gpu_version_not_accepted"),
        ("serials", "41" + Board.of(1).gpus[0].device_id.hex(), "machine_not_allowed"),
    ],
)
def test_pins(key, right, reason):
    evidence = gathered(Board.of(1))
    assert check(evidence, changed(ONE, **{key: ("0", right)}))
    with refused(reason):
        check(evidence, changed(ONE, **{key: (right[:-1],)}))


def test_rims_must_be_both_there_for_those_versions_and_not_overlap():
    gpu = read_device("GPU", Board.of(1).gpus[0].evidence(NONCE))
    vbios = load_rim(good_rim(nvidia.VBIOS_VERSION, [1]))
    check_firmware(checklist(), gpu, [vbios, load_rim(good_rim(nvidia.DRIVER_VERSION, [7]))])
    with refused("rim_missing", "NV_GPU_DRIVER_GH100_580.95.05"):
        check_firmware(checklist(), gpu, [vbios, vbios, load_rim(good_rim("570.1", [7]))])
    with refused("bad_rim", "both RIMs claim index 1"):
        check_firmware(checklist(), gpu, [vbios, load_rim(good_rim(nvidia.DRIVER_VERSION, [1]))])
    with refused("bad_rim", "no active measurement"):
        load_rim(good_rim(nvidia.DRIVER_VERSION, []))


def test_rim_with_a_dtd():
    with refused("bad_rim", "DTD"):
        load_rim(b'<!DOCTYPE a [<!ENTITY b "c">]>' + good_rim("1.0", [1]))


def test_rim_signed_with_the_certificate_as_an_hmac_key():
    genuine = good_rim("1.0", [1])
    tag = etree.fromstring(genuine)
    signature = tag.find("{*}Signature")
    tag.remove(signature)
    public = signing_chain(genuine)[0].tbs_certificate_bytes
    forged = XMLSigner(signature_algorithm="hmac-sha384", digest_algorithm="sha384").sign(
        tag, key=public
    )
    forged.find("{*}Signature").append(signature.find("{*}KeyInfo"))
    with refused("bad_rim", "HMAC"):
        load_rim(etree.tostring(forged))


def test_rim_signed_by_the_same_authoritys_ocsp_responder(monkeypatch):
    assert load_rim(good_rim("1.0", [1]))
    responder = nvidia.responder(nvidia.authority(nvidia.RIM_AUTHORITIES))
    monkeypatch.setattr(nvidia, "RIM_SIGNER", responder)
    with refused("bad_rim", "found an OCSP responder"):
        load_rim(good_rim("1.0", [1]))


def test_values_hidden_in_the_unsigned_part_of_a_rim_are_not_read():
    genuine = good_rim("1.0", [1])
    payload = re.search(rb"<Payload>.*</Payload>", good_rim("1.0", [2]))[0]
    padded = genuine.replace(
        b"</ds:Signature>", b"<ds:Object>%b</ds:Object></ds:Signature>" % payload
    )
    assert padded != genuine
    assert list(load_rim(padded).allowed) == [1]


class TestRevocation:
    issuer = nvidia.authority(nvidia.RIM_AUTHORITIES)
    link = nvidia.RIM_SIGNER.chain[:2]

    def answer(self, signer=None, status=OCSPCertStatus.GOOD, age=timedelta(0)):
        signer = signer or nvidia.responder(self.issuer)
        return nvidia.ocsp_response(request_for(self.link), signer, status, now() - age)

    def check(self, *answers):
        checks = checklist()
        check_revocation(checks, [self.link], answers)
        return checks.checks

    def test_cached_good_answer_cannot_be_replayed_for_ever(self):
        assert self.check(self.answer(age=timedelta(hours=23)))
        for age in (timedelta(hours=25), timedelta(hours=-1)):
            with refused("ocsp_expired"):
                self.check(self.answer(age=age))

    @pytest.mark.parametrize("status", [OCSPCertStatus.REVOKED, OCSPCertStatus.UNKNOWN])
    def test_only_good_passes_even_beside_a_good_answer(self, status):
        with refused("certificate_revoked", status.name.lower()):
            self.check(self.answer(), self.answer(status=status))

    def test_certificate_cannot_vouch_for_itself(self):
        with refused("bad_ocsp"):
            self.check(self.answer(nvidia.RIM_SIGNER))

    def test_responder_of_another_authority(self):
        with refused("bad_certificate_chain"):
            self.check(self.answer(nvidia.responder(nvidia.authority(nvidia.DEVICE_AUTHORITIES))))

    def test_expired_responder(self):
        key, purposes = (
            ec_key("responder", 384),
            [ExtendedKeyUsage([ExtendedKeyUsageOID.OCSP_SIGNING])],
        )

        def responder(days_left):
            validity = now() - timedelta(days=9), now() + timedelta(days=days_left)
            return certify("responder", key, self.issuer, extensions=purposes, validity=validity)

        assert self.check(self.answer(responder(1)))
        with refused("certificate_expired"):
            self.check(self.answer(responder(-1)))

    def test_answer_about_another_certificate(self):
        responder = nvidia.responder(self.issuer)
        asked = request_for(responder.chain[:2])
        with refused("ocsp_missing"):
            self.check(nvidia.ocsp_response(asked, responder, OCSPCertStatus.GOOD, now()))

    def test_no_answer(self):
        with refused("ocsp_missing"):
            self.check()


def test_board_needs_twelve_different_devices():
    evidence = gathered(Board.of(8), EIGHT)
    assert "8 GPUs and 4 switches" in check(evidence, EIGHT)[-1].detail
    with refused("gpu_topology", "expected 4 different devices, found 1"):
        check(changed(evidence, switches=evidence.switches[:1] * 4), EIGHT)
    with refused("gpu_missing", "NVSwitches"):
        check(changed(evidence, switches=evidence.switches[:3]), EIGHT)


def test_gpu_with_a_link_to_an_unverified_switch():
    board = Board.of(8)
    board.gpus[3].opaque[Opaque.SWITCH_IDS] += b"\7" * 8
    with refused("gpu_topology", "GPU 3: expected links"):
        check(gathered(board, EIGHT), EIGHT)


def test_switch_firmware_is_compared():
    board = Board.of(8)
    board.switches[2].measurements[4] = bytes(48)
    with refused("gpu_firmware_mismatch", "switch 2 BIOS: index 4"):
        check(gathered(board, EIGHT), EIGHT)


def test_every_device_of_a_board_is_checked_for_revocation():
    board = Board.of(8)
    for chip in (board.gpus[7], board.switches[3]):
        service = NvidiaStandIn(revoked=[chip.identity.chain[1]])
        with refused("certificate_revoked", f"{chip.identity.chain[1].serial_number:x}"):
            check(gpu_collector(board, service).gather(EIGHT, NONCE), EIGHT)
