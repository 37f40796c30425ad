//! The primitives that the loom models swap for their own.

use std::num::NonZero;
use std::sync::atomic::AtomicUsize;
use std::sync::{self, LazyLock, PoisonError};
use std::thread;

pub(crate) use std::sync::MutexGuard;
pub(crate) use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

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
}

/// A power of two. Capped, because every scope pays for its shards.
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
