"""The settings that a plan can give `stock:prompts`, and those that it shares with others."""

from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from evaluator_client.programs.controls.settings import ItemControlSettings, split_words
from evaluator_client.programs.prompt_files.columns import ChoiceAnswers, Columns
from evaluator_client.programs.prompt_files.text import legacy_encoding
from orchestrator.confined.program import Setting
from orchestrator.confined.settings import parse_settings
from orchestrator.protocol.limits import GRID_LEVELS

ScorerName = Literal[
    "auto", "text", "numeric", "maths", "choice", "exact", "contains", "regex", "judge", "none"
]
ItemCount = Annotated[int, Field(ge=1, lt=GRID_LEVELS)]
Words = Annotated[list[str], BeforeValidator(split_words)]


class CommonSettings(ItemControlSettings):
    program: ClassVar[str]

    sheet: str = ""
    encoding: Annotated[str, AfterValidator(legacy_encoding)] = ""
    context_columns: Words = Field(default=[])
    ignore_columns: Words = Field(default=[])
    min_group: ItemCount = 10

    @classmethod
    def of(cls, settings: Mapping[str, Setting]) -> Self:
        return parse_settings(cls.program, cls, settings)

    def columns(self) -> Columns:
        return Columns(
            {}, context=self.context_columns, ignored=self.ignore_columns, encoding=self.encoding
        )


class Settings(CommonSettings):
    program = "stock:prompts"

    scorer: ScorerName = "auto"
    prompt_column: str = ""
    answer_column: str = ""
    choices_column: str = ""
    option_columns: Words = Field(default=[])
    choice_answers: ChoiceAnswers = "auto"
    decimal_mark: Literal["auto", ".", ","] = "auto"
    groups: Words = Field(default=[])
    max_items: ItemCount = 100_000

    def columns(self) -> Columns:
        return Columns(
            {
                "prompt": self.prompt_column,
                "answer": self.answer_column,
                "choices": self.choices_column,
            },
            self.choice_answers,
            context=self.context_columns,
            options=self.option_columns,
            ignored=self.ignore_columns,
            groups=(entry.partition(":")[0] for entry in self.groups),
            scorer=self.scorer,
            encoding=self.encoding,
        )


def waivers(given: Mapping[str, Setting]) -> Iterator[str]:
    """The settings that weaken a guard of a prompt file. The owner may have written the plan."""
    # No control notices a worked solution beside its question, or in its place.
    if given.get("context_columns"):
        yield "context_columns shows the model more of your file, which may hold solutions"
    if given.get("prompt_column") and given.get("ignore_columns"):
        yield "prompt_column with ignore_columns could ask your solutions in place of the questions"
    if "controls" in given:
        yield "the setting controls replaces the usual tests of your grader"
    # A higher ceiling is weaker, and so is a lower number of items.
    for name, weaker in (("control_ceiling_percent", 1), ("control_items", -1)):
        usual = CommonSettings.model_fields[name].default
        value = given.get(name, usual)
        if not isinstance(value, int) or (value - usual) * weaker > 0:
            yield f"{name} is weaker than the usual {usual}"
