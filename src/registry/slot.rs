//! One stream's or permit's handle to its place in a registry.

use std::any::Any;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use tokio::time::Instant;

use super::expiries::Place;
use super::page::{Header, Holder};
use super::shard::Home;
use super::tally::Outcome;
use super::waiting::Describe;
use super::wakers::WakerId;

/// What holds a slot. Only streams have metrics and a maximum lifetime.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Stream,
    Permit,
}

/// Dropping a slot releases nothing. Its holder calls [`Self::release`].
pub(crate) struct Slot {
    page: Arc<Header<Home>>,
    parked: WakerId,
    number: u8,
    pub(crate) kind: Kind,
    /// How it is counted if it is released while still open.
    pub(crate) if_released: Outcome,
    /// Its work is done, so it is counted as finished when it is released, even if it has been closed.
    pub(crate) has_finished: bool,
    /// It is false for a slot that was closed from the start, and so was never counted as closed.
    was_open: bool,
}

/// What came of ending a slot.
pub(crate) struct Ended {
    /// How the slot was counted, now or earlier.
    pub(crate) outcome: Outcome,
    /// The caller wakes or drops it, now that the lock is released.
    pub(crate) waker: Option<Waker>,
    pub(crate) must_notify: bool,
}

impl Slot {
    pub(super) fn new(page: Arc<Header<Home>>, number: u8, kind: Kind, was_open: bool) -> Self {
        // Being dropped is how a permit finishes.
        let if_released = if kind == Kind::Stream { Outcome::Dropped } else { Outcome::Finished };
        let parked = WakerId::default();
        Self { page, parked, number, kind, if_released, has_finished: false, was_open }
    }

    pub(crate) fn owner(&self) -> &dyn Any {
        &*self.page.home.owner
    }

    pub(super) fn place(&self) -> Place {
        (self.page.home.page, self.number)
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.page.is_closed(self.number)
    }

    /// `None` while the slot is open.
    pub(crate) fn outcome(&self) -> Option<Outcome> {
        self.page.outcome(self.number)
    }

    /// Arranges for a close to wake this task. The caller must have just seen the slot open, because
    /// a task that is already parked here gets `Pending` without a second look.
    #[inline]
    pub(crate) fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.parked == WakerId::of(cx.waker()) {
            return Poll::Pending;
        }
        let waker = cx.waker().clone();
        self.parked = WakerId::of(&waker);
        self.park(waker, None)
    }

    /// Replaces the waker that a close wakes, and says who can describe the holder. It is ready if the
    /// slot is closed already.
    pub(crate) fn park(&self, waker: Waker, describer: Option<Weak<dyn Describe>>) -> Poll<()> {
        let mut shard = self.page.home.shard.lock();
        if let Some(describer) = describer {
            shard.pages[self.page.home.page].set_describer(self.number, describer);
        }
        let left_over = shard.park(self.place(), waker);
        drop((shard, left_over));
        if self.is_closed() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Gives an open slot a maximum lifetime, and returns `must_notify`.
    pub(crate) fn expire_at(&self, at: Instant) -> bool {
        let mut shard = self.page.home.shard.lock();
        self.outcome().is_none() && shard.expiries.insert(self.place(), at)
    }

    /// Says whether the slot stands for ordinary work, and returns `must_notify`.
    pub(crate) fn set_ordinary(&self, is_ordinary: bool) -> bool {
        let mut shard = self.page.home.shard.lock();
        shard.set_ordinary(self.place(), is_ordinary);
        shard.must_notify()
    }

    pub(crate) fn holder_if_ordinary(&self) -> Option<Holder> {
        self.page.home.shard.lock().pages[self.page.home.page].holder_if_ordinary(self.number)
    }

    /// Ends the slot if it is still open. It stays held.
    pub(crate) fn end(&self, if_open: Outcome) -> Ended {
        let mut shard = self.page.home.shard.lock();
        let outcome = self.outcome().unwrap_or(if_open);
        let waker = shard.end(self.place(), outcome);
        Ended { outcome, waker, must_notify: shard.must_notify() }
    }

    /// Ends the slot if it is still open, and frees it. It must not be used again.
    pub(crate) fn release(&self) -> Ended {
        let mut shard = self.page.home.shard.lock();
        let outcome = match self.outcome() {
            None if self.has_finished => Outcome::Finished,
            None => self.if_released,
            Some(Outcome::Closed(_)) if self.has_finished => {
                shard.recount_as_finished(self.place(), self.was_open);
                Outcome::Finished
            }
            Some(outcome) => outcome,
        };
        let waker = shard.end(self.place(), outcome);
        shard.release(self.place());
        Ended { outcome, waker, must_notify: shard.must_notify() }
    }
}
