//! The pages behind one lock.

use std::collections::BTreeSet;
use std::mem;
use std::task::Waker;

use tokio::time::Instant;

use super::expiries::{Expiries, Place};
use super::page::{Owner, Page};
use super::{CoarseInstant, NewSlot, Outcome, Reason, SharedShard, Site, Tally, Wakers};

/// What a collector wants to hear of, until it next collects.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Watch {
    /// Every admission and ending.
    AnyChange,
    /// Only a shard that had open slots having none, and the same for held ones.
    Emptying,
    /// The same, but a shard that has nothing to tell is skipped. Otherwise two busy threads would
    /// for ever ask each other to tell of emptying.
    EmptyingIfWatched,
}

// The bits of `Shard::watched`.
const ANY_CHANGE: u8 = 1;
const NONE_OPEN: u8 = 2;
const NONE_HELD: u8 = 4;

pub(super) struct Shard {
    /// `None` is a gap, where a page was freed.
    pages: Vec<Option<Page>>,
    /// The lowest page with a free slot, or gap, or else the end. Filling it first lets the highest
    /// pages empty and be freed.
    lowest_free: u32,
    /// The other pages with a free slot, and the other gaps.
    #[expect(clippy::box_collection, reason = "most scopes have one page, and no use for it")]
    also_free: Option<Box<BTreeSet<u32>>>,
    /// The one page that may stay empty, so that tracking and dropping in turn allocates nothing.
    spare: Option<u32>,
    /// The page at which the last sweep stopped.
    cursor: u32,
    /// Present while a timer serves it.
    expiries: Option<Box<Expiries>>,
    pub(super) tally: Tally,
    /// What the last collector is waiting to hear of.
    watched: u8,
    /// How often an admission has had to wait for the lock.
    pub(super) collisions: u8,
}

impl Shard {
    pub(super) fn new(watch: Watch) -> Self {
        Self {
            pages: Vec::new(),
            lowest_free: 0,
            also_free: None,
            spare: None,
            cursor: 0,
            expiries: None,
            tally: Tally::default(),
            watched: if watch == Watch::AnyChange { ANY_CHANGE } else { 0 },
            collisions: 0,
        }
    }

    #[inline]
    fn page(&mut self, index: u32) -> &mut Page {
        held_page(&mut self.pages, index)
    }

    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        site: Site,
        born: CoarseInstant,
        open: bool,
        home: impl FnOnce() -> (SharedShard, Owner),
    ) -> NewSlot {
        self.tally.held += 1;
        self.tally.open += u64::from(open);
        let page = match self.pages.get_mut(self.lowest_free as usize) {
            Some(Some(page)) => page,
            _ => self.add_page(home),
        };
        let (slot, is_full) = page.insert(site, born, open);
        if is_full {
            self.find_free();
        }
        slot
    }

    #[cold]
    fn find_free(&mut self) {
        let next = self.also_free.as_mut().and_then(|free| free.pop_first());
        self.lowest_free = next.unwrap_or(self.pages.len() as u32);
    }

    #[cold]
    #[inline(never)]
    fn add_page(&mut self, home: impl FnOnce() -> (SharedShard, Owner)) -> &mut Page {
        let page = Some(Page::new(self.lowest_free, home()));
        match self.lowest_free as usize {
            gap if gap < self.pages.len() => self.pages[gap] = page,
            // A push would make room for four.
            0 => self.pages = vec![page],
            _ => self.pages.push(page),
        }
        self.page(self.lowest_free)
    }

    /// Stores the waker if the slot is open. Returns whichever waker is left over.
    #[inline]
    pub(super) fn park(&mut self, (index, slot): Place, waker: Waker) -> Option<Waker> {
        let page = self.page(index);
        if page.is_open(slot) { page.replace_waker(slot, waker) } else { Some(waker) }
    }

    /// Ends and counts a slot if it is open, and returns its waker.
    #[inline]
    pub(super) fn end(&mut self, (index, slot): Place, outcome: Outcome) -> Option<Waker> {
        let page = self.page(index);
        if !page.is_open(slot) {
            return None;
        }
        let waker = page.end(slot, outcome);
        self.tally.end(outcome);
        self.forget_expiry((index, slot));
        waker
    }

    fn forget_expiry(&mut self, place: Place) {
        if let Some(expiries) = &mut self.expiries {
            expiries.remove(place);
        }
    }

    /// Like [`Self::end`], and then frees the slot.
    #[inline]
    pub(super) fn release(&mut self, (index, slot): Place, outcome: Outcome) -> Option<Waker> {
        let page = held_page(&mut self.pages, index);
        let was_full = page.is_full();
        let is_surplus = page.holds_only(slot) && self.spare != Some(index);
        let is_rare = was_full | is_surplus | self.expiries.is_some();
        self.tally.held -= 1;
        if page.is_open(slot) {
            self.tally.end(outcome);
        }
        let waker = page.release(slot);
        if is_rare {
            self.update_indexes((index, slot), was_full, is_surplus);
        }
        waker
    }

    /// All that a release rarely has to do, behind one branch.
    #[cold]
    #[inline(never)]
    fn update_indexes(&mut self, (index, slot): Place, was_full: bool, is_surplus: bool) {
        if was_full {
            self.note_free(index);
        } else if is_surplus {
            self.keep_lowest_empty_page(index);
        }
        self.forget_expiry((index, slot));
    }

    fn note_free(&mut self, index: u32) {
        let higher = self.lowest_free.max(index);
        self.lowest_free = self.lowest_free.min(index);
        if (higher as usize) < self.pages.len() {
            self.also_free.get_or_insert_default().insert(higher);
        }
    }

    fn keep_lowest_empty_page(&mut self, emptied: u32) {
        match self.spare.replace(emptied) {
            Some(spare) if self.page(spare).is_empty() => {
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

    fn free_page(&mut self, index: u32) {
        self.pages[index as usize] = None;
        while self.pages.pop_if(|page| page.is_none()).is_some() {
            if let Some(free) = &mut self.also_free {
                free.remove(&(self.pages.len() as u32));
            }
        }
        if self.pages.len() < self.pages.capacity() / 4 {
            self.pages.shrink_to_fit();
        }
    }

    pub(super) fn collect(&mut self, watch: Watch) -> Tally {
        if watch == Watch::EmptyingIfWatched && self.watched == 0 {
            return Tally::default();
        }
        let Tally { open, held, .. } = self.tally;
        self.watched = match watch {
            Watch::AnyChange => ANY_CHANGE,
            Watch::Emptying | Watch::EmptyingIfWatched => {
                !self.emptiness() & (NONE_OPEN | NONE_HELD)
            }
        };
        mem::replace(&mut self.tally, Tally { open, held, ..Tally::default() })
    }

    /// Only a collection resets this. A thread that has seen it true but has yet to tell the
    /// collector must not excuse another from doing so.
    #[inline]
    pub(super) fn must_notify(&self) -> bool {
        self.watched != 0 && self.watched & (ANY_CHANGE | self.emptiness()) != 0
    }

    #[cold]
    fn emptiness(&self) -> u8 {
        let Tally { open, held, .. } = self.tally;
        (if open == 0 { NONE_OPEN } else { 0 }) | (if held == 0 { NONE_HELD } else { 0 })
    }

    /// Closes up to `limit` slots, and returns how many it closed.
    pub(super) fn sweep(&mut self, limit: usize, reason: Reason, wakers: &mut Wakers) -> usize {
        let mut closed = 0;
        while closed < limit && self.tally.open > 0 {
            let page = self.pages.get(self.cursor as usize);
            match page.map(|page| page.as_ref().and_then(Page::first_open)) {
                None => self.cursor = 0,
                Some(None) => self.cursor += 1,
                Some(Some(slot)) => {
                    wakers.push(self.end((self.cursor, slot), Outcome::Closed(reason)));
                    closed += 1;
                }
            }
        }
        closed
    }

    /// Returns true if the caller must start a timer that calls [`Self::expire`].
    pub(super) fn expire_at(&mut self, place: Place, at: Instant) -> bool {
        let needs_timer = self.expiries.is_none();
        self.expiries.get_or_insert_default().insert(place, at);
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
            wakers.push(self.end(place, Outcome::Closed(Reason::LifetimeReached)));
        }
        self.expiries = None;
        None
    }

    pub(super) fn held(&self) -> impl Iterator<Item = (Site, CoarseInstant)> {
        self.pages.iter().flatten().flat_map(Page::held)
    }
}

#[inline]
fn held_page(pages: &mut [Option<Page>], index: u32) -> &mut Page {
    pages[index as usize].as_mut().expect("a page stays while it has a held slot")
}
