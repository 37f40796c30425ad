//! NDJSON and JSON Lines: a record is a line.

use bytes::Bytes;

use super::client::Client;
use super::ending::{BodyEnding, End};
use super::scanner::Scanner;
use crate::scope::ShutdownInProgress;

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

pub(super) fn is_named(media_type: &[u8]) -> bool {
    NAMES.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(media_type))
}

#[derive(Default)]
pub(super) struct Lines {
    is_in_line: bool,
}

impl Scanner for Lines {
    fn scan(&mut self, chunk: &mut Bytes) -> Option<usize> {
        self.is_in_line = chunk.last().map_or(self.is_in_line, |&last| last != b'\n');
        memchr::memrchr(b'\n', chunk).map(|newline| newline + 1)
    }

    fn is_between_records(&self) -> bool {
        !self.is_in_line
    }

    fn end(&self, error: &ShutdownInProgress, _: &Client, chosen: Option<&BodyEnding>) -> End {
        End::custom_or_broken(chosen, error)
    }
}
