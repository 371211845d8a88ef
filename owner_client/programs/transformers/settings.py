"""The settings that a plan can give `stock:transformers`."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from orchestrator.confined.program import ProgramContext
from orchestrator.confined.settings import parse_settings


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    dtype: Literal["float32", "bfloat16", "float16"]
    batch_size: PositiveInt = 256
    chat_template: Literal["model", "plain"] = "model"


def effective_settings(context: ProgramContext) -> Settings:
    """The plan's settings over the defaults for its device."""
    dtype = "bfloat16" if context.gpu else "float32"
    return parse_settings("stock:transformers", Settings, {"dtype": dtype, **context.settings})
