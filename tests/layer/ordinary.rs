//! Requests that are not streams.

use std::convert::Infallible;

use bytes::Bytes;
use futures::FutureExt;
use futures::channel::oneshot;
use http::{Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use stream_shutdown::Permit;
use stream_shutdown::http::ShutdownLayer;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::harness::*;

#[test]
fn a_download_is_not_cut_by_the_close_and_is_held_until_it_ends() {
    let streams = immediate();
    let (writer, mut reader) = open(&streams, "application/zip");
    writer.send("first ");
    streams.shutdown();
    writer.send("second");
    assert_eq!((reader.read().text(), streams.active()), ("first second", 1));
    drop(writer);
    assert_eq!((reader.read().ended, streams.active()), (true, 0));
}

#[test]
fn a_known_length_is_kept_even_for_events() {
    let streams = immediate();
    streams.shutdown();
    let response = Response::builder().header("content-type", SSE);
    let response =
        through(&streams, get(), response.body(Full::<Bytes>::from("data: a\n\n")).unwrap());
    assert_eq!(response.body().size_hint().exact(), Some(9));
    let mut reader = Reader::new(response);
    assert_eq!(reader.read().text(), "data: a\n\n");
    assert!(reader.body.is_end_stream());
}

#[test]
fn a_failure_or_a_declared_length_makes_events_ordinary() {
    let (_failed, mut failure) = source(SSE);
    *failure.status_mut() = http::StatusCode::BAD_GATEWAY;
    let (_sized, mut sized) = source(SSE);
    sized.headers_mut().insert("content-length", 9.into());
    for response in [failure, sized] {
        let streams = immediate();
        let mut reader = Reader::new(through(&streams, get(), response));
        streams.shutdown();
        assert_eq!(reader.read().text(), "");
    }
}

#[test]
fn a_long_chunk_keeps_its_request_in_flight_until_it_is_written() {
    for content_type in ["application/zip", GRPC] {
        for (length, in_flight) in [(16 * 1024, 1), (16 * 1024 - 1, 0)] {
            let streams = immediate();
            let (writer, response) = source(content_type);
            let sent = message(&vec![7; length - 5]);
            writer.send(&sent);
            let frame = through(&streams, get(), response).frame().now_or_never().unwrap();
            let chunk = frame.unwrap().unwrap().into_data().unwrap();
            assert_eq!((streams.active(), &chunk[..]), (in_flight, &sent[..]));
            drop(chunk);
            assert_eq!(streams.active(), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_finds_its_permit_in_the_request_and_holds_draining_open() {
    let streams = manager(GRACE);
    let handler = service_fn(async |request: Request<()>| {
        let error = request.extensions().get::<Permit>().unwrap().closed().await;
        Ok::<_, Infallible>(Response::new(Full::<Bytes>::from(error.reason().to_string())))
    });
    let answer = ShutdownLayer::new(&streams).layer(handler).call(get());
    assert_eq!(streams.shutdown().await.elapsed(), GRACE);
    assert_eq!(Reader::new(answer.await.unwrap()).read().text(), "closed");
}

#[tokio::test(start_paused = true)]
async fn a_request_from_before_the_drain_may_still_become_a_stream() {
    for (wait, reason) in [(false, None), (true, Some("closed"))] {
        let streams = manager(GRACE);
        let (answer, answered) = oneshot::channel();
        let mut answered = Some(answered);
        let handler = service_fn(|_| answered.take().unwrap());
        let response = ShutdownLayer::new(&streams).layer(handler).call(get());
        let shutdown = streams.shutdown();
        if wait {
            shutdown.await;
        }

        let (_writer, events) = source(SSE);
        answer.send(events).unwrap();
        let mut reader = Reader::new(response.await.unwrap());
        let seen = reader.read().events().pop().map(|event| event.json());
        assert_eq!(seen.as_ref().map(|data| data["reason"].as_str().unwrap()), reason);
        assert_eq!(counts(&streams), [0, 0, u64::from(wait), 0, u64::from(!wait)]);
    }
}

#[tokio::test]
async fn a_handlers_error_is_kept_and_releases_the_request() {
    let streams = immediate();
    let handler = service_fn(async |_| Err::<Response<Full<Bytes>>, _>("its own"));
    let answer = ShutdownLayer::new(&streams).layer(handler).oneshot(get()).await;
    assert_eq!((answer.unwrap_err(), streams.active()), ("its own", 0));
}

#[test]
fn an_inner_layers_chunks_can_be_kept_without_keeping_the_request() {
    let streams = immediate();
    let (writer, response) = source("application/zip");
    writer.send(vec![7; 100_000]);
    let (mut response, cached) = (Some(response), std::cell::OnceCell::new());
    let handler = service_fn(|_| std::future::ready(Ok::<_, Infallible>(response.take().unwrap())));
    let cache =
        ShutdownLayer::new(&streams).layer(handler).map_response(|mut response: Response<_>| {
            cached.get_or_init(|| BodyExt::frame(&mut response).now_or_never().unwrap());
            Response::new(Full::<Bytes>::default())
        });
    drop(ShutdownLayer::new(&streams).layer(cache).oneshot(get()).now_or_never());
    assert_eq!((cached.get().unwrap().is_some(), streams.active()), (true, 0));
}

#[test]
fn debug_needs_nothing_of_the_handler_or_its_body() {
    let layer = ShutdownLayer::new(&immediate());
    assert!(format!("{layer:?}").starts_with("ShutdownLayer { manager: ShutdownManager {"));
    let handler = service_fn(async |_| Ok::<_, Infallible>(source(SSE).1));
    let future = layer.layer(handler).call(get());
    assert_eq!(format!("{future:?}"), "ResponseFuture { .. }");
    let body = future.now_or_never().unwrap().unwrap().into_body();
    assert_eq!(format!("{body:?}"), "ShutdownBody { .. }");
}
