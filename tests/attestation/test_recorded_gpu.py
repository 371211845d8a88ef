"""Reports from real GPUs and switches, with NVIDIA's own RIMs and OCSP responses."""

from datetime import datetime, timedelta

import pytest

from attestation.certificates import VENDOR_ROOTS
from attestation.checks import Checklist
from attestation.tdx.documents import DeviceEvidence
from attestation.tdx.gpu.device import Opaque, authenticate_device, parse_report
from attestation.tdx.gpu.revocation import check_revocation
from attestation.tdx.gpu.rim import authenticate_rim, check_firmware, mismatched_indexes
from attestation.tdx.gpu.verifier import (
    appraise_gpu,
    authenticate_rims,
    revocable_links,
    verify_alone,
    verify_board,
)
from tests.attestation.support import (
    checklist,
    needs_vectors,
    policy,
    recorded,
    recorded_case,
    refused,
    vector,
)

pytestmark = needs_vectors
ANY_H100 = policy("tdx-h100").gpu
REFUSALS = {
    "h100_index9_mismatch": ("gpu_firmware_mismatch", "index 9: expected"),
    "h100_edited_rim": ("bad_rim", "signature fails"),
    "h100_570": ("rim_missing", "NV_GPU_VBIOS_1010_0200_882_9600AF0001"),
    "blackwell": ("gpu_model_mismatch", "expected GH100, found GB100"),
}


def moment(entry):
    return datetime.fromisoformat(entry["verify_at"])


def device(entry, at):
    report, chain = vector("nvidia", entry["report"]), vector("nvidia", entry["cert_chain"])
    evidence = DeviceEvidence(report=report, chain=chain.decode())
    return authenticate_device(Checklist(at), "GPU", evidence, bytes.fromhex(entry["nonce"]))


def rims(case, keys=("vbios_rim", "driver_rim")):
    files = [vector("nvidia", case[key]) for key in keys if case[key]]
    return authenticate_rims(Checklist(moment(case)), files)


def assert_fields(found, entry):
    assert found.serial == entry["device_serial"].lower()
    assert found.model == entry["hwmodel"].split()[0]
    assert len(found.report.measurements) == entry["measurement_count"]
    assert found.vbios_version == entry.get("vbios_version", entry.get("bios_version"))
    if "driver_version" in entry:
        assert found.driver_version == entry["driver_version"]
        assert found.firmware[0].rim_id == entry["vbios_rim_id"]
        assert found.report.measurements[9].hex() == entry["measurement_9"]
        assert found.report.opaque.get(Opaque.FWID, b"").hex() == (entry["fwid"] or "")


@pytest.mark.parametrize("case", recorded("nvidia", "cases", "name"))
def test_case(case):
    gpu = device(case, moment(case))
    assert_fields(gpu, case)
    for rim in rims(case, ["vbios_rim"]):
        assert mismatched_indexes(gpu, rim) == case["vbios_mismatched_indexes"]
    if case["expected"] == "accept":
        appraise_gpu(checklist(), gpu, rims(case), ANY_H100)
        assert "single-GPU" in verify_alone(gpu)
        return
    with refused(*REFUSALS[case["name"]]):
        appraise_gpu(checklist(), gpu, rims(case), ANY_H100)


@pytest.mark.parametrize("entry", recorded("nvidia", "rims"))
def test_rim(entry):
    xml, root = vector("nvidia", entry["file"]), VENDOR_ROOTS.nvidia_rim
    if not (entry["chain_valid"] and entry["signature_valid"]):
        with refused("bad_rim" if entry["chain_valid"] else "untrusted_root"):
            authenticate_rim(xml, root=root, at=moment(entry))
        return
    rim = authenticate_rim(xml, root=root, at=moment(entry))
    assert (rim.version, sorted(rim.allowed)) == (entry["version"], entry["active_indexes"])
    too_late = datetime.fromisoformat(entry["certs_valid_until"]) + timedelta(seconds=1)
    with refused("certificate_expired"):
        authenticate_rim(xml, root=root, at=too_late)


@pytest.mark.parametrize("entry", recorded("nvidia", "ocsp"))
def test_ocsp_response_is_good_for_its_day_and_its_certificate(entry):
    case = recorded_case("nvidia", "cases", entry["case"])
    links = revocable_links([device(case, moment(case))], rims(case))
    assert len(links) == 7
    own = [link for link in links if link[0].serial_number == int(entry["serial_hex"], 16)]
    response, checks = [vector("nvidia", entry["file"])], Checklist(moment(entry))
    check_revocation(checks, own, response)
    assert "all 1 certificates are good" in checks.checks[-1].detail
    too_late = datetime.fromisoformat(entry["next_update"]) + timedelta(seconds=1)
    with refused("ocsp_expired"):
        check_revocation(Checklist(too_late), own, response)
    with refused("ocsp_missing"):
        check_revocation(Checklist(moment(entry)), links, response)


@pytest.mark.parametrize("board", recorded("nvidia", "ppcie", "name"))
def test_board(board):
    gpus, switches = (
        [device(e, moment(board)) for e in board[key]] for key in ("gpus", "switches")
    )
    for found, entry in zip(gpus + switches, board["gpus"] + board["switches"], strict=True):
        assert_fields(found, entry)
        with refused("rim_missing"):
            check_firmware(checklist(), found, [])
    assert "8 GPUs and 4 switches" in verify_board(gpus, switches)
    stranger = device(recorded_case("nvidia", "cases", "h100_index9_mismatch"), moment(board))
    with refused("gpu_topology", "not in protected PCIe mode"):
        verify_board([*gpus[1:], stranger], switches)
    with refused("gpu_topology", "expected 8 different devices, found 7"):
        verify_board([*gpus[1:], gpus[1]], switches)
    with refused("gpu_topology", "multi-GPU mode"):
        verify_alone(gpus[0])
    with refused("gpu_model_mismatch", "found LS_10"):
        appraise_gpu(checklist(), switches[0], [], ANY_H100)


def test_padding_after_the_signature_is_ignored():
    report = vector("nvidia", "evidence/h100_550.report.bin")
    assert parse_report(report + bytes(100)) == parse_report(report)
