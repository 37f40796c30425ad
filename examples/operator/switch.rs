//! The operator's routes. They are ordinary requests, so they are served while draining.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use stream_shutdown::{Counts, ShutdownManager};
use subtle::ConstantTimeEq;

const LARGEST_BODY: usize = 4096;

type Rejection = (StatusCode, String);

#[derive(Clone)]
pub struct Token(Arc<str>);

impl Token {
    /// `None` for a token that no client could send.
    pub fn new(text: &str) -> Option<Self> {
        let text = text.trim();
        let is_sendable = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_sendable.then(|| Self(text.into()))
    }

    fn is_in(&self, request: &Request) -> bool {
        let credentials =
            request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        credentials.and_then(|text| text.split_once(' ')).is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && token.trim().as_bytes().ct_eq(self.0.as_bytes()).into()
        })
    }
}

pub fn routes(streams: &ShutdownManager, token: Token) -> Router {
    Router::new()
        .route("/status", get(status))
        .route("/drain", post(drain))
        .route("/resume", post(resume))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(middleware::from_fn_with_state(token, authorize))
        .with_state(streams.clone())
}

async fn authorize(State(token): State<Token>, request: Request, next: Next) -> Response {
    if token.is_in(&request) {
        return next.run(request).await;
    }
    let challenge = [(WWW_AUTHENTICATE, "Bearer")];
    (StatusCode::UNAUTHORIZED, challenge, "the bearer token is missing or wrong\n").into_response()
}

async fn status(State(streams): State<ShutdownManager>) -> Json<Value> {
    let report = streams.report();
    let scopes: Map<_, _> =
        report.scopes().map(|(name, counts)| (name.to_owned(), describe(counts))).collect();
    Json(json!({
        "stage": report.stage().to_string(),
        "seconds_left": streams.time_left().map(|left| left.as_secs_f64()),
        "scopes": scopes,
    }))
}

fn describe(counts: Counts) -> Value {
    json!({
        "open": counts.open(),
        "held": counts.held(),
        "finished": counts.finished(),
        "dropped": counts.dropped(),
        "closed": counts.closed(),
        "refused": counts.refused(),
    })
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `grace` and `hand_over`, both optional")]
struct Drain {
    /// In seconds.
    grace: Option<f64>,
    hand_over: Option<String>,
}

/// The body is read as JSON whatever its content type, since `curl -d` calls it a form.
async fn drain(
    State(streams): State<ShutdownManager>,
    body: Bytes,
) -> Result<Json<Value>, Rejection> {
    let order = match body.trim_ascii() {
        b"" => Drain::default(),
        json => Json::from_bytes(json).map_err(|error| bad_request(error.body_text()))?.0,
    };
    let grace = order.grace.map(Duration::try_from_secs_f64).transpose();
    let grace = grace.map_err(|error| bad_request(format!("grace: {error}")))?;
    if let Some(address) = order.hand_over {
        streams.hand_over(address).map_err(|error| bad_request(format!("hand_over: {error}")))?;
    }
    match grace {
        Some(grace) => streams.drain_within(grace),
        None => streams.drain(),
    };
    Ok(status(State(streams)).await)
}

async fn resume(State(streams): State<ShutdownManager>) -> Result<Json<Value>, Rejection> {
    streams.resume().map_err(|error| (StatusCode::CONFLICT, format!("{error}\n")))?;
    Ok(status(State(streams)).await)
}

fn bad_request(cause: String) -> Rejection {
    (StatusCode::BAD_REQUEST, cause + "\n")
}
