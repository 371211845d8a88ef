"""The settings that a plan can give the programs that have controls or read prompt files."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from evaluator_client.benchmark.groups import Grouping, parse_groups
from evaluator_client.marking.null_models import NullModel
from evaluator_client.prompt_files.columns import Columns
from evaluator_client.prompt_files.settings import AnswerSettings, FileSettings, split_words
from orchestrator.confined.program import Setting
from orchestrator.confined.stock import StockSettings
from orchestrator.protocol.limits import GRID_LEVELS

Control = Literal[NullModel, "swap"]
ItemCount = Annotated[int, Field(ge=1, lt=GRID_LEVELS)]


class ControlSettings(StockSettings):
    control_ceiling_percent: int = Field(default=50, ge=0, le=99)
    control_items: int = Field(default=100, ge=1, le=100_000)


class CommonSettings(FileSettings, ControlSettings):
    """Without `controls`, each one runs on the items where no honest benchmark would fail it."""

    controls: Annotated[list[Control] | None, BeforeValidator(split_words)] = None
    min_group: ItemCount = 10
    max_items: ItemCount = 100_000

    def groupings(self) -> list[Grouping]:
        return []

    def group_titles(self) -> dict[str, str]:
        return {name: title for each in self.groupings() for name, title in each.titles.items()}

    def columns(self) -> Columns:
        """A program with no setting `scorer` reads no answers."""
        given = self.model_dump(include=set(AnswerSettings.model_fields))
        return Columns(AnswerSettings.model_validate({"scorer": "none"} | given))


class PromptSettings(CommonSettings, AnswerSettings):
    program = "stock:prompts"

    def groupings(self) -> list[Grouping]:
        return parse_groups(self.groups)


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
