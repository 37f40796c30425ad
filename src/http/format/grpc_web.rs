//! grpc-web: gRPC's messages, with the trailers as the last envelope of the body. All of it is in
//! base64 if the content type says `-text`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;

use super::client::Client;
use super::ending::{BodyEnding, End};
use super::envelopes::{Envelopes, envelope};
use super::grpc;
use super::scanner::Scanner;
use crate::scope::ShutdownInProgress;

const TRAILERS_FLAG: u8 = 0x80;

/// Base64 comes in groups of this many characters.
const GROUP: usize = 4;

pub(super) struct GrpcWeb {
    envelopes: Envelopes,
    is_text: bool,
    /// The start of a group of base64 that is not complete yet.
    group: Vec<u8>,
    /// In text, where the trailers begin, if they begin in the chunk that was read last.
    text_status_at: Option<usize>,
}

impl GrpcWeb {
    pub(super) fn new(is_text: bool) -> Self {
        let envelopes = Envelopes::with_status_flag(TRAILERS_FLAG);
        Self { envelopes, is_text, group: Vec::new(), text_status_at: None }
    }

    /// It goes group by group, because a server pads wherever it flushes.
    fn scan_text(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut boundary = self.is_between_records().then_some(0);
        self.text_status_at = None;
        for (at, &character) in chunk.iter().enumerate() {
            self.group.push(character);
            if self.group.len() == GROUP {
                let mut decoded = [0; GROUP];
                let length = BASE64_STANDARD.decode_slice(&self.group, &mut decoded).unwrap_or(0);
                self.group.clear();
                let had_status = self.envelopes.has_status;
                self.envelopes.read(&decoded[..length]);
                if self.envelopes.has_status && !had_status {
                    self.text_status_at = boundary.filter(|boundary| boundary + GROUP == at + 1);
                }
                boundary = self.is_between_records().then_some(at + 1).or(boundary);
            }
        }
        boundary
    }
}

impl Scanner for GrpcWeb {
    fn scan(&mut self, chunk: &mut Bytes) -> Option<usize> {
        if self.is_text { self.scan_text(chunk) } else { self.envelopes.read(chunk) }
    }

    fn is_between_records(&self) -> bool {
        self.group.is_empty() && self.envelopes.is_between()
    }

    fn end(&self, error: &ShutdownInProgress, client: &Client, _: Option<&BodyEnding>) -> End {
        if self.envelopes.has_status {
            return End::default();
        }
        let mut lines = Vec::new();
        for (name, value) in &grpc::trailers(error) {
            lines.extend([name.as_ref(), b":".as_slice(), value.as_bytes(), b"\r\n"].concat());
        }
        let last_message = if client.watches_health { grpc::NOT_SERVING } else { &[] };
        let last = [last_message, &envelope(TRAILERS_FLAG, &lines)].concat();
        End::clean(if self.is_text { BASE64_STANDARD.encode(last).into_bytes() } else { last })
    }

    fn messages(&self) -> Option<usize> {
        Some(self.envelopes.messages)
    }

    fn status_at(&self) -> Option<usize> {
        if self.is_text { self.text_status_at } else { self.envelopes.status_at }
    }

    fn forget_status(&mut self) {
        self.envelopes.forget_status();
        self.group.clear();
    }
}
