"""The parts of an OpenAI-style reply that are used. Anything else in it is ignored."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError

from owner_client.programs.server.process import RequestFailed, Server


class Function(BaseModel):
    name: str
    arguments: Any = "{}"


class Call(BaseModel):
    function: Function


class ChatReply(BaseModel):
    content: str | None = None
    tool_calls: list[Call] | None = None


class Logprobs(BaseModel):
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float] | None] = []


class Choice(BaseModel):
    text: str | None = None
    message: ChatReply | None = None
    finish_reason: str | None = None
    logprobs: Logprobs | None = None


class Usage(BaseModel):
    prompt_tokens: int = 0


class Reply(BaseModel):
    choices: list[Choice] = Field(min_length=1)
    usage: Usage | None = None

    @property
    def prompt_tokens(self) -> int:
        """0 if the server does not say."""
        return self.usage.prompt_tokens if self.usage else 0


def ask(server: Server, path: str, fields: dict[str, Any]) -> Reply:
    try:
        return Reply.model_validate(server.post(path, fields))
    except ValidationError:
        raise RequestFailed from None
