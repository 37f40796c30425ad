//! Faults that a review found. Each test fails until its fault is fixed.

use std::convert::Infallible;
use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::{Extension, Request};
use axum::middleware::{Next, from_fn};
use axum::response::Sse;
use axum::response::sse::Event;
use axum::routing::{any, get};
use futures::{FutureExt, StreamExt, stream};
use http::Version;
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::lifecycle::Probes;
use stream_shutdown::{Permit, ShutdownManager};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tower::ServiceExt;

use crate::client::{Client, EVENT_SOURCE};
use crate::memory::*;
use crate::server::{event, three_events};

async fn client(server: &Memory) -> Client {
    Client::over(server.connect(1 << 16), Version::HTTP_11).await
}

fn gets_are_endless(streams: &ShutdownManager) -> ShutdownLayer {
    let feeds = streams.scope("feeds").endless().build();
    ShutdownLayer::new(streams).select(move |head| (head.method == "GET").then(|| feeds.clone()))
}

#[tokio::test(start_paused = true)]
async fn what_is_taken_from_a_mailbox_is_delivered() {
    let streams = policy(0, 5000);
    let (post, mailbox) = mpsc::unbounded_channel();
    (1..=3).for_each(|id| post.send(Ok::<_, Infallible>(event(id))).unwrap());
    let mailbox = Arc::new(Mutex::new(mailbox));
    let shared = mailbox.clone();
    let read =
        async move || Sse::new(stream::poll_fn(move |cx| shared.lock().unwrap().poll_recv(cx)));
    let server = Memory::http(Router::new().fallback(read), &streams);
    streams.drain().await;

    let (_, text) = client(&server).await.subscribe("/").await.text().await;
    let (delivered, left) = (text.matches("id: ").count(), mailbox.lock().unwrap().len());
    assert_eq!(delivered + left, 3, "{delivered} delivered, {left} left");
}

#[tokio::test(start_paused = true)]
async fn a_forwarded_export_that_is_cut_does_not_look_complete_to_a_slow_client() {
    let streams = policy(500, 30_000);
    let tracker = streams.clone();
    let export = async move || {
        let mut rows = tracker.track(stream::repeat("x".repeat(4096)).take(10_000));
        let (send, mut receive) = mpsc::channel(128);
        tokio::spawn(async move {
            while let Some(Ok(row)) = rows.next().await {
                let _ = send.send(Ok::<_, Infallible>(row)).await;
            }
        });
        // Any wait before the head will do, such as one for the first row.
        sleep(ms(1)).await;
        Body::from_stream(stream::poll_fn(move |cx| receive.poll_recv(cx)))
    };
    let server = Memory::http(Router::new().fallback(export), &streams);
    let mut client = Client::over(server.connect(8192), Version::HTTP_11).await;
    let mut reply = client.get("/").await;
    streams.shutdown();
    let end = loop {
        sleep(ms(100)).await;
        match reply.read().await {
            Ok(true) => {}
            end => break end,
        }
    };
    assert!(end.is_err(), "a clean end after {} of 10,000 rows", reply.data.len() / 4096);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_stops_at_its_permits_close_does_not_look_complete() {
    let streams = policy(0, 5000);
    let answer = async |Extension(permit): Extension<Permit>| {
        sleep(ms(100)).await;
        Sse::new(three_events().take_until(async move { permit.closed().await }))
    };
    let server = Memory::http(Router::new().fallback(answer), &streams);
    streams.shutdown_on(sleep(ms(50))).unwrap();
    let mut reply = client(&server).await.try_send("POST", "/", &[], "").await.unwrap();
    let is_clean = reply.read_to_end().await.is_ok();
    assert!(reply.status() == 503 || !is_clean, "200 and a clean end: {:?}", reply.data);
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

#[tokio::test(start_paused = true)]
async fn the_innermost_layer_decides_the_scope_while_draining_too() {
    let streams = policy(10_000, 5000);
    let finite = || stream::iter(1..=3).then(|id| sleep(ms(100)).map(move |()| event(id)));
    let answer = async move || Sse::new(finite().map(Ok::<_, Infallible>));
    let app = Router::new().route("/", get(answer).layer(ShutdownLayer::new(&streams)));
    let server = Memory::http(app, gets_are_endless(&streams));
    let _open = streams.admit().unwrap();
    streams.shutdown_on(sleep(ms(10))).unwrap();
    for when in ["before the stop", "early in the grace period"] {
        let (_, text) = client(&server).await.subscribe("/").await.text().await;
        assert_eq!(text.matches("id: ").count(), 3, "{when}: {text}");
    }
}

#[tokio::test(start_paused = true)]
async fn liveness_passes_in_a_drain_under_the_manuals_select() {
    let streams = policy(10_000, 5000);
    let probes = Probes::new(&streams).health_check("fine", ms(1000), async || Ok(()));
    let server = Memory::http(stream_shutdown::axum::probes(probes), gets_are_endless(&streams));
    assert_eq!(client(&server).await.get("/healthz").await.status(), 200);
    streams.drain().await;
    assert_eq!(client(&server).await.get("/healthz").await.text().await, (200, "ok\n".into()));
}

#[tokio::test(start_paused = true)]
async fn an_endless_scope_does_not_wait_for_an_event_source_on_another_origin() {
    let streams = policy(10_000, 5000);
    let polls = ShutdownLayer::new(&streams.scope("polls").endless().build());
    let server = Memory::http(Router::new().route("/", get(pending::<()>).layer(polls)), &streams);
    let headers = [EVENT_SOURCE[0], EVENT_SOURCE[1], ("origin", "http://other.test")];
    streams.shutdown_on(sleep(ms(50))).unwrap();
    let _ = client(&server).await.try_send("GET", "/", &headers, "").await;
    let report = server.report().await;
    assert!(report.elapsed() < ms(1000), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_streamed_answer_that_awaits_its_own_drain_is_delivered() {
    let streams = policy(3000, 5000);
    let admin = streams.clone();
    let answer = async move || {
        let done = async move { admin.drain().await.to_string() };
        let lines = stream::iter(["draining".to_owned()]).chain(stream::once(done));
        Sse::new(lines.map(|line| Ok::<_, Infallible>(Event::default().data(line))))
    };
    let server = Memory::http(Router::new().fallback(answer), &streams);
    let mut reply = client(&server).await.try_send("POST", "/", &[], "").await.unwrap();
    let end = reply.read_to_end().await;
    assert!(end.is_ok(), "{}\n{}", String::from_utf8_lossy(&reply.data), streams.report());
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

#[tokio::test(start_paused = true)]
async fn a_request_under_the_helper_counts_once() {
    let streams = policy(0, 5000);
    let tracker = streams.clone();
    let answer = async move || {
        sleep(ms(100)).await;
        stream_shutdown::axum::sse(&tracker, three_events())
    };
    let server = Memory::http(Router::new().fallback(answer), &streams);
    streams.shutdown_on(sleep(ms(50))).unwrap();
    client(&server).await.subscribe("/").await.text().await;
    let report = server.report().await;
    assert_eq!(report.counts().closed() + report.counts().refused(), 1, "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_spread_is_even_when_handlers_track_their_streams() {
    const CLIENTS: usize = 2000;
    let mut halfway = Vec::new();
    for tracked_in in ["nothing", "the root", "a scope"] {
        let streams = ShutdownManager::builder().spread(ms(4000)).build();
        let scope =
            if tracked_in == "a scope" { streams.scope("bus").build() } else { streams.clone() };
        let answer = async move || {
            let events = stream::pending::<Result<Event, axum::BoxError>>();
            Sse::new(if tracked_in == "nothing" {
                events.boxed()
            } else {
                scope.track_fallible(events).boxed()
            })
        };
        let app = Router::new().fallback(answer).layer(ShutdownLayer::new(&streams));
        let ended = Arc::new(AtomicUsize::new(0));
        for _ in 0..CLIENTS {
            let request = Request::get("/").header(EVENT_SOURCE[0].0, EVENT_SOURCE[0].1);
            let request = request.header(EVENT_SOURCE[1].0, EVENT_SOURCE[1].1).body(Body::empty());
            let body = app.clone().oneshot(request.unwrap()).await.unwrap().into_body();
            let ended = ended.clone();
            let read = axum::body::to_bytes(body, usize::MAX);
            tokio::spawn(read.map(move |_| ended.fetch_add(1, Ordering::Relaxed)));
        }
        sleep(ms(1)).await;
        streams.shutdown();
        sleep(ms(2000)).await;
        halfway.push((tracked_in, ended.load(Ordering::Relaxed)));
    }
    assert!(halfway.iter().all(|(_, ended)| ended.abs_diff(CLIENTS / 2) < 100), "{halfway:?}");
}
