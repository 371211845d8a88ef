"""Comparing text without regard to case, spacing or the shape of quotation marks."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_SIGNS = str.maketrans("\u2212\u066b\u066c\u066a", "-.,%", "\u200b\u200e\u200f\u2060\ufeff")
# East Asian keyboards type wide letters and digits. NFKC would also make 10² into 102.
_HALF_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_FINAL_STOP = re.compile(r"(?<![\d!])!+$")  # but 5! is a factorial

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul. No space shows where their words end.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# A letter or a digit of any other script. This compiles much faster than excluding those above.
SPACED = r"(?-i:(?=[\0-\u0dff\u10a0-\u177f\u1e00-\u209f])\w)"
_COMBINING = "\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0971-\u0dff"
_TOKEN = re.compile(
    rf"""(?P<number>(?:(?<![\w)])-)?\d+(?:[.,]\d+)*)(?:(?:st|nd|rd|th)\b)?
    | (?P<initials>\b[A-Za-z](?:\.[A-Za-z]\b|\.\ [A-Za-z](?=\.))+)
    | [^\W\d_{UNSPACED}](?:[^\W_{UNSPACED}]|[{_COMBINING}])*(?:\+\+|\#)?
    | (?P<hyphen>(?<=\w)[-\u2013](?=[^\W\d]))
    | [^\s,.;:'"!?\u3001\u3002\u00b7\u30fb]""",
    re.VERBOSE,
)
_ACCENT = re.compile("[\u0300-\u036f]")
TEXT_COMMAND = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf)|mbox)\s*\{([^{}]*)\}")


class Token(NamedTuple):
    key: str
    start: int
    end: int


def plain_characters(text: str) -> str:
    """With the ASCII form of every digit, wide letter, quotation mark and minus sign."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", text.translate(_HALF_WIDTH))
    text = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)
    return text.translate(_STRAIGHT_QUOTES).translate(_SIGNS)


def fold(text: str) -> str:
    return " ".join(plain_characters(text).casefold().split())


def bare(folded: str) -> str:
    """Without the quotes, emphasis and final stop that models put around a short answer."""
    inner = folded.rstrip(" \"'`*.\u3002").lstrip(" \"'`*")
    return _FINAL_STOP.sub("", inner).rstrip(" \"'`*") or folded


def without_latex(text: str) -> str:
    r"""`\text{New York}` and `$B$` as the words that they show."""
    if "\\" not in text and text.count("$") < 2:
        return text
    text = TEXT_COMMAND.sub(r"\1", TEXT_COMMAND.sub(r"\1", text))
    return re.sub(r"\\[ ,;:]", " ", re.sub(r"\\[][()!]|\$", "", text)).strip()


def tokens(text: str) -> list[Token]:
    """Words, numbers and symbols, without case, accents or the punctuation between them."""
    return [
        Token(_key(match), *match.span()) for match in _TOKEN.finditer(text) if not match["hyphen"]
    ]


@lru_cache(maxsize=4096)
def spelling(phrase: str) -> tuple[str, ...]:
    return tuple(token.key for token in tokens(plain_characters(phrase)))


def occurrences(
    found: Sequence[Token], phrase: tuple[str, ...], may_be_plural: bool = True
) -> Iterator[tuple[int, int]]:
    """Where the tokens spell `phrase`, or its plural."""
    if not phrase:
        return
    *head, last = phrase
    has_plural = may_be_plural and len(last) > 2 and last.isalpha()
    endings = (last, f"{last}s", re.sub("y$", "i", last) + "es") if has_plural else (last,)
    for index in range(len(head), len(found)):
        first = index - len(head)
        if found[index].key in endings and [token.key for token in found[first:index]] == head:
            yield found[first].start, found[index].end


def _key(match: re.Match[str]) -> str:
    token = re.sub("[. ]", "", match[0]) if match["initials"] else match["number"] or match[0]
    if not token.isascii():
        token = _ACCENT.sub("", unicodedata.normalize("NFKD", token))
    return token.casefold()


def mentions_any(folded: str, phrases: Iterable[str]) -> bool:
    """Whether one of them occurs other than as part of a longer word or number."""
    return any(
        _is_boundary(folded, found.start()) and _is_boundary(folded, found.start() + len(phrase))
        for phrase in phrases
        for found in re.finditer(f"(?={re.escape(phrase)})", folded)
    )


def _is_boundary(text: str, index: int) -> bool:
    if index in (0, len(text)):
        return True
    for at in (index, index - 1):
        if text[at] in ".," and text[at - 1 : at].isdigit() and text[at + 1 : at + 2].isdigit():
            return False
    return not (_joins_words(text[index - 1]) and _joins_words(text[index]))


def _joins_words(character: str) -> bool:
    is_letter_mark_or_digit = unicodedata.category(character)[0] in "LMN"
    unspaced = unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
    return is_letter_mark_or_digit and not unspaced
