//! Which of tonic's errors are resumed after, with real connections.

use std::convert::Infallible;

use axum::body::Body;
use futures::StreamExt;
use stream_shutdown::{BoxError, ShutdownManager, client};
use tokio::io::AsyncReadExt;
use tonic::{Code, Status};

use crate::client::{dead_address, listen, serve_ticker, soon};
use crate::script::millis;
use crate::ticker::proto::TicksRequest;
use crate::ticker::proto::ticker_client::TickerClient;

/// The ids, the error that was passed on, and how often it was opened. It retries twice.
async fn subscribe(url: &str, request: TicksRequest) -> (Vec<u64>, Option<BoxError>, usize) {
    let mut openings = 0;
    let open = |after, _| {
        openings += 1;
        async move {
            let mut client = TickerClient::connect(url.to_owned()).await?;
            Ok(client.ticks(TicksRequest { after, ..request }).await?.into_inner())
        }
    };
    let ticks = client::resume(0, open, |after, tick| *after = tick.id);
    let items = soon(ticks.max_retries(2).max_wait(millis(10)).collect::<Vec<_>>()).await;
    assert!(items.iter().filter(|item| item.is_err()).count() <= 1);
    let ids = items.iter().flatten().map(|tick| tick.id).collect();
    (ids, items.into_iter().find_map(Result::err), openings)
}

fn code(error: Option<BoxError>) -> Code {
    error.unwrap().downcast::<Status>().unwrap().code()
}

/// Answers every call with the same response.
async fn serve(
    response: impl Fn() -> http::Response<Body> + Clone + Send + Sync + 'static,
) -> String {
    let (listener, url) = listen().await;
    let app = axum::Router::new().fallback(move || std::future::ready(response()));
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

#[tokio::test]
async fn a_call_that_ends_with_ok_is_the_end() {
    let url = serve_ticker(&ShutdownManager::close_immediately()).await;
    let request = TicksRequest { count: Some(3), every_ms: Some(0), ..Default::default() };
    let (ids, error, openings) = subscribe(&url, request).await;
    assert_eq!((ids, error.is_none(), openings), (vec![1, 2, 3], true, 1));
}

#[tokio::test]
async fn a_handlers_status_is_passed_on_even_with_the_code_of_a_broken_connection() {
    for sent in [Code::Unknown, Code::Internal, Code::Cancelled, Code::NotFound] {
        let url = serve(move || Status::new(sent, "from the handler").into_http()).await;
        let (_, error, openings) = subscribe(&url, TicksRequest::default()).await;
        assert_eq!((code(error), openings), (sent, 1));
    }
}

/// Answers as nginx's `grpc_pass` does when its backend is down, or a limit or a rule forbids the call.
async fn serve_page(status: u16, page: &'static str) -> String {
    let response =
        move || http::Response::builder().status(status).header("content-type", "text/html");
    serve(move || response().body(page.into()).unwrap()).await
}

const PAGE: &str = "<html><head><title>From the proxy</title></head></html>";

#[tokio::test]
async fn a_proxys_unavailable_and_the_pages_that_mean_it_are_retried_to_the_limit() {
    let mut urls = vec![serve(|| Status::unavailable("no healthy upstream").into_http()).await];
    for status in [429, 502, 503, 504] {
        urls.extend([serve_page(status, PAGE).await, serve_page(status, "").await]);
    }
    for url in urls {
        let (_, error, openings) = subscribe(&url, TicksRequest::default()).await;
        assert_eq!((error.is_some(), openings), (true, 3), "{error:?}");
    }
}

#[tokio::test]
async fn any_other_page_is_one_error_and_the_end() {
    for status in [200, 400, 401, 403, 404, 500] {
        let (_, error, openings) =
            subscribe(&serve_page(status, PAGE).await, TicksRequest::default()).await;
        assert!(error.unwrap().to_string().contains(&format!("status: {status}")));
        assert_eq!(openings, 1, "{status}");
    }
}

#[tokio::test]
async fn a_message_that_is_too_large_is_one_error_and_the_end() {
    let url = serve(|| http::Response::new(chunk(b"\0\x7f\0\0\0and the start of it"))).await;
    let (_, error, openings) = subscribe(&url, TicksRequest::default()).await;
    assert_eq!((code(error), openings), (Code::OutOfRange, 1));
}

#[tokio::test]
async fn a_deadline_that_a_tonic_server_notices_first_is_retried_to_the_limit() {
    let url = serve(|| Status::from_error(Box::new(tonic::TimeoutExpired(()))).into_http()).await;
    let (_, error, openings) = subscribe(&url, TicksRequest::default()).await;
    assert_eq!((code(error), openings), (Code::Cancelled, 3));
}

#[test]
fn the_manual_has_the_recipe_that_is_tested() {
    let recipe = include_str!("tonic_recipe.rs");
    let function = &recipe[recipe.find("pub fn").unwrap()..];
    assert!(include_str!("../../docs/resuming.md").contains(function));
}

#[tokio::test]
async fn an_address_that_is_no_url_is_not_retried() {
    let (_, error, openings) = subscribe("no url", TicksRequest::default()).await;
    assert!(error.unwrap().is::<tonic::transport::Error>());
    assert_eq!(openings, 1);
}

#[tokio::test]
async fn a_refused_connection_and_one_that_is_hung_up_are_retried_to_the_limit() {
    let (_reserved, dead) = dead_address();
    let (listener, rude) = listen().await;
    tokio::spawn(async move {
        while let Ok((mut connection, _)) = listener.accept().await {
            let _ = connection.read_u8().await;
        }
    });
    for url in [dead, rude] {
        let (_, error, openings) = subscribe(&url, TicksRequest::default()).await;
        assert_eq!((error.is_some(), openings), (true, 3), "{error:?}");
    }
}

#[tokio::test]
async fn a_body_that_is_reset_or_cut_short_is_retried_to_the_limit() {
    let bodies: [(fn() -> Body, Code); 3] = [
        (|| Body::from_stream(futures::stream::iter([Err::<&[u8], _>("reset")])), Code::Internal),
        (|| chunk(b""), Code::Unknown),
        (|| chunk(&[0, 0, 0, 0, 9, 8]), Code::Internal),
    ];
    for (body, expected) in bodies {
        let url = serve(move || http::Response::new(body())).await;
        let (_, error, openings) = subscribe(&url, TicksRequest::default()).await;
        assert_eq!((code(error), openings), (expected, 3));
    }
}

fn chunk(bytes: &'static [u8]) -> Body {
    Body::from_stream(futures::stream::iter([Ok::<_, Infallible>(bytes)]))
}
