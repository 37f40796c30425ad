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

#[tokio::test]
async fn a_proxys_unavailable_and_its_error_page_are_retried_to_the_limit() {
    let unavailable = serve(|| Status::unavailable("no healthy upstream").into_http()).await;
    // This is what nginx's `grpc_pass` sends when its backend is down.
    let page = || {
        let page = http::Response::builder().status(502).header("content-type", "text/html");
        page.body("<html><head><title>502 Bad Gateway</title></head></html>".into()).unwrap()
    };
    for url in [unavailable, serve(page).await] {
        let (_, error, openings) = subscribe(&url, TicksRequest::default()).await;
        assert_eq!((error.is_some(), openings), (true, 3), "{error:?}");
    }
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
