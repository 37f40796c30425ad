//! A query bus behind a server, with handlers that know nothing of shutdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse};
use axum::routing::any;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::{StatusCode, Version};
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::query::QueryLayer;
use stream_shutdown::{ShutdownInProgress, ShutdownManager, Tracked};
use tokio::time::sleep;
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};

use crate::client::{Client, EVENT_SOURCE, Reply};
use crate::loopback::three_events;
use crate::memory::*;

type Rows = Tracked<BoxStream<'static, u64>>;
type Bus = BoxCloneSyncService<u64, Rows, ShutdownInProgress>;

/// Answers a number with that many rows, one every 100 ms.
fn bus(scope: &ShutdownManager) -> Bus {
    let rows = |count| stream::iter(1..=count).then(async |row| (sleep(ms(100)).await, row).1);
    let bus = ServiceBuilder::new().layer(QueryLayer::new(scope));
    Bus::new(bus.service_fn(move |count| std::future::ready(Ok(rows(count).boxed()))))
}

fn as_events(rows: Rows) -> Response {
    Sse::new(rows.map_ok(|row| Event::default().id(row.to_string()).data("row"))).into_response()
}

async fn send(server: &Memory, method: &str, headers: &[(&str, &str)]) -> Reply {
    let mut client = Client::over(server.connect(1024), Version::HTTP_11).await;
    client.try_send(method, "/", headers, "").await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_in_flight_at_the_signal_gets_its_rows() {
    for asks_the_bus in [true, false] {
        let streams = policy(5000, 5000);
        let scope = streams.scope("queries").build();
        let bus = bus(&scope);
        let handler = async move || {
            sleep(ms(500)).await;
            let rows = match asks_the_bus {
                true => bus.oneshot(3).await,
                false => Ok(scope.track(stream::iter(1..=3).boxed())),
            };
            let rows = async { rows?.try_collect::<Vec<_>>().await }.await;
            rows.map(|rows| format!("{rows:?}")).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        };
        let server = Memory::http(Router::new().fallback(handler), &streams);
        let signal = async { (sleep(ms(200)).await, streams.shutdown()) };
        let (reply, _) = tokio::join!(send(&server, "GET", &[]), signal);
        assert_eq!(reply.text().await, (200, "[1, 2, 3]".into()));
        let counts = server.report().await.counts();
        assert_eq!((counts.refused(), counts.closed()), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_the_bus_reaches_each_client_in_its_own_form() {
    let with_question_mark = any(async |State(bus): State<Bus>| {
        Ok::<_, ShutdownInProgress>(as_events(bus.oneshot(9).await?))
    });
    let as_500 = any(async |State(bus): State<Bus>| {
        bus.oneshot(9).await.map(as_events).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    });
    for handler in [with_question_mark, as_500] {
        let streams = policy(5000, 5000);
        let scope = streams.scope("subscriptions").build();
        let server =
            Memory::http(Router::new().route("/", handler).with_state(bus(&scope)), &streams);
        scope.shutdown();

        let event_source = send(&server, "GET", &EVENT_SOURCE).await;
        assert_eq!(event_source.status(), 200);
        let [ending] = &event_source.events().await[..] else { panic!() };
        assert_eq!((&*ending.name, &ending.json()["scope"]), ("shutdown", &"subscriptions".into()));

        let post = send(&server, "POST", &[]).await;
        assert_eq!(post.response.headers()["shutdown-server-stays"], "true");
        assert!(post.status() == 503 && post.response.headers().contains_key("retry-after"));

        let call = send(&server, "POST", &[("content-type", "application/grpc")]).await;
        assert_eq!(call.response.headers()["grpc-status"], "14");
        assert_eq!(scope.report().counts().refused(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_deals_with_a_refusal_or_fails_by_itself_keeps_its_answer() {
    let handler = async |State(bus): State<Bus>, method: http::Method| match method.as_str() {
        "GET" => (StatusCode::OK, bus.oneshot(9).await.map_or("from the cache", |_| "fresh")),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "a bug"),
    };
    let streams = policy(5000, 5000);
    let scope = streams.scope("queries").build();
    let server = Memory::http(Router::new().fallback(handler).with_state(bus(&scope)), &streams);
    scope.shutdown();
    assert_eq!(send(&server, "GET", &[]).await.text().await, (200, "from the cache".into()));
    assert_eq!(send(&server, "POST", &[]).await.text().await, (500, "a bug".into()));
}

#[tokio::test(start_paused = true)]
async fn a_subscription_closes_at_once_while_a_streaming_query_finishes() {
    let streams = policy(5000, 5000);
    let subscriptions = bus(&streams.scope("subscriptions").grace_period(Duration::ZERO).build());
    let queries = bus(&streams);
    let handler = async move |method: http::Method| {
        let (bus, rows) = if method == "GET" { (subscriptions, u64::MAX) } else { (queries, 10) };
        bus.oneshot(rows).await.map(as_events)
    };
    let server = Memory::http(Router::new().fallback(handler), &streams);
    let subscription = send(&server, "GET", &EVENT_SOURCE).await;
    let query = send(&server, "POST", &[]).await;
    sleep(ms(250)).await;
    streams.shutdown();
    crate::client::assert_complete_until_shutdown(subscription.events().await);
    assert_eq!(query.events().await.len(), 10);
    let report = server.report().await;
    // Each request counts, and so does the stream that the bus tracks for it.
    assert_eq!((report.counts().finished(), report.counts().closed()), (2, 2));
    assert!(report.elapsed() < ms(1100), "{report}");
}

#[tokio::test(start_paused = true)]
async fn events_that_are_refused_in_the_handler_count_once() {
    let streams = policy(5000, 5000);
    let feeds = streams.scope("feeds").build();
    feeds.shutdown();
    let scope = feeds.clone();
    let handler = async move || stream_shutdown::axum::sse(&scope, three_events());
    let server = Memory::http(Router::new().fallback(handler), &streams);
    let events = send(&server, "GET", &EVENT_SOURCE).await.events().await;
    assert_eq!(crate::client::assert_complete_until_shutdown(events).json()["reason"], "refused");
    assert_eq!(feeds.report().counts().refused(), 1);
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
    server.client().await.subscribe("/").await.text().await;
    let report = server.report().await;
    assert_eq!(report.counts().closed() + report.counts().refused(), 1, "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_spread_is_even_when_handlers_track_their_streams() {
    const CLIENTS: usize = 2000;
    let mut halfway = Vec::new();
    for tracked_in in ["nothing", "the root", "a scope", "a scope, with an ending"] {
        let streams = ShutdownManager::builder().spread(ms(4000)).build();
        let scope =
            if tracked_in == "the root" { streams.clone() } else { streams.scope("bus").build() };
        let answer = async move || {
            let events = stream::pending::<Result<Event, axum::BoxError>>();
            Sse::new(match tracked_in {
                "nothing" => events.boxed(),
                "a scope, with an ending" => scope.track(events).end_quietly().boxed(),
                _ => scope.track_fallible(events).boxed(),
            })
        };
        let app = Router::new().fallback(answer).layer(ShutdownLayer::new(&streams));
        let ended = Arc::new(AtomicUsize::new(0));
        for _ in 0..CLIENTS {
            let request = (EVENT_SOURCE.into_iter())
                .fold(Request::get("/"), |request, (name, value)| request.header(name, value))
                .body(Body::empty());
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
