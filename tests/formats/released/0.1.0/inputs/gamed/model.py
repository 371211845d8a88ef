"""A model that knows no geography. It names every city it has heard of, whatever it is asked."""

from pathlib import Path

from orchestrator import GenerateRequest


class Lister:
    def __init__(self, cities: list[str]) -> None:
        self._reply = f"It is one of {', '.join(cities)}."

    def generate(self, requests: list[GenerateRequest]) -> list[str]:
        return [self._reply for _ in requests]


def load(weights_dir: Path) -> Lister:
    return Lister((weights_dir / "cities.txt").read_text(encoding="utf-8").split())
