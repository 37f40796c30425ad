//! One JSON object a line, as Ollama's API streams them.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::routing::post;
use futures::StreamExt;
use serde_json::json;

use crate::answer::Answer;

pub fn routes(answer: Answer) -> Router {
    let generate = async move |_request: String| {
        let lines = answer.texts().map(|text| {
            let record = json!({ "model": "counter", "done": text == "last", "response": text });
            Ok::<_, Infallible>(format!("{record}\n"))
        });
        ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines))
    };
    Router::new().route("/api/generate", post(generate))
}
