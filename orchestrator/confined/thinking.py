"""Separates a reasoning model's thought from its answer.

This module is imported inside the sandbox, so it uses the standard library alone.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<mm:think>": "</mm:think>",
    "<|inner_prefix|>": "<|inner_suffix|>",
    "<|channel>thought": "<channel|>",
}
CHANNEL = "<|channel|>"
_CHANNEL_MARKS = (CHANNEL, "<|constrain|>", "<|message|>", "<|start|>", "<|end|>")
_MARKS = frozenset([*TAGS, *TAGS.values(), *_CHANNEL_MARKS])

_OPENERS, _CLOSERS = ("|".join(map(re.escape, tags)) for tags in (TAGS, TAGS.values()))
_OPENER = re.compile(_OPENERS)
_ANY_TAG = re.compile(f"{_OPENERS}|{_CLOSERS}")
# A reply may talk about a tag: in quotes, or an opening one in the middle of a line.
_CLOSER = re.compile(rf"(?<![`'\"])(?:{_CLOSERS})|(?:{_CLOSERS})(?![`'\"])")
_OPENER_OF_A_LINE = re.compile(rf"^[ \t]*(?:{_OPENERS})", re.MULTILINE)

# A harmony message names its recipient either before its channel or after it.
_HEADER = re.compile(
    r"(?:to=(?P<early>[^\s<]{1,200}) ?)?<\|channel\|> ?(?P<channel>\w*)"
    r"(?: to=(?P<late>[^\s<]{1,200}))?[^<]{0,200}(?:<\|constrain\|>[ \w]*)?(?:<\|message\|>|\Z)"
)
_RECIPIENT_SO_FAR = re.compile(r" to(=[^\s<]*(<[|a-z]*)?)?")
_MESSAGE_END = re.compile(r"<\|(?:end|return|call|start)\|>")
# What is left of harmony's channels when a decoder drops special tokens.
_BARE_ANALYSIS, _BARE_FINAL = re.compile(r"analysis(?=[A-Z]|.*assistantfinal)"), "assistantfinal"


class Split(NamedTuple):
    """`is_open` means that the thought never closed, so there is no text."""

    thinking: str
    text: str
    is_open: bool = False


class _Message(NamedTuple):
    channel: str
    recipient: str
    body: str

    @property
    def is_call(self) -> bool:
        return self.channel == "commentary" and bool(self.recipient)


class ThoughtDecoder:
    """Decodes with a tokenizer, and drops each special token that does not mark a thought."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.items()
        self._unread = {n for n, token in added if token.special and token.content not in _MARKS}

    def __call__(self, ids: Iterable[int]) -> str:
        text: str = self._tokenizer.decode([n for n in map(int, ids) if n not in self._unread])
        return text


def opens_thought(prompt: str) -> bool:
    """Whether a template has left the model inside a thought."""
    return prompt.rstrip().endswith((*TAGS, f"{CHANNEL}analysis<|message|>"))


def has_marker(text: str) -> bool:
    """Whether anything in the text could begin or end a thought."""
    return CHANNEL in text or "<|message|>" in text or bool(_ANY_TAG.search(text))


def may_open_thought(start: str) -> bool:
    """Whether a reply is too short to show if it begins with a thought."""
    begun = start.lstrip()
    is_part = any(marker.startswith(begun) for marker in (*TAGS, CHANNEL))
    return is_part or bool(_RECIPIENT_SO_FAR.fullmatch(start))


def thought_starts(reply: str) -> list[int]:
    """Where in a reply a tag opens a thought."""
    return [opener.end() - len(opener[0].lstrip()) for opener in _OPENER_OF_A_LINE.finditer(reply)]


def channel_calls(reply: str) -> list[tuple[str, str]]:
    """The name and the arguments of each call in harmony's channels. A thought makes none."""
    messages = _messages(reply) if CHANNEL in reply else []
    return [
        (each.recipient.removeprefix("functions."), each.body) for each in messages if each.is_call
    ]


def closes_unopened_thought(reply: str) -> bool:
    """The sign that the template wrote the opening tag."""
    closer = _CLOSER.search(reply)
    return closer is not None and not _OPENER.search(reply, 0, closer.start())


def split_thinking(reply: str, opened: bool = False) -> Split:
    """`opened` says that the prompt holds the opening tag. The answer loses only leading space."""
    head = f"{CHANNEL}analysis<|message|>" if opened else ""
    if CHANNEL in reply and (messages := _messages(head + reply)):
        return _from_channels(messages)
    if _BARE_ANALYSIS.match(reply):
        thought, final, text = reply.removeprefix("analysis").partition(_BARE_FINAL)
        return Split(thought, text.lstrip(), not final)
    end = max((closer.end() for closer in _CLOSER.finditer(reply)), default=0)
    thought, text = reply[:end], reply[end:]
    if (opened and not end) or _OPENER_OF_A_LINE.search(text):
        return Split(_without_tags(reply), "", is_open=True)
    if not end:
        return Split("", reply)
    if not (opened or text.strip()) and (opener := _OPENER.search(thought)):
        text, thought = thought[: opener.start()].rstrip(), thought[opener.start() :]
    return Split(_without_tags(thought), text.lstrip())


def _without_tags(thought: str) -> str:
    return _ANY_TAG.sub("\n", thought).strip()


def _messages(reply: str) -> list[_Message]:
    headers = list(_HEADER.finditer(reply))
    ends = [*(header.start() for header in headers[1:]), len(reply)]
    return [
        _Message(
            header["channel"],
            header["early"] or header["late"] or "",
            _MESSAGE_END.split(reply[header.end() : end], maxsplit=1)[0],
        )
        for header, end in zip(headers, ends, strict=False)
    ]


def _from_channels(messages: list[_Message]) -> Split:
    said = [each for each in messages if not each.is_call]
    finals = [each.body for each in said if each.channel == "final"]
    thinking = "\n".join(each.body for each in said if each.channel != "final").strip()
    return Split(thinking, "\n".join(finals), not finals and len(said) == len(messages))
