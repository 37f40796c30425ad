//! The slots behind one lock.

use std::array;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;

use tokio::time::Instant;

use super::expiries::{Expiries, Place};
use super::{Door, Outcome, Owner, Reason, Registry, Site, Tally, Wakers};
use crate::sync::{AtomicU8, Ordering};

/// One for each bit of a mask.
const SLOTS: usize = u64::BITS as usize;
const NOT_CLOSED: u8 = u8::MAX;

/// The part of a page that tickets read without the lock.
pub(super) struct Page {
    /// `NOT_CLOSED`, or a `Reason`.
    flags: [AtomicU8; SLOTS],
    pub(super) registry: Arc<Registry>,
    pub(super) owner: Owner,
    pub(super) shard: usize,
    pub(super) index: usize,
}

impl Page {
    #[inline]
    fn flag(&self, slot: u8) -> u8 {
        // Relaxed: a flag publishes nothing but itself. Parking reads it under the shard's lock,
        // and a wake-up orders the closer's store before the poll that follows.
        self.flags[usize::from(slot) % SLOTS].load(Ordering::Relaxed)
    }

    #[inline]
    fn set_flag(&self, slot: u8, flag: u8) {
        self.flags[usize::from(slot) % SLOTS].store(flag, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn is_closed(&self, slot: u8) -> bool {
        self.flag(slot) != NOT_CLOSED
    }

    #[inline]
    pub(super) fn reason(&self, slot: u8) -> Option<Reason> {
        Reason::ALL.get(usize::from(self.flag(slot))).copied()
    }
}

struct Slot {
    waker: Option<Waker>,
    site: Site,
    born: coarsetime::Instant,
}

/// The part of a page that the lock guards.
struct Slots {
    page: Arc<Page>,
    held: u64,
    open: u64,
    slots: [Slot; SLOTS],
}

pub(super) struct Shard {
    number: usize,
    pages: Vec<Option<Box<Slots>>>,
    /// The pages with a free slot, and the gaps. The lowest is filled first, so the highest empty.
    roomy: BTreeSet<usize>,
    /// The one page that may stay empty, so that tracking and dropping in turn allocates nothing.
    spare: Option<usize>,
    /// The page at which the last sweep stopped.
    cursor: usize,
    /// Present while a timer serves it.
    expiries: Option<Box<Expiries>>,
    pub(super) door: Door,
    pub(super) watched: bool,
    pub(super) admitted: u64,
    pub(super) tally: Tally,
}

impl Shard {
    pub(super) fn new(number: usize) -> Self {
        Self {
            number,
            pages: Vec::new(),
            roomy: BTreeSet::new(),
            spare: None,
            cursor: 0,
            expiries: None,
            door: Door::Open,
            watched: false,
            admitted: 0,
            tally: Tally::default(),
        }
    }

    #[inline]
    fn page(&mut self, index: usize) -> &mut Slots {
        self.pages[index].as_mut().expect("a page stays while it has a held slot")
    }

    #[inline]
    pub(super) fn insert(
        &mut self,
        registry: &Arc<Registry>,
        site: Site,
        born: coarsetime::Instant,
        open: bool,
        owner: impl FnOnce() -> Owner,
    ) -> (Arc<Page>, u8) {
        let index = match self.roomy.first() {
            Some(&index) if self.pages[index].is_some() => index,
            _ => self.add_page(registry, site, born, owner()),
        };
        self.admitted += 1;
        self.tally.held += 1;
        self.tally.open += u64::from(open);

        let slots = self.page(index);
        let slot = slots.held.trailing_ones() as u8;
        slots.held |= 1 << slot;
        slots.open |= u64::from(open) << slot;
        slots.slots[usize::from(slot)].site = site;
        slots.slots[usize::from(slot)].born = born;
        slots.page.set_flag(slot, if open { NOT_CLOSED } else { Reason::Closed as u8 });
        let page = slots.page.clone();
        if slots.held == u64::MAX {
            self.roomy.pop_first();
        }
        (page, slot)
    }

    #[cold]
    fn add_page(
        &mut self,
        registry: &Arc<Registry>,
        site: Site,
        born: coarsetime::Instant,
        owner: Owner,
    ) -> usize {
        let index = self.roomy.first().copied().unwrap_or_else(|| {
            self.pages.push(None);
            self.pages.len() - 1
        });
        let flags = array::from_fn(|_| AtomicU8::new(NOT_CLOSED));
        let page =
            Arc::new(Page { flags, registry: registry.clone(), owner, shard: self.number, index });
        let slots = array::from_fn(|_| Slot { waker: None, site, born });
        self.pages[index] = Some(Box::new(Slots { page, held: 0, open: 0, slots }));
        self.roomy.insert(index);
        index
    }

    /// Stores the waker if the slot is open. Returns whichever waker is left over.
    #[inline]
    pub(super) fn park(&mut self, (index, slot): Place, waker: Waker) -> Option<Waker> {
        let slots = self.page(index);
        if slots.open & (1 << slot) == 0 {
            return Some(waker);
        }
        slots.slots[usize::from(slot)].waker.replace(waker)
    }

    /// Ends and counts a slot if it is open, and returns its waker.
    #[inline]
    pub(super) fn end(&mut self, (index, slot): Place, outcome: Outcome) -> Option<Waker> {
        let slots = self.page(index);
        if slots.open & (1 << slot) == 0 {
            return None;
        }
        slots.open &= !(1 << slot);
        if let Outcome::Closed(reason) = outcome {
            slots.page.set_flag(slot, reason as u8);
        }
        let waker = slots.slots[usize::from(slot)].waker.take();
        self.tally.end(outcome);
        if let Some(expiries) = &mut self.expiries {
            expiries.remove((index, slot));
        }
        waker
    }

    /// Frees a slot that has ended.
    #[inline]
    pub(super) fn release(&mut self, (index, slot): Place) {
        self.tally.held -= 1;
        let slots = self.page(index);
        let was_full = slots.held == u64::MAX;
        slots.held &= !(1 << slot);
        let is_empty = slots.held == 0;
        if was_full {
            self.roomy.insert(index);
        } else if is_empty && self.spare != Some(index) {
            self.keep_lowest_empty_page(index);
        }
    }

    #[cold]
    fn keep_lowest_empty_page(&mut self, emptied: usize) {
        match self.spare.replace(emptied) {
            Some(spare) if self.page(spare).held == 0 => {
                self.spare = Some(spare.min(emptied));
                self.free_page(spare.max(emptied));
            }
            _ => {}
        }
    }

    pub(super) fn free_spare(&mut self) {
        if let Some(spare) = self.spare.take() {
            self.free_page(spare);
        }
    }

    fn free_page(&mut self, index: usize) {
        self.pages[index] = None;
        while self.pages.pop_if(|page| page.is_none()).is_some() {
            self.roomy.remove(&self.pages.len());
        }
        if self.pages.len() < self.pages.capacity() / 4 {
            self.pages.shrink_to_fit();
        }
    }

    /// Closes up to `limit` slots, and returns how many it closed.
    pub(super) fn sweep(&mut self, limit: usize, reason: Reason, wakers: &mut Wakers) -> usize {
        let mut closed = 0;
        while closed < limit && self.tally.open > 0 {
            match self.pages.get(self.cursor) {
                None => self.cursor = 0,
                Some(Some(slots)) if slots.open != 0 => {
                    let place = (self.cursor, slots.open.trailing_zeros() as u8);
                    wakers.0.extend(self.end(place, Outcome::Closed(reason)));
                    closed += 1;
                }
                Some(_) => self.cursor += 1,
            }
        }
        closed
    }

    /// Returns true if the caller must start a timer that calls [`Self::expire`].
    pub(super) fn expire_at(&mut self, (index, slot): Place, at: Instant) -> bool {
        if self.page(index).page.is_closed(slot) {
            return false;
        }
        let needs_timer = self.expiries.is_none();
        self.expiries.get_or_insert_default().insert((index, slot), at);
        needs_timer
    }

    pub(super) fn expire(
        &mut self,
        now: Instant,
        limit: usize,
        wakers: &mut Wakers,
    ) -> Option<Instant> {
        for closed in 0.. {
            let Some((at, place)) = self.expiries.as_ref()?.first() else { break };
            if at > now || closed == limit {
                return Some(at);
            }
            wakers.0.extend(self.end(place, Outcome::Closed(Reason::LifetimeReached)));
        }
        self.expiries = None;
        None
    }

    pub(super) fn held(&self) -> impl Iterator<Item = (Site, coarsetime::Instant)> {
        self.pages.iter().flatten().flat_map(|page| {
            let held =
                page.slots.iter().enumerate().filter(|(slot, _)| page.held & (1 << slot) != 0);
            held.map(|(_, slot)| (slot.site, slot.born))
        })
    }
}
