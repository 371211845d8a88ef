"""The model's chat template, and what a few invented chats show of it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.confined.hugging_face.network import refusing
from orchestrator.confined.program import Message, Tool, ToolCall
from orchestrator.confined.thinking import CHANNEL, TAGS, has_marker, opens_thought
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.programs import Thinking
from owner_client.chat.requests import (
    PROBE_QUESTION,
    PROBE_TEXT,
    PROBE_TOOL,
    ChatRules,
    as_turn,
    call_fields,
    thinking_switch,
    tool_schema,
)

_ANSWER = Message("assistant", "Only a probe.")
_CALL = Message("assistant", "", (ToolCall("probe0000", PROBE_TOOL.name, '{"zone": "Quito"}'),))
_RESULT = Message("tool", "Half past two.", tool_call_id="probe0000")


class Template:
    """`masked` hides the control tokens that messages spell out.

    `respelled` gives the model's own thought markers their usual spelling.
    """

    def __init__(
        self,
        tokenizer: Any,
        thinking: Thinking,
        masked: Callable[[Any], Any],
        respelled: Callable[[str], str],
    ) -> None:
        self._tokenizer = tokenizer
        self._thinking = thinking
        self._masked = masked
        self._respelled = respelled
        self._source = respelled(str(tokenizer.chat_template))
        self._switch = {} if thinking == "auto" else thinking_switch(thinking == "on")
        self._takes_thought_parts = False
        self.has_channels = CHANNEL in self._source
        self.rules = ChatRules.found_by(lambda chat: PROBE_TEXT in self._tried(chat))
        self.has_tools = PROBE_TOOL.name in self._tried([PROBE_QUESTION], [PROBE_TOOL])
        history = self._tried([PROBE_QUESTION, _CALL, _RESULT], [PROBE_TOOL])
        self.shows_earlier_calls = "Quito" in history and _RESULT.content in history
        prompt = respelled(self._tried([PROBE_QUESTION]))
        self.opens_thought = opens_thought(prompt)
        self.thinks = self.opens_thought or self._invites_thought(prompt)
        self._takes_thought_parts = self._wants_thought_parts()

    def check(self) -> None:
        """Refuse a model that could not be asked a single question, or not as the plan says."""
        if not self._tokenizer.chat_template:
            raise BadInput(
                "no_chat_template",
                "the model has no chat template",
                'Add its chat_template.jinja or, for a base model, set chat_template = "plain".',
            )
        advice = "Correct it, so that tokenizer.apply_chat_template() shows the user's message."
        with refusing("bad_chat_template", "the chat template fails on a simple chat", advice):
            if PROBE_QUESTION.content not in self.render([PROBE_QUESTION]):
                raise BadInput("bad_chat_template", "the chat template drops the prompt", advice)
        if self._thinking != "auto" and self.thinks != (self._thinking == "on"):
            raise BadInput(
                "no_thinking_switch",
                f"the plan turns thinking {self._thinking}, and the chat template cannot do that",
                'Set thinking = "auto" under [interface] in the plan.',
            )

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        asks: bool = True,
        switch: dict[str, Any] | None = None,
    ) -> str:
        # transformers renders in Jinja's sandbox, with the messages as data.
        text: str = self._tokenizer.apply_chat_template(
            self._masked([self._turn(message) for message in messages]),
            tools=self._masked([tool_schema(tool) for tool in tools]) or None,
            tokenize=False,
            add_generation_prompt=asks,
            **switch or self._switch,
        )
        return text

    def turn_endings(self) -> list[str]:
        """What follows an answer: at the end of a chat, and before the user's next words."""
        last = self._tried([PROBE_QUESTION, _ANSWER], asks=False)
        earlier = self._tried([PROBE_QUESTION, _ANSWER, PROBE_QUESTION])
        rests = [text.partition(_ANSWER.content)[2] for text in (last, earlier)]
        return [rest.partition(PROBE_QUESTION.content)[0] for rest in rests]

    def sample_call(self) -> str:
        """A call of the probe tool, as the model has learnt to write it."""
        answered, called = (
            self._tried([PROBE_QUESTION, turn], [PROBE_TOOL], asks=False)
            for turn in (_ANSWER, _CALL)
        )
        pairs = enumerate(zip(answered, called, strict=False))
        return called[next((n for n, (one, other) in pairs if one != other), 0) :]

    def _tried(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), **options: Any
    ) -> str:
        try:
            return self.render(messages, tools, **options)
        except Exception:  # a template may refuse a chat in any way it likes
            return ""

    def _invites_thought(self, prompt: str) -> bool:
        on, off = (
            self._respelled(self._tried([PROBE_QUESTION], switch=thinking_switch(is_on)))
            for is_on in (True, False)
        )
        if prompt.rstrip().endswith(tuple(TAGS.values())):
            return False
        return prompt != off if on != off else has_marker(self._source)

    def _wants_thought_parts(self) -> bool:
        """Mistral's templates take an earlier thought as a part of the content, not as a field."""
        chat = [PROBE_QUESTION, replace(_ANSWER, thinking="Who asks?"), PROBE_QUESTION]
        if "Who asks?" in self._tried(chat):
            return False
        self._takes_thought_parts = True
        return f"Who asks?[/THINK]{_ANSWER.content}" in self._tried(chat)

    def _turn(self, message: Message) -> dict[str, Any]:
        turn = as_turn(message, call_fields)
        if not message.thinking:
            return turn
        thought = message.thinking
        if self._takes_thought_parts:
            parts = {"thinking": thought, "text": message.content}
            return turn | {"content": [{"type": kind, kind: parts[kind]} for kind in parts]}
        if self.has_channels and message.tool_calls:  # harmony has one place for both
            thought, turn["content"] = f"{thought}\n{message.content}".strip(), ""
        return turn | {"reasoning_content": thought, "thinking": thought}
