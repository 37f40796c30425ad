//! Where gRPC messages end, and how a call is ended.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::details;
use crate::registry::Reason;
use crate::scope::ShutdownInProgress;

pub(super) const HEALTH: &str = "/grpc.health.v1.Health/";
pub(super) const HEALTH_WATCH: &str = "/grpc.health.v1.Health/Watch";

pub(super) const STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// A whole, uncompressed `HealthCheckResponse` whose status is 2.
pub(super) const NOT_SERVING: &[u8] = &[0, 0, 0, 0, 2, 8, 2];

/// A flag byte and a big-endian length.
const PREFIX: u8 = 5;

/// Plain ASCII, so it needs no encoding. The details are in the metadata.
pub(crate) fn message(error: &ShutdownInProgress) -> &'static str {
    match error.reason() {
        Reason::LifetimeReached => "the stream reached its maximum lifetime",
        _ => "shutdown in progress",
    }
}

/// UNAVAILABLE.
pub(super) fn trailers(error: &ShutdownInProgress) -> HeaderMap {
    let mut trailers = details::to_grpc_metadata(error);
    trailers.insert(STATUS, HeaderValue::from_static("14"));
    trailers.insert("grpc-message", HeaderValue::from_static(message(error)));
    trailers
}

/// Clients retry a call only if its status comes in place of the response headers.
pub(super) fn trailers_only(error: &ShutdownInProgress) -> HeaderMap {
    let mut headers = trailers(error);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers
}

#[derive(Debug, Default)]
pub(super) struct Scanner {
    /// Zero between messages.
    prefix_seen: u8,
    /// The length, as far as the prefix has given it; and then how much of it is to come.
    remaining: u32,
    messages_begun: u8,
    /// Whether the bytes so far end with `NOT_SERVING`, as far as one chunk shows.
    pub(super) said_not_serving: bool,
}

impl Scanner {
    pub(super) fn is_between_messages(&self) -> bool {
        self.prefix_seen == 0
    }

    pub(super) fn has_begun_second_message(&self) -> bool {
        self.messages_begun >= 2
    }

    /// Returns the offset at which the chunk's last whole message ends.
    pub(super) fn scan(&mut self, chunk: &[u8]) -> Option<usize> {
        let (mut at, mut boundary) = (0, None);
        // Most chunks are whole messages, whose prefixes need not be read a byte at a time.
        while self.is_between_messages()
            && let Some(([_, length @ ..], rest)) =
                chunk[at..].split_first_chunk::<{ PREFIX as usize }>()
            && let Some(after) = rest.get(u32::from_be_bytes(*length) as usize..)
        {
            self.messages_begun = self.messages_begun.saturating_add(1);
            at = chunk.len() - after.len();
            boundary = Some(at);
        }
        while let Some(&byte) = chunk.get(at) {
            if self.prefix_seen == PREFIX {
                let taken = (chunk.len() - at).min(self.remaining as usize);
                self.remaining -= taken as u32;
                at += taken;
            } else {
                match self.prefix_seen {
                    0 => self.messages_begun = self.messages_begun.saturating_add(1),
                    _ => self.remaining = self.remaining * 256 + u32::from(byte),
                }
                self.prefix_seen += 1;
                at += 1;
            }
            if self.prefix_seen == PREFIX && self.remaining == 0 {
                self.prefix_seen = 0;
                boundary = Some(at);
            }
        }
        if let Some(end) = boundary {
            self.said_not_serving = chunk[..end].ends_with(NOT_SERVING);
        }
        boundary
    }
}
