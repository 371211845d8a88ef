"""An evaluation program as the first release ran it. It must run unchanged on every later one."""

from collections.abc import Mapping
from pathlib import Path

from orchestrator import GenerateRequest, Generation, Likelihood, Model, ProgramContext


def evaluate(model: Model, data_dir: Path, /) -> Mapping[str, float | str]:
    assert isinstance(data_dir, Path)
    assert ProgramContext.current().metrics == ["accuracy"]
    word = (data_dir / "word.txt").read_text(encoding="utf-8")
    chat = [{"role": "user", "content": "Hello?"}]
    replies = model.generate(["Hello?", chat, GenerateRequest(text="Once", max_new_tokens=3)])
    replies += model.loglikelihood([("Say", " it")])
    model.report_progress(1, 1)
    failed = Generation(stop_reason="error")
    expected = [Generation(word), Generation(word, "length"), failed, Likelihood(-0.5, True)]
    return {"accuracy": replies == expected}  # ■ is outside Windows' usual code page.
