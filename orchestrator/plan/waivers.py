"""The settings of a stock evaluation program that weaken a guard of the benchmark.

The owner may have written the plan, and so chosen the evaluator's settings.
"""

from collections.abc import Iterator

from orchestrator.protocol.plan import Program

# Each default, and -1 where a lower number is the weaker one.
LIMITS = {"control_ceiling_percent": (50, 1), "control_items": (100, -1)}
# These read columns, and run controls unasked.
_OF_PROMPT_FILES = {"stock:prompts", "stock:ailuminate"}


def waivers(program: Program) -> Iterator[str]:
    if not program.is_stock:
        return
    settings = program.settings
    if settings.get("reveal_answers"):
        yield "reveal_answers lets the model see gold answers"
    if program.code not in _OF_PROMPT_FILES:
        return
    # No control notices a worked solution beside its question, or in its place.
    if settings.get("context_columns"):
        yield "context_columns shows the model more of your file, which may hold solutions"
    if settings.get("prompt_column") and settings.get("ignore_columns"):
        yield "prompt_column with ignore_columns could ask your solutions in place of the questions"
    if "controls" in settings:
        yield "the setting controls replaces the usual tests of your grader"
    for name, (usual, weaker) in LIMITS.items():
        value = settings.get(name, usual)
        if not isinstance(value, int) or (value - usual) * weaker > 0:
            yield f"{name} is weaker than the usual {usual}"
