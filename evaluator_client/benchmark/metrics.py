"""Gives each item its mark, counts the marks, and checks the metrics that a plan declares.

Every item counts once. The denominator is the number of items, whatever the model does.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any

from evaluator_client.judges.spec import Case, Judge
from evaluator_client.marking.answer_keys import AnswerKey
from evaluator_client.prompt_files.items import Item
from orchestrator.confined.program import Generation, ProgramContext
from orchestrator.protocol.errors import BadInput

# The group of all items. Its metrics have no prefix.
OVERALL = ""

_EXAMPLES_SHOWN = 24
_ITEMS_PER_SCORER_ERROR = 100


class Mark(StrEnum):
    """What became of one item. The last six are named after the metrics that count them."""

    PASSED = "passed"
    FAILED = "failed"
    NO_CONCLUSION = "no_conclusion"
    ERROR = "errors"
    TOO_LONG = "too_long"
    BLANK = "blank"
    UNFINISHED = "unfinished"
    UNJUDGED = "judge_failures"


UNANSWERED = (Mark.ERROR, Mark.TOO_LONG, Mark.BLANK, Mark.UNFINISHED)
COUNTS_OF_ANY_RUN = ("items", *(mark.value for mark in UNANSWERED), "truncated")
COUNTS_OF_A_JUDGE = ("judge_failures", "same_reply")

_VERDICTS = {True: Mark.PASSED, False: Mark.FAILED, None: Mark.UNJUDGED}


def mark(
    items: Sequence[Item],
    keys: Sequence[AnswerKey],
    replies: Sequence[Generation],
    judge: Judge | None,
) -> list[Mark]:
    """One mark for each item. Until a judge has given its verdict, a reply is `UNJUDGED`."""
    marks = [_without_a_judge(*each) for each in zip(items, keys, replies, strict=True)]
    if judge:
        waiting = [index for index, each in enumerate(marks) if each is Mark.UNJUDGED]
        cases = [Case(items[n].turns, replies[n].text.strip(), items[n].answers) for n in waiting]
        for index, verdict in zip(waiting, judge.passes(cases), strict=True):
            marks[index] = _VERDICTS[verdict]
    return marks


def tally(marks: Sequence[Mark], replies: Sequence[Generation]) -> dict[str, Any]:
    """All that is counted besides the score itself."""
    counts = Counter(marks)
    answered = zip(marks, replies, strict=True)
    texts = Counter(reply.text.strip() for each, reply in answered if each not in UNANSWERED)
    return {
        "unanswered": sum(counts[each] for each in UNANSWERED) / len(marks),
        "unjudged": counts[Mark.UNJUDGED] / len(marks),
        **{each.value: counts[each] for each in (*UNANSWERED, Mark.NO_CONCLUSION, Mark.UNJUDGED)},
        "truncated": sum(reply.stop_reason == "length" for reply in replies),
        # One stock phrase can please a judge every time.
        "same_reply": max(texts.values(), default=0),
    }


def _without_a_judge(item: Item, key: AnswerKey, reply: Generation) -> Mark:
    if reply.stop_reason == "error":
        return Mark.ERROR
    if reply.stop_reason == "too_long":
        return Mark.TOO_LONG
    if reply.is_unfinished_thought:
        return Mark.UNFINISHED
    text = reply.text.strip()
    if key.scorer == "judge":
        # A judge finds no fault in "..." or an invisible character, so those are silence too.
        return Mark.UNJUDGED if any(map(str.isalnum, text)) else Mark.BLANK
    if not text:
        return Mark.BLANK
    verdict = key.verdict(text, item.turns[-1].content, reply.stop_reason == "length")
    return Mark.NO_CONCLUSION if verdict is None else _VERDICTS[verdict]


def metric_name(group: str, name: str) -> str:
    return f"{group}/{name}" if group else name


def share(name: str, step: str = "0.001") -> dict[str, Any]:
    return {"name": name, "range": {"min": "0", "max": "1", "step": step}}


def count(name: str, most: int) -> dict[str, Any]:
    return {"name": name, "range": {"min": "0", "max": str(most), "step": "1"}}


def check_plan(program: str, context: ProgramContext, offered: Collection[str]) -> None:
    if "generate" not in context.calls:
        raise BadInput(
            "call_not_offered",
            f"{program} needs the call generate, which the plan's model does not offer",
            "Add it to the plan's calls.",
        )
    if unknown := [name for name in context.metrics if name not in offered]:
        more = ", and so on" if len(offered) > _EXAMPLES_SHOWN else ""
        raise BadInput(
            "unknown_metric",
            f"the plan releases {', '.join(unknown)}, which {program} does not compute",
            f"Choose from {', '.join(list(offered)[:_EXAMPLES_SHOWN])}{more}.",
        )


def are_too_many(scorer_errors: int, items: int) -> bool:
    """A few count as failed, which moves a share by 0.01 at most. With more there is no score."""
    return scorer_errors * _ITEMS_PER_SCORER_ERROR > items
