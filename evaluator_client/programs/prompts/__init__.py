"""`stock:prompts`: asks the questions in a prompt file and marks the replies."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evaluator_client import judges
from evaluator_client.benchmark import summary
from evaluator_client.benchmark.chats import GREEDY, final_replies
from evaluator_client.benchmark.controls import Controls
from evaluator_client.benchmark.groups import Breakdown, parse_groups
from evaluator_client.benchmark.metrics import (
    COUNTS_OF_A_JUDGE,
    COUNTS_OF_ANY_RUN,
    Mark,
    check_counts_fit,
    check_plan,
    count,
    has_a_score,
    mark,
    share,
    tally,
)
from evaluator_client.benchmark.mocks import mock_rows, write_rows
from evaluator_client.benchmark.settings import PromptSettings, waivers
from evaluator_client.benchmark.workload import Workload, has_plan
from evaluator_client.marking.answer_keys import AnswerKey, answer_keys
from evaluator_client.marking.null_models import ControlFailed, alerting
from evaluator_client.prompt_files.items import Item, read_items
from orchestrator.confined.program import Model, ProgramContext, Setting
from orchestrator.confined.stock import StockEvaluation
from orchestrator.protocol.errors import BadInput

_SCORES = ("accuracy", "correct")
_UNMARKED = (
    "No column holds answers. To mark these prompts, a plan needs --eval-code stock:ailuminate, "
    "--eval-setting scorer=judge or --eval-setting answer_column=NAME."
)


def evaluate(model: Model, data_dir: Path) -> dict[str, float | int]:
    """The entry point. Items, groups and the judge are ready before the model is asked anything."""
    context = ProgramContext.current()
    settings = PromptSettings.of(context.settings)
    items = _read(data_dir, settings)
    keys = _keys(items, settings, context)
    breakdown = Breakdown(items, parse_groups(settings.groups), settings.min_group)
    with alerting(model):
        spec = judges.spec_in(data_dir) if settings.scorer == "judge" else None
        judge = judges.load(data_dir, context) if spec else None
        controls = Controls(items, keys, judge, spec, settings)
        controls.before_the_model()
        replies = list(final_replies(model, items, context.max_batch))
        marks = mark(items, keys, replies, judge)
        controls.after_the_model(replies, marks)
    passed = [each is Mark.PASSED for each in marks]
    results = tally(marks, replies) | _score("", sum(passed), len(items))
    for group, correct, size in breakdown.counts(passed):
        results |= _score(f"{group}/", correct, size)
    if not has_a_score(marks):
        results = {k: v for k, v in results.items() if k.rpartition("/")[2] not in _SCORES}
    return {name: results[name] for name in _offered(settings) if name in results}


def check(path: Path, context: ProgramContext) -> dict[str, Any]:
    """Read a file or a folder exactly as `evaluate` will, and describe it."""
    settings = PromptSettings.of(context.settings)
    check_plan(settings.program, context, _offered(settings))
    items = _read(path, settings)
    check_counts_fit(len(items), settings.max_items, context)
    keys = _keys(items, settings, context)
    facts = summary.summarise(items, keys)
    if keys[0].scorer == "none" and settings.scorer != "none":
        facts["notes"].insert(0, _UNMARKED)
    if settings.groups:
        facts |= Breakdown(items, parse_groups(settings.groups), settings.min_group).facts()
    if settings.scorer == "judge":
        judged = [item for item, key in zip(items, keys, strict=True) if key.scorer == "judge"]
        facts["judge"] = judges.check(path, judged, context)
    facts["controls"] = _check_controls(items, keys, settings, context)
    return Workload.of_items(items, context).compared(facts)


def examples(path: Path, context: ProgramContext) -> dict[str, str]:
    """How one item of each kind will be asked."""
    return summary.examples(_read(path, PromptSettings.of(context.settings)))


def write_mock(path: Path, out_file: Path, context: ProgramContext) -> int:
    """Write invented JSON Lines items of the kinds that `path` holds, and return their number."""
    settings = PromptSettings.of(context.settings)
    rows = mock_rows({item.kind for item in _read(path, settings)}, settings)
    return write_rows(rows, out_file, path)


def default_metrics(given: Mapping[str, Setting]) -> list[dict[str, Any]]:
    """Groups get counts, from which a reader can work out the share and its interval."""
    settings = PromptSettings.of(given)
    counted = ["items", "no_conclusion", "unfinished", *COUNTS_OF_A_JUDGE]
    counted += [f"{group}/{each}" for group in _groups(settings) for each in ("correct", "items")]
    metrics = [share("accuracy"), share("unanswered", "0.01")]
    metrics += [count(name, settings.max_items) for name in counted]
    return [metric for metric in metrics if metric["name"] in _offered(settings)]


def titles(given: Mapping[str, Setting]) -> dict[str, str]:
    """What a report calls each group and each group column."""
    groupings = parse_groups(PromptSettings.of(given).groups)
    return {
        name: title
        for grouping in groupings
        for name, title in {grouping.stem: grouping.column, **grouping.titles}.items()
    }


def _read(path: Path, settings: PromptSettings) -> list[Item]:
    if settings.scorer != "judge" and judges.is_in(path):
        raise BadInput(
            "judge_not_in_plan",
            "the prompts come with a judge, and no plan asks for one",
            'Pass a --plan with scorer = "judge" or stock:ailuminate, or move the judge away.',
        )
    columns = settings.columns()
    beside = [judges.FOLDER] if settings.scorer == "judge" else []
    items = list(read_items(path, columns, beside))
    if settings.choices_column and not any(item.options for item in items):
        raise BadInput("no_choices", "no item has any options", columns.advice("choices"))
    return items


def _keys(items: list[Item], settings: PromptSettings, context: ProgramContext) -> list[AnswerKey]:
    """Until a plan asks for something, a file with no answer column is only a list of prompts."""
    names = {name for item in items for name in item.record.names}
    has_column = "answer" in map(settings.columns().role_of, names)
    if not (has_plan(context) or has_column or any(i.answers for i in items)):
        settings = PromptSettings(scorer="none")
    return list(answer_keys(items, settings))


def _check_controls(
    items: list[Item], keys: list[AnswerKey], settings: PromptSettings, context: ProgramContext
) -> str:
    """Without the judge, which could only pass more replies. So a failure here is certain."""
    try:
        Controls(items, keys, None, None, settings).before_the_model()
    except ControlFailed as failure:
        if context.metrics:  # There is a plan, and its run would be held and counted.
            raise
        return f"{failure.message}, so a run would be held. {failure.advice}"
    if settings.scorer == "judge":
        return "those that need the judge run only in `rehearse` and in the enclave"
    return "no null model that the settings run beats the ceiling"


def _score(prefix: str, correct: int, items: int) -> dict[str, float | int]:
    counts: dict[str, float | int] = {f"{prefix}correct": correct, f"{prefix}items": items}
    return counts | ({f"{prefix}accuracy": correct / items} if items else {})


def _groups(settings: PromptSettings) -> list[str]:
    return [group for grouping in parse_groups(settings.groups) for group in grouping.titles]


def _offered(settings: PromptSettings) -> list[str]:
    scores = () if settings.scorer == "none" else _SCORES
    concluded = () if settings.scorer == "none" else ("no_conclusion",)
    judged = ("unjudged", *COUNTS_OF_A_JUDGE) if settings.scorer == "judge" else ()
    by_group = [f"{group}/{name}" for group in _groups(settings) for name in (*scores, "items")]
    return [*scores, "unanswered", *COUNTS_OF_ANY_RUN, *concluded, *judged, *by_group]


PROGRAM = StockEvaluation(
    evaluate=evaluate,
    check=check,
    write_mock=write_mock,
    default_metrics=default_metrics,
    titles=titles,
    settings=PromptSettings,
    examples=examples,
    waivers=waivers,
    decoding=GREEDY,
)
