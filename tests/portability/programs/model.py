"""A model program as the first release ran it. It must run unchanged on every later one."""

from pathlib import Path

from orchestrator import GenerateRequest, Generation, Likelihood, LikelihoodRequest, Message


class Parrot:
    def __init__(self, word):
        self.word = word

    def generate(self, requests: list[GenerateRequest], /) -> list[str | Generation]:
        assert type(requests) is list and all(type(each) is GenerateRequest for each in requests)
        plain, chat, raw = requests
        assert plain.messages == chat.messages == (Message("user", "Hello?"),)
        assert (raw.text, raw.max_new_tokens) == ("Once", 3) and plain.max_new_tokens > 0
        return [self.word, Generation(self.word, "length"), Generation(stop_reason="error")]

    def loglikelihood(self, requests: list[LikelihoodRequest], /) -> list[Likelihood]:
        assert requests == [LikelihoodRequest("Say", " it")]
        return [Likelihood(-0.5, greedy=True)]


def load(weights_dir: Path, /) -> object:
    assert isinstance(weights_dir, Path)
    return Parrot((weights_dir / "word.txt").read_text(encoding="utf-8"))
