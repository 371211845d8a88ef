"""When a reply has to end. Its thought has one budget, and its answer has another and the stops."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.confined.program import StopReason
from orchestrator.confined.thinking import has_marker, may_open_thought
from owner_client.programs.answers import Answer, read_answer

# A marker can take a token for each of its bytes, and have white space beside it.
MARKER_TOKENS = 32


@dataclass(frozen=True)
class Limits:
    """With no `thinking_tokens`, a thought counts against `answer_tokens`."""

    answer_tokens: int
    thinking_tokens: int
    room: int  # what the prompt leaves of the context
    stops: list[str]
    opened: bool  # the prompt ends inside a thought
    may_be_open: bool  # the model may think here with no opening tag

    @property
    def total(self) -> int:
        return min(self.room, self.answer_tokens + self.thinking_tokens)


class Allowance:
    """Follows one reply. It reads the whole of it only where the reply might end or change part."""

    def __init__(self, limits: Limits, decode: Callable[[list[int]], str]) -> None:
        self._limits = limits
        self._decode = decode
        self._thought_tokens = limits.thinking_tokens or limits.answer_tokens
        self._next_reading = min(self._thought_tokens, limits.answer_tokens)
        self._is_thinking = False
        # A token is at least a byte, so a stop that has just appeared lies within this tail.
        self._reach = 1 + max((len(stop.encode()) for stop in limits.stops), default=0)
        self.has_thought = False

    def goes_on(self, ids: list[int]) -> bool:
        if len(ids) >= self._limits.room:
            return False
        if len(ids) < self._next_reading and not self._shows_a_change(ids):
            return True
        answer = self._read(ids)
        self._is_thinking = answer.is_open
        self._next_reading = len(ids) + 1
        if answer.is_open:
            self._next_reading = self._thought_tokens
        elif self._limits.may_be_open and not answer.has_thought:
            self._is_thinking = True  # Only a closing tag would show it, so one is waited for.
            self._next_reading = max(self._thought_tokens, self._limits.answer_tokens)
        elif not answer.has_thought and may_open_thought(self._decode(ids)):
            # Neither a stop nor a low limit may pass half a marker off as the answer.
            if len(ids) < MARKER_TOKENS:
                return True
            return not answer.is_stopped and len(ids) < self._limits.answer_tokens
        elif answer.is_stopped:
            return False
        elif answer.has_thought and not answer.has_begun:
            return len(ids) < self._limits.total + MARKER_TOKENS
        else:
            self._next_reading = self._end(ids, answer)
        return len(ids) < self._next_reading

    def settled(self, ids: list[int], met_end_token: bool) -> tuple[list[int], StopReason]:
        """The reply without the tokens that were only looked at, and why it ended."""
        answer = self._read(ids)
        self.has_thought = answer.has_thought
        if len(ids) >= self._limits.answer_tokens and not answer.is_open:
            end = self._end(ids, answer)
            if len(ids) >= end:
                ids, met_end_token = ids[:end], False
                answer = self._read(ids)
        return ids, "stop" if met_end_token or answer.is_stopped else "length"

    def _read(self, ids: list[int]) -> Answer:
        return read_answer(self._decode(ids), self._limits.opened, self._limits.stops)

    def _shows_a_change(self, ids: list[int]) -> bool:
        if self._is_thinking:
            return has_marker(self._decode(ids[-MARKER_TOKENS:]))
        if not self._limits.stops:
            return False
        tail = self._decode(ids[-self._reach :])
        return any(stop in tail for stop in self._limits.stops)

    def _end(self, ids: list[int], answer: Answer) -> int:
        """How long the reply may be, with the answer counted from its first word."""
        if not (answer.has_thought and self._limits.thinking_tokens):
            return self._limits.answer_tokens

        def is_answering(last: int) -> bool:
            early = read_answer(self._decode(ids[: last + 1]), self._limits.opened, ())
            return early.has_thought and early.has_begun

        return bisect_left(range(len(ids)), True, key=is_answering) + self._limits.answer_tokens
