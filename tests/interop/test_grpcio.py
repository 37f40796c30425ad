"""Python's grpcio against the grpc example, and against a server in a reversible drain."""

import json
import signal
import time
import unittest

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from processes import PATIENCE, STOCK_SERVER, Port, Server, wait_for
from ticker import echo, ticks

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


def health(channel, service=""):
    return HealthStub(channel).Check(HealthCheckRequest(service=service), timeout=PATIENCE).status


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
        call = ticks(self.connect(server), PATIENCE, every_ms=5, bytes=50_000)
        received = [next(call)]

        server.signal()
        signalled = time.monotonic()
        received += self.read_until_unavailable(call)
        self.assertGreaterEqual(time.monotonic() - signalled, 1.9, "the grace period was cut short")
        self.assertGreater(len(received), 20)
        self.assertEqual([tick.id for tick in received], list(range(1, len(received) + 1)))
        self.assertEqual({len(tick.payload) for tick in received}, {50_000})
        self.assertEqual(server.wait(), 0, server.output())

    def drained_server(self, answer="late"):
        """Returns a server whose reversible drain has finished."""
        with self.enterContext(Port()).listen() as listener:
            flags = {"framework": "tonic", "answer": answer}
            server = self.enterContext(Server(STOCK_SERVER, listener, **flags))
        channel = self.connect(server)
        self.assertEqual(health(channel), SERVING)
        server.signal(signal.SIGUSR1)
        wait_for("the drain", lambda: "draining\n" in server.output())
        return server

    def test_drain_refuses_a_stream_and_serves_a_unary_call(self):
        server = self.drained_server()
        channel = self.connect(server)
        self.assertEqual(self.read_until_unavailable(ticks(channel, PATIENCE)), [])
        self.assertEqual(echo(channel, PATIENCE).text, str(server.pid))

    def test_drain_sends_a_first_message_that_may_be_a_reply_and_then_unavailable(self):
        channel = self.connect(self.drained_server("endless"))
        ids = [tick.id for tick in self.read_until_unavailable(ticks(channel, PATIENCE))]
        self.assertIn(ids, [[1], [1, 2]])

    def test_refused_call_is_retried_after_the_pushback(self):
        server = self.drained_server()
        channel = self.connect(server, RETRY_TICKS)
        began = time.monotonic()
        retried = ticks(channel, PATIENCE)
        # This follows Ticks on the same channel, so by its reply Ticks has met the drain.
        echo(channel, PATIENCE)

        server.signal(signal.SIGUSR2)
        self.assertEqual([tick.id for tick in retried], [1, 2, 3, 4, 5])
        self.assertGreaterEqual(time.monotonic() - began, 1, "sooner than any pushback allows")

    def test_drain_fails_the_default_probe_and_not_the_liveness_one(self):
        channel = self.connect(self.drained_server())
        wait_for("the default probe to fail", lambda: health(channel) == NOT_SERVING)
        self.assertEqual(health(channel, "liveness"), SERVING)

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
