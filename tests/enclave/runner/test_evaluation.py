import pytest

from enclave.runner.evaluation import BrokeredModel
from orchestrator.protocol.generated import broker_pb2 as pb


class Echo:
    """A broker that allows one call at a time, as the real one does."""

    def __init__(self):
        self.waiting, self.sizes = [], []

    def send(self, frame):
        assert not self.waiting
        self.waiting.append(frame.generate.items)
        self.sizes.append(len(frame.generate.items))

    def receive(self):
        replies = [pb.Generation(text=each.messages[0].content) for each in self.waiting.pop()]
        return pb.Frame(generations=pb.Generations(items=replies))


def test_replies_keep_their_order_across_batches():
    broker, prompts = Echo(), [str(number) for number in range(10)]
    model = BrokeredModel(broker, max_batch=4)
    assert [reply.text for reply in model.generate(prompts)] == prompts
    assert broker.sizes == [4, 4, 2]
    assert model.generate([]) == []


def test_a_bad_prompt_in_a_later_batch_leaves_no_reply_for_the_next_call():
    model = BrokeredModel(Echo(), max_batch=2)
    with pytest.raises(TypeError):
        model.generate(["a", "b", "c", "d", "e", None])
    assert [reply.text for reply in model.generate(["f"])] == ["f"]
