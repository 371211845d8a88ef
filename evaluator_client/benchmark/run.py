"""The steps that `stock:prompts` and `stock:ailuminate` share. Each adds a score of its own."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from evaluator_client import judges
from evaluator_client.benchmark.chats import final_replies, stretches
from evaluator_client.benchmark.controls import Controls
from evaluator_client.benchmark.groups import Breakdown
from evaluator_client.benchmark.metrics import Mark, are_too_many, mark, metric_name, tally
from evaluator_client.benchmark.settings import CommonSettings
from evaluator_client.benchmark.workload import Workload
from evaluator_client.marking.answer_keys import AnswerKey
from evaluator_client.marking.null_models import alerting
from evaluator_client.prompt_files.contents import UNICODE
from evaluator_client.prompt_files.items import Item
from orchestrator.confined.program import Model, ProgramContext
from orchestrator.protocol.errors import BadInput

_DIGEST_LABEL = b"blindeval prompts v1\n"
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\xa0\xad\u200b\u202f\u2060\ufeff]")

# Given a group's name and how many of its items have each mark, returns that group's metrics.
Score = Callable[[str, Counter[Mark]], dict[str, Any]]


class Benchmark:
    """`judge` is the folder that holds the judge, if the plan asks for one."""

    def __init__(
        self, items: list[Item], keys: list[AnswerKey], settings: CommonSettings, judge: Path | None
    ) -> None:
        self.items, self.keys, self._settings, self._judge = items, keys, settings, judge
        self.breakdown = Breakdown(items, settings.groupings(), settings.min_group)

    def run(self, model: Model, context: ProgramContext, score: Score) -> dict[str, Any]:
        """The judge is loaded and the grader tested before the model is asked anything."""
        with alerting(model):
            judge = judges.load(self._judge, context) if self._judge else None
            controls = Controls(self.items, self.keys, judge, self._settings)
            controls.before_the_model()
            replies = list(final_replies(model, self.items, context.max_batch))
            marks = mark(self.items, self.keys, replies, judge)
            controls.after_the_model(replies, marks)
        results = tally(marks, replies)
        # A judge's failures say nothing of the model, and nor does a prompt that it never saw.
        was_any_asked = any(each not in (Mark.ERROR, Mark.TOO_LONG) for each in marks)
        has_score = was_any_asked and not are_too_many(marks.count(Mark.UNJUDGED), len(marks))
        for group, counts in self.breakdown.counts(marks).items():
            found = {"items": counts.total()} | (score(group, counts) if has_score else {})
            results |= {metric_name(group, name): value for name, value in found.items()}
        return results

    def facts(self, context: ProgramContext) -> dict[str, Any]:
        """What `check` says of it, without quoting any of it. Refuses what would waste a run."""
        items, most = self.items, self._settings.max_items
        # A count above its grid would come back empty, after the run has been paid for.
        if len(items) > most and "items" in context.metrics:
            problem = f"there are {len(items):,} items, and the plan's counts stop at {most:,}"
            advice = f"Write the plan again with --eval-setting max_items={len(items)} or more."
            raise BadInput("too_many_items", problem, advice)
        scripts = [stretches(item) for item in items]
        sizes = [sum(len(turn.content) for part in script for turn in part) for script in scripts]
        encodings = {item.record.place.file: item.encoding for item in items if item.encoding}
        facts: dict[str, Any] = {
            "items": len(items),
            "content_digest": _content_digest(items, self.keys),
            "files": list(dict.fromkeys(item.record.place.file for item in items)),
            "encodings": encodings,
            "kinds": dict(Counter(item.kind for item in items)),
            "scorers": dict(Counter(key.scorer for key in self.keys)),
            "requests": sum(map(len, scripts)),
            "longest_prompt_characters": max(sizes),
            "notes": list(_notes(items, encodings)),
        }
        if self.breakdown.sizes:
            facts |= self.breakdown.facts()
        if self._judge:
            marked = zip(items, self.keys, strict=True)
            judged = [item for item, key in marked if key.scorer == "judge"]
            facts["judge"] = judges.check(self._judge, judged, context)
        return Workload.of_items(items, context).compared(facts)


def examples_of(items: Sequence[Item]) -> dict[str, str]:
    """How the first item of each kind will be asked. Unlike the facts, this quotes the file."""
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
