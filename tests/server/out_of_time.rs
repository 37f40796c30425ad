//! What is under way when time runs out, and what must not be cut before it does.

use std::future::pending;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::routing::{any, get};
use futures::{StreamExt, stream};
use http::{StatusCode, Version};
use stream_shutdown::ShutdownManager;
use stream_shutdown::http::ShutdownLayer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;
use tonic::transport::Server as Tonic;

use crate::client::{Client, EVENT_SOURCE, NOISE, Reply, VERSIONS, eventually, soon};
use crate::loopback::Server;
use crate::memory::*;
use crate::stubborn;

/// Sends a request whose handler never answers, and shuts down with 1 s of grace and 1 s to flush.
async fn unanswered(
    is_tonic: bool,
    version: Version,
    method: &str,
    headers: &[(&str, &str)],
) -> hyper::Result<Reply> {
    let (app, streams) = (Router::new().route("/", any(pending::<()>)), policy(1000, 1000));
    let server = if is_tonic {
        Memory::start(|it| {
            stream_shutdown::tonic::serve(it, Tonic::builder(), app.into(), &streams)
        })
    } else {
        Memory::http(app, &streams)
    };
    let mut client = Client::over(server.connect(1 << 16), version).await;
    let began = tokio::time::Instant::now();
    let stop = async { (sleep(ms(1)).await, streams.shutdown()) };
    let (reply, _) = tokio::join!(client.try_send(method, "/", headers, ""), stop);
    assert!((ms(1900)..ms(2010)).contains(&began.elapsed()), "{:?}", began.elapsed());
    reply
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_head_gets_unavailable() {
    for is_tonic in [false, true] {
        let grpc = [("content-type", "application/grpc")];
        let reply = unanswered(is_tonic, Version::HTTP_2, "POST", &grpc).await.unwrap();
        let headers = reply.response.headers();
        assert!(headers["grpc-status"] == "14" && headers["shutdown-reason"] == "closed");
        // Otherwise it would not be trailers-only, and most clients would report INTERNAL.
        assert!(http_body::Body::is_end_stream(reply.response.body()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_gets_503_and_an_event_source_its_ending() {
    for version in VERSIONS {
        let poll = unanswered(false, version, "GET", &[]).await.unwrap();
        assert!(poll.status() == 503 && poll.response.headers()["shutdown-reason"] == "closed");
        let events = unanswered(false, version, "GET", &EVENT_SOURCE).await.unwrap().events().await;
        assert_eq!(events[0].json()["reason"], "closed");
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_source_on_another_origin_is_cut_since_our_answer_would_lack_cors_headers() {
    let headers = [&EVENT_SOURCE[..], &[("origin", "http://localhost:1")]].concat();
    assert!(unanswered(false, Version::HTTP_11, "GET", &headers).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_slow_http2_reader_has_the_whole_grace_period() {
    const LENGTH: usize = 2 << 20;
    let streams = policy(10_000, 5000);
    let server = Memory::http(Router::new().fallback(async || vec![7_u8; LENGTH]), &streams);
    // The whole reply is written at once, and waits in the network. As with TCP, it is lost if the
    // client sends a window update after the server has closed.
    let (near, mut far) = tokio::io::duplex(16 * 1024);
    let (mut from_server, mut to_server) = tokio::io::split(server.connect(2 * LENGTH));
    tokio::spawn(async move {
        let (mut from_client, mut to_client) = tokio::io::split(&mut far);
        let slowly = async {
            let mut buffer = [0; 16 * 1024];
            while let Ok(length @ 1..) = from_server.read(&mut buffer).await {
                sleep(ms(60)).await;
                to_client.write_all(&buffer[..length]).await.unwrap();
            }
        };
        tokio::select! {
            _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
            () = slowly => {}
        }
    });
    let mut reply = Client::over(near, Version::HTTP_2).await.get("/").await;
    streams.shutdown();
    assert!(time(async { reply.read_to_end().await.unwrap() }).await > ms(7000));
    assert_eq!(reply.data.len(), LENGTH);
}

#[tokio::test(start_paused = true)]
async fn a_tunnel_is_left_alone_until_the_grace_period_is_over() {
    let tunnel = async |request: axum::extract::Request| {
        tokio::spawn(async {
            let upgraded = hyper_util::rt::TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            let (mut from, mut to) = tokio::io::split(upgraded);
            tokio::io::copy(&mut from, &mut to).await
        });
        (StatusCode::SWITCHING_PROTOCOLS, [("upgrade", "echo"), ("connection", "upgrade")])
    };
    for (grace, last_use) in [(0, 4900), (10_000, 9900)] {
        let streams = policy(grace, 5000);
        let server = Memory::http(Router::new().route("/", get(tunnel)), &streams);
        let mut client = server.connect(1024);
        let request = b"GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n";
        client.write_all(request).await.unwrap();
        read_until(&mut client, "\r\n\r\n").await;
        streams.shutdown();
        sleep(ms(last_use)).await;
        client.write_u8(7).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), 7);
        assert_about(time(read_rest(client)).await, 100);
        assert_eq!(server.report().await.connections_cut(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_whose_body_panics_is_released_at_once() {
    let panics = async || {
        let first = stream::iter([Ok::<_, axum::Error>("data: one\n\n")]);
        // Unlike a panic, this prints nothing.
        let then = stream::once(sleep(ms(10))).map(|()| std::panic::resume_unwind(Box::new(())));
        ([("content-type", "text/event-stream")], Body::from_stream(first.chain(then)))
    };
    for version in VERSIONS {
        let streams = policy(10_000, 5000);
        let server = Memory::http(Router::new().fallback(panics), &streams);
        let mut reply = Client::over(server.connect(1024), version).await.get("/").await;
        // Older versions of hyper's client take the reset of an HTTP/2 stream for its end.
        assert!(reply.read_to_end().await.is_err() || version == Version::HTTP_2);
        assert_eq!(streams.active(), 0);
        streams.shutdown();
        assert!(server.report().await.elapsed() < ms(300));
    }
}

#[tokio::test(start_paused = true)]
async fn the_layer_alone_cuts_nothing_and_so_waits_for_a_slow_handler() {
    let streams = policy(0, 1000);
    let app = Router::new().fallback(async || sleep(ms(3000)).await);
    let app = app.layer(stream_shutdown::http::ShutdownLayer::new(&streams));
    streams.shutdown();
    // The second request begins when the flush timeout is long over.
    for _ in 0..2 {
        let response = tower::ServiceExt::oneshot(app.clone(), http::Request::new(Body::empty()));
        assert_eq!(response.await.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_reads_an_upload_does_not_take_a_refusal_for_its_end() {
    for content_type in ["application/grpc", "text/csv"] {
        let (report_to, mut reports) = tokio::sync::mpsc::unbounded_channel();
        let handler = async move |upload: Body| {
            let read = axum::body::to_bytes(upload, usize::MAX);
            tokio::spawn(async move { report_to.send(read.await.is_ok()) });
            pending::<()>().await
        };
        let streams = policy(1000, 1000);
        let server = Memory::http(Router::new().fallback(handler), &streams);
        let io = hyper_util::rt::TokioIo::new(server.connect(1024));
        let executor = hyper_util::rt::TokioExecutor::new();
        let (mut client, connection) =
            hyper::client::conn::http2::handshake(executor, io).await.unwrap();
        tokio::spawn(connection);
        let upload = Body::from_stream(stream::pending::<Result<String, axum::Error>>());
        let request = http::Request::post("http://localhost/").header("content-type", content_type);
        let stop = async { (sleep(ms(1)).await, streams.shutdown()) };
        let (response, _) = tokio::join!(client.send_request(request.body(upload).unwrap()), stop);
        assert_eq!(response.unwrap().headers()["shutdown-reason"], "closed");
        assert_eq!(reports.recv().await, Some(false), "{content_type}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_handler_is_refused_when_a_middleware_has_spawned_its_route_layer() {
    for has_route_layer in [false, true] {
        let streams = policy(1000, 1000);
        let shield =
            async |request: Request, next: Next| tokio::spawn(next.run(request)).await.unwrap();
        let mut app = Router::new().route("/", any(pending::<()>));
        if has_route_layer {
            app = app.layer(ShutdownLayer::new(&streams));
        }
        let server = Memory::http(app.layer(from_fn(shield)), &streams);
        let mut client = Client::over(server.connect(1 << 16), Version::HTTP_2).await;
        streams.shutdown_on(sleep(ms(50))).unwrap();
        let status = client.try_send("POST", "/", &[], "").await.map(|reply| reply.status());
        assert!(matches!(status, Ok(503)), "route layer: {has_route_layer}, {status:?}");
    }
}

#[tokio::test]
async fn what_is_left_at_the_flush_timeout_is_cut_and_can_tell() {
    let app = Router::new()
        .route("/download", get(async || vec![7_u8; 32 * 1024 * 1024]))
        .route("/never", get(pending::<()>));
    let period = ms(300);
    let streams = ShutdownManager::builder().grace_period(period).flush_timeout(period).build();
    let server = Server::axum(app, &streams).await;
    let (mut stalled, mut stuck) = (Vec::new(), Vec::new());
    for version in VERSIONS {
        stalled.push(stubborn::stalled(server.address, version, "/download").await);
        let mut client = Client::connect(server.address, version).await;
        stuck.push(tokio::spawn(async move { client.get("/never").await.status() }));
    }
    eventually(async || streams.active() == 4).await;

    streams.shutdown();
    let address = server.address;
    let report = server.report().await;
    assert!((2 * period..2 * period + NOISE).contains(&report.elapsed()), "{report}");
    assert!((2..=4).contains(&report.connections_cut()), "{report}");
    soon(streams.released()).await;
    for (_client, mut reply) in stalled {
        assert!(reply.read_to_end().await.is_err());
    }
    for request in stuck {
        assert_eq!(request.await.unwrap(), 503);
    }
    assert!(TcpStream::connect(address).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_stuck_handler_is_refused_at_the_deadline_of_its_own_scope() {
    let streams = stream_shutdown::ShutdownManager::close_immediately();
    let api = streams.scope("api").deadline(ms(10_000)).build();
    let app = Router::new().route("/", any(pending::<()>)).layer(ShutdownLayer::new(&api));
    let server = Memory::http(app, &streams);
    let mut client = server.client().await;
    streams.shutdown_on(sleep(ms(1))).unwrap();
    let asking =
        async { assert_eq!(client.try_send("POST", "/", &[], "").await.unwrap().status(), 503) };
    assert_about(time(asking).await, 9900);
    assert!(!server.report().await.is_clean());
}
