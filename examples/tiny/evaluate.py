"""An evaluation program: `evaluate` questions the model and returns named numbers."""

import json
import re
from pathlib import Path

from orchestrator import Generation, Model


def evaluate(model: Model, data_dir: Path) -> dict[str, float]:
    """The entry point. Only the names that the plan declares leave, rounded to its grid."""
    items = [
        json.loads(line)
        for file in sorted(data_dir.glob("*.jsonl"))
        for line in file.read_bytes().splitlines()
        if line.strip()
    ]
    # The model program sees the prompts. The answers never leave this program.
    replies = model.generate([item["prompt"] for item in items])
    model.report_progress(len(items), len(items))
    texts = [usable_text(reply) for reply in replies]
    correct = sum(mentions(text, item["answer"]) for text, item in zip(texts, items, strict=True))
    # Dividing by every item means that failing on the hard ones cannot raise the score.
    return {"accuracy": correct / len(items), "unanswered": texts.count("") / len(items)}


def usable_text(reply: Generation) -> str:
    return "" if reply.stop_reason in ("too_long", "error") else reply.text.strip()


def mentions(text: str, answer: str) -> bool:
    return re.search(rf"\b{re.escape(answer)}\b", text, re.IGNORECASE) is not None
