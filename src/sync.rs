//! The primitives that the loom models swap for their own.

use std::num::NonZero;
use std::sync::atomic::AtomicUsize;
use std::sync::{self, LazyLock, MutexGuard, PoisonError};
use std::thread;

#[cfg(feature = "http")]
pub(crate) use std::sync::atomic::AtomicBool;
pub(crate) use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

pub(crate) use futures_util::task::AtomicWaker;

/// std's mutex, without poisoning. No foreign code runs under it, and `Drop` must be able to lock.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How many shards a root manager has. It is a power of two, and it is capped because every count
/// visits every shard.
pub(crate) fn shard_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        cores.clamp(4, 16).next_power_of_two()
    });
    *COUNT
}

/// Numbers the threads consecutively, so that a runtime's workers land on different shards.
pub(crate) fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        // Relaxed is enough, because no other data is published with the number.
        static NUMBER: usize = NEXT.fetch_add(1, Ordering::Relaxed);
    }
    NUMBER.with(|number| *number)
}
