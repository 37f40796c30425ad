//! grpc-web: gRPC's messages, with the trailers as a last frame of the body, and all of it in
//! base64 if the content type says `-text`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::HeaderMap;

use super::grpc::{self, Grpc, MessageScanner, TRAILERS_FLAG};
use super::{BodyEnding, End, Format, RequestInfo, Scanner, headers};
use crate::ShutdownInProgress;

const BINARY: &str = "application/grpc-web";
const TEXT: &str = "application/grpc-web-text";

/// Base64 comes in groups of this many characters.
const GROUP: usize = 4;

pub(super) struct GrpcWeb;

fn is(name: &str, media_type: &[u8]) -> bool {
    headers::up_to(b'+', media_type).eq_ignore_ascii_case(name.as_bytes())
}

impl Format for GrpcWeb {
    fn is_named(&self, media_type: &[u8]) -> bool {
        is(BINARY, media_type) || is(TEXT, media_type)
    }

    fn streams(&self, response: &HeaderMap, request: &RequestInfo) -> bool {
        request.call.is_some() && Grpc.streams(response, request)
    }

    fn scanner(&self, response: &HeaderMap) -> Box<dyn Scanner> {
        let is_text = headers::media_type(response).is_some_and(|name| is(TEXT, name));
        Box::new(WebScanner { messages: MessageScanner::default(), is_text, group: Vec::new() })
    }

    fn has_calls(&self) -> bool {
        true
    }

    fn refusal(&self, error: &ShutdownInProgress) -> Option<HeaderMap> {
        // The body is empty, which is the same in either encoding.
        Some(grpc::trailers_only(error, "application/grpc-web+proto"))
    }
}

struct WebScanner {
    messages: MessageScanner,
    is_text: bool,
    /// The start of a group of base64 that is not complete yet.
    group: Vec<u8>,
}

impl Scanner for WebScanner {
    fn scan(&mut self, chunk: &mut Bytes, _: &RequestInfo) -> Option<usize> {
        if !self.is_text {
            return self.messages.read(chunk);
        }
        // Group by group, because a server pads wherever it flushes.
        let mut boundary = None;
        for (at, &character) in chunk.iter().enumerate() {
            self.group.push(character);
            if self.group.len() == GROUP {
                let mut decoded = [0; GROUP];
                let length = BASE64_STANDARD.decode_slice(&self.group, &mut decoded).unwrap_or(0);
                self.messages.read(&decoded[..length]);
                self.group.clear();
                boundary = self.is_between_records().then_some(at + 1).or(boundary);
            }
        }
        boundary
    }

    fn is_between_records(&self) -> bool {
        self.group.is_empty() && self.messages.is_between_records()
    }

    fn may_be_one_reply(&self) -> bool {
        self.messages.may_be_one_reply()
    }

    fn end(
        &self,
        error: &ShutdownInProgress,
        _: Option<&BodyEnding>,
        request: &RequestInfo,
    ) -> End {
        if self.messages.sent_trailers {
            return End::default();
        }
        let End { data, trailers, .. } = self.messages.end(error, None, request);
        let mut lines = Vec::new();
        for (name, value) in trailers.iter().flatten() {
            lines.extend([name.as_ref(), b":".as_slice(), value.as_bytes(), b"\r\n"].concat());
        }
        let length = (lines.len() as u32).to_be_bytes();
        let last = [&data[..], &[TRAILERS_FLAG], &length, &lines].concat();
        End::clean(if self.is_text { BASE64_STANDARD.encode(last).into_bytes() } else { last })
    }
}
