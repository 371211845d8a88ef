import pytest

from enclave.run.supervisor import LOG_BYTES, LoadLog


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
