//! Event streams: a plain one that resumes, and those of OpenAI's and Anthropic's APIs.

use std::convert::Infallible;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::Event;
use axum::response::{Html, IntoResponse, Response, Sse};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};

use crate::answer::Answer;

pub fn routes(answer: Answer) -> Router {
    Router::new()
        .route("/", get(Html("<!doctype html><link rel=icon href=data:,>")))
        .route("/events", get(plain).post(plain))
        .route("/endless", get(|headers| plain(State(Answer::Endless), headers)))
        .route("/v1/models", get(Json(json!({ "object": "list", "data": [] }))))
        .route("/v1/chat/completions", post(openai))
        .route("/v1/responses/{id}", get(openai_response))
        .route("/v1/messages", post(anthropic))
        .with_state(answer)
}

pub fn sse(events: impl Stream<Item = Event> + Send + 'static) -> Response {
    Sse::new(events.map(Ok::<_, Infallible>)).into_response()
}

async fn plain(State(answer): State<Answer>, headers: HeaderMap) -> Response {
    let last_id = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let items = answer.after(last_id.unwrap_or(0));
    sse(items.map(|(id, text)| Event::default().id(id.to_string()).data(text)))
}

async fn openai(State(answer): State<Answer>, _request: String) -> Response {
    // A test counts these lines, to see whether an SDK has sent its request twice.
    println!("answering a chat");
    let chunk = |delta: Value, finish_reason: Option<&str>| {
        let chunk = json!({
            "id": "1", "object": "chat.completion.chunk", "created": 0, "model": "counter",
            "choices": [{ "index": 0, "delta": delta, "finish_reason": finish_reason }],
        });
        Event::default().data(chunk.to_string())
    };
    let words = answer.texts().map(move |text| chunk(json!({ "content": text }), None));
    sse(words
        .chain(stream::iter([chunk(json!({}), Some("stop")), Event::default().data("[DONE]")])))
}

/// The events of a response that runs in the background, which the SDKs fetch by GET.
async fn openai_response(State(answer): State<Answer>) -> Response {
    let words = answer.after(0).map(|(id, text)| {
        json!({ "type": "response.output_text.delta", "sequence_number": id, "item_id": "1",
            "output_index": 0, "content_index": 0, "delta": text, "logprobs": [] })
    });
    let completed = json!({ "type": "response.completed",
        "response": { "id": "1", "object": "response", "status": "completed", "output": [] } });
    sse(words.chain(stream::iter([completed])).map(named_by_type))
}

fn named_by_type(data: Value) -> Event {
    Event::default().event(data["type"].as_str().unwrap_or_default()).data(data.to_string())
}

async fn anthropic(State(answer): State<Answer>, _request: String) -> Response {
    let opening = [
        json!({ "type": "message_start", "message": {
            "id": "1", "type": "message", "role": "assistant", "model": "counter", "content": [],
            "usage": { "input_tokens": 1, "output_tokens": 0 },
        }}),
        json!({ "type": "content_block_start", "index": 0,
            "content_block": { "type": "text", "text": "" } }),
    ];
    let words = answer.texts().map(|text| {
        json!({ "type": "content_block_delta", "index": 0,
            "delta": { "type": "text_delta", "text": text } })
    });
    let closing = [
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" },
            "usage": { "output_tokens": 1 } }),
        json!({ "type": "message_stop" }),
    ];
    sse(stream::iter(opening).chain(words).chain(stream::iter(closing)).map(named_by_type))
}
