//! Responses that are fed by something the layer cannot see: a task, a shared stream, another server.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Extension, Request};
use axum::response::{IntoResponse, Response, Sse};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::Version;
use http_body::Frame;
use http_body_util::StreamBody;
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::{Permit, ShutdownManager};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;

use crate::client::{Client, assert_complete_until_shutdown};
use crate::loopback::three_events;
use crate::memory::*;

const GRPC: [(&str, &str); 1] = [("content-type", "application/grpc")];

async fn connect(server: &Memory) -> Client {
    Client::over(server.connect(1 << 16), Version::HTTP_2).await
}

/// The usual way to feed a response from a task. It drops the error.
fn forward<T: Send + 'static>(
    scope: &ShutdownManager,
    source: impl Stream<Item = T> + Send + 'static,
) -> ReceiverStream<T> {
    let (mut tracked, (sender, receiver)) = (scope.track(source.boxed()), mpsc::channel(4));
    tokio::spawn(async move {
        while let Some(Ok(item)) = tracked.next().await {
            let _ = sender.send(item).await;
        }
    });
    ReceiverStream::new(receiver)
}

fn message() -> Frame<Bytes> {
    Frame::data(vec![0; 5].into())
}

/// These messages, and then OK.
fn as_call(messages: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Response {
    let ok = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let frames = messages.chain(stream::iter([Frame::trailers(ok)]));
    (GRPC, Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)))).into_response()
}

async fn status_of_call(server: &Memory) -> http::HeaderValue {
    let mut call = connect(server).await.try_send("POST", "/", &GRPC, "").await.unwrap();
    call.read_to_end().await.unwrap();
    // A refusal has its status in its head.
    call.trailers.as_ref().unwrap_or(call.response.headers())["grpc-status"].clone()
}

#[tokio::test(start_paused = true)]
async fn a_task_that_drops_the_error_does_not_make_a_cut_look_complete() {
    let streams = policy(5000, 5000);
    let scope = streams.scope("feeds").build();
    let (for_events, for_calls) = (scope.clone(), scope.clone());
    let call = async move || {
        let messages = stream::iter([message()]).chain(stream::pending());
        as_call(forward(&for_calls, messages))
    };
    let app = Router::new()
        .route("/call", axum::routing::post(call))
        .fallback(async move || Sse::new(forward(&for_events, three_events())));
    let server = Memory::http(app, &streams);
    let mut client = connect(&server).await;
    let event_source = client.subscribe("/").await;
    let mut post = client.try_send("POST", "/", &[], "").await.unwrap();
    let mut call = client.try_send("POST", "/call", &GRPC, "").await.unwrap();
    sleep(ms(1000)).await;

    scope.drain_within(ms(0));
    assert_complete_until_shutdown(event_source.events().await);
    assert!(post.read_to_end().await.is_err());
    call.read_to_end().await.unwrap();
    assert_eq!(call.trailers.unwrap()["grpc-status"], "14");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cut_just_after_its_first_message_is_not_taken_for_a_reply() {
    let streams = policy(5000, 5000);
    let scope = streams.scope("feeds").build();
    let feeds = scope.clone();
    let messages = || stream::iter([message()]).chain(stream::pending());
    let handler = async move || as_call(forward(&feeds, messages()));
    let server = Memory::http(Router::new().fallback(handler), &streams);
    let stop = async { (sleep(ms(50)).await, scope.drain_within(ms(0))) };
    assert_eq!(tokio::join!(status_of_call(&server), stop).0, "14");
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_is_cut_while_its_snapshot_loads_is_not_taken_for_a_reply() {
    // The feed's scope stops, or the whole server does, before the call or during the load.
    for (stops_server, stops_at) in [(false, 0), (false, 50), (true, 50)] {
        let streams = policy(0, 5000);
        let feeds = streams.scope("feeds").build();
        let stopping = if stops_server { streams.clone() } else { feeds.clone() };
        let handler = async move || {
            let updates = forward(&feeds, stream::pending());
            sleep(ms(100)).await;
            as_call(stream::iter([message()]).chain(updates))
        };
        let server = Memory::http(Router::new().fallback(handler), &streams);
        let stop = async { (sleep(ms(stops_at)).await, stopping.shutdown()) };
        let (_, status) = tokio::join!(biased; stop, status_of_call(&server));
        assert_eq!(status, "14", "{stops_server} {stops_at}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_about_a_cut_that_the_handler_has_seen_keeps_its_status() {
    for wait in [0, 20] {
        let streams = policy(5000, 5000);
        let scope = streams.scope("queries").build();
        scope.shutdown();
        let handler = async move || {
            scope.track(stream::iter([1])).next().await.unwrap().unwrap_err();
            as_call(stream::once(sleep(ms(wait))).map(|()| message()))
        };
        let server = Memory::http(Router::new().fallback(handler), &streams);
        assert_eq!(status_of_call(&server).await, "0", "{wait}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_that_the_handler_has_seen_does_not_excuse_one_in_a_task() {
    let streams = policy(5000, 5000);
    let scope = streams.scope("queries").build();
    scope.shutdown();
    let export = async move || {
        let rows = forward(&scope, stream::iter(["1,2\n"]));
        sleep(ms(10)).await;
        scope.track(stream::iter(["title"])).next().await.unwrap().unwrap_err();
        Body::from_stream(rows.map(Ok::<_, Infallible>))
    };
    let server = Memory::http(Router::new().fallback(export), &streams);
    assert!(connect(&server).await.get("/").await.read_to_end().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_a_task_drops_does_not_make_a_call_look_complete() {
    // The task is refused before the response has a head, or after its first message.
    for is_refused_at_once in [true, false] {
        let streams = policy(5000, 5000);
        let scope = streams.scope("queries").build();
        scope.shutdown();
        let handler = async move |Extension(permit): Extension<Permit>| {
            let (sender, receiver) = mpsc::channel(4);
            tokio::spawn(permit.run(async move {
                if !is_refused_at_once {
                    sender.send(message()).await.unwrap();
                    sleep(ms(50)).await;
                }
                assert!(scope.admit().is_err());
            }));
            sleep(ms(10)).await;
            as_call(ReceiverStream::new(receiver))
        };
        let server = Memory::http(Router::new().fallback(handler), &streams);
        assert_eq!(status_of_call(&server).await, "14", "{is_refused_at_once}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_export_whose_rows_were_cut_does_not_look_complete() {
    for version in crate::client::VERSIONS {
        let streams = policy(100, 5000);
        let scope = streams.clone();
        let export = async move || {
            let rows = stream::iter(["1,2\n"]).chain(stream::pending());
            Body::from_stream(forward(&scope, rows).map(Ok::<_, Infallible>))
        };
        let server = Memory::http(Router::new().fallback(export), &streams);
        let mut reply = Client::over(server.connect(1024), version).await.get("/").await;
        streams.shutdown();
        assert!(reply.read_to_end().await.is_err());
        assert_eq!(reply.data, b"1,2\n");
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_about_a_cut_that_the_handler_has_seen_is_whole() {
    let streams = policy(5000, 5000);
    let scope = streams.scope("queries").build();
    scope.shutdown();
    let handler = async move || {
        let error = scope.track(stream::iter([1])).next().await.unwrap().unwrap_err();
        Body::from_stream(stream::iter([Ok::<_, Infallible>(error.reason().to_string())]))
    };
    let server = Memory::http(Router::new().fallback(handler), &streams);
    assert_eq!(connect(&server).await.get("/").await.text().await, (200, "refused".into()));
}

#[tokio::test(start_paused = true)]
async fn a_response_that_tracks_one_stream_after_another_still_has_its_lifetime() {
    let streams = ShutdownManager::builder().max_lifetime(ms(1000)).build();
    let scope = streams.clone();
    let handler = async move || {
        let page = |id| stream::once(sleep(ms(100))).map(move |()| crate::loopback::event(id));
        Sse::new(stream::iter(1..=100).flat_map(move |id| scope.track(page(id))))
    };
    let server = Memory::http(Router::new().fallback(handler), &streams);
    let mut events = connect(&server).await.subscribe("/").await.events().await;
    assert!((9..=11).contains(&events.len()), "{}", events.len());
    assert_eq!(events.pop().unwrap().json()["reason"], "lifetime_reached");
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_pipes_a_get_into_a_posts_answer_passes_the_cut_on() {
    let streams = policy(0, 5000);
    let upstream = Router::new().fallback(async || Sse::new(three_events()));
    let upstream = Arc::new(Memory::http(upstream, &streams));
    let pipe = async move || connect(&upstream).await.get("/").await.response.map(Body::new);
    let gateway = Memory::http(Router::new().fallback(pipe), &policy(0, 5000));
    let mut answer = connect(&gateway).await.try_send("POST", "/", &[], "").await.unwrap();
    sleep(ms(10)).await;
    streams.shutdown();
    assert!(answer.read_to_end().await.is_err());
    assert_eq!(crate::events::whole_events(&answer.data).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn one_responses_lifetime_does_not_close_a_stream_that_others_share() {
    let streams = policy(0, 5000);
    let brief = streams.scope("brief").max_lifetime(ms(1000)).build();
    let ticks = stream::iter(1..).then(async |id| (sleep(ms(100)).await, id).1);
    let shared = Arc::new(tokio::sync::Mutex::new(streams.track(ticks.boxed())));
    let handler = axum::routing::get(async move || {
        Sse::new(stream::unfold(shared, async |shared| {
            let next = shared.lock().await.next().await?;
            Some((next.map(crate::loopback::event), shared))
        }))
    });
    let app = Router::new()
        .route("/brief", handler.clone().layer(ShutdownLayer::new(&brief)))
        .route("/", handler);
    let server = Memory::http(app, &streams);
    let mut client = connect(&server).await;
    let (brief, lasting) = (client.subscribe("/brief").await, client.subscribe("/").await);
    assert_eq!(brief.events().await.pop().unwrap().json()["reason"], "lifetime_reached");
    sleep(ms(3000)).await;
    streams.shutdown();
    let mut events = lasting.events().await;
    assert_eq!(events.pop().unwrap().json()["reason"], "closed");
    assert!(events.len() > 30, "{}", events.len());
}

#[tokio::test(start_paused = true)]
async fn the_ending_of_an_unrelated_stream_does_not_change_the_responses() {
    let streams = policy(0, 5000);
    let scope = streams.clone();
    let handler = async move || {
        tokio::spawn(scope.track(stream::pending()).end_with(|_| "audit over").count());
        Sse::new(three_events())
    };
    let server = Memory::http(Router::new().fallback(handler), &streams);
    let reply = connect(&server).await.subscribe("/").await;
    sleep(ms(10)).await;
    streams.shutdown();
    assert_complete_until_shutdown(reply.events().await);
    assert!(server.report().await.elapsed() < ms(400));
}

#[tokio::test(start_paused = true)]
async fn a_permit_that_moves_to_a_task_with_its_request_holds_the_drain() {
    let handler = async |mut request: Request| {
        let permit = request.extensions_mut().remove::<Permit>().unwrap();
        tokio::spawn(async move {
            sleep(ms(3000)).await;
            drop((permit, request));
        });
    };
    let streams = policy(10_000, 5000);
    let server = Memory::http(Router::new().fallback(handler), &streams);
    server.ask("POST /").await;
    let took = time(streams.shutdown()).await;
    assert!((ms(3000) + SWEEP..ms(3050) + SWEEP).contains(&took), "{took:?}");
}
