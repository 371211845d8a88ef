"""Decodes what the evaluator's own model wrote, so that its thought can still be told apart."""

from collections.abc import Iterable
from typing import Any

from orchestrator.confined.thinking import TAGS

_CHANNEL_MARKS = ("<|channel|>", "<|constrain|>", "<|message|>", "<|start|>", "<|end|>")
_MARKS = frozenset([*TAGS, *TAGS.values(), *_CHANNEL_MARKS])


class ThoughtDecoder:
    """Leaves out special tokens, except those that mark where a thought begins and ends."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.items()
        self._unread = {n for n, token in added if token.special and token.content not in _MARKS}

    def __call__(self, ids: Iterable[int]) -> str:
        text: str = self._tokenizer.decode([n for n in map(int, ids) if n not in self._unread])
        return text
