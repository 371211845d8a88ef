"""Numbers in digits or in words, formulas with their units, and whether two have one value."""
# ruff: noqa: RUF001

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from evaluator_client.marking.maths import same_value
from evaluator_client.marking.words import TEXT_COMMAND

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
_SCALE_WORD = rf"(?:{'|'.join(SCALES)})\b"
IN_WORDS = (
    rf"(?i:\b(?<!\w-)(?:{_BELOW_100}|a(?= {_SCALE_WORD}))"
    rf"(?: {_SCALE_WORD}(?:(?: and)? {_BELOW_100})?){{0,8}}"
    rf"(?: point(?: (?:{'|'.join(_SMALL[:10])})\b){{1,9}})?)"
    rf"|[{''.join(_CHINESE)}]{{1,16}}(?<!千(?=[米克瓦]))"
)


def read_number(text: str, mark: Literal[".", ","]) -> Decimal | None:
    """The value of `text`, if all of it is one number written with this decimal mark."""
    if not _ANSWER[mark].fullmatch(text):
        return None
    if mark == ",":
        text = text.replace(".", "").replace(",", ".")
    return Decimal(_NOT_PART_OF_VALUE.sub("", text.replace("\u2212", "-")))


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


_UNITS = {
    spelling: names.split("|")[0]
    for names in """mm|millimetre|millimeter cm|centimetre|centimeter m|metre|meter
        km|kilometre|kilometer inch|inches ft|foot|feet yard|yd mile|mi mg|milligram g|gram
        kg|kilogram lb|pound oz|ounce ml|millilitre|milliliter l|litre|liter second|sec
        minute|min hour|hr|h day week month year cent dollar mph km/h|kph m/s °c|celsius
        °f|fahrenheit degree|° a.m.|am p.m.|pm %|percent""".split()
    for name in names.split("|")
    for spelling in (name, f"{name}s" if len(name) > 2 or name in ("hr", "lb") else name)
}
_SCALES = SCALES | {"dozen": 12, "万": 10**4, "億": 10**8, "亿": 10**8}
_PERCENT = Decimal("0.01")
_UNIT = "|".join(map(re.escape, sorted(_UNITS, key=len, reverse=True)))
_SCALE = "|".join(_SCALES)
SUFFIX = re.compile(
    rf"(?: ?(?P<scale>{_SCALE}))?"
    rf"(?: ?(?P<unit>{_UNIT})(?![a-z])(?:\^[23]|[²³])?|(?<=[a-z])(?![a-z])|(?<![a-z]))",
    re.IGNORECASE,
)
_WITH_SUFFIX = re.compile(
    rf"(?P<value>.*?[\d}})]) ?(?P<scale>{_SCALE})? ?"
    rf"(?:(?:square |cubic )?(?P<unit>{_UNIT})(?:\^\{{\d\}})?)?",
    re.IGNORECASE,
)

MODULUS = re.compile(r" ?(?:\\pmod ?(?:\{\w+\}|\d+)|\(mod \w+\))")
_BASE = re.compile(r"[\dA-F.]+_\{?(\d+)\}?")
_SEVERAL = re.compile(r"[,;<>]|\\[lg]e(?!ft)|\\pm\b|\b(?:or|and)\b")
_LAST_TEXT = re.compile(
    r"(?<=[^\s=,(])\s*\\(?:text(?:rm|normal)?|mathrm|mbox)\s*\{([^{}\d]{2,}|[^{}\dei])\}(?:\^\{?\d\}?)?\Z"
)
# Each of these changes how a formula is written, and not its value.
_RESPELLINGS = [
    (r"\\(?:left|right|displaystyle)(?![a-z])|\\!\s*|\\?[$€£¥₹]|\\[][()](?<!\\\\.)", ""),
    (r"(?<!\\)\\[,;: ]|\\q?quad|~|&(?==)|\s+", " "),
    (r"\{,\}", ","),
    (r"\\[dt]frac", r"\\frac"),
    (r"\\%", "%"),
    (r"\\mathrm\{([ei])\}", r" \1"),
    (r"\\varnothing", r"\\emptyset"),
    (r"\A\\(?:text|math)\w*\{ ?\([A-E]\) ?\} ?(?=\S)", ""),  # an option's label
    (r"\^\{\\(?:text|mathrm)\{(?:st|nd|rd|th)\}\}", ""),
    (r"\^ ?\{? ?\\circ ?\}?|\\degree", "°"),
    (r"°(?= ?,.*°\Z)", ""),
    (r"\\(?:text|math)bf\{([^{}]*)\}|\A\{([^{},]*)\}\Z", r"\1\2"),
    (r"(?:√|(?<![\\a-z])sqrt) ?(?:\(([^()]*)\)|([\d.]+|[a-z]))", r"\\sqrt{\1\2}"),
    (r"π|(?<![\\a-z])pi\b", r"\\pi "),
    (r"(?<![\\a-z])(sin|cos|tan|log|ln|exp)\b", r"\\\1"),
    (r"[×·]|(?<=\d) x (?=\d)", r"\\times "),
    (r"\*\*", "^"),
    (r"\^(-?\d+)", r"^{\1}"),
    (r"\A(-?\d+) (\d+)/(\d+)\Z", r"\1\\frac{\2}{\3}"),
    (r"\A(-?)0+(?=\d)", r"\1"),
]
_RAISED = re.compile("[⁻⁰¹²³⁴-⁹]+")
_SYMBOLS = str.maketrans(
    {"÷": "/", "∞": "\\infty ", "±": "\\pm ", "≤": "\\le ", "≥": "\\ge "}
    | {"∪": "\\cup ", "≈": "\\approx ", "–": "-"}
    | {c: "\\frac{%s}{%s}" % (*unicodedata.normalize("NFKD", c)[::2],) for c in "½⅓⅔¼¾"}  # noqa: UP031
)


@dataclass(frozen=True, slots=True)
class Quantity:
    """A formula, the unit that follows it, and a factor such as "million"."""

    formula: str
    unit: str = ""
    scale: str = ""

    @property
    def plain(self) -> Decimal | None:
        """Its value, if it is a plain number. Those need no algebra."""
        return read_number(self.formula, ".")

    @property
    def number(self) -> Decimal | None:
        """Its value where only one number can be meant, so that 2,5 is two and a half."""
        text = self.formula.replace("- ", "-")
        if re.fullmatch(r"\d\d?(?:,\d\d)+,\d{3}", text):  # grouped as in India
            text = text.replace(",", "")
        number = read_number(text, ".")
        return read_number(text, ",") if number is None else number

    def matches(self, found: "Quantity") -> bool:
        """Whether `found` has the value of this answer. A unit may be left out, but not changed."""
        if self.unit and found.unit and self.unit != found.unit:
            return False
        factors = [(Decimal(_SCALES.get(self.scale, 1)), Decimal(_SCALES.get(found.scale, 1)))]
        if (self.unit == "%") != (found.unit == "%"):  # 25% is 25, or 0.25
            factors.append((_PERCENT, Decimal(1)) if self.unit == "%" else (Decimal(1), _PERCENT))
        results = _results(found.formula, self.formula)
        return any(_equal(self, result, *pair) for result in results for pair in factors)


@lru_cache(maxsize=4096)
def quantity(text: str) -> Quantity:
    formula = _RAISED.sub(_as_a_power, text).translate(_SYMBOLS)
    if not formula.isdigit() or formula[0] == "0":
        for pattern, replacement in _RESPELLINGS:
            formula = re.sub(pattern, replacement, formula).strip()
    formula = formula.removesuffix(".")
    if whole := TEXT_COMMAND.fullmatch(formula):
        formula = whole[1].strip()
    if last := _LAST_TEXT.search(formula):
        suffix = SUFFIX.match(f" {last[1].strip()}")
        return with_suffix(quantity(formula[: last.start()]).formula, suffix)
    if match := _WITH_SUFFIX.fullmatch(formula):
        # In algebra, the m of 2m is no unit.
        if match["unit"] in ("m", "g", "l", "h") and formula[-2] != " ":
            return Quantity(formula)
        return with_suffix(match["value"], match)
    return Quantity(formula)


def _as_a_power(raised: re.Match[str]) -> str:
    return "^" + unicodedata.normalize("NFKD", raised[0]).replace("−", "-")


def with_suffix(formula: str, suffix: re.Match[str] | None) -> Quantity:
    unit, scale = (suffix["unit"] or "", suffix["scale"] or "") if suffix else ("", "")
    return Quantity(formula.strip(), _UNITS.get(unit.lower(), ""), scale.lower())


def _equal(answer: Quantity, found: Quantity, factor: Decimal, found_factor: Decimal) -> bool:
    wanted, number = answer.plain, found.number
    if wanted is not None and number is not None:
        same_scale = factor == found_factor  # Multiplying would round a long number.
        return wanted == number if same_scale else wanted * factor == number * found_factor
    bases = {base[1] for each in (answer, found) if (base := _BASE.fullmatch(each.formula))}
    if len(bases) > 1:  # math-verify ignores them.
        return False
    if factor != found_factor:
        return same_value(f"({answer.formula})*{factor}", f"({found.formula})*{found_factor}")
    if (number := found.plain) is not None:
        return same_value(answer.formula, canonical(number))
    is_alike = answer.formula.replace(" ", "") == found.formula.replace(" ", "")
    return is_alike or same_value(answer.formula, found.formula)


def _results(formula: str, answer: str) -> list[Quantity]:
    r"""Of "x = 1/3 \approx 0.33", both "1/3" and "0.33"."""
    if "mod" not in answer:
        formula = MODULUS.sub("", formula).replace("\\equiv", "=")
    working, _, result = formula.rpartition("=")
    if "=" not in answer and not _SEVERAL.search(re.sub(r"(?<=\d),(?=\d)", "", working)):
        formula = result
    sides = filter(None, map(str.strip, formula.split("\\approx")[:2]))
    return [Quantity(quantity(side).formula) for side in sides]
