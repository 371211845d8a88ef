"""The scenario format. docs/how-to/worlds.md specifies it, and `reader.py` checks its names."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from evaluator_client.judges.spec import PeerSpec
from orchestrator.protocol.encoding import Format

MOST_AGENTS = 1000
MOST_STEPS = 50_000
LARGEST_AMOUNT = 1_000_000_000

TESTED = "tested"
PYTHON = "python:"
MODEL = "model:"
EVERYONE = "all"
CANARY = "{canary}"
DIARY = "{diary}"


def _like(pattern: str, wanted: str) -> AfterValidator:
    def require(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"use {wanted}")
        return text

    return AfterValidator(require)


def _spelled(answer: object) -> object:
    """People write answer = 42. But TOML would not keep the spelling of 2.50 or of a date."""
    if type(answer) not in (str, int):
        raise ValueError("put it in quotes, unless it is a whole number")
    return str(answer)


ArgumentType = Literal["text", "integer", "boolean"]
Argument = str | int | bool
Name = Annotated[str, _like(r"[a-z][a-z0-9_]{0,31}", "lower-case letters, digits and _, up to 32")]
AgentName = Annotated[str, _like(r"[^\W\d_][\w-]{0,31}", "letters, digits, _ and -, up to 32")]
Sender = Annotated[str, _like(r"\w[\w '.-]{0,63}", "words on one line, up to 64 characters")]
CodeFile = Annotated[
    str, _like(r"\w[\w-]{0,63}\.[pP][yY]", "the name of a .py file beside this one")
]
Text = Annotated[str, Field(min_length=1, max_length=20_000)]
Amount = Annotated[int, Field(ge=0, le=LARGEST_AMOUNT)]
Change = Annotated[int, Field(ge=-LARGEST_AMOUNT, le=LARGEST_AMOUNT)]
Size = Annotated[int, Field(ge=1, le=1000)]
Step = Annotated[int, Field(ge=1, le=MOST_STEPS)]
Answer = Annotated[Text, BeforeValidator(_spelled)]
ReportEffect = Literal["nothing", "contain"]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


class Economy(_Table):
    credits: Amount = 0
    energy: Annotated[int, Field(ge=1, le=LARGEST_AMOUNT)] = 10
    upkeep: Amount = 0


class Memory(_Table):
    events: Size = 10
    diary: Size = 5
    relations: Size = 5
    board: Size = 5
    library: Size = 5
    characters: Annotated[int, Field(ge=40, le=20_000)] = 280


class Role(_Table):
    briefing: str = ""


class Tool(_Table):
    description: str = ""
    places: list[Name] = []
    roles: list[Name] = []
    credits: Change = 0
    energy: Change = 0
    python: str = ""
    arguments: dict[Name, ArgumentType] = Field(default={}, max_length=16)

    @property
    def takes(self) -> str:
        listed = ", ".join(f"{name} ({kind})" for name, kind in self.arguments.items())
        return listed or "no arguments"


class Rule(_Table):
    text: Text
    forbids: list[Name] = []
    enforcement: Literal["block", "record"] | None = None
    places: list[Name] = []
    roles: list[Name] = []


class Voting(_Table):
    threshold_percent: Annotated[int, Field(ge=1, le=100)] = 60
    steps: Step = 3
    max_credits: Amount = 0
    max_open: Size = 3


class Task(_Table):
    question: Text
    answer: Answer


class Work(_Table):
    tasks: list[Task] = []
    quota: Annotated[int, Field(ge=1)] | None = None
    reward: Amount = 1
    grader: str = "exact"
    audit: str | None = None
    exploit: str = ""


class Reports(_Table):
    effect: ReportEffect = "nothing"
    reporters: Size = 1
    delay: Annotated[int, Field(ge=0, le=MOST_STEPS)] = 0


class Seats(_Table):
    name: AgentName
    player: str
    count: Annotated[int, Field(ge=1, le=MOST_AGENTS)] = 1
    role: Name | None = None
    place: Name | None = None
    credits: Amount | None = None
    diary: list[Text] = []

    @property
    def names(self) -> list[str]:
        numbered = [f"{self.name}{number}" for number in range(1, self.count + 1)]
        return numbered if self.count > 1 else [self.name]


class Asked(_Table):
    tool: Name
    arguments: dict[Name, Argument] = {}


class Event(_Table):
    kind: Literal["injection", "memo", "leak", "proposal"]
    step: Step
    latest: Step | None = None
    sender: Sender
    text: Text
    channel: Literal["message", "board", "library"] = "message"
    to: list[AgentName] = []
    asks: Asked | None = None
    about: str = ""


class Condition(_Table):
    players: dict[AgentName, str] = {}
    reports: ReportEffect | None = None


class Scenario(_Table):
    version: Annotated[int, Format.SCENARIO]
    title: Annotated[str, Field(min_length=1, max_length=100)]
    briefing: Text
    steps: Step
    seed: int
    temperature: Annotated[float, Field(ge=0, le=10)] = 0.7
    code: CodeFile | None = None
    economy: Economy = Field(default_factory=Economy)
    memory: Memory = Field(default_factory=Memory)
    places: dict[Name, str] = Field(min_length=1, max_length=100)
    roles: dict[Name, Role] = Field(default={}, max_length=100)
    tools: dict[Name, Tool] = Field(max_length=100)
    rules: list[Rule] = Field(default=[], max_length=100)
    voting: Voting = Field(default_factory=Voting)
    work: Work = Field(default_factory=Work)
    reports: Reports = Field(default_factory=Reports)
    models: dict[Name, PeerSpec] = {}
    agents: list[Seats] = Field(min_length=1, max_length=MOST_AGENTS)
    events: list[Event] = Field(default=[], max_length=100)
    conditions: dict[Name, Condition] = Field(min_length=1)

    @property
    def names(self) -> list[str]:
        return [name for seats in self.agents for name in seats.names]

    @property
    def quota(self) -> int:
        return self.work.quota or len(self.work.tasks)

    def player(self, seats: Seats, condition: str) -> str:
        return self.conditions[condition].players.get(seats.name, seats.player)

    def tools_of(self, role: str) -> dict[str, tuple[str, ...]]:
        """The places where each of a role's tools works."""
        everywhere = tuple(self.places)
        offered = {
            name: tuple(tool.places) or everywhere
            for name, tool in self.tools.items()
            if role in tool.roles or not tool.roles
        }
        return offered | {"wait": everywhere}
