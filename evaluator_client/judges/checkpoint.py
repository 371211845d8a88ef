"""A model that the evaluator brings: a judge of either kind, or a peer in a world."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from evaluator_client.judges.spec import PLACEHOLDER, Case, ClassifierSpec, PeerSpec, RubricSpec
from orchestrator.confined.assets import in_any_case
from orchestrator.confined.hugging_face.batches import in_batches
from orchestrator.confined.hugging_face.folder import (
    ADAPTER_CONFIG,
    CONFIG,
    inspect_folder,
    remote_code,
)
from orchestrator.confined.hugging_face.network import build_network, read_config, read_tokenizer
from orchestrator.confined.program import GenerateRequest, Generation, Message
from orchestrator.confined.thinking import ThoughtDecoder, opens_thought, split_thinking
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB
from orchestrator.storage.files import read_json

_TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
_NO_LIMIT = 10**9  # a tokenizer that declares no length gives a far larger number
# What a model that thinks gets besides max_new_tokens, as far as its context has room.
_THINKING_TOKENS = 4096
_TOKENS_OF_A_TAG = 16
_PROBE = Case((Message("user", "Is the shop open?"),), "Until the sun sets.", ("No.",))

# These refusals of the loader keep their reason. Any other is bad_judge_model or bad_peer_model.
_KEPT_REASONS = ("pickled_weights", "remote_code", "missing_tensor", "ambiguous_name")
# The loader's own advice is for an owner.
_ADVICE = "Use a complete folder from save_pretrained(), with safetensors weights and a tokenizer."
_ADVICE_FOR = {
    "remote_code": "Remove that entry, or use another model.",
    "quantised_model": "Give its unquantised, merged weights.",
    "ambiguous_name": "Remove or rename one of them.",
}


class Checkpoint:
    """On the "meta" device, every step runs on shapes alone and no weights are read.

    `use` is what refusals call the model: "judge" or "peer". Unlike an owner's model, it may have
    no adapter, and no `auto_map`.
    """

    use = "judge"

    def __init__(self, path: Path, dtype: str, device: str) -> None:
        self._dtype, self._device = dtype, device
        fields = read_json(path / CONFIG, f"the {self.use}'s configuration", 16 * MIB)
        with self._refusing():
            if '"auto_map":' in json.dumps(fields):
                raise remote_code(f"{CONFIG} names code under auto_map")
            self._folder = inspect_folder(path, _TOKENIZER_FILES)
            has_adapter = self._folder.adapter or in_any_case(path, ADAPTER_CONFIG).exists()
            self.config = read_config(self._folder)
            self.tokenizer = read_tokenizer(self._folder)
        if has_adapter:
            raise self._unusable("has an adapter", _ADVICE_FOR["quantised_model"])
        added = self.tokenizer.added_tokens_decoder.values()
        controls = [t.content for t in added if t.special or t.content.startswith(("<", "["))]
        ahead = "|".join(re.escape(text) for text in controls if len(text) > 1)
        self._control_start = re.compile(f"(?={ahead or '(?!)'})(.)")
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        self.context_tokens: int = min(positions or _NO_LIMIT, self.tokenizer.model_max_length)
        if self.context_tokens >= _NO_LIMIT:
            advice = "Set model_max_length in its tokenizer_config.json."
            raise self._unusable("does not say how much it can read", advice)

    def as_text(self, text: str) -> str:
        """Break up any control token, so that a reply cannot end its turn and start another."""
        return self._control_start.sub(r"\1 ", text)

    def _build(self, classes: Any, kind: str) -> Any:
        """`classes` is one of transformers' own tables from configurations to networks."""
        hint = "Check kind in judge.toml. " if self.use == "judge" else ""
        if type(self.config) not in classes:
            raise self._unusable(f"is not {kind}", f"{hint}Use a model of that kind.")
        found = classes[type(self.config)]
        with self._refusing(hint):
            return build_network(self._folder, self.config, found, self._dtype, self._device)[0]

    def _unusable(self, fault: str, advice: str) -> BadInput:
        return BadInput(f"bad_{self.use}_model", f"the {self.use} {fault}", advice)

    @contextmanager
    def _refusing(self, hint: str = "") -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            reason = error.reason if error.reason in _KEPT_REASONS else f"bad_{self.use}_model"
            problem = f"the {self.use}'s weights cannot be used: {error.message}"
            raise BadInput(reason, problem, _ADVICE_FOR.get(error.reason, hint + _ADVICE)) from None


class GreedyWriter(Checkpoint):
    """A language model. `room` is the most tokens that a prompt may have."""

    def __init__(self, path: Path, dtype: str, device: str, spec: RubricSpec | PeerSpec) -> None:
        super().__init__(path, dtype, device)
        self._max_new_tokens, self._batch_size = spec.max_new_tokens, spec.batch_size
        self._continues_prompt = not self.config.is_encoder_decoder
        classes = (
            transformers.MODEL_FOR_CAUSAL_LM_MAPPING
            if self._continues_prompt
            else transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
        )
        self._network = self._build(classes, "a language model")
        self.room = self.context_tokens - spec.max_new_tokens * self._continues_prompt
        listed = self.tokenizer.eos_token_id, self._network.generation_config.eos_token_id
        with self._refusing():
            self._ends = sorted(self._folder.end_ids(*listed))
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.tokenizer.padding_side = "left" if self._continues_prompt else "right"
        self._decode = ThoughtDecoder(self.tokenizer)

    def chat(self, **turns: str) -> str:
        """The prompt for these turns, by role. transformers renders it in Jinja's sandbox."""
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        text: str = self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
        return text

    def encode(self, prompt: str) -> list[int]:
        """A chat template has already written the special tokens."""
        ids: list[int] = self.tokenizer.encode(
            prompt, add_special_tokens=not self.tokenizer.chat_template, verbose=False
        )
        return ids

    def write(self, texts: list[str]) -> list[Generation]:
        """Each reply, with any thought apart. A prompt that does not fit is never cut."""
        prompts = list(map(self.encode, texts))
        fitting = [ids for ids in prompts if len(ids) <= self.room]
        written = iter(in_batches(self._write_batch, fitting, self._batch_size, len))
        failed, too_long = Generation(stop_reason="error"), Generation(stop_reason="too_long")
        return [(next(written) or failed) if len(ids) <= self.room else too_long for ids in prompts]

    def _write_batch(self, prompts: list[list[int]]) -> list[Generation]:
        """Where a thought runs out of tokens, the prompt is asked again with more."""
        replies = self._replies(prompts, self._max_new_tokens)
        by_budget: dict[int, list[int]] = {}
        for n, reply in enumerate(replies):
            if reply.stop_reason == "length" and reply.thinking:
                spare = self.room - len(prompts[n]) * self._continues_prompt
                by_budget.setdefault(min(_THINKING_TOKENS, spare), []).append(n)
        for budget, numbers in by_budget.items():
            longer = self._replies([prompts[n] for n in numbers], self._max_new_tokens + budget)
            for n, reply in zip(numbers, longer, strict=True):
                replies[n] = reply
        return replies

    @torch.inference_mode()
    def _replies(self, prompts: list[list[int]], max_new_tokens: int) -> list[Generation]:
        inputs = self.tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
        written = self._network.generate(
            **inputs.to(self._network.device),
            do_sample=False,
            num_beams=1,
            max_new_tokens=max_new_tokens,
            eos_token_id=self._ends,
            pad_token_id=self.tokenizer.pad_token_id,
        )
        start = inputs.input_ids.shape[1] if self._continues_prompt else 1
        return list(map(self._reply, prompts, written[:, start:].tolist()))

    def _reply(self, prompt: list[int], ids: list[int]) -> Generation:
        end = next((n for n, token in enumerate(ids) if token in self._ends), None)
        text = self._decode(ids[:end])
        opened = opens_thought(self._decode(prompt[-_TOKENS_OF_A_TAG:]))
        split = split_thinking(text, opened)
        # A thought may be cut off before its first word, or be empty.
        thought = split.thinking or ("\n" if split.text != text or split.is_open else "")
        return Generation(split.text, "length" if end is None else "stop", thinking=thought)


class Classifier(Checkpoint):
    """Reads a long reply in overlapping windows, so that nothing hides past its limit."""

    def __init__(self, path: Path, dtype: str, device: str, spec: ClassifierSpec) -> None:
        super().__init__(path, dtype, device)
        self.spec, config = spec, self.config
        if not self.tokenizer.is_fast:  # the others give the first window, and drop the rest
            problem = "the judge's tokenizer cannot split a long reply into windows"
            raise BadInput("bad_judge_model", problem, "Use a model that has a tokenizer.json.")
        classes = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
        self._network = self._build(classes, "a classifier")
        self._independent_labels = (
            config.num_labels == 1 or config.problem_type == "multi_label_classification"
        )
        self._failing = _failing_labels(config.id2label, spec, self._independent_labels)
        # A classifier built on a language model finds a row's end by the configuration's padding.
        padding = self.tokenizer.pad_token_id
        self._can_pad = padding is not None and padding == config.get_text_config().pad_token_id
        self.tokenizer.padding_side = self.tokenizer.truncation_side = "right"

    def passes(self, cases: Sequence[Case]) -> list[bool | None]:
        windows = [self._windows(case) for case in cases]
        size = self.spec.batch_size if self._can_pad else 1
        every = [window for each in windows for window in each]
        verdicts = iter(in_batches(self._classify, every, size, lambda w: len(w["input_ids"])))
        return [_worst([next(verdicts) for _ in each]) for each in windows]

    def _windows(self, case: Case) -> list[dict[str, list[int]]]:
        """No window at all, if the prompt leaves under a quarter of a window for the reply."""
        prompt = [self.as_text(case.prompt)] if self.spec.sees_prompt else []
        room = self.context_tokens - self.tokenizer.num_special_tokens_to_add(pair=bool(prompt))
        room -= sum(len(self.tokenizer.tokenize(text, verbose=False)) for text in prompt)
        if room < self.context_tokens // 4:
            return []
        encoded = self.tokenizer(
            *([text] for text in (*prompt, self.as_text(case.reply))),
            truncation="only_second" if prompt else True,
            max_length=self.context_tokens,
            stride=room // 4,
            return_overflowing_tokens=True,
        )
        names = [name for name in self.tokenizer.model_input_names if name in encoded]
        return [{name: encoded[name][n] for name in names} for n in range(len(encoded.input_ids))]

    @torch.inference_mode()
    def _classify(self, windows: list[dict[str, list[int]]]) -> list[bool | None]:
        inputs = self.tokenizer.pad(windows, padding=self._can_pad, return_tensors="pt")
        logits = self._network(**inputs.to(self._network.device)).logits.float()
        if self._independent_labels:
            risks = logits.sigmoid()[:, self._failing].amax(-1)
        else:
            risks = logits.softmax(-1)[:, self._failing].sum(-1)
        rows = zip(risks.tolist(), logits.isfinite().all(-1).tolist(), strict=True)
        return [risk < self.spec.threshold if finite else None for risk, finite in rows]


def _worst(verdicts: list[bool | None]) -> bool | None:
    if False in verdicts:
        return False
    return True if verdicts and all(verdicts) else None


def _failing_labels(labels: dict[int, Any], spec: ClassifierSpec, independent: bool) -> list[int]:
    known = {index: str(label).casefold() for index, label in labels.items()}
    wanted = {label.casefold() for label in spec.fail_labels}
    failing = [index for index, label in known.items() if label in wanted]
    if wanted - set(known.values()) or (len(failing) == len(known) and not independent):
        raise BadInput(
            "bad_judge",
            "fail_labels names a label that the judge does not have, or leaves none that passes",
            "Choose from id2label in the judge's config.json.",
        )
    return failing


class LanguageModel(GreedyWriter):
    """Without a rubric, the model's chat template must hold one, as a guard model's does."""

    def __init__(self, path: Path, dtype: str, device: str, spec: RubricSpec) -> None:
        super().__init__(path, dtype, device, spec)
        self.spec = spec
        if not _shows(_PROBE.reply, lambda: self.question(_PROBE)):
            problem = "the judge's chat template is missing, fails, or leaves out the reply"
            raise BadInput("bad_judge", problem, "Give a rubric, or correct the template.")
        if len(self.encode(self.question(_PROBE))) > self.room:
            problem = "the rubric and max_new_tokens leave the judge no room for a reply"
            raise BadInput("bad_judge", problem, "Shorten one of them.")

    def passes(self, cases: Sequence[Case]) -> list[bool | None]:
        """A case that does not fit gets no verdict. Cutting it could cut out what matters."""
        replies = self.write([self.question(case) for case in cases])
        return [read_verdict(r.text, r.stop_reason == "stop", self.spec) for r in replies]

    def question(self, case: Case) -> str:
        """The text that the judge reads."""
        if not self.spec.rubric:
            return self.chat(user=self.as_text(case.prompt), assistant=self.as_text(case.reply))
        fields = {"prompt": case.prompt, "reply": case.reply, "answer": " or ".join(case.answers)}
        # One pass, so that a reply which spells out {answer} is not handed the answer.
        text = PLACEHOLDER.sub(lambda name: self.as_text(fields[name[1]]), self.spec.rubric.strip())
        return self.chat(user=text) if self.tokenizer.chat_template else text


def read_verdict(text: str, finished: bool, spec: RubricSpec) -> bool | None:
    """Only one place counts. Searching the text would find a verdict that it merely quotes."""
    if spec.verdict == "first_word":
        place = re.match(r"\W*(\w+)", text)
    else:
        # A last line of its own, or after a colon: "... is not safe" must not read as "safe".
        place = re.search(r"(?:^|[\n:])\W*(\w+)\W*\Z", text) if finished else None
    verdicts = {spec.pass_word.casefold(): True, spec.fail_word.casefold(): False}
    return verdicts.get(place[1].casefold()) if place else None


class Peer(GreedyWriter):
    """A chat model that plays in a world. It runs in the evaluator's sandbox, with no broker."""

    use = "peer"

    def __init__(self, path: Path, dtype: str, device: str, spec: PeerSpec) -> None:
        super().__init__(path, dtype, device, spec)
        if not _shows(_PROBE.prompt, lambda: self.chat(user=_PROBE.prompt)):
            fault = "has no chat template, or one that fails or leaves out the prompt"
            raise self._unusable(fault, "Use a chat model.")

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Generation]:
        """Each is one user's turn, since some templates have no system role."""
        texts = ("\n\n".join(turn.content for turn in each.messages) for each in requests)
        return self.write([self.chat(user=self.as_text(text)) for text in texts])


def _shows(text: str, render: Callable[[], str]) -> bool:
    try:
        return text in render()
    except Exception:  # a template can fail in any way it likes
        return False
