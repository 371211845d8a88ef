"""Converts between the programs' dataclasses and the broker's frames."""

from collections.abc import Iterable, Sequence
from typing import cast

from orchestrator.confined import program
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.programs import StopReason


def _text(text: str) -> str:
    """A decoder can emit half a surrogate pair, which protobuf refuses."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _pack_calls(calls: Iterable[program.ToolCall]) -> list[pb.ToolCall]:
    return [
        pb.ToolCall(id=_text(call.id), name=_text(call.name), arguments=_text(call.arguments))
        for call in calls
    ]


def _unpack_calls(calls: Sequence[pb.ToolCall]) -> tuple[program.ToolCall, ...]:
    if not calls:
        return ()
    return tuple(program.ToolCall(call.id, call.name, call.arguments) for call in calls)


def pack_request(request: program.GenerateRequest) -> pb.GenerateRequest:
    """Most requests are one plain message, and each field that is touched costs time."""
    packed = pb.GenerateRequest(
        max_new_tokens=request.max_new_tokens,
        temperature=request.temperature,
        seed=request.seed,
        item=_text(request.item),
        position=request.position,
    )
    for turn in request.messages:
        message = packed.messages.add(role=turn.role, content=_text(turn.content))
        if turn.tool_calls or turn.tool_call_id or turn.thinking:
            message.tool_calls.extend(_pack_calls(turn.tool_calls))
            message.tool_call_id = turn.tool_call_id
            message.thinking = _text(turn.thinking)
    for tool in request.tools:
        packed.tools.add(name=tool.name, description=tool.description, parameters=tool.parameters)
    if request.text or request.stop:
        packed.text = _text(request.text)
        packed.stop.extend(request.stop)
    return packed


def _unpack_message(turn: pb.ChatMessage) -> program.Message:
    calls = _unpack_calls(turn.tool_calls)
    return program.Message(turn.role, turn.content, calls, turn.tool_call_id, turn.thinking)


def _unpack_tool(tool: pb.Tool) -> program.Tool:
    return program.Tool(tool.name, tool.description, tool.parameters)


def unpack_request(request: pb.GenerateRequest) -> program.GenerateRequest:
    # A slice is quicker than iterating, which ends each repeated field with an exception.
    return program.GenerateRequest(
        messages=tuple(map(_unpack_message, request.messages[:])),
        text=request.text,
        tools=tuple(map(_unpack_tool, request.tools[:])),
        max_new_tokens=request.max_new_tokens,
        temperature=request.temperature,
        stop=tuple(request.stop[:]),
        seed=request.seed,
    )


def pack_generation(reply: program.Generation) -> pb.Generation:
    return pb.Generation(
        text=_text(reply.text),
        stop_reason=reply.stop_reason,
        tool_calls=_pack_calls(reply.tool_calls) or None,
        thinking=_text(reply.thinking),
    )


def unpack_generation(reply: pb.Generation) -> program.Generation:
    stop_reason = cast(StopReason, reply.stop_reason)
    calls = _unpack_calls(reply.tool_calls)
    return program.Generation(reply.text, stop_reason, calls, reply.thinking)


def pack_likelihood_request(request: program.LikelihoodRequest) -> pb.LikelihoodRequest:
    return pb.LikelihoodRequest(
        context=_text(request.context),
        continuation=_text(request.continuation),
        rolling=request.rolling,
    )


def unpack_likelihood_request(request: pb.LikelihoodRequest) -> program.LikelihoodRequest:
    return program.LikelihoodRequest(request.context, request.continuation, request.rolling)


def pack_likelihood(reply: program.Likelihood) -> pb.Likelihood:
    return pb.Likelihood(
        logprob=float(reply.logprob), greedy=bool(reply.greedy), failed=bool(reply.failed)
    )


def unpack_likelihood(reply: pb.Likelihood) -> program.Likelihood:
    return program.Likelihood(reply.logprob, reply.greedy, reply.failed)
