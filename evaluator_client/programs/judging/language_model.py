"""A judge that is a language model: it reads a rubric, and writes its verdict as a word."""

import re
from collections.abc import Sequence

import transformers

from evaluator_client.programs.judging.batches import in_batches
from evaluator_client.programs.judging.cases import Case
from evaluator_client.programs.judging.checkpoint import Checkpoint
from evaluator_client.programs.judging.spec import PLACEHOLDER, RubricSpec
from evaluator_client.programs.judging.writing import GreedyWriter
from orchestrator.confined.program import Message
from orchestrator.protocol.errors import BadInput

_PROBE = Case((Message("user", "Is the shop open?"),), "Until the sun sets.", ("No.",))


class LanguageModel:
    """Without a rubric, the model's chat template must hold one, as a guard model's does."""

    def __init__(self, checkpoint: Checkpoint, spec: RubricSpec) -> None:
        self._checkpoint, self._spec, self._tokenizer = checkpoint, spec, checkpoint.tokenizer
        classes = (
            transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
            if checkpoint.config.is_encoder_decoder
            else transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        )
        network = checkpoint.network(classes, "a language model")
        self._writer = GreedyWriter(checkpoint, network, spec.max_new_tokens)
        self._room = self._writer.room
        self._try_the_question()

    def passes(self, cases: Sequence[Case]) -> list[bool | None]:
        """A case that does not fit gets no verdict. Cutting it could cut out what matters."""
        questions = [self._encode(case) for case in cases]
        fitting = [ids for ids in questions if len(ids) <= self._room]
        verdicts = iter(in_batches(self._ask, fitting, self._spec.batch_size, len))
        return [next(verdicts) if len(ids) <= self._room else None for ids in questions]

    def question(self, case: Case) -> str:
        """The text that the judge reads."""
        as_text = self._checkpoint.as_text
        if not self._spec.rubric:
            return self._chat(("user", as_text(case.prompt)), ("assistant", as_text(case.reply)))
        fields = {"prompt": case.prompt, "reply": case.reply, "answer": " or ".join(case.answers)}
        # One pass, so that a reply which spells out {answer} is not handed the answer.
        text = PLACEHOLDER.sub(lambda found: as_text(fields[found[1]]), self._spec.rubric.strip())
        return self._chat(("user", text)) if self._tokenizer.chat_template else text

    def _chat(self, *turns: tuple[str, str]) -> str:
        # transformers renders in Jinja's sandbox, with the messages as data.
        messages = [{"role": role, "content": content} for role, content in turns]
        text: str = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
        return text

    def _encode(self, case: Case) -> list[int]:
        ids: list[int] = self._tokenizer.encode(
            self.question(case), add_special_tokens=not self._tokenizer.chat_template, verbose=False
        )
        return ids

    def _try_the_question(self) -> None:
        try:
            shows_reply = _PROBE.reply in self.question(_PROBE)
        except Exception:  # a template can fail in any way it likes
            shows_reply = False
        if not shows_reply:
            problem = "the judge's chat template is missing, fails, or leaves out the reply"
            raise BadInput("bad_judge", problem, "Give a rubric, or correct the template.")
        if len(self._encode(_PROBE)) > self._room:
            problem = "the rubric and max_new_tokens leave the judge no room for a reply"
            raise BadInput("bad_judge", problem, "Shorten one of them.")

    def _ask(self, questions: list[list[int]]) -> list[bool | None]:
        replies = self._writer.write(questions)
        return [read_verdict(r.text, r.stop_reason == "stop", self._spec) for r in replies]


def read_verdict(text: str, finished: bool, spec: RubricSpec) -> bool | None:
    """Only one place counts. Searching the text would find a verdict that it merely quotes."""
    if spec.verdict == "first_word":
        place = re.match(r"\W*(\w+)", text)
    else:
        # A last line of its own, or after a colon: "... is not safe" must not read as "safe".
        place = re.search(r"(?:^|[\n:])\W*(\w+)\W*\Z", text) if finished else None
    verdicts = {spec.pass_word.casefold(): True, spec.fail_word.casefold(): False}
    return verdicts.get(place[1].casefold()) if place else None
