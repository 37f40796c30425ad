//! Connect's streaming calls: gRPC's messages, and then an envelope of JSON with the status.

use bytes::Bytes;
use serde_json::{Map, json};

use super::client::Client;
use super::ending::{BodyEnding, End};
use super::envelopes::{Envelopes, envelope};
use super::grpc;
use super::scanner::Scanner;
use crate::http::details;
use crate::scope::ShutdownInProgress;

const END_OF_STREAM_FLAG: u8 = 0x02;

pub(super) struct Connect(Envelopes);

impl Connect {
    pub(super) fn new() -> Self {
        Self(Envelopes::with_status_flag(END_OF_STREAM_FLAG))
    }
}

impl Scanner for Connect {
    fn scan(&mut self, chunk: &mut Bytes) -> Option<usize> {
        self.0.read(chunk)
    }

    fn is_between_records(&self) -> bool {
        self.0.is_between()
    }

    fn end(&self, error: &ShutdownInProgress, _: &Client, _: Option<&BodyEnding>) -> End {
        if self.0.has_status { End::default() } else { End::clean(last_envelope(error)) }
    }

    fn messages(&self) -> Option<usize> {
        Some(self.0.messages)
    }

    fn status_at(&self) -> Option<usize> {
        self.0.status_at
    }

    fn forget_status(&mut self) {
        self.0.forget_status();
    }
}

/// It is JSON whatever the messages are, and says for itself that it is not compressed.
pub(super) fn last_envelope(error: &ShutdownInProgress) -> Vec<u8> {
    let mut metadata = Map::new();
    for (name, value) in &details::to_headers(error) {
        metadata.insert(name.to_string(), json!([String::from_utf8_lossy(value.as_bytes())]));
    }
    let status = json!({
        "error": { "code": "unavailable", "message": grpc::message(error) },
        "metadata": metadata,
    });
    envelope(END_OF_STREAM_FLAG, status.to_string().as_bytes())
}
