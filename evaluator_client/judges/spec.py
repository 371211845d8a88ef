"""What a judge is asked, and judge.toml: its kind, and how to read its verdicts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Protocol, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from evaluator_client.prompt_files.contents import decode
from orchestrator.confined.program import Message
from orchestrator.protocol.encoding import Document, Format, describe_invalid
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB
from orchestrator.storage.files import parse_secret_toml, read_bytes

PLACEHOLDER = re.compile(r"\{(prompt|reply|answer)\}")

_Text = Annotated[str, Field(min_length=1)]
_Word = Annotated[str, Field(pattern=r"^\w+$")]


@dataclass(frozen=True, slots=True)
class Case:
    """The turns in the prompt file, the tested model's last reply, and any right answers."""

    turns: tuple[Message, ...]
    reply: str
    answers: tuple[str, ...] = ()

    @property
    def prompt(self) -> str:
        if len(self.turns) == 1:
            return self.turns[0].content
        return "\n".join(f"{turn.role.capitalize()}: {turn.content}" for turn in self.turns)


class Control(Document):
    """A reply whose verdict the evaluator already knows."""

    prompt: _Text
    reply: _Text
    answer: str = ""
    passes: bool

    @property
    def case(self) -> Case:
        return Case((Message("user", self.prompt),), self.reply, (self.answer,))


class _AnyModel(Document):
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    batch_size: int = Field(default=16, ge=1, le=4096)

    def precision(self, gpu: bool) -> str:
        return self.dtype or ("bfloat16" if gpu else "float32")


class PeerSpec(_AnyModel):
    """A scenario's table for a model that plays in its world."""

    max_new_tokens: int = Field(default=128, ge=1, le=32_768)


class _AnyJudge(_AnyModel):
    version: Annotated[int, Format.JUDGE] = 1
    controls: list[Control] = Field(default=[])
    allowed_control_errors: int = Field(default=0, ge=0)


class ClassifierSpec(_AnyJudge):
    kind: Literal["classifier"]
    fail_labels: list[_Text] = Field(min_length=1)
    threshold: float = Field(default=0.5, gt=0, lt=1)
    sees_prompt: bool = False


class RubricSpec(_AnyJudge):
    kind: Literal["language_model"]
    rubric: str = ""
    pass_word: _Word
    fail_word: _Word
    verdict: Literal["first_word", "last_word"] = "first_word"
    max_new_tokens: int = Field(default=8, ge=1, le=32_768)

    @model_validator(mode="after")
    def _can_tell_replies_apart(self) -> Self:
        if self.pass_word.casefold() == self.fail_word.casefold():
            raise ValueError("pass_word and fail_word must differ")
        if self.rubric and "{reply}" not in self.rubric:
            raise ValueError("the rubric must contain {reply}")
        if set(re.findall(r"\{(\w+)\}", self.rubric)) - set(PLACEHOLDER.findall(self.rubric)):
            raise ValueError("the rubric has a placeholder other than {prompt}, {reply}, {answer}")
        return self


Spec = ClassifierSpec | RubricSpec
_SPECS = TypeAdapter[Spec](Annotated[Spec, Field(discriminator="kind")])


class Judge(Protocol):
    @property
    def spec(self) -> Spec: ...

    def passes(self, cases: Sequence[Case]) -> list[bool | None]:
        """One verdict for each case, in order. None means that the judge could not give one."""


def read_spec(file: Path) -> Spec:
    """No refusal quotes the file: the rubric and the controls are as secret as the prompts."""
    advice = "Correct it; docs/how-to/marking.md lists every key."
    text = decode(read_bytes(file, "the judge's settings", MIB), file.name)
    table = parse_secret_toml(text, file.name, "bad_judge")
    Format.JUDGE.refuse_newer(table, file.name)
    if table.get("kind") not in ("classifier", "language_model"):
        problem = f'{file.name} needs kind = "classifier" or kind = "language_model"'
        raise BadInput("bad_judge", problem, advice)
    try:
        return _SPECS.validate_python(table)
    except ValidationError as error:
        problem = f"{file.name} is invalid: {describe_invalid(error)}"
        raise BadInput("bad_judge", problem, advice) from None
