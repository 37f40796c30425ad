//! What a client gets in place of its handler's response.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::response::Parts;
use http::{HeaderValue, Response, StatusCode};

use super::client::{Call, Client};
use super::{connect, grpc, headers};
use crate::http::details;
use crate::schedule::plan::Stage;
use crate::scope::ShutdownInProgress;

pub(crate) enum Refusal {
    Whole(Response<Bytes>),
    /// The head of an event stream, whose body is its ending alone. An EventSource gives up for good
    /// at any status but 200.
    Events(Parts),
}

pub(crate) fn refusal(client: &Client, error: &ShutdownInProgress, stage: Stage) -> Refusal {
    let mut response = Response::<Bytes>::default();
    let content_type = match client.call {
        None if !client.asks_for_events => {
            return Refusal::Whole(unavailable(error, format!("{stage}: {error}\n")));
        }
        None => "text/event-stream",
        Some(Call::Grpc) => "application/grpc",
        // The body is empty, which is the same in text.
        Some(Call::GrpcWeb { .. }) => "application/grpc-web+proto",
        Some(Call::Connect { is_json: true }) => "application/connect+json",
        Some(Call::Connect { is_json: false }) => "application/connect+proto",
    };
    match client.call {
        None => {
            _ = response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"))
        }
        Some(Call::Connect { .. }) => *response.body_mut() = connect::last_envelope(error).into(),
        // gRPC clients retry a call only if its status comes in place of the response headers.
        Some(_) => *response.headers_mut() = grpc::trailers(error),
    }
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    match client.call {
        None => Refusal::Events(response.into_parts().0),
        Some(_) => Refusal::Whole(response),
    }
}

/// 503, with the error's details as headers.
pub(crate) fn unavailable(error: &ShutdownInProgress, text: String) -> Response<Bytes> {
    let mut response = Response::new(text.into());
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    let headers = response.headers_mut();
    *headers = details::to_headers(error);
    headers.insert(RETRY_AFTER, details::retry_millis(error).div_ceil(1000).into());
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

/// Whether the stream with this head can be refused by sending the head and its ending alone.
pub(crate) fn refuses_by_ending(head: &Parts, client: &Client) -> bool {
    client.is_get && headers::media_type(&head.headers).is_some_and(headers::is_event_stream)
}

/// Whether this is the response of a handler that was refused something and made a failure of it,
/// such that its client would not come back.
pub(crate) fn hides_a_refusal(head: &Parts, client: &Client) -> bool {
    head.status == StatusCode::INTERNAL_SERVER_ERROR
        || (client.asks_for_events && head.status.as_u16() >= 400)
        || grpc::is_vague_failure(&head.headers)
}
