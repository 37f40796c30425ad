//! Stops a server in another process under 10,000 SSE connections, and one under 100,000 gRPC
//! streams. Every client must get its ending. The first is compared with plain axum, whose streams
//! end on a token. It needs `ulimit -n` above 10,100, and a Unix.

#[path = "support/servers.rs"]
#[expect(dead_code, reason = "the event streams here are its own")]
mod servers;

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::{Duration, Instant};

use axum::Router;
use axum::response::sse::{Event, Sse};
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, stream};
use http_body_util::BodyExt;
use stream_shutdown::ShutdownManager;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
#[cfg(unix)]
use tokio::signal::unix;
use tokio_util::sync::CancellationToken;

use self::servers::{GrpcClient, proto};

const SSE_CLIENTS: usize = 10_000;
const ROUNDS: usize = 9;
const GRPC_CONNECTIONS: usize = 100;
const STREAMS_EACH: usize = 1000;
const AN_HOUR_MS: u32 = 3_600_000;

/// Resolves to whether the client got its ending.
type Ending = BoxFuture<'static, bool>;

fn events() -> impl Stream<Item = Result<Event, axum::Error>> {
    stream::iter([Ok(Event::default().data("hello"))]).chain(stream::pending())
}

async fn serve_plain_axum(listener: TcpListener) {
    #[cfg(unix)]
    let mut sigterm = unix::signal(unix::SignalKind::terminate()).unwrap();
    let token = CancellationToken::new();
    let cancelled = token.clone();
    let handler = async move || Sse::new(events().take_until(cancelled.cancelled_owned()));
    let stop = async move {
        #[cfg(unix)]
        sigterm.recv().await;
        token.cancel();
    };
    axum::serve(listener, Router::new().fallback(handler))
        .with_graceful_shutdown(stop)
        .await
        .unwrap();
}

async fn serve(server: &str) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("{}", listener.local_addr().unwrap());
    if server == "plain axum" {
        return serve_plain_axum(listener).await;
    }
    let streams = ShutdownManager::close_immediately();
    streams.shutdown_on_signal().unwrap();
    let app = Router::new().fallback(async || Sse::new(events()));
    match server {
        "axum" => stream_shutdown::axum::serve(listener, app, &streams).await.unwrap(),
        _ => servers::tonic(listener, Some(&streams)).await,
    };
}

/// `last_event` is what the body must have before its clean end.
async fn event_source(address: SocketAddr, last_event: &'static str) -> Ending {
    let mut socket = TcpStream::connect(address).await.expect("enough file descriptors");
    let request = "GET / HTTP/1.1\r\naccept: text/event-stream\r\ncache-control: no-cache\r\n\
        user-agent: Mozilla/5.0\r\n\r\n";
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_u8().await.unwrap();
    Box::pin(async move {
        let mut rest = String::new();
        let is_clean =
            socket.read_to_string(&mut rest).await.is_ok() && rest.ends_with("0\r\n\r\n");
        is_clean && rest.contains(last_event)
    })
}

async fn grpc_stream(mut client: GrpcClient) -> Ending {
    let ticks = proto::TicksRequest { every_ms: Some(AN_HOUR_MS), ..Default::default() };
    let answer = client.call("Ticks", ticks).await.collect();
    let is_unavailable = |trailers: &http::HeaderMap| trailers["grpc-status"] == "14";
    answer
        .map(move |body| body.is_ok_and(|body| body.trailers().is_some_and(is_unavailable)))
        .boxed()
}

/// The time from the signal to the exit.
async fn stop_under(name: &str, connect: impl AsyncFnOnce(SocketAddr) -> Vec<Ending>) -> Duration {
    let mut server = Command::new(std::env::current_exe().unwrap());
    // In a Kubernetes pod, the default readiness delay would be measured too.
    server.env_remove("KUBERNETES_SERVICE_HOST");
    let mut server =
        server.env("SERVE", name).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut output = BufReader::new(server.stdout.take().unwrap()).lines();
    let address = output.next_line().await.unwrap().unwrap().parse().unwrap();
    let clients: Vec<_> = connect(address).await.into_iter().map(tokio::spawn).collect();

    let (kill, signalled) = (format!("kill {}", server.id().unwrap()), Instant::now());
    assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    assert!(server.wait().await.unwrap().success());
    let took = signalled.elapsed();
    for client in clients {
        assert!(client.await.unwrap(), "a client of {name} did not get its ending");
    }
    took
}

async fn stop_under_event_sources(name: &str, last_event: &'static str) -> f64 {
    let connect = async |address| {
        let clients = stream::iter(0..SSE_CLIENTS).map(|_| event_source(address, last_event));
        clients.buffer_unordered(64).collect().await
    };
    stop_under(name, connect).await.as_secs_f64()
}

#[tokio::main]
async fn main() {
    if cfg!(not(unix)) {
        return println!("skipped: this benchmark sends SIGTERM, so it needs a Unix");
    }
    if let Ok(server) = std::env::var("SERVE") {
        return serve(&server).await;
    }
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let plain = stop_under_event_sources("plain axum", "data: hello").await;
        let ours = stop_under_event_sources("axum", "event: shutdown\n").await;
        rounds.push((ours / plain, ours));
    }
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [(low, _), (ratio, ours), (high, _)] = [0, ROUNDS / 2, ROUNDS - 1].map(|rank| rounds[rank]);
    println!("SSE: {ours:.2} s, {ratio:.2} of plain axum's time ({low:.2} to {high:.2})");

    let took = stop_under("tonic", async |address| {
        let clients = stream::repeat(address).take(GRPC_CONNECTIONS).then(GrpcClient::connect);
        let streams = clients.flat_map(|client| stream::repeat(client).take(STREAMS_EACH));
        streams.map(grpc_stream).buffer_unordered(64).collect().await
    });
    println!("gRPC: {:.2?}", took.await);
}
