//! A server for the tests of kept connections, with the crate or without it. Its events name
//! its process, so that a client can tell which server it is on.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::extract::{Query, WebSocketUpgrade};
use axum::response::sse::Event;
use axum::response::{Response, Sse};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use clap::Parser;
use futures::{Stream, StreamExt, stream};
use listenfd::ListenFd;
use serde::Deserialize;
use stream_shutdown::{BoxError, ShutdownManager};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{interval, sleep};

#[derive(Parser)]
struct Flags {
    /// The address to bind, if no socket is inherited
    #[arg(long)]
    listen: Option<String>,
    /// Uses axum's own graceful shutdown, and not the crate
    #[arg(long)]
    plain: bool,
    #[arg(long, default_value = "3000")]
    grace_ms: u64,
    #[arg(long)]
    max_lifetime_ms: Option<u64>,
}

#[derive(Deserialize)]
struct Pace {
    /// With no count, the events never end.
    count: Option<usize>,
    every_ms: u64,
    /// How long the handler takes before the head of its response.
    #[serde(default)]
    think_ms: u64,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let flags = Flags::parse();
    let app = Router::new()
        .route("/slow", get(async || sleep(Duration::from_millis(300)).await))
        .route("/events", get(events))
        // A request's body is read, because hyper may close a connection whose body was not.
        .route("/answer", post(async |pace, _: String| events(pace).await))
        .route("/ws", get(socket));
    let listener = listen(flags.listen).await?;
    let announcement = format!("listening on http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|tcp| _ = tcp.set_nodelay(true));

    if flags.plain {
        let mut terminate = signal(SignalKind::terminate())?;
        println!("{announcement}");
        let stop = async move { _ = terminate.recv().await };
        return Ok(axum::serve(listener, app).with_graceful_shutdown(stop).await?);
    }
    let streams = ShutdownManager::builder()
        .grace_period(Duration::from_millis(flags.grace_ms))
        .max_lifetime(flags.max_lifetime_ms.map_or(Duration::MAX, Duration::from_millis))
        .build();
    streams.shutdown_on_signal()?;
    println!("{announcement}");
    println!("{}", stream_shutdown::axum::serve(listener, app, &streams).await?);
    Ok(())
}

async fn listen(address: Option<String>) -> Result<TcpListener, BoxError> {
    if let Some(address) = address {
        return Ok(TcpListener::bind(address).await?);
    }
    let listener = ListenFd::from_env().take_tcp_listener(0)?.ok_or("no socket was inherited")?;
    listener.set_nonblocking(true)?;
    Ok(TcpListener::from_std(listener)?)
}

/// The first event is ready at once, and with a pace of zero so are the rest.
async fn events(Query(pace): Query<Pace>) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    if pace.think_ms > 0 {
        sleep(Duration::from_millis(pace.think_ms)).await;
    }
    Sse::new(stream::iter(0..pace.count.unwrap_or(usize::MAX)).then(move |number| async move {
        if number > 0 && pace.every_ms > 0 {
            sleep(Duration::from_millis(pace.every_ms)).await;
        }
        Ok(Event::default().data(std::process::id().to_string()))
    }))
}

/// Sends numbered messages of 1 KiB, and prints how many went out.
async fn socket(Query(pace): Query<Pace>, upgrade: WebSocketUpgrade) -> Response {
    upgrade.on_upgrade(async move |mut socket| {
        let mut ticks = interval(Duration::from_millis(pace.every_ms));
        let (mut sent, mut is_open) = (0, true);
        while is_open {
            tokio::select! {
                heard = socket.recv() => is_open = matches!(heard, Some(Ok(_))),
                _ = ticks.tick() => {
                    is_open = socket.send(format!("{sent:<1024}").into()).await.is_ok();
                    sent += usize::from(is_open);
                }
            }
        }
        println!("sent {sent} messages");
    })
}
