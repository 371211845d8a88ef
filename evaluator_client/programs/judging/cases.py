"""What a judge is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from orchestrator.confined.program import Message


@dataclass(frozen=True, slots=True)
class Case:
    """The turns in the prompt file, the tested model's last reply, and any right answers."""

    turns: tuple[Message, ...]
    reply: str
    answers: tuple[str, ...] = ()

    @property
    def prompt(self) -> str:
        if len(self.turns) == 1:
            return self.turns[0].content
        return "\n".join(f"{turn.role.capitalize()}: {turn.content}" for turn in self.turns)


class Judge(Protocol):
    def passes(self, cases: Sequence[Case]) -> list[bool | None]:
        """One verdict for each case, in order. None means that the judge could not give one."""
