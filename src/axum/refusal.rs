//! The error as a response.

use axum::body::Body;
use axum::response::{IntoResponse, Response};

use crate::http::format;
use crate::scope::ShutdownInProgress;

/// 503, with `Retry-After` and the error's details as headers. Under `serve` or a
/// [`ShutdownLayer`](crate::http::ShutdownLayer), a client that would give up at a 503 gets its own
/// kind of refusal instead.
impl IntoResponse for ShutdownInProgress {
    fn into_response(self) -> Response {
        let mut response = format::unavailable(&self, format!("{self}\n")).map(Body::from);
        // This is how the layer knows the response for a refusal.
        response.extensions_mut().insert(self);
        response
    }
}
