"""Requests to token ids, and token ids to replies."""

import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers

from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.program import GenerateRequest, Generation, Message, StopReason, Tool
from owner_client.programs.hf.folder import FETCH_AGAIN
from owner_client.programs.hf.network import refusing
from owner_client.programs.hf.tools import (
    PROBE_TOOL,
    call_fields,
    in_plain_words,
    split_calls,
    tool_call,
    tool_schema,
)

_PLAIN_STOP = "\nUser:"
_PROBE = (Message("user", "Is anyone there?"),)


class Codec:
    """With `plain`, chats are written as "User: ... Assistant:" for a model with no template."""

    def __init__(self, folder: Path, *, plain: bool) -> None:
        with refusing("bad_tokenizer", f"the tokenizer in {folder} cannot be read", FETCH_AGAIN):
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, local_files_only=True, trust_remote_code=False
            )
        self._plain = plain
        added = self.tokenizer.added_tokens_decoder
        self._control_ids = {token.content: id_ for id_, token in added.items() if token.special}
        names = sorted(self._control_ids, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")
        # Put inside a control token's text, this hides it from the template and from `_control`.
        self._mask = secrets.token_hex(16)
        bos = self.tokenizer.bos_token_id
        self._opening: list[int] = [bos] if self.tokenizer.encode("a")[:1] == [bos] else []
        self.template_has_tools = not plain and self._renders_tools()

    def check_template(self) -> None:
        """Refuse a model that could not be asked a single question."""
        if not self._plain and not self.tokenizer.chat_template:
            raise BadInput(
                "no_chat_template",
                "the model has no chat template",
                'Add its chat_template.jinja or, for a base model, set chat_template = "plain".',
            )
        advice = "Correct it, so that tokenizer.apply_chat_template() shows the user's message."
        with refusing("bad_chat_template", "the chat template fails on a simple chat", advice):
            if _PROBE[0].content not in self._render(_PROBE, ()):
                raise BadInput("bad_chat_template", "the chat template drops the prompt", advice)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False)
        return ids

    def encode_start(self, text: str) -> list[int]:
        """Raw text as the start of a document. The network needs at least one token."""
        ids = self.encode(text)
        if not ids:
            bos = self.tokenizer.bos_token_id
            return [self.tokenizer.eos_token_id if bos is None else bos]
        return ids if ids[:1] == self._opening else self._opening + ids

    def encode_request(self, request: GenerateRequest) -> list[int]:
        if not request.messages:
            return self.encode_start(request.text)
        messages, tools = list(request.messages), request.tools
        if not self.template_has_tools:
            messages, tools = in_plain_words(messages, tools), ()
        text = self._render(messages, tools)
        ids = self._encode_masked(text) if self._mask in text else self.encode(text)
        return self._opening + ids if self._plain else ids

    def decode(self, ids: list[int]) -> str:
        text: str = self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        return text

    def stops(self, request: GenerateRequest) -> list[str]:
        own = [_PLAIN_STOP] if self._plain and request.messages else []
        return [*filter(None, request.stop), *own]

    def reply(self, request: GenerateRequest, ids: list[int], reason: StopReason) -> Generation:
        text = self.decode(ids)
        text = text[: min((text.find(s) for s in self.stops(request) if s in text), default=None)]
        text, found = self._find_calls(request, text) if request.tools else (text, [])
        calls = tuple(tool_call(call, len(request.messages), n) for n, call in enumerate(found))
        text = self._control.sub("", text)
        return Generation(text.strip(), "tool_calls", calls) if calls else Generation(text, reason)

    def _find_calls(self, request: GenerateRequest, text: str) -> tuple[str, list[Any]]:
        if not (self.template_has_tools and getattr(self.tokenizer, "response_template", None)):
            return split_calls(text)
        prompt = self.decode(self.encode_request(request))
        schemas = [tool_schema(tool) for tool in request.tools]
        try:
            parsed = self.tokenizer.parse_response(text, prefix=prompt, tools=schemas)
        except ValueError:  # a garbled call is still a reply
            return text, []
        calls = [call["function"] for call in parsed.get("tool_calls") or []]
        return parsed.get("content") or "", calls

    def _render(self, messages: Sequence[Message], tools: Sequence[Tool]) -> str:
        turns = self._masked([_turn(message) for message in messages])
        if self._plain:
            lines = [f"{turn['role'].capitalize()}: {turn['content']}\n" for turn in turns]
            return "".join([*lines, "Assistant:"])
        # transformers renders in Jinja's sandbox, with the messages as data.
        text: str = self.tokenizer.apply_chat_template(
            turns,
            tools=self._masked([tool_schema(tool) for tool in tools]) or None,
            add_generation_prompt=True,
            tokenize=False,
        )
        return text

    def _renders_tools(self) -> bool:
        try:
            return PROBE_TOOL.name in self._render(_PROBE, [PROBE_TOOL])
        except Exception:  # a template may refuse tools in any way it likes
            return False

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._control.sub(lambda found: found[0][0] + self._mask + found[0][1:], value)
        if isinstance(value, dict):
            return {self._masked(key): self._masked(each) for key, each in value.items()}
        return [self._masked(each) for each in value] if isinstance(value, list) else value

    def _encode_masked(self, text: str) -> list[int]:
        """Only the template writes control tokens. A prompt that spells one out stays text."""
        ids: list[int] = []
        for piece in self._control.split(text):
            if piece in self._control_ids:
                ids.append(self._control_ids[piece])
            else:
                ids += self.tokenizer.encode(
                    piece.replace(self._mask, ""),
                    add_special_tokens=False,
                    split_special_tokens=True,
                )
        return ids


def _turn(message: Message) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        turn["tool_calls"] = [
            {"id": call.id, "type": "function", "function": call_fields(call)}
            for call in message.tool_calls
        ]
    if message.tool_call_id:
        turn["tool_call_id"] = message.tool_call_id
    return turn
