"""Compares a benchmark's work with the plan, so that `check` finds what would waste a run.

The evaluator has neither the owner's tokenizer nor the model, so tokens, replies and time are
estimates. What cannot fit by the most hopeful estimate is refused. What may not fit gets a note.
"""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, Self

from evaluator_client.benchmark.chats import stretches
from evaluator_client.prompt_files.items import Item
from orchestrator.confined.program import GenerateRequest, LikelihoodRequest, ProgramContext
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB, RESPONSES_BYTES

_CHINESE_AND_JAPANESE = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_KOREAN = "\uac00-\ud7af"
_OTHERS_WITHOUT_SPACES = "\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese and Khmer
_SIGNS = r"!-/:-@\[-`{-~"
# About the longest tokens of the largest vocabularies, which never span a space.
_LONGEST_TOKEN = re.compile(
    f"[{_CHINESE_AND_JAPANESE}]{{1,3}}|[{_KOREAN}]{{1,4}}|[{_OTHERS_WITHOUT_SPACES}]{{1,6}}"
    rf"|[{_SIGNS}]?[^\s\d{_SIGNS}{_CHINESE_AND_JAPANESE}{_KOREAN}{_OTHERS_WITHOUT_SPACES}]{{1,16}}"
    rf"|[{_SIGNS}]?\d{{1,4}}|[{_SIGNS}]{{1,16}}"
)
# And those of a small vocabulary that was made for English. It spells other scripts out in bytes.
_SHORT_ASCII_TOKEN = re.compile(rf"[A-Za-z]{{1,4}}|[0-9{_SIGNS}\n]|\s\s+")
_TEMPLATE_TOKENS, _TEMPLATE_TOKENS_PER_TURN = 32, 6

_BYTES_PER_TOKEN = 4
# Around each request or reply in a frame, and around each released reply.
_FRAMING_BYTES, _RELEASED_LINE_BYTES = 16, 48
_RELEASED = "release.responses_bytes"

# Tokens read and written in a second, over a whole batch, by a model of a few billion parameters.
# These are assumed.
_PROCESSOR, _GPU = (300, 50), (20_000, 2000)
_FASTEST = (1_000_000, 100_000)


def fewest_tokens(text: str) -> int:
    return len(_LONGEST_TOKEN.findall(text))


def most_tokens(text: str) -> int:
    other_bytes = _size(text) - len(text.encode("ascii", errors="ignore"))
    return len(_SHORT_ASCII_TOKEN.findall(text)) + other_bytes


def has_plan(context: ProgramContext) -> bool:
    return bool(context.metrics or context.settings)


class Workload:
    """Add every request of a run, and then pass `check`'s facts through `compared`."""

    def __init__(self, context: ProgramContext) -> None:
        self._context = context
        self._calls = self._replies = self._request_bytes = 0
        self._certain_calls = self._certain_bytes = 0
        self._answer_tokens = self._resent_bytes = 0
        self._context_needed = 0
        self._over: list[tuple[int, str]] = []
        self._tight: list[str] = []

    @classmethod
    def of_items(cls, items: Iterable[Item], context: ProgramContext) -> Self:
        work = cls(context)
        for item in items:
            parts = stretches(item)
            for replies in range(len(parts)):
                chat = tuple(turn for part in parts[: replies + 1] for turn in part)
                work.add(GenerateRequest(chat), item.record.place, earlier_replies=replies)
        return work

    def add(
        self,
        request: GenerateRequest | LikelihoodRequest,
        place: object,
        *,
        times: int = 1,
        earlier_replies: int = 0,
        is_certain: bool = True,
    ) -> None:
        """`place` names the request in messages. `earlier_replies` will be part of its chat.

        A request that is not certain depends on what the model does, and causes no refusal.
        """
        text = "\n".join(_texts(request))
        size = _size(text)
        self._calls += times
        self._request_bytes += times * size
        self._certain_calls += times * is_certain
        self._certain_bytes += times * size * is_certain
        if isinstance(request, LikelihoodRequest):
            if not request.rolling:  # which an engine scores in windows
                self._measure(text, place, 0, 0, is_certain)
            return
        limit = self._context.max_new_tokens
        answer = min(request.max_new_tokens or limit, limit)
        self._replies += times
        self._answer_tokens += times * answer
        self._resent_bytes += times * earlier_replies * answer * _BYTES_PER_TOKEN
        turns = len(request.messages) + earlier_replies
        template = _TEMPLATE_TOKENS + turns * _TEMPLATE_TOKENS_PER_TURN if turns else 0
        self._measure(text, place, template + earlier_replies * answer, answer, is_certain)

    def compared(self, facts: dict[str, Any]) -> dict[str, Any]:
        """`facts`, with the work's size and notes on what may not fit. Refuses what cannot."""
        read = (self._request_bytes + self._resent_bytes) // _BYTES_PER_TOKEN
        thought = 0 if self._context.thinking == "off" else self._context.thinking_tokens
        written = self._answer_tokens + self._replies * min(thought, self._context.context_tokens)
        fast, slow = _seconds(read, written, _GPU), _seconds(read, written, _PROCESSOR)
        notes = [*self._check_room(), *self._check_budgets(written), *self._check_time(fast, slow)]
        size = {
            "calls": self._calls,
            "context_tokens_at_most": self._context_needed,
            "minutes_on_a_gpu_at_most": math.ceil(fast / 60),
            "minutes_on_a_processor_at_most": math.ceil(slow / 60),
        }
        return facts | {"estimates": size, "notes": [*facts.get("notes", []), *notes]}

    def _measure(self, text: str, place: object, added: int, answer: int, is_certain: bool) -> None:
        width = self._context.context_tokens
        # Counting is slow, and no token is shorter than a byte.
        if _size(text) + added + answer <= min(width, self._context_needed):
            return
        needed = most_tokens(text) + added + answer
        self._context_needed = max(self._context_needed, needed)
        if needed > width:
            if is_certain and (fewest := fewest_tokens(text)) + bool(answer) > width:
                self._over.append((fewest, str(place)))
            else:
                self._tight.append(str(place))

    def _check_room(self) -> Iterator[str]:
        width = self._context.context_tokens
        wider = f"Set interface.context_tokens = {math.ceil(self._context_needed / 256) * 256}"
        if self._over and has_plan(self._context):
            tokens, place = max(self._over)
            others = f", and {len(self._over) - 1:,} more are too long" * (len(self._over) > 1)
            raise BadInput(
                "prompt_too_long",
                f"{place} makes a prompt of at least {tokens:,} tokens, which cannot fit the "
                f"plan's context of {width:,}{others}",
                f"{wider}, if the model has that much, or shorten the prompts.",
            )
        if places := [*(place for _, place in self._over), *self._tight]:
            more = f" and {len(places) - 1:,} more" * (len(places) > 1)
            yield (
                f"May not fit a context of {width:,} tokens with a whole reply, depending on the "
                f"model's tokenizer: {places[0]}{more}. {wider} to be sure."
            )

    def _check_budgets(self, written: int) -> Iterator[str]:
        for key, allowed, least, most, what in self._budgets(written):
            loss = "the run would end without a score"
            advice = f"Set {key} = {most}."
            if key == _RELEASED:
                loss = "some replies would be left out"
            if key == _RELEASED and most > RESPONSES_BYTES:
                advice = f"Set {key} = {RESPONSES_BYTES}, its largest value, or ask fewer prompts."
            if least > allowed and has_plan(self._context):
                problem = f"the benchmark needs at least {least:,} {what} and the plan allows"
                raise BadInput("over_budget", f"{problem} {allowed:,}, so {loss}", advice)
            if most > allowed:
                yield (
                    f"The benchmark may need {most:,} {what}. The plan allows {allowed:,}, "
                    f"and beyond that {loss}. {advice}"
                )

    def _budgets(self, written: int) -> Iterator[tuple[str, int, int, int, str]]:
        """A key of the plan, its value, the least and the most that the work needs, and of what."""
        context = self._context
        certain, framing = self._certain_calls, self._calls * _FRAMING_BYTES
        yield "budgets.calls", context.max_calls, certain, self._calls, "calls"
        least = _mib(self._certain_bytes)
        most = _mib(self._request_bytes + self._resent_bytes + 4 * framing)
        yield "budgets.request_mib", context.request_mib, least, most, "MiB of requests"
        least = _mib(certain * _FRAMING_BYTES // 2)
        most = _mib(written * _BYTES_PER_TOKEN + framing)
        yield "budgets.response_mib", context.response_mib, least, most, "MiB of replies"
        if context.responses_bytes:
            least = min(min(certain, self._replies) * _RELEASED_LINE_BYTES // 2, RESPONSES_BYTES)
            most = self._replies * _RELEASED_LINE_BYTES + self._answer_tokens * _BYTES_PER_TOKEN
            yield _RELEASED, context.responses_bytes, least, most, "bytes of released replies"

    def _check_time(self, fast: int, slow: int) -> Iterator[str]:
        allowed = self._context.run_seconds
        least = _seconds(self._certain_bytes // _BYTES_PER_TOKEN, self._certain_calls, _FASTEST)
        if least > allowed and has_plan(self._context):
            problem = f"no model could answer {self._calls:,} calls in the plan's {allowed:,} s"
            advice = f"Set budgets.run_seconds = {fast} for a GPU, or {slow} without one."
            raise BadInput("over_budget", problem, advice)
        if slow > allowed:
            yield (
                f"If every reply is as long as allowed, a model of a few billion parameters needs "
                f"roughly {fast:,} s on a GPU and {slow:,} s without one. The plan ends the run "
                f"without a score after {allowed:,} s: set budgets.run_seconds to suit the model."
            )


def _seconds(read: int, written: int, speed: tuple[int, int]) -> int:
    return math.ceil(read / speed[0] + written / speed[1])


def _texts(request: GenerateRequest | LikelihoodRequest) -> Iterator[str]:
    if isinstance(request, LikelihoodRequest):
        yield request.context + request.continuation
        return
    yield request.text
    for turn in request.messages:
        yield turn.content
        yield from (f"{call.name} {call.arguments}" for call in turn.tool_calls)
    yield from (f"{tool.name} {tool.description} {tool.parameters}" for tool in request.tools)


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _mib(size: int) -> int:
    return math.ceil(size / MIB)
