//! Who is open in one scope, and how they are woken and closed.
//!
//! Every stream or permit holds a [`Ticket`] for one slot. Slots come in pages, and pages belong
//! to shards that threads pick by number. A poll reads one flag and takes no lock.
//!
//! 1. A slot, its flag and the door change only under their shard's lock. So an admission that
//!    races the shutting of the door is either refused or seen by the sweep that follows.
//! 2. A waker is stored only in a slot that is open, and closing a slot takes its waker. So a
//!    parked ticket is always woken.
//! 3. A child takes a slot in its parent's shard. So a count taken shard by shard never misses
//!    both.
//! 4. A slot is counted once, when it stops being open. It is held until its ticket is dropped.
//! 5. Wakers are cloned before a lock is taken, and woken or dropped after it is released.

mod event;
mod expiries;
mod shard;
mod tally;
mod ticket;
mod wakers;

use std::any::Any;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use tokio::time::Instant;

pub(crate) use self::event::{Event, Listener};
use self::shard::Shard;
pub use self::tally::Reason;
pub(crate) use self::tally::{Outcome, Tally};
pub(crate) use self::ticket::Slot;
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

/// What a page keeps alive for its slots. The registry never looks inside.
pub(crate) type Owner = Box<dyn Any + Send + Sync + UnwindSafe + RefUnwindSafe>;

/// Who may come in. The children of an open permit always may.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Door {
    Open,
    /// Only latecomers get in.
    Shut,
    /// Latecomers get a slot that is already closed.
    Sealed,
}

pub(crate) enum Entrance<'a> {
    Front,
    Late,
    ChildOf(&'a Slot),
}

/// Aligned so that two threads' locks never share a pair of cache lines.
#[repr(align(128))]
struct Padded<T>(T);

pub(crate) struct Registry {
    shards: Box<[Padded<Mutex<Shard>>]>,
}

impl Registry {
    pub(crate) fn new() -> Arc<Self> {
        let shards = (0..sync::shard_count()).map(|number| Padded(Mutex::new(Shard::new(number))));
        Arc::new(Self { shards: shards.collect() })
    }

    #[inline]
    fn shard(&self, number: usize) -> MutexGuard<'_, Shard> {
        self.shards[number & (self.shards.len() - 1)].0.lock()
    }

    fn each_shard(&self) -> impl Iterator<Item = MutexGuard<'_, Shard>> {
        self.shards.iter().map(|shard| shard.0.lock())
    }

    #[inline]
    pub(crate) fn admit(
        self: &Arc<Self>,
        entrance: Entrance<'_>,
        site: Site,
        owner: impl FnOnce() -> Owner,
    ) -> Option<Slot> {
        let born = coarse_now();
        let mut shard = self.shard(match entrance {
            Entrance::ChildOf(parent) => parent.shard_number(),
            Entrance::Front | Entrance::Late => sync::thread_number(),
        });
        let open = match entrance {
            Entrance::Front if shard.door != Door::Open => return None,
            Entrance::ChildOf(parent) if parent.is_closed() => return None,
            Entrance::Late => shard.door != Door::Sealed,
            Entrance::Front | Entrance::ChildOf(_) => true,
        };
        let (page, slot) = shard.insert(self, site, born, open, owner);
        Some(Slot::new(page, slot))
    }

    /// Closes up to `limit` slots, and returns how many it closed.
    pub(crate) fn close(&self, limit: usize, reason: Reason, wakers: &mut Wakers) -> usize {
        self.each_shard()
            .fold(0, |closed, mut shard| closed + shard.sweep(limit - closed, reason, wakers))
    }

    /// Closes up to `limit` of a shard's slots whose time has come, and returns the next expiry.
    /// After `None`, the shard's next [`Ticket::expire_at`] asks for a new timer.
    pub(crate) fn expire(
        &self,
        shard: usize,
        now: Instant,
        limit: usize,
        wakers: &mut Wakers,
    ) -> Option<Instant> {
        self.shard(shard).expire(now, limit, wakers)
    }

    pub(crate) fn set_door(&self, door: Door) {
        self.each_shard().for_each(|mut shard| shard.door = door);
    }

    /// Counts something that has no slot of its own.
    pub(crate) fn count(&self, add: fn(&mut Tally)) {
        add(&mut self.shard(sync::thread_number()).tally);
    }

    pub(crate) fn tally(&self) -> Tally {
        self.each_shard().fold(Tally::default(), |sum, shard| sum.plus(shard.tally))
    }

    /// If nothing is held, returns how many slots were ever given out. Otherwise the owner hears
    /// when a shard that holds something has emptied.
    pub(crate) fn idle_or_watch(&self) -> Option<u64> {
        self.each_shard().try_fold(0, |admitted, mut shard| {
            let idle = shard.tally.held == 0;
            shard.watched |= !idle;
            idle.then_some(admitted + shard.admitted)
        })
    }

    /// Appends the site and birth of held slots until `sample` is `limit` long.
    pub(crate) fn sample(&self, limit: usize, sample: &mut Vec<(Site, coarsetime::Instant)>) {
        for shard in self.each_shard() {
            sample.extend(shard.held().take(limit.saturating_sub(sample.len())));
        }
    }

    /// Frees the spare pages of an idle registry, which would otherwise keep it alive.
    pub(crate) fn dismantle(&self) {
        self.each_shard().for_each(|mut shard| shard.free_spare());
    }
}
