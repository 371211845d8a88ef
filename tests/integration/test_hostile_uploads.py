"""A party with a valid key that sends anything it likes."""

import contextlib
import json
import os

import pytest

from orchestrator.protocol import limits
from orchestrator.protocol.generated import enclave_pb2 as pb
from tests.peers import HandMadeUpload
from tests.support import World, refusal

SEGMENT = limits.SEGMENT_BYTES
FILES = {"a": os.urandom(2 * SEGMENT + 5), "b/c": os.urandom(SEGMENT), "empty": b""}


@pytest.fixture(scope="module")
def enclave(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("uploads"), budgets={"weights_mib": 8})
    with contextlib.closing(world):
        yield world.through("attest")


@pytest.fixture
def new_upload(enclave):
    with enclave.owner._link.connect() as connection:
        yield lambda files=FILES, **rest: HandMadeUpload(enclave.owner, connection, files, **rest)


@pytest.fixture
def upload(new_upload):
    upload = new_upload()
    upload.begin()
    return upload


def assert_finishes_intact(enclave, upload):
    upload.send()
    assert "weights" in upload.finish().uploaded
    stored = {str(file).partition("/tree/")[2]: file.read_bytes() for file in enclave.vault_files()}
    assert {name: stored[name] for name in FILES} == FILES


def test_segments_may_come_in_any_order_and_twice(enclave, upload):
    upload.send(upload.segments()[::-1] * 2)
    assert list(upload.begin().received) == [len(data) for data in FILES.values()]
    assert_finishes_intact(enclave, upload)


@pytest.mark.parametrize("moved_to", [{"offset": SEGMENT}, {"file": 1}])
def test_a_swapped_segment_is_refused(enclave, upload, moved_to):
    with refusal("bad_seal"):
        upload.send([pb.Segment(sealed=upload.segments()[0].sealed, **moved_to)])
    assert_finishes_intact(enclave, upload)


@pytest.mark.parametrize("length", [0, 7, 16_456, SEGMENT])
def test_a_truncated_segment_is_refused(enclave, upload, length):
    with refusal("bad_seal"):
        upload.send([pb.Segment(sealed=upload.segments()[0].sealed[:length])])
    assert_finishes_intact(enclave, upload)


@pytest.mark.parametrize("dropped", range(4))
def test_a_dropped_segment_is_noticed(enclave, upload, dropped):
    upload.send([each for place, each in enumerate(upload.segments()) if place != dropped])
    with refusal("incomplete_upload"):
        upload.finish()
    assert_finishes_intact(enclave, upload)


def test_a_segment_cannot_be_rewritten_after_it_is_hashed(enclave, upload):
    other_bytes = upload.segment(0, 0, bytes(SEGMENT))
    upload.send([*upload.segments(), other_bytes])
    upload.finish()
    upload.send([other_bytes])
    assert_finishes_intact(enclave, upload)


@pytest.mark.parametrize(
    ("file", "offset", "size"),
    [(0, 0, 5), (0, 1, SEGMENT), (0, 2 * SEGMENT, 6), (0, 2**60, 1), (2, 0, 0), (3, 0, 1)],
)
def test_a_well_sealed_segment_must_fit_the_declared_files(enclave, upload, file, offset, size):
    with refusal("bad_segment"):
        upload.send([upload.segment(file, offset, bytes(size))])
    assert_finishes_intact(enclave, upload)


def test_a_segment_from_an_earlier_upload_is_refused(enclave, upload, new_upload):
    later = new_upload()
    later.begin()
    with refusal("bad_seal"):
        later.send(upload.segments())
    with refusal("unknown_upload"):
        upload.send()
    assert_finishes_intact(enclave, later)


def test_the_index_must_describe_what_arrived(enclave, upload, new_upload):
    upload.send()
    for files in ({**FILES, "b/c": bytes(SEGMENT)}, {"a": FILES["a"]}, {**FILES, "more": b""}):
        with refusal("index_mismatch"):
            upload.finish(new_upload(files).index())
    assert_finishes_intact(enclave, upload)


@pytest.mark.parametrize(
    "paths",
    [
        ["../../../escaped"],
        ["a/../../../../escaped"],
        ["{folder}/escaped"],
        ["..\\escaped"],
        ["C:escaped"],
        ["a//b"],
        ["./a"],
        [""],
        ["a\0b"],
        ["x" * (limits.NAME_BYTES + 1)],
        ["/".join(["x" * 200] * 6)],
        ["d/" * limits.PATH_DEPTH + "f"],
        ["a", "a/b"],
        ["b", "a"],
    ],
)
def test_a_path_cannot_leave_its_folder_or_collide(enclave, new_upload, paths):
    upload = new_upload({path.format(folder=enclave.folder): b"x" for path in paths})
    with refusal("malformed", "path"):
        upload.complete()
    assert list(enclave.folder.rglob("*escaped")) == []
    plain = new_upload({f"file{number}": b"x" for number in range(len(paths))})
    assert "weights" in upload.finish(plain.index()).uploaded


@pytest.mark.parametrize("extra", [{"link": "../plan.toml"}, {"type": "symlink"}, {"mode": 0o4755}])
def test_an_index_cannot_name_a_link_or_a_mode(enclave, upload, extra):
    upload.send()
    index = json.loads(upload.index())
    index["files"][2] |= extra
    with refusal("malformed", "unknown key"):
        upload.finish(json.dumps(index).encode())
    assert_finishes_intact(enclave, upload)
    assert not any(path.is_symlink() for path in enclave.state.rglob("*"))


def test_a_party_cannot_upload_the_others_bundle(new_upload):
    with refusal("not_yours"):
        new_upload(bundle="prompts").begin()
    assert not new_upload(bundle="weights").begin().finished


def test_a_program_needs_its_entry_file(new_upload):
    with refusal("no_entry_file"):
        new_upload({"other.py": b"x"}, bundle="model_program").complete()
    program = new_upload({"model.py": b"x"}, bundle="model_program")
    assert "model_program" in program.complete().uploaded


@pytest.mark.parametrize(
    ("reason", "over", "within"),
    [
        ("over_budget", [8 * SEGMENT + 1], [8 * SEGMENT]),
        ("over_budget", [2**63, 2**63], [1, 1]),
        ("too_many_files", [0] * (limits.BUNDLE_FILES + 1), [0] * limits.BUNDLE_FILES),
        ("too_many_files", [], [0]),
    ],
)
def test_sizes_are_refused_before_any_byte_is_sent(new_upload, reason, over, within):
    with refusal(reason):
        new_upload().begin(over)
    assert len(new_upload().begin(within).received) == len(within)


def test_an_index_has_limits_on_its_folders_and_its_length(new_upload):
    def in_folders(count):
        return new_upload({f"{number:05}/f": b"" for number in range(count)})

    with refusal("malformed", "folders"):
        in_folders(limits.BUNDLE_FOLDERS + 1).complete()
    upload = in_folders(limits.BUNDLE_FOLDERS)
    upload.begin()
    with refusal("too_many_files"):
        upload.finish(upload.index().ljust(limits.INDEX_BYTES + 1))
    assert "weights" in upload.finish().uploaded


def test_a_stream_cannot_go_on_for_ever(new_upload):
    upload = new_upload({"a": b"x"})
    upload.begin()
    upload.send(upload.segments() * limits.SEGMENT_REPEATS)
    with refusal("too_many_segments"):
        upload.send(upload.segments() * (limits.SEGMENT_REPEATS + 1))


def test_a_deeply_nested_index_is_refused(enclave, upload):
    with refusal("malformed"):
        upload.finish(b'{"files":' + b"[" * 1_000_000)
    assert_finishes_intact(enclave, upload)
