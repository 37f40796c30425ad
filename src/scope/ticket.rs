//! One stream's or permit's place in its scope.

use std::task::{Context, Poll, Waker};

use super::{Kind, Scope, ShutdownInProgress, meters};
use crate::registry::{Departure, Holder, NewSlot, Outcome, Reason, Slot};

/// Counts until it is dropped, so it is declared after whatever it accounts for.
pub(crate) struct Ticket {
    pub(super) slot: Slot,
}

impl Ticket {
    #[inline]
    pub(super) fn new(slot: NewSlot, kind: Kind, depth: u8) -> Self {
        let (holder, outcome) = match kind {
            Kind::Stream => (Holder::NewStream, Outcome::Dropped),
            // Being dropped is how a permit finishes.
            Kind::Permit => (Holder::Permit, Outcome::Finished),
        };
        Self { slot: Slot::new(slot, holder, outcome, depth) }
    }

    /// For a stream's ticket: whether [`Self::note_poll`] has been called.
    #[inline]
    pub(crate) fn was_polled(&self) -> bool {
        self.slot.holder == Holder::Stream
    }

    #[inline]
    pub(crate) fn note_poll(&mut self) {
        if self.slot.holder == Holder::NewStream {
            self.slot.holder = Holder::Stream;
        }
    }

    #[inline]
    pub(crate) fn scope(&self) -> &Scope {
        self.slot.owner().downcast_ref().expect("`try_admit` makes a scope the owner")
    }

    /// Sets how the ticket is counted if it ends while still open.
    #[inline]
    pub(crate) fn set_outcome(&mut self, outcome: Outcome) {
        self.slot.outcome = outcome;
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.slot.is_closed()
    }

    /// Arranges for a close to wake this task. The caller must have just seen the ticket open: a
    /// task that is parked here already gets `Pending` without a second look.
    #[inline]
    pub(crate) fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.slot.remembers(cx.waker()) { Poll::Pending } else { self.park_task(cx.waker()) }
    }

    #[inline(never)]
    fn park_task(&mut self, waker: &Waker) -> Poll<()> {
        let waker = waker.clone();
        self.slot.remember(&waker);
        self.park(waker)
    }

    /// Replaces the waker that a close wakes, unless the ticket is closed already.
    #[inline]
    pub(crate) fn park(&self, waker: Waker) -> Poll<()> {
        self.slot.park(waker)
    }

    /// The error for a ticket that has been seen closed.
    pub(crate) fn error(&self) -> ShutdownInProgress {
        self.scope().error(self.slot.reason().unwrap_or(Reason::Closed))
    }

    /// Closes this ticket alone, as a shutdown would, unless it has ended.
    #[cfg(feature = "http")]
    pub(crate) fn close(&self, reason: Reason) {
        if let Some(waker) = self.end_as(Outcome::Closed(reason)).waker {
            crate::registry::contain(|| waker.wake());
        }
    }

    /// Stops being open but stays held. From here on, nothing can close it.
    pub(crate) fn end(&self) -> Outcome {
        self.end_as(self.slot.outcome).outcome
    }

    fn end_as(&self, outcome: Outcome) -> Departure {
        let scope = self.scope();
        scope.catch_up();
        let departure = self.slot.end(outcome);
        if departure.notify {
            scope.notify();
        }
        departure
    }
}

impl Drop for Ticket {
    /// Finding the scope is a dynamic call, so each step does that only if it has to.
    #[inline(always)]
    fn drop(&mut self) {
        if self.slot.depth > 0 {
            self.scope().catch_up();
        }
        let departure = self.slot.release();
        if departure.notify {
            self.scope().notify();
        }
        if meters::ENABLED && self.slot.holder != Holder::Permit {
            let meters = &self.scope().shared.meters;
            meters.add_open(-1.0);
            meters.ended(departure.outcome);
        }
    }
}
