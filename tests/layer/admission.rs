//! What a new request gets while admission is closed.

use std::convert::Infallible;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{Request, Response, StatusCode, Version};
use http_body_util::Full;
use stream_shutdown::http::{BodyEnding, ShutdownLayer, Verdict};
use stream_shutdown::{Permit, ShutdownManager, Stage};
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
    for request in [event_source(), get()] {
        let (reader, _) = ask(&streams, request, SSE);
        assert_eq!(reader.head.status, StatusCode::OK);
        assert_eq!(reader.header("access-control-allow-origin"), Some("*"));
        let [event] = &reader.events()[..] else { panic!() };
        assert_eq!((event.json()["reason"].as_str(), event.retry), (Some("refused"), Some(2500)));
        assert!(reader.ended);
    }
    assert_eq!(counts(&streams), [0, 0, 0, 2, 1]);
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
async fn a_post_for_nothing_but_events_gets_503_before_its_handler() {
    let (streams, _permit) = draining();
    let accepts: [&[_]; 3] = [
        &[("accept", SSE)],
        &[("accept", "Text/Event-Stream;q=0.9,")],
        &[("accept", "application/json; Q=0.0"), ("accept", SSE)],
    ];
    for headers in accepts {
        let (reader, ran) = ask(&streams, request("POST", "/", headers), SSE);
        assert_eq!((reader.head.status.as_u16(), ran), (503, false));
        assert_eq!(reader.header("retry-after"), Some("3"));
        assert_eq!(reader.header("shutdown-reason"), Some("refused"));
        assert_eq!(reader.header("content-type"), Some("text/plain; charset=utf-8"));
        let cause = "draining: shutdown in progress: refused in scope \"root\"; retry in 2.5s\n";
        assert_eq!((reader.text(), reader.ended), (cause, true));
    }
    assert_eq!(counts(&streams), [0, 0, 0, 3, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_post_that_also_takes_json_is_served_and_its_stream_closed_with_the_rest() {
    let accepts: [&[_]; 5] = [
        &[],
        &[("accept", "*/*")],
        &[("accept", "application/json")],
        &[("accept", "application/json, text/event-stream")],
        &[("accept", "application/json;q=0.001"), ("accept", SSE)],
    ];
    for headers in accepts {
        let (streams, _permit) = draining();
        let post = || request("POST", "/", headers);
        let (whole, mut finishes) = open_for(&streams, post(), SSE);
        let (_endless, mut closed) = open_for(&streams, post(), SSE);
        whole.send("data: the answer\n\n");
        drop(whole);
        assert!(finishes.read().ended && finishes.error.is_none());
        assert_eq!(finishes.text(), "data: the answer\n\n");

        streams.closed().await;
        assert!(closed.read().read().error.is_some());
        let (late, ran) = ask(&streams, post(), SSE);
        assert_eq!((late.head.status.as_u16(), ran), (503, true));
        assert_eq!(late.header("access-control-allow-origin"), Some("*"));
        assert_eq!(counts(&streams), [1, 0, 2, 1, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_logged_without_its_query() {
    let ((streams, _permit), logs) = (draining(), crate::logs::Logs::capture());
    ask(&streams, request("POST", "/chat?key=secret", &[("accept", SSE)]), SSE);
    ask(&streams, request("GET", "/feed", &[]), SSE);
    ask(&streams, get(), "text/html");
    let line =
        |path| format!(r#"DEBUG refused a request scope="root" stage=draining path="{path}""#);
    assert_eq!(logs.take("DEBUG"), ["/chat", "/feed"].map(line));
}

#[tokio::test(start_paused = true)]
async fn a_grpc_method_that_has_streamed_gets_trailers_only_before_its_handler() {
    let streams = manager(GRACE);
    let layer = ShutdownLayer::new(&streams);
    let (_writer, mut open) = open_for(layer.clone(), call("/shop.Orders/Watch"), GRPC);
    open.read();
    let (reply, mut unary) = open_for(layer.clone(), call("/shop.Orders/Get"), GRPC);
    reply.send(message(b"one"));
    reply.send_ok_status();
    unary.read();
    streams.shutdown();

    assert!(ask(layer.clone(), call("/shop.Orders/Get"), GRPC).1);
    let (reader, ran) = ask(layer, call("/shop.Orders/Watch"), GRPC);
    assert_eq!((reader.head.status.as_u16(), ran), (200, false));
    assert_eq!(reader.header("content-type"), Some(GRPC));
    assert_eq!(reader.header("grpc-status"), Some("14"));
    assert_eq!(reader.header("grpc-retry-pushback-ms"), Some("2500"));
    // Otherwise hyper would not end the stream with the headers.
    assert!(reader.body.is_end_stream() && reader.body.size_hint().exact() == Some(0));
}

#[test]
fn only_so_many_methods_are_remembered() {
    let streams = immediate();
    let layer = ShutdownLayer::new(&streams);
    let long = format!("/{}", "x".repeat(512));
    for path in [long.clone()].into_iter().chain((0..=1024).map(|number| format!("/{number}"))) {
        open_for(layer.clone(), call(&path), GRPC).1.read();
    }
    streams.drain();
    let runs = |path| ask(layer.clone(), call(path), GRPC).1;
    assert_eq!([runs("/1023"), runs("/1024"), runs(&long)], [false, true, true]);
}

#[test]
fn once_closing_has_begun_a_reply_goes_out_and_a_stream_gets_trailers_only() {
    let streams = immediate();
    streams.drain();
    for (messages, has_status, expected) in
        [(1, true, None), (0, false, Some("14")), (2, true, Some("14"))]
    {
        let (writer, response) = source(GRPC);
        (0..messages).for_each(|_| writer.send(message(b"one")));
        if has_status {
            writer.send_ok_status();
        }
        let mut reader = Reader::new(through(&streams, call("/shop.Orders/New"), response));
        assert_eq!(reader.read().header("grpc-status"), expected);
        if expected.is_none() {
            assert_eq!(
                (&reader.data, reader.trailer("grpc-status")),
                (&message(b"one"), Some("0"))
            );
        }
    }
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
async fn a_served_response_loses_keep_alive_only_on_http1_with_a_length_and_no_upgrade() {
    let streams = ShutdownManager::builder().readiness_delay(GRACE).build();
    let page = |request| through(&streams, request, Response::new(Full::<Bytes>::from("page")));
    assert!(!page(get()).headers().contains_key("connection"));
    streams.shutdown();
    assert_eq!(page(get()).headers()["connection"], "close");
    let (_writer, mut sized) = source("text/html");
    sized.headers_mut().insert("content-length", 4.into());
    assert_eq!(through(&streams, get(), sized).headers()["connection"], "close");
    assert_eq!(ask(&streams, get(), "text/html").0.header("connection"), None);
    assert_eq!(ask(&streams, get(), SSE).0.header("connection"), None);

    let mut http2 = get();
    *http2.version_mut() = Version::HTTP_2;
    assert!(!page(http2).headers().contains_key("connection"));

    let upgrade = Response::builder().status(101).header("connection", "upgrade");
    let upgrade = upgrade.body(http_body_util::Empty::new()).unwrap();
    assert_eq!(through(&streams, get(), upgrade).headers()["connection"], "upgrade");
}

#[tokio::test(start_paused = true)]
async fn a_refused_event_stream_loses_keep_alive_unless_it_will_break() {
    let (streams, _permit) = draining();
    let ending = |ending| ShutdownLayer::new(&streams).ending(ending);
    let serves_all = ShutdownLayer::new(&streams).while_draining(|_| Verdict::Serve);
    for (layer, breaks) in [
        (ShutdownLayer::new(&streams), false),
        (ending(BodyEnding::last_bytes(|_| "data: bye\n\n")), false),
        (ending(BodyEnding::broken()), true),
    ] {
        let inner = through(layer.clone(), get(), source(SSE).1);
        let nested = Reader::new(through(serves_all.clone(), get(), inner));
        for mut reader in [ask(layer, get(), SSE).0, nested] {
            // A body pauses once before it breaks.
            assert_eq!(reader.read().read().error.is_some(), breaks);
            assert_eq!(reader.header("connection"), (!breaks).then_some("close"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_stream_that_a_predicate_admits_too_late_loses_keep_alive() {
    let (streams, _permit) = draining();
    let layer = ShutdownLayer::new(&streams).while_draining(|_| Verdict::Serve);
    assert_eq!(ask(layer.clone(), get(), SSE).0.header("connection"), None);
    streams.closed().await;
    let (reader, _) = ask(layer.clone(), get(), SSE);
    assert_eq!(reader.names(), ["shutdown"]);
    assert_eq!(reader.header("connection"), Some("close"));

    let (_writer, mut compressed) = source(SSE);
    compressed.headers_mut().insert("content-encoding", "gzip".parse().unwrap());
    let mut reader = Reader::new(through(layer, get(), compressed));
    assert!(reader.read().read().error.is_some());
    assert_eq!(reader.header("connection"), None);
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

#[test]
fn the_service_gives_access_to_what_it_wraps() {
    let mut service = ShutdownLayer::new(&immediate()).layer(1);
    *service.get_mut() += 1;
    assert_eq!((*service.get_ref(), service.into_inner()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_arrives_during_the_spread_is_not_admitted() {
    let streams = ShutdownManager::builder().spread(GRACE).build();
    let _open = [(); 2].map(|()| open(&streams, SSE));
    streams.shutdown();
    assert_eq!(streams.stage(), Stage::Closing);
    let (reader, ran) = ask(&streams, request("POST", "/", &[]), SSE);
    assert!(ran);
    assert_eq!(reader.head.status, StatusCode::SERVICE_UNAVAILABLE);
}
