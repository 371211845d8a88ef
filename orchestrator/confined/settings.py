"""Reads a stock program's settings from the plan."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from orchestrator.confined.program import Setting
from orchestrator.protocol.errors import BadInput

_Settings = TypeVar("_Settings", bound=BaseModel)


def parse_settings(program: str, kind: type[_Settings], given: Mapping[str, Setting]) -> _Settings:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        problem = f"{program} cannot use the setting {fault['loc'][0]} ({fault['msg']})"
        advice = f"Correct the plan. The settings are {', '.join(kind.model_fields)}."
        raise BadInput("bad_setting", problem, advice) from None
