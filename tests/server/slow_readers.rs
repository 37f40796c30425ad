//! A response is in flight until it is written, and a client that stalls is given up on.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::response::Sse;
use axum::response::sse::Event;
use axum::routing::{any, get};
use futures::{StreamExt, stream};
use http::Version;
use stream_shutdown::ShutdownManager;
use stream_shutdown::http::ShutdownLayer;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use crate::client::{Client, LONG, NOISE, VERSIONS};
use crate::logs::Logs;
use crate::loopback::{Server, event, three_events};
use crate::memory::*;
use crate::stubborn;

fn chunks(content_type: &'static str, chunks: Vec<String>) -> impl axum::response::IntoResponse {
    let chunks = stream::iter(chunks).chain(stream::pending()).map(Ok::<_, Infallible>);
    ([("content-type", content_type)], Body::from_stream(chunks))
}

fn app() -> Router {
    let download = || stream::iter([b'x'; 10]).map(|byte| Ok::<_, Infallible>(vec![byte; 8000]));
    let large = || Ok::<_, Infallible>(Event::default().data("x".repeat(3_000_000)));
    let flood = async || Sse::new(stream::iter(1..).map(event).map(Ok::<_, Infallible>));
    Router::new()
        .route("/download", get(async move || Body::from_stream(download())))
        .route("/large-event", get(async move || Sse::new(stream::iter([large()]))))
        .route("/events", any(async || Sse::new(three_events())))
        .route("/flood", get(flood))
        .route("/half", get(async || chunks("text/event-stream", vec!["data: ha".into()])))
        .route(
            "/lines",
            get(async || chunks("application/x-ndjson; charset=utf-8", vec!["1\n".into()])),
        )
        .route("/", get(()))
}

/// An HTTP/2 client with a window of 1,000 bytes.
async fn with_small_window(server: &Memory, method: &str, path: &str) -> hyper::body::Incoming {
    let io = hyper_util::rt::TokioIo::new(server.connect(1024));
    let mut builder =
        hyper::client::conn::http2::Builder::new(hyper_util::rt::TokioExecutor::new());
    let (mut sender, connection) =
        builder.initial_stream_window_size(1000).handshake(io).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::builder().method(method).uri(format!("http://localhost{path}"));
    sender.send_request(request.body(String::new()).unwrap()).await.unwrap().into_body()
}

/// The bytes, and whether the body ended cleanly.
async fn read_body(mut body: hyper::body::Incoming) -> (String, bool) {
    let mut text = String::new();
    while let Some(frame) = http_body_util::BodyExt::frame(&mut body).await {
        let Ok(frame) = frame else { return (text, false) };
        text += std::str::from_utf8(frame.data_ref().unwrap()).unwrap();
    }
    (text, true)
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_pauses_gets_everything_within_the_grace_period() {
    for (path, length) in [("/download", 80_000), ("/large-event", 3_000_000)] {
        for has_route_layer in [false, true] {
            let streams = policy(20_000, 500);
            let app =
                if has_route_layer { app().layer(ShutdownLayer::new(&streams)) } else { app() };
            let server = Memory::http(app, &streams);
            let http1 = server.ask(&format!("GET {path}")).await;
            let http2 = with_small_window(&server, "GET", path).await;
            streams.shutdown();
            sleep(ms(2000)).await;
            let (text, is_whole) = read_body(http2).await;
            assert!(is_whole && text.matches('x').count() == length);
            sleep(ms(2000)).await;
            let text = read_rest(http1).await;
            assert!(text.ends_with("\r\n0\r\n\r\n") && text.matches('x').count() == length);
            // The port closes after that, and the HTTP/1 client has a second for another request.
            assert!((ms(4000)..ms(5400)).contains(&streams.closed().await.elapsed()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_http2_response_is_in_flight_while_its_last_chunk_waits_for_the_window() {
    let streams = policy(20_000, 500);
    let server = Memory::http(Router::new().route("/", get(async || "x".repeat(2000))), &streams);
    let body = with_small_window(&server, "GET", "/").await;
    streams.shutdown();
    sleep(ms(2000)).await;
    assert_eq!(read_body(body).await, ("x".repeat(2000), true));
    assert_about(streams.closed().await.elapsed() - SWEEP, 2000);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_has_ended_but_is_not_written_at_the_close_is_not_reported_finished() {
    let streams = policy(1000, 500);
    let server = Memory::http(app(), &streams);
    let _stalled = server.ask("GET /large-event").await;
    streams.shutdown();
    let report = server.report().await;
    assert_eq!((report.counts().finished(), report.counts().closed()), (0, 1));
    assert_eq!((report.connections_cut(), report.counts().held()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_body_breaks_only_after_a_slow_reader_has_all_before_it() {
    let streams = policy(0, 5000);
    let server = Memory::http(app(), &streams);
    let (http1, mut http2) =
        (server.ask("POST /events").await, with_small_window(&server, "POST", "/events").await);
    let mut first = String::new();
    while first.matches("id: ").count() < 2 {
        let frame = http_body_util::BodyExt::frame(&mut http2).await.unwrap().unwrap();
        first += std::str::from_utf8(frame.data_ref().unwrap()).unwrap();
    }
    sleep(ms(10)).await;
    streams.shutdown();
    sleep(ms(2000)).await;
    let (text, is_whole) = read_body(http2).await;
    assert!(!is_whole && (first + &text).contains("id: 3") && text.contains("\nretry: "));
    let text = read_rest(http1).await;
    assert!(text.contains("id: 3") && text.contains("\nretry: ") && !text.ends_with("0\r\n\r\n"));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reader_or_half_an_event_is_cut_at_the_flush_timeout_of_a_drain_or_a_lifetime() {
    for version in VERSIONS {
        for path in ["/flood", "/half"] {
            for has_lifetime in [false, true] {
                let lifetime = if has_lifetime { ms(1) } else { crate::client::LONG };
                let root = ShutdownManager::close_immediately();
                let streams = root.scope("brief").max_lifetime(lifetime).build();
                let slow = async || {
                    Body::from_stream(
                        stream::once(sleep(ms(9000))).map(|()| Ok::<_, Infallible>("late")),
                    )
                };
                let app = app().layer(ShutdownLayer::new(&streams)).route("/slow", get(slow));
                let server = Memory::http(app, &root);
                let mut client = Client::over(server.connect(1024), version).await;
                let neighbour = match version {
                    Version::HTTP_2 => Some(client.get("/slow").await),
                    _ => None,
                };
                let mut reply = client.get(path).await;
                if !has_lifetime {
                    sleep(ms(1)).await;
                    streams.drain();
                }
                // hyper's HTTP/1 client takes little that is not asked for, and so stalls.
                assert_about(time(streams.released()).await, 5000);
                assert!(reply.read_to_end().await.is_err(), "{version:?} {path}");
                if let Some(neighbour) = neighbour {
                    drop(reply);
                    assert_eq!(neighbour.text().await, (200, "late".into()));
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_closes_early_in_a_shutdown_has_its_stalled_readers_cut_on_time() {
    let streams = policy(20_000, 500);
    let scope = streams.scope("feeds").grace_period(ms(0)).build();
    let server = Memory::http(app().layer(ShutdownLayer::new(&scope)), &streams);
    let (_stalled, _open) = (server.ask("GET /flood").await, streams.admit().unwrap());
    sleep(ms(1)).await;
    streams.shutdown();
    assert_about(time(scope.released()).await, 500);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_ends_in_time_leaves_its_connection_usable_and_no_timer() {
    let streams = policy(0, 500);
    let server = Memory::http(app(), &streams);
    let mut client = server.ask("GET /events").await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    streams.drain();
    streams.resume().unwrap();
    read_until(&mut client, "\r\n0\r\n\r\n").await;
    sleep(ms(10)).await;
    assert_eq!(tasks(), before);
    sleep(ms(1000)).await;
    assert!(ask(&mut client, "GET /").await.starts_with("HTTP/1.1 200"));
}

#[tokio::test(start_paused = true)]
async fn the_log_names_a_cut_response_that_may_be_a_stream_once() {
    let (streams, logs) = (policy(0, 500), Logs::capture());
    let server = Memory::http(app(), &streams);
    drop(server.ask("GET /download").await);
    let mut cut = Vec::new();
    for request in ["GET /lines", "GET /lines", "GET /half"] {
        cut.push(server.ask(request).await);
    }
    streams.shutdown();
    assert_eq!(server.report().await.connections_cut(), 3);
    let advice = "WARN cut a response at the deadline; if it is an endless stream, call \
        `ShutdownLayer::treat_as_stream(\"application/x-ndjson\")` content_type=application/x-ndjson";
    assert_eq!(logs.take("WARN cut a response"), [advice]);
}

#[tokio::test(start_paused = true)]
async fn the_log_names_at_most_sixteen_types_and_warns_of_nothing_if_nothing_is_cut() {
    for (responses, warnings) in [(0, 0), (20, 1 + 16)] {
        let (streams, logs) = (policy(0, 500), Logs::capture());
        let of_type = async |Path(name): Path<String>| {
            ([("content-type", format!("text/{name}"))], chunks("text/plain", Vec::new()))
        };
        let server = Memory::http(Router::new().route("/{name}", get(of_type)), &streams);
        let mut cut = Vec::new();
        for number in 0..responses {
            cut.push(server.ask(&format!("GET /{number}")).await);
        }
        streams.shutdown();
        server.report().await;
        assert_eq!(logs.take("WARN cut").len(), warnings);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_may_still_be_sending_is_waited_for_within_bounds() {
    // How often it sends after the response, for how long, and when the server lets go.
    for (every, times, expected) in [(0, 0, 1000), (900, 2, 2800), (900, 100, 5000)] {
        let streams = policy(0, 5000);
        let server = Memory::http(app(), &streams);
        streams.drain();
        let mut client = server.connect(1024);
        client.write_all(b"POST / HTTP/1.1\r\ncontent-length: 9999\r\n\r\n").await.unwrap();
        read_rest(&mut client).await;
        let until_reset = async {
            for _ in 0..times {
                sleep(ms(every)).await;
                if client.write_u8(0).await.is_err() {
                    return;
                }
            }
            // An empty write is no input, and fails once the server has let go.
            while client.write(&[]).await.is_ok() {
                sleep(ms(1)).await;
            }
        };
        let took = time(until_reset).await;
        assert!((ms(expected)..ms(expected + every / 2 + 10)).contains(&took), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_cut_is_not_waited_for_although_it_is_still_sending() {
    let streams = policy(0, 500);
    let server = Memory::http(app(), &streams);
    let mut client = server.connect(1024);
    client.write_all(b"GET /flood HTTP/1.1\r\ncontent-length: 9999999\r\n\r\n").await.unwrap();
    read_until(&mut client, "\r\n\r\n").await;
    streams.drain();
    let until_reset = async {
        while client.write_all(&[0; 2000]).await.is_ok() {
            sleep(ms(1)).await;
        }
    };
    assert_about(time(until_reset).await, 500);
}

#[tokio::test]
async fn a_slow_download_outlasts_the_flush_timeout_within_the_grace_period() {
    const DOWNLOAD: usize = 32 * 1024 * 1024;
    for version in VERSIONS {
        let streams =
            ShutdownManager::builder().grace_period(LONG).flush_timeout(NOISE / 2).build();
        let server = Server::axum(
            Router::new().route("/download", get(async || vec![7_u8; DOWNLOAD])),
            &streams,
        )
        .await;
        let (_client, mut reply) = stubborn::stalled(server.address, version, "/download").await;
        streams.shutdown();
        sleep(NOISE / 2 + ms(200)).await;
        reply.read_to_end().await.unwrap();
        assert_eq!(reply.data.len(), DOWNLOAD);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_client_is_named_once_and_its_connection_is_counted_as_cut() {
    // The stream's own flush timeout and the server's pass together, or the stream's comes first.
    for grace in [0, 1000] {
        let streams = ShutdownManager::with_grace_period(ms(grace));
        let feeds = streams.scope("feeds").endless().build();
        let server = Memory::http(app().layer(ShutdownLayer::new(&feeds)), &streams);
        let (_stalled, _open) =
            (server.ask("GET /flood").await, streams.track(stream::pending::<()>()));
        streams.shutdown();
        let report = server.report().await;
        let names = Vec::from_iter(report.waiting().iter().map(|it| it.name()));
        assert_eq!((names, report.connections_cut()), (vec!["GET /flood"], 1), "{report}");
        assert!(report.is_clean());
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_that_is_cut_while_its_client_still_reads_makes_the_stop_unclean() {
    const PIECE: usize = 1 << 14;
    let pieces = async || {
        Body::from_stream(stream::repeat(vec![7_u8; PIECE]).take(10_000).map(Ok::<_, Infallible>))
    };
    let app = Router::new().route("/pieces", get(pieces)).route("/whole", get(vec![7_u8; 1 << 24]));
    let [http1, http2] = [Version::HTTP_11, Version::HTTP_2];
    for (version, path) in [(http1, "/pieces"), (http1, "/whole"), (http2, "/pieces")] {
        for is_reading in [true, false] {
            let streams = ShutdownManager::close_immediately();
            let server = Memory::http(app.clone(), &streams);
            let mut client = Client::over(server.connect(PIECE), version).await;
            let mut reply = client.get(path).await;
            sleep(ms(10)).await;
            streams.shutdown();
            while is_reading && matches!(reply.read().await, Ok(true)) {
                sleep(ms(if version == http1 { 100 } else { 20 })).await;
            }
            let report = server.report().await;
            assert_eq!(report.is_clean(), !is_reading, "{version:?} {path}: {report}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stalls_inside_a_large_snapshot_is_cut_at_the_deadline_of_a_drain_or_a_lifetime()
 {
    for has_lifetime in [false, true] {
        let root = ShutdownManager::close_immediately();
        let streams = root.scope("feeds").max_lifetime(ms(has_lifetime.into())).build();
        let snapshot = async || chunks("text/event-stream", vec!["data: x\n\n".repeat(300_000)]);
        let app = Router::new().fallback(snapshot).layer(ShutdownLayer::new(&streams));
        let server = Memory::http(app, &root);
        let _stalled = server.ask("GET /").await;
        if !has_lifetime {
            streams.drain();
        }
        sleep(ms(24_000)).await;
        assert_about(time(streams.released()).await, 1000);
    }
}
