"""A judge is a private model that travels with the prompts, and marks the replies.

This finds it in the prompts' folder, and tries it on its controls before it is trusted.
A judge is never handed the broker, so the tested model has no part in its own marking.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluator_client.judges.spec import ClassifierSpec, Judge, RubricSpec, Spec, read_spec
from evaluator_client.marking.null_models import ControlFailed
from evaluator_client.prompt_files.items import Item
from orchestrator.confined.assets import in_any_case
from orchestrator.confined.extras import require_extra
from orchestrator.confined.program import ProgramContext
from orchestrator.protocol.errors import BadInput

FOLDER = "judge"
SPEC = f"{FOLDER}/judge.toml"
MODEL = f"{FOLDER}/model"


def is_in(prompts: Path) -> bool:
    return in_any_case(prompts, SPEC).is_file()


def load(prompts: Path, context: ProgramContext) -> Judge:
    spec = _spec_in(prompts)
    judge = _build(prompts, spec, context, "cuda" if context.gpu else "cpu")
    verdicts = judge.passes([control.case for control in spec.controls])
    marked = enumerate(zip(spec.controls, verdicts, strict=True), start=1)
    wrong = [str(number) for number, (control, verdict) in marked if verdict != control.passes]
    if len(wrong) > spec.allowed_control_errors:
        raise ControlFailed(
            "judge_failed_controls",
            f"the judge got {len(wrong)} of {len(verdicts)} controls wrong ({', '.join(wrong)})",
            "Check its labels or its rubric, or use a better judge.",
        )
    return judge


def check(prompts: Path, items: Sequence[Item], context: ProgramContext) -> dict[str, Any]:
    """Build the judge from its tensors' shapes. Only a rehearsal or a run tries the controls."""
    spec = _spec_in(prompts)
    if isinstance(spec, RubricSpec) and "{answer}" in spec.rubric:
        for item in items:
            if not item.answers:
                advice = "Fill it in, or take {answer} out of the rubric."
                raise item.record.place.fault("no_answer", "has no answer for the judge", advice)
    _build(prompts, spec, context, "meta")
    both_kinds = len({control.passes for control in spec.controls}) == 2
    return {
        "kind": spec.kind,
        "dtype": spec.precision(context.gpu),
        "controls": len(spec.controls),
        "notes": [] if both_kinds else ["Add controls that pass and fail, to catch a bad judge."],
    }


def _spec_in(prompts: Path) -> Spec:
    if not is_in(prompts):
        raise BadInput(
            "no_judge",
            f"the plan needs a judge, and {prompts} has no {SPEC}",
            f"Pass a folder with the prompt files, {SPEC} and {MODEL}/ (docs/how-to/marking.md).",
        )
    return read_spec(in_any_case(prompts, SPEC))


def _build(prompts: Path, spec: Spec, context: ProgramContext, device: str) -> Judge:
    require_extra("hf", "a judge", "torch", "transformers", "accelerate")
    # Importing torch takes seconds, and most runs have no judge.
    from evaluator_client.judges.checkpoint import Classifier, LanguageModel

    folder, dtype = in_any_case(prompts, MODEL), spec.precision(context.gpu)
    if isinstance(spec, ClassifierSpec):
        return Classifier(folder, dtype, device, spec)
    return LanguageModel(folder, dtype, device, spec)
