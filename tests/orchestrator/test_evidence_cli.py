"""The three `evidence` commands, as a user runs them."""

import base64
import json

import pytest
from click.testing import CliRunner

from attestation.confidential_space import simulator
from attestation.confidential_space.collector import TOKEN_AUDIENCE, token_nonce
from attestation.simulator.machine import simulate
from attestation.tdx.quote import gpu_nonce, report_data
from attestation.tdx.simulator.nvidia import good_measurement
from orchestrator.cli.main import main
from orchestrator.party.keygen import generate_keys
from orchestrator.plan.file import read_plan
from tests.attestation.support import (
    BINDING,
    LAUNCH,
    SOURCE,
    VECTORS,
    needs_vectors,
    policy,
    recorded,
    recorded_case,
    simulated,
)

PLAN = """
version = 1
run_id = "00000000000000000000000000000000"
host = "neither"
parties = [
  {{ role = "owner", name = "lab", public_key = "{owner}" }},
  {{ role = "evaluator", name = "institute", public_key = "{evaluator}" }},
]
programs.model = {{ code = "own", shown = "sealed" }}
programs.evaluation = {{ code = "own", shown = "sealed" }}
release.metrics = [{{ name = "verdict", labels = ["pass", "fail"], to = ["evaluator"] }}]
attestation = {attestation}
"""


def run(*arguments, exit_code=0):
    result = CliRunner().invoke(main, ["evidence", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def run_json(*arguments, exit_code=0):
    return json.loads(run(*arguments, "--json", exit_code=exit_code).stdout)


def reason(*arguments, exit_code=1):
    return run_json(*arguments, exit_code=exit_code)["error"]["reason"]


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def plan_for(tmp_path, save):
    keys = {}
    for role in ("owner", "evaluator"):
        generate_keys(str(tmp_path / role), None, None)
        keys[role] = " ".join((tmp_path / f"{role}.pub").read_text().split()[:2])

    def write(kind, **changes):
        table = as_toml(policy(kind, **changes).model_dump(mode="json"))
        return ["--plan", save("plan.toml", PLAN.format(attestation=table, **keys))]

    return write


@pytest.fixture
def quote(save):
    made = simulated("tdx")
    collateral = save("collateral.json", made.collateral.model_dump_json(indent=2))
    return ["tdx", save("quote", made.quote), "--collateral", collateral]


@pytest.fixture
def report(save):
    made = simulated("tdx-h100").gpu
    arguments = ["gpu", save("report", made.gpus[0].report), "--nonce", gpu_nonce(BINDING).hex()]
    arguments += ["--chain", save("chain.pem", made.gpus[0].chain)]
    for number, rim in enumerate(made.rims):
        arguments += ["--rim", save(f"{number}.xml", rim)]
    return arguments


def test_simulated_quote_needs_a_simulated_plan_and_the_flag(quote, plan_for):
    assert reason(*quote) == "untrusted_root"
    assert reason(*quote, "--allow-simulated") == "untrusted_root"
    assert reason(*quote, *plan_for("tdx")) == "simulated_evidence"
    shown = run(*quote, *plan_for("tdx"), "--allow-simulated").stdout
    assert "SIMULATED: a software TEE" in shown
    assert "Not checked: that the quote is fresh" in shown
    assert shown.endswith("VERIFIED (SIMULATED).\n")


def test_mismatch_shows_expected_beside_found(quote, plan_for):
    result = run(*quote, *plan_for("tdx", rtmr1="ab" * 48), "--allow-simulated", exit_code=1)
    assert f"FAIL RTMR1: expected {'ab' * 48}, found {policy('tdx').rtmr1}\n" in result.stdout
    assert "Launch the image that the plan names" in result.stderr


def test_report_data_and_event_log(quote, plan_for, save):
    base = [*quote, *plan_for("tdx"), "--allow-simulated"]
    right, log = report_data(BINDING, LAUNCH, "none").hex(), simulated("tdx").event_log
    result = run_json(*base, "--report-data", right.upper(), "--event-log", save("log", log))
    assert (result["verified"], result["not_checked"]) == (True, [])
    assert reason(*base, "--report-data", "00" * 64) == "binding_mismatch"
    assert reason(*base, "--report-data", "", exit_code=2) == "bad_usage"
    assert reason(*base, "--event-log", save("log", b""), exit_code=2) == "bad_file"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("spell", [bytes.hex, lambda data: base64.encodebytes(data).decode()])
def test_files_as_people_save_them(quote, plan_for, encoding, spell):
    base = [*quote, *plan_for("tdx"), "--allow-simulated"]
    before = run_json(*base)
    for path, text in ((quote[1], spell(quote[1].read_bytes())), (quote[3], quote[3].read_text())):
        path.write_bytes((text + "\n").replace("\n", "\r\n").encode(encoding))
    assert run_json(*base) == before


@pytest.mark.parametrize("time", ["yesterday", "", "2026-13-01", "0001-01-01", "9" * 30])
def test_bad_time(quote, time):
    assert "is not a time" in run(*quote, "--at", time, exit_code=2).stderr


def test_bad_files(quote, plan_for, save, tmp_path):
    assert "cannot read the quote" in run("tdx", tmp_path / "no", *quote[2:], exit_code=2).stderr
    for content in (b"", b"[]", b"{}", b"\xff\x00\x01"):
        assert "collateral" in run(*quote[:3], save("bad", content), exit_code=2).stderr
    assert reason(*quote, *plan_for("confidential-space"), exit_code=2) == "bad_usage"
    assert reason("tdx", save("short", b"\4\0\2"), *quote[2:]) == "malformed_evidence"


def test_gpu_revocation_is_checked_or_skipped_aloud(report, plan_for, save):
    base = [*report, *plan_for("tdx-h100"), "--allow-simulated"]
    answers = [save(f"{n}.der", each) for n, each in enumerate(simulated("tdx-h100").gpu.ocsp)]
    assert "all 6 certificates are good" in run(*base, "--ocsp", *answers).stdout
    assert run_json(*base, *(word for path in answers for word in ("--ocsp", path)))["verified"]
    assert reason(*base, "--ocsp", *answers[1:]) == "ocsp_missing"
    assert "Not checked: revocation" in run(*base, "--skip-revocation").stdout
    for unclear in ([], ["--skip-revocation", "--ocsp", answers[0]], ["--skip-revocation", "x"]):
        assert reason(*base, *unclear, exit_code=2) == "bad_usage"


def test_gpu_policy_comes_from_the_plan(report, plan_for):
    pinned = policy("tdx-h100").gpu.model_dump() | {"driver_versions": ["1.0"]}
    base = [*report, "--allow-simulated", "--skip-revocation"]
    assert reason(*base, *plan_for("tdx", gpu=pinned)) == "gpu_version_not_accepted"
    assert reason(*base, *plan_for("tdx"), exit_code=2) == "bad_usage"


def test_gpu_of_a_board_does_not_pass_for_a_lone_one(report, plan_for):
    base = [*report, "--allow-simulated", "--skip-revocation"]
    assert run_json(*base, *plan_for("tdx-h100"))["checks"][-1]["name"] == "GPU topology"
    member = simulated("tdx-8xh100").gpu.gpus[0]
    report[1].write_bytes(member.report)
    assert reason(*base, *plan_for("tdx-h100")) == "gpu_topology"
    assert "the rest of the board" in run_json(*base, *plan_for("tdx-8xh100"))["not_checked"]


def test_gpu_without_rims_shows_its_measurements_and_the_rims_to_fetch(report, plan_for):
    base = [*report[:6], *plan_for("tdx-h100"), "--allow-simulated", "--skip-revocation"]
    result = run_json(*base, exit_code=1)
    assert result["error"]["reason"] == "rim_missing"
    assert result["rim_ids"][1] == f"NV_GPU_DRIVER_GH100_{result['driver_version']}"
    assert f"measurements 9  {good_measurement(9).hex()}\n" in run(*base, exit_code=1).stdout


def test_rim_as_nvidias_service_sends_it(report, plan_for):
    base = [*report, *plan_for("tdx-h100"), "--allow-simulated", "--skip-revocation"]
    before, xml = run_json(*base), report[-1].read_bytes()
    report[-1].write_text(json.dumps({"rim": base64.b64encode(xml).decode()}))
    assert run_json(*base) == before
    report[-1].write_text('{"message": "no such RIM"}')
    assert reason(*base) == "bad_rim"


def test_report_and_chain_swapped(report):
    report[1], report[5] = report[5], report[1]
    assert reason(*report, "--skip-revocation", exit_code=2) == "not_text"


@pytest.mark.parametrize("kind", ["confidential-space-h100", "confidential-space-intel"])
def test_token_against_the_plan_it_was_launched_for(kind, plan_for, save, tmp_path):
    plan = plan_for(kind)
    options = {"source_digest": SOURCE, "state_dir": tmp_path, "fault": None}
    with simulate(policy(kind), launch=read_plan(plan[1]).digest, **options) as collector:
        token = save("token", collector.collect(policy(kind), BINDING).token + "\r\n")
    base = ["--audience", TOKEN_AUDIENCE, "--nonce", token_nonce(BINDING), "--allow-simulated"]
    base += [*plan, "--jwks", save("jwks", json.dumps(simulator.key_set("intel")))]
    assert run_json("token", token, *base)["image_digest"] == policy(kind).image_digest
    assert reason("token", save("other", simulated(kind).token), *base) == "launch_mismatch"


def test_token_needs_a_digest_and_its_text_stays_text(save):
    header = base64.urlsafe_b64encode(b'{"alg": "\\u001b[2J"}').decode().rstrip("=")
    base = ["token", save("token", f"{header}.e30.AAAA"), "--audience", "a", "--nonce", "n"]
    for missing in ([], ["--image-digest", ""], ["--image-digest", "latest"]):
        assert reason(*base, *missing, exit_code=2) == "bad_usage"
    output = run(*base, "--image-digest", "sha256:" + "0" * 64, exit_code=1).output
    assert "expected RS256, found \\x1b[2J" in output


@pytest.mark.parametrize("case", recorded("tdx", "cases", "name"))
def test_recorded_quote(case):
    expected, folder = case["expected"], VECTORS / "tdx"
    good = expected["verifies"] and expected["tcb_status"] == "UpToDate"
    arguments = ["tdx", folder / case["quote"], "--collateral", folder / case["collateral"]]
    result = run_json(*arguments, "--at", case["verify_at"], exit_code=0 if good else 1)
    if expected["verifies"]:
        assert result["tcb_status"] == expected["tcb_status"]
        assert result["advisory_ids"] == expected["advisory_ids"]
        assert result["mrtd"] == case["fields"]["mrtd"]
    else:
        assert result["error"]["reason"].startswith(expected["reject_reason"])


@pytest.mark.parametrize("case", recorded("nvidia", "cases", "name"))
def test_recorded_report(case):
    folder = VECTORS / "nvidia"
    arguments = ["gpu", folder / case["report"], "--chain", folder / case["cert_chain"]]
    arguments += ["--nonce", case["nonce"], "--at", case["verify_at"], "--skip-revocation"]
    for rim in filter(None, (case["driver_rim"], case["vbios_rim"])):
        arguments += ["--rim", folder / rim]
    result = run_json(*arguments, exit_code=0 if case["expected"] == "accept" else 1)
    assert result["serial"] == case["device_serial"].lower()


@needs_vectors
@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("gca-pki-tdx-prod-2026-10-b.jwt", ["--min-os-version", "260900"]),
        ("gca-oidc-tdx-prod-2026-10.jwt", ["--jwks", VECTORS / "tokens/google-jwks-2026-10.json"]),
    ],
)
def test_recorded_token(name, extra):
    entry = recorded_case("tokens", "tokens", name)
    claims = entry["expected_claims"]
    base = ["token", VECTORS / "tokens" / name, "--audience", claims["aud"]]
    base += ["--image-digest", claims["submods"]["container"]["image_digest"]]
    base += ["--nonce", claims["eat_nonce"], "--at", entry["verify_at"]]
    assert run_json(*base, *extra)["verified"]
    assert reason(*base) in ("os_not_accepted", "token_key_missing")
    assert reason(*base, *extra, "--nonce", "another") == "binding_mismatch"
