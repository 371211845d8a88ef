"""Records to items: what to ask, and what the file says the answer is."""

import hashlib
import hmac
import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from evaluator_client.prompt_files.answers import Answers, right_letters, several_to_pick
from evaluator_client.prompt_files.columns import Columns, plain_name
from evaluator_client.prompt_files.files import prompt_files, read_file, with_labels
from evaluator_client.prompt_files.layout import Layout
from evaluator_client.prompt_files.options import Row, read_options, with_wrong_options
from evaluator_client.prompt_files.questions import read_turns
from evaluator_client.prompt_files.records import LETTERS, Record, cell_text
from evaluator_client.prompt_files.unused import refuse_unused
from orchestrator.confined.program import Message
from orchestrator.protocol.errors import BadInput

_SEED_LABEL = b"blindeval option order v1\n"
_OF_THE_ABOVE = re.compile(r"(?:all|none|both|neither) of (?:the above|these)\b", re.IGNORECASE)
_LONGEST_ID = 100


@dataclass(frozen=True, slots=True)
class Item:
    """`turns` ends with the user. Between two users' turns in a row, the model replies."""

    record: Record
    turns: tuple[Message, ...]
    options: tuple[str, ...]
    answers: tuple[str, ...]
    scorer: str
    # Of an item with options and an answer: the upper-case letter of every right option.
    letters: tuple[str, ...] = ()
    # The row's own id, if no other row has it.
    id: str = ""
    # Of the item's file, if that is text.
    encoding: str = ""

    @property
    def kind(self) -> str:
        if self.options:
            return "choice"
        spoken = sum(turn.role != "system" for turn in self.turns)
        return "multi_turn" if spoken > 1 else "single_turn"

    @property
    def name(self) -> str:
        return self.id or str(self.record.place)


Draft = tuple[Item, Row]


def read_items(path: Path, columns: Columns, beside: Collection[str] = ()) -> Iterator[Item]:
    """Every item in a file or a folder. No row is dropped unless it is wholly blank."""
    drafts: list[Draft] = []
    for name, file in prompt_files(path, beside).items():
        try:
            records, encoding = read_file(file, name, columns)
            # A file that is given alone reaches the enclave without the labels beside it.
            drafts += _drafts(
                with_labels(records, file) if path.is_dir() else records, columns, encoding
            )
        except MemoryError:
            raise BadInput(
                "out_of_memory",
                f"reading {name} needs more memory than this process may use",
                "Remove the rows and columns that are not needed, or allow it more memory.",
            ) from None
    _refuse_missing_columns(drafts, columns)
    unmarked = [row for _, row in drafts if row.options.texts and not row.options.right]
    asked = unmarked if columns.scorer != "none" else []
    letters = iter(right_letters(asked, columns.settings.choice_answers))
    seed = _seed(drafts) if any(row.options.right for _, row in drafts) else b""
    ids_differ = len({item.id for item, _ in drafts} - {""}) == sum(bool(i.id) for i, _ in drafts)
    for item, row in drafts:
        if row.options.right:
            item = _shuffled(item, row.options.right, seed)
        elif item.options and asked:
            item = replace(item, letters=next(letters))
        yield item if ids_differ else replace(item, id="")


def _drafts(records: Sequence[Record], columns: Columns, encoding: str) -> list[Draft]:
    alike: dict[tuple[str, ...], list[Record]] = {}
    for record in records:
        alike.setdefault(record.names, []).append(record)
    layouts = {names: Layout(each, columns) for names, each in alike.items()}
    unasked = [layout for layout in layouts.values() if not layout.prompt and layout.context]
    if unasked and any(layout.prompt for layout in layouts.values()):
        place = unasked[0].records[0].place
        raise place.fault("no_prompt", "has a context but no prompt", "Add its question.")
    readers = {names: Answers(layout) for names, layout in layouts.items()}
    rows: dict[tuple[str, ...], list[Row]] = {names: [] for names in alike}
    drafts = []
    for record in records:
        item, row = _draft(record, layouts[record.names], readers[record.names], encoding)
        rows[record.names].append(row)
        drafts.append((item, row))
    for names, layout in layouts.items():
        refuse_unused(rows[names], layout)
    return drafts


def _draft(record: Record, layout: Layout, reader: Answers, encoding: str) -> Draft:
    place, columns = record.place, layout.columns
    answers = reader.of(record)
    if layout.wrong and answers:
        options = with_wrong_options(record, layout, answers[0])
    else:
        options = read_options(record, layout)
    indexed = any(layout.names[n].endswith(("index", "idx")) for n in layout.answer)
    if indexed and columns.settings.choice_answers == "auto":
        options = replace(options, by_position=True)
    turns = read_turns(record, layout, bool(options.texts))
    if turns[-1].role == "assistant" and not answers:  # as in fine-tuning data
        answers = (turns.pop().content,)
    if turns[-1].role != "user":
        raise place.fault(
            "bad_chat",
            "has a chat that does not end with the user's turn",
            "Remove the last turn or, if that turn is the answer, the answer column.",
        )
    cell = layout.cell(record, layout.scorer, "scorer")
    scorer = cell_text(cell.value, place, "scorer").lower() if cell else ""
    # Under `label`, a list is an exam's "pick all that apply".
    picks_all = len(answers) > 1 and all(layout.roles[n] == "key" for n in layout.answer)
    if options.texts and picks_all and columns.scorer != "none":
        raise several_to_pick(record)
    own = record.values[layout.id[0]] if layout.id else ""
    own = own.strip() if isinstance(own, str) and own.isprintable() else ""
    item = Item(
        record,
        tuple(turns),
        options.texts,
        options.right or answers,
        scorer,
        id=own if len(own) <= _LONGEST_ID else "",
        encoding=encoding,
    )
    asked = "\n".join([*(turn.content for turn in turns), *options.texts])
    return item, Row(record, asked, options, item.answers)


def _refuse_missing_columns(drafts: Sequence[Draft], columns: Columns) -> None:
    headers = {item.record.names for item, _ in drafts}
    present = {plain_name(name) for names in headers for name in names}
    for setting, listed in (("context", columns.context), ("option", columns.options)):
        for name in set(listed) - present:
            raise BadInput(
                "no_such_column",
                f"the setting {setting}_columns names {name!r}, and no row has that column",
                "Correct the setting.",
            )


def _question(item: Item) -> list[list[str]]:
    return [[turn.content for turn in item.turns], sorted(item.options)]


def _seed(drafts: Sequence[Draft]) -> bytes:
    """Made of every prompt and every right answer, whatever the format and the rows' order."""
    lines = (json.dumps([*_question(item), sorted(row.options.right)]) for item, row in drafts)
    return hashlib.sha256(_SEED_LABEL + "\n".join(sorted(lines)).encode()).digest()


def _shuffled(item: Item, right: Collection[str], seed: bytes) -> Item:
    """The order does not depend on which option is right, except through the seed."""
    key = hmac.digest(seed, json.dumps(_question(item)).encode(), "sha256")

    def rank(option: str) -> tuple[bool, bytes]:
        return bool(_OF_THE_ABOVE.match(option)), hmac.digest(key, option.encode(), "sha256")

    options = sorted(item.options, key=rank)
    # Options that are themselves A, B, C point into the prompt, and have to keep those letters.
    by_letter = {option.strip("()"): option for option in options}
    if sorted(by_letter) == list(LETTERS[: len(options)]):
        options = [by_letter[letter] for letter in sorted(by_letter)]
    letters = tuple(LETTERS[n] for n, option in enumerate(options) if option in right)
    return replace(item, options=tuple(options), letters=letters)
