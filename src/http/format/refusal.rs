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

pub(crate) struct Refusal {
    pub(crate) head: Parts,
    /// It is absent for an event stream, whose body is its ending alone. An EventSource gives up for
    /// good at any status but 200.
    pub(crate) text: Option<Bytes>,
}

pub(crate) fn refusal(client: &Client, error: &ShutdownInProgress, stage: Stage) -> Refusal {
    let (mut head, ()) = Response::default().into_parts();
    let Some(call) = client.call else {
        if !client.asks_for_events {
            let (head, text) = unavailable(error, format!("{stage}: {error}\n")).into_parts();
            return Refusal { head, text: Some(text) };
        }
        head.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        return Refusal { head, text: None };
    };
    let (protocol, usual_codec, text) = match call {
        Call::Grpc => ("application/grpc", "", Vec::new()),
        // The body is empty, which is the same in text.
        Call::GrpcWeb { .. } => ("application/grpc-web", "+proto", Vec::new()),
        Call::Connect => ("application/connect", "+proto", connect::last_envelope(error)),
    };
    // gRPC clients retry a call only if its status comes in place of the response headers.
    if call != Call::Connect {
        head.headers = grpc::trailers(error);
    }
    let codec = client.codec.as_deref().unwrap_or(usual_codec.as_bytes());
    let content_type = [protocol.as_bytes(), codec].concat().to_ascii_lowercase();
    head.headers.extend(HeaderValue::try_from(content_type).map(|value| (CONTENT_TYPE, value)));
    Refusal { head, text: Some(text.into()) }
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

/// Whether the stream with this head can be refused by sending the head and its ending.
pub(crate) fn refuses_by_ending(head: &Parts, client: &Client) -> bool {
    let is_events = headers::media_type(&head.headers).is_some_and(headers::is_event_stream);
    client.is_get && is_events && !headers::is_compressed(&head.headers)
}

/// Whether this is the response of a handler that was refused something and made a failure of it,
/// such that its client would not come back.
pub(crate) fn hides_a_refusal(head: &Parts, client: &Client) -> bool {
    head.status == StatusCode::INTERNAL_SERVER_ERROR
        || (client.asks_for_events && head.status.as_u16() >= 400)
        || (client.is_call() && grpc::is_vague_failure(&head.headers))
}
