"""What a file counts as right: each answer as it is written."""

import json
from itertools import permutations

from evaluator_client.prompt_files.columns import plain_keys
from evaluator_client.prompt_files.layout import Layout, filled_in
from evaluator_client.prompt_files.records import Place, Record, cell_text, literal

_SPAN_FIELDS = frozenset(["text", "answerstart", "answerend", "start", "end"])
_DATE = ("day", "month", "year")
_MOST_PARTS_IN_ANY_ORDER = 4


class Answers:
    """Reads the answers of the rows that share a layout."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._columns = layout, layout.columns
        # If every row has a list, pandas exported them. If only some do, a list may be the answer.
        self._exported = all(
            "output" not in column.name and all(map(_is_structure, map(literal, column.filled)))
            for column in layout.answer
        )
        self._answer_type = next((each for each in layout.all if each.name == "answertype"), None)

    def of(self, record: Record) -> tuple[str, ...]:
        place = record.place
        if not (column := filled_in(record, self._layout.answer, "answer")):
            return ()
        # With an `answer_type` such as "list of integer", the whole list is the one answer.
        kind = str(self._answer_type.of(record)).lower() if self._answer_type else ""
        if kind.startswith("list") and isinstance(parts := literal(column.of(record)), list):
            return (f"[{', '.join(self._texts(parts, place))}]",)
        answers = self._texts(self._parsed(column.of(record), place), place)
        for aliases in self._layout.aliases:
            answers += self._texts(literal(aliases.of(record)), place)
        return tuple(dict.fromkeys(filter(None, answers)))

    def _parsed(self, value: object, place: Place) -> object:
        """A list gives several right answers. In a cell, so does a JSON list of strings."""
        if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
            return value
        try:
            listed = json.loads(value)
        except (ValueError, RecursionError):
            listed = None
        if isinstance(listed, list) and listed and all(isinstance(each, str) for each in listed):
            return listed
        parsed = literal(value)
        if not place.is_row or not _is_structure(parsed) or "'" not in value:
            return value
        if self._exported:
            return parsed
        if isinstance(parsed, dict) or self._columns.scorer in ("none", "judge"):
            return value
        raise place.fault(
            "ambiguous_list",
            "has a Python list as its answer, which could be one answer or several",
            'For several, write a JSON list with double quotes, like ["frog", "toad"]. '
            "For one, use a JSON file and give the answer as a string.",
        )

    def _texts(self, value: object, place: Place) -> list[str]:
        if isinstance(value, list) and _is_structure(value):
            return [text for each in value for text in self._texts(each, place)]
        fields = plain_keys(value) if isinstance(value, dict) else {}
        if "text" in fields and fields.keys() <= _SPAN_FIELDS:
            return self._texts(fields["text"], place)
        if "aliases" in fields:
            return self._texts(fields.get("value"), place) + self._texts(fields["aliases"], place)
        if fields.keys() >= {"number", "date", "spans"}:
            return self._typed(fields["number"], fields["date"], fields["spans"], place)
        if fields.keys() == {"spans", "types"}:
            return self._pooled(fields["spans"], fields["types"], place)
        return [cell_text(value, place, "answer")]  # which refuses any other list or object

    def _typed(self, number: object, date: object, spans: object, place: Place) -> list[str]:
        """A number, a date, or spans of the passage of which a reply needs all."""
        if isinstance(number, list) and isinstance(date, list) and isinstance(spans, list):
            each = zip(number, date, spans, strict=False)
            return [text for fields in each for text in self._typed(*fields, place)]
        if number:
            return self._texts(number, place)
        if parts := self._texts(spans, place):
            few = len(parts) <= _MOST_PARTS_IN_ANY_ORDER
            return [
                last.join(filter(None, [", ".join(order[:-1]), order[-1]]))
                for order in (permutations(parts) if few else [tuple(parts)])
                for last in (", ", " and ", ", and ")
            ]
        fields = date if isinstance(date, dict) else {}
        day, month, year = (cell_text(fields.get(n), place, "answer") for n in _DATE)
        spellings = [(day, month, year), (month, f"{day}," if day and year else day, year)]
        return [" ".join(filter(None, spelling)) for spelling in spellings]

    def _pooled(self, spans: object, types: object, place: Place) -> list[str]:
        """All annotators' spans are in one list, so one answer's parts look like other answers."""
        texts = self._texts(spans, place)
        shortest = min(texts, key=len, default="").casefold()
        differ = any(shortest not in text.casefold() for text in texts)
        any_is_right = self._columns.is_named("answer") or self._columns.scorer == "none"
        if differ and "span" in self._texts(types, place) and not any_is_right:
            raise place.fault(
                "several_answers",
                "has spans that could be other answers, or parts of one answer",
                "Use a file that keeps each answer's spans together. "
                "To count any one span as right, name the column in answer_column.",
            )
        return texts


def _is_structure(value: object) -> bool:
    """Whether it has the shape of several answers."""
    if isinstance(value, dict):
        return bool({"text", "aliases", "spans"} & plain_keys(value).keys())
    return isinstance(value, list) and not any(isinstance(each, list) for each in value)
