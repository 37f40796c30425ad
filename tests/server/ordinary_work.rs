//! Work that ends by itself has until the deadline, and a stop says so if that was not enough.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::middleware::map_response;
use axum::response::Response;
use axum::response::sse::{Event, Sse};
use axum::routing::{get, post};
use futures::{FutureExt, StreamExt, stream};
use http::Version;
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::lifecycle::{Lifecycle, Phase};
use stream_shutdown::{Builder, ShutdownManager};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use crate::client::{Client, VERSIONS};
use crate::logs::Logs;
use crate::memory::*;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The README's.
fn readme() -> Builder {
    ShutdownManager::builder().grace_period(secs(3))
}

#[track_caller]
fn assert_within(took: Duration, from: u64, to: u64) {
    assert!((ms(from)..=ms(to)).contains(&took), "{took:?}");
}

/// Ours, or the framework's own graceful shutdown.
fn start(is_plain: bool, app: Router, streams: &ShutdownManager) -> Memory {
    if !is_plain {
        return Memory::http(app, streams);
    }
    let (streams, signal) = (streams.clone(), streams.draining());
    Memory::start(async move |pipes| {
        let server = axum::serve(PipeListener(pipes), app);
        server.with_graceful_shutdown(async { _ = signal.await }).await?;
        Ok(streams.report())
    })
}

/// Sends a POST, and shuts down just after it has arrived.
async fn post_at_the_stop(
    server: &Memory,
    streams: &ShutdownManager,
    version: Version,
) -> (u16, String) {
    let mut client = Client::over(server.connect(1 << 16), version).await;
    streams.shutdown_on(sleep(ms(1))).unwrap();
    client.try_send("POST", "/orders", &[], "").await.unwrap().text().await
}

fn order(takes: Duration) -> Router {
    Router::new().route("/orders", post(async move || (sleep(takes).await, "recorded").1))
}

/// It has a length, so it is no stream. A piece comes each second.
fn download(pieces: u64) -> Router {
    Router::new().fallback(async move || {
        let piece = async |_| (sleep(secs(1)).await, Ok::<_, axum::Error>(vec![7_u8; 1000])).1;
        let body = Body::from_stream(stream::iter(0..pieces).then(piece));
        ([("content-length", (pieces * 1000).to_string())], body)
    })
}

#[tokio::test(start_paused = true)]
async fn a_post_that_needs_twelve_seconds_is_answered_as_under_plain_axum() {
    for (is_plain, version) in [true, false].into_iter().flat_map(|it| VERSIONS.map(|v| (it, v))) {
        let (streams, began) = (readme().build(), Instant::now());
        let server = start(is_plain, order(secs(12)), &streams);
        assert_eq!(post_at_the_stop(&server, &streams, version).await, (200, "recorded".into()));
        let report = server.report().await;
        assert!(report.is_clean() && report.connections_cut() == 0, "{report}");
        assert_within(began.elapsed(), 12_000, 13_100);
    }
}

/// Routes whose stream is made at once, and whose code then goes on for this long before it answers.
fn slow_after_its_stream(streams: &ShutdownManager, takes: Duration) -> [Router; 2] {
    let events = || stream::iter([Ok::<_, axum::Error>(Event::default().data("recorded"))]);
    let for_handler = streams.clone();
    let handler = async move || {
        let response = stream_shutdown::axum::sse(&for_handler, events());
        (sleep(takes).await, response).1
    };
    let commit = map_response(move |response: Response| sleep(takes).map(|()| response));
    let inner = post(async move || Sse::new(events())).layer(ShutdownLayer::new(streams));
    [post(handler), inner.layer(commit)].map(|route| Router::new().route("/orders", route))
}

#[tokio::test(start_paused = true)]
async fn code_that_goes_on_after_it_has_made_a_stream_has_the_deadline_too() {
    for (route, version) in [0, 1].into_iter().flat_map(|it| VERSIONS.map(|v| (it, v))) {
        for (takes, status, is_clean) in [(12, 200, true), (60, 503, false)] {
            let streams = readme().build();
            let app = slow_after_its_stream(&streams, secs(takes))[route].clone();
            let server = Memory::http(app, &streams);
            let (answered, text) = post_at_the_stop(&server, &streams, version).await;
            let report = server.report().await;
            assert_eq!((answered, report.is_clean()), (status, is_clean), "{report}");
            assert_eq!(text == "data: recorded\n\n", is_clean, "{text}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_that_needs_twelve_seconds_is_whole_as_under_plain_axum() {
    for (is_plain, version) in [true, false].into_iter().flat_map(|it| VERSIONS.map(|v| (it, v))) {
        let streams = readme().build();
        let server = start(is_plain, download(12), &streams);
        let mut reply = Client::over(server.connect(1 << 16), version).await.get("/").await;
        streams.shutdown();
        reply.read_to_end().await.unwrap();
        assert_eq!(reply.data.len(), 12_000);
        drop(reply);
        let report = server.report().await;
        assert!(report.is_clean() && report.connections_cut() == 0, "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_ends_late_leaves_its_connection_the_flush_timeout_within_the_deadline() {
    for (takes, cut_at) in [(12, 17_000), (23, 25_000)] {
        let streams = readme().build();
        let server = Memory::http(order(secs(takes)), &streams);
        // Our client of HTTP/2 does not hang up while its task is kept from running.
        let (near, mut far) = tokio::io::duplex(1 << 16);
        let mut pipe = server.connect(1 << 16);
        tokio::spawn(async move {
            let relay = tokio::io::copy_bidirectional(&mut far, &mut pipe);
            let _ = tokio::time::timeout(secs(1), relay).await;
            pending::<()>().await;
        });
        let mut client = Client::over(near, Version::HTTP_2).await;
        tokio::spawn(async move { client.try_send("POST", "/orders", &[], "").await.is_ok() });
        sleep(ms(1)).await;
        streams.shutdown();
        let report = server.report().await;
        assert!(report.is_clean(), "{report}");
        assert_within(report.elapsed(), cut_at - 10, cut_at + 60);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_holds_a_permit_for_twelve_seconds_is_waited_for_and_no_longer() {
    let streams = readme().build();
    let server = Memory::http(Router::new(), &streams);
    let (permit, _never_polled) =
        (streams.admit().unwrap(), streams.track(stream::pending::<()>()));
    let job = tokio::spawn(permit.run(sleep(secs(12))));
    streams.shutdown();
    let report = server.report().await;
    assert!(job.is_finished() && report.is_clean(), "{report}");
    assert_about(report.elapsed(), 12_000);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_never_answers_gets_503_at_the_deadline_and_is_named_in_a_warning() {
    for (builder, deadline) in [
        (readme(), 25_000),
        (readme().deadline(secs(9)), 9000),
        (readme().deadline(secs(9)).flush_timeout(secs(1)), 9000),
        (readme().flush_timeout(secs(2)), 5000),
        (readme().grace_period(secs(22)), 27_000),
        (readme().grace_period(secs(60)).deadline(secs(9)), 9000),
    ] {
        let (streams, began, logs) = (builder.build(), Instant::now(), Logs::capture());
        let server = Memory::http(order(secs(999)), &streams);
        assert_eq!(post_at_the_stop(&server, &streams, Version::HTTP_11).await.0, 503);
        assert_within(began.elapsed(), deadline - 100, deadline);
        let report = server.report().await;
        assert!(!report.is_clean());
        assert!(report.to_string().contains("; abandoned: POST /orders ("), "{report}");
        assert_eq!(report.to_string().matches("/orders").count(), 1, "{report}");
        let warning = "WARN the server has stopped, and work was lost";
        assert_eq!(logs.take(warning), [format!(r#"{warning} scope="root" report={report}"#)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_that_outlasts_the_deadline_is_abandoned() {
    for version in VERSIONS {
        let streams = readme().build();
        let server = Memory::http(download(99), &streams);
        let mut reply = Client::over(server.connect(1 << 16), version).await.get("/export").await;
        sleep(ms(500)).await;
        streams.shutdown();
        assert!(reply.read_to_end().await.is_err());
        let report = server.report().await;
        assert!(
            !report.is_clean() && report.to_string().contains("abandoned: GET /export"),
            "{report}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn clients_that_stop_reading_leave_a_stop_clean_and_do_not_hide_a_handler_that_does_not() {
    for has_stuck_handler in [false, true] {
        let streams = readme().build();
        let app = order(secs(999)).route("/file", get(async || vec![7_u8; 1 << 20]));
        let (server, mut clients) = (Memory::http(app, &streams), Vec::new());
        for _ in 0..5 {
            clients.push(server.ask("GET /file").await);
        }
        // Ages are in real time, and these five must be the oldest.
        std::thread::sleep(ms(20));
        if has_stuck_handler {
            clients.push(server.connect(1024));
            clients[5].write_all(&head("POST /orders")).await.unwrap();
        }
        streams.shutdown_on(sleep(ms(1))).unwrap();
        let report = server.report().await;
        assert_eq!(report.is_clean(), !has_stuck_handler, "{report}");
        assert_eq!(report.to_string().contains("abandoned: POST /orders"), has_stuck_handler);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_download_does_not_hurry_a_lifecycle() {
    for has_later_phase in [false, true] {
        let (lifecycle, streams) = (Lifecycle::new(), readme().build());
        if has_later_phase {
            lifecycle.on_stop(Phase::RESOURCES, "pool", async { Ok(()) });
        }
        let app = Router::new().fallback(async || vec![7_u8; 1 << 20]);
        let server = Memory::start(|pipes| {
            stream_shutdown::axum::serve(PipeListener(pipes), app, &streams)
                .register_shutdown(&lifecycle);
            pending()
        });
        let (report, _client) =
            tokio::join!(lifecycle.run_until(sleep(secs(1))), server.ask("GET /"));
        assert_eq!(report.exit_code(), std::process::ExitCode::SUCCESS, "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_with_no_ordinary_work_has_only_the_short_bounds() {
    let streams = readme().build();
    let polls = streams.scope("polls").endless().build();
    let server = Memory::http(Router::new(), &streams);
    let _held = (streams.track(stream::pending::<()>()), polls.admit().unwrap());
    let mut half_a_head = server.connect(1024);
    half_a_head.write_all(b"GET / HT").await.unwrap();
    streams.shutdown_on(sleep(ms(1))).unwrap();
    let report = server.report().await;
    assert!(report.is_clean(), "{report}");
    assert_within(report.elapsed(), 8000, 8110);
}

#[tokio::test(start_paused = true)]
async fn a_scopes_own_deadline_bounds_the_wait_for_its_work() {
    let streams = readme().build();
    let jobs = streams.scope("jobs").deadline(secs(10)).build();
    let server = Memory::http(Router::new(), &streams);
    let (_permit, line) = (jobs.scope("below").build().admit().unwrap(), line!());
    streams.shutdown();
    let report = server.report().await;
    assert_about(report.elapsed(), 10_000);
    let named = format!("; abandoned: a task or permit from {}:{line}:", file!());
    assert!(!report.is_clean() && report.to_string().contains(&named), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_force_ends_the_wait_for_ordinary_work_with_a_refusal() {
    let (streams, began) = (readme().build(), Instant::now());
    let server = Memory::http(order(secs(999)), &streams);
    let force = async { (sleep(secs(15)).await, streams.force()) };
    let (reply, _) = tokio::join!(post_at_the_stop(&server, &streams, Version::HTTP_11), force);
    assert!(reply.0 == 503 && !server.report().await.is_clean());
    assert_within(began.elapsed(), 15_000, 15_160);
}

#[tokio::test(start_paused = true)]
async fn the_deadline_counts_from_the_shutdown_and_not_from_a_drain_before_it() {
    let streams = readme().build();
    let server = Memory::http(Router::new(), &streams);
    let _permit = streams.admit().unwrap();
    streams.drain();
    sleep(secs(100)).await;
    streams.shutdown();
    assert_about(time(server.report()).await, 25_000);
}

/// Spawns a task that takes two seconds when it is dropped.
struct Bill(ShutdownManager, Arc<AtomicUsize>);

impl Drop for Bill {
    fn drop(&mut self) {
        let written = self.1.clone();
        self.0.spawn(async move { (sleep(secs(2)).await, written.fetch_add(1, Ordering::SeqCst)) });
    }
}

/// An endless answer that owns a bill.
fn billed_answer(streams: &ShutdownManager, written: &Arc<AtomicUsize>) -> Router {
    let (streams, written) = (streams.clone(), written.clone());
    Router::new().fallback(async move || {
        let bill = Bill(streams, written);
        let token = move |()| (&bill, Ok::<_, axum::Error>("data: token\n\n".repeat(100))).1;
        let tokens = stream::repeat(()).then(|()| sleep(ms(1))).map(token);
        ([("content-type", "text/event-stream")], Body::from_stream(tokens))
    })
}

#[tokio::test(start_paused = true)]
async fn the_bill_of_a_cut_answer_is_written_whether_or_not_its_client_reads() {
    for (reads, version) in [true, false].into_iter().flat_map(|it| VERSIONS.map(|v| (it, v))) {
        let (streams, written, logs) = (readme().build(), Arc::default(), Logs::capture());
        let server = Memory::http(billed_answer(&streams, &written), &streams);
        let mut client = Client::over(server.connect(1024), version).await;
        let mut reply = client.try_send("POST", "/", &[], "").await.unwrap();
        streams.shutdown();
        if reads {
            let _ = reply.read_to_end().await;
        }
        let report = server.report().await;
        assert_eq!(written.load(Ordering::SeqCst), 1, "{reads} {version:?}: {report}");
        assert!(report.is_clean() && report.counts().held() == 0, "{report}");
        assert_eq!(logs.take("WARN a task"), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bill_that_only_the_cut_of_a_connection_drops_is_written() {
    let (streams, written) = (readme().build(), Arc::<AtomicUsize>::default());
    let connections = stream_shutdown::http::Connections::new(&streams);
    let (_client, pipe) = tokio::io::duplex(1);
    let (mut connection, bill) = (connections.wrap(pipe), Bill(streams.clone(), written.clone()));
    tokio::spawn(async move { (connection.read_u8().await, drop(bill)) });
    streams.shutdown();
    let report = connections.flush().await;
    assert_eq!((written.load(Ordering::SeqCst), report.connections_cut()), (1, 1));
    assert_about(report.elapsed(), 7000);
}

/// A tunnel that owns a bill, and that only the cut of its connection ends.
async fn open_billed_tunnel(
    streams: &ShutdownManager,
    written: &Arc<AtomicUsize>,
) -> (Memory, DuplexStream) {
    let (manager, written) = (streams.clone(), written.clone());
    let tunnel = async move |request: axum::extract::Request| {
        tokio::spawn(async {
            let _bill = Bill(manager, written);
            let upgraded = hyper::upgrade::on(request).await.unwrap();
            hyper_util::rt::TokioIo::new(upgraded).read_u8().await
        });
        (http::StatusCode::SWITCHING_PROTOCOLS, [("upgrade", "echo"), ("connection", "upgrade")])
    };
    let server = Memory::http(Router::new().fallback(tunnel), streams);
    let mut client = server.connect(1024);
    let request = b"GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n";
    client.write_all(request).await.unwrap();
    read_until(&mut client, "\r\n\r\n").await;
    (server, client)
}

#[tokio::test(start_paused = true)]
async fn a_lifecycle_waits_for_the_bills_of_what_a_server_that_was_only_spawned_has_cut() {
    let (lifecycle, streams, written) = (Lifecycle::new(), readme().build(), Arc::default());
    let _tunnel = open_billed_tunnel(&streams, &written).await;
    streams.register_shutdown(&lifecycle);
    let report = lifecycle.run_until(sleep(secs(1))).await;
    assert_eq!(written.load(Ordering::SeqCst), 1, "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_task_is_not_warned_of_while_another_server_still_waits() {
    let (streams, written, logs) = (readme().build(), Arc::default(), Logs::capture());
    let idle = Memory::http(Router::new(), &streams);
    let (server, _client) = open_billed_tunnel(&streams, &written).await;
    streams.shutdown();
    assert!(idle.report().await.elapsed() < server.report().await.elapsed());
    assert_eq!((written.load(Ordering::SeqCst), logs.take("WARN a task").len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_spawns_needs_no_layer() {
    let (streams, written) = (readme().build(), Arc::default());
    drop(billed_answer(&streams, &written).oneshot(http::Request::new(Body::empty())).await);
    streams.released().await;
    assert_eq!(written.load(Ordering::SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn the_log_has_the_stages_in_order_and_then_the_report_once() {
    let (streams, logs) = (readme().build(), Logs::capture());
    let server = Memory::http(order(secs(5)), &streams);
    post_at_the_stop(&server, &streams, Version::HTTP_11).await;
    let report = server.report().await;
    let mut lines = logs.take("INFO");
    let last = lines.pop().unwrap();
    assert_eq!(last, format!(r#"INFO the server has stopped scope="root" report={report}"#));
    let stage =
        |line: &String| line.split_once("stage=").unwrap().1.split(' ').next().unwrap().to_owned();
    let mut stages = Vec::from_iter(lines.iter().map(stage));
    stages.dedup();
    assert_eq!(stages, ["draining", "closing", "flushing"]);

    let late = streams.spawn(async { 7 });
    assert_eq!(
        (late.await.unwrap(), logs.take("WARN a task was spawned after the stop").len()),
        (7, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_flush_of_an_empty_scope_neither_stops_it_early_nor_makes_a_second_shutdown_spin() {
    let streams = readme().grace_period(secs(10)).build();
    let (scope, permit) = (streams.scope("empty").build(), streams.admit().unwrap());
    let connections = stream_shutdown::http::Connections::new(&scope);
    let _connection = connections.wrap(());
    let flush = tokio::spawn(async move { connections.flush().await });
    streams.shutdown();
    sleep(ms(1500)).await;
    let tracked =
        permit.clone().run(async { scope.track(stream::iter([7]).chain(stream::pending())) });
    let mut tracked = tracked.await;
    sleep(ms(1500)).await;
    assert_eq!(tracked.next().await.unwrap().unwrap(), 7);
    drop(permit);
    assert_about(streams.shutdown().await.elapsed(), 10_000);
    assert_eq!(flush.await.unwrap().counts().closed(), 1);
}
