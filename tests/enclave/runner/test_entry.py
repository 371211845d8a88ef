import errno

import pytest

from enclave.runner.entry import cause_of
from orchestrator.protocol.outcomes import Cause
from orchestrator.receipt.view import advice_for, cause_words


class OutOfMemoryError(RuntimeError):
    """As torch names it."""


def wrapped(error):
    outer = RuntimeError()
    outer.__cause__ = error
    return outer


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OutOfMemoryError(), "out_of_gpu_memory"),
        (MemoryError(), "out_of_memory"),
        (OSError(errno.ENOMEM, ""), "out_of_memory"),
        (wrapped(ModuleNotFoundError()), "missing_import"),
        (wrapped(KeyError()), "while_answering"),
        (SystemExit(3), "while_answering"),
    ],
)
def test_an_error_gives_its_most_exact_cause(error, cause):
    assert cause_of(error, Cause.WHILE_ANSWERING) == cause


def test_each_cause_has_words_and_advice_of_its_own():
    assert len({advice_for(cause) for cause in Cause}) == len(Cause)
    assert all(cause in cause_words(cause) for cause in Cause)
