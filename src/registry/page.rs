//! Up to 64 slots: the flags that their holders read, and the rest, which the shard's lock guards.

use std::any::Any;
use std::array;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::task::Waker;

use super::{CoarseInstant, NewSlot, Outcome, Reason, SharedShard, Site};
use crate::sync::{AtomicU8, Ordering};

/// One for each bit of a mask.
const SLOTS: usize = u64::BITS as usize;
const NOT_CLOSED: u8 = u8::MAX;

/// What a slot's holder can get back from it. A page keeps one for all of its slots, so that
/// threads do not share a reference count. The registry never looks inside.
pub(super) type Owner = Box<dyn Any + Send + Sync + UnwindSafe + RefUnwindSafe>;

/// The part of a page that is read without the lock.
pub(super) struct Header {
    /// `NOT_CLOSED`, or a `Reason`.
    flags: [AtomicU8; SLOTS],
    pub(super) owner: Owner,
    pub(super) shard: SharedShard,
    pub(super) index: u32,
}

impl Header {
    #[inline]
    fn flag(&self, slot: u8) -> &AtomicU8 {
        &self.flags[usize::from(slot) % SLOTS]
    }

    #[inline]
    pub(super) fn is_closed(&self, slot: u8) -> bool {
        // Relaxed: parking reads the flag after taking the shard's lock, and a wake-up orders the
        // closer's store before the poll that follows.
        self.flag(slot).load(Ordering::Relaxed) != NOT_CLOSED
    }

    #[inline]
    pub(super) fn reason(&self, slot: u8) -> Option<Reason> {
        // Acquire: pairs with the Release in `Page::end`, so an error shows what led to the close.
        Reason::ALL.get(usize::from(self.flag(slot).load(Ordering::Acquire))).copied()
    }
}

struct Entry {
    waker: Option<Waker>,
    site: Site,
    born: CoarseInstant,
}

pub(super) struct Page {
    pub(super) header: Arc<Header>,
    /// A bit for each slot.
    held: u64,
    open: u64,
    entries: Vec<Entry>,
}

impl Page {
    pub(super) fn new(index: u32, (shard, owner): (SharedShard, Owner)) -> Self {
        let flags = array::from_fn(|_| AtomicU8::new(NOT_CLOSED));
        // A shard's first page may never have more than one slot in use.
        let entries = Vec::with_capacity(if index == 0 { 1 } else { SLOTS });
        Self { header: Arc::new(Header { flags, owner, shard, index }), held: 0, open: 0, entries }
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.held == u64::MAX
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.held == 0
    }

    #[inline]
    pub(super) fn holds_only(&self, slot: u8) -> bool {
        self.held == 1 << slot
    }

    #[inline]
    pub(super) fn is_open(&self, slot: u8) -> bool {
        self.open & (1 << slot) != 0
    }

    pub(super) fn first_open(&self) -> Option<u8> {
        (self.open != 0).then(|| self.open.trailing_zeros() as u8)
    }

    /// Takes the lowest free slot of a page that is not full. Also returns whether it is full now.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        site: Site,
        born: CoarseInstant,
        open: bool,
    ) -> (NewSlot, bool) {
        let header = self.header.clone();
        let slot = self.held.trailing_ones() as u8;
        self.held |= 1 << slot;
        self.open |= u64::from(open) << slot;
        let is_full = self.is_full();
        match self.entries.get_mut(usize::from(slot)) {
            Some(entry) => (entry.site, entry.born) = (site, born),
            None => self.add_entry(site, born),
        }
        let flag = if open { NOT_CLOSED } else { Reason::Closed as u8 };
        // Relaxed: the slot's holder is this thread.
        header.flag(slot).store(flag, Ordering::Relaxed);
        (NewSlot(header, slot), is_full)
    }

    #[cold]
    fn add_entry(&mut self, site: Site, born: CoarseInstant) {
        self.entries.push(Entry { waker: None, site, born });
    }

    #[inline]
    pub(super) fn replace_waker(&mut self, slot: u8, waker: Waker) -> Option<Waker> {
        self.entries[usize::from(slot)].waker.replace(waker)
    }

    /// Ends an open slot, and returns its waker.
    #[inline]
    pub(super) fn end(&mut self, slot: u8, outcome: Outcome) -> Option<Waker> {
        self.open &= !(1 << slot);
        if let Outcome::Closed(reason) = outcome {
            self.header.flag(slot).store(reason as u8, Ordering::Release);
        }
        self.entries[usize::from(slot)].waker.take()
    }

    /// Frees a slot, and returns its waker if it was still open.
    #[inline]
    pub(super) fn release(&mut self, slot: u8) -> Option<Waker> {
        self.held &= !(1 << slot);
        if self.is_open(slot) { self.end(slot, Outcome::Dropped) } else { None }
    }

    pub(super) fn held(&self) -> impl Iterator<Item = (Site, CoarseInstant)> {
        let held = self.entries.iter().enumerate().filter(|(slot, _)| self.held & (1 << slot) != 0);
        held.map(|(_, entry)| (entry.site, entry.born))
    }
}
