//! A small part of OpenAI's chat completions. Of shutdown it knows only that its bills are waited for.

use std::convert::Infallible;
use std::fmt::Display;
use std::time::UNIX_EPOCH;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use stream_shutdown::ShutdownManager;

use crate::bill::Bill;
use crate::stand_in::StandIn;

const MOST_TOKENS: usize = 10_000;

#[derive(Deserialize)]
pub struct Request {
    messages: Vec<IgnoredAny>,
    stream: Option<bool>,
    #[serde(alias = "max_completion_tokens")]
    max_tokens: Option<usize>,
}

pub async fn complete(
    State((model, streams)): State<(StandIn, ShutdownManager)>,
    request: Result<Json<Request>, JsonRejection>,
) -> Result<Response, (StatusCode, Json<Value>)> {
    let invalid = |why: &str| (StatusCode::BAD_REQUEST, Json(error("invalid_request_error", why)));
    let Json(request) = request.map_err(|rejection| invalid(&rejection.body_text()))?;
    if request.messages.is_empty() {
        return Err(invalid("messages: at least one is needed"));
    }
    if request.max_tokens.is_some_and(|count| !(1..=MOST_TOKENS).contains(&count)) {
        return Err(invalid(&format!("max_tokens: from 1 to {MOST_TOKENS}")));
    }

    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let id = format!("chatcmpl-{}", now.as_nanos());
    let tokens = Bill::new(streams, id.clone()).count(model.tokens(request.max_tokens));
    let reply = move |object: &str, field: &str, message: Value, finish_reason: Option<&str>| {
        json!({
            "id": id,
            "object": object,
            "created": now.as_secs(),
            "model": "stand-in",
            "choices": [{ "index": 0, field: message, "finish_reason": finish_reason }],
        })
    };
    let finish_reason = Some(if request.max_tokens.is_some() { "length" } else { "stop" });

    if request.stream != Some(true) {
        let message = json!({ "role": "assistant", "content": tokens.collect::<String>().await });
        let completion = reply("chat.completion", "message", message, finish_reason);
        return Ok(Json(completion).into_response());
    }
    let chunk = move |delta, end| reply("chat.completion.chunk", "delta", delta, end).to_string();
    let token_chunk = chunk.clone();
    let data = stream::iter([chunk(json!({ "role": "assistant" }), None)])
        .chain(tokens.map(move |token| token_chunk(json!({ "content": token }), None)))
        .chain(stream::iter([chunk(json!({}), finish_reason), "[DONE]".to_owned()]));
    Ok(Sse::new(data.map(|data| Ok::<_, Infallible>(Event::default().data(data)))).into_response())
}

/// The shape that the SDKs raise as an API error, as a body or as an event's data.
pub fn error(kind: &str, message: impl Display) -> Value {
    json!({ "type": "error", "error": { "type": kind, "message": message.to_string() } })
}
