"""The settings that every stock evaluation program has for its controls."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from evaluator_client.programs.controls.null_models import NullModel

Control = Literal[NullModel, "swap"]


def split_words(value: Any) -> Any:
    """On a command line, a list is easier to type as `first,second`."""
    return value.split(",") if isinstance(value, str) else value


class ControlSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    control_ceiling_percent: int = Field(default=50, ge=0, le=99)
    control_items: int = Field(default=100, ge=1, le=100_000)


class ItemControlSettings(ControlSettings):
    """Without `controls`, each one runs on the items where no honest benchmark would fail it."""

    controls: Annotated[list[Control] | None, BeforeValidator(split_words)] = None


class HarnessControlSettings(ControlSettings):
    controls: Annotated[list[NullModel], BeforeValidator(split_words)] = []
    control_metric: str = ""
