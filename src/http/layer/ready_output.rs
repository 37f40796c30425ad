//! How a finished answer differs from a stream. Nothing in a response's head shows that.
//!
//! An answer that its handler has finished is all there: its body ends without waiting. But so far as
//! anyone can see, the same is true of an endless source that is always ready. So there is a bound.

use std::task::Poll;

use bytes::Bytes;
use http_body::Frame;
use tokio::task::coop;

const MOST_FRAMES: usize = 4096;
const MOST_BYTES: usize = 1 << 20;

/// What a body has yielded so far.
#[derive(Default)]
pub(super) struct ReadyOutput {
    frames: usize,
    bytes: usize,
    has_waited: bool,
}

impl ReadyOutput {
    pub(super) fn add(&mut self, bytes: usize) {
        self.frames = self.frames.saturating_add(1);
        self.bytes = self.bytes.saturating_add(bytes);
    }

    pub(super) fn note<E>(&mut self, polled: &Poll<Option<Result<Frame<Bytes>, E>>>) {
        match polled {
            Poll::Ready(Some(Ok(frame))) => self.add(frame.data_ref().map_or(0, Bytes::len)),
            // A source may be pending only because its task has spent its budget.
            Poll::Pending => self.has_waited |= coop::has_budget_remaining(),
            Poll::Ready(_) => {}
        }
    }

    /// Whether the body has never waited, and is still within the bound.
    pub(super) fn may_be_finished(&self) -> bool {
        !self.has_waited && self.frames <= MOST_FRAMES && self.bytes <= MOST_BYTES
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }
}
