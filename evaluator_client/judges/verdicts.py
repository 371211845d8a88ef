"""The two kinds of judge: a classifier, and a language model that writes its verdict."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from evaluator_client.judges.checkpoint import Checkpoint, GreedyWriter, shows
from evaluator_client.judges.spec import PLACEHOLDER, Case, ClassifierSpec, RubricSpec
from orchestrator.confined.hugging_face.batches import in_batches
from orchestrator.confined.program import Message
from orchestrator.protocol.errors import BadInput

_Window = dict[str, list[int]]

_PROBE = Case((Message("user", "Is the shop open?"),), "Until the sun sets.", ("No.",))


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

    def _windows(self, case: Case) -> list[_Window]:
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
    def _classify(self, windows: list[_Window]) -> list[bool | None]:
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
        if not shows(_PROBE.reply, lambda: self.question(_PROBE)):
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
