//! The primitives and sizes that the loom models swap for their own.

use std::num::NonZero;
use std::sync::atomic::AtomicUsize;
use std::sync::{self, LazyLock, PoisonError, TryLockError};
use std::time::Duration;
use std::{hint, thread};

pub(crate) use std::sync::MutexGuard;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

pub(crate) use try_lock::Locked as BriefGuard;

/// A mutex that ignores poison: no foreign code runs under it, and `Drop` must be able to lock.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

/// For data that is locked often, briefly, and nearly always by one thread.
///
/// It keeps no queue of waiters, so unlocking is a plain store and costs half of what a mutex does.
/// A waiter retries instead, and soon sleeps between tries in case the holder has been preempted.
#[derive(Debug, Default)]
pub(crate) struct BriefMutex<T>(try_lock::TryLock<T>);

impl<T> BriefMutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(try_lock::TryLock::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> BriefGuard<'_, T> {
        let mut tries = 0;
        loop {
            match self.try_lock() {
                Some(guard) => return guard,
                None => tries = back_off(tries),
            }
        }
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<BriefGuard<'_, T>> {
        self.0.try_lock()
    }
}

/// Spins twice as long each time, for a few microseconds in all. Then it sleeps, and starts again.
#[cold]
#[inline(never)]
fn back_off(tries: u32) -> u32 {
    if tries == 7 {
        thread::sleep(Duration::from_micros(20));
        return 0;
    }
    (0..1 << tries).for_each(|_| hint::spin_loop());
    tries + 1
}

/// How often admissions must wait for a scope's one lock before it gets more. A few are chance.
pub(crate) const COLLISIONS_BEFORE_SHARDING: u8 = 16;

/// How many scopes are visited each time that a tree's lock is held.
pub(crate) const SCOPES_PER_STEP: usize = 256;

/// A power of two. Capped, because each count visits every shard.
pub(crate) fn shard_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        cores.clamp(4, 16).next_power_of_two()
    });
    *COUNT
}

/// Consecutive for consecutive threads, so that a runtime's workers land on different shards.
#[inline]
pub(crate) fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        // Relaxed: the number publishes nothing.
        static NUMBER: usize = NEXT.fetch_add(1, Ordering::Relaxed);
    }
    NUMBER.with(|number| *number)
}
