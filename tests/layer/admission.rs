//! What a new request gets while admission is closed.

use std::convert::Infallible;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, Version};
use http_body_util::Full;
use stream_shutdown::http::{BodyEnding, ShutdownLayer, Verdict};
use stream_shutdown::{Permit, ShutdownManager, Stage};
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::harness::*;

/// Draining, and kept there by the permit.
fn draining() -> (ShutdownManager, Permit) {
    let streams = manager(GRACE);
    let permit = streams.admit().unwrap();
    streams.shutdown();
    (streams, permit)
}

/// A drain that has ended, so that every stream is refused.
fn drained() -> ShutdownManager {
    let streams = immediate();
    streams.drain();
    streams
}

/// The response, and whether the handler ran. The handler answers with `content_type`.
async fn ask(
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
        response.headers_mut().insert("vary", "origin".parse().unwrap());
        response.headers_mut().insert("etag", "7".parse().unwrap());
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut reader = Reader::new(layer.into().layer(handler).oneshot(request).await.unwrap());
    reader.settle().await;
    (reader, ran)
}

#[tokio::test(start_paused = true)]
async fn an_event_source_keeps_its_headers_and_gets_the_event_alone() {
    let streams = drained();
    let (reader, _) = ask(&streams, get(), SSE).await;
    assert_eq!(reader.head.status, StatusCode::OK);
    assert_eq!(reader.header("access-control-allow-origin"), Some("*"));
    let [event] = &reader.events()[..] else { panic!() };
    assert_eq!((event.json()["reason"].as_str(), event.retry), (Some("refused"), Some(2500)));
    assert!(reader.ended && reader.error.is_none());
    assert_eq!(counts(&streams), [0, 0, 0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn any_other_get_of_events_gets_200_and_a_break_after_a_pause() {
    for request in [plain_get(), request("GET", "/", &[("accept", SSE)])] {
        let began = Instant::now();
        let (reader, _) = ask(&drained(), request, SSE).await;
        assert_eq!((reader.head.status.as_u16(), reader.error.is_some()), (200, true));
        assert!(reader.events().is_empty() && reader.text().ends_with("\nretry: 2500\n"));
        assert!(began.elapsed() >= Duration::from_millis(250));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_mcp_client_keeps_its_place() {
    let accept = ("accept", "application/json, text/event-stream");
    let resuming = request("GET", "/", &[accept, ("last-event-id", "41"), ("mcp-session-id", "s")]);
    let (reader, _) = ask(&drained(), resuming, SSE).await;
    let [event] = &reader.events()[..] else { panic!() };
    assert_eq!((&*event.data, event.id.as_deref(), reader.error.is_some()), ("", Some("41"), true));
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
async fn whatever_arrives_while_draining_is_served_and_its_stream_closed_with_the_rest() {
    let resuming = [("accept", SSE), ("last-event-id", "41"), ("mcp-session-id", "s")];
    let requests: [(&str, &[_]); 5] = [
        ("POST", &[]),
        ("POST", &[("accept", SSE)]),
        ("POST", &[("accept", "application/json, text/event-stream")]),
        ("GET", &[]),
        // This is how an MCP client fetches the result of a tool that is still running.
        ("GET", &resuming),
    ];
    for (method, headers) in requests {
        let (streams, _permit) = draining();
        let (whole, mut finishes) = open_for(&streams, request(method, "/", headers), SSE);
        let (_endless, mut closed) = open_for(&streams, request(method, "/", headers), SSE);
        whole.send("data: the answer\n\n");
        drop(whole);
        assert!(finishes.read().ended && finishes.error.is_none());
        assert_eq!(finishes.text(), "data: the answer\n\n");

        streams.closed().await;
        assert!(closed.settle().await.error.is_some());
        assert_eq!(counts(&streams), [1, 0, 2, 0, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn once_closing_has_begun_a_posts_stream_gets_503_with_the_handlers_cors_headers() {
    let streams = drained();
    let (reader, ran) = ask(&streams, request("POST", "/", &[("accept", SSE)]), SSE).await;
    assert_eq!((reader.head.status.as_u16(), ran), (503, true));
    assert_eq!(reader.header("access-control-allow-origin"), Some("*"));
    assert_eq!((reader.header("vary"), reader.header("etag")), (Some("origin"), None));
    assert_eq!(reader.header("retry-after"), Some("3"));
    assert_eq!(reader.header("shutdown-reason"), Some("refused"));
    assert_eq!(reader.header("content-type"), Some("text/plain; charset=utf-8"));
    assert!(reader.text().starts_with("drained: shutdown in progress: refused in scope \"root\""));
    assert_eq!(counts(&streams), [0, 0, 0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_logged_without_its_query() {
    let (streams, logs) = (drained(), crate::logs::Logs::capture());
    ask(&streams, request("POST", "/chat?key=secret", &[("accept", SSE)]), SSE).await;
    ask(&streams, request("GET", "/feed", &[]), SSE).await;
    ask(&streams, get(), "text/html").await;
    let line =
        |path| format!("DEBUG refused a request scope=\"root\" stage=drained path=\"{path}\"");
    assert_eq!(logs.take("DEBUG"), ["/chat", "/feed"].map(line));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_learnt_from_a_method_that_has_streamed_or_was_slow() {
    let streams = manager(GRACE);
    let layer = ShutdownLayer::new(&streams);
    let (_writer, mut open) = open_for(layer.clone(), call("/shop.Orders/Get"), GRPC);
    open.settle().await;
    streams.shutdown();

    let (reply, mut unary) = open_for(layer, call("/shop.Orders/Get"), GRPC);
    reply.send(message(b"one"));
    reply.send_ok_status();
    assert_eq!(unary.read().trailer("grpc-status"), Some("0"));
}

#[tokio::test(start_paused = true)]
async fn once_closing_has_begun_what_is_ready_goes_out_and_a_stream_that_waits_gets_trailers_only()
{
    // How many messages the body has, when they come, whether it then ends, and the status after them.
    let cases = [
        (1, 0, true, Some("0")),
        (1, 20, true, Some("0")),
        (2, 0, true, Some("0")),
        (1, 0, false, Some("14")),
        (0, 0, false, None),
    ];
    for (messages, delay, has_status, status) in cases {
        let ((writer, response), streams) = (source(GRPC), drained());
        let write = async {
            if delay > 0 {
                sleep(Duration::from_millis(delay)).await;
            }
            (0..messages).for_each(|_| writer.send(message(b"one")));
            has_status.then(|| writer.send_ok_status());
        };
        let ((), mut reader) =
            tokio::join!(biased; write, answer(&streams, call("/shop.Orders/New"), response));
        if status.is_none() {
            assert_eq!(reader.header("content-type"), Some(GRPC));
            assert_eq!(reader.header("grpc-status"), Some("14"));
            assert_eq!(reader.header("grpc-retry-pushback-ms"), Some("2500"));
            // Otherwise hyper would not end the stream with the headers.
            assert!(reader.body.is_end_stream() && reader.body.size_hint().exact() == Some(0));
        } else {
            assert_eq!(reader.settle().await.trailer("grpc-status"), status);
            assert_eq!(reader.data, message(b"one").repeat(messages));
            assert_eq!(reader.header("grpc-status"), None);
        }
        drop(reader);
        assert_eq!(counts(&streams), [u64::from(has_status), 0, 0, u64::from(!has_status), 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn ordinary_requests_are_served_even_then() {
    let requests = [
        (request("POST", "/shop.Orders/Get", &[("content-type", "application/grpc-web")]), "x/y"),
        (request("POST", "/", &[]), "text/html"),
        (get(), "text/html"),
    ];
    for (request, content_type) in requests {
        let (reader, ran) = ask(&drained(), request, content_type).await;
        assert!(ran && reader.head.status == 200 && !reader.ended);
    }
}

#[tokio::test(start_paused = true)]
async fn a_predicate_can_refuse_anything_but_a_preflight_in_its_own_protocol() {
    let (streams, _permit) = draining();
    let layer = ShutdownLayer::new(&streams).while_draining(|_| Verdict::Refuse);

    let (page, ran) = ask(layer.clone(), plain_get(), "text/html").await;
    assert_eq!(
        (page.head.status.as_u16(), page.header("retry-after"), ran),
        (503, Some("3"), false)
    );
    let (health, ran) = ask(layer.clone(), call("/grpc.health.v1.Health/Check"), GRPC).await;
    assert_eq!((health.header("grpc-status"), ran), (Some("14"), false));
    for content_type in [SSE, "text/html"] {
        let (events, _) = ask(layer.clone(), get(), content_type).await;
        assert_eq!((events.head.status.as_u16(), events.names()), (200, vec!["shutdown".into()]));
        assert_eq!(events.header("access-control-allow-origin"), Some("*"));
    }
    assert_eq!(counts(&streams), [0, 0, 0, 4, 1]);

    let preflight = request("OPTIONS", "/", &[("access-control-request-method", "GET")]);
    let (preflight, ran) = ask(layer, preflight, "text/plain").await;
    assert_eq!((preflight.head.status.as_u16(), ran), (200, true));
}

#[tokio::test(start_paused = true)]
async fn a_predicate_cannot_admit_a_stream_after_the_deadline() {
    let (streams, _permit) = draining();
    let layer = ShutdownLayer::new(&streams).while_draining(|_| Verdict::Serve);
    let (_writer, mut events) = open(layer.clone(), SSE);
    assert!(!events.read().ended);

    streams.closed().await;
    assert_eq!(events.read().events()[0].json()["reason"], "closed");
    assert_eq!(ask(layer, get(), SSE).await.0.names(), ["shutdown"]);
}

#[tokio::test(start_paused = true)]
async fn a_predicate_is_not_asked_while_admission_is_open() {
    let layer = ShutdownLayer::new(&immediate()).while_draining(|_| Verdict::Refuse);
    let (reader, ran) = ask(layer, get(), "text/html").await;
    assert!(ran && reader.head.status == 200 && reader.header("connection").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_served_response_loses_keep_alive_on_http1_unless_it_is_an_upgrade_or_undici_would_miss_a_break()
 {
    let streams = ShutdownManager::builder().readiness_delay(GRACE).build();
    let page = |request| through(&streams, request, Response::new(Full::<Bytes>::from("page")));
    assert!(!page(get()).headers().contains_key("connection"));
    streams.shutdown();
    assert_eq!(page(get()).headers()["connection"], "close");
    let (_writer, mut sized) = source("text/html");
    sized.headers_mut().insert("content-length", 4.into());
    assert_eq!(through(&streams, get(), sized).headers()["connection"], "close");
    let clients: [(&[_], bool); 7] = [
        (&[KEEP_ALIVE], true),
        (&[KEEP_ALIVE, ("user-agent", "node")], true),
        (&[KEEP_ALIVE, ("user-agent", "Apache-HttpClient/5.2.1 (Java/17)")], false),
        (&[KEEP_ALIVE, ("user-agent", "my-sdk/1 apache-httpasyncclient/5")], false),
        (&[("connection", "Keep-Alive")], false),
        (&[("connection", "close")], false),
        (&[("user-agent", "Python/3.11 aiohttp/3.14")], false),
    ];
    for (headers, may_be_undici) in clients {
        for content_type in ["text/html", SSE] {
            let (reader, _) = ask(&streams, request("POST", "/", headers), content_type).await;
            let expected = match may_be_undici {
                true => [Some("keep-alive"), Some("timeout=0")],
                false => [Some("close"), None],
            };
            assert_eq!(["connection", "keep-alive"].map(|it| reader.header(it)), expected);
        }
    }

    let mut http2 = get();
    *http2.version_mut() = Version::HTTP_2;
    assert!(!page(http2).headers().contains_key("connection"));

    let upgrade = Response::builder().status(101).header("connection", "upgrade");
    let upgrade = upgrade.body(http_body_util::Empty::new()).unwrap();
    assert_eq!(through(&streams, get(), upgrade).headers()["connection"], "upgrade");
}

#[tokio::test(start_paused = true)]
async fn a_refused_event_stream_loses_keep_alive_unless_it_will_break() {
    let streams = drained();
    let ending = |ending| ShutdownLayer::new(&streams).ending(ending);
    for (layer, breaks) in [
        (ShutdownLayer::new(&streams), false),
        (ending(BodyEnding::last_bytes(|_| "data: bye\n\n")), false),
        (ending(BodyEnding::broken()), true),
    ] {
        let (_writer, response) = source(SSE);
        let nested = through_both([(&streams).into(), layer.clone()], get(), response);
        for mut reader in [ask(layer, get(), SSE).await.0, Reader::new(nested)] {
            assert_eq!(reader.settle().await.error.is_some(), breaks);
            assert_eq!(
                reader.header("connection"),
                Some(if breaks { "keep-alive" } else { "close" })
            );
        }
    }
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
#[tokio::test(start_paused = true)]
async fn while_a_lifecycle_starts_only_probes_reach_their_handlers_and_the_rest_wait() {
    const START: Duration = Duration::from_millis(1500);
    let judge = |verdict| move |it: &_| ShutdownLayer::new(it).while_draining(move |_| verdict);
    let preflight = request("OPTIONS", "/", &[("access-control-request-method", "GET")]);
    let cases = [
        (Verdict::Usual, plain_get(), START),
        (Verdict::Usual, get(), START),
        (Verdict::Usual, call("/shop.Orders/healthz"), START),
        (Verdict::Refuse, preflight, START),
        (Verdict::Refuse, get(), START),
        (Verdict::Usual, request("GET", "/healthz", &[]), Duration::ZERO),
        (Verdict::Usual, request("GET", "/internal/readyz?verbose", &[]), Duration::ZERO),
        (Verdict::Usual, call("/grpc.health.v1.Health/Check"), Duration::ZERO),
        (Verdict::Serve, get(), Duration::ZERO),
    ];
    for ((verdict, request, waits), succeeds) in
        cases.iter().flat_map(|case| [(case.clone(), true), (case.clone(), false)])
    {
        let lifecycle = stream_shutdown::lifecycle::Lifecycle::new();
        let streams = immediate().register_shutdown(&lifecycle);
        lifecycle.on_start(stream_shutdown::lifecycle::Phase::RESOURCES, "migrate", async move {
            sleep(START).await;
            if succeeds { Ok(()) } else { Err("no database".into()) }
        });
        let (began, ran_at) = (Instant::now(), std::cell::Cell::new(None));
        let handler = service_fn(async |_| {
            ran_at.set(Some(began.elapsed()));
            Ok::<_, Infallible>(Response::new(Full::<Bytes>::from("page")))
        });
        let is_plain = request.headers().is_empty();
        let asking = async {
            judge(verdict)(&streams).layer(handler).oneshot(request).await.unwrap().status()
        };
        let (got, _) = tokio::join!(asking, lifecycle.run_until(sleep(2 * START)));
        if succeeds || waits.is_zero() {
            assert_eq!((ran_at.get(), got.as_u16()), (Some(waits), 200));
        } else {
            assert_eq!(ran_at.get(), None);
            assert!(got == StatusCode::SERVICE_UNAVAILABLE || !is_plain);
            assert_eq!(streams.report().counts().finished(), 0);
        }
    }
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
    let (reader, ran) = ask(&streams, request("POST", "/", &[]), SSE).await;
    assert!(ran);
    assert_eq!(reader.head.status, StatusCode::SERVICE_UNAVAILABLE);
}
