//! Stands in for the library's `sync`.

use std::cell::Cell;
use std::task::Waker;

use loom::sync::MutexGuard;
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

#[derive(Default)]
pub(crate) struct AtomicWaker(loom::future::AtomicWaker);

impl AtomicWaker {
    pub(crate) fn register(&self, waker: &Waker) {
        self.0.register_by_ref(waker);
    }

    pub(crate) fn wake(&self) {
        self.0.wake();
    }

    pub(crate) fn take(&self) -> Option<Waker> {
        self.0.take_waker()
    }
}

pub(crate) fn shard_count() -> usize {
    2
}

loom::thread_local!(static NUMBER: Cell<usize> = Cell::new(0));

pub(crate) fn thread_number() -> usize {
    NUMBER.with(Cell::get)
}

/// Picks the shard that the current thread admits into.
pub(crate) fn use_shard(number: usize) {
    NUMBER.with(|cell| cell.set(number));
}
