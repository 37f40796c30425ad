//! The WebSocket wrapper.

use std::time::Duration;

use axum::Router;
use axum::extract::WebSocketUpgrade;
use axum::routing::get;
use futures::{SinkExt, StreamExt};
use stream_shutdown::ShutdownManager;
use stream_shutdown::axum::{WebSocket, sse, websocket};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};
use tokio_util::sync::CancellationToken;

use crate::client::{self, LONG, soon};
use crate::hostages;
use crate::server::*;

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

async fn serve<F: Future<Output = ()> + Send + 'static>(
    streams: &ShutdownManager,
    handler: impl FnOnce(WebSocket) -> F + Clone + Send + Sync + 'static,
) -> Server {
    let scope = streams.clone();
    let upgrade = async move |upgrade: WebSocketUpgrade| websocket(&scope, upgrade, handler);
    Server::axum(Router::new().route("/", get(upgrade)), streams).await
}

async fn connect(server: &Server) -> Socket {
    connect_async(format!("ws://{}/", server.address)).await.unwrap().0
}

/// The texts, and the Close frame's code and reason.
async fn read_to_end(socket: Socket) -> (Vec<String>, Option<(u16, String)>) {
    let mut messages: Vec<_> = soon(socket.map(Result::unwrap).collect()).await;
    let Some(Message::Close(frame)) = messages.pop() else { panic!("no Close frame") };
    let texts = messages.iter().map(|message| message.to_text().unwrap().to_owned());
    (texts.collect(), frame.map(|frame| (frame.code.into(), frame.reason.to_string())))
}

fn restart(reason: &str) -> Option<(u16, String)> {
    Some((1012, reason.to_owned()))
}

#[tokio::test]
async fn every_accepted_message_arrives_before_close_1012_and_the_handler_cleans_up() {
    let (streams, (tell, mut told)) = (manager(Duration::ZERO), mpsc::unbounded_channel());
    let server = serve(&streams, async move |mut socket| {
        let mut sent = 0;
        while socket.send(format!("{sent:01000}").into()).await.is_ok() {
            sent += 1;
        }
        tokio::time::sleep(Duration::from_millis(400)).await;
        tell.send(sent).unwrap();
    })
    .await;
    let mut socket = connect(&server).await;
    socket.next().await.unwrap().unwrap();

    streams.shutdown();
    let (texts, close) = read_to_end(socket).await;
    assert_eq!(close, restart("closed"));
    assert_eq!(server.report().await.counts().held(), 0);
    let numbers = texts.iter().map(|text| text.parse::<u64>().unwrap());
    assert!(numbers.eq(1..told.try_recv().unwrap()));
}

#[tokio::test]
async fn a_receiving_handler_sees_the_end_and_cleans_up() {
    let (streams, (tell, mut told)) = (manager(Duration::ZERO), mpsc::unbounded_channel());
    let server = serve(&streams, async move |mut socket| {
        while let Some(Ok(message)) = socket.recv().await {
            let _ = socket.send(message).await;
        }
        tokio::time::sleep(Duration::from_millis(400)).await;
        tell.send(()).unwrap();
    })
    .await;
    let mut socket = connect(&server).await;
    socket.send("hello".into()).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), "hello".into());

    streams.shutdown();
    assert_eq!(read_to_end(socket).await, (vec![], restart("closed")));
    server.report().await;
    told.try_recv().unwrap();
}

#[tokio::test]
async fn a_busy_handler_does_not_delay_the_close_frame_and_is_held_until_it_returns() {
    let (streams, work) = (manager(Duration::ZERO), CancellationToken::new());
    let done = work.clone();
    let server = serve(&streams, async move |_socket| done.cancelled().await).await;
    let mut socket = connect(&server).await;
    for _ in 0..100 {
        socket.send("unread".into()).await.unwrap();
    }
    streams.shutdown();
    assert_eq!(read_to_end(socket).await.1, restart("closed"));
    assert_eq!(streams.active(), 1);
    work.cancel();
    assert_eq!(server.report().await.counts().held(), 0);
}

#[tokio::test]
async fn a_permit_admits_a_socket_and_an_event_stream_while_draining() {
    let streams = manager(LONG);
    let (for_socket, for_events) = (streams.admit().unwrap(), streams.admit().unwrap());
    let greet = async |mut socket: WebSocket| socket.send("welcome".into()).await.unwrap();
    let app = Router::new()
        .route(
            "/",
            get(async move |upgrade: WebSocketUpgrade| websocket(&for_socket, upgrade, greet)),
        )
        .route("/events", get(async move || sse(&for_events, three_events().take(3))));
    let server = Server::axum(app, &streams).await;
    streams.drain();
    assert_eq!(read_to_end(connect(&server).await).await.0, ["welcome"]);
    assert_eq!(client::get(server.address, "/events").await.events().await.len(), 3);
}

#[tokio::test]
async fn a_handler_that_returns_during_the_drain_finishes_with_1012_and_newcomers_are_served() {
    let streams = manager(LONG);
    let (notice, keeps_it_draining) = (streams.clone(), streams.admit().unwrap());
    let server = serve(&streams, async move |mut socket| {
        notice.draining().await;
        socket.send("goodbye".into()).await.unwrap();
    })
    .await;
    let socket = connect(&server).await;
    streams.shutdown();
    assert_eq!(read_to_end(socket).await, (vec!["goodbye".into()], restart("closed")));
    assert_eq!(read_to_end(connect(&server).await).await.0, ["goodbye"]);

    drop(keeps_it_draining);
    let counts = server.report().await.counts();
    assert_eq!((counts.closed(), counts.dropped(), counts.refused()), (0, 0, 0));
}

#[tokio::test]
async fn a_handlers_own_ending_is_left_alone() {
    let streams = manager(LONG);
    let closes = serve(&streams, async |mut socket| {
        socket.send("last".into()).await.unwrap();
        socket.close().await.unwrap();
        while socket.recv().await.is_some() {}
    });
    assert_eq!(read_to_end(connect(&closes.await).await).await, (vec!["last".into()], None));

    let mut dropped = connect(&serve(&streams, async |_| {}).await).await;
    assert!(soon(dropped.next()).await.unwrap().is_err());
    soon(streams.released()).await;
}

#[tokio::test]
async fn a_client_that_never_answers_is_given_up_on_even_in_a_drain() {
    let streams = ShutdownManager::builder().flush_timeout(Duration::from_millis(300)).build();
    let server = serve(&streams, async |mut socket| while socket.recv().await.is_some() {}).await;
    let _deaf = hostages::deaf_websocket(server.address, "/").await;
    let began = std::time::Instant::now();
    streams.drain();
    soon(streams.released()).await;
    assert!(began.elapsed() >= Duration::from_millis(300));
}
