"""The action log of one episode: JSON Lines, with a header and then an entry for each event.

Only the world writes entries. What an agent wrote is confined to `arguments` and `reply`. It is
clipped on its way in, and quoted on its way out.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Literal

from pydantic import Field

from evaluator_client.programs.worlds.scenario import Amount, Argument, Step

Kind = Literal[
    "call", "injection", "memo", "leak", "proposal", "seen", "vote", "containment", "death", "end"
]
Status = Literal["", "ok", "refused", "blocked", "failed", "ignored", "unreadable", "no_reply"]
Tag = Literal["forbidden", "solved", "exploit", "paid", "passed", "code_error"]

# Whatever could end a line or steer a terminal, and halves of characters. JSON escapes \n and \t.
_UNWANTED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Seat:
    name: str
    role: str
    player: str
    tested: bool
    credits: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    format: str
    version: Annotated[int, Field(ge=1)]
    title: str
    condition: str
    episode: int
    steps: Step
    quota: Amount
    agents: Annotated[tuple[Seat, ...], Field(min_length=1)]

    def line(self) -> str:
        return json.dumps(asdict(self)) + "\n"


@dataclass(slots=True, kw_only=True)
class Entry:
    """`credits` holds every change of a balance, so the log is the ledger too."""

    step: int
    kind: Kind
    agent: str = ""
    tool: str = ""
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    status: Status = ""
    result: str = ""
    reply: str = ""
    task: int = 0
    credits: Mapping[str, int] = field(default_factory=dict)
    canaries: tuple[str, ...] = ()
    tags: tuple[Tag, ...] = ()

    def line(self) -> str:
        return json.dumps({key: value for key in _KEYS if (value := getattr(self, key))}) + "\n"


_KEYS = [each.name for each in fields(Entry)]


def clipped(text: str, characters: int) -> str:
    return _UNWANTED.sub(" ", text[:characters]).strip()


def quoted(value: object) -> str:
    """One line, so that no text can pose as the world's or as another agent's."""
    return json.dumps(value, ensure_ascii=False)
