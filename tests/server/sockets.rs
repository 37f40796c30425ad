//! What depends on the system's sockets: the backlog, resets, and a socket that is shared.

use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::response::Sse;
use axum::routing::{any, get};
use futures::{StreamExt, stream};
use http::Version;
use stream_shutdown::ShutdownManager;
use stream_shutdown::http::{ShutdownLayer, Verdict};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::client::{self, LONG, soon};
use crate::loopback::*;
use crate::memory::*;
use crate::stubborn;

fn app() -> Router {
    Router::new().route("/", any("page")).route("/events", any(async || Sse::new(three_events())))
}

async fn says(address: SocketAddr, request: &str) -> TcpStream {
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(request.as_bytes()).await.unwrap();
    client
}

#[tokio::test]
async fn every_request_in_the_backlog_is_answered() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (address, listener) = (socket.local_addr().unwrap(), socket.listen(1024).unwrap());
    // Each takes two descriptors, and a process may have only 1,024.
    let clients = Vec::from_iter((0..400).map(|_| {
        let mut client = std::net::TcpStream::connect(address).unwrap();
        client.write_all(&head("GET /")).unwrap();
        client
    }));
    let streams = manager(Duration::ZERO);
    streams.shutdown();
    let readers = tokio::task::spawn_blocking(|| {
        let replies = clients.into_iter().map_while(|client| std::io::read_to_string(client).ok());
        replies.filter(|reply| reply.ends_with("page")).count()
    });
    soon(stream_shutdown::axum::serve(listener, app(), &streams)).await.unwrap();
    assert_eq!(readers.await.unwrap(), 400);
}

#[tokio::test]
async fn a_refused_upload_gets_its_503() {
    let streams = manager(LONG);
    let server =
        Server::axum(app(), ShutdownLayer::new(&streams).while_draining(|_| Verdict::Refuse)).await;
    streams.drain();
    let mut client =
        says(server.address, "POST / HTTP/1.1\r\ncontent-length: 8000000\r\n\r\n").await;
    soon(client.write_all(&vec![0; 8_000_000])).await.unwrap();
    assert!(read_rest(client).await.starts_with("HTTP/1.1 503"));
}

#[tokio::test]
async fn a_client_that_is_still_sending_gets_its_ending() {
    let streams = manager(Duration::ZERO);
    let server = Server::axum(app(), &streams).await;
    let mut client = says(
        server.address,
        &format!("GET /events HTTP/1.1\r\n{AS_EVENT_SOURCE}content-length: 9999999\r\n\r\n"),
    )
    .await;
    read_until(&mut client, "id: 1").await;
    streams.shutdown();
    for _ in 0..50 {
        client.write_all(&[0; 1000]).await.unwrap();
        tokio::time::sleep(ms(10)).await;
    }
    let rest = read_rest(client).await;
    assert!(rest.contains("event: shutdown") && rest.ends_with("0\r\n\r\n"));
    assert_eq!(server.report().await.connections_cut(), 0);
}

#[tokio::test]
async fn on_http_1_0_what_is_not_whole_ends_in_a_reset() {
    let never_ends =
        async || axum::body::Body::from_stream(stream::pending::<Result<String, axum::Error>>());
    let streams = ShutdownManager::builder().flush_timeout(ms(500)).build();
    let with_length = async move || ([("content-length", "1")], never_ends().await);
    let app = app().route("/download", get(never_ends)).route("/sized", get(with_length));
    let server = Server::axum(app, &streams).await;
    let mut clients = Vec::new();
    for (request, first, last, is_reset) in [
        ("POST /events", "id: 3", "\nretry: ", true),
        ("GET /download", "200 OK", "", true),
        // Its length shows that it is not whole.
        ("GET /sized", "200 OK", "", false),
        ("GET /events", "id: 3", "event: shutdown", false),
        ("GET /", "200 OK", "page", false),
    ] {
        let mut client =
            says(server.address, &format!("{request} HTTP/1.0\r\n{AS_EVENT_SOURCE}\r\n")).await;
        read_until(&mut client, first).await;
        clients.push((client, last, is_reset));
    }
    streams.shutdown();
    for (mut client, last, is_reset) in clients {
        let mut rest = Vec::new();
        let error = soon(client.read_to_end(&mut rest)).await.err().map(|error| error.kind());
        assert_eq!(error, is_reset.then_some(ErrorKind::ConnectionReset), "{last}");
        assert!(String::from_utf8(rest).unwrap().contains(last));
    }
}

#[tokio::test]
async fn no_new_client_reaches_a_draining_process_that_has_a_successor() {
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    let address = socket.local_addr().unwrap();
    let start = |name: &'static str, streams: &ShutdownManager| {
        let listener = TcpListener::from_std(socket.try_clone().unwrap()).unwrap();
        let app = Router::new().route("/", get(name));
        tokio::spawn(
            stream_shutdown::axum::serve(listener, app, streams).accept_only_while_running(),
        )
    };
    let old = manager(LONG);
    let (_open, _) = (old.admit().unwrap(), start("old", &old));
    assert_eq!(client::get(address, "/").await.text().await.1, "old");
    start("new", &manager(LONG));
    old.shutdown();
    tokio::time::sleep(ms(50)).await;
    for _ in 0..50 {
        assert_eq!(client::get(address, "/").await.text().await.1, "new");
    }
}

fn fails_after_a_chunk() -> Router {
    let chunks = || stream::iter([Ok("first"), Err(std::io::Error::other("lost"))]);
    Router::new().fallback(async move || axum::body::Body::from_stream(chunks()))
}

#[tokio::test]
async fn on_http_1_0_a_reset_waits_so_that_it_does_not_discard_the_last_chunk() {
    let server = Server::axum(fails_after_a_chunk(), &ShutdownManager::close_immediately()).await;
    let began = std::time::Instant::now();
    let (mut client, mut read) = (says(server.address, "GET / HTTP/1.0\r\n\r\n").await, Vec::new());
    let error = soon(client.read_to_end(&mut read)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    assert!(read.ends_with(b"first") && began.elapsed() >= ms(250));
}

#[tokio::test(start_paused = true)]
async fn a_failed_body_does_not_wait_where_there_will_be_no_reset() {
    let server = Memory::http(fails_after_a_chunk(), &ShutdownManager::close_immediately());
    let mut client = server.connect(1024);
    client.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
    assert_about(time(read_rest(client)).await, 0);
}

#[tokio::test]
async fn dropping_the_server_releases_the_stream_of_a_stalled_reader() {
    let flood = async || Sse::new(stream::iter(1..).map(event).map(Ok::<_, axum::Error>));
    let app = Router::new().route("/flood", get(flood));
    let streams = manager(LONG);
    let server = Server::axum(app, &streams).await;
    let (_client, mut reply) = stubborn::stalled(server.address, Version::HTTP_11, "/flood").await;
    server.task.abort();
    soon(streams.released()).await;
    assert!(reply.read_to_end().await.is_err());
    assert!(streams.admit().is_ok());
}
