"""The gRPC example's service, for grpcio."""

from pathlib import Path

from google.protobuf import descriptor_pb2, message_factory

DESCRIPTORS = Path(__file__).parents[2] / "examples/grpc/generated/ticker.binpb"
MESSAGES = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTORS.read_bytes()).file
)
Note, Tick, TicksRequest = (MESSAGES[f"ticker.{name}"] for name in ("Note", "Tick", "TicksRequest"))


def ticks(channel, timeout=None, **request):
    call = channel.unary_stream(
        "/ticker.Ticker/Ticks", TicksRequest.SerializeToString, Tick.FromString
    )
    return call(TicksRequest(**request), timeout=timeout)


def echo(channel, timeout=None, **note):
    call = channel.unary_unary("/ticker.Ticker/Echo", Note.SerializeToString, Note.FromString)
    return call(Note(**note), timeout=timeout)


def chat(channel, notes):
    call = channel.stream_stream("/ticker.Ticker/Chat", Note.SerializeToString, Note.FromString)
    return call(notes)
