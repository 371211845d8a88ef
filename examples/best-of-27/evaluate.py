"""Asks, of each number in the benchmark, whether it is even."""

from pathlib import Path

from orchestrator import Model


def evaluate(model: Model, data_dir: Path) -> dict[str, int]:
    numbers = [int(word) for word in (data_dir / "numbers.txt").read_text().split()]
    replies = model.generate([f"Is {number} even?" for number in numbers])
    answers = ["no" if number % 2 else "yes" for number in numbers]
    correct = sum(reply.text == answer for reply, answer in zip(replies, answers, strict=True))
    return {"correct": correct, "items": len(numbers)}
