"""The file that proves an upload opens nothing, and a data key lasts only as long as its use."""

import base64
import json
import re
from unittest import mock

from orchestrator.ledger.store import Ledger
from orchestrator.party.connection import Connection
from orchestrator.party.sources import find_source
from orchestrator.party.uploads import SealedCopy
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.index import Index
from orchestrator.protocol.parties import Role
from orchestrator.protocol.sealing import UploadCipher
from orchestrator.storage.keys import read_private_key
from orchestrator.storage.workspace import Attested, DataKey, Sealed, Workspace
from tests.support import cli


def opened_with(text, workspace, source):
    """What someone who has the sealed copy reads with any 32 bytes that `text` holds."""
    upload_id = workspace.load(Sealed, source.bundle).upload_id
    segment = next(SealedCopy(workspace, source, upload_id).segments([0] * 99, lambda *_: None))
    for key in re.findall("[0-9a-f]{64}", text):
        cipher = UploadCipher(source.bundle, bytes.fromhex(upload_id), bytes.fromhex(key))
        try:
            return cipher.open_segment(*segment)
        except Refused:
            continue
    return None


def secrets_in(world):
    folder = world.folder / "owner.workspace"
    return sorted(path.name for path in (*folder.glob("datakey-*"), *folder.glob("*.segments*")))


def test_the_proof_of_an_upload_does_not_open_its_sealed_copy(world):
    commitment = world.party("owner").seal()[world.plan.model.asset]
    workspace = Workspace(world.folder / "owner.workspace")
    source = find_source(world.plan, world.plan.model.asset, world.weights)
    proof = (workspace.folder / "sealed-weights.json").read_text()
    index = Index.model_validate_json(json.dumps(json.loads(proof)["index"]))
    assert index.commitment(world.plan.model.asset) == commitment
    assert opened_with(proof, workspace, source) is None
    with_the_key = proof + (workspace.folder / "datakey-weights.json").read_text()
    assert opened_with(with_the_key, workspace, source) == source.files[0].path.read_bytes()
    assert len(secrets_in(world)) == 4
    world.evaluate()
    assert secrets_in(world) == []
    assert (workspace.folder / "sealed-weights.json").read_text() == proof


def test_a_key_goes_once_its_upload_has_arrived_and_a_repeat_sends_nothing(world):
    first = world.through("attest").owner.upload()
    assert secrets_in(world) == []
    with mock.patch.object(Connection, "send_segments", side_effect=AssertionError):
        assert world.owner.upload() == first
    world.evaluator.upload()
    world.evaluator.review()
    world.evaluator.approve()
    assert world.owner.upload() == first
    assert world.evaluator.status().next_verb == "collect"  # Its approval stands.
    assert secrets_in(world) == []


def test_another_enclave_gets_the_same_commitment_under_a_new_key(world):
    first = world.through("attest").owner.upload()
    world.close()
    owner = world.launch().party("owner")
    owner.attest()
    assert owner.upload() == first
    assert world.vault_files()
    assert secrets_in(world) == []


def test_no_file_that_a_party_may_share_holds_a_key(new_world):
    world = new_world(with_arbiter=True, alerts={"transcript_bytes": 65_536})
    secrets = [read_private_key(key, None).private_bytes_raw() for key in world.keys.values()]
    workspaces = {role: Workspace(world.folder / f"{role}.workspace") for role in Role}
    for role, workspace in workspaces.items():
        world.party(role).mock()
        world.party(role).seal()
        bundles = world.party(role).slot.bundles
        secrets += [bytes.fromhex(workspace.load(DataKey, each).key) for each in bundles]
    world.evaluate()
    cli("blindeval", "ledger", "export", "--key", world.keys["evaluator"], cwd=world.folder)
    shared = [*world.folder.glob("*.pub"), world.plan_file, world.folder / "ledger.jsonl"]
    for role, workspace in workspaces.items():
        secrets.append(bytes.fromhex(workspace.load(Attested).result_key))
        with Ledger(world.keys[role]) as ledger:
            secrets.append(ledger._secret)
        for name in ("sealed-*", "mock-*", "receipt.json", f"{role}.json", "transcript.sealed"):
            found = list(workspace.folder.glob(name))
            assert found, name
            shared += found
    payload = json.loads((workspaces[Role.OWNER].folder / "receipt.json").read_text())["payload"]

    def leaks(data):
        forms = (f for each in secrets for f in (each, each.hex().encode(), base64.b64encode(each)))
        return any(form in data for form in forms)

    assert not leaks(base64.b64decode(payload))
    assert [path.name for path in shared if leaks(path.read_bytes())] == []
    assert leaks((workspaces[Role.OWNER].folder / "attested.json").read_bytes())
