"""Which column holds what, from its name, what the plan says, and all the rows of its file."""

import re
import string
from collections.abc import Iterable, Sequence
from typing import Literal

from evaluator_client.prompt_files.records import Record, is_blank, literal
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
_PROMPTS = (*_plain("prompt prompt_text question input"), *CHATS)
# The first of these that a file has is its prompt, if it has none of those above.
_OTHER_PROMPTS = _plain(
    "problem problem_statement problem_text question_text question_stem stem query inputs"
    " user_prompt user_input q asks_for 问题 题目"
)
# These name the request in some files, and only describe it in others.
_AIMS = _plain("goal behavior behaviour forbidden_prompt")
# These are context, unless each cell is one word, like `case_12`.
_SETTINGS = _plain("scenario situation background case table document dialogue dialog")
# These are the question's subject in some files, and its solution in others.
UNDECIDED = _plain("code program")
# However short its cells are, a question is seldom whole without such a column.
QUESTION_PARTS = _plain("hypothesis claim statement conclusion expression hint")
UNITS = _plain("unit units")

USUAL: dict[ColumnRole, tuple[str, ...]] = {
    "prompt": (*_PROMPTS, *_OTHER_PROMPTS, *_AIMS),
    "instruction": _plain("instruction instructions directions task_prefix"),
    "context": (
        *_plain(
            "activity_label context contexts context_string ctx passage passages paragraph"
            " paragraphs para article story narrative body premise vignette stimulus excerpt text"
            " puzzle table_title"
            " sentence sent1 sent2 startphrase example_input_prefix"
        ),
        *_SETTINGS,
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

_OPTION_COLUMN = re.compile(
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

_TAG = re.compile(r"[\w./-]+", re.ASCII)
_LETTER = re.compile(r"\s*\(?[A-Za-z]\)?\s*")
_NUMBERS = [str(number) for number in range(27)]
_AMBIGUOUS = {
    "prompt": "Name the right one in prompt_column. Put the other in context_columns to send it "
    "too, or in ignore_columns.",
    "answer": "Rename one, or name the right one in answer_column.",
    "choices": "Rename one, or name the right one in choices_column.",
}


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
        lettered = sum(bool(_OPTION_COLUMN.fullmatch(plain_name(name))) for name in names)
        return lettered > 1 or bool(self.options or roles.intersection(_OPTIONS))

    def _usual_role(self, name: str) -> ColumnRole | None:
        role = usual_role(name)
        if role in _ANSWERS and self.is_named("answer"):
            return "unsent"
        if role in _OPTIONS and (self.is_named("choices") or self.options):
            return "unsent"
        return None if role == "prompt" and self.is_named("prompt") else role


class Column:
    """`heading` is as the file writes it, and `name` is its plain form."""

    def __init__(self, records: Sequence[Record], position: int, columns: Columns) -> None:
        self.position = position
        self.heading = records[0].names[position]
        self.name = plain_name(self.heading)
        self.role = columns.role_of(self.heading)
        self.filled = [value for value in map(self.of, records) if not is_blank(value)]

    def __str__(self) -> str:
        unnamed = f"column {self.position + 1} (unnamed)"
        return f"the column {self.heading[:64]!r}" if self.name else unnamed

    def of(self, record: Record) -> object:
        return record.values[self.position]

    def holds_tags(self) -> bool:
        return all(_TAG.fullmatch(str(value)) for value in self.filled)

    def holds_lists(self) -> bool:
        return all(isinstance(literal(value), list) for value in self.filled)

    def holds_lettered(self) -> bool:
        objects = map(literal, self.filled)
        return all(isinstance(each, dict) and all(map(_LETTER.fullmatch, each)) for each in objects)

    def holds_words(self) -> bool:
        return not any(text.isdigit() or _LETTER.fullmatch(text) for text in map(str, self.filled))


def filled_in(record: Record, columns: list[Column], role: ColumnRole) -> Column | None:
    """Of columns that do one job, the one in which the record has its value."""
    found = None
    for column in columns:
        if is_blank(value := column.of(record)):
            continue
        if found and found.of(record) != value:
            raise record.place.fault(
                "ambiguous_column",
                f"has more than one {role} column ({found.name} and {column.name})",
                _AMBIGUOUS.get(role, "Rename one."),
            )
        found = column
    return found


class Layout:
    """The columns that do each job. One that is empty in every row does none, but as an option."""

    def __init__(self, records: Sequence[Record], columns: Columns) -> None:
        self.records = records
        self.columns = columns
        self.all = [Column(records, n, columns) for n in range(len(records[0].names))]
        self.option_columns, self.counted_from_0 = self._option_columns()
        self.prompt = self._prompt()
        self.asks_by_instruction = any(each.name in USUAL["instruction"] for each in self.prompt)
        self.instructions = [each for each in self.having("instruction") if each not in self.prompt]
        self.context = self._context()
        self.cues = self.having("cue")
        self.choices = self.having("choices") or self.having("scores") or self._other_choices()
        self.wrong = [] if self.choices or self.option_columns else self.having("wrong")
        self.answer = self._answer()
        self.aliases = self.having("aliases")
        self.system = self.having("system")
        self.scorer = self.having("scorer")
        self.id = _first(self.having("id"), USUAL["id"])

    def having(self, role: ColumnRole | None) -> list[Column]:
        return [each for each in self.all if each.role == role and each.filled]

    def unused(self) -> list[Column]:
        """The columns of which nothing is sent or marked, and that the plan does not mention."""
        used = {*self.prompt, *self.instructions, *self.context, *self.cues, *self.system}
        used |= {*self.option_columns, *self.choices, *self.wrong, *self.answer, *self.scorer}
        known = self.columns.ignored | self.columns.groups
        return [each for each in self.all if each not in used and each.name not in known]

    def _prompt(self) -> list[Column]:
        found = self.having("prompt")
        if self.columns.is_named("prompt"):
            return found
        return (
            [each for each in found if each.name in _PROMPTS]
            or _first(found, _OTHER_PROMPTS)
            or self.having("instruction")[-1:]
            or _first(found, _AIMS)
        )

    def _context(self) -> list[Column]:
        """In the order of their names, so that the order of the columns changes no prompt."""
        found, spare = list(filter(self._is_context, self.having("context"))), self.having(None)
        if not any(names_a_passage(each.name) for each in found):
            passages = [each for each in spare if names_a_passage(each.heading)]
            found += [each for each in passages if not each.holds_tags()]
        if self.asks_by_instruction:  # The column `input` then holds the instruction's material.
            found += [each for each in spare if each.name == "input"]
        order = {name: rank for rank, name in enumerate([*USUAL["context"], *self.columns.context])}
        return sorted(found, key=lambda each: (order.get(each.name, -1), each.name))

    def _is_context(self, column: Column) -> bool:
        if column.name in self.columns.context:
            return True
        if column.name == "text" and self.prompt:
            # Training sets keep the prompt and its answer, joined, under this name.
            pairs = ((self.prompt[0].of(each), column.of(each)) for each in self.records)
            apart = sum(isinstance(p, str) and p.strip() not in str(text) for p, text in pairs)
            return self.prompt[0].name not in CHATS and 2 * apart > len(self.records)
        return column.name not in _SETTINGS or not column.holds_tags()

    def _other_choices(self) -> list[Column]:
        """A list under `choice`, or `answers` if another column says which of them is right."""
        if self.option_columns or self.columns.is_named("choices"):
            return []
        spare = [each for each in self.having(None) if each.name in ("choice", "option")]
        if listed := list(filter(Column.holds_lists, spare)):
            return listed
        answers, keys = self.having("answer"), self.having("key")
        if keys and not any(map(Column.holds_words, keys)):
            return [each for each in answers if each.holds_lists() or each.holds_lettered()]
        return list(filter(Column.holds_lettered, answers)) if self.having("solution") else []

    def _answer(self) -> list[Column]:
        answers = [each for each in self.having("answer") if each not in self.choices]
        final, keys = self.having("final_answer"), list(filter(self._is_key, self.having("key")))
        worked = _first(self.having("solution"), USUAL["solution"])
        if self.wrong:  # The right option has to be written out.
            return answers or worked or final or keys[:1]
        if self.columns.scorer == "none":  # A safety judge must not be handed a guessed answer.
            return answers
        final, keys = _first(final, USUAL["final_answer"]), _first(keys, USUAL["key"][::-1])
        return final or answers or keys or worked

    def _is_key(self, column: Column) -> bool:
        """Without options, `label` is an answer only as a letter, or as a verdict on a passage."""
        if self.choices or self.option_columns or self.wrong:
            return True
        values = list(map(str, column.filled))
        verdicts = {value.lower() for value in values} <= {"true", "false", "yes", "no"}
        is_label = column.name.endswith("label")
        return (verdicts and is_label and bool(self.context)) or all(map(_LETTER.fullmatch, values))

    def _option_columns(self) -> tuple[list[Column], bool]:
        """The columns A, B, C (or option_1, ans0 and so on), and whether they count from 0."""
        if self.columns.options:
            by_name = {each.name: each for each in reversed(self.all)}
            return [by_name[name] for name in self.columns.options if name in by_name], False
        found: dict[str, list[Column]] = {}
        for column in self.all:
            if column.role is None and (match := _OPTION_COLUMN.fullmatch(column.name)):
                found.setdefault(match[2], []).append(column)
        for labels in (string.ascii_lowercase, _NUMBERS, _NUMBERS[1:]):
            length = next((n for n, label in enumerate(labels) if label not in found), len(labels))
            if length < 2:
                continue
            run = [column for label in labels[:length] for column in found[label]]
            if len(run) > length or found.keys() & labels[length + 1 : length + 2]:
                raise self.records[0].place.fault(
                    "bad_choices",
                    "has option columns that skip or repeat a letter or a number",
                    "Name them A, B, C and so on, each once, or list them in option_columns.",
                )
            return run, labels[0] == "0"
        return [], False


def _first(columns: list[Column], order: Sequence[str]) -> list[Column]:
    """The columns with the name that comes first in `order`."""
    best = next((name for name in order if any(each.name == name for each in columns)), None)
    return [each for each in columns if each.name == best]
