//! NDJSON and JSON Lines: a record is a line.

use bytes::Bytes;
use http::HeaderMap;

use super::{BodyEnding, End, Format, RequestInfo, Scanner};
use crate::ShutdownInProgress;

/// The format has no one registered name, so these are the names in use.
const NAMES: [&str; 8] = [
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/jsonlines",
    "application/x-jsonlines",
    "application/json-lines",
    "application/stream+json",
    "application/json-seq",
];

pub(super) struct Lines;

impl Format for Lines {
    fn is_named(&self, media_type: &[u8]) -> bool {
        NAMES.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(media_type))
    }

    fn scanner(&self, _: &HeaderMap) -> Box<dyn Scanner> {
        Box::new(LineScanner { is_in_line: false })
    }
}

struct LineScanner {
    is_in_line: bool,
}

impl Scanner for LineScanner {
    fn scan(&mut self, chunk: &mut Bytes, _: &RequestInfo) -> Option<usize> {
        self.is_in_line = chunk.last().map_or(self.is_in_line, |&last| last != b'\n');
        memchr::memrchr(b'\n', chunk).map(|newline| newline + 1)
    }

    fn is_between_records(&self) -> bool {
        !self.is_in_line
    }

    fn end(&self, error: &ShutdownInProgress, chosen: Option<&BodyEnding>, _: &RequestInfo) -> End {
        End::custom_or_broken(chosen, error)
    }
}
