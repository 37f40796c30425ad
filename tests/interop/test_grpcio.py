"""Python's grpcio against the grpc example."""

import json
import time
import unittest
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, message_factory
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from servers import PATIENCE, Server, wait_for

DESCRIPTORS = Path(__file__).parents[2] / "examples/grpc/generated/ticker.binpb"
MESSAGES = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTORS.read_bytes()).file
)
Note, Tick, TicksRequest = (MESSAGES[f"ticker.{name}"] for name in ("Note", "Tick", "TicksRequest"))

SERVING, NOT_SERVING = HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING

# The policy's own back-off outlasts the call's deadline, so only a pushback can bring a retry.
RETRY_TICKS = {
    "name": [{"service": "ticker.Ticker", "method": "Ticks"}],
    "waitForReady": True,
    "retryPolicy": {
        "maxAttempts": 5,
        "initialBackoff": "3600s",
        "maxBackoff": "3600s",
        "backoffMultiplier": 1,
        "retryableStatusCodes": ["UNAVAILABLE"],
    },
}


def ticks(channel, **request):
    call = channel.unary_stream(
        "/ticker.Ticker/Ticks", TicksRequest.SerializeToString, Tick.FromString
    )
    return call(TicksRequest(**request), timeout=PATIENCE)


def echo(channel):
    call = channel.unary_unary("/ticker.Ticker/Echo", Note.SerializeToString, Note.FromString)
    return call(Note(text="hello"), timeout=PATIENCE)


def health(channel):
    return HealthStub(channel).Check(HealthCheckRequest(), timeout=PATIENCE).status


class GrpcioTest(unittest.TestCase):
    def connect(self, server, *method_config):
        options = {
            "grpc.service_config": json.dumps({"methodConfig": method_config}),
            "grpc.enable_http_proxy": 0,
            "grpc.use_local_subchannel_pool": 1,
            # Otherwise a slow reconnect could pass for the wait that the server asked for.
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 100,
        }
        return self.enterContext(grpc.insecure_channel(server.address, list(options.items())))

    def read_until_unavailable(self, call):
        messages = []
        with self.assertRaises(grpc.RpcError):
            for message in call:
                messages.append(message)
        self.assert_told_to_come_back(call)
        return messages

    def assert_told_to_come_back(self, call):
        self.assertEqual(call.code(), grpc.StatusCode.UNAVAILABLE, call.details())
        # A broken connection is UNAVAILABLE too, but has no trailers.
        trailers = dict(call.trailing_metadata())
        self.assertIn("grpc-retry-pushback-ms", trailers, call.details())
        self.assertIn(int(trailers["grpc-retry-pushback-ms"]), range(1000, 5001))

    def test_stream_gets_every_message_and_then_unavailable(self):
        server = self.enterContext(Server("grpc", grace=2))
        # Each message is larger than an HTTP/2 frame, so a careless close would tear one.
        call = ticks(self.connect(server), every_ms=5, bytes=50_000)
        received = [next(call)]

        server.signal()
        signalled = time.monotonic()
        received += self.read_until_unavailable(call)
        self.assertGreaterEqual(time.monotonic() - signalled, 1.9, "the grace period was cut short")
        self.assertGreater(len(received), 20)
        self.assertEqual([tick.id for tick in received], list(range(1, len(received) + 1)))
        self.assertEqual({len(tick.payload) for tick in received}, {50_000})
        self.assertEqual(server.wait(), 0, server.output())

    def test_refused_call_is_retried_after_the_pushback(self):
        server = self.enterContext(Server("grpc", grace=600))
        # This stream holds the drain open for as long as the test needs.
        holder = ticks(self.connect(server))
        next(holder)
        server.signal()
        channel = self.connect(server, RETRY_TICKS)
        wait_for("the drain", lambda: health(channel) == NOT_SERVING)

        began = time.monotonic()
        retried = ticks(channel, count=3, every_ms=0)
        # Echo has no retry policy, so its refusal shows. It follows Ticks on the same channel.
        with self.assertRaises(grpc.RpcError) as refused:
            echo(channel)
        self.assert_told_to_come_back(refused.exception)

        holder.cancel()
        self.assertEqual(server.wait(), 0, server.output())
        self.assertRegex(server.output(), r"\b[2-5] refused", "Ticks was never refused")
        server.start()
        self.assertEqual([tick.id for tick in retried], [1, 2, 3])
        self.assertGreaterEqual(time.monotonic() - began, 1, "sooner than any pushback allows")

    def test_health_watch_sees_not_serving_before_it_ends(self):
        server = self.enterContext(Server("grpc", grace=0))
        stub = HealthStub(self.connect(server))
        watches = [
            stub.Watch(HealthCheckRequest(service=service), timeout=PATIENCE)
            for service in ("", "ticker.Ticker")
        ]
        self.assertEqual([next(watch).status for watch in watches], [SERVING, SERVING])

        server.signal()
        for watch in watches:
            statuses = {update.status for update in self.read_until_unavailable(watch)}
            self.assertEqual(statuses, {NOT_SERVING})
        self.assertEqual(server.wait(), 0, server.output())
