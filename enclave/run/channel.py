"""Frames on the socket between a program and the broker. The plan's budgets bound their size."""

import socket

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

from orchestrator.protocol import limits
from orchestrator.protocol.generated.broker_pb2 import Frame

_VERSION = 1
_HEADER_BYTES = 4
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_PROTOBUF_BYTES = 2**31 - 1
# Two bytes of a frame can parse into an object of about this many.
_PARSED_FIELD_BYTES = 128


class ChannelBroken(Exception):
    """The other end has gone, or sent something that is not a frame."""


class MalformedFrame(ChannelBroken):
    """A whole frame arrived and broke the rules. One that a crash cut short is not this."""


class FrameTooLarge(ChannelBroken):
    pass


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise DecodeError


def count_fields(data: bytes, message: Descriptor, most: int = limits.FRAME_FIELDS) -> int:
    """The fields of an encoded message at every depth, counted only to just past `most`."""
    count = 0
    pending = [(message, 0, len(data))]
    while pending:
        message, position, end = pending.pop()
        while position < end and count <= most:
            count += 1
            tag, position = _varint(data, position)
            number, kind = divmod(tag, 8)
            if number >= 2**29:
                raise DecodeError
            if kind == _LENGTH_DELIMITED:
                length, start = _varint(data, position)
                position = start + length
                if (field := message.fields_by_number.get(number)) and field.message_type:
                    pending.append((field.message_type, start, position))
            elif kind == _VARINT:
                position = _varint(data, position)[1]
            elif kind in _FIXED_BYTES:
                position += _FIXED_BYTES[kind]
            else:
                raise DecodeError
    return count


def _require_few_fields(body: bytes, budget: int) -> None:
    most = max(limits.FRAME_FIELDS, budget // _PARSED_FIELD_BYTES)
    # A field takes at least two bytes, so a short frame needs no counting.
    if len(body) > 2 * most and count_fields(body, Frame.DESCRIPTOR, most) > most:
        raise FrameTooLarge(f"it sent a frame of over {most:,} fields")


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.last_length = 0

    def send(self, frame: Frame) -> None:
        frame.version = _VERSION
        body = frame.SerializeToString()
        try:
            self._connection.sendall(len(body).to_bytes(_HEADER_BYTES, "big") + body)
        except OSError:
            raise ChannelBroken("it exited or raised an exception") from None

    def receive(self, budget: int = _PROTOBUF_BYTES) -> Frame:
        """`budget` bounds both the frame's length and the memory that parsing it takes."""
        length = int.from_bytes(self._read(_HEADER_BYTES), "big")
        if length > (most := min(budget, _PROTOBUF_BYTES)):
            raise FrameTooLarge(f"it sent a frame of over {most:,} bytes")
        body = self._read(length)
        self.last_length = _HEADER_BYTES + length
        try:
            _require_few_fields(body, budget)
            frame = Frame.FromString(body)
        except DecodeError:
            raise MalformedFrame("it sent a frame that does not parse") from None
        if frame.version != _VERSION:
            raise MalformedFrame("it sent a frame of an unknown version")
        frame.DiscardUnknownFields()
        return frame

    def _read(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            try:
                piece = self._connection.recv(count - len(data), socket.MSG_WAITALL)
            except OSError:
                piece = b""
            if not piece:
                raise ChannelBroken("it exited or raised an exception")
            data += piece
        return bytes(data)
