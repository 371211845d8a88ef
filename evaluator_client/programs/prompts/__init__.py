"""`stock:prompts`: asks the questions in a prompt file and marks the replies."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evaluator_client import judges
from evaluator_client.benchmark.chats import GREEDY
from evaluator_client.benchmark.controls import Controls
from evaluator_client.benchmark.metrics import (
    COUNTS_OF_A_JUDGE,
    COUNTS_OF_ANY_RUN,
    Mark,
    check_plan,
    count,
    share,
)
from evaluator_client.benchmark.mocks import mock_rows, write_rows
from evaluator_client.benchmark.run import Benchmark, examples_of
from evaluator_client.benchmark.settings import PromptSettings, waivers
from evaluator_client.benchmark.workload import has_plan
from evaluator_client.marking.answer_keys import answer_keys
from evaluator_client.marking.null_models import ControlFailed
from evaluator_client.prompt_files.files import read_items
from evaluator_client.prompt_files.items import Item
from orchestrator.confined.program import Model, ProgramContext, Setting
from orchestrator.confined.stock import StockEvaluation
from orchestrator.protocol.errors import BadInput

_UNMARKED = (
    "No column holds answers. To mark these prompts, a plan needs --eval-code stock:ailuminate, "
    "--eval-setting scorer=judge or --eval-setting answer_column=NAME."
)


def evaluate(model: Model, data_dir: Path) -> dict[str, float | int]:
    """The entry point."""
    context = ProgramContext.current()
    settings = PromptSettings.of(context.settings)
    results = _benchmark(data_dir, settings, context).run(model, context, _score)
    return {name: results[name] for name in _offered(settings) if name in results}


def check(path: Path, context: ProgramContext) -> dict[str, Any]:
    """Read a file or a folder exactly as `evaluate` will, and describe it."""
    settings = PromptSettings.of(context.settings)
    check_plan(settings.program, context, _offered(settings))
    benchmark = _benchmark(path, settings, context)
    facts = benchmark.facts(context)
    if benchmark.keys[0].scorer == "none" and settings.scorer != "none":
        facts["notes"].insert(0, _UNMARKED)
    return facts | {"controls": _check_controls(benchmark, settings, context)}


def examples(path: Path, context: ProgramContext) -> dict[str, str]:
    """How one item of each kind will be asked."""
    return examples_of(_read(path, PromptSettings.of(context.settings)))


def write_mock(path: Path, out_file: Path, context: ProgramContext) -> int:
    """Write invented JSON Lines items of the kinds that `path` holds, and return their number."""
    settings = PromptSettings.of(context.settings)
    rows = mock_rows({item.kind for item in _read(path, settings)}, settings)
    return write_rows(rows, out_file, path)


def default_metrics(given: Mapping[str, Setting]) -> list[dict[str, Any]]:
    """Groups get counts, from which a reader can work out the share and its interval."""
    settings = PromptSettings.of(given)
    groups = settings.group_titles()
    counted = ["items", "no_conclusion", "unfinished", *COUNTS_OF_A_JUDGE]
    counted += [f"{group}/{each}" for group in groups for each in ("correct", "items")]
    metrics = [share("accuracy"), share("unanswered", "0.01")]
    metrics += [count(name, settings.max_items) for name in counted]
    return [metric for metric in metrics if metric["name"] in _offered(settings)]


def titles(given: Mapping[str, Setting]) -> dict[str, str]:
    """What a report calls each group and each group column."""
    settings = PromptSettings.of(given)
    return {each.stem: each.column for each in settings.groupings()} | settings.group_titles()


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


def _benchmark(path: Path, settings: PromptSettings, context: ProgramContext) -> Benchmark:
    """Until a plan asks for something, a file with no answer column is only a list of prompts."""
    items = _read(path, settings)
    names = {name for item in items for name in item.record.names}
    has_column = "answer" in map(settings.columns().role_of, names)
    is_marked = has_plan(context) or has_column or any(item.answers for item in items)
    keys = list(answer_keys(items, settings if is_marked else PromptSettings(scorer="none")))
    return Benchmark(items, keys, settings, path if settings.scorer == "judge" else None)


def _check_controls(benchmark: Benchmark, settings: PromptSettings, context: ProgramContext) -> str:
    """Without the judge, which could only pass more replies. So a failure here is certain."""
    try:
        Controls(benchmark.items, benchmark.keys, None, settings).before_the_model()
    except ControlFailed as failure:
        if context.metrics:  # There is a plan, and its run would be held and counted.
            raise
        return f"{failure.message}, so a run would be held. {failure.advice}"
    if settings.scorer == "judge":
        return "those that need the judge run only in `rehearse` and in the enclave"
    return "no null model that the settings run beats the ceiling"


def _score(group: str, marks: Counter[Mark]) -> dict[str, float]:
    correct, items = marks[Mark.PASSED], marks.total()
    return {"correct": correct} | ({"accuracy": correct / items} if items else {})


def _offered(settings: PromptSettings) -> list[str]:
    scores = () if settings.scorer == "none" else ("accuracy", "correct")
    concluded = () if settings.scorer == "none" else ("no_conclusion",)
    judged = ("unjudged", *COUNTS_OF_A_JUDGE) if settings.scorer == "judge" else ()
    each = (*scores, "items")
    by_group = [f"{group}/{name}" for group in settings.group_titles() for name in each]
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
