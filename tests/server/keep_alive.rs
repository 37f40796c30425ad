//! When an HTTP/1.1 connection is closed, and what a client that is using it gets.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::routing::{any, get};
use futures::stream;
use http::Version;
use stream_shutdown::ShutdownManager;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::client::{self, Client, LONG, NOISE};
use crate::loopback::{Server, manager};
use crate::memory::*;

fn app() -> Router {
    let chunked = async || Body::from_stream(stream::iter([Ok::<_, Infallible>("page")]));
    let slow = async || sleep(ms(60_000)).await;
    Router::new().route("/", any(())).route("/chunked", get(chunked)).route("/slow", get(slow))
}

async fn is_open(client: &mut DuplexStream) -> bool {
    timeout(ms(1), client.read_u8()).await.is_err()
}

/// Puts 5 ms between a client and the server, each way.
fn at_a_distance(server: DuplexStream) -> DuplexStream {
    let (client, near) = duplex(1024);
    let ((from_client, to_client), (from_server, to_server)) =
        (tokio::io::split(near), tokio::io::split(server));
    for (mut from, mut to) in [(from_client, to_server), (from_server, to_client)] {
        tokio::spawn(async move {
            let mut buffer = [0; 1024];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                sleep(ms(5)).await;
                let _ = to.write_all(&buffer[..length]).await;
            }
            sleep(ms(5)).await;
            to.shutdown().await
        });
    }
    client
}

#[tokio::test(start_paused = true)]
async fn no_client_that_looks_for_a_close_loses_a_request() {
    for delay in [0, 500] {
        let streams = ShutdownManager::builder().readiness_delay(ms(delay)).build();
        let server = Memory::http(app(), &streams);
        let clients = Vec::from_iter((0..32).map(|number| {
            let mut client = at_a_distance(server.connect(1024));
            tokio::spawn(async move {
                // `ask` panics if a request that was sent is not answered.
                while is_open(&mut client).await {
                    if ask(&mut client, "POST /").await.contains("connection: close") {
                        return true;
                    }
                    sleep(ms(number * 7)).await;
                }
                false
            })
        }));
        sleep(ms(1003)).await;
        streams.shutdown();
        for client in clients {
            assert!(client.await.unwrap(), "it was told to close");
        }
        assert_eq!(server.report().await.connections_cut(), 0);
    }
}

/// Whether a client that pauses after each answer loses a request to a stop that begins at `signal`.
async fn loses_a_request(answer_takes: u64, pause: u64, signal: u64) -> bool {
    let part =
        move || async move { Ok::<_, Infallible>((sleep(ms(answer_takes)).await, "part").1) };
    let app = Router::new().fallback(async move || Body::from_stream(stream::once(part())));
    let streams = policy(10_000, 5000);
    let server = Memory::http(app, &streams);
    let mut client = at_a_distance(server.connect(1024));
    let asking = async {
        while is_open(&mut client).await {
            client.write_all(&head("POST /")).await.unwrap();
            if client.read_u8().await.is_err() {
                return true;
            }
            read_until(&mut client, "0\r\n\r\n").await;
            sleep(ms(pause)).await;
        }
        false
    };
    tokio::join!(asking, async { (sleep(ms(signal)).await, streams.shutdown()) }).0
}

#[tokio::test(start_paused = true)]
async fn no_pause_between_requests_makes_a_client_meet_the_close_at_every_stop() {
    // In the first case the signal finds the connection idle, and in the second it finds it answering.
    for (answer_takes, pauses) in [(0, 220..520), (1000, 970..1270)] {
        for pause in pauses.step_by(7) {
            let mut lost = 0;
            for signal in (20..270).step_by(10) {
                lost += u32::from(loses_a_request(answer_takes, pause, signal).await);
            }
            // A request crosses a close for about 10 ms, which spans one or two of these signals. That
            // close may come with the port's, or at a later step.
            assert!(lost <= 4, "{lost} of 25 stops lost a request after a pause of {pause} ms");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn idle_and_silent_connections_are_served_until_the_port_closes() {
    let streams = policy(3000, 5000);
    let (server, _open) = (Memory::http(app(), &streams), streams.admit().unwrap());
    let (mut idle, mut silent, unused) =
        (server.ask("GET /").await, server.connect(1024), server.ask("GET /").await);
    sleep(ms(300)).await;
    streams.shutdown();
    sleep(ms(300)).await;
    for client in [&mut idle, &mut silent] {
        assert!(ask(client, "GET /").await.starts_with("HTTP/1.1 200"));
    }
    assert_about(time(read_rest(unused)).await - SWEEP, 1200);
}

#[tokio::test(start_paused = true)]
async fn at_the_end_a_connection_that_was_just_used_or_made_gets_a_quarter_of_a_second() {
    let streams = policy(0, 5000);
    let server = Memory::http(app(), &streams);
    let mut used = server.connect(1024);
    sleep(ms(1000)).await;
    ask(&mut used, "GET /").await;
    let made = server.connect(1024);
    sleep(ms(50)).await;
    streams.shutdown();
    let (used, made) = tokio::join!(time(read_rest(used)), time(read_rest(made)));
    assert_about(used, 250);
    assert_about(made, 250);
    assert_about(server.report().await.elapsed(), 250);
}

#[tokio::test(start_paused = true)]
async fn it_gets_less_when_there_is_less_time_to_flush_and_is_not_cut() {
    for (flush, is_forced, expected) in [(200, false, 100), (5000, true, 50)] {
        let streams = policy(0, flush);
        let server = Memory::http(app(), &streams);
        let client = server.ask("GET /").await;
        if is_forced {
            streams.force()
        } else {
            drop(streams.shutdown())
        }
        assert_about(time(read_rest(client)).await, expected);
        assert_eq!(server.report().await.connections_cut(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_has_time_for_one_more_request_and_not_two() {
    let streams = policy(0, 5000);
    let server = Memory::http(app(), &streams);
    let mut client = server.ask("GET /").await;
    streams.shutdown();
    sleep(ms(200)).await;
    assert!(ask(&mut client, "GET /chunked").await.contains("connection: close"));
    read_until(&mut client, "0\r\n\r\n").await;
    assert_about(time(read_rest(client)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_has_begun_is_waited_for() {
    let streams = policy(0, 5000);
    let server = Memory::http(app(), &streams);
    let (mut first, mut second) = (server.connect(1024), server.ask("GET /").await);
    let request = head("GET /");
    for client in [&mut first, &mut second] {
        client.write_all(&request[..10]).await.unwrap();
    }
    streams.shutdown();
    sleep(ms(4000)).await;
    for mut client in [first, second] {
        client.write_all(&request[10..]).await.unwrap();
        assert!(read_rest(client).await.starts_with("HTTP/1.1 200"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_request_that_never_comes_is_given_thirty_seconds() {
    let server = Memory::http(app(), &policy(0, 5000));
    for bytes in ["", "GET / HT", "PRI * HTTP/2.0"] {
        let mut client = server.connect(1024);
        let trickle = async {
            for byte in bytes.bytes() {
                client.write_u8(byte).await.unwrap();
                sleep(ms(1000)).await;
            }
            read_rest(client).await
        };
        assert_about(time(trickle).await, 30_000);
    }
    let mut http2 = server.connect(1024);
    http2.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await.unwrap();
    // It has a second to act on its GOAWAY.
    assert_about(time(read_rest(http2)).await, 31_000);
}

#[tokio::test(start_paused = true)]
async fn an_http2_connection_that_sends_no_request_gets_goaway_first() {
    let server = Memory::http(app(), &policy(0, 5000));
    let mut raw = server.connect(1024);
    raw.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
    let client = Client::over(server.connect(1024), Version::HTTP_2).await;
    // A real client acts on it at once.
    assert_about(time(client.connection).await, 30_000);

    let mut frames = Vec::new();
    raw.read_to_end(&mut frames).await.unwrap();
    let (mut rest, mut types) = (&frames[..], Vec::new());
    while let [_, high, low, kind, ..] = *rest {
        types.push(kind);
        rest = &rest[9 + usize::from(u16::from_be_bytes([high, low]))..];
    }
    const GOAWAY: u8 = 7;
    assert!(types.contains(&GOAWAY), "{types:?}");
}

#[tokio::test(start_paused = true)]
async fn that_timeout_spares_idle_connections_and_slow_handlers() {
    let server = Memory::http(app(), &policy(0, 5000));
    let (mut idle, mut slow) = (server.ask("GET /").await, server.connect(1024));
    let mut http2 = Client::over(server.connect(1024), Version::HTTP_2).await;
    http2.get("/").await;
    slow.write_all(&head("GET /slow")).await.unwrap();
    sleep(ms(100_000)).await;
    assert!(read_until(&mut slow, "\r\n\r\n").await.starts_with("HTTP/1.1 200"));
    assert!(ask(&mut idle, "GET /").await.starts_with("HTTP/1.1 200"));
    assert_eq!(http2.get("/").await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_read_after_its_response_is_not_taken_for_a_request() {
    let keeps_body = async |body: Body| {
        tokio::spawn(axum::body::to_bytes(body, 100));
    };
    let streams = policy(0, 5000);
    let server = Memory::http(Router::new().route("/", any(keeps_body)), &streams);
    let mut client = server.connect(1024);
    client.write_all(b"POST / HTTP/1.1\r\ncontent-length: 4\r\n\r\n").await.unwrap();
    read_until(&mut client, "\r\n\r\n").await;
    sleep(ms(100)).await;
    client.write_all(b"body").await.unwrap();
    streams.shutdown();
    assert_about(time(read_rest(client)).await, 250);
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_carries_streamed_answers_is_closed_so_that_its_client_moves_on() {
    let answer = async || {
        let part = async { Ok::<_, Infallible>((sleep(ms(500)).await, "part").1) };
        Body::from_stream(stream::once(part))
    };
    // When the answer is asked for, and when the connection closes, from the start of a drain of 10 s.
    for (asked_at, closed_at) in [(-2000, 5000), (1000, 5000), (4300, 4800), (6000, 6500)] {
        let streams = policy(10_000, 5000);
        let (server, _open) =
            (Memory::http(Router::new().fallback(answer), &streams), streams.admit().unwrap());
        let mut client = server.connect(1024);
        let asking = async {
            sleep(ms((2000_i64 + asked_at) as u64)).await;
            // undici sends this, and so is not told `Connection: close`.
            client.write_all(b"POST / HTTP/1.1\r\nconnection: keep-alive\r\n\r\n").await.unwrap();
            assert!(!read_until(&mut client, "\r\n\r\n").await.contains("close"));
            assert!(read_rest(client).await.ends_with("part\r\n0\r\n\r\n"));
        };
        let drain = async { (sleep(ms(2000)).await, streams.drain()) };
        assert_about(tokio::join!(time(asking), drain).0, 2000 + closed_at);
    }
}

#[tokio::test(start_paused = true)]
async fn the_flush_timeout_of_a_finished_stream_does_not_cut_the_next_request() {
    let streams = policy(0, 1000);
    let feeds = streams.scope("feeds").build();
    let events = async |unread: Body| {
        tokio::spawn(async { (sleep(ms(100_000)).await, drop(unread)) });
        axum::response::Sse::new(crate::loopback::three_events())
    };
    let events = get(events).layer(stream_shutdown::http::ShutdownLayer::new(&feeds));
    let server = Memory::http(app().route("/events", events), &streams);
    let mut client = server.ask("GET /events").await;
    feeds.shutdown();
    read_until(&mut client, "\r\n0\r\n\r\n").await;
    client.write_all(&head("GET /slow")).await.unwrap();
    sleep(ms(60_000)).await;
    assert!(read_until(&mut client, "\r\n").await.contains("200"));
}

#[tokio::test]
async fn while_draining_a_connection_that_is_slow_to_speak_is_served() {
    let app = Router::new().route("/", get("page"));
    let streams = manager(LONG);
    let server = Server::axum(app, &streams).await;
    streams.drain();
    assert_eq!(client::get(server.address, "/").await.status(), 200);
    let slow = TcpStream::connect(server.address).await.unwrap();
    let _never_speaks = TcpStream::connect(server.address).await.unwrap();
    sleep(ms(1500)).await;
    assert_eq!(Client::over(slow, Version::HTTP_11).await.get("/").await.status(), 200);

    streams.shutdown();
    assert!(server.report().await.elapsed() < ms(1500) + 3 * NOISE);
}
