"""Refuses a file in which a column that is not sent could be part of the question."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from evaluator_client.prompt_files.columns import (
    DOUBTFUL,
    MEDIA,
    QUESTION_PARTS,
    UNDECIDED,
    UNITS,
    is_doubtful,
    names_a_passage,
    plain_name,
)
from evaluator_client.prompt_files.layout import Layout
from evaluator_client.prompt_files.options import Row
from evaluator_client.prompt_files.records import (
    holds_a_sentence,
    is_blank,
    leaves,
    literal,
    without_addresses,
)
from orchestrator.protocol.errors import BadInput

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
_POINTS_OUTSIDE = re.compile(r" (?:this|these|the following|the given|below|above)\b")
_NEEDS_A_TEXT = re.compile(r"\b(?:translate|summari[sz]e|rewrite|paraphrase)\b|^\w+ it\b")
# A prompt of more words, or of several lines or sentences, may hold what it points at.
_BARE_PROMPT = re.compile(r"(?:[^\s\d:.?\"]+ ){0,11}[^\s\d:.?\"]+[.?:]?")
_WORDS = re.compile(r"\D+")
_ROWS_THAT_SHOW_LABELS = 20
_FLAGS = ("true", "false", "yes", "no")
_COURSE_UNIT = re.compile(r"(?:[Uu]nit ?)?\d+|[A-Z][a-z]{6,}.*")


def refuse_unused(rows: Sequence[Row], layout: Layout) -> None:
    unused = layout.unused()
    # A second prompt or context that was not taken is as unknown as any other column.
    unknown = [n for n in unused if layout.roles[n] in (None, "prompt", "context", "choices")]
    for column in unused:
        if MEDIA.fullmatch(layout.names[column]):
            _refuse_media(rows, column)
        elif layout.names[column] in _FILE_COLUMNS:
            _refuse_media([row for row in rows if _needs_its_file(row, column)], column)
        elif layout.roles[column] == "key":
            _refuse_candidates(rows, column)
    if layout.columns.scorer not in ("none", "judge"):
        _refuse_lost_options(rows, layout, unknown)
    if layout.columns.scorer in ("auto", "choice") and not layout.scorer:
        _refuse_letters_of_nothing(rows)
    found = {
        column: row
        for column in unused
        if (row := _first_with_sentences(rows, layout, column, is_known=column not in unknown))
    }
    if found:
        row = next(iter(found.values()))
        others = "".join(f", {_called(row, n)}" for n in list(found)[1:_MOST_NAMED])
        raise _unseen(row, f"has sentences in {_called(row, min(found))}{others}")
    # Whatever its name, a column of words may be why equal prompts have different answers.
    unsent = [n for n in unused if layout.roles[n] == "unsent"]
    wordy = [n for n in unsent if rows[0].answers and not layout.holds_tags(n)]
    doubtful = [n for n in unused if layout.names[n] in DOUBTFUL or n in wordy]
    _refuse_equal_prompts(rows, [n for n in unknown + doubtful if layout.names[n]])
    for column in unused:
        if column in unknown or column in unsent:
            _refuse_short_part(rows, column, is_known=column not in unknown)


def _refuse_short_part(rows: Sequence[Row], column: int, is_known: bool) -> None:
    # The other signs are shares of the rows, which a sample shows as well.
    if plain_name(rows[0].record.names[column]) not in (*QUESTION_PARTS, *UNITS):
        rows = rows[:: max(1, len(rows) // _SAMPLE)]
    lacking = [row for row in rows if not _is_said(row, row.record.values[column])]
    cells = [_Unsent(row.record.values[column], row.asked.lower(), row.answers) for row in lacking]
    if _is_part_of_question(rows[0].record.names[column], cells, len(rows), is_known):
        row = lacking[0]
        raise _unseen(row, f"seems to have a part of its question in {_called(row, column)}")


def _is_said(row: Row, value: object) -> bool:
    """A few letters are in many prompts by chance, so they count only as a word."""
    if not isinstance(value, str):
        return not isinstance(value, list | dict) or _is_sent(row, value)
    if 0 < len(value) < 4:
        return is_blank(value) or value in re.findall(r"\w+|\S", row.asked)
    return value.strip().lower() in row.asked.lower()


def _needs_its_file(row: Row, column: int) -> bool:
    is_media = _MEDIA_FILE.fullmatch(str(row.record.values[column]))
    return bool(is_media) or "attached" in row.asked


def _refuse_candidates(rows: Sequence[Row], column: int) -> None:
    """Some sets give a question once for each proposed answer, and mark the right ones."""
    marks = {str(row.record.values[column]).lower() for row in rows}
    asked = {row.asked for row in rows}
    if marks in _VERDICTS and 4 * len(asked) <= 3 * len({(r.asked, r.answers) for r in rows}):
        raise rows[0].record.place.fault(
            "candidate_answers",
            f"is one of several rows that ask the same, and {_called(rows[0], column)} "
            "seems to say that some of their answers are wrong",
            "Give each question one row, with its right answers or its options. "
            "If every answer is right, add the column to ignore_columns.",
        )


def _refuse_media(rows: Sequence[Row], column: int) -> None:
    for row in rows:
        if not is_blank(row.record.values[column]):
            raise row.record.place.fault(
                "not_text",
                f"has a picture, a sound or a file in {_called(row, column)}, which cannot be sent",
                "Delete such rows or, if the question is whole without it, "
                "add the column to the setting ignore_columns.",
            )


def _refuse_lost_options(rows: Sequence[Row], layout: Layout, unknown: list[int]) -> None:
    """The answers pick from options, and these lie in columns with names that are not known."""
    if any(row.options.texts for row in rows) or not all(row.answers for row in rows):
        return
    picks = all(_OPTION_NAME.fullmatch(answer) for row in rows for answer in row.answers)
    stems = Counter(layout.names[n][:-1] for n in unknown)
    for column in unknown:
        values = [literal(row.record.values[column]) for row in rows]
        lists = [value for value in values if isinstance(value, list | dict) and len(value) > 1]
        name = layout.names[column]
        if len(lists) == len(rows):
            among = all(row.answers[0] in each for row, each in zip(rows, lists, strict=True))
            remedy = "name it in the setting choices_column"
        elif name[-1:] in ("a", "0", "1") and stems[name[:-1]] > 1:
            family = [n for n in unknown if layout.names[n][:-1] == name[:-1]]
            among = all(any(r.record.values[n] in r.answers for n in family) for r in rows)
            remedy = "list their columns in the setting option_columns"
        else:
            continue
        if (picks or among) and not all(_is_sent(r, r.record.values[column]) for r in rows):
            raise _unseen(
                rows[0],
                f"seems to have options in {_called(rows[0], column)}",
                f"To offer them, {remedy}. To leave them out, use ignore_columns.",
            )


def _refuse_letters_of_nothing(rows: Sequence[Row]) -> None:
    """One answer like C may name a vitamin, but a file of only letters has lost its options."""
    if len(rows) < 2 or any(row.options.texts or not row.answers for row in rows):
        return
    for row in rows:
        match = _EARLY_LETTER.fullmatch(row.answers[0])
        if not match or re.search(
            rf"(?<![A-Za-z])(?:{match[1]}(?![a-z])|{match[1].lower()}[.)])", row.asked
        ):
            return
    raise rows[0].record.place.fault(
        "no_choices",
        "has a letter as its answer, as every row has, but no prompt shows such an option",
        'Add the options or, if the letters are the answers themselves, set scorer to "exact".',
    )


def _first_with_sentences(
    rows: Sequence[Row], layout: Layout, column: int, is_known: bool
) -> Row | None:
    is_code = layout.names[column] in UNDECIDED and not layout.holds_tags(column)
    phrases = set()
    for row in rows:
        value = row.record.values[column]
        if is_known:  # Metadata is not sent, but a passage among it should be.
            fields = value if isinstance(value, dict) else {}
            value = [each for name, each in fields.items() if names_a_passage(name)]
        if value and (is_code or holds_a_sentence(value)) and not _is_sent(row, value):
            return row
        if isinstance(value, str) and value.count(" ") >= 3 and not _is_sent(row, value):
            phrases.add(value)
    # A few words are a label if they recur, and content if each row has its own.
    return rows[0] if len(phrases) > max(1, len(rows) * 0.8) else None


def _is_sent(row: Row, value: object) -> bool:
    """Whether the prompt has the letters and digits of each of the value's parts."""
    texts = (str(leaf or "") for leaf in leaves(value))
    return all(text in row.asked or plain_name(text) in plain_name(row.asked) for text in texts)


def _refuse_equal_prompts(rows: Sequence[Row], columns: list[int]) -> None:
    """If many rows ask the same and want different answers, what tells them apart is missing."""
    if not columns:
        return
    first: dict[str, Row] = {}
    clashes = [
        (row, other)
        for row in rows
        if (other := first.setdefault(row.asked, row)) is not row
        and (other.answers != row.answers or not row.answers)
    ]
    if 4 * len(clashes) < len(rows):
        return
    for column in columns:
        if all(row.record.values[column] != other.record.values[column] for row, other in clashes):
            row = clashes[0][0]
            raise _unseen(row, f"repeats an earlier prompt but differs in {_called(row, column)}")


def _unseen(row: Row, problem: str, advice: str = _SEND_OR_IGNORE) -> BadInput:
    problem += ", which the model would not see"
    return row.record.place.fault("unused_column", problem, advice)


def _called(row: Row, column: int) -> str:
    name = row.record.names[column]
    return f"the column {name[:64]!r}" if plain_name(name) else f"column {column + 1} (unnamed)"


class _Unsent(NamedTuple):
    """A cell that the model would not see, with its row's prompt in lower case."""

    value: object
    asked: str
    answers: tuple[str, ...]


def _is_part_of_question(name: str, cells: Sequence[_Unsent], rows: int, is_known: bool) -> bool:
    """Signs that a column with no sentences, or with a name like `source`, is needed after all.

    `cells` leaves out the rows in which the column is empty, or repeats the prompt.
    """

    def in_most(sign: Callable[[_Unsent], object]) -> bool:
        return 2 * sum(bool(sign(cell)) for cell in cells) > rows

    spelled = re.escape(" ".join(re.findall(r"[^\W_]+", name.lower()))).replace(r"\ ", "[ _]?")
    cells = [cell for cell in cells if not (_is_a_phrase(cell) and cell.value in cell.answers)]
    if not cells or not spelled:
        return False
    # In LaTeX and in code, braces follow a command or hold one letter.
    placeholder = re.compile(rf"(?<![\w}}^])\{{ ?{spelled} ?\}}")
    if in_most(lambda cell: placeholder.search(cell.asked)):
        return True
    if not is_known and plain_name(name) in QUESTION_PARTS:
        return any(str(cell.value).lower() not in _FLAGS for cell in cells)
    if plain_name(name) in UNITS:  # of a number, and not of a course
        return any(_is_the_unit(cell) for cell in cells)
    different = {str(cell.value) for cell in cells}
    if len(different) == 1 < rows:
        return False
    if is_known and not is_doubtful(name):
        pointed = rf"\b(?:this|these|following|given) {spelled}\b|\b{spelled} (?:below|above)\b"
        return in_most(lambda cell: _is_bare(cell) and re.search(pointed, cell.asked))
    if is_known:
        return in_most(lambda cell: _completes(cell, spelled))
    named = re.compile(rf"(?<!what )(?<!which )\b{spelled}\b(?! of)")
    varies = len(different) > rows * 0.8
    return (
        in_most(lambda cell: _is_bare(cell) and named.search(cell.asked))
        or in_most(_is_material)
        or (varies and in_most(lambda cell: _is_bare(cell) and _is_pointed_at(cell)))
        # Labels recur, and ids have digits.
        or (varies and rows > _ROWS_THAT_SHOW_LABELS and in_most(_is_a_phrase))
    )


def _is_bare(cell: _Unsent) -> bool:
    return bool(_BARE_PROMPT.fullmatch(cell.asked))


def _completes(cell: _Unsent, spelled: str) -> bool:
    """A `source` may be the text to translate, and an `equation` the one to solve."""
    if not _is_bare(cell):
        return False
    if re.search(rf"\b(?:the|this|these|following|given) {spelled}\b(?! of)", cell.asked):
        return True
    if _NEEDS_A_TEXT.search(cell.asked):
        return holds_a_sentence(cell.value)
    is_an_order = not cell.asked.endswith("?")
    return (is_an_order or "\n" in str(cell.value) or _is_pointed_at(cell)) and _is_material(cell)


def _is_material(cell: _Unsent) -> bool:
    """A formula, code, a sequence of letters, or a list of numbers."""
    value = literal(cell.value)
    if isinstance(value, list):
        return len(value) > 2 and _is_bare(cell) and all(_NUMBER.fullmatch(str(v)) for v in value)
    return isinstance(value, str) and bool(_FORMULA.search(without_addresses(value)))


def _is_pointed_at(cell: _Unsent) -> bool:
    is_choice = re.search(r"\b(?:which|one|all|none|any) of\b", cell.asked)
    return not is_choice and bool(_POINTS_OUTSIDE.search(cell.asked))


def _is_a_phrase(cell: _Unsent) -> bool:
    text = without_addresses(cell.value) if isinstance(cell.value, str) else ""
    return bool(_WORDS.fullmatch(text))


def _is_the_unit(cell: _Unsent) -> bool:
    return not _COURSE_UNIT.fullmatch(str(cell.value)) and any(map(_NUMBER.fullmatch, cell.answers))
