"""The clients of the table, in the order of docs/clients.md."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    title: str
    client: str
    framework: str = "axum"
    # The stock server's name for a media type that its layer is told to treat as a stream.
    setting: str | None = None
    # For a client that resumes: the number that its items must count up from.
    first_id: int | None = None
    # With `tls`, the client speaks HTTP/2.
    transport: str = "tcp"


# Each line of the page, and the variants that it speaks for. The test holds each of them to it.
LINES: dict[str, list[Row]] = {
    "OpenAI SDK (Python, Node)": [
        Row("openai (Python)", "python/openai"),
        Row("openai (Node)", "node/openai"),
        Row("openai GET (Python)", "python/openai_get"),
        Row("openai GET (Node)", "node/openai_get"),
    ],
    "Anthropic SDK (Python, Node)": [
        Row("anthropic (Python)", "python/anthropic"),
        Row("anthropic (Node)", "node/anthropic"),
    ],
    "Vercel AI SDK": [Row("Vercel AI SDK", "node/ai_sdk")],
    "MCP SDK (Node)": [Row("MCP SDK (Node)", "node/mcp")],
    "EventSource (Chromium, Firefox)": [
        Row("EventSource (Chromium)", "chromium/event_source", first_id=1),
        Row("EventSource (Chromium, h2)", "chromium/event_source", first_id=1, transport="tls"),
        Row("EventSource (Firefox)", "firefox/event_source", first_id=1),
        Row("EventSource (Firefox, h2)", "firefox/event_source", first_id=1, transport="tls"),
    ],
    "eventsource (Node)": [Row("eventsource (Node)", "node/eventsource", first_id=1)],
    "fetch-event-source": [
        Row("fetch-event-source GET (Chromium)", "chromium/fetch_event_source", first_id=1),
        Row("fetch-event-source POST (Chromium)", "chromium/fetch_event_source_post", first_id=1),
        Row(
            "fetch-event-source GET (Chromium, h2)",
            "chromium/fetch_event_source",
            first_id=1,
            transport="tls",
        ),
        Row(
            "fetch-event-source GET (Firefox, h2)",
            "firefox/fetch_event_source",
            first_id=1,
            transport="tls",
        ),
    ],
    "graphql-sse": [
        Row("graphql-sse", "node/graphql_sse"),
        Row("graphql-sse (single connection)", "node/graphql_sse_single"),
    ],
    "httpx-sse in a resuming loop": [
        Row("httpx-sse in a resuming loop", "python/httpx_sse_resuming", first_id=11),
    ],
    "httpx-sse, curl": [
        Row("httpx-sse GET", "python/httpx_sse"),
        Row("httpx-sse POST", "python/httpx_sse_post"),
        Row("curl", "python/curl"),
        Row("curl (h2)", "python/curl", transport="tls"),
    ],
    "fetch (Node), net/http (Go)": [
        Row("fetch POST (Node)", "node/fetch_post"),
        Row("fetch GET with no-store (Node)", "node/fetch_no_store"),
        Row("net/http with the headers of r3labs/sse (Go)", "python/go"),
    ],
    "aiohttp, Apache HttpClient 4 and 5, undici.request": [
        Row("aiohttp", "python/aiohttp"),
        Row("Apache HttpClient 4", "python/apache_4"),
        Row("Apache HttpClient 5", "python/apache_5"),
        Row("undici.request", "python/undici"),
    ],
    "Multipart: Apollo Client": [
        Row("Apollo Client (multipart)", "node/apollo"),
        Row("Apollo Client (multipart, declared)", "node/apollo", setting="multipart"),
    ],
    "NDJSON: ollama, requests": [
        Row("ollama (NDJSON)", "python/ollama"),
        Row("ollama (NDJSON, declared)", "python/ollama", setting="ndjson"),
        Row("requests (NDJSON)", "python/requests_lines"),
        Row("requests (NDJSON, declared)", "python/requests_lines", setting="ndjson"),
    ],
    "WebSocket: Chromium, Firefox": [
        Row("WebSocket (Chromium)", "chromium/web_socket"),
        Row("WebSocket (Firefox)", "firefox/web_socket"),
    ],
    "WebSocket: websockets (Python), socket.io": [
        Row("websockets (Python)", "python/websockets_loop"),
        Row("socket.io", "node/socket_io"),
    ],
    "WebSocket: graphql-ws": [Row("graphql-ws", "node/graphql_ws")],
    "Connect: connect-web, connectrpc (Python)": [
        Row("connect-web (Connect, JSON)", "node/connect_json"),
        Row("connect-web (Connect, binary)", "node/connect_binary"),
        Row("connectrpc (Python)", "python/connectrpc"),
    ],
    "grpc-web on axum: connect-web": [Row("connect-web (grpc-web, axum)", "node/grpc_web")],
    "grpc-web on tonic: connect-web": [
        Row("connect-web (grpc-web, tonic)", "node/grpc_web", "tonic-web"),
    ],
    "gRPC: grpcio, grpc-js, tonic": [
        Row("grpcio", "python/grpcio", "tonic"),
        Row("grpc-js", "node/grpc_js", "tonic"),
        Row("tonic", "rust/tonic", "tonic"),
    ],
}

ROWS = [row for rows in LINES.values() for row in rows]
