//! Bodies whose records are unknown to us, so that every chunk counts as one.

use bytes::Bytes;

use super::client::Client;
use super::ending::{BodyEnding, End};
use super::scanner::Scanner;
use crate::scope::ShutdownInProgress;

/// Whatever no other format names.
pub(super) struct Chunks;

impl Scanner for Chunks {
    fn scan(&mut self, chunk: &mut Bytes) -> Option<usize> {
        Some(chunk.len())
    }

    fn is_between_records(&self) -> bool {
        true
    }

    fn end(&self, error: &ShutdownInProgress, _: &Client, chosen: Option<&BodyEnding>) -> End {
        End::custom_or_broken(chosen, error)
    }
}

/// Any bytes of ours would corrupt it, so it can only be broken.
pub(super) struct Compressed {
    pub(super) is_call: bool,
}

impl Scanner for Compressed {
    fn scan(&mut self, chunk: &mut Bytes) -> Option<usize> {
        Some(chunk.len())
    }

    fn is_between_records(&self) -> bool {
        true
    }

    fn end(&self, _: &ShutdownInProgress, _: &Client, _: Option<&BodyEnding>) -> End {
        End::broken("")
    }

    /// We cannot count them, so a call may be a single reply until it has kept us waiting too long.
    fn messages(&self) -> Option<usize> {
        self.is_call.then_some(1)
    }
}
