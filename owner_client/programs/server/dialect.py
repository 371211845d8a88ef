"""What a server accepts and how its model thinks, as a few invented chats show at the start."""

import contextlib
import json
import logging
from collections.abc import Sequence
from typing import Any

from orchestrator.confined.program import GenerateRequest, Message
from orchestrator.confined.thinking import closes_unopened_thought, has_marker, may_open_thought
from orchestrator.protocol.errors import Refused
from owner_client.chat.replies import read_answer
from owner_client.chat.requests import (
    PROBE_QUESTION,
    PROBE_TEXT,
    PROBE_TOOL,
    ChatRules,
    as_turn,
    in_plain_words,
    thinking_switch,
    tool_schema,
)
from owner_client.programs.server.completions import CHAT, RAW, Completions, Reply
from owner_client.programs.server.process import SEE_LOG, RequestFailed

log = logging.getLogger(__name__)

_PROBE = GenerateRequest((PROBE_QUESTION,))
_PROBE_WITH_TOOL = GenerateRequest((PROBE_QUESTION,), tools=(PROBE_TOOL,))
_EASY_QUESTIONS = ("What is 1 + 1? Reply with the number alone.", "Say hello.", "Name a colour.")
_PROBE_THOUGHT_TOKENS = 1024
# Fields beyond OpenAI's. Each group is sent if the server takes it.
_EXTENSIONS: tuple[dict[str, Any], ...] = (
    # Some thoughts are marked by special tokens.
    {"skip_special_tokens": False},
    # Servers narrow the sampling by their own defaults, or by the model's generation_config.json.
    {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0},
    # `transformers serve` takes those only in this form, and without it ignores the temperature.
    {"generation_config": json.dumps({"do_sample": True, "top_k": 0, "repetition_penalty": 1.0})},
)


class Dialect:
    """Puts requests in the server's terms.

    `opened` means that the template writes the opening tag and the server does not say so. A
    thought that is cut short then looks like an answer, and nothing in the reply tells them apart.
    """

    def __init__(self, completions: Completions) -> None:
        self._completions = completions
        self._extra_body = completions.server.settings.extra_body
        thinking = completions.context.thinking
        self._switch = {} if thinking == "auto" else self._switched(thinking == "on")
        self.extensions: dict[str, Any] = {}
        self._rules = ChatRules()
        self._native_tools = True
        try:
            plain_tokens = self._prompt_tokens(_PROBE)
        except RequestFailed as failure:
            problem = f"the server cannot answer a simple chat ({failure})"
            raise Refused("no_chat", problem, SEE_LOG) from None
        for extension in _EXTENSIONS:
            with contextlib.suppress(RequestFailed):
                self._prompt_tokens(_PROBE, **extension)
                self.extensions |= extension
        self._native_tools = self._is_longer(_PROBE_WITH_TOOL, than=_PROBE)
        self._rules = ChatRules.found_by(self._reaches)
        self._template_has_markers = has_marker(completions.server.chat_template)
        thinks, self.opened = self._watch_it_think()
        self.may_think = thinks or (self._template_has_markers and thinking != "off")
        if thinking != "auto" and thinks != (thinking == "on"):
            self._require_switch(thinking, plain_tokens)
        log.warning("the model %s", "thinks" if thinks else "showed no thinking")

    def body(self, request: GenerateRequest) -> tuple[str, dict[str, Any]]:
        """The path and the fields of a request, but for its limit and its stops."""
        own = self._extra_body
        fields = {name: value for name, value in self.extensions.items() if name not in own}
        fields |= {"temperature": request.temperature, "top_p": 1.0, "seed": request.seed % 2**31}
        if not request.messages:
            return RAW, fields | {"prompt": request.text}
        chat = request.messages
        if self._native_tools and request.tools:
            fields["tools"] = [tool_schema(tool) for tool in request.tools]
        elif not self._native_tools:
            chat = tuple(in_plain_words(chat, request.tools))
        turns = [_turn(message) for message in self._rules.fitted(chat)]
        return CHAT, fields | self._switch | {"messages": turns}

    def _switched(self, is_on: bool) -> dict[str, Any]:
        own = self._extra_body.get("chat_template_kwargs") or {}
        return {"chat_template_kwargs": own | thinking_switch(is_on)}

    def _prompt_tokens(self, request: GenerateRequest, **more: Any) -> int:
        path, fields = self.body(request)
        return self._completions.ask(path, fields | {"max_tokens": 1} | more).prompt_tokens

    def _is_longer(self, request: GenerateRequest, than: GenerateRequest) -> bool:
        """A server may refuse a part of a request, or take it and leave it out of the prompt."""
        try:
            return not 0 < self._prompt_tokens(request) <= self._prompt_tokens(than)
        except RequestFailed:
            return False

    def _reaches(self, chat: Sequence[Message]) -> bool:
        short = (Message(each.role, each.content.replace(PROBE_TEXT, "Hm.")) for each in chat)
        return self._is_longer(GenerateRequest(tuple(chat)), than=GenerateRequest(tuple(short)))

    def _watch_it_think(self) -> tuple[bool, bool]:
        """Whether it thinks, and whether a thought that is cut short looks like an answer."""
        limit = max(self._completions.context.thinking_tokens, _PROBE_THOUGHT_TOKENS)
        is_unclear = False
        for question in _EASY_QUESTIONS:
            path, fields = self.body(GenerateRequest((Message("user", question),)))
            with contextlib.suppress(RequestFailed):
                whole = self._completions.within_context(path, fields, limit)
                if thought := whole.reasoning.strip():
                    # Some parsers give up on a thought with no closing tag.
                    cut = self._completions.within_context(path, fields, 3)
                    is_bare = not (cut.reasoning or may_open_thought(cut.written))
                    return True, is_bare and thought.startswith(cut.written.strip())
                answer = read_answer(whole.written, False, ())
                if answer.has_thought:
                    opened = closes_unopened_thought(whole.written)
                    return opened or bool(answer.thinking), opened
                is_unclear = self._template_has_markers and self._could_hide_a_thought(whole)
                if not is_unclear:
                    break
        if is_unclear:
            raise Refused(
                "hidden_thinking",
                "the chat template has a place for a thought, and the server's replies do not "
                "show where one ends, so it would be marked as the answer",
                "Give the server its reasoning parser, or make it show special tokens "
                "(--special for llama-server). Or use stock:transformers.",
            )
        return False, False

    def _could_hide_a_thought(self, reply: Reply) -> bool:
        """The reply never ended, or the server left out two markers besides the end token."""
        if reply.finish_reason == "length":
            return True
        return reply.completion_tokens - self._completions.length(reply.written) >= 3

    def _require_switch(self, thinking: str, plain_tokens: int) -> None:
        """A model that may think need not do so about an easy question. Its prompt then tells."""
        with contextlib.suppress(RequestFailed):
            off = self._switched(False)
            if thinking == "on" and self._prompt_tokens(_PROBE, **off) != plain_tokens:
                return
        raise Refused(
            "no_thinking_switch",
            f"the plan turns thinking {thinking}, and the server's model does not obey",
            'Set thinking = "auto" under [interface] in the plan, or give the server a chat '
            "template that reads enable_thinking.",
        )


def _turn(message: Message) -> dict[str, Any]:
    """Servers differ in their name for an earlier thought."""
    turn = as_turn(message, lambda call: {"name": call.name, "arguments": call.arguments})
    thought = {"reasoning": message.thinking, "reasoning_content": message.thinking}
    return turn | thought if message.thinking else turn
