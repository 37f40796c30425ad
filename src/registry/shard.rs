//! The pages behind one lock.

use std::any::Any;
use std::collections::BTreeSet;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::task::Waker;

use slab::Slab;
use tokio::time::Instant;

use super::expiries::{Expiries, Place};
use super::page::{Header, Origin, Page};
use super::tally::{Outcome, Reason, Tally};
use super::wakers::Wakers;
use crate::sync::Mutex;

/// What a slot's holder can get back from its slot. The registry never looks inside. A page keeps
/// one for all of its slots, so that threads do not share a reference count.
pub(super) type Owner = Box<dyn Any + Send + Sync + UnwindSafe + RefUnwindSafe>;

/// How a slot finds its way back from its page.
pub(super) struct Home {
    pub(super) shard: Arc<Mutex<Shard>>,
    pub(super) page: usize,
    pub(super) owner: Owner,
}

/// It is aligned so that the locks of two threads never share a cache line.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Shard {
    pub(super) pages: Slab<Page<Home>>,
    /// The pages that are not full. Filling the lowest first lets the others empty and be freed.
    with_room: BTreeSet<usize>,
    /// The page at which closing last stopped, so that a paced close does not start over each time. It is
    /// narrow so that the shard fits three cache lines.
    next_to_close: u32,
    pub(super) expiries: Expiries,
    pub(super) tally: Tally,
    /// Whether it had open slots, and held ones, at the last count. `None` if nobody wants to know.
    pub(super) counted_as: Option<(bool, bool)>,
    /// The same for ordinary work. Only a shutdown wants to know, so that until then a request in a
    /// scope that has streams open does not take the tree's lock.
    pub(super) counted_as_working: Option<bool>,
}

impl Shard {
    pub(super) fn occupancy(&self) -> (bool, bool) {
        (self.tally.open > 0, self.tally.held > 0)
    }

    /// Only a new count makes this false again. A thread that has seen it true, but has yet to ask
    /// for that count, must not excuse another thread from asking too.
    pub(super) fn must_notify(&self) -> bool {
        self.counted_as.is_some_and(|counted_as| counted_as != self.occupancy())
            || self.counted_as_working.is_some_and(|was| was != (self.tally.ordinary > 0))
    }

    /// `home` is called with the key of a new page, if one is needed.
    #[inline]
    pub(super) fn insert(
        &mut self,
        origin: Origin,
        is_open: bool,
        is_ordinary: bool,
        home: impl FnOnce(usize) -> Home,
    ) -> (Arc<Header<Home>>, u8) {
        let key = self.with_room.first().copied().unwrap_or_else(|| {
            // A slab would start with room for four pages, and most scopes need only one.
            self.pages.reserve_exact(usize::from(self.pages.is_empty()));
            let key = self.pages.insert(Page::new(home(self.pages.vacant_key())));
            self.with_room.insert(key);
            key
        });
        let page = &mut self.pages[key];
        let number = page.insert(origin, is_open);
        page.set_ordinary(number, is_ordinary);
        if page.is_full() {
            self.with_room.remove(&key);
        }
        self.tally.held += 1;
        self.tally.open += u64::from(is_open);
        self.tally.ordinary += u64::from(is_ordinary);
        (page.header.clone(), number)
    }

    /// Stores the waker if the slot is open. Returns whichever waker is left over.
    #[inline]
    pub(super) fn park(&mut self, (key, slot): Place, waker: Waker) -> Option<Waker> {
        let page = &mut self.pages[key];
        if page.is_open(slot) { page.replace_waker(slot, waker) } else { Some(waker) }
    }

    /// Ends and counts a slot if it is open, and returns its waker.
    #[inline]
    pub(super) fn end(&mut self, (key, slot): Place, outcome: Outcome) -> Option<Waker> {
        let page = &mut self.pages[key];
        if !page.is_open(slot) {
            return None;
        }
        self.tally.end(outcome);
        self.expiries.remove((key, slot));
        page.end(slot, outcome)
    }

    pub(super) fn set_ordinary(&mut self, (key, slot): Place, is_ordinary: bool) {
        self.tally.ordinary -= u64::from(self.pages[key].set_ordinary(slot, is_ordinary));
        self.tally.ordinary += u64::from(is_ordinary);
    }

    /// Counts a closed slot as finished after all. If it `was_open` once, it has been counted as closed.
    pub(super) fn recount_as_finished(&mut self, (key, slot): Place, was_open: bool) {
        if !self.pages[key].is_settled(slot) {
            self.tally.closed -= u64::from(was_open);
            self.tally.finished += 1;
        }
    }

    /// Fixes the outcomes that have been counted so far, so that no count ever falls below its present value.
    pub(super) fn settle(&mut self) {
        if self.tally.held > self.tally.open {
            for (_, page) in &mut self.pages {
                page.settle();
            }
        }
    }

    /// Frees a slot that has ended.
    #[inline]
    pub(super) fn release(&mut self, (key, slot): Place) {
        let page = &mut self.pages[key];
        if page.is_full() {
            self.with_room.insert(key);
        }
        self.tally.ordinary -= u64::from(page.set_ordinary(slot, false));
        page.release(slot);
        self.tally.held -= 1;
        // The last page with room stays, so that tracking and dropping in turn allocates nothing.
        if page.is_empty() && self.with_room.len() > 1 {
            self.pages.remove(key);
            self.with_room.remove(&key);
        }
        // A slab never shrinks by itself, so this gives back what a spike has left behind.
        if self.tally.held == 0 && self.pages.capacity() > 4 {
            self.free_pages();
        }
    }

    /// The shard must hold no slot.
    pub(super) fn free_pages(&mut self) {
        (self.pages, self.with_room) = Default::default();
    }

    /// Closes up to `limit` slots, and returns how many it closed.
    pub(super) fn close(&mut self, limit: usize, reason: Reason, wakers: &mut Wakers) -> usize {
        let mut closed = 0;
        while closed < limit && self.tally.open > 0 {
            let key = self.next_to_close as usize;
            match self.pages.get(key).and_then(Page::first_open) {
                Some(slot) => {
                    wakers.extend(self.end((key, slot), Outcome::Closed(reason)));
                    closed += 1;
                }
                None => self.next_to_close = ((key + 1) % self.pages.capacity()) as u32,
            }
        }
        closed
    }

    /// Closes up to `limit` slots whose lifetime is over, and returns how many it closed.
    pub(super) fn expire(&mut self, limit: usize, now: Instant, wakers: &mut Wakers) -> usize {
        let mut closed = 0;
        while let Some((_, place)) = self.expiries.first().filter(|&(at, _)| at <= now)
            && closed < limit
        {
            wakers.extend(self.end(place, Outcome::Closed(Reason::LifetimeReached)));
            closed += 1;
        }
        closed
    }
}
