//! All the shards of one scope.

use std::sync::Arc;

use tokio::time::Instant;

use super::page::{Holder, Origin, Page};
use super::shard::{Home, Owner, Shard};
use super::slot::{Kind, Slot};
use super::tally::{Reason, Tally};
use super::waiting::{MOST_NAMED, Named};
use super::wakers::Wakers;
use crate::sync::{self, Mutex};

/// A report reads only this many of a scope's slots, which bounds the time that it takes.
pub(crate) const MOST_READ: usize = 65_536;

/// A stream or a permit that asks for a slot.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) kind: Kind,
    pub(crate) origin: Origin,
    pub(crate) expires_at: Option<Instant>,
    /// If not, the slot is closed from the start, with [`Reason::Refused`]. It is then only held.
    pub(crate) is_open: bool,
    pub(crate) is_ordinary: bool,
}

pub(crate) struct Registry(Box<[Arc<Mutex<Shard>>]>);

impl Registry {
    /// `shards` is a power of two.
    pub(crate) fn new(shards: usize) -> Self {
        Self((0..shards).map(|_| Arc::default()).collect())
    }

    /// Gives out a slot if `is_admitted` says so, and returns it with `must_notify`. Both functions
    /// are called under the shard's lock.
    pub(crate) fn insert(
        &self,
        entry: Entry,
        is_admitted: impl FnOnce() -> bool,
        owner: impl FnOnce() -> Owner,
    ) -> Option<(Slot, bool)> {
        let shared = &self.0[sync::thread_number() & (self.0.len() - 1)];
        let mut shard = shared.lock();
        if !is_admitted() {
            return None;
        }
        let home = |page| Home { shard: shared.clone(), page, owner: owner() };
        let (page, number) = shard.insert(entry.origin, entry.is_open, entry.is_ordinary, home);
        let slot = Slot::new(page, number, entry.kind, entry.is_open);
        // The timer must hear of an expiry that is earlier than any that it knows.
        let expires_first =
            entry.expires_at.is_some_and(|at| shard.expiries.insert(slot.place(), at));
        Some((slot, expires_first || shard.must_notify()))
    }

    /// Closes up to `limit` slots, and returns how many it closed.
    pub(crate) fn close(&self, limit: usize, reason: Reason, wakers: &mut Wakers) -> usize {
        self.0.iter().fold(0, |done, shard| done + shard.lock().close(limit - done, reason, wakers))
    }

    /// Closes up to `limit` slots whose lifetime is over, and returns how many it closed.
    pub(crate) fn expire(&self, limit: usize, now: Instant, wakers: &mut Wakers) -> usize {
        self.0.iter().fold(0, |done, shard| done + shard.lock().expire(limit - done, now, wakers))
    }

    /// Counts something that has no slot of its own.
    pub(crate) fn record(&self, change: impl FnOnce(&mut Tally)) {
        change(&mut self.0[0].lock().tally);
    }

    /// Reads the counts, and changes nothing.
    pub(crate) fn peek(&self) -> Tally {
        self.0.iter().fold(Tally::default(), |sum, shard| sum.plus(shard.lock().tally))
    }

    /// Reads the counts, for later ones to be compared with. None of the events in them is taken back.
    pub(crate) fn settle(&self) -> Tally {
        self.0.iter().fold(Tally::default(), |sum, shard| {
            let mut shard = shard.lock();
            shard.settle();
            sum.plus(shard.tally)
        })
    }

    /// Returns the counts and the next expiry. From now on, a shard that becomes empty or stops
    /// being empty returns `must_notify`. If the caller `watches_work`, so does one whose ordinary work
    /// begins or ends.
    pub(crate) fn count(&self, watches_work: bool) -> (Tally, Option<Instant>) {
        let (mut sum, mut next_expiry) = (Tally::default(), None);
        for shard in &self.0 {
            let mut shard = shard.lock();
            shard.counted_as = Some(shard.occupancy());
            shard.counted_as_working = watches_work.then_some(shard.tally.ordinary > 0);
            sum = sum.plus(shard.tally);
            next_expiry =
                shard.expiries.first().map(|(at, _)| at).into_iter().chain(next_expiry).min();
        }
        (sum, next_expiry)
    }

    /// Until the next count, nobody wants to hear that a shard has become empty or stopped being so.
    pub(crate) fn stop_notifying(&self) {
        self.0.iter().for_each(|shard| shard.lock().counted_as = None);
    }

    /// The origins of the held slots.
    pub(crate) fn held(&self) -> Vec<Origin> {
        self.read(|page, origins| origins.extend(page.held()))
    }

    /// The holders of the slots that stand for ordinary work.
    pub(crate) fn ordinary(&self) -> Vec<Holder> {
        self.read(|page, holders| holders.extend(page.ordinary()))
    }

    /// The oldest few of the held slots whose holders can be described.
    pub(crate) fn named(&self) -> Vec<Named> {
        let mut named = self.read(|page, named| named.extend(page.named()));
        named.retain(|(_, holder)| holder.strong_count() > 0);
        named.sort_by_key(|(admitted, _)| *admitted);
        named.into_iter().take(MOST_NAMED).collect()
    }

    fn read<T>(&self, add: impl Fn(&Page<Home>, &mut Vec<T>)) -> Vec<T> {
        let mut found = Vec::new();
        for shard in &self.0 {
            for (_, page) in &shard.lock().pages {
                if found.len() >= MOST_READ {
                    break;
                }
                add(page, &mut found);
            }
        }
        found.truncate(MOST_READ);
        found
    }

    /// Frees the pages of a registry that holds no slot. They would keep their owner alive.
    pub(crate) fn free_pages(&self) {
        self.0.iter().for_each(|shard| shard.lock().free_pages());
    }
}
