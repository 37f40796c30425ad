//! Reading the error back, from real responses and from those of strangers.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::response::sse::{Event, Sse};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use stream_shutdown::tonic::to_status;
use stream_shutdown::{BoxError, Reason, ShutdownInProgress, ShutdownManager};
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use crate::client::{listen, serve_ticker, soon};
use crate::script::{millis, shutdown};
use crate::ticker::proto::TicksRequest;
use crate::ticker::proto::ticker_client::TickerClient;

const ODD_TEXT: [&str; 4] =
    ["plain", " café 100% %41 + \"x\" ", "a\r\n\r\ndata: b\0\t\\", "🦀\u{2028}"];

type Details = (Reason, String, Duration, Option<String>, bool);

fn details(error: Option<ShutdownInProgress>) -> Details {
    let error = error.expect("no error was read");
    let hand_over = error.hand_over().map(str::to_owned);
    (error.reason(), error.scope().to_owned(), error.retry_after(), hand_over, error.server_stays())
}

/// A scope, what to drain in order to stop it, and what its clients should then read.
fn cases() -> impl Iterator<Item = (ShutdownManager, ShutdownManager, impl Fn(Reason) -> Details)> {
    ODD_TEXT.into_iter().flat_map(|text| [(text, true), (text, false)]).map(|(text, stays)| {
        let root = ShutdownManager::builder().retry_after(millis(1234)..=millis(1234)).build();
        let scope = root.scope(text).build();
        root.hand_over(text).unwrap();
        let expected = move |reason| (reason, text.into(), millis(1234), Some(text.into()), stays);
        (scope.clone(), if stays { scope } else { root }, expected)
    })
}

async fn ask_for_events(method: &str, url: &str) -> Response<Incoming> {
    let address = url.strip_prefix("http://").unwrap();
    let connection = TokioIo::new(tokio::net::TcpStream::connect(address).await.unwrap());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(connection).await.unwrap();
    tokio::spawn(connection);
    let request = Request::builder().method(method).header("accept", "text/event-stream");
    let request = request.header("cache-control", "no-cache").header("user-agent", "Mozilla/5.0");
    soon(sender.send_request(request.body(Empty::<Bytes>::new()).unwrap())).await.unwrap()
}

#[tokio::test]
async fn it_round_trips_through_the_shutdown_event_and_a_503() {
    for (scope, to_drain, expected) in cases() {
        let (listener, url) = listen().await;
        let events = async || Sse::new(futures::stream::pending::<Result<Event, Infallible>>());
        let app = Router::new().fallback(events);
        tokio::spawn(stream_shutdown::axum::serve(listener, app, &scope).into_future());

        let open = ask_for_events("GET", &url).await;
        to_drain.drain();
        let body = soon(open.into_body().collect()).await.unwrap().to_bytes();
        let body = String::from_utf8_lossy(&body);
        let data = body.lines().find_map(|line| line.strip_prefix("data:")).unwrap();
        assert_eq!(details(ShutdownInProgress::from_event_data(data)), expected(Reason::Closed));
        assert_eq!(data.contains("server_stays"), expected(Reason::Closed).4);

        let refusal = ask_for_events("POST", &url).await;
        let read = details(ShutdownInProgress::from_headers(refusal.headers()));
        assert_eq!(refusal.headers().contains_key("shutdown-server-stays"), read.4);
        assert_eq!((refusal.status().as_u16(), read), (503, expected(Reason::Refused)));
    }
}

#[tokio::test]
async fn it_round_trips_through_a_grpc_ending_and_a_refusal() {
    for (scope, to_drain, expected) in cases() {
        let mut client = TickerClient::connect(serve_ticker(&scope).await).await.unwrap();
        let request = TicksRequest { every_ms: Some(1), ..Default::default() };
        let mut ticks = client.ticks(request).await.unwrap().into_inner();
        for _ in 0..2 {
            soon(ticks.message()).await.unwrap();
        }
        to_drain.drain();
        let ending = loop {
            match soon(ticks.message()).await {
                Ok(tick) => assert!(tick.is_some()),
                Err(status) => break status,
            }
        };
        assert_eq!(details(ShutdownInProgress::from_status(&ending)), expected(Reason::Closed));

        let mut client = TickerClient::connect(serve_ticker(&scope).await).await.unwrap();
        // A chat in which nothing is said has no message ready, and so is refused in place of its head.
        let refusal = soon(client.chat(futures::stream::pending())).await.unwrap_err();
        assert_eq!(details(ShutdownInProgress::from_status(&refusal)), expected(Reason::Refused));
    }
}

/// Well-formed headers with these changes. An empty value removes the header.
fn headers(changes: &[(&str, &[u8])]) -> HeaderMap {
    let plain: [(&str, &[u8]); 3] =
        [("shutdown-reason", b"closed"), ("shutdown-scope", b"root"), ("retry-after", b"2")];
    let mut headers = HeaderMap::new();
    for (name, value) in plain.iter().chain(changes) {
        let name = HeaderName::from_bytes(name.as_bytes()).unwrap();
        match value {
            [] => headers.remove(name),
            _ => headers.insert(name, HeaderValue::from_bytes(value).unwrap()),
        };
    }
    headers
}

#[test]
fn letter_case_padding_and_new_fields_make_no_difference() {
    let expected = (Reason::LifetimeReached, "é".to_owned(), millis(2000), None, true);
    let untidy = headers(&[
        ("Shutdown-Reason", b" LIFETIME_REACHED\t"),
        ("SHUTDOWN-SCOPE", b"%c3%A9 "),
        ("shutdown-server-stays", b"True"),
    ]);
    assert_eq!(details(ShutdownInProgress::from_headers(&untidy)), expected);
    let data = " {\"scope\": \"\\u00e9\",\r\n\"reason\": \"Lifetime_Reached\", \"new\": [1], \
        \"retry_after_ms\": 2000, \"server_stays\": true}\r\n";
    assert_eq!(details(ShutdownInProgress::from_event_data(data)), expected);
}

#[test]
fn a_reason_from_a_later_version_is_read_as_closed_with_its_other_details() {
    let expected = (Reason::Closed, "root".to_owned(), millis(2000), Some("b".to_owned()), true);
    let headers = headers(&[
        ("shutdown-reason", b"rebalanced"),
        ("shutdown-hand-over", b"b"),
        ("shutdown-server-stays", b"true"),
    ]);
    assert_eq!(details(ShutdownInProgress::from_headers(&headers)), expected);
    let status = Status::with_metadata(Code::Unavailable, "", MetadataMap::from_headers(headers));
    assert_eq!(details(ShutdownInProgress::from_status(&status)), expected);
    let data = r#"{"reason":"rebalanced","scope":"root","retry_after_ms":2000,"hand_over":"b",
        "server_stays":true}"#;
    assert_eq!(details(ShutdownInProgress::from_event_data(data)), expected);
}

#[test]
fn foreign_or_malformed_headers_give_none() {
    assert!(ShutdownInProgress::from_headers(&headers(&[])).is_some());
    let changes: [(&str, &[u8]); 11] = [
        ("shutdown-reason", b""),
        ("shutdown-reason", b"%FF"),
        ("shutdown-scope", b""),
        ("shutdown-scope", b"%FF"),
        ("shutdown-hand-over", b"\xff"),
        ("shutdown-hand-over", &[b'a'; 1025]),
        ("shutdown-server-stays", b"maybe"),
        ("retry-after", b""),
        ("retry-after", b"99999999999999999999999"),
        ("retry-after-ms", b"soon"),
        ("grpc-retry-pushback-ms", b"-1"),
    ];
    for change in changes {
        assert!(ShutdownInProgress::from_headers(&headers(&[change])).is_none(), "{change:?}");
    }
    let status = |code| Status::with_metadata(code, "", MetadataMap::from_headers(headers(&[])));
    assert!(ShutdownInProgress::from_status(&status(Code::Unavailable)).is_some());
    assert!(ShutdownInProgress::from_status(&status(Code::Internal)).is_none());
    assert!(
        ShutdownInProgress::from_status(&Status::unavailable("shutdown in progress")).is_none()
    );
}

#[test]
fn foreign_or_malformed_event_data_gives_none() {
    let good = r#"{"reason":"closed","scope":"root","retry_after_ms":10,"hand_over":null}"#;
    assert!(ShutdownInProgress::from_event_data(good).is_some());
    let changed =
        [("\"closed\"", "1"), ("\"root\"", "1"), ("10", "-1"), ("10", "1e99"), ("null", "7")]
            .map(|(from, to)| good.replace(from, to));
    let foreign = ["", "null", "[]", "{}", "[DONE]", &good[..20], &"[".repeat(100_000)];
    for data in changed.iter().map(String::as_str).chain(foreign) {
        assert!(ShutdownInProgress::from_event_data(data).is_none(), "{data:.80}");
    }
}

#[test]
fn the_longest_hint_that_a_stranger_can_send_is_read_and_shown() {
    let error =
        ShutdownInProgress::from_headers(&headers(&[("retry-after", b"18446744073709551615")]));
    let error = error.unwrap();
    assert_eq!(error.retry_after().as_secs(), u64::MAX);
    assert!(error.to_string().contains("retry in 18446744073709551615"));
}

#[test]
fn a_buss_error_becomes_unavailable_however_it_is_wrapped() {
    let plain = || shutdown(1234, "b");
    let wrapped: [BoxError; 3] =
        [plain(), std::io::Error::other(plain()).into(), to_status(plain()).into()];
    for error in wrapped {
        let expected = details(ShutdownInProgress::find(&*error));
        let status = to_status(error);
        assert_eq!(status.code(), Code::Unavailable);
        assert_eq!(details(ShutdownInProgress::from_status(&status)), expected);
    }
    assert_eq!(to_status(Status::not_found("")).code(), Code::NotFound);
    assert_eq!(to_status("no disk").code(), Code::Unknown);
}
