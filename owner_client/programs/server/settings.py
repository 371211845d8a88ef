"""The settings that a plan can give `stock:server`."""

import json
import shlex
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt

from orchestrator.confined.program import ProgramContext
from orchestrator.confined.settings import parse_settings


def _words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _parsed(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Variable = Annotated[str, Field(pattern=r"^\w+=[^\x00]*$")]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    command: Annotated[list[Word], BeforeValidator(_words), Field(min_length=1)]
    environment: Annotated[list[Variable], BeforeValidator(_words)] = []
    model: str = ""
    extra_body: Annotated[dict[str, Any], BeforeValidator(_parsed)] = {}
    start_text: str = ""
    concurrency: int = Field(default=64, ge=1, le=1024)
    start_seconds: PositiveInt = 1800
    request_seconds: PositiveInt = 1800

    @classmethod
    def of(cls, context: ProgramContext) -> "Settings":
        return parse_settings("stock:server", cls, context.settings)
