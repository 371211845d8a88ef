"""What `check` says about a benchmark, without quoting any of it."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from evaluator_client.benchmark.chats import stretches
from evaluator_client.marking.answer_keys import AnswerKey
from evaluator_client.prompt_files.contents import UNICODE
from evaluator_client.prompt_files.items import Item

_DIGEST_LABEL = b"blindeval prompts v1\n"
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\xa0\xad\u200b\u202f\u2060\ufeff]")


def summarise(items: Sequence[Item], keys: Sequence[AnswerKey]) -> dict[str, Any]:
    scripts = [stretches(item) for item in items]
    sizes = [sum(len(turn.content) for part in script for turn in part) for script in scripts]
    encodings = {item.record.place.file: item.encoding for item in items if item.encoding}
    return {
        "items": len(items),
        "content_digest": _content_digest(items, keys),
        "files": list(dict.fromkeys(item.record.place.file for item in items)),
        "encodings": encodings,
        "kinds": dict(Counter(item.kind for item in items)),
        "scorers": dict(Counter(key.scorer for key in keys)),
        "requests": sum(map(len, scripts)),
        "longest_prompt_characters": max(sizes),
        "notes": list(_notes(items, encodings)),
    }


def examples(items: Sequence[Item]) -> dict[str, str]:
    """How the first item of each kind will be asked. Unlike the summary, this quotes the file."""
    first = {item.kind: item for item in reversed(items)}
    return {
        kind: "\n[assistant]\n(the model's reply)\n".join(
            "\n".join(f"[{turn.role}]\n{turn.content}" for turn in part) for part in stretches(item)
        )
        for kind, item in sorted(first.items())
    }


def _content_digest(items: Sequence[Item], keys: Sequence[AnswerKey]) -> str:
    """Covers what is asked and what counts as right. Format, spelling and order do not matter."""
    lines = []
    for item, key in zip(items, keys, strict=True):
        turns = [(turn.role, turn.content) for turn in item.turns]
        scorer = key.scorer if key.answers else ""
        lines.append(json.dumps([turns, item.options, scorer, key.answers]))
    return "sha256:" + hashlib.sha256(_DIGEST_LABEL + "\n".join(sorted(lines)).encode()).hexdigest()


def _notes(items: Sequence[Item], encodings: dict[str, str]) -> Iterator[str]:
    first: dict[object, Item] = {}
    findings = {
        "Repeats an earlier prompt, and is counted again": [
            item for item in items if first.setdefault((item.turns, item.options), item) is not item
        ],
        "Has no-break spaces or invisible characters, which are sent as they are": [
            item for item in items if any(_INVISIBLE.search(turn.content) for turn in item.turns)
        ],
    }
    for finding, found in findings.items():
        if found:
            more = f" and {len(found) - 1} more" if len(found) > 1 else ""
            yield f"{finding}: {found[0].record.place}{more}"
    skipped = {item.record.place.file: item.record.rows_above_header for item in items}
    for file, rows in skipped.items():
        if rows > 1:
            yield f"Taken for a title, and skipped: {rows} rows above the header of {file}"
    for file, encoding in encodings.items():
        if encoding not in UNICODE:
            yield f"Not Unicode, so read as {encoding}. If that is wrong, set encoding: {file}"
