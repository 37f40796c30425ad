//! gRPC: a record is a length-prefixed message, and the ending is UNAVAILABLE in the trailers.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use super::{BodyEnding, End, Format, Intent, RequestInfo, Scanner, headers};
use crate::http::details;
use crate::{Reason, ShutdownInProgress};

pub(super) const NAME: &str = "application/grpc";

const HEALTH: &str = "/grpc.health.v1.Health/";
pub(super) const HEALTH_WATCH: &str = "/grpc.health.v1.Health/Watch";

const STATUS: &str = "grpc-status";

/// A whole, uncompressed `HealthCheckResponse` whose status is 2.
const NOT_SERVING: &[u8] = &[0, 0, 0, 0, 2, 8, 2];

/// A flag byte and a big-endian length.
const PREFIX: u8 = 5;

/// The flag of the frame in which grpc-web carries the trailers.
pub(super) const TRAILERS_FLAG: u8 = 0x80;

pub(super) struct Grpc;

impl Format for Grpc {
    fn is_named(&self, media_type: &[u8]) -> bool {
        headers::up_to(b'+', media_type).eq_ignore_ascii_case(NAME.as_bytes())
    }

    fn streams(&self, response: &HeaderMap, _: &RequestInfo) -> bool {
        // A status in the headers has ended the call already.
        !response.keys().any(|name| name.as_str() == STATUS) && !headers::is_compressed(response)
    }

    fn scanner(&self, _: &HeaderMap) -> Box<dyn Scanner> {
        Box::new(MessageScanner::default())
    }

    fn has_calls(&self) -> bool {
        true
    }

    #[cfg(any(feature = "hyper", feature = "tonic"))]
    fn is_one_reply(&self, chunk: &[u8]) -> bool {
        after_message(chunk).is_some_and(<[u8]>::is_empty)
    }

    fn recognise(&self, request: &Parts) -> Option<Intent> {
        let is_call = request.headers.get(CONTENT_TYPE).and_then(super::of_call).is_some();
        (is_call && request.uri.path().starts_with(HEALTH)).then_some(Intent::Probe)
    }

    fn refusal(&self, error: &ShutdownInProgress) -> Option<HeaderMap> {
        Some(trailers_only(error, NAME))
    }
}

/// Plain ASCII, so it needs no encoding. The details are in the metadata.
pub(crate) fn message(error: &ShutdownInProgress) -> &'static str {
    match error.reason() {
        Reason::LifetimeReached => "the stream reached its maximum lifetime",
        _ => "shutdown in progress",
    }
}

/// What a closed call's request body fails with. tonic passes a `Status` on as it is, and would turn
/// any other error into UNKNOWN.
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) fn request_error(error: ShutdownInProgress) -> crate::BoxError {
    #[cfg(feature = "tonic")]
    let error = tonic::Status::from(error);
    error.into()
}

/// UNAVAILABLE.
fn trailers(error: &ShutdownInProgress) -> HeaderMap {
    let mut trailers = details::to_grpc_metadata(error);
    trailers.insert(STATUS, HeaderValue::from_static("14"));
    trailers.insert("grpc-message", HeaderValue::from_static(message(error)));
    trailers
}

/// Clients retry a call only if its status comes in place of the response headers.
pub(super) fn trailers_only(error: &ShutdownInProgress, content_type: &'static str) -> HeaderMap {
    let mut headers = trailers(error);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers
}

/// What follows the message that `bytes` begin with, if all of it is there.
#[inline]
fn after_message(bytes: &[u8]) -> Option<&[u8]> {
    let ([0 | 1, length @ ..], rest) = bytes.split_first_chunk::<{ PREFIX as usize }>()? else {
        return None;
    };
    rest.get(u32::from_be_bytes(*length) as usize..)
}

#[derive(Default)]
pub(super) struct MessageScanner {
    /// Zero between messages.
    prefix_seen: u8,
    /// The length, as far as the prefix has given it; and then how much of it is to come.
    remaining: u32,
    messages_begun: u8,
    /// Whether the bytes so far end with `NOT_SERVING`, as far as one chunk shows.
    said_not_serving: bool,
    is_in_trailers: bool,
    /// Whether grpc-web's trailers have gone out whole.
    pub(super) sent_trailers: bool,
}

impl MessageScanner {
    /// Returns the length of the whole messages that `chunk` begins with. That is all of most chunks,
    /// so their prefixes need not be read a byte at a time.
    fn read_whole(&mut self, chunk: &[u8]) -> usize {
        let (mut rest, mut count) = (chunk, usize::from(self.messages_begun));
        while let Some(after) = after_message(rest) {
            (rest, count) = (after, count + 1);
        }
        self.messages_begun = count.try_into().unwrap_or(u8::MAX);
        chunk.len() - rest.len()
    }

    /// Returns the offset at which the last whole message ends.
    pub(super) fn read(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut at = if self.is_between_records() { self.read_whole(chunk) } else { 0 };
        let mut boundary = (at > 0).then_some(at);
        while let Some(&byte) = chunk.get(at) {
            if self.prefix_seen == PREFIX {
                let taken = (chunk.len() - at).min(self.remaining as usize);
                self.remaining -= taken as u32;
                at += taken;
            } else {
                match self.prefix_seen {
                    0 if byte & TRAILERS_FLAG != 0 => self.is_in_trailers = true,
                    0 => self.messages_begun = self.messages_begun.saturating_add(1),
                    _ => self.remaining = self.remaining * 256 + u32::from(byte),
                }
                self.prefix_seen += 1;
                at += 1;
            }
            if self.prefix_seen == PREFIX && self.remaining == 0 {
                self.prefix_seen = 0;
                self.sent_trailers = self.is_in_trailers;
                boundary = Some(at);
            }
        }
        if let Some(end) = boundary {
            self.said_not_serving = chunk[..end].ends_with(NOT_SERVING);
        }
        boundary
    }
}

impl Scanner for MessageScanner {
    fn scan(&mut self, chunk: &mut Bytes, _: &RequestInfo) -> Option<usize> {
        self.read(chunk)
    }

    fn is_between_records(&self) -> bool {
        self.prefix_seen == 0
    }

    fn may_be_one_reply(&self) -> bool {
        self.messages_begun < 2
    }

    fn end(
        &self,
        error: &ShutdownInProgress,
        _: Option<&BodyEnding>,
        request: &RequestInfo,
    ) -> End {
        let owes_status = request.watches_health && !self.said_not_serving;
        let last_message = if owes_status { NOT_SERVING } else { &[] };
        End { trailers: Some(trailers(error)), ..End::clean(last_message) }
    }
}
