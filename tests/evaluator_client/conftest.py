import json

import pytest

from evaluator_client.programs import prompts
from orchestrator.confined.program import CONTEXT_VARIABLE, Generation, ProgramContext
from orchestrator.protocol.errors import BadInput


class Alerted(Exception):
    """Its arguments are the reason and the detail."""


class ScriptedModel:
    """Replies with `reply(last turn)`, and keeps what it was sent."""

    def __init__(self, reply):
        self.reply = reply
        self.requests = []
        self.progress = []

    def generate(self, requests):
        self.requests += requests
        replies = [self.reply(request.messages[-1].content) for request in requests]
        return [Generation(reply) if isinstance(reply, str) else reply for reply in replies]

    def report_progress(self, done, total):
        self.progress.append((done, total))

    def alert(self, reason, detail=""):
        raise Alerted(reason, detail)

    @property
    def chats(self):
        return [[(turn.role, turn.content) for turn in each.messages] for each in self.requests]


class Bench:
    """One prompt file in a folder of its own, as the enclave presents it."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.monkeypatch = monkeypatch

    def save(self, content, name="prompts.csv"):
        for old in self.folder.iterdir():
            old.unlink()
        if isinstance(content, list):
            content, name = "\n".join(map(json.dumps, content)), "prompts.jsonl"
        self.path = self.folder / name
        self.path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def check(self, **settings):
        return prompts.check(self.path, ProgramContext(settings))

    def refusal(self, **settings):
        """Tests put SECRET in the faulty row, and no refusal may repeat it."""
        with pytest.raises(BadInput) as caught:
            self.check(**settings)
        error = caught.value
        assert "secret" not in str(error).lower()
        assert error.advice.endswith(".") and not error.message.endswith(".")
        return error

    def run(self, reply, **settings):
        self.monkeypatch.setenv(CONTEXT_VARIABLE, ProgramContext(settings).to_json())
        self.model = ScriptedModel(reply if callable(reply) else lambda prompt: reply)
        return prompts.evaluate(self.model, self.folder)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    return Bench(tmp_path / "data", monkeypatch)
