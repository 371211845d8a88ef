"""Text for people, shared by the commands and the report. `--help` imports it, so it is light."""

import unicodedata

_HIDDEN_CATEGORIES = {"Cc", "Cf", "Cs", "Co", "Zl", "Zp"}


def printable(text: str, keep: str = "") -> str:
    """Spell out control and direction characters, so that a terminal cannot obey them."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1]
        if char not in keep and unicodedata.category(char) in _HIDDEN_CATEGORIES
        else char
        for char in text
    )


def span(seconds: int, *, exact: bool = False) -> str:
    """In the largest unit that fits, rounded down. If `exact`, in the largest that divides it."""
    units = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
    fitting = (each for each in units if seconds >= each[1] and not (exact and seconds % each[1]))
    unit, length = next(fitting, units[-1])
    return f"{seconds // length:,} {unit}{'s' * (seconds // length != 1)}"
