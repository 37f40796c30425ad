//! What a new request gets while admission is closed.

use std::convert::Infallible;
use std::task::{Context, Poll, Waker};

use http::{Request, Response, StatusCode, Version};
use stream_shutdown::http::{ShutdownLayer, Verdict};
use stream_shutdown::{Permit, ShutdownManager};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::harness::*;

/// Draining, and kept there by the permit.
fn draining() -> (ShutdownManager, Permit) {
    let streams = manager(GRACE);
    let permit = streams.admit().unwrap();
    streams.shutdown();
    (streams, permit)
}

/// The response, and whether the handler ran. The handler answers with `content_type`.
fn ask(
    layer: impl Into<ShutdownLayer>,
    request: Request<()>,
    content_type: &str,
) -> (Reader, bool) {
    let (_writer, response) = source(content_type);
    let (mut response, mut ran) = (Some(response), false);
    let handler = service_fn(|_| {
        ran = true;
        let mut response = response.take().unwrap();
        response.headers_mut().insert("access-control-allow-origin", "*".parse().unwrap());
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let answer = futures::executor::block_on(layer.into().layer(handler).oneshot(request));
    let mut reader = Reader::new(answer.unwrap());
    reader.read();
    (reader, ran)
}

fn event_source() -> Request<()> {
    request("GET", "/", &[("accept", SSE)])
}

#[tokio::test(start_paused = true)]
async fn an_event_stream_keeps_its_headers_and_gets_the_event_alone() {
    let (streams, _permit) = draining();
    for request in [event_source(), get(), request("POST", "/", &[("accept", "*/*")])] {
        let (reader, _) = ask(&streams, request, SSE);
        assert_eq!(reader.head.status, StatusCode::OK);
        assert_eq!(reader.header("access-control-allow-origin"), Some("*"));
        let [event] = &reader.events()[..] else { panic!() };
        assert_eq!((event.json()["reason"].as_str(), event.retry), (Some("refused"), Some(2500)));
        assert!(reader.ended);
    }
    assert_eq!(counts(&streams), [0, 0, 0, 3, 1]);
}

#[test]
fn a_refusal_is_plain_even_if_the_stream_was_to_be_compressed() {
    let streams = immediate();
    streams.drain();
    let (writer, mut response) = source(SSE);
    response.headers_mut().insert("content-encoding", "gzip".parse().unwrap());
    let mut reader = Reader::new(through(&streams, get(), response));
    assert!(writer.is_dropped());
    assert_eq!(reader.header("content-encoding"), None);
    assert_eq!(reader.read().names(), ["shutdown"]);
}

#[tokio::test(start_paused = true)]
async fn a_post_for_events_gets_503_before_its_handler() {
    let (streams, _permit) = draining();
    let accepts: [&[_]; 3] = [
        &[("accept", SSE)],
        &[("accept", "application/json, Text/Event-Stream;q=0.9")],
        &[("accept", "application/json"), ("accept", SSE)],
    ];
    for headers in accepts {
        let (reader, ran) = ask(&streams, request("POST", "/", headers), SSE);
        assert_eq!((reader.head.status.as_u16(), ran), (503, false));
        assert_eq!(reader.header("retry-after"), Some("3"));
        assert_eq!(reader.header("shutdown-reason"), Some("refused"));
        assert!(reader.ended && reader.data.is_empty());
    }
    assert_eq!(counts(&streams), [0, 0, 0, 3, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_grpc_call_gets_trailers_only_before_its_handler() {
    let (streams, _permit) = draining();
    let (reader, ran) = ask(&streams, call("/shop.Orders/Watch"), GRPC);
    assert_eq!((reader.head.status.as_u16(), ran), (200, false));
    assert_eq!(reader.header("content-type"), Some(GRPC));
    assert_eq!(reader.header("grpc-status"), Some("14"));
    assert_eq!(reader.header("grpc-retry-pushback-ms"), Some("2500"));
    // Otherwise hyper would not end the stream with the headers.
    assert!(reader.body.is_end_stream() && reader.body.size_hint().exact() == Some(0));
}

#[tokio::test(start_paused = true)]
async fn health_checks_and_ordinary_requests_are_served() {
    let (streams, _permit) = draining();
    let requests = [
        (call("/grpc.health.v1.Health/Check"), GRPC),
        (request("POST", "/shop.Orders/Get", &[("content-type", "application/grpc-web")]), "x/y"),
        (request("POST", "/", &[]), "text/html"),
        (event_source(), "text/html"),
    ];
    for (request, content_type) in requests {
        let (reader, ran) = ask(&streams, request, content_type);
        assert!(ran && reader.head.status == 200 && !reader.ended);
    }
    let (reader, _) = ask(&streams, request("GET", "/grpc.health.v1.Health/Check", &[]), SSE);
    assert_eq!(reader.names(), ["shutdown"]);
}

#[tokio::test(start_paused = true)]
async fn a_predicate_can_refuse_anything_in_its_own_protocol() {
    let (streams, _permit) = draining();
    let layer = ShutdownLayer::new(&streams).while_draining(|_| Verdict::Refuse);

    let (page, ran) = ask(layer.clone(), get(), "text/html");
    assert_eq!(
        (page.head.status.as_u16(), page.header("retry-after"), ran),
        (503, Some("3"), false)
    );
    let (health, ran) = ask(layer.clone(), call("/grpc.health.v1.Health/Check"), GRPC);
    assert_eq!((health.header("grpc-status"), ran), (Some("14"), false));
    let (events, _) = ask(layer.clone(), event_source(), SSE);
    assert_eq!((events.head.status.as_u16(), events.names()), (200, vec!["shutdown".to_owned()]));
    let (page_in_disguise, _) = ask(layer, event_source(), "text/html");
    assert_eq!(page_in_disguise.head.status, 503);
    assert_eq!(counts(&streams), [0, 0, 0, 4, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_predicate_can_admit_streams_until_the_deadline() {
    let (streams, _permit) = draining();
    let layer = ShutdownLayer::new(&streams).while_draining(|_| Verdict::Serve);
    let (_writer, mut events) = open(layer.clone(), SSE);
    assert!(!events.read().ended);
    assert!(ask(layer.clone(), call("/shop.Orders/Watch"), GRPC).1);

    streams.closed().await;
    assert_eq!(events.read().events()[0].json()["reason"], "closed");
    assert_eq!(ask(layer, event_source(), SSE).0.names(), ["shutdown"]);
}

#[test]
fn a_predicate_is_not_asked_while_admission_is_open() {
    let layer = ShutdownLayer::new(&immediate()).while_draining(|_| Verdict::Refuse);
    let (reader, ran) = ask(layer, get(), "text/html");
    assert!(ran && reader.head.status == 200 && reader.header("connection").is_none());
}

#[tokio::test(start_paused = true)]
async fn only_http1_loses_keep_alive_and_not_for_an_upgrade() {
    let (streams, _permit) = draining();
    assert_eq!(ask(&streams, get(), "text/html").0.header("connection"), Some("close"));

    let mut http2 = get();
    *http2.version_mut() = Version::HTTP_2;
    assert_eq!(ask(&streams, http2, "text/html").0.header("connection"), None);

    let upgrade = Response::builder().status(101).header("connection", "upgrade");
    let upgrade = upgrade.body(http_body_util::Empty::new()).unwrap();
    assert_eq!(through(&streams, get(), upgrade).headers()["connection"], "upgrade");
}

#[test]
fn the_service_is_ready_when_the_handler_is() {
    struct Busy;
    impl Service<Request<()>> for Busy {
        type Response = Response<Source>;
        type Error = Infallible;
        type Future = std::future::Pending<Result<Self::Response, Infallible>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
            Poll::Pending
        }

        fn call(&mut self, _: Request<()>) -> Self::Future {
            std::future::pending()
        }
    }
    let mut service = ShutdownLayer::new(&immediate()).layer(Busy);
    assert!(service.poll_ready(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[cfg(feature = "lifecycle")]
#[test]
fn while_a_lifecycle_starts_only_probes_reach_their_handlers() {
    let lifecycle = stream_shutdown::lifecycle::Lifecycle::new();
    let streams = immediate().register_shutdown(&lifecycle);
    for (request, is_served) in [
        (get(), false),
        (call("/shop.Orders/healthz"), false),
        (request("GET", "/healthz", &[]), true),
        (request("GET", "/internal/readyz?verbose", &[]), true),
        (call("/grpc.health.v1.Health/Check"), true),
    ] {
        assert_eq!(ask(&streams, request, "text/plain").1, is_served);
    }
    assert!(
        ask(ShutdownLayer::new(&streams).while_draining(|_| Verdict::Serve), get(), "text/plain").1
    );
}
