import os
import textwrap
from unittest.mock import patch

import pytest

from orchestrator.confined.program import Generation, Likelihood, ProgramContext


class Recorder:
    """A model that answers with `reply(request)`, and keeps all that a model program would see."""

    def __init__(self, reply):
        self.reply = reply
        self.batches = []
        self.progress = []

    def generate(self, requests):
        return self._answer(requests, Generation, str)

    def loglikelihood(self, requests):
        return self._answer(requests, Likelihood, float)

    def report_progress(self, done, total):
        self.progress.append((done, total))

    def _answer(self, requests, kind, shorthand):
        self.batches.append(list(requests))
        replies = map(self.reply, requests)
        return [kind(reply) if isinstance(reply, shorthand) else reply for reply in replies]

    @property
    def requests(self):
        return [request for batch in self.batches for request in batch]


class Tasks:
    """A folder of tasks for one harness, which runs in this process."""

    def __init__(self, harness, folder):
        self.harness = harness
        self.folder = folder
        self.plan = {}

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def run(self, reply, *, is_dry=False, metrics=(), **settings):
        self.model = Recorder(reply if callable(reply) else lambda request: reply)
        context = ProgramContext(settings, list(metrics), **self.plan)
        self.results = self.harness.run(self.model, self.folder, context, is_dry=is_dry)
        return self.results.named([self.harness.usual_metric, *metrics])


@pytest.fixture
def tasks_for(tmp_path, tmp_path_factory):
    """The harnesses keep caches in the user's home, and a run changes the environment."""
    home = tmp_path_factory.getbasetemp() / "harness-home"
    places = dict.fromkeys(["XDG_DATA_HOME", "XDG_CACHE_HOME", "HF_DATASETS_CACHE"], str(home))
    # It reads its cache's place and the offline switch once, and other tests need both unchanged.
    import huggingface_hub.constants  # noqa: F401

    (tmp_path / "tasks").mkdir()
    with patch.dict(os.environ, places):
        yield lambda harness: Tasks(harness, tmp_path / "tasks")
