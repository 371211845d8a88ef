"""Asks the model each item. No code here reads an answer, so none can reach the model."""

from collections.abc import Iterator, Sequence

from evaluator_client.prompt_files.items import Item
from evaluator_client.prompt_files.records import LETTERS
from orchestrator.confined.program import GenerateRequest, Generation, Message, Model

GREEDY = "Every prompt is asked at temperature 0, which is greedy decoding, with no stop strings."
INSTRUCTION = "Answer with the letter of the correct option."
NO_ANSWER = ("too_long", "error")


def final_replies(model: Model, items: Sequence[Item], batch_size: int) -> Iterator[Generation]:
    """One reply for each item, in order: its last, or the failure that ended its chat."""
    # Several batches at once keep both programs busy, and progress has 100 steps at most.
    size = batch_size * max(1, len(items) // batch_size // 100)
    for start in range(0, len(items), size):
        batch = items[start : start + size]
        yield from _hold_chats(model, batch, start + 1)
        model.report_progress(start + len(batch), len(items))


def stretches(item: Item) -> list[list[Message]]:
    """The item's turns as the model sees them, cut wherever it has to reply."""
    turns = list(item.turns)
    if item.options:
        lines = [f"{letter}. {text}" for letter, text in zip(LETTERS, item.options, strict=False)]
        turns[-1] = Message("user", "\n".join([turns[-1].content, "", *lines, "", INSTRUCTION]))
    cut = [[turns[0]]]
    for turn in turns[1:]:
        if turn.role == cut[-1][-1].role == "user":
            cut.append([])
        cut[-1].append(turn)
    return cut


def _hold_chats(model: Model, items: Sequence[Item], first_position: int) -> list[Generation]:
    scripts = [stretches(item) for item in items]
    replies = [Generation()] * len(scripts)
    chats = {index: script.pop(0) for index, script in enumerate(scripts)}
    while chats:
        requests = [
            GenerateRequest(tuple(chat), item=items[index].name, position=first_position + index)
            for index, chat in chats.items()
        ]
        for index, reply in zip(list(chats), model.generate(requests), strict=True):
            replies[index] = reply
            failed = reply.stop_reason in NO_ANSWER or reply.is_unfinished_thought
            if scripts[index] and not failed:
                said = Message("assistant", reply.text, thinking=reply.thinking)
                chats[index] += [said, *scripts[index].pop(0)]
            else:
                del chats[index]
    return replies
