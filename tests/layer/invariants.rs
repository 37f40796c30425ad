//! One test for each invariant in `src/http/layer/mod.rs`. `tests/loom/record.rs` has their races.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use http::{Request, Response, Version};
use http_body_util::{BodyExt, Full};
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::{Permit, Reason};
use tokio::time::sleep;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::harness::*;

fn page() -> Result<Response<Full<Bytes>>, Infallible> {
    Ok(Response::new("page".into()))
}

#[test]
fn a_request_counts_from_before_its_handler_is_called_until_its_last_chunk_is_dropped() {
    let streams = immediate();
    // A handler that blocks, and so never waits, must be counted too.
    let handler = service_fn(|_| {
        assert_eq!(streams.active(), 1);
        ready(page())
    });
    let mut request = plain_get();
    *request.version_mut() = Version::HTTP_2;
    let response = ShutdownLayer::new(&streams).layer(handler).oneshot(request).now_or_never();
    let mut body = response.unwrap().unwrap().into_body();
    let chunk = body.frame().now_or_never().unwrap().unwrap().unwrap();
    drop(body);
    assert_eq!(streams.active(), 1);
    drop(chunk);
    assert_eq!(streams.active(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_inner_layer_shares_the_record_even_behind_a_spawn() {
    let streams = immediate();
    let scope = streams.scope("route").build();
    let inner = ShutdownLayer::new(&scope)
        .layer(service_fn(|_: Request<()>| sleep(GRACE).map(|()| page())));
    let spawns =
        service_fn(|request| tokio::spawn(inner.clone().oneshot(request)).map(Result::unwrap));
    let response = ShutdownLayer::new(&streams).layer(spawns).oneshot(plain_get());
    let counted = sleep(GRACE / 2).map(|()| (streams.active(), scope.active()));
    assert_eq!(tokio::join!(response, counted).1, (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_a_handler_makes_has_a_record_of_its_own() {
    let streams = immediate();
    let scope = streams.scope("inner").build();
    let handler = service_fn(async |_| {
        let inner = ShutdownLayer::new(&scope).layer(service_fn(|_| ready(page())));
        let answer = inner.oneshot(plain_get()).await;
        assert_eq!((streams.active(), scope.active()), (2, 1));
        drop(answer);
        assert_eq!((streams.active(), scope.active()), (1, 0));
        page()
    });
    let response = ShutdownLayer::new(&streams).layer(handler).oneshot(plain_get()).await;
    assert_eq!(response.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn the_first_close_is_the_one_that_stays() {
    let streams = immediate();
    let mut permit = None;
    let handler = service_fn(|request: Request<()>| {
        permit = request.extensions().get::<Permit>().cloned();
        pending::<Result<Response<Full<Bytes>>, Infallible>>()
    });
    let _handling = ShutdownLayer::new(&streams).layer(handler).call(plain_get());
    streams.drain();
    streams.resume().unwrap();
    streams.force();
    assert_eq!(permit.unwrap().closed().await.reason(), Reason::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_close_interrupts_no_handler_and_a_whole_answer_counts_as_finished() {
    for (method, is_read, expected) in
        [("GET", true, [1, 0]), ("HEAD", false, [1, 0]), ("GET", false, [0, 1])]
    {
        let streams = immediate();
        let handler = service_fn(|_| sleep(GRACE).map(|()| page()));
        let response = ShutdownLayer::new(&streams).layer(handler).call(request(method, "/", &[]));
        assert_eq!(streams.shutdown().await.counts().closed(), 1);
        let body = response.await.unwrap().into_body();
        if is_read {
            assert_eq!(body.collect().await.unwrap().to_bytes(), "page");
        } else {
            drop(body);
        }
        let [finished, _, closed, ..] = counts(&streams);
        assert_eq!([finished, closed], expected, "{method} {is_read}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_a_middleware_discards_leaves_its_replacement_to_be_followed() {
    let streams = immediate();
    let (writer, replacement) = source(SSE);
    let mut replacement = Some(replacement);
    let replaces = service_fn(|request| {
        drop(through(&streams, request, source(SSE).1));
        ready(Ok::<_, Infallible>(replacement.take().unwrap()))
    });
    let response = ShutdownLayer::new(&streams).layer(replaces).oneshot(get()).await.unwrap();
    let mut reader = Reader::new(response);
    reader.read();
    streams.shutdown();
    assert_eq!(reader.read().names(), ["shutdown"]);
    assert!(writer.is_dropped());
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_known_by_the_time_that_its_consumer_has_seen_it() {
    let streams = immediate();
    let feeds = streams.scope("feeds").build();
    let (writer, mut reader, feed) =
        open_after(&streams, get(), SSE, || feeds.track(stream::pending::<()>()));
    feeds.shutdown();
    feed.for_each(|_| ready(())).await;
    drop(writer);
    assert_eq!(reader.read().names(), ["shutdown"]);
}

#[tokio::test(start_paused = true)]
async fn the_flush_timeout_runs_for_a_body_that_is_never_polled() {
    let streams = immediate();
    let (writer, mut reader) = open(&streams, SSE);
    writer.send("data: half");
    reader.read();
    streams.shutdown();
    sleep(Duration::from_millis(5001)).await;
    assert!(reader.was_woken() && reader.read().error.is_some());
}
