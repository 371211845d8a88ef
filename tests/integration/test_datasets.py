"""PySyft datasets as assets, with the real packages."""

import json
import shutil
from pathlib import Path

import pytest
from syft_datasets.dataset_manager import SyftDatasetManager

from tests.support import TINY, cli, refusal

EMAILS = {"owner": "lab@example.org", "evaluator": "institute@example.org"}
STOCK_PROMPTS = {"evaluation": {"code": "stock:prompts", "shown": "open"}}
MOCK = '{"prompt": "A mock question?", "answer": "mock"}\n'

# Each program says what it resolves of its own dataset, and then of the other party's.
RESOLVING = """
import os
import syft as sy

def resolved(name, email):
    try:
        files = sy.resolve_dataset_files_path(name, owner_email=email)
        return "+".join(path.read_text() for path in files)
    except FileNotFoundError:
        return "nothing"

def report(ours, theirs):
    found = [resolved(*ours), sy.load_dataset_code(ours[0] + ".code.half").NAME]
    os.environ["SYFT_IS_IN_JOB"] = "true"
    found.append(resolved(*theirs))
    os.environ["SYFTBOX_FOLDER"] = BOX
    try:
        found.append(resolved(*theirs))
    except PermissionError:
        found.append("nothing")
    print("Resolved:", *found)
    return " ".join(found)

WEIGHTS, PROMPTS = ("weights", "lab@example.org"), ("prompts", "institute@example.org")
"""
MODEL = """
class Model:
    def generate(self, requests):
        return [FOUND for request in requests]
FOUND = report(WEIGHTS, PROMPTS)
def load(weights_dir):
    return Model()
"""
EVALUATION = """
def evaluate(model, data_dir):
    assert sorted(os.listdir(data_dir)) == ["code", "data.txt"]
    return {"model": model.generate(["?"])[0].text, "evaluation": report(PROMPTS, WEIGHTS)}
"""


@pytest.fixture
def box(tmp_path, monkeypatch):
    monkeypatch.setenv("SYFTBOX_FOLDER", str(tmp_path / "SyftBox"))
    return tmp_path / "SyftBox"


def create(box, role, name, mock, private, **options):
    manager = SyftDatasetManager(box, EMAILS[role])
    return manager.create(name=name, mock_path=mock, private_path=private, users="any", **options)


@pytest.fixture
def quiz(new_world, box):
    """A world whose stock evaluation program reads a dataset."""
    world = new_world(programs=STOCK_PROMPTS)
    mock = world.write("mock/questions.jsonl", MOCK)
    world.dataset = create(box, "evaluator", "quiz", mock, world.prompts)
    world.prompts = f"syft://{EMAILS['evaluator']}/quiz"
    return world


def files_in(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*.*") if p.is_file()
    }


@pytest.mark.parametrize("without", [[], ["bubblewrap"]])
def test_code_resolves_the_mock_at_home_and_only_its_own_private_half_in_the_enclave(
    new_world, box, without
):
    said = [f"private-{name} private nothing nothing" for name in ("weights", "prompts")]
    metrics = [{"name": name, "labels": said} for name in ("model", "evaluation")]
    world = new_world(release={"metrics": metrics})
    shared = f"BOX = {str(box)!r}\n{RESOLVING}"
    world.use_programs(shared + MODEL, shared + EVALUATION)
    for role, name in (("owner", "weights"), ("evaluator", "prompts")):
        for half in ("mock", "private"):
            world.write(f"{half}-{name}/data.txt", f"{half}-{name}")
            world.write(f"{half}-{name}/code/half.py", f"NAME = {half!r}")
        halves = [world.folder / f"{half}-{name}" for half in ("mock", "private")]
        create(box, role, name, *halves)
        setattr(world, name, f"syft://{EMAILS[role]}/{name}")
        rehearsal = world.party(role).rehearse()
        rehearsal.require_success()
        assert f"NAME = 'mock'+mock-{name} mock nothing nothing" in rehearsal.log.read_text()
    assert world.launch(without=without).evaluate().metrics == {
        "model": said[0],
        "evaluation": said[1],
    }


def test_outside_the_sandbox_that_code_does_reach_the_other_half(box, tmp_path, monkeypatch):
    for half in ("mock", "private"):
        (tmp_path / half).write_text(half)
    create(box, "owner", "weights", tmp_path / "mock", tmp_path / "private")
    monkeypatch.setenv("SYFT_IS_IN_JOB", "true")
    exec(RESOLVING, program := {})
    assert program["resolved"](*program["WEIGHTS"]) == "private"


def test_the_mock_half_is_published_and_the_private_half_is_sealed(quiz):
    out = quiz.folder / "for-the-owner"
    for _ in range(2):
        cli("blindeval-evaluator", "mock", "--out", out, *quiz.flags("evaluator"))
    published = files_in(out)
    inside = f"{EMAILS['evaluator']}/public/syft_datasets/quiz"
    assert set(published) == {f"{inside}/dataset.yaml", f"{inside}/questions.jsonl"}
    assert b"France" not in b"".join(published.values())
    read_back = SyftDatasetManager(out, EMAILS["owner"]).get("quiz", EMAILS["evaluator"])
    assert [path.read_text() for path in read_back.mock_files] == [MOCK]
    for mock in (out, quiz.prompts):
        assert quiz.party("owner").rehearse(mock).scores["requests"] == 1
    quiz.through("upload")
    sealed = {path.name for path in quiz.vault_files()}
    assert sealed == {"model.json", "model.py", "prompts.jsonl"}
    assert quiz.evaluate().metrics["accuracy"] > 0.5


def test_every_spelling_names_the_private_half(quiz, box, monkeypatch):
    as_a_path = quiz.party("evaluator", prompts=TINY / "prompts.jsonl").check()["content_digest"]
    create(
        box,
        "evaluator",
        "new",
        quiz.folder / "mock",
        TINY / "prompts.jsonl",
        protocol_versions=["1"],
    )
    dataset, new = quiz.dataset, f"syft://{EMAILS['evaluator']}/new"
    for name in (dataset.mock_url, dataset.mock_dir, dataset.private_dir, new, quiz.prompts):
        assert quiz.party("evaluator", prompts=name).check()["content_digest"] == as_a_path
    monkeypatch.delenv("SYFTBOX_FOLDER")
    assert quiz.party("evaluator", prompts=None).check()["content_digest"] == as_a_path
    with refusal("missing_input", "SYFTBOX_FOLDER"):
        quiz.party("evaluator")


def test_mock_writes_a_dataset_that_pysyft_reads(world, box):
    name = f"syft://{EMAILS['owner']}/tiny"
    words = ["mock", "--dataset", name, "--json", *world.flags("owner")]
    assert json.loads(cli("blindeval-owner", *words).stdout)["dataset"].endswith("tiny")
    dataset = SyftDatasetManager(box, EMAILS["owner"]).get("tiny")
    assert [path.name for path in dataset.mock_files] == ["mock-interface.json"]
    (private,) = dataset.private_files
    assert private.read_bytes() == (TINY / "weights" / "model.json").read_bytes()
    assert not private.is_symlink()
    assert dataset.private_dir.stat().st_mode & 0o077 == 0
    with refusal("file_exists"):
        world.owner.write_dataset(name)
    published = world.party("owner", weights=name).mock()
    assert world.evaluator.rehearse(published).succeeded
    (published / "mock-interface.json").write_text("{}")
    with refusal("wrong_mock"):
        world.evaluator.rehearse(published)


def test_a_mock_half_that_is_the_secret_is_not_published(quiz):
    assert quiz.evaluator.mock()
    shutil.copyfile(TINY / "prompts.jsonl", quiz.dataset.mock_files[0])
    with refusal("secret_in_mock"):
        quiz.party("evaluator").mock()


def test_the_secret_is_never_written_as_a_mock_half(world, box):
    name = f"syft://{EMAILS['owner']}/tiny"
    linking = world.write("linking/README", "mock").parent
    (linking / "more").symlink_to(TINY / "weights")
    for mock in (TINY / "weights", TINY / "weights" / "model.json", linking):
        with refusal("secret_in_mock"):
            world.owner.write_dataset(name, mock)
    assert not list(box.rglob("model.json"))
    assert world.owner.write_dataset(name, world.write("mock.txt", "mock"))


def test_a_smaller_private_file_is_no_mock_either_but_a_configuration_is(world, box):
    name = f"syft://{EMAILS['owner']}/shards"
    files = {"first.safetensors": "the larger shard", "last.safetensors": "a shard"}
    for file, text in (files | {"config.json": "{}"}).items():
        world.weights = world.write(f"shards/{file}", text).parent
    world.write("mock/config.json", "{}")
    copy = world.write("mock/sample.bin", files["last.safetensors"])
    with refusal("secret_in_mock", "sample.bin"):
        world.party("owner").write_dataset(name, copy.parent)
    copy.write_text("a mock!")
    assert world.party("owner").write_dataset(name, copy.parent)


def test_a_dataset_needs_no_right_to_make_symbolic_links(quiz, monkeypatch):
    def forbidden(*_):
        raise OSError(1, "A required privilege is not held by the client")

    def digest_of(prompts):
        return quiz.party("evaluator", prompts=prompts).check()["content_digest"]

    def fingerprint():
        return [each.fingerprint for each in quiz.party("evaluator")._inputs.sources()]

    monkeypatch.setattr(Path, "symlink_to", forbidden)
    with monkeypatch.context() as on_another_drive:
        on_another_drive.setattr(Path, "hardlink_to", forbidden)
        with refusal("cannot_link"):
            digest_of(quiz.prompts)
    assert digest_of(quiz.prompts) == digest_of(TINY / "prompts.jsonl")
    assert fingerprint() == fingerprint()
    (private,) = quiz.dataset.private_files
    edited = quiz.write("edited.jsonl", MOCK.replace("mock", "real"))
    expected = digest_of(edited)
    edited.replace(private)
    assert digest_of(quiz.prompts) == expected
    copy = f"syft://{EMAILS['evaluator']}/copy"
    quiz.party("evaluator").write_dataset(copy, quiz.folder / "mock")
    assert digest_of(copy) == expected


@pytest.mark.parametrize("how", ["url", "link", "yaml"])
def test_a_mock_cannot_reach_outside_its_folder(quiz, how):
    metadata, (mock,) = quiz.dataset.mock_dir / "dataset.yaml", quiz.dataset.mock_files
    if how == "link":
        mock.unlink()
        mock.symlink_to(quiz.dataset.private_files[0])
    elif how == "url":
        private = "private/syft_datasets/quiz/prompts.jsonl"
        text = metadata.read_text().replace("public/syft_datasets/quiz/questions.jsonl", private)
        metadata.write_text(text)
    else:
        metadata.write_text("!!python/object/apply:os.getpid []")
    for step in (quiz.evaluator.mock, lambda: quiz.owner.rehearse(quiz.prompts)):
        with refusal("bad_dataset"):
            step()


def test_a_wrong_name_says_what_is_wrong(quiz):
    email = EMAILS["evaluator"]
    for reason, name in [
        ("not_found", f"syft://{email}/other"),
        ("bad_dataset", "syft://quiz"),
        ("bad_dataset", f"syft://{email}/../quiz"),
    ]:
        with refusal(reason):
            quiz.party("evaluator", prompts=name).check()
    shutil.rmtree(quiz.dataset.private_dir)
    with refusal("no_private_half"):
        quiz.evaluator.check()


def test_the_ledger_knows_the_same_files_under_any_dataset_name(world, box):
    as_a_path = world.through("upload").owner._counter._sent().files
    dataset = create(box, "owner", "renamed", world.write("mock.txt", "mock"), world.weights)
    owner = world.party("owner", weights=dataset.mock_dir)
    owner.upload()
    assert ".syft-dataset.json" in {path.name for path in world.vault_files()}
    assert owner._counter._sent().files == as_a_path
