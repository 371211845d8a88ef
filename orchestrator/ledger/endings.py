"""How an attempt ended, and on whose word."""

from enum import StrEnum

from orchestrator.ledger.entries import Ended, Preempted
from orchestrator.protocol.outcomes import Outcome


class Remark(StrEnum):
    """Takes the place of an outcome, where that alone would mislead or there is none."""

    NEVER_LOADED = "never_loaded"
    INTERRUPTED_UNSIGNED = "interrupted_unsigned"
    PREEMPTED_SAYS_HOST = "preempted_says_host"


# None is an attempt with no result at all, which a party or the host may have withheld.
Ending = Outcome | Remark | None

_WORDS: dict[Ending, str] = {
    Outcome.INTERRUPTED: "interrupted by the enclave's signed word",
    Remark.NEVER_LOADED: "not counted because the model never loaded",
    Remark.INTERRUPTED_UNSIGNED: "interrupted on the keeper's word alone",
    Remark.PREEMPTED_SAYS_HOST: "with no receipt, pre-empted on the host's word alone",
    None: "with no recorded ending",
}


def ending_of(ended: Ended | None, preempted: Preempted | None) -> Ending:
    if ended is None:
        return Remark.PREEMPTED_SAYS_HOST if preempted else None
    if not ended.loaded:
        return Remark.NEVER_LOADED
    if ended.outcome is Outcome.INTERRUPTED and not ended.signature:
        return Remark.INTERRUPTED_UNSIGNED
    return ended.outcome


def ending_words(ending: Ending) -> str:
    return _WORDS.get(ending, str(ending))
