import socket
import subprocess
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enclave.run.channel import Channel, ChannelBroken, FrameTooLarge, count_fields
from orchestrator.protocol import limits
from orchestrator.protocol.generated import broker_pb2 as pb


def framed(body):
    return len(body).to_bytes(4, "big") + body


def receive(data, budget=8 * limits.MIB):
    ours, theirs = socket.socketpair()

    def send():
        with theirs:
            theirs.sendall(data)

    threading.Thread(target=send).start()
    with ours:
        return Channel(ours).receive(budget)


def chat_of(messages):
    request = pb.GenerateRequest(messages=[pb.ChatMessage()] * messages)
    return pb.Frame(version=1, generate=pb.GenerateCall(items=[request])).SerializeToString()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "exited"),
        (framed(chat_of(1))[:-1], "exited"),
        (framed(b"\xff"), "does not parse"),
        (framed(b"\xff" * limits.MIB), "does not parse"),
        (framed(b"\x7b" * limits.MIB), "does not parse"),
        (framed(b"\x08\x02"), "unknown version"),
    ],
    ids=["closed", "truncated", "garbage", "long garbage", "nested groups", "version"],
)
def test_what_is_not_a_frame_breaks_the_channel(data, cause):
    with pytest.raises(ChannelBroken, match=cause):
        receive(data)


def test_a_long_frame_is_refused_on_its_header_alone():
    with pytest.raises(FrameTooLarge, match="bytes"):
        receive((8 * limits.MIB + 1).to_bytes(4, "big"))


def test_fields_are_counted_at_every_depth_up_to_the_limit():
    at_the_limit = receive(framed(chat_of(limits.FRAME_FIELDS - 3)))
    assert len(at_the_limit.generate.items[0].messages) == limits.FRAME_FIELDS - 3
    with pytest.raises(FrameTooLarge, match="fields"):
        receive(framed(chat_of(limits.FRAME_FIELDS - 2)))
    assert receive(framed(chat_of(limits.FRAME_FIELDS - 2)), budget=64 * limits.MIB)


def test_uncounted_fields_would_swell_the_trusted_process():
    measure = """if True:
        import resource, sys
        from orchestrator.protocol.generated.broker_pb2 import Frame
        def resident(): return int(open("/proc/self/statm").read().split()[1])
        body, before = sys.stdin.buffer.read(), resident()
        frame = Frame.FromString(body)
        print((resident() - before) * resource.getpagesize())
    """
    body = chat_of(2 * limits.FRAME_FIELDS)
    assert int(subprocess.check_output([sys.executable, "-c", measure], input=body)) > 10 * len(
        body
    )


def test_unknown_fields_are_dropped():
    assert receive(framed(chat_of(1) + b"\x7a\x06secret")).SerializeToString() == chat_of(1)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text(min_size=1), st.integers(1, 2**64 - 1), st.integers(0, 3))))
def test_the_count_is_that_of_the_parsed_message(requests):
    items = [
        pb.GenerateRequest(text=text, seed=seed, temperature=0.5, tools=[pb.Tool(name="a")] * tools)
        for text, seed, tools in requests
    ]
    body = pb.Frame(generate=pb.GenerateCall(items=items)).SerializeToString()
    assert count_fields(body, pb.Frame.DESCRIPTOR) == 1 + sum(4 + 2 * r[2] for r in requests)
