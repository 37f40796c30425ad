//! One stream's or permit's handle to its place in a registry.

use std::any::Any;
use std::sync::Arc;
use std::task::{Poll, Waker};

use tokio::time::Instant;

use super::expiries::Place;
use super::page::Header;
use super::wakers::WakerId;
use super::{Outcome, Reason, SharedShard};

/// What holds a slot.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holder {
    Permit,
    /// A stream that has yet to be polled.
    NewStream,
    Stream,
}

/// Dropping it releases nothing: its holder calls [`Self::release`].
pub(crate) struct Slot {
    page: Arc<Header>,
    parked: WakerId,
    number: u8,
    // The registry does not read these three. They are here because they fit in the padding.
    pub(crate) holder: Holder,
    /// How it is to be counted if it ends while still open.
    pub(crate) outcome: Outcome,
    /// How far below the root its scope is, up to 255. A `bool` would slow every poll: the enums
    /// around a slot would keep their tags in it, and one look at `holder` would no longer do.
    pub(crate) depth: u8,
}

/// A slot on its way to its holder.
pub(crate) struct NewSlot(pub(super) Arc<Header>, pub(super) u8);

impl NewSlot {
    /// Returns the slot's shard if the caller must start a timer for it.
    pub(crate) fn expire_at(&self, at: Instant) -> Option<SharedShard> {
        let Self(page, number) = self;
        let mut shard = page.shard.lock();
        let needs_timer = !page.is_closed(*number) && shard.expire_at((page.index, *number), at);
        needs_timer.then(|| page.shard.clone())
    }
}

/// What came of ending a slot.
pub(crate) struct Departure {
    /// How it was counted, now or when it was closed.
    pub(crate) outcome: Outcome,
    /// To be woken or dropped, now that the lock is released.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub(crate) waker: Option<Waker>,
    pub(crate) notify: bool,
}

impl Slot {
    #[inline]
    pub(crate) fn new(
        NewSlot(page, number): NewSlot,
        holder: Holder,
        outcome: Outcome,
        depth: u8,
    ) -> Self {
        Self { page, parked: WakerId::default(), number, holder, outcome, depth }
    }

    #[inline]
    pub(crate) fn owner(&self) -> &dyn Any {
        &*self.page.owner
    }

    #[inline]
    pub(super) fn shard(&self) -> &SharedShard {
        &self.page.shard
    }

    #[inline]
    fn place(&self) -> Place {
        (self.page.index, self.number)
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.page.is_closed(self.number)
    }

    #[inline]
    pub(crate) fn reason(&self) -> Option<Reason> {
        self.page.reason(self.number)
    }

    /// Whether this is the waker that was last [remembered](Self::remember).
    #[inline]
    pub(crate) fn remembers(&self, waker: &Waker) -> bool {
        self.parked == WakerId::of(waker)
    }

    /// Takes note of the very clone that is about to be parked.
    #[inline]
    pub(crate) fn remember(&mut self, waker: &Waker) {
        self.parked = WakerId::of(waker);
    }

    /// Replaces the waker that a close wakes, unless the slot is closed already.
    #[inline(always)]
    pub(crate) fn park(&self, waker: Waker) -> Poll<()> {
        let place = self.place();
        let _dropped_after_the_lock = self.shard().lock().park(place, waker);
        if self.is_closed() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Ends the slot if it is still open. It stays held.
    pub(crate) fn end(&self, outcome: Outcome) -> Departure {
        let mut shard = self.shard().lock();
        let outcome = self.reason().map_or(outcome, Outcome::Closed);
        Departure { outcome, waker: shard.end(self.place(), outcome), notify: shard.must_notify() }
    }

    /// Ends the slot if it is still open, and frees it. It must not be used again.
    #[inline]
    pub(crate) fn release(&self) -> Departure {
        let (place, if_open) = (self.place(), self.outcome);
        let mut shard = self.shard().lock();
        let outcome = self.reason().map_or(if_open, Outcome::Closed);
        let waker = shard.release(place, if_open);
        Departure { outcome, waker, notify: shard.must_notify() }
    }
}
