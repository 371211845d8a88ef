"""Refuses a file in which a column that is not sent could be part of the question."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from evaluator_client.prompt_files import columns as usual
from evaluator_client.prompt_files.columns import Column, Layout, plain_name
from evaluator_client.prompt_files.items import Item
from evaluator_client.prompt_files.records import (
    holds_a_sentence,
    is_blank,
    leaves,
    literal,
    without_addresses,
)
from orchestrator.protocol.errors import BadInput

# A second prompt or context that was not taken is as unknown as any other column.
_UNKNOWN = (None, "prompt", "context", "choices")
_OPTION_NAME = re.compile(r"\(?[A-Ja-j]\)?|\d")
_MOST_NAMED = 20
_SAMPLE = 500
_EARLY_LETTER = re.compile(r"\(?([A-E])\)?")
_MEDIA_FILE = re.compile(r"\S+\.(?:png|jpe?g|gif|webp|mp[34]|wav|flac)", re.IGNORECASE)
_FILE_COLUMNS = ("file", "filename", "filepath", "attachment", "attachments")
_VERDICTS = ({"0", "1"}, {"true", "false"})
_SEND_OR_IGNORE = (
    "To send a column with the question, add it to the setting context_columns. "
    "To leave it out, add it to ignore_columns."
)

_NUMBER = re.compile(r"\$?-?\d[\d,.]*(?:e[-+]?\d+)?\$?", re.IGNORECASE)
_FORMULA = re.compile(
    r"[\w)] ?= ?[-\w(]|[a-z]\((?!\d{4})[^()]*\)|\d ?[+*^] ?\d|\\[a-z]{2}|^[^\W\d]{48}"
)
# A quiz clue that begins "This planet" points at its answer.
_POINTS_OUTSIDE = r" (?:this|these|the following|the given|below|above)\b"
_NEEDS_A_TEXT = r"\b(?:translate|summari[sz]e|rewrite|paraphrase)\b|^\w+ it\b"
# A prompt of more words, or of several lines or sentences, may hold what it points at.
_BARE_PROMPT = re.compile(r"(?:[^\s\d:.?\"]+ ){0,11}[^\s\d:.?\"]+[.?:]?")
_WORDS = re.compile(r"\D+")
_ROWS_THAT_SHOW_LABELS = 20
_FLAGS = ("true", "false", "yes", "no")
_COURSE_UNIT = re.compile(r"(?:[Uu]nit ?)?\d+|[A-Z][a-z]{6,}.*")


def refuse_unused(items: Sequence[Item], layout: Layout) -> None:
    unused, scorer = layout.unused(), layout.columns.scorer
    unknown = [column for column in unused if column.role in _UNKNOWN]
    for column in unused:
        if column.role == "key":
            _refuse_candidates(items, column)
        elif usual.MEDIA.fullmatch(column.name) or column.name in _FILE_COLUMNS:
            _refuse_media(items, column)
    if all(item.answers and not item.options for item in items):
        if scorer not in ("none", "judge"):
            _refuse_lost_options(items, unknown)
        if scorer in ("auto", "choice") and not layout.scorer:
            _refuse_letters_of_nothing(items)
    found = {column: item for column in unused if (item := _first_with_sentences(items, column))}
    if found:
        named = ", ".join(map(str, list(found)[:_MOST_NAMED]))
        raise _unseen(next(iter(found.values())), f"has sentences in {named}")
    # Whatever its name, a column of words may be why equal prompts have different answers.
    unsent = [column for column in unused if column.role == "unsent"]
    wordy = [column for column in unsent if items[0].answers and not column.holds_tags()]
    doubtful = [column for column in unused if column.name in usual.DOUBTFUL or column in wordy]
    if suspects := [column for column in unknown + doubtful if column.name]:
        _refuse_equal_prompts(items, suspects)
    for column in unused:
        if column.role in (*_UNKNOWN, "unsent"):
            _refuse_short_part(items, column)


def _refuse_candidates(items: Sequence[Item], column: Column) -> None:
    """Some sets give a question once for each proposed answer, and mark the right ones."""
    marks = {str(column.of(item.record)).lower() for item in items}
    asked = {item.asked for item in items}
    if marks in _VERDICTS and 4 * len(asked) <= 3 * len({(i.asked, i.answers) for i in items}):
        raise items[0].record.place.fault(
            "candidate_answers",
            f"is one of several rows that ask the same, and {column} "
            "seems to say that some of their answers are wrong",
            "Give each question one row, with its right answers or its options. "
            "If every answer is right, add the column to ignore_columns.",
        )


def _refuse_media(items: Sequence[Item], column: Column) -> None:
    """A column like `file` may also say only where the row came from."""
    for item in items:
        value = column.of(item.record)
        is_media = column.name not in _FILE_COLUMNS or _MEDIA_FILE.fullmatch(str(value))
        if not is_blank(value) and (is_media or "attached" in item.asked):
            raise item.record.place.fault(
                "not_text",
                f"has a picture, a sound or a file in {column}, which cannot be sent",
                "Delete such rows or, if the question is whole without it, "
                "add the column to the setting ignore_columns.",
            )


def _refuse_lost_options(items: Sequence[Item], unknown: list[Column]) -> None:
    """The answers pick from options, and these lie in columns with names that are not known."""
    picks = all(_OPTION_NAME.fullmatch(answer) for item in items for answer in item.answers)
    stems = Counter(column.name[:-1] for column in unknown)
    for column in unknown:
        values = map(literal, column.filled)
        lists = [value for value in values if isinstance(value, list | dict) and len(value) > 1]
        if len(lists) == len(items):
            among = all(item.answers[0] in each for item, each in zip(items, lists, strict=True))
            remedy = "name it in the setting choices_column"
        elif column.name.endswith(("a", "0", "1")) and stems[column.name[:-1]] > 1:
            family = [each for each in unknown if each.name[:-1] == column.name[:-1]]
            among = all(any(each.of(i.record) in i.answers for each in family) for i in items)
            remedy = "list their columns in the setting option_columns"
        else:
            continue
        if (picks or among) and not all(_is_sent(i, column.of(i.record)) for i in items):
            advice = f"To offer them, {remedy}. To leave them out, use ignore_columns."
            raise _unseen(items[0], f"seems to have options in {column}", advice)


def _refuse_letters_of_nothing(items: Sequence[Item]) -> None:
    """One answer like C may name a vitamin, but a file of only letters has lost its options."""
    for item in items:
        match = _EARLY_LETTER.fullmatch(item.answers[0])
        shown = match and rf"(?<![A-Za-z])(?:{match[1]}(?![a-z])|{match[1].lower()}[.)])"
        if len(items) < 2 or not shown or re.search(shown, item.asked):
            return
    raise items[0].record.place.fault(
        "no_choices",
        "has a letter as its answer, as every row has, but no prompt shows such an option",
        'Add the options or, if the letters are the answers themselves, set scorer to "exact".',
    )


def _first_with_sentences(items: Sequence[Item], column: Column) -> Item | None:
    is_code = column.name in usual.UNDECIDED and not column.holds_tags()
    phrases = set()
    for item in items:
        value = column.of(item.record)
        if column.role not in _UNKNOWN:  # Metadata is not sent, but a passage among it should be.
            fields = value if isinstance(value, dict) else {}
            value = [each for name, each in fields.items() if usual.names_a_passage(name)]
        if value and (is_code or holds_a_sentence(value)) and not _is_sent(item, value):
            return item
        if isinstance(value, str) and value.count(" ") >= 3 and not _is_sent(item, value):
            phrases.add(value)
    # A few words are a label if they recur, and content if each row has its own.
    return items[0] if len(phrases) > max(1, len(items) * 0.8) else None


def _is_sent(item: Item, value: object) -> bool:
    """Whether the prompt has the letters and digits of each of the value's parts."""
    asked, texts = item.asked, (str(leaf or "") for leaf in leaves(value))
    return all(text in asked or plain_name(text) in plain_name(asked) for text in texts)


def _refuse_equal_prompts(items: Sequence[Item], columns: list[Column]) -> None:
    """If many rows ask the same and want different answers, what tells them apart is missing."""
    first: dict[str, Item] = {}
    clashes = [
        (item, other)
        for item in items
        if (other := first.setdefault(item.asked, item)) is not item
        and (other.answers != item.answers or not item.answers)
    ]
    if 4 * len(clashes) < len(items):
        return
    for column in columns:
        if all(column.of(item.record) != column.of(other.record) for item, other in clashes):
            raise _unseen(clashes[0][0], f"repeats an earlier prompt but differs in {column}")


def _unseen(item: Item, problem: str, advice: str = _SEND_OR_IGNORE) -> BadInput:
    problem += ", which the model would not see"
    return item.record.place.fault("unused_column", problem, advice)


class _Cell:
    """A cell that is not sent, with its row's prompt in lower case."""

    def __init__(self, item: Item, column: Column) -> None:
        self.item, self.value = item, column.of(item.record)
        self.asked = item.asked.lower()
        self.is_bare = bool(_BARE_PROMPT.fullmatch(self.asked))

    def is_said(self) -> bool:
        """A few letters are in many prompts by chance, so they count only as a word."""
        if not isinstance(value := self.value, str):
            return not isinstance(value, list | dict) or _is_sent(self.item, value)
        if 0 < len(value) < 4:
            return is_blank(value) or value in re.findall(r"\w+|\S", self.item.asked)
        return value.strip().lower() in self.asked

    def is_asked_for(self, words: str) -> bool:
        return self.is_bare and bool(re.search(words, self.asked))

    def is_pointed_at(self) -> bool:
        is_choice = self.is_asked_for(r"\b(?:which|one|all|none|any) of\b")
        return not is_choice and self.is_asked_for(_POINTS_OUTSIDE)

    def is_material(self) -> bool:
        """A formula, code, a sequence of letters, or a list of numbers."""
        if isinstance(value := literal(self.value), list):
            return len(value) > 2 and self.is_bare and all(_NUMBER.fullmatch(str(v)) for v in value)
        return isinstance(value, str) and bool(_FORMULA.search(without_addresses(value)))

    def is_a_phrase(self) -> bool:
        return isinstance(self.value, str) and bool(_WORDS.fullmatch(without_addresses(self.value)))

    def completes(self, spelled: str) -> bool:
        """A `source` may be the text to translate, and an `equation` the one to solve."""
        if self.is_asked_for(rf"\b(?:the|this|these|following|given) {spelled}\b(?! of)"):
            return True
        if self.is_asked_for(_NEEDS_A_TEXT):
            return holds_a_sentence(self.value)
        is_needed = not self.asked.endswith("?") or "\n" in str(self.value) or self.is_pointed_at()
        return self.is_bare and is_needed and self.is_material()


def _refuse_short_part(items: Sequence[Item], column: Column) -> None:
    # The other signs are shares of the rows, which a sample shows as well.
    if column.name not in (*usual.QUESTION_PARTS, *usual.UNITS):
        items = items[:: max(1, len(items) // _SAMPLE)]
    cells = [cell for item in items if not (cell := _Cell(item, column)).is_said()]
    if _is_part_of_question(column, cells, len(items)):
        raise _unseen(cells[0].item, f"seems to have a part of its question in {column}")


def _is_part_of_question(column: Column, cells: Sequence[_Cell], rows: int) -> bool:
    """Signs that a column with no sentences, or with a name like `source`, is needed after all.

    `cells` leaves out the rows in which the column is empty, or repeats the prompt.
    """

    def in_most(sign: Callable[[_Cell], object]) -> bool:
        return 2 * sum(bool(sign(cell)) for cell in cells) > rows

    spelled = "[ _]?".join(re.findall(r"[^\W_]+", column.heading.lower()))
    cells = [cell for cell in cells if not (cell.is_a_phrase() and cell.value in cell.item.answers)]
    if not cells or not spelled:
        return False
    # In LaTeX and in code, braces follow a command or hold one letter.
    if in_most(lambda cell: re.search(rf"(?<![\w}}^])\{{ ?{spelled} ?\}}", cell.asked)):
        return True
    is_known = column.role not in _UNKNOWN
    if not is_known and column.name in usual.QUESTION_PARTS:
        return any(str(cell.value).lower() not in _FLAGS for cell in cells)
    if column.name in usual.UNITS:  # of a number, and not of a course
        units = (cell for cell in cells if not _COURSE_UNIT.fullmatch(str(cell.value)))
        return any(_NUMBER.fullmatch(answer) for cell in units for answer in cell.item.answers)
    different = {str(cell.value) for cell in cells}
    if len(different) == 1 < rows:
        return False
    if is_known and not usual.is_doubtful(column.heading):
        pointed = rf"\b(?:this|these|following|given) {spelled}\b|\b{spelled} (?:below|above)\b"
        return in_most(lambda cell: cell.is_asked_for(pointed))
    if is_known:
        return in_most(lambda cell: cell.completes(spelled))
    varies = len(different) > rows * 0.8
    return (
        in_most(lambda cell: cell.is_asked_for(rf"(?<!what )(?<!which )\b{spelled}\b(?! of)"))
        or in_most(_Cell.is_material)
        or (varies and in_most(_Cell.is_pointed_at))
        # Labels recur, and ids have digits.
        or (varies and rows > _ROWS_THAT_SHOW_LABELS and in_most(_Cell.is_a_phrase))
    )
