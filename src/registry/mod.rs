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

mod event;
mod expiries;
mod page;
mod shard;
mod slot;
mod tally;
mod wakers;

use std::iter;
use std::panic::Location;
use std::sync::OnceLock;
use std::task::{Poll, Waker};

use tokio::time::Instant;

pub(crate) use self::event::{Event, Listener};
use self::page::Owner;
use self::shard::Shard;
pub(crate) use self::shard::Watch;
pub(crate) use self::slot::{Holder, Slot};
pub use self::tally::Reason;
pub(crate) use self::tally::{Outcome, Tally};
pub(crate) use self::wakers::{Wakers, contain};
use crate::sync::{self, Mutex, MutexGuard};

/// Where a stream or a permit was admitted.
pub(crate) type Site = &'static Location<'static>;

/// A few milliseconds off, at a fraction of a precise reading's cost.
#[inline]
pub(crate) fn coarse_now() -> coarsetime::Instant {
    // Updating the library's cache would make every thread write to one atomic.
    coarsetime::Instant::now_without_cache_update()
}

/// The answer to a request for a slot.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Admission {
    Open,
    /// It gets a slot that is closed from the start.
    Closed,
    Refused,
}

/// What came of [ending](Registry::end) a slot.
pub(crate) struct Departure {
    /// How it was counted, now or when it was closed.
    pub(crate) outcome: Outcome,
    pub(crate) waker: Option<Waker>,
    pub(crate) notify: bool,
}

/// Aligned so that two threads' locks never share a pair of cache lines.
#[repr(align(128))]
struct Padded(Mutex<Shard>);

/// It starts with one shard, since most scopes are small, and adds more if threads contend for it.
pub(crate) struct Registry {
    /// Shard number zero.
    first: Mutex<Shard>,
    /// Set under the lock of `first`. From then on, each thread admits into one of these.
    more: OnceLock<Box<[Padded]>>,
}

impl Registry {
    pub(crate) fn small() -> Self {
        Self { first: Mutex::new(Shard::new(0)), more: OnceLock::new() }
    }

    /// For a scope that many threads are likely to use.
    pub(crate) fn sharded() -> Self {
        let registry = Self::small();
        registry.add_shards();
        registry
    }

    #[cold]
    fn add_shards(&self) {
        let shards = (1..=sync::shard_count()).map(|number| Shard::new(number as u8));
        self.more.get_or_init(|| shards.map(|shard| Padded(Mutex::new(shard))).collect());
    }

    #[inline]
    fn shard(&self, number: u8) -> MutexGuard<'_, Shard> {
        let later = self.more.get().and_then(|more| more.get(usize::from(number).wrapping_sub(1)));
        later.map_or(&self.first, |shard| &shard.0).lock()
    }

    #[inline]
    fn this_threads_shard(&self) -> MutexGuard<'_, Shard> {
        if let Some(more) = self.more.get() {
            return more[sync::thread_number() & (more.len() - 1)].0.lock();
        }
        self.first.try_lock().unwrap_or_else(|| {
            let mut first = self.first.lock();
            first.collisions = first.collisions.saturating_add(1);
            if first.collisions == sync::COLLISIONS_BEFORE_SHARDING {
                self.add_shards();
            }
            first
        })
    }

    fn each_shard(&self) -> impl Iterator<Item = MutexGuard<'_, Shard>> {
        // `more` is read only after `first` has been locked. Shards that are missed were therefore
        // added later, and whoever admits into them sees all that the caller had done by then.
        let more = iter::once_with(|| self.more.get()).flatten().flatten();
        iter::once(&self.first).chain(more.map(|shard| &shard.0)).map(Mutex::lock)
    }

    /// Returns the slot and `notify`. Both functions are called under the shard's lock.
    #[inline]
    pub(crate) fn admit(
        &self,
        parent: Option<&Slot>,
        site: Site,
        decide: impl FnOnce() -> Admission,
        owner: impl FnOnce() -> Owner,
    ) -> Option<(Slot, bool)> {
        let born = coarse_now();
        let mut shard = match parent {
            Some(parent) => self.shard(parent.shard()),
            None => self.this_threads_shard(),
        };
        let admission = decide();
        if admission == Admission::Refused {
            return None;
        }
        let slot = shard.insert(site, born, admission == Admission::Open, owner);
        Some((slot, shard.must_notify()))
    }

    /// Replaces the waker that a close wakes, unless the slot is closed already.
    #[inline]
    pub(crate) fn park(&self, slot: &Slot, waker: Waker) -> Poll<()> {
        let _dropped_after_the_lock = self.shard(slot.shard()).park(slot.place(), waker);
        if slot.is_closed() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Ends the slot if it is still open. After a `release`, it must not be used again.
    #[inline]
    pub(crate) fn end(&self, slot: &Slot, outcome: Outcome, release: bool) -> Departure {
        let mut shard = self.shard(slot.shard());
        let outcome = slot.reason().map_or(outcome, Outcome::Closed);
        let waker = shard.end(slot.place(), outcome);
        if release {
            shard.release(slot.place());
        }
        Departure { outcome, waker, notify: shard.must_notify() }
    }

    /// Closes up to `limit` slots, and returns how many it closed.
    pub(crate) fn close(&self, limit: usize, reason: Reason, wakers: &mut Wakers) -> usize {
        self.each_shard()
            .fold(0, |closed, mut shard| closed + shard.sweep(limit - closed, reason, wakers))
    }

    /// Returns true if the caller must start a timer that calls [`Self::expire`].
    pub(crate) fn expire_at(&self, slot: &Slot, at: Instant) -> bool {
        let mut shard = self.shard(slot.shard());
        !slot.is_closed() && shard.expire_at(slot.place(), at)
    }

    /// Closes up to `limit` of a shard's slots whose time has come, and returns the next expiry.
    /// After `None`, the shard's next [`Self::expire_at`] asks for a new timer.
    pub(crate) fn expire(
        &self,
        shard: u8,
        now: Instant,
        limit: usize,
        wakers: &mut Wakers,
    ) -> Option<Instant> {
        self.shard(shard).expire(now, limit, wakers)
    }

    /// Counts something that has no slot of its own.
    pub(crate) fn count(&self, add: fn(&mut Tally)) {
        add(&mut self.this_threads_shard().tally);
    }

    /// Returns how many slots are open and held, and the other counts since the last collection.
    pub(crate) fn collect(&self, watch: Watch) -> Tally {
        self.each_shard().fold(Tally::default(), |sum, mut shard| sum.plus(shard.collect(watch)))
    }

    /// The site and birth of up to `limit` held slots.
    pub(crate) fn sample(&self, limit: usize) -> Vec<(Site, coarsetime::Instant)> {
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
