"""The steps that `stock:prompts` and `stock:ailuminate` share. Each adds a score of its own."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evaluator_client import judges
from evaluator_client.benchmark.chats import final_replies
from evaluator_client.benchmark.controls import Controls
from evaluator_client.benchmark.groups import Breakdown
from evaluator_client.benchmark.metrics import Mark, are_too_many, mark, metric_name, tally
from evaluator_client.benchmark.settings import CommonSettings
from evaluator_client.benchmark.summary import summarise
from evaluator_client.benchmark.workload import Workload
from evaluator_client.marking.answer_keys import AnswerKey
from evaluator_client.marking.null_models import alerting
from evaluator_client.prompt_files.items import Item
from orchestrator.confined.program import Model, ProgramContext
from orchestrator.protocol.errors import BadInput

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
        """What `check` says of it. Refuses what would waste a run."""
        items, most = self.items, self._settings.max_items
        # A count above its grid would come back empty, after the run has been paid for.
        if len(items) > most and "items" in context.metrics:
            problem = f"there are {len(items):,} items, and the plan's counts stop at {most:,}"
            advice = f"Write the plan again with --eval-setting max_items={len(items)} or more."
            raise BadInput("too_many_items", problem, advice)
        facts = summarise(items, self.keys)
        if self.breakdown.sizes:
            facts |= self.breakdown.facts()
        if self._judge:
            marked = zip(items, self.keys, strict=True)
            judged = [item for item, key in marked if key.scorer == "judge"]
            facts["judge"] = judges.check(self._judge, judged, context)
        return Workload.of_items(items, context).compared(facts)
