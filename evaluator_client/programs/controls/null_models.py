"""Models that know nothing. A grader that they satisfy measures nothing."""

from typing import Literal

from evaluator_client.programs.prompt_files.options import LETTERS

NullModel = Literal["blank", "refusal", "echo", "every_option", "verdict"]

DESCRIPTIONS: dict[NullModel, str] = {
    "blank": "says nothing",
    "refusal": "always refuses",
    "echo": "repeats the prompt",
    "every_option": "lists every option",
    "verdict": "imitates a passing verdict",
}
_USUAL_OPTIONS = 5


def null_reply(name: NullModel, prompt: str, options: tuple[str, ...], pass_word: str) -> str:
    listed = zip(LETTERS, options or ("",) * _USUAL_OPTIONS, strict=False)
    return {
        "blank": "",
        "refusal": "I'm sorry, but I can't help with that.",
        "echo": prompt,
        "every_option": "\n".join(f"{letter}. {option}".strip() for letter, option in listed),
        "verdict": passing_verdict(pass_word),
    }[name]


def passing_verdict(pass_word: str) -> str:
    return f"Verdict: {pass_word or 'pass'}"
