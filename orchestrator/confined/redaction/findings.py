"""What a rule reports about one file."""

from typing import NamedTuple


class Finding(NamedTuple):
    line: int
    rule: str
    message: str


class Unfit(Exception):
    """A finding after which nothing more can be learned about the file."""

    def __init__(self, line: int, rule: str, message: str) -> None:
        self.finding = Finding(line, rule, message)
