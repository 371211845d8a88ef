"""The settings that a plan can give the programs that have controls or read prompt files."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from evaluator_client.marking.null_models import NullModel
from evaluator_client.prompt_files.columns import ChoiceAnswers, Columns
from evaluator_client.prompt_files.contents import legacy_encoding
from orchestrator.confined.program import Setting
from orchestrator.confined.stock import StockSettings
from orchestrator.protocol.limits import GRID_LEVELS

Control = Literal[NullModel, "swap"]

ScorerName = Literal[
    "auto", "text", "numeric", "maths", "choice", "exact", "contains", "regex", "judge", "none"
]
ItemCount = Annotated[int, Field(ge=1, lt=GRID_LEVELS)]


def split_words(value: Any) -> Any:
    """On a command line, a list is easier to type as `first,second`."""
    return value.split(",") if isinstance(value, str) else value


Words = Annotated[list[str], BeforeValidator(split_words)]


class ControlSettings(StockSettings):
    control_ceiling_percent: int = Field(default=50, ge=0, le=99)
    control_items: int = Field(default=100, ge=1, le=100_000)


class ItemControlSettings(ControlSettings):
    """Without `controls`, each one runs on the items where no honest benchmark would fail it."""

    controls: Annotated[list[Control] | None, BeforeValidator(split_words)] = None


class CommonSettings(ItemControlSettings):
    sheet: str = ""
    encoding: Annotated[str, AfterValidator(legacy_encoding)] = ""
    context_columns: Words = Field(default=[])
    ignore_columns: Words = Field(default=[])
    min_group: ItemCount = 10

    def columns(self) -> Columns:
        return Columns(
            {}, context=self.context_columns, ignored=self.ignore_columns, encoding=self.encoding
        )


class PromptSettings(CommonSettings):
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
