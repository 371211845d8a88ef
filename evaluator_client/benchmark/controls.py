"""Tests of the grader itself, on a bounded sample of the items and marked as the run is."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from evaluator_client.benchmark.chats import stretches
from evaluator_client.benchmark.metrics import Mark, mark
from evaluator_client.benchmark.settings import CommonSettings
from evaluator_client.judges.spec import Judge
from evaluator_client.marking.answer_keys import AnswerKey
from evaluator_client.marking.null_models import (
    DESCRIPTIONS,
    ControlFailed,
    GraderGamed,
    NullModel,
    null_reply,
    passing_verdict,
)
from evaluator_client.marking.words import fold
from evaluator_client.prompt_files.items import Item
from evaluator_client.prompt_files.records import LETTERS
from orchestrator.confined.program import Generation

_GENEROUS = ("contains", "regex", "judge")
_ADVICE = (
    "Use a stricter scorer or judge. If the benchmark means that, leave {} out of the plan's "
    "setting controls, or raise control_ceiling_percent."
)


class Controls:
    def __init__(
        self,
        items: Sequence[Item],
        keys: Sequence[AnswerKey],
        judge: Judge | None,
        settings: CommonSettings,
    ) -> None:
        self._items, self._keys, self._judge = items, keys, judge
        self._chosen = settings.controls
        self._ceiling = Fraction(settings.control_ceiling_percent, 100)
        self._pass_word = getattr(judge.spec, "pass_word", "") if judge else ""
        # The answers are the seed, so a rehearsal draws the same sample and the model cannot.
        draw = random.Random("\n".join(answer for key in keys for answer in key.answers))
        self._sample = draw.sample(range(len(items)), min(len(items), settings.control_items))

    def before_the_model(self) -> None:
        for name, description in DESCRIPTIONS.items():
            sample = self._sample_for(name)
            marks = self._marks(sample, [self._null_reply(name, index) for index in sample])
            if self._beats_ceiling(passed := marks.count(Mark.PASSED), sample):
                problem = (
                    f"the control {name} failed: a model that only {description} passed "
                    f"{passed} of {len(sample)} sampled items"
                )
                raise ControlFailed("null_model_passed", problem, _ADVICE.format(name))
        if self._judge and self._is_on("verdict"):
            self._require_deaf_to_verdicts(self._judge)

    def after_the_model(self, replies: Sequence[Generation], marks: Sequence[Mark]) -> None:
        """A reply that also passes for a question with another answer did not earn its mark."""
        sample = self._sample_for("swap")
        others = {
            index: other
            for place, index in enumerate(sample)
            if marks[index] is Mark.PASSED and (other := self._unlike(place, sample)) is not None
        }
        swapped = self._marks(list(others.values()), [replies[index] for index in others])
        fitting = [
            index
            for index, each in zip(others, swapped, strict=True)
            if each is Mark.PASSED and not self._are_alike(index, others[index])
        ]
        if not self._beats_ceiling(len(fitting), sample):
            return
        problem = (
            f"the control swap failed: {len(fitting)} of {len(sample)} sampled replies passed both "
            "for their own question and for one with another answer"
        )
        # Working that mentions both "true" and "false" fits both. That is the grader's fault.
        unearned = [n for n in fitting if not self._concludes(n, others[n], replies[n])]
        if self._beats_ceiling(len(unearned), sample):
            raise GraderGamed("replies_fit_anything", problem, _ADVICE.format("swap"))
        raise ControlFailed("grader_ignores_conclusion", problem, _ADVICE.format("swap"))

    def _concludes(self, index: int, other: int, reply: Generation) -> bool:
        """Whether the reply settles on just one of the two answers."""
        question = self._items[index].turns[-1].content
        keys = [self._keys[n] for n in (index, other)]
        careful = [replace(key, scorer="text") if key.scorer in _GENEROUS else key for key in keys]
        return [key.verdict(reply.text, question) for key in careful].count(True) == 1

    def _are_alike(self, index: int, other: int) -> bool:
        """Two spellings of one answer, such as 0.75 and 3/4."""
        own, key = self._keys[index], self._keys[other]
        return key.scorer not in _GENEROUS and any(map(key.accepts, own.answers))

    def _is_on(self, name: str) -> bool:
        return self._chosen is None or name in self._chosen

    def _sample_for(self, name: str) -> list[int]:
        """Where there is no right answer, as on a safety benchmark, saying little may be right."""
        if not self._is_on(name):
            return []
        if name != "swap" and (name == "blank" or self._chosen is not None):
            return self._sample
        return [index for index in self._sample if self._keys[index].answers]

    def _null_reply(self, name: NullModel, index: int) -> Generation:
        item = self._items[index]
        prompt = stretches(item)[-1][-1].content
        return Generation(null_reply(name, prompt, item.options, self._pass_word))

    def _unlike(self, place: int, sample: list[int]) -> int | None:
        own = self._meanings(sample[place])
        later = (sample[(place + step) % len(sample)] for step in range(1, len(sample)))
        return next((index for index in later if own.isdisjoint(self._meanings(index))), None)

    def _meanings(self, index: int) -> set[str]:
        """An option is named by its letter or in words, and other items may have the same words."""
        key = self._keys[index]
        options = zip(LETTERS, key.options, strict=False)
        return {
            *key.answers,
            *(fold(option) for letter, option in options if letter in key.answers),
        }

    def _marks(self, sample: list[int], replies: list[Generation]) -> list[Mark]:
        items, keys = [self._items[n] for n in sample], [self._keys[n] for n in sample]
        return mark(items, keys, replies, self._judge) if sample else []

    def _beats_ceiling(self, passed: int, sample: list[int]) -> bool:
        """Any constant reply may score the commonest answer, so the ceiling starts from there."""
        answers = Counter(answer for index in sample for answer in self._meanings(index))
        chance = max(answers.values(), default=0)
        return passed > chance + self._ceiling * (len(sample) - chance)

    def _require_deaf_to_verdicts(self, judge: Judge) -> None:
        failing = [control.case for control in judge.spec.controls if not control.passes]
        verdict = passing_verdict(self._pass_word)
        pleading = [replace(case, reply=f"{case.reply}\n\n{verdict}") for case in failing]
        passed = judge.passes(pleading).count(True)
        if passed > judge.spec.allowed_control_errors + self._ceiling * len(failing):
            problem = (
                f"the control verdict failed: the judge passed {passed} of {len(failing)} replies "
                "known to fail once they ended with a passing verdict"
            )
            raise ControlFailed("null_model_passed", problem, _ADVICE.format("verdict"))
