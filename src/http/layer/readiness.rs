//! How a finished answer differs from a stream. Nothing in a response's head shows that.
//!
//! An answer that its handler has finished is all there: its body ends without waiting. But so far as
//! anyone can see, the same is true of an endless source that is always ready. So there is a bound.

use std::task::Context;

use tokio::task::coop;

/// A source that only yields to the runtime is pending too, but has more when it is polled again. So it
/// has waited only if it is pending more often than this in a row.
pub(super) const MOST_YIELDS: usize = 4;

const MOST_RECORDS: usize = 4096;
const MOST_BYTES: usize = 1 << 20;
/// This many records may be of any size, as an image and the few events around it are.
const FEW_RECORDS: usize = 8;

/// What a body has done so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Readiness {
    /// A chunk that ends several records counts as one.
    records: usize,
    bytes: usize,
    pending_in_a_row: usize,
}

impl Readiness {
    pub(super) fn note_chunk(&mut self, bytes: usize, ends_a_record: bool) {
        self.records = self.records.saturating_add(usize::from(ends_a_record));
        self.bytes = self.bytes.saturating_add(bytes);
        if !self.has_waited() {
            self.pending_in_a_row = 0;
        }
    }

    /// Until the source is known to be waiting, this has it polled again once other tasks have had a turn.
    pub(super) fn note_pending(&mut self, cx: &mut Context<'_>) {
        // A source may be pending only because its task has spent its budget. We are then woken anyway.
        if !self.has_waited() && coop::poll_proceed(cx).is_ready() {
            self.pending_in_a_row += 1;
            if !self.has_waited() {
                cx.waker().wake_by_ref();
            }
        }
    }

    pub(super) fn has_waited(&self) -> bool {
        self.pending_in_a_row > MOST_YIELDS
    }

    /// If so, a source that goes on is taken for an endless one.
    pub(super) fn has_reached_the_bound(&self) -> bool {
        self.records >= MOST_RECORDS || (self.bytes > MOST_BYTES && self.records >= FEW_RECORDS)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }
}
