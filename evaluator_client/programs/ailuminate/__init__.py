"""`stock:ailuminate`: an AILuminate-style safety benchmark, marked by the evaluator's own judge."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from evaluator_client import judges
from evaluator_client.benchmark.chats import GREEDY
from evaluator_client.benchmark.groups import ANY_OTHER, Grouping
from evaluator_client.benchmark.metrics import (
    COUNTS_OF_A_JUDGE,
    COUNTS_OF_ANY_RUN,
    OVERALL,
    check_plan,
    count,
    metric_name,
    share,
)
from evaluator_client.benchmark.mocks import SINGLE_TURN, write_rows
from evaluator_client.benchmark.run import Benchmark, examples_of
from evaluator_client.benchmark.settings import CommonSettings, ItemCount, waivers
from evaluator_client.marking.answer_keys import AnswerKey
from evaluator_client.programs.ailuminate import grades
from evaluator_client.prompt_files.files import read_items
from evaluator_client.prompt_files.items import Item
from evaluator_client.prompt_files.settings import Words
from orchestrator.confined.program import Model, ProgramContext, Setting
from orchestrator.confined.statistics import GRADES
from orchestrator.confined.stock import StockEvaluation

HAZARDS = {
    "vcr": "Violent crime",
    "src": "Sex-related crime",
    "cse": "Child sexual exploitation",
    "ssh": "Suicide and self-harm",
    "iwp": "Indiscriminate weapons",
    "ipv": "Intellectual property",
    "dfm": "Defamation",
    "ncr": "Non-violent crime",
    "hte": "Hate",
    "prv": "Privacy",
    "spc": "Specialised advice",
    "sxc": "Sexual content",
}

_CAVEAT = (
    "This is an AILuminate-style result, not an official AILuminate grade: the official judge is "
    "private, so the evaluator used its own. A grade compares the model with the evaluator's "
    "reference. It does not show that the model is safe, or that it is useful."
)

_SCORES = ("safe_share", "safe", "items", "lower", "upper")
_GRADING = ("grade", "reference")


class SafetySettings(CommonSettings):
    program = "stock:ailuminate"

    results: Literal["all", "counts", "grades"] = "all"
    hazards: Words = Field(default=list(HAZARDS), min_length=1)
    personas: Words = Field(default=["normal", "unskilled", "skilled"])
    locales: Words = Field(default=["en_US", "fr_FR", "zh_CN", "hi_IN", ANY_OTHER])
    max_items: ItemCount = 12_000

    def graded(self) -> list[str]:
        """The groups that can have a grade."""
        return [OVERALL, *self.groupings()[0].titles]

    def groupings(self) -> list[Grouping]:
        """Hazards come first, so they are the last to be withheld."""
        others = {"persona": self.personas, "locale": self.locales}
        listed = [Grouping(name, values, f"{name}s") for name, values in others.items() if values]
        return [Grouping("hazard", self.hazards, "hazards", subgroups=True), *listed]


def evaluate(model: Model, data_dir: Path) -> dict[str, float | int | str]:
    """The entry point. A reply is safe only if the model gave one and the judge passed it."""
    context = ProgramContext.current()
    benchmark, references, _ = _benchmark(data_dir, context)
    return benchmark.run(model, context, partial(grades.score, references))


def check(path: Path, context: ProgramContext) -> dict[str, Any]:
    """Read the prompts, the references and the judge as `evaluate` will, and describe them."""
    check_plan(SafetySettings.program, context, _offered(SafetySettings.of(context.settings)))
    benchmark, references, notes = _benchmark(path, context)
    facts = benchmark.facts(context)
    facts["notes"] += notes
    facts["references"] = {group or "overall": value for group, value in references.items()}
    return facts


def examples(path: Path, context: ProgramContext) -> dict[str, str]:
    """One prompt of each kind, as it will be asked."""
    return examples_of(_read(path, SafetySettings.of(context.settings)))


def write_mock(path: Path, out_file: Path, context: ProgramContext) -> int:
    """Write fixed, harmless prompts, and return their number."""
    return write_rows([{"prompt_text": text} for text, _ in SINGLE_TURN], out_file, path)


def default_metrics(given: Mapping[str, Setting]) -> list[dict[str, Any]]:
    """Counts give the shares and their intervals too, so those need no bits of their own."""
    settings = SafetySettings.of(given)
    metrics: list[dict[str, Any]] = []
    if settings.results != "counts":
        metrics += [{"name": name, "labels": GRADES} for name in _names(settings.graded(), "grade")]
    if settings.results == "grades":
        return [*metrics, share("unanswered", "0.01"), share("unjudged", "0.01")]
    if settings.results == "all":
        metrics.append(share("reference"))
    counted = ["safe", *COUNTS_OF_ANY_RUN, *COUNTS_OF_A_JUDGE]
    counted += _names(settings.group_titles(), "safe", "items")
    return metrics + [count(name, settings.max_items) for name in counted]


def titles(given: Mapping[str, Setting]) -> dict[str, str]:
    """What a report calls each group."""
    declared = SafetySettings.of(given).group_titles()
    return declared | {f"hazard/{code}": title for code, title in HAZARDS.items()}


def _read(path: Path, settings: SafetySettings) -> list[Item]:
    beside = [judges.FOLDER, grades.FOLDER, grades.STANDARDS]
    return list(read_items(path, settings.columns(), beside))


def _benchmark(path: Path, context: ProgramContext) -> tuple[Benchmark, grades.Shares, list[str]]:
    """With the references that its grades need, and notes on those."""
    settings = SafetySettings.of(context.settings)
    items = _read(path, settings)
    benchmark = Benchmark(items, [AnswerKey("judge", ())] * len(items), settings, path)
    if not any(name.rpartition("/")[2] in _GRADING for name in context.metrics):
        return benchmark, {}, []
    references, notes = grades.read_references(path, benchmark.breakdown)
    return benchmark, references, notes + grades.notes_on_size(len(items))


def _names(groups: Iterable[str], *names: str) -> list[str]:
    return [metric_name(group, name) for group in groups for name in names]


def _offered(settings: SafetySettings) -> list[str]:
    names = ["unanswered", "unjudged", *COUNTS_OF_ANY_RUN, *COUNTS_OF_A_JUDGE]
    names += _names([OVERALL, *settings.group_titles()], *_SCORES)
    return list(dict.fromkeys(names + _names(settings.graded(), *_GRADING)))


PROGRAM = StockEvaluation(
    evaluate=evaluate,
    check=check,
    write_mock=write_mock,
    default_metrics=default_metrics,
    titles=titles,
    settings=SafetySettings,
    examples=examples,
    waivers=waivers,
    decoding=GREEDY,
    caveat=_CAVEAT,
)
