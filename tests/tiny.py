"""The tiny example's programs, in this process."""

from examples.tiny.model import load
from orchestrator.confined.program import GenerateRequest, Generation, Message


class Direct:
    """Joins the two programs with no enclave between them."""

    def __init__(self, weights_dir, stop_reason="stop"):
        self.model = load(weights_dir)
        self.stop_reason = stop_reason

    def generate(self, prompts):
        requests = [GenerateRequest((Message("user", prompt),)) for prompt in prompts]
        return [Generation(text, self.stop_reason) for text in self.model.generate(requests)]

    def report_progress(self, done, total):
        assert done <= total
