//! gRPC: a record is a message, and the ending is UNAVAILABLE in the trailers.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::client::Client;
use super::ending::{BodyEnding, End};
use super::envelopes::Envelopes;
use super::scanner::Scanner;
use crate::http::details;
use crate::registry::Reason;
use crate::scope::ShutdownInProgress;

pub(super) static STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// A whole, uncompressed `HealthCheckResponse` whose status is NOT_SERVING.
pub(super) const NOT_SERVING: &[u8] = &[0, 0, 0, 0, 2, 8, 2];

pub(super) struct Grpc {
    envelopes: Envelopes,
    /// Whether the last message was `NOT_SERVING`, as far as one chunk shows.
    said_not_serving: bool,
}

impl Grpc {
    pub(super) fn new() -> Self {
        Self { envelopes: Envelopes::default(), said_not_serving: false }
    }
}

impl Scanner for Grpc {
    fn scan(&mut self, chunk: &mut Bytes) -> Option<usize> {
        let boundary = self.envelopes.read(chunk)?;
        self.said_not_serving = chunk[..boundary].ends_with(NOT_SERVING);
        Some(boundary)
    }

    fn is_between_records(&self) -> bool {
        self.envelopes.is_between()
    }

    fn end(&self, error: &ShutdownInProgress, client: &Client, _: Option<&BodyEnding>) -> End {
        let owes_health = client.watches_health && !self.said_not_serving;
        let last_message = if owes_health { NOT_SERVING } else { &[] };
        End { trailers: Some(trailers(error)), ..End::clean(last_message) }
    }

    fn messages(&self) -> Option<usize> {
        Some(self.envelopes.messages)
    }

    fn hides_a_cut(&self, trailers: &HeaderMap) -> bool {
        trailers.get(&STATUS).is_none_or(|status| status == "0") || is_vague_failure(trailers)
    }
}

/// UNKNOWN or INTERNAL: what a handler makes of an error that it knows nothing about.
pub(super) fn is_vague_failure(headers: &HeaderMap) -> bool {
    headers.get(&STATUS).is_some_and(|status| status == "2" || status == "13")
}

/// It is plain ASCII, so it needs no encoding. The details are in the metadata.
pub(crate) fn message(error: &ShutdownInProgress) -> &'static str {
    match error.reason() {
        Reason::LifetimeReached => "the stream reached its maximum lifetime",
        _ => "shutdown in progress",
    }
}

/// UNAVAILABLE.
pub(super) fn trailers(error: &ShutdownInProgress) -> HeaderMap {
    let mut trailers = details::to_grpc_metadata(error);
    trailers.insert(&STATUS, HeaderValue::from_static("14"));
    trailers.insert("grpc-message", HeaderValue::from_static(message(error)));
    trailers
}
