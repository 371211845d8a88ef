"""Plain numbers, in digits or in words, as exact decimals."""

import re
from decimal import Decimal
from typing import Literal

DecimalMark = Literal[".", ","]

_SPACES = " \u00a0\u202f\u2009"
_SIGN = "[-+\u2212]?"
_EXPONENT = r"(?:[eE][-+]?\d{1,3}(?!\d))?"


def _answer_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    # No leading zeros: 007 and 01234 are codes, not numbers.
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{grouping}'{_SPACES}]\d{{3}})+|[1-9]\d*|0)"
    return re.compile(rf"{_SIGN}(?:{whole}(?:[{mark}]\d+)?|[{mark}]\d+){_EXPONENT}")


_ANSWER = {".": _answer_pattern(".", ","), ",": _answer_pattern(",", ".")}
_NOT_PART_OF_VALUE = re.compile(r"[^\d.eE+-]")

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen""".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_ENGLISH = {
    **{word: value for value, word in enumerate(_SMALL)},
    **{word: 10 * value for value, word in enumerate(_TENS, start=2)},
    **SCALES,
}
_CHINESE = {character: value for value, character in enumerate("零一二三四五六七八九十")}
_CHINESE |= {"两": 2, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8}
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS)})(?:[ -](?:{'|'.join(_SMALL[1:10])}))?|{'|'.join(_SMALL)})\b"
_SCALE = rf"(?:{'|'.join(SCALES)})\b"
IN_WORDS = (
    rf"(?i:\b(?<!\w-)(?:{_BELOW_100}|a(?= {_SCALE}))(?: {_SCALE}(?:(?: and)? {_BELOW_100})?){{0,8}}"
    rf"(?: point(?: (?:{'|'.join(_SMALL[:10])})\b){{1,9}})?)"
    rf"|[{''.join(_CHINESE)}]{{1,16}}(?<!千(?=[米克瓦]))"
)


def read_number(text: str, mark: DecimalMark) -> Decimal | None:
    """The value of `text`, if all of it is one number written with this decimal mark."""
    return _value(text, mark) if _ANSWER[mark].fullmatch(text) else None


def canonical(number: Decimal) -> str:
    """One spelling for each value: 18, 18.0 and 1.8e1 are all "18"."""
    text = f"{number:f}"
    if "." in text:
        text = text.rstrip("0").rstrip(".")
    return "0" if text == "-0" else text


def in_words(text: str) -> Decimal:
    """The value of what `IN_WORDS` matched."""
    if "\u4e00" <= text[0] <= "\u9fff":
        parts = [_CHINESE[character] for character in text]
        if max(parts) < 10:  # digit by digit, as years are
            return Decimal("".join(map(str, parts)))
        return _sum_of_places(parts, smallest_place=10)
    whole, _, places = (
        [_ENGLISH[word] for word in re.findall("[a-z]+", part) if word in _ENGLISH]
        for part in text.lower().partition(" point ")
    )
    return _sum_of_places(whole, smallest_place=100) + Decimal(f"0.{''.join(map(str, places))}")


def _sum_of_places(parts: list[int], smallest_place: int) -> Decimal:
    """A place, such as "hundred", multiplies all that is smaller and stands right before it."""
    terms: list[int] = []
    for part in parts:
        smaller = 0
        while part >= smallest_place and terms and terms[-1] < part:
            smaller += terms.pop()
        terms.append(part * (smaller or 1))
    return Decimal(sum(terms))


def _value(text: str, mark: DecimalMark) -> Decimal:
    if mark == ",":
        text = text.replace(".", "").replace(",", ".")
    return Decimal(_NOT_PART_OF_VALUE.sub("", text.replace("\u2212", "-")))
