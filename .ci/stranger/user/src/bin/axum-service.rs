//! SSE, a WebSocket and probes under a lifecycle, stopped by a real SIGTERM.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::process::{self, Command, ExitCode};
use std::time::Duration;

use axum::Router;
use axum::extract::{State, WebSocketUpgrade};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::{SinkExt, StreamExt, stream};
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::lifecycle::{Lifecycle, Phase};
use stream_shutdown::{BoxError, ShutdownManager, Stage};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::Message;

async fn events() -> impl IntoResponse {
    let hello = Ok::<_, Infallible>(Event::default().data("hello"));
    Sse::new(stream::iter([hello]).chain(stream::pending()))
}

async fn echo(State(streams): State<ShutdownManager>, upgrade: WebSocketUpgrade) -> Response {
    stream_shutdown::axum::websocket(&streams, upgrade, |mut socket| async move {
        while let Some(Ok(message)) = socket.recv().await {
            let _ = socket.send(message).await;
        }
    })
}

/// Asks as an `EventSource` does, and returns once the response has begun.
async fn request(address: SocketAddr, path: &str) -> Result<TcpStream, BoxError> {
    let mut socket = TcpStream::connect(address).await?;
    let events = "Accept: text/event-stream\r\nCache-Control: no-cache\r\nUser-Agent: Mozilla/5.0";
    let head =
        format!("GET {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{events}\r\n\r\n");
    socket.write_all(head.as_bytes()).await?;
    socket.peek(&mut [0]).await?;
    Ok(socket)
}

async fn read(mut socket: TcpStream) -> Result<String, BoxError> {
    let mut text = String::new();
    socket.read_to_string(&mut text).await?;
    Ok(text)
}

fn assert_closed_by(scope: &str, response: &str) {
    let (before, ending) = response.split_once("event: shutdown\n").expect(response);
    assert!(before.contains("data: hello\n\n"), "{response}");
    assert!(ending.contains(&format!(r#""scope":"{scope}""#)), "{response}");
    assert!(ending.ends_with("\r\n0\r\n\r\n"), "{response}");
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // The grace period has no end, so no check below races it.
    let streams = ShutdownManager::with_grace_period(Duration::MAX);
    let feeds = streams.scope("feeds").grace_period(Duration::ZERO).build();
    let app = Router::new()
        .route("/events", get(events))
        .route("/feed", get(events).layer(ShutdownLayer::new(&feeds)))
        .route("/ws", get(echo))
        .merge(stream_shutdown::axum::probes(&streams))
        .with_state(streams.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;

    let lifecycle = Lifecycle::new();
    let (pool, active_at_stop) = futures::channel::oneshot::channel();
    let watched = streams.clone();
    lifecycle.on_stop(Phase::RESOURCES, "pool", async move {
        pool.send(watched.active()).map_err(|_| "nobody is listening".into())
    });
    stream_shutdown::axum::serve(listener, app, &streams).register_shutdown(&lifecycle);
    let running = tokio::spawn(lifecycle.run());
    assert!(streams.stages().any(|now| async move { now.stage() == Stage::Running }).await);

    assert!(read(request(address, "/readyz").await?).await?.starts_with("HTTP/1.1 200"));
    let events = request(address, "/events").await?;
    let feed = request(address, "/feed").await?;
    let (mut socket, _) = tokio_tungstenite::connect_async(format!("ws://{address}/ws")).await?;
    socket.send(Message::text("marco")).await?;
    assert_eq!(socket.next().await.ok_or("no echo")??, Message::text("marco"));

    Command::new("sh").arg("-c").arg(format!("kill -TERM {}", process::id())).status()?;
    assert_closed_by("feeds", &read(feed).await?);
    assert!(read(request(address, "/readyz").await?).await?.starts_with("HTTP/1.1 503"));
    assert!(read(request(address, "/healthz").await?).await?.starts_with("HTTP/1.1 200"));

    streams.drain_within(Duration::ZERO);
    assert_closed_by("root", &read(events).await?);
    match socket.next().await.ok_or("no Close frame")?? {
        Message::Close(Some(frame)) => assert_eq!(u16::from(frame.code), 1012),
        other => panic!("not a Close frame: {other:?}"),
    }
    drop(socket);

    let report = running.await?;
    println!("{report}");
    assert_eq!(report.exit_code(), ExitCode::SUCCESS);
    assert_eq!(report.streams()[0].counts().closed(), 3);
    assert_eq!(report.streams()[0].connections_cut(), 0);
    assert_eq!(active_at_stop.await?, 0);
    Ok(())
}
