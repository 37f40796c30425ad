//! The pages behind one lock.

use std::collections::BTreeSet;
use std::mem;
use std::task::Waker;

use tokio::time::Instant;

use super::expiries::{Expiries, Place};
use super::page::{Owner, Page};
use super::{Outcome, Reason, Site, Slot, Tally, Wakers};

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

pub(super) struct Shard {
    number: u8,
    /// `None` is a gap, where a page was freed.
    pages: Vec<Option<Page>>,
    /// The lowest page with a free slot, or gap, or else the end. Filling it first lets the highest
    /// pages empty and be freed.
    lowest_free: u32,
    /// The other pages with a free slot, and the other gaps.
    also_free: BTreeSet<u32>,
    /// The one page that may stay empty, so that tracking and dropping in turn allocates nothing.
    spare: Option<u32>,
    /// The page at which the last sweep stopped.
    cursor: u32,
    /// Present while a timer serves it.
    expiries: Option<Box<Expiries>>,
    pub(super) tally: Tally,
    watch: Watch,
    /// What the last collection saw.
    had_open: bool,
    had_held: bool,
    /// How often an admission has had to wait for the lock.
    pub(super) collisions: u8,
}

impl Shard {
    pub(super) fn new(number: u8) -> Self {
        Self {
            number,
            pages: Vec::new(),
            lowest_free: 0,
            also_free: BTreeSet::new(),
            spare: None,
            cursor: 0,
            expiries: None,
            tally: Tally::default(),
            // A new scope counts as changed until it is first collected. Later shards must say so.
            watch: if number == 0 { Watch::Emptying } else { Watch::AnyChange },
            had_open: false,
            had_held: false,
            collisions: 0,
        }
    }

    #[inline]
    fn page(&mut self, index: u32) -> &mut Page {
        self.pages[index as usize].as_mut().expect("a page stays while it has a held slot")
    }

    #[inline]
    pub(super) fn insert(
        &mut self,
        site: Site,
        born: coarsetime::Instant,
        open: bool,
        owner: impl FnOnce() -> Owner,
    ) -> Slot {
        if !matches!(self.pages.get(self.lowest_free as usize), Some(Some(_))) {
            self.add_page(owner());
        }
        self.tally.held += 1;
        self.tally.open += u64::from(open);
        let page = self.page(self.lowest_free);
        let number = page.insert(site, born, open);
        let slot = Slot::new(page.header.clone(), number);
        if page.is_full() {
            self.lowest_free = self.also_free.pop_first().unwrap_or(self.pages.len() as u32);
        }
        slot
    }

    #[cold]
    fn add_page(&mut self, owner: Owner) {
        let page = Some(Page::new(self.number, self.lowest_free, owner));
        match self.lowest_free as usize {
            gap if gap < self.pages.len() => self.pages[gap] = page,
            // A push would make room for four.
            0 => self.pages = vec![page],
            _ => self.pages.push(page),
        }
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
        if let Some(expiries) = &mut self.expiries {
            expiries.remove((index, slot));
        }
        waker
    }

    /// Frees a slot that has ended.
    #[inline]
    pub(super) fn release(&mut self, (index, slot): Place) {
        self.tally.held -= 1;
        let page = self.page(index);
        let was_full = page.is_full();
        page.release(slot);
        if was_full {
            self.note_free(index);
        } else if page.is_empty() && self.spare != Some(index) {
            self.keep_lowest_empty_page(index);
        }
    }

    #[cold]
    fn note_free(&mut self, index: u32) {
        let higher = self.lowest_free.max(index);
        self.lowest_free = self.lowest_free.min(index);
        if (higher as usize) < self.pages.len() {
            self.also_free.insert(higher);
        }
    }

    #[cold]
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
            self.also_free.remove(&(self.pages.len() as u32));
        }
        if self.pages.len() < self.pages.capacity() / 4 {
            self.pages.shrink_to_fit();
        }
    }

    pub(super) fn collect(&mut self, watch: Watch) -> Tally {
        let is_watched = self.watch == Watch::AnyChange || self.had_open || self.had_held;
        if watch == Watch::EmptyingIfWatched && !is_watched {
            return Tally::default();
        }
        let Tally { open, held, .. } = self.tally;
        (self.watch, self.had_open, self.had_held) = (watch, open > 0, held > 0);
        mem::replace(&mut self.tally, Tally { open, held, ..Tally::default() })
    }

    /// Only a collection resets this. A thread that has seen it true but has yet to tell the
    /// collector must not excuse another from doing so.
    #[inline]
    pub(super) fn must_notify(&self) -> bool {
        self.watch == Watch::AnyChange
            || (self.had_open && self.tally.open == 0)
            || (self.had_held && self.tally.held == 0)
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

    pub(super) fn held(&self) -> impl Iterator<Item = (Site, coarsetime::Instant)> {
        self.pages.iter().flatten().flat_map(Page::held)
    }
}
