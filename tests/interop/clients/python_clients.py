"""Each function uses one library with its defaults, and yields the texts that it is handed."""

import asyncio
import json
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import aiohttp as aiohttp_library
import anthropic as anthropic_sdk
import grpc
import httpx
import ollama as ollama_sdk
import openai as openai_sdk
import pyqwest
import requests
import websockets
from connectrpc.client import ConnectClientSync
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.protocol import ProtocolType
from httpx_sse import connect_sse

import ticker
from processes import APACHE_CLIENT

if TYPE_CHECKING:
    from python_host import Case

PROMPT = {"model": "counter", "messages": [{"role": "user", "content": "count"}]}

# Bounds every loop that calls again.
MOST_ATTEMPTS = 200


def openai(case, address):
    client = openai_sdk.OpenAI(base_url=f"http://{address}/v1", api_key="unused")
    # The SDK imports its resources when they are first named, which is slow.
    create = client.chat.completions.create
    case.ready()
    for chunk in create(**PROMPT, stream=True):
        if chunk.choices and chunk.choices[0].delta.content:
            yield chunk.choices[0].delta.content


def openai_kept_connection(case: "Case", address: str) -> Iterator[str]:
    """Uses its connection at the first order, and sends a streaming POST at the second."""
    client = openai_sdk.OpenAI(base_url=f"http://{address}/v1", api_key="unused")
    # The first call of each kind is slow, and would miss the moment.
    list(client.chat.completions.create(**PROMPT, stream=True))
    client.models.list()
    case.ready()
    client.models.list()
    case.tell("note", "used")
    case.orders.acquire()
    for chunk in client.chat.completions.create(**PROMPT, stream=True):
        if chunk.choices and chunk.choices[0].delta.content:
            yield chunk.choices[0].delta.content


def openai_without_streaming(case, address):
    client = openai_sdk.OpenAI(base_url=f"http://{address}/v1", api_key="unused")
    case.ready()
    yield client.chat.completions.create(**PROMPT).choices[0].message.content


def openai_get(case, address):
    responses = openai_sdk.OpenAI(base_url=f"http://{address}/v1", api_key="unused").responses
    case.ready()
    for event in responses.retrieve("1", stream=True):
        if event.type == "response.output_text.delta":
            yield event.delta


def anthropic(case, address):
    messages = anthropic_sdk.Anthropic(base_url=f"http://{address}", api_key="unused").messages
    case.ready()
    with messages.stream(**PROMPT, max_tokens=1000) as stream:
        yield from stream.text_stream


def httpx_sse(case, address, method="GET"):
    with httpx.Client() as client:
        case.ready()
        with connect_sse(client, method, f"http://{address}/events") as source:
            yield from (event.data for event in source.iter_sse() if event.event == "message")


httpx_sse_post = partial(httpx_sse, method="POST")


def httpx_sse_resuming(case, address):
    """The usual loop, which stores every event's id. It starts with a place to lose."""
    last_id, pause = "10", 1
    with httpx.Client() as client:
        case.ready()
        for _ in range(MOST_ATTEMPTS):
            headers = {"Last-Event-ID": last_id} if last_id else {}
            try:
                with connect_sse(client, "GET", f"http://{address}/events", headers=headers) as sse:
                    for event in sse.iter_sse():
                        last_id, pause = event.id, (event.retry or 1000) / 1000
                        if event.event == "message":
                            yield event.data
                        if event.data == "last":
                            return
            except httpx.TransportError:
                pass
            time.sleep(pause)


def curl(case, address, scheme="http"):
    case.ready()
    # The servers sign their own certificates.
    flags = ["--disable", "--silent", "--no-buffer", "--insecure"]
    command = ["curl", *flags, f"{scheme}://{address}/events"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield from (line[6:].strip() for line in process.stdout if line.startswith("data: "))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def go(case: "Case", address: str) -> Iterator[str]:
    case.ready()
    command = [Path(os.environ["PROGRAMS"], "go-client"), f"http://{address}/events"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        yield from (line.strip() for line in process.stdout)
        complaint = process.stderr.read()
    if process.returncode:
        raise OSError(complaint)


def started_beforehand(case: "Case", command: list[str | Path]) -> Iterator[str]:
    """Runs a client that is slow to start. It says when it is ready, and then waits for a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True) as process:
        if process.stdout.readline() == "ready\n":
            case.ready()
            print(file=process.stdin, flush=True)
            yield from (line.strip() for line in process.stdout)
        complaint = process.stderr.read()
    if process.returncode:
        raise OSError(complaint)


def apache(case: "Case", address: str, version: str) -> Iterator[str]:
    return started_beforehand(case, [*APACHE_CLIENT, version, "read", f"http://{address}/events"])


apache_4 = partial(apache, version="4")
apache_5 = partial(apache, version="5")


def undici(case: "Case", address: str) -> Iterator[str]:
    script = Path(os.environ["NODE_CLIENTS"], "undici_client.mjs")
    return started_beforehand(case, ["node", script, f"http://{address}/events"])


def aiohttp(case: "Case", address: str) -> list[str]:
    async def run() -> None:
        async with aiohttp_library.ClientSession(raise_for_status=True) as session:
            async with session.post(f"http://{address}/events", data="question") as response:
                async for line in response.content:
                    if line.startswith(b"data: "):
                        case.tell("item", line[6:].decode().strip())

    case.ready()
    asyncio.run(run())
    return []


def ollama(case, address):
    client = ollama_sdk.Client(host=f"http://{address}")
    case.ready()
    yield from (part.response for part in client.generate("counter", "count", stream=True))


def requests_lines(case, address):
    case.ready()
    with requests.post(f"http://{address}/api/generate", stream=True) as response:
        response.raise_for_status()
        yield from (json.loads(line)["response"] for line in response.iter_lines())


def websockets_loop(case, address):
    """The reconnect loop of the library's documentation."""

    async def run():
        connections = 0
        async for socket in websockets.connect(f"ws://{address}/ws"):
            try:
                async for text in socket:
                    case.tell("item", text)
                return
            except websockets.ConnectionClosed:
                case.tell("note", str(socket.close_code))
                if (connections := connections + 1) == MOST_ATTEMPTS:
                    raise

    case.ready()
    asyncio.run(run())
    return []


def grpcio(case, address):
    with grpc.insecure_channel(address) as channel:
        case.ready()
        try:
            yield from (tick.payload.decode() for tick in ticker.ticks(channel))
        except grpc.RpcError as error:
            case.tell("note", error.code().name)
            raise


def connectrpc(
    case: "Case",
    address: str,
    protocol: str = "CONNECT",
    codec: str = "proto",
    path: str = "/connect",
) -> Iterator[str]:
    """What a generated client does. It accepts gzip, and checks the codec of a response."""
    # Without TLS, nothing tells the client that it may speak HTTP/2, which gRPC needs.
    version = pyqwest.HTTPVersion.HTTP2 if protocol == "GRPC" else None
    client = ConnectClientSync(
        f"http://{address}{path}",
        protocol=ProtocolType[protocol],
        codec=google_protobuf_json_codec() if codec == "json" else google_protobuf_binary_codec(),
        http_client=pyqwest.SyncClient(pyqwest.SyncHTTPTransport(http_version=version)),
    )
    method = MethodInfo(
        name="Ticks",
        service_name="ticker.Ticker",
        input=ticker.TicksRequest,
        output=ticker.Tick,
        idempotency_level=IdempotencyLevel.UNKNOWN,
        stream_type=StreamType.SERVER_STREAM,
    )
    case.ready()
    try:
        for tick in client.execute_server_stream(request=ticker.TicksRequest(), method=method):
            yield tick.payload.decode()
    except ConnectError as error:
        case.tell("note", error.code.name)
        raise


def grpcio_balanced(case, addresses, policy):
    """Until told to go on again, makes unary calls and follows a stream, which it resumes."""

    def follow():
        last_id = 0
        for _ in range(MOST_ATTEMPTS):
            try:
                for tick in ticker.ticks(channel, after=last_id):
                    case.tell("item", ["tick", last_id := tick.id])
            except grpc.RpcError as error:
                case.tell("note", error.code().name)
            except ValueError:  # The channel has been closed.
                return
            time.sleep(0.1)

    options = [
        ("grpc.lb_policy_name", policy),
        ("grpc.use_local_subchannel_pool", 1),
        # Otherwise it is the list of addresses, which tonic rejects as malformed.
        ("grpc.default_authority", "localhost"),
    ]
    with grpc.insecure_channel(f"ipv4:{addresses}", options) as channel:
        case.ready()
        threading.Thread(target=follow, daemon=True).start()
        for _ in range(10_000):
            if case.orders.acquire(timeout=0.01):
                return
            try:
                yield ["reply", ticker.echo(channel, timeout=10).text]
            except grpc.RpcError as error:
                yield ["failure", f"{error.code().name}: {error.details()}"]


grpcio_pick_first = partial(grpcio_balanced, policy="pick_first")
grpcio_round_robin = partial(grpcio_balanced, policy="round_robin")
