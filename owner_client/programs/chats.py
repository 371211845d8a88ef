"""Reshapes a chat for a template that would refuse some of its messages, or silently drop them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from orchestrator.confined.program import Message

# A chat around the text of the message in question.
Probe = Callable[[str], list[Message]]

_ASKED, _ANSWERED = Message("user", "Is anyone there?"), Message("assistant", "Yes.")


@dataclass(frozen=True)
class ChatRules:
    """Which messages reach the model as they are."""

    system: bool = True
    later_system: bool = True
    two_user_turns: bool = True

    @classmethod
    def found_by(cls, reaches: Callable[[Probe], bool]) -> "ChatRules":
        """`reaches` says whether the text that a probe is given ends up in the prompt."""
        system = reaches(lambda text: [Message("system", text), _ASKED])
        first = Message("system", "Be kind.")
        later: list[Probe] = [
            lambda text: [first, Message("system", text), _ASKED],
            lambda text: [Message("system", text), first, _ASKED],
            lambda text: [_ASKED, _ANSWERED, Message("system", text), _ASKED],
        ]
        two_user_turns = reaches(lambda text: [Message("user", text), _ASKED])
        return cls(system, system and all(map(reaches, later)), two_user_turns)

    def fitted(self, messages: Sequence[Message]) -> list[Message]:
        """Every word in the same order. A system message with no place joins the user's turn."""
        chat: list[Message] = []
        follows_moved = False
        for message in messages:
            is_first = not chat or (len(chat) == 1 and chat[0].role == "system")
            is_system = message.role == "system"
            is_moved = is_system and not self.later_system and not (is_first and self.system)
            role = "user" if is_moved else message.role
            joins = {
                "system": not self.later_system,
                "user": is_moved or follows_moved or not self.two_user_turns,
            }
            if chat and chat[-1].role == role and joins.get(role):
                chat[-1] = Message(role, f"{chat[-1].content}\n\n{message.content}")
            else:
                chat.append(replace(message, role=role) if is_moved else message)
            follows_moved = is_moved
        return chat


def thinking_switch(is_on: bool) -> dict[str, bool | int]:
    """The variables by which templates turn thinking on or off. Each ignores the others' names."""
    return {"enable_thinking": is_on, "thinking": is_on} | ({} if is_on else {"thinking_budget": 0})
