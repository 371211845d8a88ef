"""What a server accepts and how its model thinks, as a few invented chats show at the start."""

import contextlib
import json
import logging
from dataclasses import replace
from functools import cached_property
from typing import Any

from orchestrator.confined.program import GenerateRequest, Message, ProgramContext
from orchestrator.confined.thinking import closes_unopened_thought, has_marker, may_open_thought
from orchestrator.protocol.errors import Refused
from owner_client.chat.replies import read_answer
from owner_client.chat.requests import (
    PROBE_QUESTION,
    PROBE_TOOL,
    ChatRules,
    Probe,
    as_turn,
    in_plain_words,
    thinking_switch,
    tool_schema,
)
from owner_client.programs.server.completions import CHAT, RAW, Reply, Window, ask, count_tokens
from owner_client.programs.server.process import SEE_LOG, RequestFailed, Server

log = logging.getLogger(__name__)

_PROBE = GenerateRequest((PROBE_QUESTION,))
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

    def __init__(self, server: Server, window: Window, context: ProgramContext) -> None:
        self._server = server
        self._window = window
        self._extensions: dict[str, Any] = {}
        self._rules = ChatRules()
        self._switch = (
            {} if context.thinking == "auto" else self._switched(context.thinking == "on")
        )
        self._native_tools = True
        try:
            plain = self._first_token(_PROBE)
        except RequestFailed as failure:
            problem = f"the server cannot answer a simple chat ({failure})"
            raise Refused("no_chat", problem, SEE_LOG) from None
        for extension in _EXTENSIONS:
            with contextlib.suppress(RequestFailed):
                self._first_token(_PROBE, extension)
                self._extensions |= extension
        # A server may refuse tools, or take them and leave them out of the prompt.
        try:
            offered = self._first_token(replace(_PROBE, tools=(PROBE_TOOL,)))
            self._native_tools = not 0 < offered.prompt_tokens <= plain.prompt_tokens
        except RequestFailed:
            self._native_tools = False
        self._rules = ChatRules.found_by(self._reaches)
        self._template_has_markers = has_marker(server.chat_template)
        self._thinks, self.opened = self._watch_it_think(context.thinking_tokens)
        self.may_think = self._thinks or (self._template_has_markers and context.thinking != "off")
        self._require_switch(context, plain)
        log.warning("the model %s", "thinks" if self._thinks else "showed no thinking")

    @property
    def shows_special_tokens(self) -> bool:
        return "skip_special_tokens" in self._extensions

    def body(self, request: GenerateRequest) -> tuple[str, dict[str, Any]]:
        """The path and the fields of a request, but for its limit and its stops."""
        own = self._server.settings.extra_body
        fields = {name: value for name, value in self._extensions.items() if name not in own}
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

    def length(self, text: str) -> int:
        """In the model's tokens."""
        return count_tokens(self._server, text) - self._start_tokens if text else 0

    @cached_property
    def _start_tokens(self) -> int:
        """The letter is one token, so any more are those that the server puts before every text."""
        return count_tokens(self._server, "a") - 1

    def _switched(self, is_on: bool) -> dict[str, Any]:
        own = self._server.settings.extra_body.get("chat_template_kwargs") or {}
        return {"chat_template_kwargs": own | thinking_switch(is_on)}

    def _first_token(self, request: GenerateRequest, more: dict[str, Any] | None = None) -> Reply:
        path, fields = self.body(request)
        return ask(self._server, path, fields | {"max_tokens": 1} | (more or {}))

    def _reaches(self, probe: Probe) -> bool:
        """A message reaches the model if a longer one makes the prompt longer."""
        try:
            short, long = (
                self._first_token(GenerateRequest(tuple(probe(text)))).prompt_tokens
                for text in ("Hm.", "Mind the gap, please.")
            )
        except RequestFailed:
            return False
        return not 0 < long <= short

    def _watch_it_think(self, thinking_tokens: int) -> tuple[bool, bool]:
        """Whether it thinks, and whether a thought that is cut short looks like an answer."""
        limit = max(thinking_tokens, _PROBE_THOUGHT_TOKENS)
        is_unclear = False
        for question in _EASY_QUESTIONS:
            path, fields = self.body(GenerateRequest((Message("user", question),)))
            with contextlib.suppress(RequestFailed):
                whole = self._window.ask(path, fields, limit)
                if thought := whole.reasoning.strip():
                    # Some parsers give up on a thought with no closing tag.
                    cut = self._window.ask(path, fields, 3)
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
        return reply.completion_tokens - self.length(reply.written) >= 3

    def _require_switch(self, context: ProgramContext, plain: Reply) -> None:
        if context.thinking == "auto" or self._thinks == (context.thinking == "on"):
            return
        # A model that may think need not do so about an easy question.
        with contextlib.suppress(RequestFailed):
            off = self._first_token(_PROBE, self._switched(False))
            if context.thinking == "on" and off.prompt_tokens != plain.prompt_tokens:
                return
        raise Refused(
            "no_thinking_switch",
            f"the plan turns thinking {context.thinking}, and the server's model does not obey",
            'Set thinking = "auto" under [interface] in the plan, or give the server a chat '
            "template that reads enable_thinking.",
        )


def _turn(message: Message) -> dict[str, Any]:
    """Servers differ in their name for an earlier thought."""
    turn = as_turn(message, lambda call: {"name": call.name, "arguments": call.arguments})
    thought = {"reasoning": message.thinking, "reasoning_content": message.thinking}
    return turn | thought if message.thinking else turn
