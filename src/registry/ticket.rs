//! One stream's or permit's hold on its slot.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::time::Instant;

use super::expiries::Place;
use super::shard::{Page, Shard};
use super::wakers::WakerId;
use super::{Door, Kind, Outcome, Owner, Reason, Registry};
use crate::sync::MutexGuard;

/// Releases its slot when dropped, so it is declared after whatever it accounts for.
pub(crate) struct Ticket<O: Owner> {
    page: Arc<Page<O>>,
    parked: WakerId,
    slot: u8,
    kind: Kind,
    /// How the slot is counted if it ends while still open.
    pub(crate) outcome: Outcome,
}

impl<O: Owner> Ticket<O> {
    #[inline]
    pub(super) fn new(page: Arc<Page<O>>, slot: u8, kind: Kind) -> Self {
        let outcome = match kind {
            Kind::Stream => Outcome::Dropped,
            // Being dropped is how a permit finishes.
            Kind::Permit => Outcome::Finished,
        };
        Self { page, parked: WakerId::default(), slot, kind, outcome }
    }

    #[inline]
    pub(crate) fn registry(&self) -> &Arc<Registry<O>> {
        &self.page.registry
    }

    #[inline]
    pub(crate) fn shard_number(&self) -> usize {
        self.page.shard
    }

    #[inline]
    fn shard(&self) -> MutexGuard<'_, Shard<O>> {
        self.page.registry.shard(self.page.shard)
    }

    #[inline]
    fn place(&self) -> Place {
        (self.page.index, self.slot)
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.page.is_closed(self.slot)
    }

    pub(crate) fn reason(&self) -> Option<Reason> {
        self.page.reason(self.slot)
    }

    /// For a caller that has just seen the ticket open: if the task is parked here already, a
    /// close since then has woken it, and the flag need not be read again.
    #[inline]
    pub(crate) fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.parked == WakerId::of(cx.waker()) { Poll::Pending } else { self.repark(cx.waker()) }
    }

    #[inline(never)]
    fn repark(&mut self, waker: &Waker) -> Poll<()> {
        let waker = waker.clone();
        self.parked = WakerId::of(&waker);
        self.park(waker)
    }

    /// Replaces the waker that a close wakes, unless the ticket is closed already.
    #[inline]
    pub(crate) fn park(&self, waker: Waker) -> Poll<()> {
        let _dropped_after_the_lock = self.shard().park(self.place(), waker);
        if self.is_closed() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Returns true if the caller must start a timer that calls [`Registry::expire`].
    pub(crate) fn expire_at(&self, at: Instant) -> bool {
        self.shard().expire_at(self.place(), at)
    }

    /// Stops being open but stays held. From here on, nothing can close it.
    pub(crate) fn end(&self) -> Outcome {
        self.leave(false)
    }

    #[inline]
    fn leave(&self, release: bool) -> Outcome {
        let mut shard = self.shard();
        let outcome = self.reason().map_or(self.outcome, Outcome::Closed);
        let was_open = shard.tally.open;
        let _dropped_last = shard.end(self.place(), outcome);
        if release {
            shard.release(self.place());
        }
        let drained = shard.door != Door::Open && was_open > 0 && shard.tally.open == 0;
        let released = shard.tally.held == 0 && mem::take(&mut shard.watched);
        drop(shard);
        if drained || released {
            self.registry().owner.emptied();
        }
        outcome
    }
}

impl<O: Owner> Drop for Ticket<O> {
    fn drop(&mut self) {
        let outcome = self.leave(true);
        if self.kind == Kind::Stream {
            self.registry().owner.stream_released(outcome);
        }
    }
}
