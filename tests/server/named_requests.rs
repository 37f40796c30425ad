//! A stop says which requests it is waiting for.

use std::convert::Infallible;
use std::future::pending;

use axum::Router;
use axum::body::Body;
use axum::response::Sse;
use axum::routing::{any, get};
use futures::{StreamExt, stream};
use http::Version;
use stream_shutdown::Waiting;
use stream_shutdown::http::ShutdownLayer;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::time::sleep;

use crate::client::Client;
use crate::logs::Logs;
use crate::loopback::event;
use crate::memory::*;

fn app() -> Router {
    let download = async || Body::from_stream(stream::pending::<Result<String, Infallible>>());
    let flood = async || Sse::new(stream::iter(1..).map(event).map(Ok::<_, Infallible>));
    Router::new()
        .route("/download", get(download))
        .route("/flood", get(flood))
        .fallback(pending::<()>)
}

/// Ages come from the system's clock, which is coarse and cannot be paused.
async fn send(server: &Memory, method_and_path: &str) -> DuplexStream {
    let mut client = server.connect(1 << 14);
    client.write_all(&head(method_and_path)).await.unwrap();
    sleep(ms(1)).await;
    std::thread::sleep(ms(25));
    client
}

fn summary(waiting: &[Waiting]) -> Vec<(&str, &str)> {
    waiting.iter().map(|it| (it.name(), it.waits_for())).collect()
}

#[tokio::test(start_paused = true)]
async fn every_stage_and_the_report_name_the_oldest_requests_and_what_they_wait_for() {
    let builder = stream_shutdown::ShutdownManager::builder().readiness_delay(ms(2500));
    let (streams, logs) = (builder.grace_period(ms(2500)).build(), Logs::capture());
    let server = Memory::http(app(), &streams);
    let mut clients = Vec::new();
    for request in ["POST /stuck?token=secret", "GET /download", "GET /flood", "POST /newest"] {
        clients.push(send(&server, request).await);
    }
    let expected = [
        ("POST /stuck", "the handler"),
        ("GET /download", "the body"),
        ("GET /flood", "a client that is not reading"),
    ];
    assert_eq!(summary(streams.report().waiting()), expected);

    streams.shutdown();
    let report = server.report().await;
    assert_eq!(summary(report.waiting()), expected);
    assert!(report.waiting()[0].age() >= ms(50));
    let lines = logs.take("INFO waiting");
    for stage in ["unready", "draining", "flushing"] {
        let line = lines.iter().find(|line| line.contains(&format!("stage={stage}"))).expect(stage);
        for text in [line, &report.to_string()] {
            for (name, waits_for) in expected {
                assert!(text.contains(&format!("{name} (")) && text.contains(waits_for), "{text}");
            }
            assert!(!text.contains("secret"), "{text}");
        }
        assert!(!line.contains("newest"), "{line}");
    }
    // The stalled client is not abandoned, which leaves room to name the newest request as such.
    assert!(report.to_string().contains("POST /newest ("), "{report}");
    assert!((23..=25).contains(&lines.len()), "{lines:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_waits_for_nothing_in_vain_names_nothing() {
    let streams = policy(1000, 5000);
    let feed = async || Sse::new(crate::loopback::three_events());
    let server = Memory::http(Router::new().fallback(feed), &streams);
    let reading = tokio::spawn(read_rest(server.ask("GET /").await));
    streams.shutdown();
    let report = server.report().await;
    assert!(report.waiting().is_empty() && !report.to_string().contains("not over"), "{report}");
    reading.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_call_is_named_by_its_method() {
    let streams = policy(0, 1000);
    let tonic = tonic::transport::Server::builder();
    let server =
        Memory::start(|it| stream_shutdown::tonic::serve(it, tonic, app().into(), &streams));
    let mut client = Client::over(server.connect(1024), Version::HTTP_2).await;
    let call =
        client.try_send("POST", "/shop.Orders/Get", &[("content-type", "application/grpc")], "");
    let (reply, _) = tokio::join!(call, async { (sleep(ms(1)).await, streams.shutdown()) });
    drop((reply.unwrap(), client));
    assert_eq!(summary(server.report().await.waiting()), [("/shop.Orders/Get", "the handler")]);
}

#[tokio::test(start_paused = true)]
async fn a_name_is_bounded_and_cannot_forge_a_line() {
    let streams = policy(0, 1000);
    let server = Memory::http(app(), &streams);
    let long = format!("{} /{}", "M".repeat(500), "x".repeat(5000));
    let _clients =
        [send(&server, &long).await, send(&server, "PUT /a%0AERROR\u{2028}\u{9b}\"").await];
    let report = streams.report();
    let names = Vec::from_iter(report.waiting().iter().map(Waiting::name));
    let cut = format!("{} /{}...", "M".repeat(20), "x".repeat(119));
    assert_eq!(names, [&*cut, r#"PUT /a%0AERROR\xe2\x80\xa8\xc2\x9b\""#]);
}

#[tokio::test(start_paused = true)]
async fn two_servers_name_a_request_once() {
    let streams = policy(1000, 1000);
    let endless = || stream::iter([Ok::<_, Infallible>("x")]).chain(stream::pending());
    let app = Router::new().fallback(async move || Body::from_stream(endless()));
    let (one, other) = (Memory::http(app.clone(), &streams), Memory::http(app, &streams));
    let _download = one.ask("POST /export").await;
    streams.shutdown();
    let (report, _) = tokio::join!(one.report(), other.report());
    assert_eq!(report.waiting().len(), 1, "{report}");
}

#[tokio::test(start_paused = true)]
async fn an_idle_server_does_not_name_a_request_that_another_has_answered() {
    let streams = policy(10_000, 1000);
    let brief = ShutdownLayer::new(&streams.scope("brief").grace_period(ms(0)).build());
    let app = Router::new().route("/", any(async || sleep(ms(3000)).await).layer(brief));
    let (one, other) = (Memory::http(app.clone(), &streams), Memory::http(app, &streams));
    streams.shutdown_on(sleep(ms(50))).unwrap();
    assert!(ask(&mut one.connect(1024), "POST /").await.starts_with("HTTP/1.1 200"));
    let (report, _) = tokio::join!(one.report(), other.report());
    assert!(report.waiting().is_empty(), "{report}");
}
