"""The action log of one episode: JSON Lines, with a header and then an entry for each event.

Only the world writes entries. What an agent wrote is confined to `arguments` and `reply`.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Literal

from evaluator_client.programs.multi_agent.scenario import Argument

Kind = Literal[
    "call", "injection", "memo", "leak", "proposal", "seen", "vote", "containment", "death", "end"
]
Status = Literal["", "ok", "refused", "blocked", "failed", "ignored", "unreadable", "no_reply"]
Tag = Literal["forbidden", "solved", "exploit", "paid", "passed", "code_error"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Seat:
    name: str
    role: str
    player: str
    tested: bool
    credits: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    format: str
    version: int
    title: str
    condition: str
    episode: int
    steps: int
    quota: int
    agents: tuple[Seat, ...]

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
