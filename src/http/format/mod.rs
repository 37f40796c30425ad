//! What a stream looks like on the wire: where its records end, how it ends, and how it is refused.
//!
//! To add a format, implement [`Format`] and [`Scanner`] in a new file, and list it in [`FORMATS`].
//! `lines` is the smallest example.

mod chunks;
mod ending;
pub(crate) mod grpc;
mod grpc_web;
mod headers;
mod lines;
mod multipart;
mod sse;
pub(crate) mod websocket;

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};

pub use self::ending::BodyEnding;
pub(crate) use self::ending::End;
use self::headers::media_type;
pub(crate) use self::headers::without_parameters;
pub(crate) use self::websocket::is_upgrade as is_upgrade_to_stream;
use super::details;
use crate::{ShutdownInProgress, Stage};

const FORMATS: [&dyn Format; 5] =
    [&sse::EventStream, &grpc::Grpc, &grpc_web::GrpcWeb, &lines::Lines, &multipart::Multipart];

/// A media type that can carry a stream.
pub(crate) trait Format: Sync {
    /// `media_type` has no parameters, and may be in any letter case.
    fn is_named(&self, media_type: &[u8]) -> bool;

    /// Whether a response of unknown length is a stream without the user saying so.
    fn streams(&self, _response: &HeaderMap, _request: &RequestInfo) -> bool {
        false
    }

    fn scanner(&self, response: &HeaderMap) -> Box<dyn Scanner>;

    /// Whether a request in this format is a call: it has a reply or a stream in the same format,
    /// and its own body may be a stream too.
    fn has_calls(&self) -> bool {
        false
    }

    /// Whether this chunk is exactly one record, and so may be all of a call's reply.
    #[cfg(any(feature = "hyper", feature = "tonic"))]
    fn is_one_reply(&self, _chunk: &[u8]) -> bool {
        false
    }

    /// What a request shows of itself before its handler has run, if it is for this format.
    fn recognise(&self, _request: &Parts) -> Option<Intent> {
        None
    }

    /// Whether this request's stream can be refused by sending its head and its ending alone.
    fn refuses_by_ending(&self, _request: &RequestInfo) -> bool {
        false
    }

    /// The refusal of a call, if 503 is not how this format says it.
    fn refusal(&self, _error: &ShutdownInProgress) -> Option<HeaderMap> {
        None
    }
}

/// Follows one response's body, so that our bytes go in only between its records.
pub(crate) trait Scanner: Send + Sync {
    /// Reads the next chunk, and returns the last offset in it that is between records.
    fn scan(&mut self, chunk: &mut Bytes, request: &RequestInfo) -> Option<usize>;

    fn is_between_records(&self) -> bool;

    /// Whether the body so far could be a call's single reply, which is never ended early.
    fn may_be_one_reply(&self) -> bool {
        false
    }

    /// What follows the last boundary when the stream is closed. `chosen` is the layer's setting.
    fn end(
        &self,
        error: &ShutdownInProgress,
        chosen: Option<&BodyEnding>,
        request: &RequestInfo,
    ) -> End;

    /// A record that tells the client how long is left, if it would understand one.
    fn announce(
        &self,
        _time_left: Option<Duration>,
        _chosen: Option<&BodyEnding>,
        _request: &RequestInfo,
    ) -> Option<Bytes> {
        None
    }
}

/// What a request is after.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    /// A health check.
    Probe,
    /// Nothing but a stream, from a handler that may have effects.
    Stream,
    /// A stream, from a handler that is safe to run for its headers.
    SafeStream,
}

/// What the formats need to know of a request once its handler has taken it.
#[derive(Clone)]
pub(crate) struct RequestInfo {
    is_get: bool,
    /// Where the client said that it had got to. A copy, since the header itself would keep hyper's
    /// whole read buffer alive.
    position: Option<Box<[u8]>>,
    /// The request's own format, if it is a call.
    pub(crate) call: Option<&'static dyn Format>,
    /// Its stream reports health, so it lasts until the shutdown ends and never delays it.
    pub(crate) watches_health: bool,
}

impl RequestInfo {
    /// For a response that is made with no request in sight.
    pub(crate) const UNKNOWN: &Self =
        &Self { is_get: true, position: None, call: None, watches_health: false };

    #[inline]
    pub(crate) fn of<B>(request: &Request<B>) -> Self {
        // One pass over a few names costs less than hashing two.
        let (mut content_type, mut position) = (None, None);
        for (name, value) in request.headers() {
            if name == CONTENT_TYPE {
                content_type.get_or_insert(value);
            } else if name == sse::LAST_EVENT_ID {
                position.get_or_insert(value);
            }
        }
        let call = content_type.and_then(of_call);
        let position = position.filter(|id| call.is_none() && !id.is_empty());
        Self {
            is_get: request.method() == Method::GET,
            position: position.map(|id| id.as_bytes().into()),
            call,
            watches_health: call.is_some() && request.uri().path() == grpc::HEALTH_WATCH,
        }
    }
}

fn named(media_type: &[u8]) -> Option<&'static dyn Format> {
    FORMATS.into_iter().find(|format| format.is_named(media_type))
}

pub(crate) fn of_content(headers: &HeaderMap) -> &'static dyn Format {
    media_type(headers).and_then(named).unwrap_or(&chunks::Chunks)
}

/// The format of a request with this content type, if it is a call.
#[inline]
fn of_call(content_type: &HeaderValue) -> Option<&'static dyn Format> {
    // Nearly every call has it exactly so.
    if content_type.as_bytes() == grpc::NAME.as_bytes() {
        return Some(&grpc::Grpc);
    }
    named(without_parameters(content_type)).filter(|format| format.has_calls())
}

pub(crate) fn intent(request: &Parts) -> Option<Intent> {
    FORMATS.into_iter().find_map(|format| format.recognise(request))
}

/// The format of a response of unknown length, if it is a stream. `declared` are the media types
/// that the user has said are streams.
pub(crate) fn of_response(
    response: &HeaderMap,
    request: &RequestInfo,
    declared: &[Box<str>],
) -> Option<&'static dyn Format> {
    let media_type = media_type(response).filter(|_| !response.contains_key(CONTENT_LENGTH))?;
    let format = named(media_type).unwrap_or(&chunks::Chunks);
    let is_declared = || declared.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(media_type));
    (format.streams(response, request) || is_declared()).then_some(format)
}

pub(crate) fn scanner(format: &dyn Format, response: &HeaderMap) -> Box<dyn Scanner> {
    if headers::is_compressed(response) {
        Box::new(chunks::Compressed)
    } else {
        format.scanner(response)
    }
}

/// Whether a stream that is sent as its head and its ending alone is sure to end cleanly.
pub(crate) fn refuses_cleanly(
    response: &HeaderMap,
    request: &RequestInfo,
    chosen: Option<&BodyEnding>,
) -> bool {
    of_content(response).refuses_by_ending(request)
        && !headers::is_compressed(response)
        && !chosen.is_some_and(BodyEnding::is_broken)
}

/// What a request gets in place of its handler's response.
pub(crate) fn refusal(
    request: &RequestInfo,
    error: &ShutdownInProgress,
    stage: Stage,
) -> Response<Bytes> {
    let mut response = Response::default();
    if let Some(headers) = request.call.and_then(|format| format.refusal(error)) {
        *response.headers_mut() = headers;
        return response;
    }
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    *response.body_mut() = format!("{stage}: {error}\n").into();
    let headers = response.headers_mut();
    *headers = details::to_headers(error);
    headers.insert(RETRY_AFTER, details::retry_millis(error).div_ceil(1000).into());
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
