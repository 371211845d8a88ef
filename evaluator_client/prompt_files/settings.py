"""What a plan can say about how prompt files are read."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from evaluator_client.prompt_files.contents import legacy_encoding
from orchestrator.confined.stock import StockSettings

ScorerName = Literal[
    "auto", "text", "numeric", "maths", "choice", "exact", "contains", "regex", "judge", "none"
]


def split_words(value: Any) -> Any:
    """On a command line, a list is easier to type as `first,second`."""
    return value.split(",") if isinstance(value, str) else value


Words = Annotated[list[str], BeforeValidator(split_words)]


class FileSettings(StockSettings):
    """For any program that reads prompt files."""

    sheet: str = ""
    encoding: Annotated[str, AfterValidator(legacy_encoding)] = ""
    context_columns: Words = Field(default=[])
    ignore_columns: Words = Field(default=[])


class AnswerSettings(FileSettings):
    """For a program that also reads their answers."""

    scorer: ScorerName = "auto"
    prompt_column: str = ""
    answer_column: str = ""
    choices_column: str = ""
    option_columns: Words = Field(default=[])
    choice_answers: Literal["auto", "letter", "text", "from_0", "from_1"] = "auto"
    decimal_mark: Literal["auto", ".", ","] = "auto"
    groups: Words = Field(default=[])
