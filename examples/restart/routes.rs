//! The handlers, which know nothing of shutdown.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse};
use axum::routing::{get, post};
use futures::{StreamExt, stream};

use crate::answer::answer;
use crate::socket::socket;

const PAUSE: Duration = Duration::from_millis(500);

pub fn app() -> Router {
    Router::new()
        .route("/", get(format!("process {}\n", std::process::id())))
        .route("/events", get(events))
        .route("/ws", get(socket))
        .route("/echo", post(async |body: Bytes| body))
        .route("/answer", post(answer))
}

/// Counts on from `Last-Event-ID`, so that a client misses nothing when it moves to the successor.
async fn events(headers: HeaderMap) -> Response {
    let last_id = match headers.get("last-event-id").filter(|id| !id.is_empty()) {
        Some(id) => id.to_str().ok().and_then(|id| id.parse().ok()),
        None => Some(0),
    };
    let Some(last_id) = last_id else {
        return (StatusCode::BAD_REQUEST, "Last-Event-ID: not a whole number\n").into_response();
    };
    let events = stream::iter(last_id..u64::MAX).then(async |before| {
        tokio::time::sleep(PAUSE).await;
        let data = format!("from process {}", std::process::id());
        Ok::<_, Infallible>(Event::default().id((before + 1).to_string()).data(data))
    });
    Sse::new(events).into_response()
}
