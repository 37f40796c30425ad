"""The clients of the table, in the order of docs/clients.md."""

from dataclasses import dataclass

# The stock server's flag for each setting, and the line that the manual gives for it.
SETTINGS = {
    "broken": ".ending(BodyEnding::broken())",
    "ndjson": '.treat_as_stream("application/x-ndjson")',
    "multipart": '.treat_as_stream("multipart/mixed")',
}


@dataclass(frozen=True)
class Row:
    title: str
    client: str
    framework: str = "axum"
    setting: str | None = None
    # For a client that resumes: the number that its items must count up from.
    first_id: int | None = None


ROWS = [
    Row("openai (Python)", "python/openai"),
    Row("openai (Node)", "node/openai"),
    Row("anthropic (Python)", "python/anthropic"),
    Row("anthropic (Node)", "node/anthropic"),
    Row("Vercel AI SDK", "node/ai_sdk"),
    Row("MCP SDK (Node), rmcp", "node/mcp"),
    Row("graphql-sse", "node/graphql_sse"),
    Row("fetch (Node), POST", "node/fetch_post"),
    Row("httpx-sse, POST", "python/httpx_sse_post"),
    Row("fetch-event-source, POST", "chromium/fetch_event_source_post", first_id=1),
    Row("EventSource (Chromium)", "chromium/event_source", first_id=1),
    Row("eventsource (Node)", "node/eventsource", first_id=1),
    Row("httpx-sse, GET in a resuming loop", "python/httpx_sse_resuming", first_id=11),
    Row("httpx-sse, GET", "python/httpx_sse", setting="broken"),
    Row("fetch-event-source, GET", "chromium/fetch_event_source", setting="broken", first_id=1),
    Row("curl, GET", "python/curl", setting="broken"),
    Row("WebSocket (Chromium)", "chromium/web_socket"),
    Row("websockets (Python)", "python/websockets_loop"),
    Row("graphql-ws, async-graphql", "node/graphql_ws"),
    Row("socket.io, socketioxide", "node/socket_io"),
    Row("Apollo Client (multipart), async-graphql", "node/apollo", setting="multipart"),
    Row("ollama (Python, NDJSON)", "python/ollama", setting="ndjson"),
    Row("requests (NDJSON)", "python/requests_lines", setting="ndjson"),
    Row("grpcio", "python/grpcio", "tonic"),
    Row("grpc-js", "node/grpc_js", "tonic"),
    Row("tonic", "rust/tonic", "tonic"),
    Row("connect-web (grpc-web), tonic", "node/grpc_web", "tonic-web"),
    Row("connect-web (grpc-web), axum", "node/grpc_web"),
]
