//! One stream's or permit's handle to its place in a registry.

use std::any::Any;
use std::sync::Arc;
use std::task::Waker;

use super::Reason;
use super::expiries::Place;
use super::page::Header;
use super::wakers::WakerId;

/// Dropping it releases nothing: its holder calls [`Registry::end`](super::Registry::end).
pub(crate) struct Slot {
    page: Arc<Header>,
    parked: WakerId,
    number: u8,
}

impl Slot {
    #[inline]
    pub(super) fn new(page: Arc<Header>, number: u8) -> Self {
        Self { page, parked: WakerId::default(), number }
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
