//! WebSockets whose handlers know nothing of shutdown.

use std::time::Duration;

use axum::Router;
use axum::extract::WebSocketUpgrade;
use axum::extract::ws::WebSocket;
use axum::routing::get;
use fastrand::Rng;
use futures::{SinkExt, StreamExt};
use http::StatusCode;
use hyper_util::rt::TokioIo;
use stream_shutdown::ShutdownManager;
use stream_shutdown::http::ShutdownLayer;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::client::soon;
use crate::memory::*;

pub type Socket = WebSocketStream<DuplexStream>;

const OUR_CLOSE: &[u8] = b"\x88\x08\x03\xf4closed";

fn route<F: Future<Output = ()> + Send + 'static>(
    handler: impl FnOnce(WebSocket) -> F + Clone + Send + Sync + 'static,
) -> Router {
    Router::new().route("/", get(async |upgrade: WebSocketUpgrade| upgrade.on_upgrade(handler)))
}

async fn echo(mut socket: WebSocket) {
    while let Some(Ok(message)) = socket.recv().await {
        let _ = socket.send(message).await;
    }
}

pub async fn connect(server: &Memory) -> Socket {
    soon(client_async("ws://localhost/", server.connect(1024))).await.unwrap().0
}

/// How many messages came, and the code of the one Close frame after them.
pub async fn read_to_close(socket: Socket) -> (usize, Option<u16>) {
    let mut messages: Vec<_> = soon(socket.map(Result::unwrap).collect()).await;
    let Some(Message::Close(frame)) = messages.pop() else { panic!("no Close frame") };
    (messages.len(), frame.map(|frame| frame.code.into()))
}

#[tokio::test(start_paused = true)]
async fn it_counts_gets_1012_and_its_handler_hears_the_reply() {
    let (streams, (tell, mut told)) = (policy(1000, 5000), mpsc::unbounded_channel());
    let app = route(async move |socket| tell.send(socket.collect::<Vec<_>>().await).unwrap());
    let server = Memory::http(app, &streams);
    let mut socket = connect(&server).await;
    assert_eq!(streams.active(), 1);
    streams.shutdown();
    socket.send("while draining".into()).await.unwrap();
    assert_eq!(read_to_close(socket).await, (0, Some(1012)));
    let heard = told.recv().await.unwrap();
    assert!(
        matches!(&heard[..], [Ok(_), Ok(axum::extract::ws::Message::Close(Some(frame)))] if frame.code == 1012)
    );
    let report = server.report().await;
    assert_eq!(
        (report.counts().closed(), report.counts().held(), report.connections_cut()),
        (1, 0, 0)
    );
    assert!(report.elapsed() < ms(1300));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_never_reads_does_not_delay_the_close_and_is_held_until_the_flush_timeout() {
    let streams = policy(0, 5000);
    let idle = route(async |socket| (std::future::pending::<()>().await, drop(socket)).1);
    let server = Memory::http(idle, &streams);
    let socket = connect(&server).await;
    streams.shutdown();
    assert_about(time(async { assert_eq!(read_to_close(socket).await.1, Some(1012)) }).await, 0);
    assert_eq!(streams.active(), 1);
    assert!((ms(5000)..ms(5100)).contains(&server.report().await.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_send_either_arrives_before_the_close_or_fails() {
    let (streams, (tell, mut told)) = (policy(0, 5000), mpsc::unbounded_channel());
    let flood = route(async move |mut socket| {
        while socket.send("x".repeat(3000).into()).await.is_ok() {
            tell.send(()).unwrap();
            sleep(ms(1)).await;
        }
    });
    let server = Memory::http(flood, &streams);
    let socket = connect(&server).await;
    let stop = async { (sleep(ms(10)).await, streams.shutdown()) };
    let (read, _) = tokio::join!(read_to_close(socket), stop);
    assert!(server.report().await.elapsed() < ms(300));
    assert_eq!(read, (told.recv_many(&mut Vec::new(), 99).await, Some(1012)));
}

/// Sends them half a second before the close, and waits for the server to stop.
pub async fn send_twenty_and_stop(server: Memory, streams: &ShutdownManager) {
    let mut socket = connect(&server).await;
    for _ in 0..20 {
        socket.send("work".into()).await.unwrap();
    }
    sleep(ms(500)).await;
    streams.shutdown();
    assert_eq!(read_to_close(socket).await, (0, Some(1012)));
    assert_eq!(streams.report().counts().held(), 1);
    let report = server.report().await;
    assert_eq!((report.counts().held(), report.connections_cut()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_handler_gets_every_message_that_came_before_the_close_and_time_to_clean_up() {
    let (streams, (tell, mut told)) = (policy(0, 5000), mpsc::unbounded_channel());
    let app = route(async move |mut socket| {
        let mut handled = 0;
        while let Some(Ok(axum::extract::ws::Message::Text(_))) = socket.recv().await {
            sleep(ms(100)).await;
            handled += 1;
        }
        drop(socket);
        sleep(ms(50)).await;
        tell.send(handled).unwrap();
    });
    send_twenty_and_stop(Memory::http(app, &streams), &streams).await;
    assert_eq!(told.try_recv(), Ok(20));
}

#[tokio::test(start_paused = true)]
async fn part_of_a_frame_that_comes_with_the_handshake_does_not_spoil_the_close() {
    // This is a text frame, with a mask of zeros.
    let hello = b"\x81\x85\0\0\0\0hello";
    for early in 1..=hello.len() {
        let streams = policy(0, 5000);
        let server = Memory::http(route(echo), &streams);
        let mut client = server.connect(1024);
        let request = "GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
            sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
        client.write_all(&[request.as_bytes(), &hello[..early]].concat()).await.unwrap();
        read_until(&mut client, "\r\n\r\n").await;
        client.write_all(&hello[early..]).await.unwrap();
        sleep(ms(10)).await;
        streams.drain();
        let socket = WebSocketStream::from_raw_socket(client, Role::Client, None).await;
        assert_eq!(read_to_close(socket).await, (1, Some(1012)));
        assert!(time(streams.released()).await < ms(300));
    }
}

#[tokio::test(start_paused = true)]
async fn its_close_says_when_the_server_stays() {
    let streams = policy(0, 5000);
    let scope = streams.scope("chat").build();
    let server = Memory::http(route(echo).layer(ShutdownLayer::new(&scope)), &streams);
    let mut socket = connect(&server).await;
    scope.shutdown();
    let Some(Ok(Message::Close(Some(frame)))) = soon(socket.next()).await else { panic!() };
    assert_eq!((frame.code.into(), &*frame.reason), (1012_u16, "closed; the server stays"));
}

#[tokio::test(start_paused = true)]
async fn it_follows_its_routes_scope_and_is_paced() {
    let streams = policy(0, 5000);
    let scope = streams.scope("chat").spread(ms(1000)).build();
    let server = Memory::http(route(echo).layer(ShutdownLayer::new(&scope)), &streams);
    let sockets: Vec<_> = futures::stream::iter(0..21).then(|_| connect(&server)).collect().await;
    assert_eq!((scope.active(), streams.active()), (21, 21));
    scope.shutdown();
    assert_about(
        time(futures::future::join_all(sockets.into_iter().map(read_to_close))).await,
        100,
    );
}

#[tokio::test(start_paused = true)]
async fn a_new_one_is_served_while_draining_and_gets_503_after() {
    let streams = policy(1000, 5000);
    let (server, _open) = (Memory::http(route(echo), &streams), streams.admit().unwrap());
    streams.drain();
    let mut socket = connect(&server).await;
    socket.send("hello".into()).await.unwrap();
    assert_eq!(read_to_close(socket).await, (1, Some(1012)));
    let refused = client_async("ws://localhost/", server.connect(1024)).await;
    assert!(matches!(refused, Err(Error::Http(response)) if response.status() == 503));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_returns_is_followed_by_1012_only_during_a_drain() {
    let streams = policy(10_000, 5000);
    let server = Memory::http(route(async |mut socket| drop(socket.recv().await)), &streams);
    let (mut running, mut draining) = (connect(&server).await, connect(&server).await);
    running.send("bye".into()).await.unwrap();
    assert!(soon(running.next()).await.unwrap().is_err());
    streams.shutdown();
    draining.send("bye".into()).await.unwrap();
    assert_eq!(read_to_close(draining).await, (0, Some(1012)));
    assert_eq!(server.report().await.counts().finished(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_replies_is_given_up_on() {
    let streams = policy(0, 5000);
    let echoes = Memory::http(route(echo), &streams);
    let _deaf = connect(&echoes).await;
    streams.drain();
    assert_about(time(streams.released()).await, 5000);
}

/// Upgrades, and writes what it is given as it is, in the way of a library with extensions.
fn raw(chunks: Vec<Vec<u8>>, written: mpsc::UnboundedSender<usize>) -> Router {
    let upgrade = async |request: axum::extract::Request| {
        tokio::spawn(async move {
            let mut io = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            for chunk in chunks {
                io.write_all(&chunk).await?;
                io.flush().await?;
                let _ = written.send(chunk.len());
                sleep(ms(1)).await;
            }
            tokio::io::copy(&mut io, &mut tokio::io::sink()).await?;
            io.shutdown().await
        });
        (StatusCode::SWITCHING_PROTOCOLS, [("upgrade", "WebSocket"), ("connection", "upgrade")])
    };
    Router::new().route("/", get(upgrade))
}

fn frame(first_byte: u8, length: usize) -> Vec<u8> {
    let length_bytes = match length {
        0..126 => vec![length as u8],
        126..65_536 => [&[126][..], &(length as u16).to_be_bytes()].concat(),
        _ => [&[127][..], &(length as u64).to_be_bytes()].concat(),
    };
    // The payload looks like Close frames, in case it is taken for headers.
    [vec![first_byte], length_bytes, vec![0x88; length]].concat()
}

fn random_message(rng: &mut Rng) -> Vec<u8> {
    let (fragments, compressed) = (rng.usize(1..4), if rng.bool() { 0x40 } else { 0 });
    let fragment = |number| {
        let opcode = if number == 1 { compressed | rng.u8(1..=2) } else { 0 };
        let last = if number == fragments { 0x80 } else { 0 };
        let ping = if number > 1 && rng.bool() { frame(0x89, rng.usize(..3)) } else { Vec::new() };
        [ping, frame(last | opcode, rng.choice([0, 1, 125, 126, 300, 65_535, 65_536]).unwrap())]
            .concat()
    };
    (1..=fragments).flat_map(fragment).collect()
}

#[tokio::test(start_paused = true)]
async fn frames_cut_at_random_arrive_as_whole_messages_before_one_close() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut messages = Vec::from_iter((0..rng.usize(..4)).map(|_| random_message(&mut rng)));
        let own_close = rng.bool().then(|| frame(0x88, 2));
        messages.extend(own_close.clone());
        let (mut chunks, mut unsent) = (Vec::new(), messages.concat());
        while !unsent.is_empty() {
            let longest = rng.choice([3, 200, 100_000]).unwrap();
            chunks.push(unsent.drain(..rng.usize(1..=longest).min(unsent.len())).collect());
        }
        let (streams, (written, mut lengths)) =
            (ShutdownManager::close_immediately(), mpsc::unbounded_channel());
        let close_after = Duration::from_millis(rng.u64(..=chunks.len() as u64 + 1));
        let server = Memory::http(raw(chunks, written), &streams);
        let mut client = server.connect(rng.choice([1000, 1 << 20]).unwrap());
        client
            .write_all(b"GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
            .await
            .unwrap();
        read_until(&mut client, "\r\n\r\n").await;

        let close = async {
            sleep(close_after).await;
            streams.shutdown();
            std::iter::from_fn(|| lengths.try_recv().ok()).sum::<usize>()
        };
        let (mut read, (mut from_server, mut to_server)) = (Vec::new(), tokio::io::split(client));
        let reply = async {
            sleep(close_after + ms(1000)).await;
            // A masked message with a long length, and then a masked Close.
            let text = [&[0x81, 0xfe, 0, 200, 1, 2, 3, 4][..], &[0x88; 200]].concat();
            to_server.write_all(&[&text[..], &[0x88, 0x80, 1, 2, 3, 4]].concat()).await.unwrap();
            to_server.shutdown().await.unwrap();
        };
        let (sent_at_close, (), _) =
            tokio::join!(close, reply, soon(from_server.read_to_end(&mut read)));

        let mut rest = &read[..];
        for message in &messages {
            let Some(after) = rest.strip_prefix(&message[..]) else { break };
            rest = after;
        }
        let has_own_close =
            own_close.is_some() && read.len() - rest.len() == messages.concat().len();
        assert_eq!(rest, if has_own_close { b"" } else { OUR_CLOSE }, "seed {seed}");
        assert!(read.len() - rest.len() >= sent_at_close, "seed {seed}");
        assert!(server.report().await.elapsed() < ms(1300), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flush_and_a_shutdown_reach_a_connection_that_buffers_as_tls_does() {
    for protocol in ["websocket", "other"] {
        let upgrade = async move |request: axum::extract::Request| {
            tokio::spawn(async move {
                let mut io = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
                io.write_all(b"\x81\x01x").await?;
                io.flush().await?;
                sleep(ms(1000)).await;
                io.shutdown().await?;
                io.read_u8().await
            });
            (StatusCode::SWITCHING_PROTOCOLS, [("upgrade", protocol), ("connection", "upgrade")])
        };
        let (app, streams) = (Router::new().route("/", get(upgrade)), policy(0, 5000));
        let buffered = |pipes: Pipes| pipes.map(|pipe| pipe.map(tokio::io::BufWriter::new));
        let server = Memory::start(|it| stream_shutdown::hyper::serve(buffered(it), app, &streams));
        let mut client = server.connect(1024);
        let request =
            format!("GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: {protocol}\r\n\r\n");
        client.write_all(request.as_bytes()).await.unwrap();
        read_until(&mut client, "\r\n\r\n").await;
        assert_about(time(client.read_exact(&mut [0; 3])).await, 0);
        assert_about(time(read_rest(&mut client)).await, 1000);
    }
}
