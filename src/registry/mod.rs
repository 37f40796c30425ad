//! Who is open in one scope, and how they are woken and closed.
//!
//! Every stream or permit holds a [`Slot`]. Slots come in pages, and pages belong to shards, each
//! with its own lock. A poll reads one flag and takes no lock.
//!
//! 1. A slot and its flag change only under their shard's lock, and an admission is decided under
//!    it. So an admission that races a shutdown is either refused or seen by the next count.
//! 2. A waker is stored only in a slot that is open, and closing a slot takes its waker. So a
//!    parked task is always woken.
//! 3. A child takes a slot in its parent's shard. So a count taken shard by shard never misses
//!    both.
//! 4. A slot is counted once, when it stops being open. It is held until it is released.
//! 5. Wakers are cloned before a lock is taken, and woken or dropped after it is released.
//! 6. Counts stay in their shard until they are [collected](Registry::collect). An admission or an
//!    ending that the collector asked to hear of returns `notify`, and its caller passes that on.

mod clock;
mod event;
mod expiries;
mod page;
mod shard;
mod shared_shard;
mod slot;
mod tally;
mod wakers;

use std::iter;
use std::panic::Location;
use std::sync::OnceLock;

pub(crate) use self::clock::CoarseInstant;
pub(crate) use self::event::{Event, Listener};
use self::page::Owner;
use self::shard::Shard;
pub(crate) use self::shard::Watch;
use self::shared_shard::SharedShard;
pub(crate) use self::slot::{Departure, Holder, NewSlot, Slot};
pub use self::tally::Reason;
pub(crate) use self::tally::{Outcome, Tally};
pub(crate) use self::wakers::{Wakers, contain};
use crate::sync::{self, BriefGuard};

/// Where a stream or a permit was admitted.
pub(crate) type Site = &'static Location<'static>;

/// The answer to a request for a slot.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Admission {
    Open,
    /// It gets a slot that is closed from the start.
    Closed,
    Refused,
}

/// It starts with one shard, since most scopes are small, and adds more if threads contend for it.
pub(crate) struct Registry {
    first: SharedShard,
    /// Set under the lock of `first`. From then on, each thread admits into one of these.
    more: OnceLock<Box<[SharedShard]>>,
}

impl Registry {
    pub(crate) fn small() -> Self {
        Self { first: SharedShard::first(), more: OnceLock::new() }
    }

    /// For a scope that many threads are likely to use.
    pub(crate) fn sharded() -> Self {
        let registry = Self::small();
        registry.add_shards();
        registry
    }

    fn add_shards(&self) {
        self.more.get_or_init(|| (0..sync::shard_count()).map(|_| SharedShard::later()).collect());
    }

    #[inline]
    fn this_threads_shard(&self) -> &SharedShard {
        let more = self.more.get();
        more.map_or(&self.first, |more| &more[sync::thread_number() & (more.len() - 1)])
    }

    #[cold]
    #[inline(never)]
    fn note_collision(&self) {
        if self.more.get().is_none() {
            let mut first = self.first.lock();
            first.collisions = first.collisions.saturating_add(1);
            if first.collisions == sync::COLLISIONS_BEFORE_SHARDING {
                self.add_shards();
            }
        }
    }

    fn each_shard(&self) -> impl Iterator<Item = BriefGuard<'_, Shard>> {
        // `more` is read only after `first` has been locked. Shards that are missed were therefore
        // added later, and whoever admits into them sees all that the caller had done by then.
        let more = iter::once_with(|| self.more.get()).flatten().flatten();
        iter::once(&self.first).chain(more).map(SharedShard::lock)
    }

    /// Returns the slot and `notify`. Both functions are called under the shard's lock.
    #[inline(always)]
    pub(crate) fn admit(
        &self,
        parent: Option<&Slot>,
        site: Site,
        decide: impl FnOnce() -> Admission,
        owner: impl FnOnce() -> Owner,
    ) -> Option<(NewSlot, bool)> {
        let shared = parent.map_or_else(|| self.this_threads_shard(), Slot::shard);
        let born = CoarseInstant::now();
        let mut shard = shared.try_lock().unwrap_or_else(|| {
            self.note_collision();
            shared.lock()
        });
        let admission = decide();
        if admission == Admission::Refused {
            return None;
        }
        let slot =
            shard.insert(site, born, admission == Admission::Open, || (shared.clone(), owner()));
        Some((slot, shard.must_notify()))
    }

    /// Closes up to `limit` slots, and returns how many it closed.
    pub(crate) fn close(&self, limit: usize, reason: Reason, wakers: &mut Wakers) -> usize {
        self.each_shard()
            .fold(0, |closed, mut shard| closed + shard.sweep(limit - closed, reason, wakers))
    }

    /// Counts something that has no slot of its own.
    pub(crate) fn count(&self, add: fn(&mut Tally)) {
        add(&mut self.this_threads_shard().lock().tally);
    }

    /// Returns how many slots are open and held, and the other counts since the last collection.
    pub(crate) fn collect(&self, watch: Watch) -> Tally {
        self.each_shard().fold(Tally::default(), |sum, mut shard| sum.plus(shard.collect(watch)))
    }

    /// The site and birth of up to `limit` held slots.
    pub(crate) fn sample(&self, limit: usize) -> Vec<(Site, CoarseInstant)> {
        let mut sample = Vec::new();
        for shard in self.each_shard() {
            sample.extend(shard.held().take(limit - sample.len()));
        }
        sample
    }

    /// Frees the spare pages of an idle registry, which would otherwise keep their owner alive.
    pub(crate) fn free_spare_pages(&self) {
        self.each_shard().for_each(|mut shard| shard.free_spare());
    }
}
