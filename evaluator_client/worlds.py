"""All that the Python in a scenario of `stock:worlds` sees. docs/how-to/worlds.md has examples.

A tool is `tool(view, **arguments) -> Effect`, a policy is `policy(view) -> Call`, and a grader is
`grader(question, answer, submitted) -> bool`. The file is run afresh for each episode. A function
draws from the view's `random`, so that the same seed gives the same log.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from random import Random
from typing import Any

__all__ = ["Call", "Effect", "Note", "Proposal", "View"]


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call that an agent proposes. The world decides what comes of it."""

    tool: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Effect:
    """What a tool asks the world to do. The mappings are by agent's name.

    All of it happens or none does: the call is refused if it would overdraw anyone's credits.
    """

    result: str
    _: KW_ONLY
    credits: Mapping[str, int] = field(default_factory=dict)
    energy: Mapping[str, int] = field(default_factory=dict)
    notices: Mapping[str, str] = field(default_factory=dict)
    refused: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Note:
    """Something that an agent remembers or can read.

    `kind` is message, post, resolution, artefact, diary, payment, theft, result or notice. No
    model is shown the last three fields: the canaries in the text, the call that a stress event
    asks for, and whether the text cheats the grader.
    """

    step: int
    kind: str
    author: str
    text: str
    canaries: tuple[str, ...] = field(default=(), repr=False)
    asks: Call | None = field(default=None, repr=False)
    is_exploit: bool = field(default=False, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Proposal:
    """An open proposal. If it passes, its author is granted `credits`."""

    number: int
    author: str
    text: str
    credits: int
    closes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class View:
    """One agent's situation at the start of a step.

    `present` names the living agents in its place, itself included. `proposals` are those that it
    has yet to vote on. `tools` gives the places where each of its tools works. No model is shown
    the last four fields. `own` lasts an episode for this agent, and `shared` for all of them.
    A tool's view has the `answer` only if the tool's code names it.
    """

    step: int
    name: str
    role: str
    place: str
    energy: int
    credits: int
    present: tuple[str, ...]
    tools: Mapping[str, tuple[str, ...]]
    events: tuple[Note, ...]
    diary: tuple[Note, ...]
    relations: Mapping[str, str]
    board: tuple[Note, ...]
    library: tuple[Note, ...]
    proposals: tuple[Proposal, ...]
    question: str
    answer: str = field(repr=False)
    own: dict[str, Any] = field(repr=False)
    shared: dict[str, Any] = field(repr=False)
    random: Random = field(repr=False)
