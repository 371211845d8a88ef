import os

import pytest

from enclave.run.load_log import LOG_BYTES, LoadLog, hide_size
from orchestrator.protocol.limits import MIB


def test_a_long_log_keeps_its_start_and_its_end():
    log = LoadLog(lambda: False)
    log.sink.write(b"first" + b"x" * 5 * LOG_BYTES + b"last")
    kept = log.close()
    assert (kept[:5], kept[-4:], kept.count(b"left out")) == (b"first", b"last", 1)
    assert len(kept) <= LOG_BYTES


@pytest.mark.parametrize(("has_loaded", "kept"), [(True, b""), (False, b"a prompt")])
def test_nothing_is_kept_once_the_model_has_loaded(has_loaded, kept):
    log = LoadLog(lambda: has_loaded)
    log.sink.write(b"a prompt")
    assert log.close() == kept


def footprint(*folders):
    entries = [path for folder in folders for path in folder.rglob("*")]
    return len(entries), sum(path.stat().st_blocks for path in entries) * 512 // MIB


def test_benchmarks_of_different_sizes_take_the_same_room(tmp_path):
    bare, padded = set(), set()
    for files, size in ((1, 10), (7, MIB)):
        secret, padding = tmp_path / f"secret-{files}", tmp_path / f"padding-{files}"
        secret.mkdir(), padding.mkdir()
        for number in range(files):
            (secret / str(number)).write_bytes(os.urandom(size))
        hide_size(secret, padding)
        bare.add(footprint(secret))
        entries, mib = footprint(secret, padding)
        padded.add((entries, mib in (63, 64)))
    assert (len(bare), padded) == (2, {(64, True)})


def is_cached(path):
    with path.open("rb") as file:
        try:
            return bool(os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT))
        except BlockingIOError:
            return False
        except OSError:
            pytest.skip("this file system does not say what is in its cache")


def test_the_benchmark_leaves_the_page_cache(tmp_path):
    secret, padding = tmp_path / "secret", tmp_path / "padding"
    secret.mkdir(), padding.mkdir()
    (prompts := secret / "prompts").write_bytes(os.urandom(MIB))
    assert is_cached(prompts)
    hide_size(secret, padding)
    assert not is_cached(prompts)
