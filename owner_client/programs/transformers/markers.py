"""Thought markers that are a model's own, as its tokenizer shows them."""

import re
from typing import Any

from orchestrator.confined.thinking import has_marker

_THOUGHT_FIELDS = ("reasoning_content", "thinking", "reasoning")
_THOUGHT_TOKEN = re.compile(r"[<\[].*(think|thought|reason).*[>\]]", re.IGNORECASE)
# How a closing token's name differs from its opening token's.
_CLOSING_TO_OPENING = (("/", ""), ("end", "start"), ("end", "begin"), ("END", "START"))


def own_markers(tokenizer: Any) -> dict[str, str]:
    """Each marker that `split_thinking` does not know, with the one that it stands for."""
    markers: dict[str, str] = {}
    for openers, closers in _declared(tokenizer) + _paired_tokens(tokenizer):
        if openers and closers and not any(map(has_marker, openers)):
            markers |= dict.fromkeys(closers, "</think>") | dict.fromkeys(openers, "<think>")
    return markers


def _declared(tokenizer: Any) -> list[tuple[list[str], list[str]]]:
    fields = (getattr(tokenizer, "response_template", None) or {}).get("fields", {})
    thoughts = [fields[name] for name in _THOUGHT_FIELDS if name in fields]
    return [(_listed(each.get("open")), _listed(each.get("close"))) for each in thoughts]


def _paired_tokens(tokenizer: Any) -> list[tuple[list[str], list[str]]]:
    names = set(filter(_THOUGHT_TOKEN.fullmatch, tokenizer.get_added_vocab()))
    pairs = [(name.replace(*change, 1), name) for name in names for change in _CLOSING_TO_OPENING]
    return [([opener], [closer]) for opener, closer in pairs if opener in names - {closer}]


def _listed(markers: str | list[str] | None) -> list[str]:
    return [markers] if isinstance(markers, str) else markers or []
