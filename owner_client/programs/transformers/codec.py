"""Turns requests into token ids, and token ids into replies."""

import re
import secrets
from typing import Any

from orchestrator.confined.hugging_face.folder import ModelFolder
from orchestrator.confined.hugging_face.network import read_tokenizer, refusing
from orchestrator.confined.program import GenerateRequest, Generation
from orchestrator.confined.thinking import TAGS, has_marker, opens_thought
from orchestrator.protocol.programs import StopReason, Thinking
from owner_client.chat.replies import generation, read_answer, split_calls
from owner_client.chat.requests import PROBE_TOOL, in_plain_words, tool_schema
from owner_client.programs.transformers.decoder import MARKER_TOKENS
from owner_client.programs.transformers.template import Template

# For a model with no chat template.
_PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role.capitalize() }}: {{ m.content }}\n{% endfor %}Assistant:"
)
_PLAIN_STOP = "\nUser:"
# In harmony, <|end|> ends one message, and the answer is still to come.
_CHANNEL_ENDS, _MESSAGE_END = ("<|return|>", "<|call|>"), "<|end|>"
_SPELLED_MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")

_THOUGHT_FIELDS = ("reasoning_content", "thinking", "reasoning")
_THOUGHT_TOKEN = re.compile(r"[<\[].*(think|thought|reason).*[>\]]", re.IGNORECASE)
# How a closing token's name differs from its opening token's.
_CLOSING_TO_OPENING = (("/", ""), ("end", "start"), ("end", "begin"), ("END", "START"))


class Codec:
    def __init__(self, folder: ModelFolder, config: Any, plain: bool, thinking: Thinking) -> None:
        self.tokenizer = read_tokenizer(folder)
        with refusing("bad_tokenizer", "the tokenizer's thought markers are invalid"):
            self._own_markers = _own_markers(self.tokenizer)
        self._plain = plain
        if plain:
            self.tokenizer.chat_template = _PLAIN_TEMPLATE
        added = self.tokenizer.added_tokens_decoder
        self._added_ids = {token.content: id_ for id_, token in added.items()}
        self._control_ids = {token.content: id_ for id_, token in added.items() if token.special}
        names = sorted(self._control_ids, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")
        # Put inside a control token's text, this hides it from the template and from `_control`.
        self._mask = secrets.token_hex(16)
        bos = self.tokenizer.bos_token_id
        self._opening: list[int] = [bos] if self.tokenizer.encode("a")[:1] == [bos] else []
        self.template = Template(self.tokenizer, thinking, self._masked, self._respelled)
        self._has_parser = bool(getattr(self.tokenizer, "response_template", None))
        self.template_has_tools = self.template.has_tools and self._reads_its_calls()
        configured_ends = getattr(config.get_text_config(), "eos_token_id", None)
        self.end_ids = folder.end_ids(configured_ends, self.tokenizer.eos_token_id)
        self._chat_stops = [_PLAIN_STOP] if plain else []
        if not plain:
            self._add_turn_ends()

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
        elif not self.template.shows_earlier_calls:
            messages = in_plain_words(messages, ())
        text = self.template.render(self.template.rules.fitted(messages), tools)
        ids = self._encode_masked(text) if self._mask in text else self.encode(text)
        return self._opening + ids if self._plain else ids

    def decode(self, ids: list[int]) -> str:
        """Special tokens stay, because some of them mark a thought or a call."""
        return self._respelled(self._spelled(ids))

    def opens_thought(self, prompt: list[int]) -> bool:
        return opens_thought(self.decode(prompt[-2 * MARKER_TOKENS :]))

    def stops(self, request: GenerateRequest) -> list[str]:
        return [*filter(None, request.stop), *(self._chat_stops if request.messages else [])]

    def reply(
        self, request: GenerateRequest, ids: list[int], reason: StopReason, opened: bool = False
    ) -> Generation:
        answer = read_answer(self.decode(ids), opened, self.stops(request))
        text, found = answer.text, []
        if request.tools and self.template.has_channels:
            # Nothing but the end token shows that a call's arguments are whole.
            found = answer.calls if reason == "stop" else []
        if request.tools and text:
            text, more = self._find_calls(request, text)
            found += more
        thinking, text = (self._control.sub("", each) for each in (answer.thinking, text))
        return generation(request, thinking, text, found, reason)

    def _spelled(self, ids: list[int]) -> str:
        text: str = self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        return text

    def _respelled(self, text: str) -> str:
        for own, usual in self._own_markers.items():
            text = text.replace(own, usual)
        return text

    def _add_turn_ends(self) -> None:
        """A chat model ends its turn as its template does, whatever the configuration lists."""
        if self.template.has_channels:
            self.end_ids |= {
                self._added_ids[end] for end in _CHANNEL_ENDS if end in self._added_ids
            }
            self.end_ids.discard(self._added_ids.get(_MESSAGE_END, -1))
            return
        for ending in filter(str.strip, self.template.turn_endings()):
            marker = ending.lstrip()
            if tokens := [name for name in self._added_ids if marker.startswith(name)]:
                token = max(tokens, key=len)
                if not has_marker(self._respelled(token)):
                    self.end_ids.add(self._added_ids[token])
            elif self.end_ids.isdisjoint(self.encode(ending)):
                # It is ordinary text. Less than a marker or a word could be part of an answer.
                if spelled := _SPELLED_MARKER.match(marker):
                    self._chat_stops.append(spelled[0])
                elif any(map(str.isalpha, ending)):
                    self._chat_stops.append(ending.rstrip())

    def _reads_its_calls(self) -> bool:
        """If calls in the template's own form could not be read, the model is told another."""
        sample = self.template.sample_call()
        if self._has_parser or self.template.has_channels:
            return True
        found = [call["name"] for call in split_calls(sample, [PROBE_TOOL], self._control)[1]]
        return PROBE_TOOL.name not in sample or found == [PROBE_TOOL.name]

    def _find_calls(self, request: GenerateRequest, text: str) -> tuple[str, list[Any]]:
        if self.template.has_channels or not (self.template_has_tools and self._has_parser):
            return split_calls(text, request.tools, self._control)
        prompt = self._spelled(self.encode_request(request))
        for opener in (*TAGS, *self._own_markers):  # the text comes after the thought
            if opens_thought(self._respelled(opener)) and prompt.rstrip().endswith(opener.rstrip()):
                prompt = prompt.rstrip().removesuffix(opener.rstrip())
        schemas = [tool_schema(tool) for tool in request.tools]
        try:
            parsed = self.tokenizer.parse_response(text, prefix=prompt, tools=schemas)
        except ValueError:  # a garbled call is still a reply
            return text, []
        calls = [call["function"] for call in parsed.get("tool_calls") or []]
        return parsed.get("content") or "", calls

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


def _own_markers(tokenizer: Any) -> dict[str, str]:
    """Each marker that `split_thinking` does not know, with the one that it stands for."""
    # Openers and their closers: those that it declares, and added tokens that look like a pair.
    fields = (getattr(tokenizer, "response_template", None) or {}).get("fields", {})
    thoughts = [fields[name] for name in _THOUGHT_FIELDS if name in fields]
    pairs = [(_listed(each.get("open")), _listed(each.get("close"))) for each in thoughts]
    names = set(filter(_THOUGHT_TOKEN.fullmatch, tokenizer.get_added_vocab()))
    guesses = [(name.replace(*change, 1), name) for name in names for change in _CLOSING_TO_OPENING]
    pairs += [([opener], [closer]) for opener, closer in guesses if opener in names - {closer}]
    markers: dict[str, str] = {}
    for openers, closers in pairs:
        if openers and closers and not any(map(has_marker, openers)):
            markers |= dict.fromkeys(closers, "</think>") | dict.fromkeys(openers, "<think>")
    return markers


def _listed(markers: str | list[str] | None) -> list[str]:
    return [markers] if isinstance(markers, str) else markers or []
