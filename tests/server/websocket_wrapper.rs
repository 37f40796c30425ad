//! What the `websocket` helper adds to a plain upgrade, and what it must not.

use std::time::Duration;

use axum::Router;
use axum::extract::WebSocketUpgrade;
use axum::extract::ws::Message as Incoming;
use axum::routing::{any, get};
use futures::{SinkExt, StreamExt};
use hyper_util::rt::{TokioExecutor, TokioIo};
use stream_shutdown::ShutdownManager;
use stream_shutdown::axum::{WebSocket, sse, websocket};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};
use tokio_util::sync::CancellationToken;

use crate::client::{self, LONG, soon};
use crate::loopback::{Server, manager, three_events};
use crate::memory::*;
use crate::stubborn;
use crate::websocket::connect;

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

fn wrapped<F: Future<Output = ()> + Send + 'static>(
    streams: &ShutdownManager,
    handler: impl FnOnce(WebSocket) -> F + Clone + Send + Sync + 'static,
) -> Router {
    let streams = streams.clone();
    Router::new().route(
        "/",
        any(async move |upgrade: WebSocketUpgrade| websocket(&streams, upgrade, handler)),
    )
}

async fn serve<F: Future<Output = ()> + Send + 'static>(
    streams: &ShutdownManager,
    handler: impl FnOnce(WebSocket) -> F + Clone + Send + Sync + 'static,
) -> Server {
    Server::axum(wrapped(streams, handler), streams).await
}

async fn connect_over_tcp(server: &Server) -> Socket {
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

async fn listen(mut socket: WebSocket) {
    while socket.recv().await.is_some() {}
}

#[tokio::test(start_paused = true)]
async fn it_doubles_neither_the_count_nor_the_close() {
    let streams = policy(0, 5000);
    let server = Memory::http(wrapped(&streams, listen), &streams);
    let mut socket = connect(&server).await;
    assert_eq!(streams.active(), 1);
    streams.shutdown();
    let mut bytes = Vec::new();
    tokio::io::AsyncReadExt::read_to_end(socket.get_mut(), &mut bytes).await.unwrap();
    assert_eq!(bytes, b"\x88\x08\x03\xf4closed");
    assert_eq!(server.report().await.counts().closed(), 1);
}

async fn over_http2(server: &Memory) -> WebSocketStream<TokioIo<hyper::upgrade::Upgraded>> {
    let handshake = hyper::client::conn::http2::handshake(
        TokioExecutor::new(),
        TokioIo::new(server.connect(1024)),
    );
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    sleep(ms(10)).await;
    let request = http::Request::connect("http://localhost/").header("sec-websocket-version", "13");
    let request = request.extension(hyper::ext::Protocol::from_static("websocket"));
    let response = sender.send_request(request.body(String::new()).unwrap()).await.unwrap();
    let upgraded = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await
}

#[tokio::test(start_paused = true)]
async fn over_http2_it_gets_1012() {
    let streams = policy(0, 5000);
    let server = Memory::http(wrapped(&streams, listen), &streams);
    let mut socket = over_http2(&server).await;
    streams.shutdown();
    assert!(
        matches!(soon(socket.next()).await, Some(Ok(Message::Close(Some(frame)))) if u16::from(frame.code) == 1012)
    );
}

#[tokio::test]
async fn a_slow_client_that_keeps_sending_gets_every_message_and_the_handlers_close() {
    for is_wrapped in [true, false] {
        let streams = manager(LONG);
        let (notice, last_words) = (streams.clone(), || {
            futures::stream::repeat_with(|| Ok("x".repeat(5000).into())).take(30)
        });
        let app = if is_wrapped {
            wrapped(&streams, async move |mut socket| {
                notice.draining().await;
                socket.send_all(&mut last_words()).await.unwrap();
                socket.close().await.unwrap();
            })
        } else {
            let handler = async move |mut socket: axum::extract::ws::WebSocket| {
                notice.draining().await;
                socket.send_all(&mut last_words()).await.unwrap();
                socket.close().await.unwrap();
            };
            Router::new()
                .route("/", any(async |upgrade: WebSocketUpgrade| upgrade.on_upgrade(handler)))
        };
        let server = Server::axum(app, &streams).await;
        let tcp = tokio::net::TcpSocket::new_v4().unwrap();
        tcp.set_recv_buffer_size(8192).unwrap();
        let tcp = tcp.connect(server.address).await.unwrap();
        let mut socket = tokio_tungstenite::client_async("ws://localhost/", tcp).await.unwrap().0;
        streams.shutdown();
        for _ in 0..30 {
            socket.send("still here".into()).await.unwrap();
            sleep(ms(10)).await;
            assert!(soon(socket.next()).await.unwrap().unwrap().is_text());
        }
        assert_eq!(soon(socket.next()).await.unwrap().unwrap(), Message::Close(None));
        assert!(soon(socket.next()).await.is_none());
        assert_eq!(server.report().await.counts().finished(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_send_returns_when_its_message_is_written() {
    let streams = policy(0, 5000);
    let app = wrapped(&streams, async |mut socket| {
        assert!(timeout(ms(100), socket.send("x".repeat(5000).into())).await.is_err());
        for _ in 0..2 {
            socket.send("short".into()).await.unwrap();
        }
        // Unlike a panic, this prints nothing.
        std::panic::resume_unwind(Box::new(()));
    });
    let socket = connect(&Memory::http(app, &streams)).await;
    sleep(ms(200)).await;
    assert_eq!(soon(socket.take_while(|it| std::future::ready(it.is_ok())).count()).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_refused_socket_gets_503_so_that_its_client_backs_off() {
    let streams = policy(0, 5000);
    let scope = streams.scope("chat").build();
    let server = Memory::http(wrapped(&scope, listen), &streams);
    scope.drain();
    let refused = tokio_tungstenite::client_async("ws://localhost/", server.connect(1024)).await;
    let Err(tungstenite::Error::Http(response)) = refused else { panic!("it was upgraded") };
    assert_eq!((response.status().as_u16(), streams.report().counts().refused()), (503, 0));
    assert_eq!(response.headers()["shutdown-server-stays"], "true");
}

#[tokio::test(start_paused = true)]
async fn its_handler_gets_every_message_that_came_before_the_close() {
    let (streams, (tell, mut told)) = (policy(0, 5000), mpsc::unbounded_channel());
    let app = wrapped(&streams, async move |mut socket| {
        while let Some(Ok(Incoming::Text(_))) = socket.recv().await {
            sleep(ms(100)).await;
            tell.send(()).unwrap();
        }
    });
    crate::websocket::send_twenty_and_stop(Memory::http(app, &streams), &streams).await;
    assert_eq!(told.recv_many(&mut Vec::new(), 99).await, 20);
}

#[tokio::test(start_paused = true)]
async fn over_http2_it_is_not_cut_before_the_grace_period_is_over() {
    let streams = policy(10_000, 5000);
    let app = wrapped(&streams, async |mut socket| {
        for _ in 0..8 {
            sleep(ms(1000)).await;
            socket.send("busy".into()).await.unwrap();
        }
    });
    let server = Memory::http(app, &streams);
    let socket = over_http2(&server).await;
    streams.shutdown();
    let texts = socket.take_while(|it| std::future::ready(it.as_ref().unwrap().is_text()));
    assert_eq!(soon(texts.count()).await, 8);
}

#[tokio::test]
async fn every_accepted_message_arrives_before_close_1012_and_the_handler_cleans_up() {
    let (streams, (tell, mut told)) = (manager(Duration::ZERO), mpsc::unbounded_channel());
    let server = serve(&streams, async move |mut socket| {
        let mut sent = 0;
        while socket.send(format!("{sent:01000}").into()).await.is_ok() {
            sent += 1;
        }
        sleep(ms(400)).await;
        tell.send(sent).unwrap();
    })
    .await;
    let mut socket = connect_over_tcp(&server).await;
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
        sleep(ms(400)).await;
        tell.send(()).unwrap();
    })
    .await;
    let mut socket = connect_over_tcp(&server).await;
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
    let mut socket = connect_over_tcp(&server).await;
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
    assert_eq!(read_to_end(connect_over_tcp(&server).await).await.0, ["welcome"]);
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
    let socket = connect_over_tcp(&server).await;
    streams.shutdown();
    assert_eq!(read_to_end(socket).await, (vec!["goodbye".into()], restart("closed")));
    assert_eq!(read_to_end(connect_over_tcp(&server).await).await.0, ["goodbye"]);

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
    assert_eq!(
        read_to_end(connect_over_tcp(&closes.await).await).await,
        (vec!["last".into()], None)
    );

    let mut dropped = connect_over_tcp(&serve(&streams, async |_| {}).await).await;
    assert!(soon(dropped.next()).await.unwrap().is_err());
    soon(streams.released()).await;
}

#[tokio::test]
async fn a_client_that_never_answers_is_given_up_on_even_in_a_drain() {
    let streams = ShutdownManager::builder().flush_timeout(ms(300)).build();
    let server = serve(&streams, async |mut socket| while socket.recv().await.is_some() {}).await;
    let _deaf = stubborn::deaf_websocket(server.address, "/").await;
    let began = std::time::Instant::now();
    streams.drain();
    soon(streams.released()).await;
    assert!(began.elapsed() >= ms(300));
}
