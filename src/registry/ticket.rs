//! One stream's or permit's hold on its slot.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::time::Instant;

use super::expiries::Place;
use super::shard::{Page, Shard};
use super::wakers::WakerId;
use super::{Door, Outcome, Reason};
use crate::sync::MutexGuard;

/// Its holder must call [`Self::leave`] to release it.
pub(crate) struct Slot {
    page: Arc<Page>,
    parked: WakerId,
    slot: u8,
}

impl Slot {
    #[inline]
    pub(super) fn new(page: Arc<Page>, slot: u8) -> Self {
        Self { page, parked: WakerId::default(), slot }
    }

    #[inline]
    pub(crate) fn owner(&self) -> &dyn std::any::Any {
        &*self.page.owner
    }

    #[inline]
    pub(crate) fn shard_number(&self) -> usize {
        self.page.shard
    }

    #[inline]
    fn shard(&self) -> MutexGuard<'_, Shard> {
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

    /// Ends the slot if it is open. Returns its waker, and whether the shard has emptied.
    #[inline]
    pub(crate) fn leave(&self, outcome: Outcome, release: bool) -> (Outcome, Option<Waker>, bool) {
        let mut shard = self.shard();
        let outcome = self.reason().map_or(outcome, Outcome::Closed);
        let was_open = shard.tally.open;
        let waker = shard.end(self.place(), outcome);
        if release {
            shard.release(self.place());
        }
        let drained = shard.door != Door::Open && was_open > 0 && shard.tally.open == 0;
        let released = shard.tally.held == 0 && mem::take(&mut shard.watched);
        (outcome, waker, drained || released)
    }
}
