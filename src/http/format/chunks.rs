//! Bodies whose records are unknown to us, so that every chunk counts as one.

use bytes::Bytes;
use http::HeaderMap;

use super::{BodyEnding, End, Format, RequestInfo, Scanner};
use crate::ShutdownInProgress;

/// Whatever no other format names.
pub(super) struct Chunks;

impl Format for Chunks {
    fn is_named(&self, _: &[u8]) -> bool {
        true
    }

    fn scanner(&self, _: &HeaderMap) -> Box<dyn Scanner> {
        Box::new(Self)
    }
}

impl Scanner for Chunks {
    fn scan(&mut self, chunk: &mut Bytes, _: &RequestInfo) -> Option<usize> {
        Some(chunk.len())
    }

    fn is_between_records(&self) -> bool {
        true
    }

    fn end(&self, error: &ShutdownInProgress, chosen: Option<&BodyEnding>, _: &RequestInfo) -> End {
        End::custom_or_broken(chosen, error)
    }
}

/// Any bytes of ours would corrupt it, so it can only be broken.
pub(super) struct Compressed;

impl Scanner for Compressed {
    fn scan(&mut self, chunk: &mut Bytes, _: &RequestInfo) -> Option<usize> {
        Some(chunk.len())
    }

    fn is_between_records(&self) -> bool {
        true
    }

    fn end(&self, _: &ShutdownInProgress, _: Option<&BodyEnding>, _: &RequestInfo) -> End {
        End::broken("")
    }
}
