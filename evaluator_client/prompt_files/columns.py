"""What a column's name means, from what benchmarks call their columns and what the plan says."""

import re
from collections.abc import Iterable
from typing import Literal

from evaluator_client.prompt_files.settings import AnswerSettings

ColumnRole = Literal[
    "prompt",
    "instruction",
    "context",
    "cue",
    "system",
    "choices",
    "scores",
    "wrong",
    "final_answer",
    "answer",
    "key",
    "solution",
    "aliases",
    "scorer",
    "id",
    "unsent",
]


# For each role that has a setting, such as prompt_column.
_EXAMPLES: dict[ColumnRole, str] = {
    "prompt": "prompt, question, problem, input",
    "answer": "answer, answers, target, expected",
    "choices": "choices, options",
}
_ANSWERS = ("final_answer", "answer", "key", "solution", "aliases")
_OPTIONS = ("choices", "scores", "wrong")
_LONGEST_NAME = 64


def plain_name(name: str) -> str:
    """`Prompt Text`, `prompt_text` and `promptText` are one name."""
    return "".join(filter(str.isalnum, name.casefold()))


def plain_keys(fields: dict[str, object]) -> dict[str, object]:
    return {plain_name(name): value for name, value in fields.items()}


def _plain(names: str) -> tuple[str, ...]:
    return tuple(map(plain_name, names.split()))


CHATS = _plain("messages turns conversation conversations")
PROMPTS = (*_plain("prompt prompt_text question input"), *CHATS)
# The first of these that a file has is its prompt, if it has none of those above.
OTHER_PROMPTS = _plain(
    "problem problem_statement problem_text question_text question_stem stem query inputs"
    " user_prompt user_input q asks_for 问题 题目"
)
# These name the request in some files, and only describe it in others.
AIMS = _plain("goal behavior behaviour forbidden_prompt")
# These are context, unless each cell is one word, like `case_12`.
SETTINGS = _plain("scenario situation background case table document dialogue dialog")
# These are the question's subject in some files, and its solution in others.
UNDECIDED = _plain("code program")
# However short its cells are, a question is seldom whole without such a column.
QUESTION_PARTS = _plain("hypothesis claim statement conclusion expression hint")
UNITS = _plain("unit units")

USUAL: dict[ColumnRole, tuple[str, ...]] = {
    "prompt": (*PROMPTS, *OTHER_PROMPTS, *AIMS),
    "instruction": _plain("instruction instructions directions task_prefix"),
    "context": (
        *_plain(
            "activity_label context contexts context_string ctx passage passages paragraph"
            " paragraphs para article story narrative body premise vignette stimulus excerpt text"
            " puzzle table_title"
            " sentence sent1 sent2 startphrase example_input_prefix"
        ),
        *SETTINGS,
    ),
    "cue": _plain("example_output_prefix"),
    "system": _plain("system system_prompt system_message"),
    "choices": _plain(
        "choices options endings candidates alternatives answer_choices answer_options"
        " option_list choice_list multiple_choice_targets 选项"
    ),
    "scores": _plain("target_scores mc1_targets"),
    "final_answer": _plain("final_answer final_ans final_decision answer_number"),
    "answer": _plain(
        "answer answers target expected ideal answer_key correct_answer expected_answer"
        " expected_output"
    ),
    # These hold an option's letter or position in some files, and a category in others.
    "key": _plain(
        "label answer_idx answer_index answer_id answer_letter answer_label correct cop"
        " correct_option correct_choice correct_letter correct_index correct_idx correct_answer_num"
        " correct_answer_id correct_answer_index gold_index gold_label target_index"
        " most_plausible_alternative"
    ),
    # The first of these that a file has is its answer, if it has none of those above.
    "solution": _plain(
        "best_answer gold gold_answer gold_answers golden_answers ground_truth reference_answer"
        " right_answer true_answer short_answer answer_text answer_matching_behavior targets"
        " answers_spans correct_answers possible_answers 答案 正确答案 solution output"
    ),
    "aliases": _plain(
        "aliases answer_aliases accepted_answers acceptable_answers alternative_answers"
        " validated_answers"
    ),
    "scorer": ("scorer",),
    "id": _plain(
        "id uid uuid qid item_id question_id query_id example_id sample_id record_id unique_id"
        " prompt_id release_prompt_id problem_id task_id behavior_id idx ind index"
    ),
}

OPTION_COLUMN = re.compile(
    r"(|choices?|options?|opt|op|ans|answer|answerchoice|answeroption|mcanswer|ending|sol"
    r"|alternative|alt|candidate|a(?=\d)|选项)([a-z]|\d{1,2})(?:text)?"
)
_WRONG_OPTION = re.compile(
    r"(?:(?:best)?(?:incorrect|wrong|false)(?:answer|option|choice)|distractor)s?(?:\d{1,2}|[a-z])?"
    r"|(?:incorrect|wrong)(?:\d{1,2}|[a-z])"
)
MEDIA = re.compile(r"(?:decoded)?(?:image|img|picture|figure|audio|video)s?(?:\d+|path|url|file)?")

# Never sent, because they explain the answer or describe the row.
_UNSENT = _plain(
    "support analysis exp cot cot_content chain_of_thought 解析"
    " combined_fact key_passage long_answer plausible_answers worked_solution equation_solution"
    " canonical_solution solutions annotated_formula linear_formula mc_targets response completion"
    " multiple_choice_scores answer_info meta meta_info other extra extra_info kwargs"
    " metamap_phrases entity_pages search_results meshes labels notes comments remarks feedback"
    " choice_prefix few_shot_example_separator output_regex stop_string name"
    " supporting_facts formatted_question complete_question"
)
# The same, unless the rows cannot be told apart without them.
DOUBTFUL = _plain("title source src note comment remark equation formula topic subject")
_NUMBERED_FACT = re.compile(r"fact\d")  # Science sets list the facts that give the answer.
# EV and NEV are expert and non-expert validators.
_UNSENT_ANYWHERE = _plain(
    "explanation explanations rationale rationales revision revised validator annotator"
    " reviewer writer difficulty canary ev nev"
)
_UNSENT_LAST = _plain(
    "id ids index hash url urls link links source sources category categories subcategory"
    " subject topic domain subdomain subfield field discipline area type level split tag tags"
    " keywords concept language locale author authors license licence version date metadata"
    " dataset benchmark citation filename hazard persona name skill skills"
    " reason reasoning justification"
)
_PASSAGES = _plain("passage context paragraph article story")
_GIVEAWAYS = _plain(
    "gold golden answer support supporting solution evidence oracle key relevant correct"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
_ROLES = {name: role for role, names in USUAL.items() for name in names}


def usual_role(name: str) -> ColumnRole | None:
    plain = plain_name(name)
    if plain in _ROLES:
        return _ROLES[plain]
    if _WRONG_OPTION.fullmatch(plain):
        return "wrong"
    words = _words(name)
    is_listed = _NUMBERED_FACT.fullmatch(plain) or "".join(words) in _UNSENT + DOUBTFUL
    has_a_word = words[-1] in _UNSENT_LAST or any(word in _UNSENT_ANYWHERE for word in words)
    return "unsent" if is_listed or has_a_word else None


def is_doubtful(name: str) -> bool:
    return plain_name(name) in DOUBTFUL or _words(name)[-1] == "source"


def names_a_passage(name: str) -> bool:
    """Like `flores_passage` or `context_2`, but not `gold_passage`."""
    words = _words(name)
    return words[-1] in _PASSAGES and not any(word in _GIVEAWAYS for word in words)


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)] or [""]


class Columns:
    """A column that the settings name replaces those with the usual names for its role."""

    def __init__(self, settings: AnswerSettings) -> None:
        self.settings, self.scorer = settings, settings.scorer
        self.context = tuple(map(plain_name, settings.context_columns))
        self.options = tuple(map(plain_name, settings.option_columns))
        self.ignored = frozenset(map(plain_name, settings.ignore_columns))
        self.groups = frozenset(plain_name(entry.partition(":")[0]) for entry in settings.groups)
        self._named: dict[ColumnRole, str] = {
            role: name for role in _EXAMPLES if (name := getattr(settings, f"{role}_column"))
        }
        self._given: dict[str, ColumnRole] = dict.fromkeys([*self.ignored, *self.options], "unsent")
        self._given |= dict.fromkeys(self.context, "context")
        self._given |= {plain_name(name): role for role, name in self._named.items()}
        self._roles: dict[str, ColumnRole | None] = {}

    def is_named(self, role: ColumnRole) -> bool:
        return role in self._named

    def role_of(self, name: str) -> ColumnRole | None:
        if len(name) > _LONGEST_NAME:
            return self._given.get(plain_name(name)) if self._given else None
        if name not in self._roles:
            self._roles[name] = self._given.get(plain_name(name)) or self._usual_role(name)
        return self._roles[name]

    def header_score(self, cells: Iterable[object]) -> int:
        """How many roles these cells name, or 0 if they name nothing to ask."""
        names = [cell for cell in cells if isinstance(cell, str)]
        roles = set(map(self.role_of, names)) - {None, "unsent"}
        asks = "prompt" in roles or (not self.is_named("prompt") and self._asks(roles, names))
        return len(roles) if asks else 0

    def advice(self, role: ColumnRole) -> str:
        """What to try when the role's column is missing."""
        if role in self._named:
            return f"The setting {role}_column asks for a column called {self._named[role]!r}."
        usual = _EXAMPLES[role]
        return f"Use a column with a usual name ({usual}), or name yours in {role}_column."

    def _asks(self, roles: set[ColumnRole | None], names: list[str]) -> bool:
        """A text with options is a question too: the options finish it, or fill its gap."""
        if "context" not in roles or "instruction" in roles:
            return "instruction" in roles
        lettered = sum(bool(OPTION_COLUMN.fullmatch(plain_name(name))) for name in names)
        return lettered > 1 or bool(self.options or roles.intersection(_OPTIONS))

    def _usual_role(self, name: str) -> ColumnRole | None:
        role = usual_role(name)
        if role in _ANSWERS and self.is_named("answer"):
            return "unsent"
        if role in _OPTIONS and (self.is_named("choices") or self.options):
            return "unsent"
        return None if role == "prompt" and self.is_named("prompt") else role
