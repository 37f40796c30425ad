//! One stream's or permit's handle to its place in a registry.

use std::any::Any;
use std::sync::Arc;
use std::task::Waker;

use super::expiries::Place;
use super::page::Header;
use super::wakers::WakerId;
use super::{Outcome, Reason};

/// What holds a slot.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holder {
    Permit,
    /// A stream that has yet to be polled.
    NewStream,
    Stream,
}

/// Dropping it releases nothing: its holder calls [`Registry::end`](super::Registry::end).
pub(crate) struct Slot {
    page: Arc<Header>,
    parked: WakerId,
    number: u8,
    // The registry does not read these two. They are here because they fit in the padding.
    pub(crate) holder: Holder,
    /// How it is to be counted if it ends while still open.
    pub(crate) outcome: Outcome,
}

impl Slot {
    #[inline]
    pub(super) fn new(page: Arc<Header>, number: u8) -> Self {
        Self {
            page,
            parked: WakerId::default(),
            number,
            holder: Holder::Permit,
            outcome: Outcome::Finished,
        }
    }

    #[inline]
    pub(crate) fn owner(&self) -> &dyn Any {
        &*self.page.owner
    }

    #[inline]
    pub(crate) fn shard(&self) -> u8 {
        self.page.shard
    }

    #[inline]
    pub(super) fn place(&self) -> Place {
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
}
