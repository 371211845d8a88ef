"""Numbers and formulas: where a reply has them."""
# ruff: noqa: RUF001

import re
from collections.abc import Iterator
from dataclasses import replace

from evaluator_client.marking import cues
from evaluator_client.marking.clauses import Reader, Spot, Values
from evaluator_client.marking.numbers import (
    IN_WORDS,
    MODULUS,
    SUFFIX,
    Quantity,
    in_words,
    quantity,
    with_suffix,
)

_FUNCTION = "sqrt|pi|sin|cos|tan|log|ln|exp|infinity"
_NUMBER = (
    r"\d+ \d+/\d+|\d{1,3}(?:[ \u00a0\u202f\u2009]\d{3})+(?!\d|,\d{3})(?:[.,]\d+)?"
    r"|(?:\d+(?:[.,:]\d+)*|(?<![\w.])\.\d+)(?:[eE][-+]?\d+)?"
)
_BRACED = r"\{(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]{0,99}\}){0,99}\}){0,200}+\}"
_PIECE = (
    rf"{_NUMBER}|\\[a-zA-Z]+|\\[{{}}%$!,]|(?<![a-zA-Z])(?:{_FUNCTION}|[a-zA-Z])(?![a-zA-Z']|\.[a-z]\.)"
    rf"|(?<=[a-zA-Z\d}}^_]){_BRACED}"
    r"|[$€£¥₹](?=[\d.-])|[√π∞½⅓⅔¼¾⁻⁰¹²³⁴-⁹]|(?<=\d)!(?=\S| [-+*/=])|[_^]"
)
_OPERATOR = (
    r" ?(?:[-–+*/^=×÷·±<>≤≥≈∪]|\*\*|<=|>=|\\(?:times|cdot|div|pm|approx|cup)\b) ?|(?<=\d) x (?=\d)"
)
_INSIDE = rf"(?:{_PIECE}|[-+*/=×÷·, ]|\((?:{_PIECE}|[-+*/, ]){{1,60}}+\))"
_TERM = rf"[-+±]?(?:{_PIECE}|[(\[]{_INSIDE}{{1,80}}+[)\]]|\{{{_INSIDE}{{1,80}}+\}}){{1,60}}+"
# Between dollar signs that are not currency there are no words.
_IN_DOLLARS = (
    r"(?:\\(?:text|math|mbox|begin|end)\w*\{[^{}]*\}|\\[a-zA-Z]+|\\."
    r"|(?![a-zA-Z]{4}| (?:is|to|or|of|in|so|and|for|per|the) )[^$\n\\])"
)
_FORMULA = re.compile(
    rf"\$\$(?P<a>[^$]{{1,600}})\$\$|\\\[(?P<b>(?s:.){{1,600}}?)\\\]|\\\((?P<c>.{{1,600}}?)\\\)"
    rf"|(?<![\\\d])\$(?P<d>{_IN_DOLLARS}{{1,400}}+)\$(?!\d)"
    r"|(?P<matrix>\\begin\{.matrix\}(?s:.){1,600}?\\end\{.matrix\})"
    rf"|(?P<words>{IN_WORDS})"
    rf"|(?<![a-zA-Z\d])(?<![a-zA-Z]-)(?P<bare>{_TERM}(?:%?(?:{_OPERATOR}){_TERM}){{0,60}}+)"
)
_HAS_VALUE = re.compile(r"[\d√π∞²³½⅓⅔¼¾]|\\(?!text|math)[a-z]|\bpi\b|infinity")
_NEGATIVE = re.compile(r"(?i)(?:\bnegative |(?<!\d )\bminus |负|零下)\Z")
_MONTH = "(?:Jan|Febr)uary|March|April|May|June|July|August|(?:Septem|Octo|Novem|Decem)ber"
_DAY_OF_A_YEAR = re.compile(
    rf"(?<=\b)(?:(?:{_MONTH}) \d\d?\w{{0,2}}|\d\d?\w{{0,2}} (?:{_MONTH})),? (?=\d{{4}})"
)
_OR_ROUGHLY = re.compile(r"[a-z ]{0,20}(?:,? or|,) (?:about|approximately|roughly) ")
_IN_BRACKETS = re.compile(r"\([^()]*[,+][^()]*\)")
_PRODUCT = re.compile(
    r"(?:(?<=[-+\d(])|(?<=[-+=] ))[a-z]{2,3}(?![a-z])|(?<![\\\w])[a-z]{2,3}(?=[²³^]| ?\+)"
)
_LAYOUT = re.compile(r"[\s{}$*×]|\\(?:times|cdot|left|right|[][()])")
_ENDS_IN_A_VARIABLE = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z](?![a-zA-Z])[^=]*\Z")
_GROUPED_BY_POINTS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:\.\d{3})+(?![.]?\d)")
_PARTS = "hal(?:f|ves) third (?:quarter|fourth) fifth sixth seventh eighth ninth tenth".split()
_PART = re.compile(rf"[ -](?:{'|'.join(f'({part})' for part in _PARTS)})s?\b")
_ROWS = re.compile(r"\[ ?\[((?:[^][\n]{1,99}\], ?\[){1,9}[^][\n]{1,99})\] ?\]")
_BOUND = re.compile(r"(?i)\bat (?:least|most) \Z")
_DRESSED = re.compile(r"\A([-$\d.,]+)[mglhs]\Z|\A\(([\d.]+)\)\Z")  # as in 5m and (5)
_WORKED = re.compile(r"(?<![_a-z])(?<!_\{)\d.*(?:[=<>≤≥≈]|approx)")
_AMOUNT = r"(\d[\d.]{0,20}(?<!\.))"
# Arithmetic in words, and numbers in dress, as plain formulas.
_IN_SYMBOLS = [
    (rf"(?i)(?:(?<=\d) (?:times )?)?(?:the )?(?:square root of|(?<=\d )root) {_AMOUNT}", r"√\1"),
    (r"\\(?:begin|end)\{(?:align|equation|gather)\w*\*?\}|\\\\ *&(?==)|&(?==)", ""),
    (r"(?<=[a-z])[₀-₉](?= ?=)", ""),
    (r"(?i)(?<=\d) degrees? (?:C|Celsius)\b", "°C"),
    (r"(?i)(?<=\d) degrees? (?:F|Fahrenheit)\b", "°F"),
    (r"(?<![\\a-z])inf(?:inity)?\b", "∞"),
    ("\u2044", "/"),
    (rf"(?<![-\d.]){_AMOUNT}((?: degrees?|°C)?) below zero", r"-\1\2"),
    (rf"(?i)half of {_AMOUNT}\b(?!,\d)", r"\1/2"),
    (rf"{_AMOUNT} squared", r"\1^2"),
    (rf"{_AMOUNT} cubed", r"\1^3"),
    (r"\ba half\b(?<!and a half)", "1/2"),
    (r"(\d) and a half", r"\1 1/2"),
    (r"(\d+) dollars and (\d\d) cents", r"\1.\2 dollars"),
    (r"\b(?:Rp|Rs|RM|kr|CHF|US|USD|EUR)\.?(?=\$?\d)", ""),
    (r"(?<=\d) : (?=[\d.,]+ ?=)", "/"),
    (r"(?<=\d) [mglhs](?= ?[-=×÷*/+] )|(?<=\d) (?=pi\b|[π√]|sqrt)", ""),
    (r"(?<!\S)(?<![\d)] )–(?=\d)", "-"),
    (r"(?<=\d)万(?=\d{4}\b|\d{4}\D)", ""),
    (r"(?<=\d)만(?= ?[원명개])", "万"),
    (r"(= ?(\d+)),? and (?=\2 ?[-+*/×÷])", r"\1; "),  # the next step, and no second answer
    (r"(?<=\d)'(?=\d{3}\b)", ""),
    (r"\A\\text\w*\{([^{}]*)\}\Z", r"\1"),
    (r"(?<=\d)(?=[ck]?m[²³])", " "),
    (rf"(?<=[$€£]){_AMOUNT}[kK]\b", r"\1 thousand"),
    (rf"(?<=[$€£]){_AMOUNT}M\b", r"\1 million"),
    (r",? which (?:is|gives|equals|makes) (?=\$?[\d.,/]+\w*\W*$)", ", so "),
    (r", which (?![^.,=\n]{1,30} when )(?=[^.,\n]{1,60}=)", ", so "),
]
_NO_NUMERAL = re.compile(
    r"(?i)(?:\b(?:no|this|that|the|which|each|any) one|one (?:of|is|might|can|could|way))\b"
    r"|[一两](?!\W|$|个\W)"
)


class Formulas(Reader):
    shows_working = True

    def __init__(self, question: str, answers: tuple[str, ...]) -> None:
        self._answers = [quantity(answer) for answer in answers]
        super().__init__(question, self._answers)
        self._written = " ".join(answer.formula for answer in self._answers)
        self._is_plain = all(answer.plain is not None for answer in self._answers)
        self._is_algebra = all(_ENDS_IN_A_VARIABLE.search(each.formula) for each in self._answers)
        self._given = set(re.findall(r"\d+(?:[.,]\d+)*", question))
        self._formulas_given = _LAYOUT.sub("", question)
        self._asks_for_a_bound = bool(cues.ASKS_FOR_A_BOUND.search(question))
        self.is_recall = not (self._given or re.search(IN_WORDS, question))

    def is_right(self, values: Values) -> bool:
        found = [each for each in dict.fromkeys(values) if isinstance(each, Quantity)]
        # An answer may have several parts, such as the roots of an equation.
        together = Quantity(", ".join(each.formula for each in found))
        if "," in self._written and cues.ASKS_FOR_AN_ORDER.search(self.question):
            return any(_in_order(each).matches(_in_order(together)) for each in self._answers)
        if all(map(self._matches, found)):
            return True
        return len(found) > 1 and not self._is_plain and self._matches(together)

    def boxed(self, body: str) -> Values:
        found = quantity(body)
        has_words = re.search(r"(?<![\\a-zA-Z{])[a-zA-Z]{3}|[^\x00-\x7f]", found.formula)
        is_prose = has_words and self._is_plain and "\\" not in found.formula
        return () if is_prose else (found,)

    def prepared(self, text: str) -> str:
        if all((answer.plain or 0) > 31 for answer in self._answers):
            text = _DAY_OF_A_YEAR.sub("", text)
        # In the languages of continental Europe, 2.400 is a whole number.
        both = f"{self.question} {text}"
        if cues.CONTINENTAL.search(both) and not cues.ENGLISH.search(both):
            text = _GROUPED_BY_POINTS.sub(lambda number: number[0].replace(".", ""), text)
        if "/" in self._written or "frac" in self._written:
            text = re.sub(r"(?<=\d) (?:out of|in) (?=\d)", "/", text)
        if self._is_plain:
            text = MODULUS.sub("", text).replace("≡", "=").replace("\\equiv", "=")
        if "matrix}" in self._written:
            text = _ROWS.sub(_as_a_matrix, text)
        if self._is_algebra:
            text = _PRODUCT.sub(self._spelled_out, text)
        for pattern, replacement in _IN_SYMBOLS:
            text = re.sub(pattern, replacement, text)
        return text

    def _spelled_out(self, product: re.Match[str]) -> str:
        """In "2ab", the letters are the answer's variables and no word."""
        variables = re.sub(r"\\[a-z]+", "", self._written)
        return "*".join(product[0]) if set(product[0]) <= set(variables) else product[0]

    def spots(self, text: str) -> Iterator[Spot]:
        previous = None
        for spot in self._spots(text):
            if previous and _restates(previous, spot, text):
                spot = replace(previous, end=spot.end)
            elif previous and self._is_plain and _carries_on(previous, spot, text):
                spot = replace(spot, is_result=True)
            yield (previous := spot)

    def _spots(self, text: str) -> Iterator[Spot]:
        for match in _FORMULA.finditer(text):
            (start, end), written = match.span(), match[match.lastgroup or 0]
            if _BOUND.search(text, max(0, start - 10), start) and not self._asks_for_a_bound:
                continue
            if match["words"]:
                around = text[max(0, start - 6) : end + 7]
                if written.lower() in ("one", "一", "两") and _NO_NUMERAL.search(around):
                    continue
                written = str(in_words(written))
                if part := _PART.match(text, end):
                    written, end = f"{written}/{(part.lastindex or 0) + 1}", part.end()
            elif not _HAS_VALUE.search(written) and (self._is_plain or len(written.strip()) < 2):
                continue
            elif match["bare"] and self._is_plain:
                written = _DRESSED.sub(r"\1\2", written)
            if sign := _NEGATIVE.search(text, max(0, start - 12), start):
                written, start = f"-{written}", sign.start()
            found = quantity(written)
            if unit := (suffix[0] if (suffix := SUFFIX.match(text, end)) else ""):
                found, end = with_suffix(found.formula, suffix), end + len(unit)
            is_beside = self._is_beside_the_point(written, found)
            is_result = not is_beside and bool(_WORKED.search(written))
            is_weak = bool(match["words"]) or written.lstrip("$") in self._given
            is_weak |= self._is_algebra and found.number is not None
            yield Spot(start, end, (found,), is_result, is_weak, is_beside, unit=unit)

    def _is_beside_the_point(self, written: str, found: Quantity) -> bool:
        """A formula copied from the question, or algebra where a number is wanted."""
        if found.number is not None:
            return False
        if re.search("[=^]", written) and _LAYOUT.sub("", written) in self._formulas_given:
            return True
        return self._is_plain and bool(_ENDS_IN_A_VARIABLE.search(found.formula))

    def _is_the_task(self, found: Quantity) -> bool:
        """What is to be worked out has the answer's value, but repeating it answers nothing."""
        if found.number is not None or not (match := cues.ASKS_TO_WORK_OUT.search(self.asked)):
            return False
        written = _LAYOUT.sub("", found.formula)
        is_answer = any(written == _LAYOUT.sub("", each.formula) for each in self._answers)
        return written == _LAYOUT.sub("", quantity(match["task"]).formula) and not is_answer

    def _matches(self, found: Quantity) -> bool:
        if self._is_the_task(found):
            return False
        # Asked "how many million", a reply may repeat the word.
        unscaled = replace(found, scale="") if found.scale in self.question.lower() else found
        return any(answer.matches(each) for answer in self._answers for each in {found, unscaled})


def _as_a_matrix(rows: re.Match[str]) -> str:
    cells = re.sub(r"\], ?\[", r"\\\\", rows[1]).replace(",", "&")
    return rf"\begin{{pmatrix}}{cells}\end{{pmatrix}}"


def _in_order(listed: Quantity) -> Quantity:
    """To math-verify, a bare list is a set."""
    is_bare = re.fullmatch(r"[^=()[\]]*, [^=()[\]]*", listed.formula)
    return Quantity(f"({listed.formula})") if is_bare else listed


def _carries_on(first: Spot, second: Spot, text: str) -> bool:
    """As in "2x = 24, x = 12"."""
    is_next = text[first.end : second.start] == ", " and "=" in text[second.start : second.end]
    return is_next and first.is_result and not second.is_guessed


def _restates(first: Spot, second: Spot, text: str) -> bool:
    """As in "120 minutes, or 2 hours", or the size in "eight 250 ml glasses"."""
    gap = text[first.end : second.start]
    if gap == " " and not first.unit and (second.unit or text.startswith("-", second.end)):
        return True
    if gap == " " and _IN_BRACKETS.fullmatch(text, second.start, second.end):
        return text[first.end - 1].isdigit()
    if _OR_ROUGHLY.fullmatch(gap):
        return any(isinstance(each, Quantity) and each.number is None for each in first.values)
    units = {each.unit for each in (*first.values, *second.values) if isinstance(each, Quantity)}
    return gap in (", or ", " or ") and len(units - {"", "%"}) == 2
