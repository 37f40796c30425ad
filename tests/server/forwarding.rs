//! Responses that are fed by something the layer cannot see: a task, a shared stream, another server.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Sse;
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
use crate::memory::*;
use crate::server::three_events;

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

#[tokio::test(start_paused = true)]
async fn a_task_that_drops_the_error_does_not_make_a_cut_look_complete() {
    let streams = policy(5000, 5000);
    let scope = streams.scope("feeds").build();
    let (for_events, for_calls) = (scope.clone(), scope.clone());
    let call = async move || {
        let messages =
            stream::iter([Frame::data(Bytes::from(vec![0; 5]))]).chain(stream::pending());
        let ok = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        let frames = forward(&for_calls, messages).chain(stream::iter([Frame::trailers(ok)]));
        (GRPC, Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))))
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
            Some((next.map(crate::server::event), shared))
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
    assert!((ms(3000)..ms(3050)).contains(&took), "{took:?}");
}
